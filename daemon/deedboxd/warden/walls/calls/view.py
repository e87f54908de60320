"""A run's files as the run sees them, for a warden that stands outside.

These answers are names, and a name can lead elsewhere a moment later. They serve the tripwires, which must
be quick. A wall takes a `Lookup`, and acts on its descriptors. Here too, a path that cannot be examined
raises OSError, and never counts as absent.
"""

import ctypes
import errno
import os
import posixpath
import stat
import struct

from deedboxd.host import kernel
from deedboxd.host.kernel import AT_FDCWD, RESOLVE_IN_ROOT, RESOLVE_NO_MAGICLINKS, RESOLVE_NO_SYMLINKS
from deedboxd.host.syscalls import NUMBER
from deedboxd.warden.walls.calls.lookup import Lookup, descriptor_of, name_of

_INT = 0xFFFFFFFF
_LINKLESS = struct.pack("3Q", os.O_PATH | os.O_CLOEXEC, 0, RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS)
_FOLLOWING = struct.pack("3Q", os.O_PATH | os.O_CLOEXEC, 0, RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS)
_HOW_SIZE = ctypes.c_size_t(len(_LINKLESS))
_OPENAT2 = NUMBER.get("openat2")


class View:
    def __init__(self, pid: int) -> None:
        self.root = os.open(f"/proc/{pid}/root", os.O_PATH)
        self.namespace = os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)
        self._proc = os.open("/proc", os.O_PATH)
        self.identity = os.fstat(self.namespace).st_ino

    def close(self) -> None:
        for descriptor in (self.root, self.namespace, self._proc):
            os.close(descriptor)

    def lookup(self, pid: int) -> Lookup:
        return Lookup(self.root, self.identity, pid)

    def absolute(self, pid: int, folder: int, path: str) -> str:
        """The path of an *at call, joined to its folder but not yet resolved."""
        if path.startswith("/"):
            return path
        folder &= _INT
        if folder == AT_FDCWD & _INT:
            return f"{os.readlink(f'/proc/{pid}/cwd')}/{path}"
        if not path:
            return f"/proc/thread-self/fd/{folder}"
        try:
            return f"{os.readlink(f'{pid}/fd/{folder}', dir_fd=self._proc)}/{path}"
        except (PermissionError, FileNotFoundError):
            copy = descriptor_of(pid, folder)  # a process that is not dumpable hides its fd folder
            try:
                return f"{name_of(copy)}/{path}"
            finally:
                os.close(copy)

    def locate(self, pid: int, folder: int, path: str, follow: bool) -> str:
        """The resolved path of an *at call."""
        whole = self.absolute(pid, folder, path)
        if not (follow or "/" in path or path in ("", ".", "..") or whole.startswith("//")):
            return whole  # as tree walkers open files: the kernel's name for the folder holds no symlink
        if not path:
            return self.resolve(pid, whole)
        return self._quickly(whole, follow) or self._slowly(pid, ctypes.c_int(folder).value, path, follow)

    def resolve(self, pid: int, path: str, follow: bool = True) -> str:
        """An absolute path without its symlinks. Whatever part of it is absent stays as it is."""
        return self._quickly(path, follow) or self._slowly(pid, AT_FDCWD, path, follow)

    def _quickly(self, path: str, follow: bool) -> str | None:
        """Leaves the work to the kernel. None for a link that dangles or leads through /proc."""
        if not follow:
            folder, _, name = path.rpartition("/")
            if name not in ("", ".", ".."):
                resolved = self._quickly(folder or "/", True)
                return resolved and f"{resolved.rstrip('/')}/{name}"
        raw = os.fsencode(path)
        found = kernel.libc.syscall(_OPENAT2, self.root, raw, _LINKLESS, _HOW_SIZE)
        if found >= 0:
            os.close(found)
        elif ctypes.get_errno() not in (errno.ENOENT, errno.ENOTDIR):
            found = kernel.libc.syscall(_OPENAT2, self.root, raw, _FOLLOWING, _HOW_SIZE)
            if found < 0:
                return None
            try:
                return name_of(found)
            finally:
                os.close(found)
        if "/." in path or "//" in path or path.endswith("/") or not path.startswith("/"):
            return "/" + posixpath.normpath(path).lstrip("/")
        return path

    def _slowly(self, pid: int, folder: int, path: str, follow: bool) -> str:
        with self.lookup(pid) as lookup:
            try:
                place = lookup.target(folder, path, follow)
            except FileNotFoundError as error:
                return str(error.filename)
            # A pipe or a memfd has no path in the sandbox but its link under /proc.
            nameless = not place.path.startswith("/") or (place.unlinked and place.path.startswith("/memfd:"))
            return lookup.proc_link if nameless else place.path

    def mode(self, path: str) -> int:
        """A resolved path's own st_mode, or 0 if it is absent."""
        try:
            return os.stat("." + path, dir_fd=self.root, follow_symlinks=path.startswith("/proc/")).st_mode
        except (FileNotFoundError, NotADirectoryError):
            return 0

    def read(self, path: str, limit: int) -> bytes:
        """The start of a regular file at a resolved path."""
        in_proc = path.startswith("/proc/")
        found = os.open("." + path, os.O_PATH, dir_fd=self.root) if in_proc else self.open(path)
        try:
            if not stat.S_ISREG(os.fstat(found).st_mode):
                raise OSError(errno.EINVAL, "not a regular file", path)
            with open(f"/proc/self/fd/{found}", "rb") as file:
                return file.read(limit)
        finally:
            os.close(found)

    def open(self, path: str) -> int:
        return kernel.open_real(path, root=self.root)

    def remove(self, path: str) -> None:
        folder = self.open(posixpath.dirname(path))
        try:
            os.unlink(posixpath.basename(path), dir_fd=folder)
        finally:
            os.close(folder)

    def outside(self, path: str) -> str:
        """A name for a resolved path that the warden's own calls can use."""
        return f"/proc/self/fd/{self.root}{path}"
