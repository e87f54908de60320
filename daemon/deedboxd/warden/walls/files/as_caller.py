"""Makes the warden's own calls behave as the caller's would.

A warden has every capability in its user namespace, so it would get past each permission on the user's
files. A run has none. The warden also has another umask, root, terminal and current folder. Capabilities
belong to a thread, so giving them up here affects no other run.
"""

import ctypes
import errno
import fcntl
import os
import resource
import signal
import stat
import struct
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from deedboxd.host import kernel
from deedboxd.host.procfs import status_numbers
from deedboxd.warden.walls.calls import blocking
from deedboxd.warden.walls.calls.listener import Call, Listener
from deedboxd.warden.walls.calls.lookup import PTS_MAJOR, Lookup, Place

T = TypeVar("T")

_LINUX_CAPABILITY_VERSION_3 = 0x20080522
_HEADER = struct.pack("Ii", _LINUX_CAPABILITY_VERSION_3, 0)
# Effective, permitted and inheritable, for the lower and then for the upper 32 capabilities.
_SETS = struct.Struct("6I")
_TTY = os.makedev(5, 0)
# All that Linux knows. open() ignores any other bit, and openat2() refuses it.
_OPEN_FLAGS = 0o37777703
_capset = kernel.libc.capset
_thread = threading.local()


@cache
def _capabilities() -> tuple[bytes, bytes]:
    """The sets with no capability in effect, and with all that are permitted."""
    sets = ctypes.create_string_buffer(_SETS.size)
    kernel.checked(kernel.libc.capget(_HEADER, sets), "capget")
    _, low, _, _, high, _ = _SETS.unpack(sets.raw)
    return _SETS.pack(0, low, 0, 0, high, 0), _SETS.pack(low, low, 0, high, high, 0)


def unprivileged(work: Callable[..., T], *args: Any) -> T:
    """Calls `work` with the permissions of a run."""
    none, all_permitted = _capabilities()
    if _capset(_HEADER, none):
        kernel.checked(-1, "capset")
    try:
        return work(*args)
    finally:
        if _capset(_HEADER, all_permitted):
            kernel.checked(-1, "capset")


def umask_of(pid: int) -> int:
    return status_numbers(pid, "Umask", 8)[0]


def creating(pid: int, work: Callable[..., T], *args: Any) -> T:
    """The same, for work that makes a file. The kernel applies the umask, which an ACL overrides."""
    if not hasattr(_thread, "has_own_umask"):
        kernel.unshare(kernel.CLONE_FS)
        _thread.has_own_umask = True
    ours = os.umask(umask_of(pid))
    try:
        return unprivileged(work, *args)
    finally:
        os.umask(ours)


def check_file_size(pid: int, size: int) -> None:
    """Holds a file that the warden lengthens to the caller's `ulimit -f`."""
    if 0 <= resource.prlimit(pid, resource.RLIMIT_FSIZE)[0] < size:
        os.kill(pid, signal.SIGXFSZ)
        raise OSError(errno.EFBIG, "past the limit on a file's size")


def open_place(place: Place, flags: int, mode: int) -> int:
    """Opens just that file, and never waits: a FIFO with no reader gives ENXIO, and a lease EWOULDBLOCK."""
    ours = flags & _OPEN_FLAGS | os.O_NONBLOCK | os.O_NOCTTY
    if place.name:
        makes = flags & os.O_CREAT or flags & os.O_TMPFILE == os.O_TMPFILE
        file = kernel.open_real(place.name, ours, root=place.descriptor, mode=mode if makes else 0)
    else:
        file = os.open(f"/proc/self/fd/{place.descriptor}", ours & ~os.O_NOFOLLOW, mode)
    if not flags & os.O_NONBLOCK:
        fcntl.fcntl(file, fcntl.F_SETFL, flags)
    return file


def open_fifo(fifo: int, flags: int, call: Call, listener: Listener) -> None:
    """Answers an open that waits for the other end, on a thread of its own. It takes over the descriptor."""

    def work() -> None:
        path, ours = b"/proc/self/fd/%d" % fifo, flags & ~os.O_NOFOLLOW | os.O_CLOEXEC
        with kernel.closed_after(fifo):
            file = unprivileged(lambda: kernel.checked(kernel.libc.open(path, ours), "open"))
        with kernel.closed_after(file):
            listener.give_file(call, file, flags)

    try:
        blocking.start(listener, call, work)
    except OSError:
        os.close(fifo)
        raise


def terminal_for(place: Place, lookup: Lookup, pid: int) -> Place:
    """/dev/tty means the caller's terminal. Any other place stays as it is."""
    if not place.found or not stat.S_ISCHR(place.mode) or place.found.st_rdev != _TTY:
        return place
    terminal = int(kernel.stat_fields(pid)[7])
    if os.major(terminal) != PTS_MAJOR:
        raise OSError(errno.ENXIO, "the process has no terminal")
    return lookup.target(kernel.AT_FDCWD, f"/dev/pts/{os.minor(terminal)}", False)


def bind(socket: int, address: bytes) -> None:
    kernel.checked(kernel.libc.bind(socket, address, len(address)), "bind")


def bind_in_view(socket: int, address: bytes, root: int, folder: int, pid: int) -> None:
    """Binds to a path as the caller spelt it, since getsockname gives that back, and servers hand it on."""

    def work() -> None:
        kernel.unshare(kernel.CLONE_FS)
        os.umask(umask_of(pid))
        os.fchdir(root)
        os.chroot(".")
        os.fchdir(folder)
        unprivileged(bind, socket, address)

    kernel.on_own_thread(work)
