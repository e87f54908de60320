"""Reads a call that changes a file into plain values, once.

Linux has up to six calls for one kind of change. Here they become one request. Nothing reads the caller's
memory afterwards, so a second thread that rewrites a path changes nothing. Bad arguments raise the
OSError that the kernel would give.
"""

import ctypes
import errno
import os
import stat
import struct
from collections.abc import Callable
from socket import AF_UNIX

from msgspec import Struct
from msgspec.structs import replace

from deedboxd.host import kernel
from deedboxd.host.kernel import AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW
from deedboxd.warden.walls.calls.listener import Call
from deedboxd.warden.walls.calls.memory import Memory

AT_REMOVEDIR = 0x200
RENAME_NOREPLACE, RENAME_EXCHANGE = 1, 2
# Whatever mknod makes, which is never a folder or a symlink.
SPECIAL_FILE = 0
MAX_ADDRESS_BYTES = 128
_MAX_XATTR_BYTES = 1 << 16
_PERMISSIONS = 0o7777
_AF_UNIX = struct.pack("H", AF_UNIX)


class Name(Struct, frozen=True):
    """A path, and the caller's descriptor of the folder that it starts in."""

    folder: int
    path: str
    follow: bool = False
    # Whether an empty path means that descriptor itself.
    may_be_empty: bool = False


class Open(Struct, frozen=True):
    name: Name
    flags: int
    mode: int


class Create(Struct, frozen=True):
    """Makes a folder, a symlink or a special file. `make` is given the warden's folder and a name in it."""

    name: Name
    # S_IFDIR, S_IFLNK or SPECIAL_FILE.
    kind: int
    make: Callable[[int, str], None]
    # What a symlink would hold.
    text: str = ""


class Alter(Struct, frozen=True):
    """Changes a file that exists. `apply` is given a path that leads to just that file."""

    name: Name
    apply: Callable[[str], None]
    # The new permissions, for a chmod.
    mode: int | None = None
    # The new size, for a truncate.
    size: int | None = None
    # True when the call takes a descriptor that must have been opened, and not with O_PATH.
    needs_open_file: bool = False


class Delete(Struct, frozen=True):
    name: Name
    is_folder: bool


class Link(Struct, frozen=True):
    source: Name
    name: Name


class Rename(Struct, frozen=True):
    source: Name
    name: Name
    flags: int


class Bind(Struct, frozen=True):
    socket: int
    address: bytes
    # The path in a Unix socket's address, if it has one.
    name: Name | None


Request = Open | Create | Alter | Delete | Link | Rename | Bind


def read_request(call: Call, memory: Memory) -> Request:
    return _READERS[call.name](_Arguments(call, memory), *call.args)


def _int(word: int) -> int:
    """The kernel ignores the upper half of an int argument."""
    return (word & 0x7FFFFFFF) - (word & 0x80000000)


def _only(flags: int, known: int) -> int:
    if _int(flags) & ~known:
        raise OSError(errno.EINVAL, "unknown flags")
    return flags & known


