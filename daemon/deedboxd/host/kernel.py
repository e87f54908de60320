"""The system calls that not every Python wraps. Each releases the GIL and raises OSError.

Python leaves out what the C library lacked on the machine that built it. So conda-forge's and uv's builds
have no `os.memfd_create`, `os.pidfd_open` or `signal.pidfd_send_signal`, and their `os.closerange` tries
each number in turn. The linter refuses those four names.
"""

import ctypes
import errno
import fcntl
import os
import signal
import struct
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TypeVar

from deedboxd.host.syscalls import NUMBER

CLONE_FS = 0x200
CLONE_NEWNS = 0x20000
CLONE_NEWIPC = 0x8000000
CLONE_NEWUSER = 0x10000000
CLONE_NEWPID = 0x20000000
CLONE_NEWNET = 0x40000000

MS_NOSUID, MS_NODEV, MS_NOEXEC, MS_REMOUNT = 0x2, 0x4, 0x8, 0x20
MS_REC, MS_PRIVATE, MS_SLAVE = 0x4000, 0x40000, 0x80000
MOUNT_ATTR_RDONLY, MOUNT_ATTR_NOSUID, MOUNT_ATTR_NODEV = 0x1, 0x2, 0x4
MNT_DETACH = 0x2
OPEN_TREE_CLONE = 0x1
MOVE_MOUNT_F_EMPTY_PATH, MOVE_MOUNT_T_EMPTY_PATH = 0x4, 0x40

MFD_CLOEXEC = 0x1

AT_FDCWD = -100
AT_SYMLINK_NOFOLLOW, AT_SYMLINK_FOLLOW, AT_EMPTY_PATH, AT_RECURSIVE = 0x100, 0x400, 0x1000, 0x8000
RESOLVE_NO_MAGICLINKS, RESOLVE_NO_SYMLINKS, RESOLVE_IN_ROOT = 0x2, 0x4, 0x10

PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 36, 38

T = TypeVar("T")

libc = ctypes.CDLL(None, use_errno=True)
Iovec = ctypes.c_size_t * 2


@contextmanager
def closed_after(descriptor: int) -> Iterator[int]:
    """Gives the descriptor to a `with` block, and closes it when that ends."""
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def checked(result: int, what: str) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code), what)
    return result


def syscall(name: str, *args: int | bytes) -> int:
    words = (ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in (NUMBER[name], *args))
    return checked(libc.syscall(*words), name)


def unshare(flags: int) -> None:
    checked(libc.unshare(flags), "unshare")


def setns(namespace: int) -> None:
    checked(libc.setns(namespace, 0), "setns")


def prctl(option: int, value: int | bytes) -> None:
    zero = ctypes.c_ulong(0)
    word = ctypes.c_ulong(value) if isinstance(value, int) else value
    checked(libc.prctl(option, word, zero, zero, zero), "prctl")


def mount(kind: str, target: str, flags: int, options: str = "") -> None:
    name = kind.encode()
    result = libc.mount(name, os.fsencode(target), name, ctypes.c_ulong(flags), os.fsencode(options))
    checked(result, f"mount {kind}")


def detach(target: str) -> None:
    checked(libc.umount2(os.fsencode(target), MNT_DETACH), "umount")


def clone_tree(source: int, attributes: int) -> int:
    """A detached copy of the mounts at the descriptor, which later mounts on the host do not reach."""
    flags = AT_EMPTY_PATH | AT_RECURSIVE
    tree = syscall("open_tree", source, b"", flags | OPEN_TREE_CLONE | os.O_CLOEXEC)
    try:
        syscall("mount_setattr", tree, b"", flags, struct.pack("4Q", attributes, 0, MS_PRIVATE, 0), 32)
    except OSError:
        os.close(tree)
        raise
    return tree


def move_mount(tree: int, target: int) -> None:
    syscall("move_mount", tree, b"", target, b"", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH)


def open_real(path: str, flags: int = os.O_PATH, *, root: int | None = None, mode: int = 0) -> int:
    """Opens a path that must hold no symlink, so that a run cannot redirect it."""
    resolve = RESOLVE_NO_SYMLINKS | (0 if root is None else RESOLVE_IN_ROOT)
    how = struct.pack("3Q", flags | os.O_CLOEXEC, mode, resolve)
    result = libc.syscall(
        NUMBER["openat2"], AT_FDCWD if root is None else root, os.fsencode(path), how, ctypes.c_size_t(24)
    )
    return checked(result, path)


def memfd_create(name: str) -> int:
    """A new file that lies in memory alone. It closes at an exec."""
    return syscall("memfd_create", name.encode(), MFD_CLOEXEC)


def pidfd_open(pid: int) -> int:
    """A descriptor that means this process even when its number is reused. It is readable once that ends."""
    return syscall("pidfd_open", pid, 0)


def pidfd_send_signal(process: int, number: int) -> None:
    """Signals the process of a pidfd, or of an open folder of /proc."""
    syscall("pidfd_send_signal", process, number, 0, 0)


def close_range(first: int, last: int) -> None:
    """Closes every descriptor from `first` to `last`, both included."""
    syscall("close_range", first, last, 0)


def set_times(path: str, times: bytes | None) -> None:
    """Takes two timespecs as they are, since `os.utime` cannot leave one of the two times alone."""
    checked(libc.utimensat(AT_FDCWD, os.fsencode(path), times, 0), "utimensat")


def take_descriptor(pid: int, descriptor: int) -> int:
    """A duplicate of another process's descriptor."""
    with closed_after(pidfd_open(pid)) as process:
        return syscall("pidfd_getfd", process, descriptor, 0)


def stat_fields(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat, at the indexes that proc(5) numbers them with."""
    descriptor = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
    try:
        return [b"", b"", b"", *os.read(descriptor, 2048).rpartition(b")")[2].split()]
    finally:
        os.close(descriptor)


def retitle(pid: int, title: bytes) -> None:
    """Overwrites a process's command line, so that a run's `pkill -f` does not take it for its own."""
    start, end = map(int, stat_fields(pid)[48:50])
    write_memory(pid, start, title[: end - start - 1].ljust(end - start, b"\0"))


def write_memory(pid: int, address: int, data: bytes) -> None:
    text = ctypes.create_string_buffer(data, len(data))
    local, remote = Iovec(ctypes.addressof(text), len(text)), Iovec(address, len(text))
    one = ctypes.c_ulong(1)
    count = libc.process_vm_writev(pid, local, one, remote, one, ctypes.c_ulong(0))
    if checked(count, "process_vm_writev") < len(data):
        raise OSError(errno.EFAULT, "process_vm_writev")


def on_own_thread(work: Callable[[], T]) -> T:
    """Runs work that changes its thread for good, as joining a namespace does."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return result.result()


def has_writer(file: int) -> bool:
    """Whether anybody has the file open, or mapped, for writing. Only then is a read lease refused.

    It raises OSError where there are no leases, as on another user's file.
    """
    # A writer that arrives during the lease signals its holder. SIGURG is ignored by default.
    fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
    try:
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return True
    # A fork on another thread would keep the lease alive past the close.
    fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False
