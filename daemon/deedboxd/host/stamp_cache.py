"""Keeps a value that was worked out from files, for as long as none of those files changes."""

import os
import time
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

from deedboxd.host import disk

Value = TypeVar("Value")
Stamps = dict[str, disk.Stamp]

# File times advance in ticks, so a second change within one tick can leave the same stamp.
_TICK_NS = 20_000_000
# The longest tick of any file system, which is FAT's.
LONGEST_TICK_NS = 2_000_000_000


class _Lacking:
    """The names that one folder lacks. Most files that are consulted are absent, and from the same folders.

    Making a name changes its folder's stamp. So once the folder has been still for a while, one look at it
    answers for all the names.
    """

    def __init__(self, folder: str) -> None:
        self.paths: set[str] = set()
        self._folder = folder
        self._still_at: disk.Stamp = None

    def is_current(self) -> bool:
        stamp = disk.stamp(self._folder)
        if stamp and stamp == self._still_at:
            return True
        # A folder without a size, as in /proc and /sys, keeps no true times.
        is_still = stamp and stamp.size and stamp.changed_ns < time.time_ns() - LONGEST_TICK_NS
        if any(map(disk.stamp, self.paths)):
            return False
        self._still_at = stamp if is_still else None
        return True


class StampCache(Generic[Value]):
    """An error is never kept, and neither is a value from a file that changed a moment ago."""

    def __init__(self, limit: int = 64) -> None:
        self._limit = limit
        self._kept: dict[Hashable, tuple[Value, Stamps, tuple[_Lacking, ...]]] = {}

    def get(self, key: Hashable, compute: Callable[[Stamps], Value]) -> Value:
        """`compute` adds each file and folder that it consults, present or absent, to its argument."""
        kept = self._kept.get(key)
        if kept:
            value, present, lacking = kept
            if [*map(disk.stamp, present)] == [*present.values()] and all(map(_Lacking.is_current, lacking)):
                return value
        began = time.time_ns()
        stamps: Stamps = {}
        value = compute(stamps)
        present = {path: stamp for path, stamp in stamps.items() if stamp}
        if all(_is_settled(stamp, began) for stamp in present.values()):
            if len(self._kept) >= self._limit:
                self._kept.clear()
            self._kept[key] = (value, present, _by_folder(stamps.keys() - present.keys()))
        return value


def _by_folder(absent: Iterable[str]) -> tuple[_Lacking, ...]:
    """Each path stays absent for as long as the first name on its way that is missing does."""
    found: dict[str, _Lacking] = {}
    for path in absent:
        missing, folder = path, os.path.dirname(path)
        while folder not in found and folder != missing and not disk.stamp(folder):
            missing, folder = folder, os.path.dirname(folder)
        found.setdefault(folder, _Lacking(folder)).paths.add(missing)
    return tuple(found.values())


def _is_settled(stamp: disk.Stamp, began: int) -> bool:
    """Whether the file's last change was well before the work began, or is dated well after now."""
    return stamp is None or not began - _TICK_NS <= stamp.changed_ns <= time.time_ns() + _TICK_NS
