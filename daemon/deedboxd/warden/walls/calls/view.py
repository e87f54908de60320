"""A run's files as the run sees them, for a warden that stands outside.

It takes paths that hold no symlink, as a `Lookup` gives them. A path that cannot be examined raises OSError,
and never counts as absent.
"""

import errno
import os
import posixpath
import stat

from deedboxd.host import kernel


class View:
    def __init__(self, pid: int) -> None:
        self.root = os.open(f"/proc/{pid}/root", os.O_PATH)
        self.namespace = os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)
        # The host's /proc, and the warden's folder of descriptors there. A path from these is quicker.
        self.proc = os.open("/proc", os.O_PATH)
        self._descriptors = os.open("/proc/self/fd", os.O_PATH)
        self.identity = os.fstat(self.namespace).st_ino

    def close(self) -> None:
        for descriptor in (self.root, self.namespace, self.proc, self._descriptors):
            os.close(descriptor)

    def name_of(self, descriptor: int) -> str:
        """The kernel's name for one of the warden's descriptors."""
        return os.readlink(str(descriptor), dir_fd=self._descriptors)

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
        with kernel.closed_after(found):
            if not stat.S_ISREG(os.fstat(found).st_mode):
                raise OSError(errno.EINVAL, "not a regular file", path)
            with open(f"/proc/self/fd/{found}", "rb") as file:
                return file.read(limit)

    def open(self, path: str) -> int:
        return kernel.open_real(path, root=self.root)

    def remove(self, path: str) -> None:
        with kernel.closed_after(self.open(posixpath.dirname(path))) as folder:
            os.unlink(posixpath.basename(path), dir_fd=folder)

    def outside(self, path: str) -> str:
        """A name for a resolved path that the warden's own calls can use."""
        return f"/proc/self/fd/{self.root}{path}"
