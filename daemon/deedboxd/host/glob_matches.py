"""Finds the files that globs match, and reads again only the folders that changed."""

import os
import time
from collections.abc import Iterator
from functools import lru_cache

from deedboxd.policy.patterns import PathPattern, PatternSet, top_level

# A folder's time advances in ticks, so one that changed just now may change again unseen.
_TICK_NS = 20_000_000
_LARGE_FOLDER_BYTES = 1 << 18


class Finder:
    def __init__(self, patterns: tuple[PathPattern, ...]) -> None:
        self._patterns = patterns
        self._covers = PatternSet(patterns).covers
        self._seen: dict[str, tuple[tuple[int, int], list[str], list[str]]] = {}

    def find(self, deep: bool) -> Iterator[str]:
        """The outermost matches. Unless `deep`, only those directly in a pattern's own folder."""
        waiting = list({pattern.base for pattern in self._patterns})
        while waiting:
            try:
                matches, folders = self._list(waiting.pop(), deep)
            except OSError:
                continue
            yield from matches
            waiting += folders if deep else ()

    def _list(self, folder: str, deep: bool) -> tuple[list[str], list[str]]:
        status = os.stat(folder)
        stamp = (status.st_ino, status.st_ctime_ns)
        if (known := self._seen.get(folder)) and known[0] == stamp:
            return known[1:]
        matches: list[str] = []
        folders: list[str] = []
        if not deep and status.st_size > _LARGE_FOLDER_BYTES:
            return matches, folders
        settled = time.time_ns() - status.st_ctime_ns > _TICK_NS
        with os.scandir(folder) as entries:
            for entry in entries:
                if self._covers(entry.path):
                    matches.append(entry.path)
                elif entry.is_dir(follow_symlinks=False) and self._leads_on(entry.path):
                    folders.append(entry.path)
        matches.sort()
        if settled:
            self._seen[folder] = (stamp, matches, folders)
        return matches, folders

    def _leads_on(self, folder: str) -> bool:
        return folder not in ("/proc", "/sys") and any(p.remainders(folder) for p in self._patterns)


finder = lru_cache(maxsize=16)(Finder)


def top_matches(globs: tuple[PathPattern, ...]) -> Iterator[str]:
    """What globs name directly in their own folders. A plain name is given even if it is absent."""
    names, wild = _split(globs)
    yield from names
    yield from finder(wild).find(False)


@lru_cache(maxsize=16)
def _split(globs: tuple[PathPattern, ...]) -> tuple[tuple[str, ...], tuple[PathPattern, ...]]:
    names = {pattern: top_level(pattern) for pattern in globs}
    return tuple(filter(None, names.values())), tuple(pattern for pattern in names if not names[pattern])
