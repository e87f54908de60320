"""Refused deeds that tools attempt as a matter of course, and do well without.

They are still denied and logged, as probes. They are no findings, so that they bury none.
"""

import posixpath
import re
from collections.abc import Sequence

_READS = [
    (re.compile(programs), re.compile(paths))
    for programs, paths in {
        r"git.*|curl|wget|python.*|pip.*|uv|poetry|go|cargo|conda|hg": r"/\.netrc$",
        r"git.*": r"/\.git-credentials$|/git/credentials$",
        r"cargo": r"/credentials(\.toml)?$",
        r"ssh|scp|sftp": r"/\.ssh/(config|known_hosts2?|id_\w+(-cert)?(\.pub)?)$",
        r"gh": r"/gh/(config|hosts)\.yml$",
        r"docker.*|podman": r"/\.docker/config\.json$|/containers/auth\.json$",
        r"psql|pg_\w+": r"/\.pgpass$",
        r"mysql.*|mariadb.*": r"/\.my\.cnf$",
        r"(ba|z|fi)?sh|python.*|node|psql|mysql|sqlite3": r"(_history|/\.histfile)$",
    }.items()
]
_WRITES = re.compile(
    r"""/__pycache__(/|$)|_history([.-][^/]*)?$|/\.(histfile|lesshs[tQ]|wget-hsts|vimin\w+(\.tmp)?)$
    |/\.local/state(/(lesshs.|nvim|pnpm).*)?$|/\.(package|global)-cache[\w-]*$|/\.config(/go(/telemetry.*)?)?$
    |/\.config/configstore(/|$)|/\.java(/|$)|/fontconfig(/|$)|/\.pyenv/shims/\.|/\.ssh(/known_hosts[^/]*)?$
    |/\.yarnrc$|/bundler\.lock$|/\.config/(chromium|google-chrome)(/Crash\ Reports)?$""",
    re.VERBOSE,
)
_PROJECT_FILES = re.compile(
    r"/(package(-lock)?\.json|pyproject\.toml|Cargo\.toml|go\.(mod|work)|node_modules/.*)$"
)
_SOCKETS = re.compile(r"/(nscd|systemd|dbus|sss|avahi-daemon)/|/bus$|^/dev/log$")
# Chromium connects a UDP socket there, and sends nothing, to learn whether IPv6 has a route.
_ROUTE_TEST = "[2001:4860:4860::8888]:443"
_SYSCALLS = ("io_uring_setup", "keyctl", "request_key", "socket", "userfaultfd")


def is_routine(kind: str, target: str, program: str, argv: Sequence[str]) -> bool:
    if kind == "syscall":
        return target in _SYSCALLS
    if kind == "connect":
        return _SOCKETS.search(target) is not None or target == _ROUTE_TEST
    if _is_named(target, argv):
        return False
    if kind == "read":
        return any(programs.fullmatch(program) and paths.search(target) for programs, paths in _READS)
    return _WRITES.search(target) is not None


def is_settings_lookup(path: str, argv: Sequence[str]) -> bool:
    """Most programs look for settings of their own in home, and for a project's in each folder above it."""
    if path.endswith(".env") and not path.endswith("/.env"):
        return False  # the user chose that name, as for the target of a project's link
    return ("/." in path or _PROJECT_FILES.search(path) is not None) and not _is_named(path, argv)


def _is_named(path: str, argv: Sequence[str]) -> bool:
    """What a process was told to touch is no habit of its own."""
    name = re.compile(rf"{re.escape(posixpath.basename(path))}(?!\w)")
    return any(name.search(argument) for argument in argv[1:])
