"""Turns a warden's view of the host into a throwaway one, for good.

Every mount of the host becomes read-only, so neither a run nor the warden acting for it can change a real
file. What runs may write is then covered by an overlay, or by a copy, that lives in the warden's memory.
"""

import os
import posixpath
import secrets
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from deedboxd.errors import Refusal
from deedboxd.host import kernel
from deedboxd.policy.patterns import within
from deedboxd.protocol import Difference, Throwaway
from deedboxd.warden.layers.copies import copy_tree
from deedboxd.warden.layers.differences import Layer, changes_in
from deedboxd.warden.walls.namespaces import bind

_FLAGS = kernel.MS_NOSUID | kernel.MS_NODEV
# The warden controls its runs through these. They hold no files of the user's.
_CONTROLS = ("/proc", "/sys/fs/cgroup")


class Cover:
    def __init__(self, wish: Throwaway, scratch: str) -> None:
        self._wish, self._scratch = wish, scratch
        self._layers: list[Layer] = []
        _seal_host(scratch)
        os.mkdir(store := scratch + "/throwaway")
        kernel.mount("tmpfs", store, _FLAGS, "mode=700,size=25%")
        self._store = _pinned(store)
        needed = [path for path in wish.writable if path != "/" and os.path.lexists(path)]
        wanted = (*wish.writable, wish.caches, *wish.points)
        # Pinned before any is covered, so that no overlay stands on another.
        originals = {
            path: _pinned(path)
            for path in sorted({*map(_nearest, wanted)} - {"/"})
            if not any(path != outer and within(path, outer) for outer in needed)
        }
        for path, original in originals.items():
            self._cover(path, original, path in needed)

    def changes(self) -> list[Difference]:
        if not self._wish.lists_changes:
            return []
        found = (change for layer in self._layers for change in changes_in(layer, self._scratch))
        return sorted(c for c in found if any(within(c.path, top) for top in self._wish.writable))

    def _cover(self, path: str, original: str, needed: bool) -> None:
        os.mkdir(place := f"{self._store}/{secrets.token_hex(4)}")
        with _kept([self._scratch] if within(self._scratch, path) else []):
            if _overlay(path, original, place):
                self._layers.append(Layer(path, original, place + "/upper"))
            elif needed:
                copy_tree(path, original, place + "/copy", self._scratch)
                bind(place + "/copy", path, 0)
                self._layers.append(Layer(path, original, None))
            elif path == self._wish.caches:
                bind(place, path, 0)


@cache
def enter(wish: Throwaway, scratch: str) -> Cover:
    """Later runs with the same wish share the view."""
    try:
        return Cover(wish, scratch)
    except OSError as error:
        raise Refusal(f"cannot make the throwaway view: {error}") from None


def _seal_host(scratch: str) -> None:
    with _kept([*filter(os.path.isdir, _CONTROLS), scratch]):
        read_only = struct.pack("4Q", kernel.MOUNT_ATTR_RDONLY, 0, kernel.MS_PRIVATE, 0)
        kernel.syscall("mount_setattr", kernel.AT_FDCWD, b"/", kernel.AT_RECURSIVE, read_only, len(read_only))


@contextmanager
def _kept(paths: list[str]) -> Iterator[None]:
    """Puts the mounts at these paths back on top afterwards, as they were."""
    trees = {path: kernel.clone_tree(os.open(path, os.O_PATH), 0) for path in paths}
    yield
    for path, tree in trees.items():
        kernel.move_mount(tree, os.open(path, os.O_PATH))


def _pinned(path: str) -> str:
    """A name that outlasts a mount on the path, and that needs no quoting in mount options."""
    return f"/proc/self/fd/{kernel.open_real(path)}"


def _nearest(path: str) -> str:
    while not os.path.lexists(path):
        path = posixpath.dirname(path)
    return path


def _overlay(path: str, original: str, place: str) -> bool:
    """False for a file, a folder with mounts in it, or Linux before 6.6, whose tmpfs has no user xattrs."""
    status = os.stat(original)
    # The kernel cannot copy up a file whose group the user namespace does not map.
    if not stat.S_ISDIR(status.st_mode) or (status.st_uid == os.getuid() and status.st_gid != os.getgid()):
        return False
    try:
        os.mkdir(place + "/work")
        os.mkdir(place + "/upper")
        os.chmod(place + "/upper", stat.S_IMODE(status.st_mode))
        os.setxattr(place, "user.deedbox", b"")
        options = f"userxattr,lowerdir={original},upperdir={place}/upper,workdir={place}/work"
        kernel.mount("overlay", path, _FLAGS, options)
    except OSError:
        return False
    return True
