"""A run's files as the run sees them, for a warden that stands outside."""

import ctypes
import errno
import os
import posixpath
import re
import stat
import struct

from deedboxd.host import kernel
from deedboxd.host.kernel import AT_FDCWD, RESOLVE_IN_ROOT, RESOLVE_NO_MAGICLINKS, RESOLVE_NO_SYMLINKS
from deedboxd.host.syscalls import NUMBER

_MAX_LINKS = 40
_INT = 0xFFFFFFFF
_LINKLESS = struct.pack("3Q", os.O_PATH | os.O_CLOEXEC, 0, RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS)
_FOLLOWING = struct.pack("3Q", os.O_PATH | os.O_CLOEXEC, 0, RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS)
_HOW_SIZE = ctypes.c_size_t(len(_LINKLESS))
_OPENAT2 = NUMBER.get("openat2")
_DELETED = " (deleted)"


def status_numbers(pid: int, key: str) -> list[int]:
    """The numbers on one line of /proc/PID/status."""
    with open(f"/proc/{pid}/status", "rb", buffering=0) as file:
        line = re.search(rb"\n%b:(.*)" % key.encode(), file.read())
    return [int(word) for word in line[1].split()] if line else [pid]


def descriptor_of(pid: int, number: int) -> int:
    """A duplicate of a thread's descriptor."""
    return kernel.take_descriptor(status_numbers(pid, "Tgid")[0], number)


class View:
    def __init__(self, pid: int) -> None:
        self.root = os.open(f"/proc/{pid}/root", os.O_PATH)
        self.namespace = os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)
        self._proc = os.open("/proc", os.O_PATH)
        self.identity = os.fstat(self.namespace).st_ino

    def close(self) -> None:
        for descriptor in (self.root, self.namespace, self._proc):
            os.close(descriptor)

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
                return f"{os.readlink(f'/proc/self/fd/{copy}')}/{path}"
            finally:
                os.close(copy)

    def locate(self, pid: int, folder: int, path: str, follow: bool) -> str:
        """The resolved path of an *at call."""
        whole = self.absolute(pid, folder, path)
        if follow or "/" in path or path in ("", ".", "..") or whole.startswith("//"):
            return self.resolve(pid, whole, follow or not path)
        return whole  # as tree walkers open files: the kernel's name for the folder holds no symlink

    def resolve(self, pid: int, path: str, follow: bool = True) -> str:
        """The path without symlinks. Whatever part of it is absent stays as it is."""
        if not follow:
            folder, _, name = path.rpartition("/")
            if name not in ("", ".", ".."):
                return f"{self.resolve(pid, folder or '/').rstrip('/')}/{name}"
        raw = os.fsencode(path)
        found = kernel.libc.syscall(_OPENAT2, self.root, raw, _LINKLESS, _HOW_SIZE)
        if found >= 0:
            os.close(found)
        elif ctypes.get_errno() not in (errno.ENOENT, errno.ENOTDIR):
            found = kernel.libc.syscall(_OPENAT2, self.root, raw, _FOLLOWING, _HOW_SIZE)
            if found < 0:
                return self._walk(pid, path)
            try:
                return os.readlink(f"/proc/self/fd/{found}").removesuffix(_DELETED)
            finally:
                os.close(found)
        return "/" + posixpath.normpath(path).lstrip("/")

    def _walk(self, pid: int, path: str) -> str:
        """The slow way, for links that dangle or lead through /proc, where `self` is the caller."""
        waiting, current, links = path.split("/")[::-1], "", 0
        while waiting:
            name = waiting.pop()
            if name in ("", ".", ".."):
                current = current.rpartition("/")[0] if name == ".." else current
            elif (target := self._link_target(pid, f"{current}/{name}")) is None:
                current += "/" + name
            elif (links := links + 1) > _MAX_LINKS:
                raise OSError(errno.ELOOP, path)
            else:
                current = "" if target.startswith("/") else current
                waiting += target.split("/")[::-1]
        return current or "/"

    def _link_target(self, pid: int, path: str) -> str | None:
        if path in ("/proc/self", "/proc/thread-self"):
            process = str(status_numbers(pid, "NStgid")[-1])
            return process if path == "/proc/self" else f"{process}/task/{status_numbers(pid, 'NSpid')[-1]}"
        try:
            target = os.readlink(path[1:], dir_fd=self.root)
            if not path.startswith("/proc/"):
                return target
            kind = stat.S_IFMT(os.stat(path[1:], dir_fd=self.root).st_mode)
        except OSError as error:
            if error.errno in (errno.EINVAL, errno.ENOENT, errno.ENOTDIR):
                return None
            raise
        # A pipe, a terminal or a memfd has no path in the sandbox but this one.
        named = kind in (stat.S_IFREG, stat.S_IFDIR) and target[0] == "/" and not target.startswith("/memfd:")
        return target.removesuffix(_DELETED) if named else None

    def mode(self, path: str) -> int:
        """A resolved path's own st_mode, or 0 if it is absent."""
        try:
            return os.stat("." + path, dir_fd=self.root, follow_symlinks=path.startswith("/proc/")).st_mode
        except OSError:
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
