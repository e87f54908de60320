"""Knows what is mounted where in one run, and adds mounts to it after it has begun.

The kernel refuses to remove or rename a mount point only in the mount namespace of whoever asks. The warden
asks from outside, where it would succeed, and would take the mount off or carry it along. So the warden
refuses that itself, from this table.
"""

import os

from deedboxd.policy.mount_plan import Kind, Mount
from deedboxd.protocol import Launch
from deedboxd.warden.walls import mounts
from deedboxd.warden.walls.calls.view import View


class MountTable:
    def __init__(self, launch: Launch, view: View) -> None:
        self._caches, self._view = launch.caches, view
        # A mask is left out. It may go along with its folder, and `Masks` keeps its file in place.
        self._mounts = {
            mount.path: mount for mount in launch.plan.mounts if mount.kind not in ("link", "masked")
        }

    def at(self, path: str) -> Mount | None:
        return self._mounts.get(path)

    def is_warm(self, path: str) -> bool:
        """Whether the path lies in an overlay of one of the host's caches."""
        return any(mount.warm and path.startswith(mount.path + "/") for mount in list(self._mounts.values()))

    def of_kind(self, kind: Kind) -> list[str]:
        return [path for path, mount in self._mounts.items() if mount.kind == kind]

    def around(self, path: str) -> Mount | None:
        """The mount at the path, or else the nearest above it."""
        while path and path not in self._mounts:
            path = path.rpartition("/")[0]
        return self._mounts.get(path)

    def is_on_host(self, path: str) -> bool:
        """Whether a change at this path reaches the host's own file, under the same path."""
        mount = self.around(path)
        return mount is not None and mount.kind == "write"

    def has_any_below(self, folder: str) -> bool:
        return any(path.startswith(folder + "/") for path in list(self._mounts))

    def attach(self, mount: Mount) -> None:
        mounts.attach_late(mount, self._caches, self._view.namespace, self._view.root)
        self._mounts[mount.path] = mount

    def show(self, path: str, content: bytes) -> None:
        """From now on the run sees this content in place of the host's file."""
        copy = mounts.write_stand_in(self._caches, path, content)
        if not self.shows(path, copy):
            self.attach(Mount("stand_in", path, False, content))

    def shows(self, path: str, source: str) -> bool:
        """Whether the source is mounted at the path. A mount goes when the host replaces its point."""
        return os.path.samestat(os.stat(source), os.lstat(self._view.outside(path)))

    def forget(self, path: str) -> None:
        """Its point has been removed."""
        self._mounts.pop(path, None)
