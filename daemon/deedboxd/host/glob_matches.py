"""Finds the files that globs match, and reads again only the folders that changed."""

import os
from collections.abc import Iterator
from functools import lru_cache, partial

from deedboxd.host import disk
from deedboxd.host.stamp_cache import StampCache, Stamps
from deedboxd.policy.patterns import PathPattern, PatternSet, top_level

_MOST_FOLDERS = 1 << 20
_LARGE_FOLDER_BYTES = 1 << 18


class Finder:
    def __init__(self, patterns: tuple[PathPattern, ...]) -> None:
        self._patterns = patterns
        self._covers = PatternSet(patterns).covers
        self._listings: StampCache[tuple[list[str], list[str]]] = StampCache(_MOST_FOLDERS)

    def find(self, deep: bool) -> Iterator[str]:
        """The outermost matches. Unless `deep`, only those directly in a pattern's own folder.

        A deep search stands in for the watcher, so it raises Refusal at a folder that it cannot see into.
        """
        waiting = list({pattern.base for pattern in self._patterns})
        while waiting:
            folder = waiting.pop()
            try:
                matches, folders = self._listings.get((folder, deep), partial(self._list, folder, deep))
            except OSError as error:
                if deep:
                    disk.check_out_of_reach(folder, error)
                continue
            yield from matches
            waiting += folders if deep else ()

    def _list(self, folder: str, deep: bool, stamps: Stamps) -> tuple[list[str], list[str]]:
        """The matches in a folder, and the folders in it that may hold more."""
        stamps[folder] = stamp = disk.stamp(folder)
        matches: list[str] = []
        folders: list[str] = []
        if not stamp or (not deep and stamp.size > _LARGE_FOLDER_BYTES):
            return matches, folders
        with os.scandir(folder) as entries:
            for entry in entries:
                if self._covers(entry.path):
                    matches.append(entry.path)
                elif entry.is_dir(follow_symlinks=False) and self._leads_on(entry.path):
                    folders.append(entry.path)
        return sorted(matches), folders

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
