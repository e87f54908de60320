"""Provides a cache or a granted path that did not exist at launch, when a run first makes it.

A mount needs something to stand on. Making that ahead of time would litter the user's folders.
"""

import stat
from functools import cached_property

from deedboxd.host.disk import upwards
from deedboxd.policy.mount_plan import Mount
from deedboxd.policy.patterns import within
from deedboxd.protocol import Launch
from deedboxd.warden.walls import mounts
from deedboxd.warden.walls.calls.view import View


class LateMounts:
    def __init__(self, launch: Launch, view: View) -> None:
        self._waiting, self._caches, self._view = list(launch.plan.late), launch.caches, view
        self._paths = tuple(mount.path for mount in self._waiting)

    @cached_property
    def _above(self) -> frozenset[str]:
        return frozenset(folder for path in self._paths for folder in upwards(path))

    def wanted(self, path: str, creates: int) -> bool:
        near = bool(creates) and (path.startswith(self._paths) or path in self._above)
        return near and any(self._concerns(mount, path, creates) for mount in self._waiting)

    def _concerns(self, mount: Mount, path: str, creates: int) -> bool:
        if path == mount.path:
            return creates == stat.S_IFDIR or (creates == stat.S_IFREG and mount.kind == "write")
        if within(path, mount.path):  # another run has made it meanwhile
            return bool(self._view.mode(mount.path))
        return creates == stat.S_IFDIR and within(mount.path, path)

    def provide(self, path: str, creates: int) -> bool:
        """True if this made the folder that the call asked for, so that nothing is left for it to do."""
        mount = next(mount for mount in self._waiting if self._concerns(mount, path, creates))
        if not within(path, mount.path):
            mounts.make_point(None, Mount("write", path))
            return True
        made = Mount(mount.kind, mount.path, path != mount.path or creates == stat.S_IFDIR)
        mounts.make_point(None, made)
        mounts.attach_late(made, self._caches, self._view.namespace, self._view.root)
        self._waiting.remove(mount)
        return path == mount.path and made.is_dir
