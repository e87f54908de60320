"""Reaches the user's daemon, and tells it where the caller stands, without grpcio or protobuf.

This is on the path of every command, so whatever a running daemon does not need is in `autostart`.
"""

import _socket
import os
import sys

from deedbox.api import RUN_VARIABLE, VERSION
from deedbox.api.folders import Folders, short_path
from deedbox.errors import DeedboxError
from deedbox.fast.small_grpc import Message, field, unary


def call(method: str, request: bytes, timeout: float | None = None) -> Message:
    """One unary call, such as "/deedbox.v1.Runs/Status", to a daemon that is started if need be."""
    return unary(dial(Folders()), method, request, timeout)


def dial(folders: Folders) -> _socket.socket:
    """A connection to a daemon of this version, which is started or replaced if need be."""
    socket = dial_running(folders)
    if socket and running_version(folders) == VERSION:
        return socket
    if socket:
        socket.close()
    from deedbox.autostart import ensure_daemon

    return ensure_daemon(folders)


def dial_running(folders: Folders) -> _socket.socket | None:
    """A connection to the daemon, of whatever version, if one runs."""
    if RUN_VARIABLE in os.environ:
        raise DeedboxError(
            "this is already inside a Deedbox sandbox, where the daemon is out of reach. "
            "Run deedbox from a terminal outside it"
        )
    for path in dict.fromkeys((folders.socket_link, folders.socket)):
        socket = _socket.socket(_socket.AF_UNIX)
        try:
            folder, short = short_path(path)
            try:
                socket.connect(short)
            finally:
                os.close(folder)
        except (FileNotFoundError, NotADirectoryError, ConnectionRefusedError):
            socket.close()
            continue
        except OSError as error:
            socket.close()
            hint = ". If an agent's own sandbox forbids it, see: deedbox doctor" * (error.errno == 1)  # EPERM
            raise DeedboxError(f"cannot reach the daemon at {path}: {error.strerror}{hint}") from None
        # A caller sends its whole environment, so it must know who listens.
        if peer(socket)[1] != os.geteuid():
            socket.close()
            raise DeedboxError(f"another user listens at {path}. Set DEEDBOX_HOME to a folder of your own")
        return socket
    return None


def peer(socket: _socket.socket) -> tuple[int, int]:
    """The listener's process and user. The process is 0 when it is outside this PID namespace."""
    credentials = socket.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
    return int.from_bytes(credentials[:4], sys.byteorder), int.from_bytes(credentials[4:8], sys.byteorder)


def running_version(folders: Folders) -> str:
    """The version that the daemon wrote in its lock file."""
    try:
        with open(folders.lock, "rb", buffering=0) as lock:
            return lock.read(64).decode(errors="replace").strip()
    except FileNotFoundError:
        return ""


def context(
    profile: str | None = None,
    agent: str | None = None,
    deny_tools: list[str] | tuple[str, ...] = (),
    allow_tools: list[str] | tuple[str, ...] = (),
    cwd: str | None = None,
) -> bytes:
    """An encoded Context message: this process's folder and environment."""
    parts = [field(1, os.fsencode(cwd) if cwd else current_folder())]
    parts += [field(2, entry) for entry in environment()]
    parts += [field(3, os.fsencode(profile or "")), field(4, agent or "")]
    parts += [field(5, rule) for rule in deny_tools]
    parts += [field(6, rule) for rule in allow_tools]
    return b"".join(parts)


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
