"""Remembers what lstat said of each path, so that preparing one run examines no path twice."""

import os
import stat
from collections.abc import Iterable
from functools import partial
from itertools import takewhile

from deedboxd.host import disk
from deedboxd.host.stamp_cache import StampCache, Stamps

_absent: StampCache[dict[str, set[str]]] = StampCache()


class StatCache:
    def __init__(self) -> None:
        self._modes: dict[str, int] = {}
        self._real: dict[str, str] = {"/": "/", "": "/"}
        # The symlinks that were met, with where each leads.
        self.links: dict[str, str] = {}
        # Paths that are known to be absent, and to have no symlink above them.
        self.absent: set[str] = set()

    def mode(self, path: str) -> int:
        """The path's own st_mode, or 0 if it is absent. Raises Refusal if that cannot be told."""
        if path in self.absent:
            return 0
        if path not in self._modes:
            self._modes[path] = disk.mode(path)
        return self._modes[path]

    def real(self, path: str) -> str:
        """The path with every symlink resolved."""
        if path in self.absent:
            return path
        if path not in self._real:
            folder, _, name = path.rpartition("/")
            parent = self.real(folder)
            real = f"{parent.rstrip('/')}/{name}"
            if self._modes.get(parent) == 0 or parent in self.absent:
                self._modes[real] = 0
            elif stat.S_ISLNK(self.mode(real)):
                target = os.path.realpath(real)
                self.links[real] = target
                real = target
            self._real[path] = real
        return self._real[path]

    def find_absent(self, paths: frozenset[str]) -> None:
        """Most paths that a policy names are absent, and were so at the last run too."""
        for folder, absent in _absent.get(paths, partial(_absent_by_folder, paths)).items():
            if self.real(folder) == folder:
                self.absent |= absent


def _absent_by_folder(paths: Iterable[str], stamps: Stamps) -> dict[str, set[str]]:
    """The absent ones among the paths and the folders above them, by the nearest folder that exists."""
    found: dict[str, set[str]] = {}
    for path in paths:
        missing = list(takewhile(lambda step: not disk.stamp(step), disk.upwards(path)))
        if missing:
            stamps[missing[-1]] = None
            found.setdefault(os.path.dirname(missing[-1]), set()).update(missing)
    return found
