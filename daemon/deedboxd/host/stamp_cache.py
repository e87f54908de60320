"""Keeps a value that was worked out from files, for as long as none of those files changes."""

import time
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from deedboxd.host import disk

Value = TypeVar("Value")
Stamps = dict[str, disk.Stamp]

# File times advance in ticks, so a second change within one tick can leave the same stamp.
_TICK_NS = 20_000_000


class StampCache(Generic[Value]):
    """An error is never kept, and neither is a value from a file that changed a moment ago."""

    def __init__(self, limit: int = 64) -> None:
        self._limit = limit
        self._kept: dict[Hashable, tuple[Value, Stamps]] = {}

    def get(self, key: Hashable, compute: Callable[[Stamps], Value]) -> Value:
        """`compute` adds each file and folder that it consults, present or absent, to its argument."""
        kept = self._kept.get(key)
        if kept and all(disk.stamp(path) == stamp for path, stamp in kept[1].items()):
            return kept[0]
        began = time.time_ns()
        stamps: Stamps = {}
        value = compute(stamps)
        if all(_is_settled(stamp, began) for stamp in stamps.values()):
            if len(self._kept) >= self._limit:
                self._kept.clear()
            self._kept[key] = (value, stamps)
        return value


def _is_settled(stamp: disk.Stamp, began: int) -> bool:
    """Whether the file's last change was well before the work began, or is dated well after now."""
    return stamp is None or not began - _TICK_NS <= stamp.changed_ns <= time.time_ns() + _TICK_NS