class _Arguments:
    """Each method reads one kind of change. A path is given as a folder's descriptor and an address."""

    def __init__(self, call: Call, memory: Memory) -> None:
        self._pid, self._memory = call.pid, memory

    def name(self, folder: int, address: int, follow: bool = False, may_be_empty: bool = False) -> Name:
        return Name(_int(folder), self._memory.path(self._pid, address), follow, may_be_empty)

    def by_flags(self, folder: int, address: int, flags: int) -> Name:
        flags = _only(flags, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)
        return self.name(folder, address, not flags & AT_SYMLINK_NOFOLLOW, bool(flags & AT_EMPTY_PATH))

    def open(self, folder: int, address: int, flags: int, mode: int) -> Open:
        if flags & os.O_CREAT and flags & os.O_TMPFILE == os.O_TMPFILE:
            raise OSError(errno.EINVAL, "flags that exclude each other")
        exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        follow = not (flags & os.O_NOFOLLOW or exclusive)
        return Open(self.name(folder, address, follow), _int(flags), mode & _PERMISSIONS)

    def mkdir(self, folder: int, address: int, mode: int) -> Create:
        def make(parent: int, name: str) -> None:
            os.mkdir(name, mode & _PERMISSIONS, dir_fd=parent)

        return Create(self.name(folder, address), stat.S_IFDIR, make)

    def mknod(self, folder: int, address: int, mode: int, device: int) -> Create:
        def make(parent: int, name: str) -> None:
            os.mknod(name, mode & 0xFFFF, device & 0xFFFFFFFF, dir_fd=parent)

        return Create(self.name(folder, address), SPECIAL_FILE, make)

    def symlink(self, text: int, folder: int, address: int) -> Create:
        target = self.name(AT_FDCWD, text).path
        if not target:
            raise OSError(errno.ENOENT, "an empty link")

        def make(parent: int, name: str) -> None:
            os.symlink(target, name, dir_fd=parent)

        return Create(self.name(folder, address), stat.S_IFLNK, make, target)

    def unlink(self, folder: int, address: int, flags: int) -> Delete:
        is_folder = bool(_only(flags, AT_REMOVEDIR))
        return Delete(self.name(folder, address), is_folder)

    def link(self, folder: int, address: int, new_folder: int, new_address: int, flags: int) -> Link:
        flags = _only(flags, AT_SYMLINK_FOLLOW | AT_EMPTY_PATH)
        source = self.name(folder, address, bool(flags & AT_SYMLINK_FOLLOW), bool(flags & AT_EMPTY_PATH))
        return Link(source, self.name(new_folder, new_address))

    def rename(self, folder: int, address: int, new_folder: int, new_address: int, flags: int) -> Rename:
        flags = _only(flags, RENAME_NOREPLACE | RENAME_EXCHANGE)
        if flags == RENAME_NOREPLACE | RENAME_EXCHANGE:
            raise OSError(errno.EINVAL, "flags that exclude each other")
        return Rename(self.name(folder, address), self.name(new_folder, new_address), flags)

    def truncate(self, name: Name, word: int) -> Alter:
        size = ctypes.c_long(word).value
        if size < 0:
            raise OSError(errno.EINVAL, "a negative size")
        return Alter(name, lambda path: os.truncate(path, size), size=size)

    def chmod(self, name: Name, mode: int) -> Alter:
        return Alter(name, lambda path: os.chmod(path, mode & _PERMISSIONS), mode & _PERMISSIONS)

    def chown(self, name: Name, user: int, group: int) -> Alter:
        ids = [-1 if _int(word) == -1 else word & 0xFFFFFFFF for word in (user, group)]
        return Alter(name, lambda path: os.chown(path, ids[0], ids[1]))

    def times(self, name: Name, address: int, unit_ns: int) -> Alter:
        """`unit_ns` is what the fraction of each time counts in. Zero is for utime, which has none."""
        words = None
        if address and unit_ns:
            words = list(struct.unpack("4q", self._memory.read(self._pid, address, 32)))
        elif address:
            accessed, modified = struct.unpack("2q", self._memory.read(self._pid, address, 16))
            words = [accessed, 0, modified, 0]
        if words and unit_ns > 1:
            if not all(0 <= fraction < 1_000_000 for fraction in words[1::2]):
                raise OSError(errno.EINVAL, "not a number of microseconds")
            words[1::2] = [fraction * unit_ns for fraction in words[1::2]]
        return Alter(name, lambda path: kernel.set_times(path, struct.pack("4q", *words) if words else None))

    def times_at(self, folder: int, address: int, times: int, flags: int, unit_ns: int) -> Alter:
        """Without a path, these calls mean the descriptor."""
        if address or _int(folder) == AT_FDCWD:
            return self.times(self.by_flags(folder, address, flags), times, unit_ns)
        _only(flags, 0)
        return _of_open_file(self.times(_descriptor(folder), times, unit_ns))

    def setxattr(self, name: Name, key: int, address: int, size: int, flags: int) -> Alter:
        attribute = self._attribute(key)
        if size > _MAX_XATTR_BYTES:
            raise OSError(errno.E2BIG, "the value is too large")
        value = self._memory.read(self._pid, address, size)
        return Alter(name, lambda path: os.setxattr(path, attribute, value, _int(flags)))

    def removexattr(self, name: Name, key: int) -> Alter:
        attribute = self._attribute(key)
        return Alter(name, lambda path: os.removexattr(path, attribute))

    def _attribute(self, address: int) -> bytes:
        return self._memory.string(self._pid, address)

    def bind(self, socket: int, address: int, size: int) -> Bind:
        if not 0 <= _int(size) <= MAX_ADDRESS_BYTES:
            raise OSError(errno.EINVAL, "bad address length")
        content = self._memory.read(self._pid, address, _int(size))
        path = content[2:].partition(b"\0")[0] if content[:2] == _AF_UNIX else b""
        return Bind(_int(socket), content, Name(AT_FDCWD, os.fsdecode(path)) if path else None)


