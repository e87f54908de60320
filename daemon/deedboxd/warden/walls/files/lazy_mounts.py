"""Provides a cache or a granted path that did not exist at launch, when a run first makes it.

A mount needs something to stand on, and making that ahead of time would litter the user's folders. Only the
paths that the plan lists, and the folders above them, are ever made, and no symlink is followed to them.
"""

import os
import stat
from functools import lru_cache

from msgspec.structs import replace

from deedboxd.host.disk import upwards
from deedboxd.policy.mount_plan import Mount
from deedboxd.policy.patterns import within
from deedboxd.warden.walls import mounts
from deedboxd.warden.walls.calls.view import View
from deedboxd.warden.walls.files.mount_table import MountTable


@lru_cache(maxsize=1)
def _folders_above(paths: tuple[str, ...]) -> frozenset[str]:
    return frozenset(folder for path in paths for folder in upwards(os.path.dirname(path)))


class LazyMounts:
    def __init__(self, waiting: tuple[Mount, ...], table: MountTable, view: View) -> None:
        self._waiting = {mount.path: mount for mount in waiting}
        self._paths = tuple(self._waiting)
        self._above = _folders_above(self._paths)
        self._table, self._view = table, view

    def concerns(self, path: str) -> bool:
        """Rules out most paths quickly."""
        return path in self._above or path.startswith(self._paths)

    def catch_up(self, path: str) -> bool:
        """Mounts what another run, or the user, has made meanwhile. True if the path lies in it."""
        if path in self._above and self._make_point(path):
            return True
        for folder in upwards(path) if path.startswith(self._paths) else ():
            if folder in self._waiting:
                if self._make_point(os.path.dirname(folder)):
                    return True
                self._make_point(folder)
            mode = self._view.mode(folder) if folder in self._waiting else 0
            if stat.S_ISDIR(mode) or (stat.S_ISREG(mode) and self._waiting[folder].kind == "write"):
                self._attach(folder, stat.S_ISDIR(mode))
                return True
        return False

    def wants(self, path: str, kind: int) -> bool:
        """Whether making a file of this type at this absent path is a step towards one of the mounts."""
        if kind == stat.S_IFDIR:
            is_on_the_way = path in self._above or path in self._waiting
            return is_on_the_way and any(within(waiting, path) for waiting in list(self._waiting))
        return kind == stat.S_IFREG and path in self._waiting and self._waiting[path].kind == "write"

    def provide(self, path: str, kind: int) -> None:
        mounts.make_point(None, Mount("write", path, kind == stat.S_IFDIR))
        self._make_point(path)
        if path in self._waiting:
            self._attach(path, kind == stat.S_IFDIR)

    def _make_point(self, path: str) -> bool:
        """What the host has in a hidden folder, such as home, is not there inside. True if this added it."""
        if self._view.mode(path) or not os.path.exists(path) or os.path.realpath(path) != path:
            return False
        mounts.make_point(self._view.root, Mount("write", path, os.path.isdir(path)))
        return True

    def _attach(self, path: str, is_dir: bool) -> None:
        if mount := self._waiting.pop(path, None):
            self._table.attach(replace(mount, is_dir=is_dir))
