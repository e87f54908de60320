"""Gitignore patterns, made absolute so that those of profiles and of every agent compare alike.

A pattern covers the paths that it names and everything below them.
"""

import posixpath
import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise
from typing import Generic, TypeVar

from msgspec import Struct

from deedboxd.policy.globs import translate

T = TypeVar("T")

INVISIBLE = "[\xa0\u200b\u202f\ufeff]"
_WILDCARD = re.compile(r"(?<!\\)(?:\\\\)*[*?\[]")
_SPECIAL = re.compile(r"[*?\[\\]")
# TOML cannot hold a byte that is not UTF-8, so a profile writes it as the log shows it.
_BYTE = re.compile(r"\\x([89a-f][0-9a-f])|\\.")


class PathPattern(Struct, frozen=True):
    """A literal absolute path, and the glob that follows it. An empty glob names the path itself."""

    base: str
    glob: str = ""

    def covers(self, path: str) -> bool:
        if not self.glob:
            return within(path, self.base)
        prefix = self.base.rstrip("/") + "/"
        return path.startswith(prefix) and _compile(self.glob).match(path[len(prefix) :]) is not None

    def remainders(self, folder: str) -> frozenset[str]:
        """The globs that a path below the folder must match, from there, to be covered.

        Empty when nothing below it can be covered. Holds "" when everything is.
        """
        parts = self.glob.split("/") if self.glob else []
        if not within(folder, self.base):
            if not within(self.base, folder):
                return frozenset()
            return frozenset(["/".join([escape(self.base[len(folder) :].lstrip("/")), *parts])])
        places = {0}
        for name in filter(None, folder[len(self.base) :].split("/")):
            places = {after for place in places for after in _step(parts, place, name)}
        return frozenset("/".join(parts[place:]) for place in places)

    def __str__(self) -> str:
        return posixpath.join(self.base, self.glob) if self.glob else self.base


class PatternSet:
    """Says quickly whether any of many patterns covers a path."""

    def __init__(self, patterns: Iterable[PathPattern]) -> None:
        given = set(patterns)
        self._whole = tuple(each.base.rstrip("/") + "/" for each in given if not each.glob)
        self._globs = [(_needle(each.glob), each) for each in given if each.glob]

    def covers(self, path: str) -> bool:
        if (path + "/").startswith(self._whole):
            return True
        return any(each.covers(path) for needle, each in self._globs if needle in path)


class PatternIndex(Generic[T]):
    """Finds quickly which of many things have a pattern that covers a path. They keep their order.

    A pattern covers a path if it covers its folder, or else only if it ends in the path's name. Few names
    are such, so most paths share the answer of a folder above them, and that answer can be remembered.
    """

    def __init__(self, things: Iterable[tuple[PathPattern, T]]) -> None:
        self._things = [
            (_needle(each.glob) if each.glob else each.base, each, thing) for each, thing in things
        ]
        self._names, wild_ends, wild = {""}, set(), []
        for _, pattern, _ in self._things:
            end = (pattern.glob or pattern.base).rpartition("/")[2]
            if pattern.glob and _SPECIAL.search(end):
                wild_ends.add(end)
                wild.append(pattern)
            else:
                self._names.add(end)
        self._fits_a_glob = _any_of([*map(translate, wild_ends), r"\Z"]).match
        self._wild = PatternSet(wild).covers
        self._deciding_folder = lru_cache(maxsize=1024)(self._nearest_named)

    def deciding(self, path: str) -> str:
        """The path itself, or a folder above it that just the same patterns cover."""
        folder, _, name = path.rpartition("/")
        return self._deciding_folder(folder) if folder and self._is_plain(name, path) else path

    def covering(self, path: str) -> list[T]:
        return [thing for needle, pattern, thing in self._things if needle in path and pattern.covers(path)]

    def _nearest_named(self, path: str) -> str:
        """The same without recursion, since a path may be thousands of folders deep."""
        folder, _, name = path.rpartition("/")
        while folder and self._is_plain(name, path):
            path = folder
            folder, _, name = path.rpartition("/")
        return path

    def _is_plain(self, name: str, path: str) -> bool:
        """Whether no pattern ends in the path's last name."""
        return name not in self._names and not (self._fits_a_glob(name) and self._wild(path))


