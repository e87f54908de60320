"""Lets the host's caches show through, while all that runs write stays in the project's own layer.

It trusts nothing in a layer, which runs fill, and so follows no symlink there. It guarantees that the host's
folder is only ever the lowest layer of an overlay, and that no two sessions write to one layer.
`layers.cache_slots` says which layer is whose.
"""

import itertools
import os
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import NamedTuple

from deedboxd.host import kernel
from deedboxd.policy.mount_plan import Mount, layer_name
from deedboxd.warden.layers.cache_slots import FOLDER, closing, fold, is_side, open_upper, take_slot
from deedboxd.warden.walls.mounts import make_layer

_FLAGS = kernel.MS_NOSUID | kernel.MS_NODEV
# Without `volatile`, each unmount would wait for the whole disk to be written out.
_OPTIONS = "userxattr,index=off,volatile"


class _Overlay(NamedTuple):
    point: str
    lock: int


class WarmCaches:
    """A session's overlays. Each is mounted once, in a namespace that only this object's thread is in."""

    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._thread = ThreadPoolExecutor(1, "caches")
        self._has_namespace = False
        self._numbers = itertools.count()
        # By the layer, and by the inode of the host's folder, which the host may replace.
        self._overlays: dict[tuple[str, int], _Overlay] = {}

    def trees(self, mounts: Sequence[Mount], caches: str, throwaway: bool) -> dict[Mount, int]:
        """A detached mount for each warm cache. One that takes no overlay is left out, and starts empty."""
        warm = [mount for mount in mounts if mount.warm]
        return self._thread.submit(self._trees, warm, caches, throwaway).result() if warm else {}

    def refresh(self, mounts: Sequence[Mount], caches: str) -> bool:
        """Makes the overlays show what the host has now. False if the host has replaced a whole folder."""
        if self._overlays:
            self._thread.submit(self._refresh).result()
        try:
            keys = [(f"{caches}/{mount.layer}", os.stat(mount.path).st_ino) for mount in mounts if mount.warm]
        except OSError:
            return False
        mounted = {layer for layer, _ in self._overlays}
        return all(key in self._overlays for key in keys if key[0] in mounted)

    def release(self) -> None:
        """Gives the layers to the next session. No process of this one may be left."""
        while self._overlays:
            os.close(self._overlays.popitem()[1].lock)

    def _refresh(self) -> None:
        """An overlay remembers what was absent, until it is remounted."""
        for overlay in list(self._overlays.values()):
            kernel.mount("overlay", overlay.point, _FLAGS | kernel.MS_REMOUNT)

    def _trees(self, warm: list[Mount], caches: str, throwaway: bool) -> dict[Mount, int]:
        if not self._has_namespace:
            kernel.unshare(kernel.CLONE_FS | kernel.CLONE_NEWNS)
            self._has_namespace = True
        self._refresh()
        trees = {}
        for mount in warm:
            with suppress(OSError), ExitStack() as stack:
                host = closing(stack, kernel.open_real(mount.path, FOLDER))
                key = (f"{caches}/{mount.layer}", os.fstat(host).st_ino)
                if key not in self._overlays:
                    self._overlays[key] = self._mount(mount, host, caches, throwaway)
                trees[mount] = kernel.clone_tree(
                    closing(stack, os.open(self._overlays[key].point, FOLDER)), 0
                )
        return trees

    def _mount(self, mount: Mount, host: int, caches: str, throwaway: bool) -> _Overlay:
        point = f"{self._scratch}/warm/{next(self._numbers)}"
        slots = f"{caches}/layers/{layer_name(mount.path)}"
        os.makedirs(point)
        os.makedirs(slots, exist_ok=True)
        main_path = make_layer(caches, mount.layer)
        with ExitStack() as stack:
            main = closing(stack, kernel.open_real(main_path, FOLDER))
            own, lock = take_slot(point + "-slots" if throwaway else slots, first=int(throwaway))
            try:
                is_main = own == slots + "/0"
                sides = [f"{slots}/{name}" for name in sorted(os.listdir(slots)) if is_side(name)]
                others = [side for side in sides if side != own and not (is_main and fold(side, main))]
                below = [closing(stack, open_upper(side)) for side in others]
                below += [host] if is_main else [main, host]
                upper = main if is_main else closing(stack, open_upper(own))
                # A volatile overlay leaves a mark that forbids the next mount.
                shutil.rmtree(own + "/work/incompat", ignore_errors=True)
                work = closing(stack, os.open(own, FOLDER))
                _mount_overlay(point, below, upper, work)
            except OSError:
                os.close(lock)
                raise
        return _Overlay(point, lock)


def _mount_overlay(point: str, below: list[int], upper: int, work: int) -> None:
    """Descriptors need no quoting, and cannot be redirected."""
    name = "/proc/self/fd/{}".format
    layers = f"lowerdir={':'.join(map(name, below))},upperdir={name(upper)},workdir={name(work)}"
    kernel.mount("overlay", point, _FLAGS, f"{_OPTIONS},{layers}")
