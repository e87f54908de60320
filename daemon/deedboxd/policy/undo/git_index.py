"""Reads git's index, versions 2 to 4, as gitformat-index(5) describes it.

`git status` rewrites the index with fresh file times. Only its entries tell that from a real change.
"""

import hashlib
import struct
from typing import NamedTuple

_HEADER = struct.Struct(">4sII")
# The modification time, the mode and the size, among an entry's ten numbers.
_NUMBERS = struct.Struct(">8xII8xI8xI")
_EXTENDED, _NAME_LENGTH = 0x4000, 0xFFF
_SHA1_BYTES, _SHA256_BYTES = 20, 32
_MAX_NAME = 1 << 13


class Staged(NamedTuple):
    name: bytes
    mode: int
    # The blob's id, and the entry's flags.
    content: bytes
    # Of the work tree's file when git last found it equal to the blob. The size is modulo 2**32.
    size: int
    modified: int


def read_index(data: bytes) -> list[Staged] | None:
    """None if it is no index that can be read alone. The file does not say how long its ids are."""
    for id_bytes in (_SHA1_BYTES, _SHA256_BYTES):
        try:
            return _entries(data, id_bytes)
        except (ValueError, IndexError, struct.error):
            continue
    return None


def staged_digest(data: bytes) -> bytes:
    """Equal for two indexes that stage the same things."""
    entries = read_index(data)
    if entries is not None:
        data = b"".join(b"%s\0%o %s" % entry[:3] for entry in entries)
    return hashlib.sha256(data).digest()


def _entries(data: bytes, id_bytes: int) -> list[Staged]:
    signature, version, count = _HEADER.unpack_from(data)
    if signature != b"DIRC" or version not in (2, 3, 4):
        raise ValueError("not an index")
    entries, start, name = [], _HEADER.size, b""
    for _ in range(count):
        seconds, nanoseconds, mode, size = _NUMBERS.unpack_from(data, start)
        flags_at = start + _NUMBERS.size + id_bytes
        flags = data[flags_at] << 8 | data[flags_at + 1]
        name_at = flags_at + (4 if flags & _EXTENDED else 2)
        content = data[start + _NUMBERS.size : name_at]
        shared = b""
        if version == 4:
            dropped, name_at = _number(data, name_at)
            shared = name[: max(0, len(name) - dropped)]
        end = data.index(b"\0", name_at)
        name = shared + data[name_at:end]
        # A split index has entries without names.
        if not 0 < len(name) < _MAX_NAME or min(len(name), _NAME_LENGTH) != flags & _NAME_LENGTH:
            raise ValueError("the name does not have its stated length")
        entries.append(Staged(name, mode, content, size, seconds * 10**9 + nanoseconds))
        start = end + 1 if version == 4 else start + (end - start) // 8 * 8 + 8
    if data[start : start + 4] == b"link":
        raise ValueError("a split index")
    return entries


def _number(data: bytes, at: int) -> tuple[int, int]:
    """Git's variable-length number, and the offset after it."""
    value = data[at] & 0x7F
    while data[at] & 0x80 and value < _MAX_NAME:
        at += 1
        value = (value + 1) << 7 | data[at] & 0x7F
    return value, at + 1
