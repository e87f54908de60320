"""Reaches the user's daemon, and tells it where the caller stands, without grpcio or protobuf.

This is on the path of every command, so whatever a running daemon does not need is in `autostart`.
"""

import _socket
import os
import sys

from deedbox.api import VERSION, DeedboxError
from deedbox.api.folders import Folders
from deedbox.fast.daemon_socket import dial_running, running_version
from deedbox.fast.fields import Context
from deedbox.fast.small_grpc import Call, field


def begin(method: str) -> Call:
    """A call, such as "/deedbox.v1.Runs/Status", to a daemon that is started if need be."""
    return Call(dial(Folders()), method)


def dial(folders: Folders) -> _socket.socket:
    """A connection to a daemon of this version, which is started or replaced if need be."""
    socket = dial_running(folders)
    if socket and running_version(folders) == VERSION:
        return socket
    if socket:
        socket.close()
    from deedbox.fast.autostart import ensure_daemon

    return ensure_daemon(folders)


def context(
    profile: str | None = None,
    agent: str | None = None,
    deny_tools: list[str] | tuple[str, ...] = (),
    allow_tools: list[str] | tuple[str, ...] = (),
    cwd: str | None = None,
    entries: list[bytes] | None = None,
) -> bytes:
    """An encoded Context message. The folder and the NAME=VALUE entries default to this process's."""
    parts = [field(Context.CWD, os.fsencode(cwd) if cwd else current_folder())]
    parts += [field(Context.ENV, entry) for entry in entries or environment()]
    parts += [field(Context.PROFILE, os.fsencode(profile or "")), field(Context.AGENT, agent or "")]
    parts += [field(Context.DENY_TOOLS, rule) for rule in deny_tools]
    parts += [field(Context.ALLOW_TOOLS, rule) for rule in allow_tools]
    return b"".join(parts)


def rooted_context(
    root: str | None,
    profile: str | None = None,
    agent: str | None = None,
    deny_tools: list[str] | tuple[str, ...] = (),
    allow_tools: list[str] | tuple[str, ...] = (),
) -> bytes:
    """The same with an explicit root, which is also the current folder unless that lies in it."""
    if root is None:
        return context(profile, agent, deny_tools, allow_tools)
    root, here = os.path.realpath(root), os.fsdecode(current_folder())
    cwd = here if here.startswith(root + "/") else root
    usual = context(profile and from_here(profile), agent, deny_tools, allow_tools, cwd)
    return usual + field(Context.ROOT, os.fsencode(root))


def from_here(profile: str) -> str:
    """A profile's path starts where the caller stands, and never in a root, which runs can write."""
    is_path = "/" in profile or "." in profile
    return os.path.abspath(os.path.expanduser(profile)) if is_path else profile


def current_folder() -> bytes:
    try:
        return os.getcwdb()
    except FileNotFoundError:
        raise DeedboxError("the current folder no longer exists") from None


def environment() -> list[bytes]:
    """This process's NAME=VALUE entries, less the one that Python adds in the C locale (PEP 538)."""
    entries = [name + b"=" + value for name, value in os.environb.items()]
    if sys.flags.utf8_mode and (coerced := b"LC_CTYPE=C.UTF-8") in entries:
        with open("/proc/self/environ", "rb", buffering=0) as file:
            original = file.readall().split(b"\0")
        entries.remove(coerced)
        entries += [entry for entry in original if entry.startswith(b"LC_CTYPE=")]
    return entries
