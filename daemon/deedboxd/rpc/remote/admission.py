"""Decides what a remote caller may ask for. No I/O.

A Start is read by a list of permitted fields, so one that the API gains later is refused until it is listed.
"""

import os
from fnmatch import fnmatchcase
from urllib.parse import quote

from deedbox.api.v1 import runs_pb2
from deedboxd.config.daemon_settings import RemoteProfile, RemoteSettings
from deedboxd.errors import Refusal

SESSIONS = "remote/"

_START_FIELDS = {"context", "text", "argv", "session", "mode", "timeout_seconds", "terminal"}
_START_FIELDS |= {"merge_output", "umask", "client_version", "dry_run"}
_CONTEXT_FIELDS = {"cwd", "env", "profile"}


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


def variables(start: runs_pb2.Start) -> dict[str, str]:
    pairs = (os.fsdecode(item).partition("=") for item in start.context.env)
    return {name: value for name, _, value in pairs}


def _listed(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