def within(path: str, folder: str) -> bool:
    """Whether the path is the folder or lies below it."""
    return path.startswith(folder) and (folder == "/" or path[len(folder) : len(folder) + 1] in ("", "/"))


def escape(path: str) -> str:
    """The pattern that names just this path."""
    return re.sub(r"([*?\[\\]| $)", r"\\\1", path)


def for_profile(path: str) -> str:
    """The same, as a profile can hold it."""
    text = re.sub(f"({INVISIBLE}|,)", r"\\\1", escape(path))
    return re.sub("[\udc80-\udcff]", lambda found: f"\\x{ord(found[0]) - 0xDC00:x}", text)


def literal_prefix(pattern: str) -> str:
    """The pattern up to its first wildcard."""
    wildcard = _WILDCARD.search(pattern)
    return pattern[: wildcard.end() - 1] if wildcard else pattern


def top_level(pattern: PathPattern) -> str | None:
    """The one path that a pattern names in its own folder, if it has no other wildcard than a first `**`."""
    rest = pattern.glob.removeprefix("**/")
    return str(PathPattern(pattern.base, rest)) if literal_prefix(rest) == rest and "\\" not in rest else None


def under(base: str, pattern: str) -> PathPattern:
    """The pattern, anchored at a literal folder."""
    given = (part for part in pattern.split("/") if part not in ("", "."))
    parts = [part for before, part in pairwise(["", *given]) if not before == part == "**"]
    while parts and parts[-1] == "**":
        parts.pop()
    literal = next((i for i, part in enumerate(parts) if _WILDCARD.search(part)), len(parts))
    names = (re.sub(r"\\(.)", r"\1", part) for part in parts[:literal])
    return PathPattern(posixpath.normpath(posixpath.join(base, *names)), "/".join(parts[literal:]))


def valid(pattern: PathPattern) -> PathPattern:
    """The pattern, or if its glob is not valid, such as `[z-a]`, one that takes it as a plain name."""
    try:
        translate(pattern.glob)
    except ValueError:
        return PathPattern(str(pattern))
    return pattern


def from_profile(pattern: str, project: str, home: str) -> PathPattern:
    """A profile's pattern. As in gitignore, one with no inner slash matches at any depth."""
    pattern = _BYTE.sub(lambda found: chr(0xDC00 + int(found[1], 16)) if found[1] else found[0], pattern)
    if pattern == "~" or pattern.startswith("~/"):
        return under(home, pattern[1:])
    if pattern.startswith("/"):
        return under("/", pattern)
    name = pattern.rstrip("/")
    if "/" in name or name in (".", ".."):
        return under(project, pattern)
    return under(project, "**/" + name)


def _any_of(regexes: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(f"(?:{regex})" for regex in sorted(regexes)), re.DOTALL)


@lru_cache(maxsize=4096)
def _needle(glob: str) -> str:
    """Some text that every match of the glob holds, which is much quicker to rule out."""
    plain = re.split(r"[\[\\]", glob)[0]
    return max(re.split(r"[*?/\s]", plain), key=len)


def _step(parts: list[str], place: int, name: str) -> set[int]:
    """The places in a glob that follow from reading one more name."""
    if place == len(parts):
        return {place}
    if parts[place] == "**":
        return {place} | _step(parts, place + 1, name)
    return {place + 1} if _compile(parts[place]).match(name) else set()


@lru_cache(maxsize=4096)
def _compile(glob: str) -> re.Pattern[str]:
    return re.compile(translate(glob), re.DOTALL)
