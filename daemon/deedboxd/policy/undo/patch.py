"""Writes how two versions of a file differ, in git's format, which `git apply` and `patch` read."""

import base64
import difflib
import os
import re
import stat
import zlib
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from deedboxd.policy.git_index import object_id

_CONTEXT = 3
# Matching takes quadratic time at worst. Past this many pairs of lines, the middle is replaced as a whole.
_MAX_PAIRS = 4 * 10**8
SNIFFED_BYTES = 8000
_BINARY_LINE_BYTES = 52
_LETTERS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
_UNUSUAL = re.compile(rb'[\x00-\x1f"\\\x7f-\xff]')
_LINE = re.compile(rb"[^\n]*\n|[^\n]+")


class Version(NamedTuple):
    path: str
    mode: int
    # A file's content, or a symlink's text.
    content: bytes


def is_binary(content: bytes) -> bool:
    return b"\0" in content[:SNIFFED_BYTES]


def file_patch(old: Version | None, new: Version | None, with_binary: bool) -> bytes:
    """Empty if the format can show no difference. Without `with_binary`, binary content is only named."""
    if old and new and stat.S_IFMT(old.mode) != stat.S_IFMT(new.mode):
        return file_patch(old, None, with_binary) + file_patch(None, new, with_binary)
    first, second = old or new, new or old
    assert first and second
    names = _quoted("a/" + first.path), _quoted("b/" + second.path)
    lines = [*_headers(old, new)]
    before, after = (side.content if side else b"" for side in (old, new))
    if before != after or not old or not new:
        ids = (object_id("blob", side.content, "sha1").hex() if side else "0" * 40 for side in (old, new))
        same_mode = b" " + _mode(old) if old and new and _mode(old) == _mode(new) else b""
        lines.append(b"index %s%s\n" % ("..".join(ids).encode(), same_mode))
    sides = [name if side else b"/dev/null" for name, side in zip(names, (old, new), strict=True)]
    if before != after and (is_binary(before) or is_binary(after)):
        named = b"Binary files %s and %s differ\n" % tuple(sides)
        lines += [b"GIT binary patch\n", *_literal(after), *_literal(before)] if with_binary else [named]
    elif before != after:
        # `patch` would end a name at its first space, unless a tab follows it.
        ends = [side + (b"\t\n" if b" " in side else b"\n") for side in sides]
        lines += b"--- " + ends[0], b"+++ " + ends[1], *_hunks(_LINE.findall(before), _LINE.findall(after))
    return b"diff --git %s %s\n" % names + b"".join(lines) if lines else b""


def _headers(old: Version | None, new: Version | None) -> Iterator[bytes]:
    if old and new:
        if _mode(old) != _mode(new):
            yield b"old mode %s\nnew mode %s\n" % (_mode(old), _mode(new))
        if old.path != new.path:
            yield b"rename from %s\nrename to %s\n" % (_quoted(old.path), _quoted(new.path))
    elif new:
        yield b"new file mode %s\n" % _mode(new)
    elif old:
        yield b"deleted file mode %s\n" % _mode(old)


def _mode(version: Version) -> bytes:
    if stat.S_ISLNK(version.mode):
        return b"120000"
    return b"100755" if version.mode & stat.S_IXUSR else b"100644"


def _quoted(path: str) -> bytes:
    name = os.fsencode(path)
    escaped = _UNUSUAL.sub(lambda found: b"\\%03o" % found[0][0], name)
    return name if escaped == name else b'"%s"' % escaped


def _literal(content: bytes) -> Iterator[bytes]:
    yield b"literal %d\n" % len(content)
    packed = zlib.compress(content)
    for start in range(0, len(packed), _BINARY_LINE_BYTES):
        part = packed[start : start + _BINARY_LINE_BYTES]
        yield b"%c%s\n" % (_LETTERS[len(part) - 1], base64.b85encode(part, pad=True))
    yield b"\n"


def _hunks(old: list[bytes], new: list[bytes]) -> Iterator[bytes]:
    head = _shared_length(old, new)
    tail = _shared_length(old[head:][::-1], new[head:][::-1])
    old_middle, new_middle = old[head : len(old) - tail], new[head : len(new) - tail]
    same = [(0, 0, head)]
    if len(old_middle) * len(new_middle) <= _MAX_PAIRS:
        blocks = difflib.SequenceMatcher(None, old_middle, new_middle).get_matching_blocks()
        same += ((head + block.a, head + block.b, block.size) for block in blocks[:-1])
    same.append((len(old) - tail, len(new) - tail, tail))

    # Each edit is the gap between two stretches that are the same. Edits that lie close share a hunk.
    hunks: list[list[tuple[range, range]]] = []
    for (old_start, new_start, length), (old_end, new_end, _) in pairwise(same):
        edit = range(old_start + length, old_end), range(new_start + length, new_end)
        if not edit[0] and not edit[1]:
            continue
        if not hunks or edit[0].start - hunks[-1][-1][0].stop > 2 * _CONTEXT:
            hunks.append([])
        hunks[-1].append(edit)
    for edits in hunks:
        yield from _hunk(old, new, edits)


def _shared_length(old: list[bytes], new: list[bytes]) -> int:
    differing = (place for place, (one, other) in enumerate(zip(old, new, strict=False)) if one != other)
    return next(differing, min(len(old), len(new)))


def _hunk(old: list[bytes], new: list[bytes], edits: list[tuple[range, range]]) -> Iterator[bytes]:
    before, after = min(_CONTEXT, edits[0][0].start), min(_CONTEXT, len(old) - edits[-1][0].stop)
    spans = (_span(edits[0][side].start - before, edits[-1][side].stop + after) for side in (0, 1))
    yield b"@@ -%s +%s @@\n" % tuple(spans)
    done = edits[0][0].start - before
    for removed, added in edits:
        yield from _marked(b" ", old[done : removed.start])
        yield from _marked(b"-", old[removed.start : removed.stop])
        yield from _marked(b"+", new[added.start : added.stop])
        done = removed.stop
    yield from _marked(b" ", old[done : done + after])


def _span(start: int, stop: int) -> bytes:
    if stop - start == 1:
        return b"%d" % stop
    return b"%d,%d" % (start + 1 if stop > start else start, stop - start)


def _marked(mark: bytes, lines: list[bytes]) -> Iterator[bytes]:
    for line in lines:
        yield mark + line if line.endswith(b"\n") else mark + line + b"\n\\ No newline at end of file\n"
