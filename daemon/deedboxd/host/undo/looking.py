"""Looks at files that a run could change, following no symlink."""

import ctypes
import errno
import fcntl
import os
import stat
import struct
from collections.abc import Container, Iterator

from msgspec.structs import replace

from deedboxd.host import kernel
from deedboxd.policy.undo.lines import State

# Of struct statx: mask, nlink, mode, ino, size, blocks, btime, ctime, mtime, and the device.
_STATX = struct.Struct("I12xI8xH2xQQQ8x16xqI4xqI4xqI4x8xQ")
_STATX_BTIME = 0x800
_WANTED = 0x7FF | _STATX_BTIME
_Buffer = ctypes.c_char * 256
_LATEST = 2**63 - 1
# Shares the blocks, on a file system that can, such as btrfs and XFS.
_FICLONE = 0x40049409
_READING = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY | os.O_CLOEXEC


class Place:
    """A name in a folder that is held open. Use it in a `with`, or close it."""

    __slots__ = ("folder", "name")

    def __init__(self, path: str) -> None:
        above, _, name = path.rpartition("/")
        self.folder = kernel.open_real(above or "/", os.O_PATH | os.O_DIRECTORY)
        self.name = os.fsencode(name)

    def __enter__(self) -> "Place":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        os.close(self.folder)

    @property
    def pinned(self) -> bytes:
        """A path for the calls that take no folder. Only its last name could be a symlink."""
        return b"/proc/self/fd/%d/%s" % (self.folder, self.name)

    @property
    def identity(self) -> tuple[int, bytes]:
        """It stays the same when a folder above is renamed."""
        return os.fstat(self.folder).st_ino, self.name

    def look(self) -> State | None:
        buffer = _Buffer()
        if kernel.libc.statx(self.folder, self.name, kernel.AT_SYMLINK_NOFOLLOW, _WANTED, buffer):
            if ctypes.get_errno() == errno.ENOENT:
                return None
            kernel.checked(-1, os.fsdecode(self.name))
        mask, links, mode, inode, size, blocks, *times, device = _STATX.unpack_from(buffer)
        born = times[0] * 10**9 + times[1] if mask & _STATX_BTIME else device
        changed, modified = times[2] * 10**9 + times[3], times[4] * 10**9 + times[5]
        if not -_LATEST < modified < _LATEST:
            modified = _LATEST
        target = os.readlink(self.name, dir_fd=self.folder) if stat.S_ISLNK(mode) else b""
        return State(mode, inode, born, size, modified, changed, links, min(size, blocks * 512), target)

    def with_xattrs(self, state: State) -> State:
        """Those that cannot be read stay unknown."""
        try:
            names = os.listxattr(self.pinned, follow_symlinks=False)
            values = {os.fsencode(n): os.getxattr(self.pinned, n, follow_symlinks=False) for n in names}
        except OSError:
            return state
        return replace(state, xattrs=values)

    def open(self) -> int:
        return os.open(self.name, _READING, dir_fd=self.folder)

    def may_be_written(self) -> bool:
        """Whether a process may have the file open for writing. One that cannot be read counts as closed."""
        try:
            descriptor = self.open()
        except BlockingIOError:
            return True
        except OSError:
            return False
        try:
            return kernel.has_writer(descriptor)
        except OSError:
            return True
        finally:
            os.close(descriptor)


def is_absence(error: OSError) -> bool:
    """Whether the error says that a path's folder is missing, or is no real folder."""
    return error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


def look(path: str) -> State | None:
    try:
        with Place(path) as place:
            return place.look()
    except OSError as error:
        if is_absence(error):
            return None
        raise


def read(path: str, limit: int) -> bytes | None:
    """A regular file's content. None if there is none, or it is longer than the limit."""
    try:
        with Place(path) as place:
            state = place.look()
            if not state or not state.is_file or state.size > limit:
                return None
            with open(place.open(), "rb") as file:
                return file.read(limit)
    except OSError:
        return None


def list_folder(path: str) -> list[str]:
    with kernel.closed_after(kernel.open_real(path, os.O_RDONLY | os.O_DIRECTORY)) as folder:
        return sorted(os.listdir(folder))


def walk(top: str, began: int, skipped: Container[str | None] = ()) -> Iterator[tuple[str, State, bool]]:
    """All beneath a path, each with whether it has lain there unchanged since before `began`."""
    state = look(top)
    waiting = [(top, True)] if state and state.is_folder else []
    while waiting:
        folder, folder_is_old = waiting.pop()
        for path in (f"{folder}/{name}" for name in list_folder(folder)):
            state = None if path in skipped else look(path)
            if state:
                is_old = folder_is_old and state.changed < began
                yield path, state, is_old
                if state.is_folder:
                    waiting.append((path, is_old))


def copy(source: int, target: int) -> int:
    """Copies a whole file into an empty one, keeping its holes. Returns the size."""
    size, start = os.fstat(source).st_size, 0
    try:
        fcntl.ioctl(target, _FICLONE, source)
        return os.fstat(target).st_size
    except OSError:
        os.ftruncate(target, size)
    while start < size:
        try:
            start = os.lseek(source, start, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:  # the rest is a hole
                break
            raise
        end = min(size, os.lseek(source, start, os.SEEK_HOLE))
        os.lseek(target, start, os.SEEK_SET)
        while start < end:
            sent = os.sendfile(target, source, start, end - start)
            start = start + sent if sent else size
    return size
