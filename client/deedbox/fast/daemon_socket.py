"""Finds a daemon that already runs, and checks whose it is and of which version."""

import _socket
import os
import sys

from deedbox.api import RUN_VARIABLE, DeedboxError
from deedbox.api.folders import Folders, short_path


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
