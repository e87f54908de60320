"""This process's limits, niceness and processors, which its runs are to inherit."""

import _socket
import os
import resource

from deedbox.api.folders import Folders
from deedbox.fast.daemon_socket import peer
from deedbox.fast.fields import Resources
from deedbox.fast.small_grpc import field

# Linux has this many kinds of limit, numbered from 0.
_KINDS = range(16)
# Python gives "unlimited" as -1 before version 3.15. Masked with this, it is the largest number.
_UNLIMITED = 2**64 - 1


def message() -> bytes:
    """An encoded Resources message."""
    parts = [field(Resources.NICENESS, os.getpriority(os.PRIO_PROCESS, 0))]
    for soft, hard in map(resource.getrlimit, _KINDS):
        parts += [field(Resources.SOFT_LIMITS, soft), field(Resources.HARD_LIMITS, hard)]
    parts += [field(Resources.PROCESSORS, number) for number in os.sched_getaffinity(0)]
    return b"".join(parts)


def fit_to_run(folders: Folders, socket: _socket.socket) -> _socket.socket:
    """The connection, or one to a new daemon: an unused one that a niced or limited caller started goes."""
    daemon = peer(socket)[0]
    if not _has_more_than(daemon) or not _was_started_by_client(folders, daemon):
        return socket
    socket.close()
    from deedbox.fast.autostart import ensure_daemon

    return ensure_daemon(folders, retire=daemon)


def _has_more_than(pid: int) -> bool:
    """Whether this process has all that the other could give a run, and more."""
    try:
        ours, theirs = _ceilings(0), _ceilings(pid)
    except OSError:
        return False
    return ours != theirs and all(our >= their for our, their in zip(ours, theirs, strict=True))


def _was_started_by_client(folders: Folders, daemon: int) -> bool:
    """What systemd or the user has started keeps what it was given."""
    try:
        with open(folders.start_lock, "rb", buffering=0) as file:
            return file.read(32) == b"%d" % daemon
    except FileNotFoundError:
        return False


def _ceilings(pid: int) -> list[int]:
    """What a process cannot raise without privilege: its priority and its hard limits."""
    hard_limits = [resource.prlimit(pid, kind)[1] & _UNLIMITED for kind in _KINDS]
    return [-os.getpriority(os.PRIO_PROCESS, pid), *hard_limits]