def _descriptor(number: int) -> Name:
    if _int(number) < 0:
        raise OSError(errno.EBADF, "not a descriptor")
    return Name(_int(number), "", may_be_empty=True)


def _of_open_file(request: Alter) -> Alter:
    return replace(request, needs_open_file=True)


_CWD = AT_FDCWD
# Each is given the reader, and then the call's six arguments in the order of its manual page.
_READERS: dict[str, Callable[..., Request]] = {
    "open": lambda read, path, flags, mode, *_: read.open(_CWD, path, flags, mode),
    "openat": lambda read, *args: read.open(*args[:4]),
    "creat": lambda read, path, mode, *_: read.open(_CWD, path, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, mode),
    "mkdir": lambda read, *args: read.mkdir(_CWD, *args[:2]),
    "mkdirat": lambda read, *args: read.mkdir(*args[:3]),
    "mknod": lambda read, *args: read.mknod(_CWD, *args[:3]),
    "mknodat": lambda read, *args: read.mknod(*args[:4]),
    "symlink": lambda read, text, path, *_: read.symlink(text, _CWD, path),
    "symlinkat": lambda read, *args: read.symlink(*args[:3]),
    "unlink": lambda read, path, *_: read.unlink(_CWD, path, 0),
    "rmdir": lambda read, path, *_: read.unlink(_CWD, path, AT_REMOVEDIR),
    "unlinkat": lambda read, *args: read.unlink(*args[:3]),
    "link": lambda read, old, new, *_: read.link(_CWD, old, _CWD, new, 0),
    "linkat": lambda read, *args: read.link(*args[:5]),
    "rename": lambda read, old, new, *_: read.rename(_CWD, old, _CWD, new, 0),
    "renameat": lambda read, *args: read.rename(*args[:4], 0),
    "renameat2": lambda read, *args: read.rename(*args[:5]),
    "truncate": lambda read, path, size, *_: read.truncate(read.name(_CWD, path, True), size),
    "chmod": lambda read, path, mode, *_: read.chmod(read.name(_CWD, path, True), mode),
    "fchmod": lambda read, file, mode, *_: _of_open_file(read.chmod(_descriptor(file), mode)),
    "fchmodat": lambda read, at, path, mode, *_: read.chmod(read.name(at, path, True), mode),
    "fchmodat2": lambda read, at, path, mode, flags, *_: read.chmod(read.by_flags(at, path, flags), mode),
    "chown": lambda read, path, *args: read.chown(read.name(_CWD, path, True), *args[:2]),
    "lchown": lambda read, path, *args: read.chown(read.name(_CWD, path), *args[:2]),
    "fchown": lambda read, file, *args: _of_open_file(read.chown(_descriptor(file), *args[:2])),
    "fchownat": lambda read, at, path, *args: read.chown(read.by_flags(at, path, args[2]), *args[:2]),
    "utime": lambda read, path, times, *_: read.times(read.name(_CWD, path, True), times, 0),
    "utimes": lambda read, path, times, *_: read.times(read.name(_CWD, path, True), times, 1000),
    "futimesat": lambda read, *args: read.times_at(*args[:3], 0, 1000),
    "utimensat": lambda read, *args: read.times_at(*args[:4], 1),
    "setxattr": lambda read, path, *args: read.setxattr(read.name(_CWD, path, True), *args[:4]),
    "lsetxattr": lambda read, path, *args: read.setxattr(read.name(_CWD, path), *args[:4]),
    "fsetxattr": lambda read, file, *args: _of_open_file(read.setxattr(_descriptor(file), *args[:4])),
    "removexattr": lambda read, path, key, *_: read.removexattr(read.name(_CWD, path, True), key),
    "lremovexattr": lambda read, path, key, *_: read.removexattr(read.name(_CWD, path), key),
    "fremovexattr": lambda read, file, key, *_: _of_open_file(read.removexattr(_descriptor(file), key)),
    "bind": lambda read, *args: read.bind(*args[:3]),
}
CALLS = frozenset(_READERS)
