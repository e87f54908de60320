"""Edits JSON text, with or without comments, and leaves all the rest of it as it was. No I/O."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

Path = Sequence[str | int]

_STRING_OR_COMMENT = re.compile(r'"(?>(?:[^"\\]++|\\.)*)"?|//[^\r\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_GAP = re.compile(r"[\s,:]*")
_INDENT = re.compile(r'^[ \t]+(?=")', re.MULTILINE)
_DECODER = json.JSONDecoder()


class _Item(NamedTuple):
    key: str | int
    start: int
    value: int
    end: int


def without_comments(text: str) -> str:
    """The text with spaces for its comments, so that every position stays."""
    return _STRING_OR_COMMENT.sub(
        lambda found: found[0] if found[0][0] == '"' else re.sub(r"[^\r\n]", " ", found[0]), text
    )


def load(text: str) -> Any:
    return json.loads(without_comments(text))


def add(text: str, path: Path, value: object) -> str:
    """Adds a new key, or a list's last item if the path ends in -1. Makes what is missing on the way."""
    bare = without_comments(text)
    opening, depth = _descend(bare, path[:-1])
    for key in reversed(path[depth + 1 :]):
        value = [value] if key == -1 else {key: value}
    items, closing = _items(bare, opening)
    label = "" if path[depth] == -1 else json.dumps(path[depth]) + ": "
    at = len(text[:closing].rstrip(" \t\r\n"))
    if items and not re.search(r"[\r\n]", text[opening:closing]):
        new = " " + label + json.dumps(value, ensure_ascii=False)
    else:
        newline = "\r\n" if "\r\n" in text else "\n"
        unit = found[0] if (found := _INDENT.search(bare)) else "  "
        new = "\n" + label + json.dumps(value, indent=unit, ensure_ascii=False)
        new = new.replace("\n", newline + unit * (depth + 1))
        if "\n" not in text[at:closing]:
            new += newline + unit * depth
    last = items[-1].end if items else at
    return text[:last] + ("," if items else "") + text[last:at] + new + text[at:]


def remove(text: str, path: Path) -> str:
    """Removes an item that exists, with one comma and the line that it stood on."""
    bare = without_comments(text)
    items, closing = _items(bare, opening := _descend(bare, path[:-1])[0])
    item = next(item for item in reversed(items) if item.key == path[-1])
    before, after = text[: item.start], text[item.end :]
    if len(items) == 1 and not (text[opening + 1 : item.start] + text[item.end : closing]).strip():
        return text[: opening + 1] + text[closing:]
    if item is not items[-1]:
        comma = bare.index(",", item.end)
        after = text[item.end : comma] + text[comma + 1 :]
    elif len(items) > 1:
        comma = bare.rindex(",", 0, item.start)
        before = text[:comma] + text[comma + 1 : item.start]
    # The line break after a comment must stay, unless another follows.
    ends_line = after.startswith(("\n", "\r"))
    return (before.rstrip(" \t\r\n") if ends_line else before.rstrip(" \t")) + after


def put(text: str, path: Path, value: object) -> str:
    """Changes a value that exists."""
    item = _item_at(text, path)
    return text[: item.value] + json.dumps(value, ensure_ascii=False) + text[item.end :]


def rename(text: str, path: Path, name: str) -> str:
    """Changes a key that exists."""
    start = _item_at(text, path).start
    return text[:start] + json.dumps(name, ensure_ascii=False) + text[_DECODER.raw_decode(text, start)[1] :]


def splice(text: str, path: Path, count: int, values: Sequence[object]) -> str:
    """Puts values in the place of the first `count` items of a list."""
    opening = _item_at(text, path).value
    items = _items(without_comments(text), opening)[0]
    words = [json.dumps(value, ensure_ascii=False) for value in values]
    start = items[0].start if items else opening + 1
    if count < len(items):
        return text[:start] + "".join(word + ", " for word in words) + text[items[count].start :]
    return text[:start] + ", ".join(words) + text[items[-1].end if items else start :]


def _item_at(text: str, path: Path) -> _Item:
    bare = without_comments(text)
    items = _items(bare, _descend(bare, path[:-1])[0])[0]
    return next(item for item in reversed(items) if item.key == path[-1])


def _descend(bare: str, path: Path) -> tuple[int, int]:
    """Where the deepest value on the path starts, and how many of the path's keys lead to it."""
    at = len(bare) - len(bare.lstrip())
    for depth, key in enumerate(path):
        # Of two equal keys, the last counts.
        item = next((item for item in reversed(_items(bare, at)[0]) if item.key == key), None)
        if item is None:
            return at, depth
        at = item.value
    return at, len(path)


def _items(bare: str, opening: int) -> tuple[list[_Item], int]:
    """A container's items, and the position of its closing bracket."""
    items: list[_Item] = []
    at = _skip(bare, opening + 1)
    while bare[at] not in "]}":
        start, key = at, len(items)
        if bare[opening] == "{":
            key, at = _DECODER.raw_decode(bare, at)
            at = _skip(bare, at)
        end = _DECODER.raw_decode(bare, at)[1]
        items.append(_Item(key, start, at, end))
        at = _skip(bare, end)
    return items, at


def _skip(bare: str, at: int) -> int:
    gap = _GAP.match(bare, at)
    return gap.end() if gap else at
