"""Provides a cache or a granted path that did not exist at launch, when a run first makes it.

A mount needs something to stand on, and making that ahead of time would litter the user's folders. Only the
paths that the plan lists, and the folders above them, are ever made, and no symlink is followed to them.
"""

import stat

from deedboxd.host.disk import upwards
from deedboxd.policy.mount_plan import Mount
from deedboxd.policy.patterns import within
from deedboxd.warden.walls import mounts
from deedboxd.warden.walls.calls.view import View
from deedboxd.warden.walls.files.mount_table import MountTable


class LazyMounts:
    def __init__(self, waiting: tuple[Mount, ...], table: MountTable, view: View) -> None:
        self._waiting = {mount.path: mount for mount in waiting}
        self._paths = tuple(self._waiting)
        self._table, self._view = table, view

    def catch_up(self, path: str) -> bool:
        """Mounts what another run, or the user, has made meanwhile. True if the path lies in it."""
        for folder in upwards(path) if path.startswith(self._paths) else ():
            mode = self._view.mode(folder) if folder in self._waiting else 0
            if stat.S_ISDIR(mode) or (stat.S_ISREG(mode) and self._waiting[folder].kind == "write"):
                self._attach(folder, stat.S_ISDIR(mode))
                return True
        return False

    def wants(self, path: str, kind: int) -> bool:
        """Whether making a file of this type at this absent path is a step towards one of the mounts."""
        if kind == stat.S_IFDIR:
            return any(within(waiting, path) for waiting in list(self._waiting))
        return kind == stat.S_IFREG and path in self._waiting and self._waiting[path].kind == "write"

    def provide(self, path: str, kind: int) -> None:
        mounts.make_point(None, Mount("write", path, kind == stat.S_IFDIR))
        if path in self._waiting:
            self._attach(path, kind == stat.S_IFDIR)

    def _attach(self, path: str, is_dir: bool) -> None:
        if mount := self._waiting.pop(path, None):
            self._table.attach(Mount(mount.kind, path, is_dir))
