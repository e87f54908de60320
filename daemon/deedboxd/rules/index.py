"""Finds the rules that may fit a command, a path or a host, without trying them all.

Each rule is filed under one short fragment that every text which it fits must hold. It takes the fragment
that has the fewest rules so far, so thousands of rules that start alike still spread out.
"""

import re
from collections.abc import Iterator
from typing import Generic, TypeVar

from deedboxd.policy.patterns import PathPattern

T = TypeVar("T")

_FRAGMENT = 4
# Fragments are chosen from this much of a pattern.
_ENOUGH = 256


class Index(Generic[T]):
    def __init__(self) -> None:
        self._items: list[T] = []
        # For each fragment, places in `_items`. A pattern that is all wildcards is filed under "".
        self._filed: dict[str, list[int]] = {}
        self._sizes: set[int] = set()

    def add(self, pattern: str, item: T) -> None:
        """Every text that the item fits must hold each of the pattern's words, in which `*` is any text."""
        words = pattern.replace("*", " ").split()
        choices = [part for word in words for part in _fragments(word[-_ENOUGH:], min(len(word), _FRAGMENT))]
        fragment = min(choices, key=lambda part: (len(self._filed.get(part, ())), -len(part)), default="")
        self._filed.setdefault(fragment, []).append(len(self._items))
        self._sizes.add(len(fragment))
        self._items.append(item)

    def add_path(self, pattern: PathPattern, item: T) -> None:
        plain_start = re.split(r"[\[\\]", pattern.glob)[0]
        self.add(re.sub(r"[/?]", " ", f"{pattern.base} {plain_start}"), item)

    def candidates(self, text: str) -> list[T]:
        """In the order in which they were added."""
        words = set(text.split())
        held = {part for size in self._sizes - {0} for word in words for part in _fragments(word, size)}
        places = [place for part in ("", *held) for place in self._filed.get(part, ())]
        return [self._items[place] for place in sorted(places)]

    def __bool__(self) -> bool:
        return bool(self._items)


def _fragments(word: str, size: int) -> Iterator[str]:
    return (word[start : start + size] for start in range(len(word) - size + 1))
