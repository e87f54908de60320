"""Says quickly which path a call's argument names, for the tripwires.

These answers are names, and a name can lead elsewhere a moment later. A wall takes a `Lookup`, and acts on
its descriptors. Here too, a path that cannot be examined raises OSError, and never counts as absent.
"""

import ctypes
import errno
import os
import posixpath
import struct

from deedboxd.host import kernel
from deedboxd.host.kernel import AT_FDCWD, RESOLVE_IN_ROOT, RESOLVE_NO_MAGICLINKS, RESOLVE_NO_SYMLINKS
from deedboxd.host.syscalls import NUMBER
from deedboxd.warden.walls.calls.lookup import Lookup, descriptor_of
from deedboxd.warden.walls.calls.view import View

_INT = 0xFFFFFFFF
_LINKLESS = struct.pack("3Q", os.O_PATH | os.O_CLOEXEC, 0, RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS)
_FOLLOWING = struct.pack("3Q", os.O_PATH | os.O_CLOEXEC, 0, RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS)
_HOW_SIZE = ctypes.c_size_t(len(_LINKLESS))
_OPENAT2 = NUMBER.get("openat2")


class Paths:
    def __init__(self, view: View) -> None:
        self._view = view

    def absolute(self, pid: int, folder: int, path: str) -> str:
        """The path of an *at call, joined to its folder but not yet resolved."""
        if path.startswith("/"):
            return path
        folder &= _INT
        if folder == AT_FDCWD & _INT:
            return f"{os.readlink(f'{pid}/cwd', dir_fd=self._view.proc)}/{path}"
        if not path:
            return f"/proc/thread-self/fd/{folder}"
        try:
            return f"{os.readlink(f'{pid}/fd/{folder}', dir_fd=self._view.proc)}/{path}"
        except (PermissionError, FileNotFoundError):
            copy = descriptor_of(pid, folder)  # a process that is not dumpable hides its fd folder
            try:
                return f"{self._view.name_of(copy)}/{path}"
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
        found = kernel.libc.syscall(_OPENAT2, self._view.root, raw, _LINKLESS, _HOW_SIZE)
        if found >= 0:
            os.close(found)
        elif ctypes.get_errno() not in (errno.ENOENT, errno.ENOTDIR):
            found = kernel.libc.syscall(_OPENAT2, self._view.root, raw, _FOLLOWING, _HOW_SIZE)
            if found < 0:
                return None
            try:
                return self._view.name_of(found)
            finally:
                os.close(found)
        if "/." in path or "//" in path or path.endswith("/") or not path.startswith("/"):
            return "/" + posixpath.normpath(path).lstrip("/")
        return path

    def _slowly(self, pid: int, folder: int, path: str, follow: bool) -> str:
        with Lookup(self._view, pid) as lookup:
            try:
                place = lookup.target(folder, path, follow)
            except FileNotFoundError as error:
                return str(error.filename)
            # A pipe or a memfd has no path in the sandbox but its link under /proc.
            nameless = not place.path.startswith("/") or (place.unlinked and place.path.startswith("/memfd:"))
            return lookup.proc_link if nameless else place.path
