"""Decides which of the caller's variables a run sees, and why it lacks the others."""

import re
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase

from msgspec import Struct

from deedboxd.policy.file_entries import MOVED_BY
from deedboxd.policy.patterns import from_profile
from deedboxd.policy.profile import Profile
from deedboxd.policy.secret_values import is_secret, secret_parts

_GIT_SETTING = re.compile(r"GIT_CONFIG_VALUE_\d+")
_SHORTEST_MASKED = 4
_EXPECTED = ("HOME", "PATH", "USER", "LOGNAME", "TZ", "LANG", "LC_*", *MOVED_BY)

_PROXY = re.compile(r"(\w+_)?(HTTPS?|FTP|ALL|NO|SOCKS)_PROXY|NPM_CONFIG_(NO)?PROXY|(PIP|YARN)_PROXY")
_SOCKETS = frozenset(
    {
        *("SSH_AUTH_SOCK", "GPG_AGENT_INFO", "DBUS_SESSION_BUS_ADDRESS", "DBUS_SYSTEM_BUS_ADDRESS"),
        *("DISPLAY", "WAYLAND_DISPLAY", "SWAYSOCK", "I3SOCK", "SESSION_MANAGER", "PULSE_SERVER"),
        *("TMUX", "NVIM", "NVIM_LISTEN_ADDRESS", "KITTY_LISTEN_ON", "WEZTERM_UNIX_SOCKET", "NOTIFY_SOCKET"),
        *("VSCODE_IPC_HOOK", "VSCODE_IPC_HOOK_CLI", "VSCODE_GIT_IPC_HANDLE"),
    }
)
# These may name a TCP server, which the network's own rules decide.
_SOCKET_URLS = frozenset({"DOCKER_HOST", "CONTAINER_HOST", "BUILDKIT_HOST"})
# To unload a folder's variables later, direnv, mise and shadowenv keep them here, mostly compressed.
_PACKED = frozenset({"DIRENV_DIFF", "DIRENV_BACKUP", "__MISE_DIFF", "__MISE_SESSION", "__shadowenv_data"})

SECRET = "it looks like a secret"
_PACKED_REASON = "it holds copies of other variables, which may be secrets"
_PROXY_REASON = "it names a proxy, and the sandbox's network needs none"
_SOCKET_REASON = "it leads to a socket that the run cannot reach"


class Scrubbed(Struct, frozen=True):
    env: dict[str, str]
    # Secret values, whether withheld or passed. The log masks them.
    secrets: frozenset[str]
    # The caller's variables whose values the run lacks, each with the reason.
    withheld: dict[str, str]


def scrub(env: Mapping[str, str], profile: Profile, masked: Collection[str] = ()) -> Scrubbed:
    """The environment without secrets, proxies and pointers to sockets that are out of reach.

    `masked` is text that has a stand-in in the project's files, and is therefore a secret here too.
    """
    # The gateway adds these to requests, and the run gets a placeholder for each.
    credentials = {credential.env for credential in profile.network.credentials}
    kept: dict[str, str] = {}
    withheld: dict[str, str] = {}
    secrets: set[str] = set()
    for name, value in env.items():
        if name in credentials:
            secrets.add(value)
            continue
        exported = [text for text in masked if text in value]
        secrets.update(secret_parts(name, value), exported)
        secrets.update([value] if name in _PACKED else ())
        reason = SECRET if exported or is_secret(name, value) else _other_reason(name, env, profile)
        if not reason or any(fnmatchcase(name, entry.value) for entry in profile.env.passed):
            kept[name] = value
            continue
        withheld[name] = reason
        if _GIT_SETTING.fullmatch(name):
            # Git does not start if one of its numbered settings is missing.
            kept[name] = ""
    for name, entry in profile.env.set:
        kept[name] = entry.value
        withheld.pop(name, None)
        secrets.update(secret_parts(name, entry.value))
    return Scrubbed(kept, frozenset(filter(_worth_masking, secrets)), dict(sorted(withheld.items())))


def without_strays(env: Mapping[str, str], profile: Profile, named: Collection[str]) -> dict[str, str]:
    """Only what any program expects, and what the caller or the profile names."""
    passed = (entry.value for entry in profile.env.passed)
    patterns = (*_EXPECTED, *passed, *(credential.env for credential in profile.network.credentials))
    return {
        name: value
        for name, value in env.items()
        if name in named or any(fnmatchcase(name, pattern) for pattern in patterns)
    }


def _worth_masking(value: str) -> bool:
    """Masking `true`, or the path of a key file, would only make the log harder to read."""
    is_path = value.startswith("/") and "." in value
    return len(value) >= _SHORTEST_MASKED and value.lower() not in ("true", "false", "none") and not is_path


def _other_reason(name: str, env: Mapping[str, str], profile: Profile) -> str:
    """Why a variable is withheld that is no secret itself. Empty if it is not."""
    if not env[name]:
        return ""
    if name in _PACKED:
        return _PACKED_REASON
    if name in _SOCKETS or (name in _SOCKET_URLS and env[name].startswith("unix:")):
        path = _socket_path(name, env)
        granted = any(
            from_profile(entry.value, env.get("PWD", "/"), env.get("HOME", "/")).covers(path)
            for entry in profile.network.sockets
        )
        return "" if granted else _SOCKET_REASON
    return _PROXY_REASON if _PROXY.fullmatch(name.upper()) else ""


def _socket_path(name: str, env: Mapping[str, str]) -> str:
    value = env[name]
    if name == "DISPLAY":
        return "/tmp/.X11-unix/X" + value.removeprefix(":").partition(".")[0]
    if name == "WAYLAND_DISPLAY" and not value.startswith("/"):
        return f"{env.get('XDG_RUNTIME_DIR', '')}/{value}"
    match = re.search(r"/[^/,:;][^,:;]*", value)
    return match[0] if match else ""
