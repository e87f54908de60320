"""Remembers what lstat said of each path, so that preparing one run examines no path twice."""

import os
import stat
from collections.abc import Iterable
from itertools import pairwise

from deedboxd.host import disk


class Tree:
    """Paths, and the folders above them."""

    def __init__(self, paths: Iterable[str]) -> None:
        self.children: dict[str, set[str]] = {}
        # Each path with all that is below it.
        self.below: dict[str, set[str]] = {}
        for path in paths:
            for child, parent in pairwise(disk.upwards(path)):
                self.children.setdefault(parent, set()).add(child)
                self.below.setdefault(child, {child}).add(path)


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

    def find_absent(self, tree: Tree) -> None:
        """Most paths that a policy names are absent, and one look at a folder tells of all below it."""
        waiting = list(tree.children.get("/", ()))
        while waiting:
            path = waiting.pop()
            mode = self.mode(path)
            if not mode:
                self.absent.update(tree.below[path])
            elif not stat.S_ISLNK(mode):
                waiting += tree.children.get(path, ())
