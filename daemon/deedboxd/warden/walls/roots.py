"""Keeps the root of a session's last run for its next, for as long as that is what a fresh one would be.

The kernel's table of the mounts is the proof. It changes when a mounted file or the file under a mount
is renamed, replaced or deleted, and when the host mounts or unmounts anything.
"""

import itertools
import os
import re
import threading
from typing import NamedTuple

from deedboxd.host import kernel
from deedboxd.policy.mount_plan import Mount
from deedboxd.warden.walls import mounts
from deedboxd.warden.walls.warm_caches import WarmCaches

_ESCAPED = re.compile(rb"[ \t\n\\]")


class Layout(NamedTuple):
    mounts: tuple[Mount, ...]
    caches: str
    # Whether a later run may have the same root.
    lasting: bool
    throwaway: bool = False


class _Root(NamedTuple):
    layout: Layout
    number: int
    namespace: int
    mountinfo: int
    table: bytes


class Roots:
    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._lock = threading.RLock()
        self._numbers = itertools.count(1)
        self._kept: _Root | None = None
        self.warm_caches = WarmCaches(scratch)

    def enter(self, layout: Layout) -> int:
        """Moves the calling thread to a mount namespace with the root at `scratch`. Returns its number."""
        kernel.unshare(kernel.CLONE_FS)
        with self._lock:
            if (kept := self._kept) and kept.layout == layout and self.is_current(kept.number):
                kernel.setns(kept.namespace)
                return kept.number
            self.drop()
            self._build(layout, number := next(self._numbers))
            return number

    def is_current(self, number: int) -> bool:
        """Whether that root may serve another run. If so, its stand-ins and caches are brought up to date."""
        with self._lock:
            if not (kept := self._kept) or kept.number != number or _read(kept.mountinfo) != kept.table:
                return False
            for mount in kept.layout.mounts:
                if mount.kind == "stand_in":
                    mounts.write_stand_in(kept.layout.caches, mount.path, mount.content)
            return self.warm_caches.refresh(kept.layout.mounts, kept.layout.caches)

    def drop(self) -> None:
        with self._lock:
            if kept := self._kept:
                self._kept = None
                os.close(kept.namespace)
                os.close(kept.mountinfo)

    def _build(self, layout: Layout, number: int) -> None:
        overlays = self.warm_caches.trees(layout.mounts, layout.caches, layout.throwaway)
        kernel.unshare(kernel.CLONE_NEWNS)
        thread = os.open("/proc/thread-self", os.O_PATH)
        try:
            mounts.build_root(layout.mounts, self._scratch, layout.caches, overlays)
            if layout.lasting:
                namespace = os.open("ns/mnt", os.O_RDONLY, dir_fd=thread)
                mountinfo = os.open("mountinfo", os.O_RDONLY, dir_fd=thread)
                self._kept = _Root(layout, number, namespace, mountinfo, _read(mountinfo))
                # A file that went while the root was being built has no mount, and may come back.
                if not _shows_all(self._kept.table, layout.mounts, self._scratch):
                    self.drop()
        finally:
            for descriptor in (thread, *overlays.values()):
                os.close(descriptor)


def _read(mountinfo: int) -> bytes:
    table = b""
    while part := os.pread(mountinfo, 1 << 16, len(table)):
        table += part
    return table


def _shows_all(table: bytes, planned: tuple[Mount, ...], root: str) -> bool:
    """Whether each mount is at its place, and none is of a deleted file."""
    places = {line.split(b" ")[4] for line in table.splitlines() if b"//deleted " not in line}
    paths = (os.fsencode(root + mount.path) for mount in planned if mount.kind != "link")
    return all(_ESCAPED.sub(lambda found: b"\\%03o" % found[0][0], path) in places for path in paths)
