"""Reads and edits git's index, which a run may have written: versions 2 to 4 of gitformat-index(5).

Undo reads it, since `git status` rewrites the index with fresh file times, and only its entries tell that
from a real change.

A held file is marked "assume unchanged", which keeps `commit -a` from recording its old content. The mark is
set here, and not by `git update-index`, which may start the filters that a run's .gitattributes select.
"""

import hashlib
import struct
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

MAX_INDEX_BYTES = 256 << 20
_HEADER = struct.Struct(">4sII")
# The modification time, the mode and the size, among an entry's ten numbers.
_NUMBERS = struct.Struct(">8xII8xI8xI")
_MODIFIED_AT, _SIZE_AT = 8, 36
_ASSUME_VALID, _EXTENDED, _STAGE, _NAME_LENGTH = 0x8000, 0x4000, 0x3000, 0xFFF
_MAX_NAME = 1 << 13


class Staged(NamedTuple):
    name: bytes
    mode: int
    # The blob's id, and the entry's flags.
    content: bytes
    # Of the work tree's file when git last found it equal to the blob. The size is modulo 2**32.
    size: int
    modified: int
    in_conflict: bool
    # Where the entry and its flags lie in the index.
    start: int
    flags_at: int


def read_index(index: bytes) -> list[Staged] | None:
    """None if it is no index that can be read alone. The file does not say how long its ids are."""
    for algorithm in ("sha1", "sha256"):
        with suppress(ValueError):
            entries, end = _parse(index, algorithm)
            is_split = index[end : end + 4] == b"link"
            if not is_split and all(entry.name for entry in entries):
                return entries
    return None


def staged_digest(index: bytes) -> bytes:
    """Equal for two indexes that stage the same things."""
    entries = read_index(index)
    if entries is not None:
        index = b"".join(b"%s\0%o %s" % (entry.name, entry.mode, entry.content) for entry in entries)
    return hashlib.sha256(index).digest()


def object_id(kind: str, data: bytes, algorithm: str) -> bytes:
    """The name that git gives an object."""
    return hashlib.new(algorithm, b"%b %d\0" % (kind.encode(), len(data)) + data).digest()


def blob_ids(data: bytes, algorithm: str) -> set[bytes]:
    """The blobs that git would check out as these bytes, with or without converting the ends of lines."""
    return {object_id("blob", each, algorithm) for each in (data, data.replace(b"\r\n", b"\n"))}


def names(index: bytes, algorithm: str) -> set[bytes]:
    return {entry.name for entry in _settled(index, algorithm)}


def marked(index: bytes, files: Mapping[bytes, bytes], algorithm: str) -> bytes:
    """The index, with a mark on each of these names whose entry stands for that content."""
    edited = bytearray(index)
    for entry in _settled(index, algorithm):
        if _stands_for(entry, files, algorithm):
            edited[entry.flags_at] |= _ASSUME_VALID >> 8
    return _signed(edited, algorithm)


def unmarked(index: bytes, name: bytes, algorithm: str) -> bytes:
    """The index without the mark on this name, and with a time and size that make git read the file again."""
    edited = bytearray(index)
    for entry in _settled(index, algorithm):
        if entry.name == name:
            edited[entry.flags_at] &= ~(_ASSUME_VALID >> 8)
            struct.pack_into(">II", edited, entry.start + _MODIFIED_AT, 0, 0)
            struct.pack_into(">I", edited, entry.start + _SIZE_AT, 0)
    return _signed(edited, algorithm)


def without(index: bytes, files: Mapping[bytes, bytes], algorithm: str) -> bytes:
    """An index of version 2, without each of these names whose entry stands for that content."""
    kept = []
    for entry in _settled(index, algorithm):
        if not _stands_for(entry, files, algorithm):
            flags = struct.pack(">H", min(len(entry.name), _NAME_LENGTH))
            written = index[entry.start : entry.flags_at] + flags + entry.name
            kept.append(written + bytes(8 - len(written) % 8))
    body = _HEADER.pack(b"DIRC", 2, len(kept)) + b"".join(kept)
    return body + hashlib.new(algorithm, body).digest()


def _stands_for(entry: Staged, files: Mapping[bytes, bytes], algorithm: str) -> bool:
    return entry.name in files and entry.content.startswith(tuple(blob_ids(files[entry.name], algorithm)))


def _signed(index: bytearray, algorithm: str) -> bytes:
    body = bytes(index[: -hashlib.new(algorithm).digest_size])
    return body + hashlib.new(algorithm, body).digest()


def _settled(index: bytes, algorithm: str) -> list[Staged]:
    entries, _ = _parse(index, algorithm)
    return [entry for entry in entries if not entry.in_conflict]


def _parse(index: bytes, algorithm: str) -> tuple[list[Staged], int]:
    """The entries, and the place after them. Those of a split index may lack a name. Raises ValueError."""
    try:
        signature, version, count = _HEADER.unpack_from(index)
        if signature != b"DIRC" or version not in (2, 3, 4):
            raise ValueError("it is not an index of version 2, 3 or 4")
        id_bytes = hashlib.new(algorithm).digest_size
        entries, start, name = [], _HEADER.size, b""
        for _ in range(count):
            seconds, nanoseconds, mode, size = _NUMBERS.unpack_from(index, start)
            flags_at = start + _NUMBERS.size + id_bytes
            (flags,) = struct.unpack_from(">H", index, flags_at)
            name_at = flags_at + (4 if flags & _EXTENDED else 2)
            content = index[start + _NUMBERS.size : name_at]
            if version == 4:  # a name is given as a change to the end of the one before
                dropped, name_at = _number_at(index, name_at)
                end = index.index(b"\0", name_at)
                name, following = name[: max(0, len(name) - dropped)] + index[name_at:end], end + 1
            else:  # an entry is padded with NULs to a multiple of eight bytes
                end = index.index(b"\0", name_at)
                name, following = index[name_at:end], start + (end - start + 8) // 8 * 8
            if len(name) >= _MAX_NAME or min(len(name), _NAME_LENGTH) != flags & _NAME_LENGTH:
                raise ValueError("a name in the index does not have its stated length")
            modified = seconds * 10**9 + nanoseconds
            entries.append(Staged(name, mode, content, size, modified, bool(flags & _STAGE), start, flags_at))
            start = following
    except struct.error:
        raise ValueError("the index is cut short") from None
    return entries, start


def _number_at(index: bytes, place: int) -> tuple[int, int]:
    """A number of up to three bytes in git's offset encoding, and the place after it."""
    number = -1
    for length, byte in enumerate(index[place : place + 3], 1):
        number = (number + 1) << 7 | byte & 0x7F
        if not byte & 0x80:
            return number, place + length
    raise ValueError("a name in the index is too long")
