"""Decides what a remote caller may ask for. No I/O.

A Start is read by a list of permitted fields, so one that the API gains later is refused until it is listed.
"""

import os
from collections.abc import Sequence
from fnmatch import fnmatchcase
from urllib.parse import quote

from msgspec.structs import replace

from deedbox.api.v1 import runs_pb2
from deedboxd.config.daemon_settings import RemoteProfile, RemoteSettings
from deedboxd.errors import Refusal
from deedboxd.policy.keys import KEYS
from deedboxd.policy.merge import describe
from deedboxd.policy.patterns import for_profile, from_profile, within
from deedboxd.policy.profile import Profile, Setting
from deedboxd.policy.widening import widenings

SESSIONS = "remote/"

_START_FIELDS = {"context", "text", "argv", "session", "mode", "timeout_seconds", "terminal"}
_START_FIELDS |= {"merge_output", "umask", "client_version", "dry_run", "keep_shell"}
_CONTEXT_FIELDS = {"cwd", "env", "profile", "root", "policy", "variables", "clean_env"}
_PATH_KEYS = ("files.hide", "files.read_only")


def session_prefix(client: str) -> str:
    """Begins the name of each of the client's sessions, and of no other client's."""
    return f"{SESSIONS}{quote(client, safe='@')}/"


def profiles_for(client: str, settings: RemoteSettings | None) -> dict[str, RemoteProfile]:
    profiles = settings.profiles if settings else {}
    return {name: profile for name, profile in profiles.items() if _listed(client, profile.clients)}


def admit(start: runs_pb2.Start, offered: dict[str, RemoteProfile]) -> RemoteProfile:
    """The profile that the Start names. Refuses a Start that asks for more than it."""
    extra = {field.name for field, _ in start.ListFields()} - _START_FIELDS
    extra |= {field.name for field, _ in start.context.ListFields()} - _CONTEXT_FIELDS
    if extra:
        raise Refusal(f"a remote caller cannot set {', '.join(sorted(extra))}")
    if start.mode not in ("", "enforce"):
        raise Refusal(
            f"a remote caller cannot choose the mode {start.mode[:40]!r}: the server's profile does"
        )
    name = os.fsdecode(start.context.profile)
    if not name and len(offered) == 1:
        name = next(iter(offered))
    if name not in offered:
        fault = f"the server offers you no profile {name[:200]!r}" if name else "name a profile"
        raise Refusal(f"{fault}: choose from {', '.join(offered)}")
    for variable in variables(start):
        if not (variable.isidentifier() and _listed(variable, offered[name].env)):
            raise Refusal(
                f"a remote caller cannot set the variable {variable[:200]!r}, "
                f"unless the server lists it in remote.profiles.{name}.env"
            )
    return offered[name]


def narrowed(inline: Sequence[Setting], granted: Profile, root: str, home: str) -> tuple[Setting, ...]:
    """A caller's inline policy, with its paths made absolute. Refuses one that does more than narrow."""
    widened = widenings(granted.settings, inline, root, home)
    # A host that a person may approve is a host that can be reached.
    widened += (setting for setting in inline if setting.key in ("network.ask", "files.show"))
    if widened:
        raise Refusal(f"a remote caller's policy can only narrow, unlike {describe(widened[0])[:200]}")
    # What the server grants already is left to it. Said again here, a path would mean another place.
    kept = (each for each in inline if KEYS[each.key].narrows or KEYS[each.key].shape == "value")
    return tuple(_in_root(each, root, home) if each.key in _PATH_KEYS else each for each in kept)


def _in_root(setting: Setting, root: str, home: str) -> Setting:
    pattern = from_profile(str(setting.value), root, home)
    if not within(pattern.base, root):
        raise Refusal(f"a remote caller's policy names paths in its root, unlike {describe(setting)[:200]}")
    return replace(setting, value=os.path.join(for_profile(pattern.base), pattern.glob).rstrip("/"))


def variables(start: runs_pb2.Start) -> dict[str, str]:
    pairs = (os.fsdecode(item).partition("=") for item in (*start.context.env, *start.context.variables))
    return {name: value for name, _, value in pairs}


def _listed(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
