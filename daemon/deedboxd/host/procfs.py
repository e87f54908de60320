"""The one place that lists processes. A run's cannot leave its mount namespace, so that marks them.

Processes come and go while they are read, and one that has gone is left out. Each is reached through its
open folder of /proc, so a number that is reused never leads to another process.
"""

import errno
import os
import signal
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from deedboxd.host import kernel

_TCP_LISTEN, _UNIX_LISTEN = "0A", "00010000"
_PF_EXITING = 0x4
_SIGINT_BIT = 1 << (signal.SIGINT - 1)


class Snapshot(NamedTuple):
    """One process at one moment. Numbers are those of the /proc that it was read from."""

    pid: int
    parent: int
    argv: tuple[bytes, ...] = ()
    # Whether one of its threads runs, or waits for a processor or a disk.
    is_awake: bool = False
    # How often its first thread has left a processor. It grows with anything that the process does.
    switches: int = 0
    ignores_interrupt: bool = False
    # What it has open, as /proc names it: a path, "pipe:[7]" or "socket:[8]". Empty if it is not dumpable.
    reads: frozenset[str] = frozenset()
    writes: frozenset[str] = frozenset()


def pids(proc: int) -> list[int]:
    """The processes that an open /proc shows."""
    return [int(name) for name in _names(".", proc) if name.isdigit()]


def host_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def members(proc: int, namespace: int, kind: Literal["mnt", "pid"] = "mnt") -> Iterator[tuple[int, int]]:
    """Each process in the namespace with this inode, and its /proc folder, open until the next is given."""
    for pid in pids(proc):
        try:
            folder = os.open(str(pid), os.O_RDONLY, dir_fd=proc)
        except OSError:
            continue
        with kernel.closed_after(folder):
            if namespace_of(folder, kind) == namespace:
                yield pid, folder


def namespace_of(folder: int, kind: str) -> int | None:
    """The inode of one of a process's namespaces. None if it has ended, or is not ours to look at."""
    with suppress(OSError):
        return os.stat(f"ns/{kind}", dir_fd=folder).st_ino
    # A process whose first thread has ended shows its namespaces only under the others.
    with suppress(OSError):
        for thread in _names("task", folder):
            with suppress(OSError):
                return os.stat(f"task/{thread}/ns/{kind}", dir_fd=folder).st_ino
    return None


def signal_all(proc: int, namespace: int, number: int) -> int:
    """Returns how many processes were signalled."""
    count = 0
    for _, folder in members(proc, namespace):
        with suppress(ProcessLookupError):
            kernel.pidfd_send_signal(folder, number)
            count += 1
    return count


def snapshot(pid: int, folder: int) -> Snapshot | None:
    """None if the process has gone, or is going."""
    try:
        status = status_of("status", folder)
        argv = _read("cmdline", folder).rstrip(b"\0").split(b"\0")
        states = {_state(thread, folder) for thread in _names("task", folder)} - {None}
    except OSError:
        return None
    if not states:
        return None
    files = list(_open_files(folder))
    return Snapshot(
        pid=pid,
        parent=int(status["PPid"]),
        argv=tuple(argv) if any(argv) else (os.fsencode(status["Name"]),),
        is_awake=not states.isdisjoint((b"R", b"D")),
        switches=int(status["voluntary_ctxt_switches"]) + int(status["nonvoluntary_ctxt_switches"]),
        ignores_interrupt=ignores_interrupt(status),
        reads=frozenset(name for name, mode in files if mode & stat.S_IRUSR),
        writes=frozenset(name for name, mode in files if mode & stat.S_IWUSR),
    )


def ignores_interrupt(status: dict[str, str]) -> bool:
    return bool(int(status["SigIgn"], 16) & _SIGINT_BIT)


def status_numbers(pid: int, key: str, base: int = 10) -> list[int]:
    """The numbers on one line of /proc/PID/status."""
    file = os.open(f"/proc/{pid}/status", os.O_RDONLY)
    try:
        text = os.read(file, 1 << 16)
    finally:
        os.close(file)
    line = text.partition(b"\n%b:" % key.encode())[2].partition(b"\n")[0]
    if not line:
        raise OSError(errno.ESRCH, "the process has ended")
    return [int(word, base) for word in line.split()]


def status_of(path: str, folder: int | None = None) -> dict[str, str]:
    """The lines of a process's `status` file."""
    lines = (line.partition(":") for line in os.fsdecode(_read(path, folder)).split("\n"))
    return {key: value.strip() for key, _, value in lines}


def statuses() -> dict[int, dict[str, str]]:
    """The status of each of the host's processes, which can be read even where nothing else of theirs can."""
    found = {}
    for pid in host_pids():
        with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
            found[pid] = status_of(f"/proc/{pid}/status")
    return found


def listeners(proc: int, pid: int) -> dict[str, int]:
    """The sockets that listen in a process's network namespace, each with its TCP port. A Unix one has 0."""
    found = {}
    for table in ("tcp", "tcp6"):
        for row in _rows(f"{pid}/net/{table}", proc):
            if row[3] == _TCP_LISTEN:
                found[f"socket:[{row[9]}]"] = int(row[1].rpartition(":")[2], 16)
    for row in _rows(f"{pid}/net/unix", proc):
        if len(row) > 6 and row[3] == _UNIX_LISTEN:  # a socket's path can hold a newline
            found[f"socket:[{row[6]}]"] = 0
    return found


def _state(thread: str, folder: int) -> bytes | None:
    """The letter of a thread's state. None once it has begun to exit."""
    try:
        fields = _read(f"task/{thread}/stat", folder).rpartition(b") ")[2].split()
    except OSError:
        return None
    return None if int(fields[6]) & _PF_EXITING else fields[0]


def _open_files(folder: int) -> Iterator[tuple[str, int]]:
    """Each descriptor's target, and the mode of its link, which shows what it was opened for."""
    with suppress(OSError):
        for number in _names("fd", folder):
            with suppress(OSError):
                link = f"fd/{number}"
                yield os.readlink(link, dir_fd=folder), os.lstat(link, dir_fd=folder).st_mode


def _rows(path: str, folder: int) -> list[list[str]]:
    """A table's rows, without its heading. Empty if the kernel lacks the table, or the process has gone."""
    try:
        return [line.split() for line in os.fsdecode(_read(path, folder)).split("\n")[1:-1]]
    except (FileNotFoundError, ProcessLookupError):
        return []


def _read(path: str, folder: int | None) -> bytes:
    with open(os.open(path, os.O_RDONLY, dir_fd=folder), "rb", buffering=0) as file:
        return file.readall()


def _names(path: str, folder: int) -> list[str]:
    with kernel.closed_after(os.open(path, os.O_RDONLY, dir_fd=folder)) as listing:
        return os.listdir(listing)
