"""Marks a file in git's index as "assume unchanged", so that git leaves the work tree's copy alone.

That keeps `commit -a` from recording the old content of a held file. The index is edited here, and not by
`git update-index`, which may start the filters that a run's .gitattributes select. The format is that of
gitformat-index(5), versions 2 to 4.
"""

import hashlib
import struct
from collections.abc import Iterator, Mapping

_ASSUME_VALID, _EXTENDED, _STAGE = 0x8000, 0x4000, 0x3000
_HEADER_BYTES, _STAT_BYTES = 12, 40
_LONGEST_NAME = 0xFFF
_MTIME = slice(8, 16)


def object_id(kind: str, data: bytes, algorithm: str) -> bytes:
    """The name that git gives an object."""
    return hashlib.new(algorithm, b"%b %d\0" % (kind.encode(), len(data)) + data).digest()


def blob_ids(data: bytes, algorithm: str) -> set[bytes]:
    """The blobs that git would check out as these bytes, with or without converting the ends of lines."""
    return {object_id("blob", each, algorithm) for each in (data, data.replace(b"\r\n", b"\n"))}


def marked(index: bytes, files: Mapping[bytes, bytes], algorithm: str) -> bytes:
    """The index, with a mark on each of these names whose entry stands for that content."""
    edited = bytearray(index)
    for name, start, flags in _entries(index, algorithm):
        if name in files and index[start + _STAT_BYTES : flags] in blob_ids(files[name], algorithm):
            edited[flags] |= _ASSUME_VALID >> 8
    return _signed(edited, algorithm)


def unmarked(index: bytes, name: bytes, algorithm: str) -> bytes:
    """The index without the mark on this name, and with a time that makes git read the file again."""
    edited = bytearray(index)
    for found, start, flags in _entries(index, algorithm):
        if found == name:
            edited[flags] &= ~(_ASSUME_VALID >> 8)
            # A size of zero tells git that it has not compared the content yet.
            edited[start + _MTIME.start : start + _MTIME.stop] = bytes(8)
            edited[start + _STAT_BYTES - 4 : start + _STAT_BYTES] = bytes(4)
    return _signed(edited, algorithm)


def names(index: bytes, algorithm: str) -> set[bytes]:
    return {name for name, _, _ in _entries(index, algorithm)}


def without(index: bytes, files: Mapping[bytes, bytes], algorithm: str) -> bytes:
    """An index of version 2, without each of these names whose entry stands for that content."""
    kept = []
    for name, start, flags in _entries(index, algorithm):
        if name not in files or index[start + _STAT_BYTES : flags] not in blob_ids(files[name], algorithm):
            entry = index[start:flags] + struct.pack(">H", min(len(name), _LONGEST_NAME)) + name
            kept.append(entry + bytes(8 - len(entry) % 8))
    body = struct.pack(">4sII", b"DIRC", 2, len(kept)) + b"".join(kept)
    return body + hashlib.new(algorithm, body).digest()


def _signed(index: bytearray, algorithm: str) -> bytes:
    body = bytes(index[: -hashlib.new(algorithm).digest_size])
    return body + hashlib.new(algorithm, body).digest()


def _entries(index: bytes, algorithm: str) -> Iterator[tuple[bytes, int, int]]:
    """The name, start and place of the flags of each entry that is not in conflict. Raises ValueError."""
    try:
        signature, version, count = struct.unpack_from(">4sII", index)
        if signature != b"DIRC" or version not in (2, 3, 4):
            raise ValueError("it is not an index of version 2, 3 or 4")
        start, name, id_bytes = _HEADER_BYTES, b"", hashlib.new(algorithm).digest_size
        for _ in range(count):
            flags = start + _STAT_BYTES + id_bytes
            (bits,) = struct.unpack_from(">H", index, flags)
            text = flags + (4 if bits & _EXTENDED else 2)
            if version == 4:  # a name is given as a change to the end of the one before
                dropped, text = _number_at(index, text)
                end = index.index(b"\0", text)
                name, following = name[: max(0, len(name) - dropped)] + index[text:end], end + 1
            else:  # an entry is padded with NULs to a multiple of eight bytes
                end = index.index(b"\0", text)
                name, following = index[text:end], start + (end - start + 8) // 8 * 8
            if not bits & _STAGE:
                yield name, start, flags
            start = following
    except (struct.error, IndexError):
        raise ValueError("the index is cut short") from None


def _number_at(index: bytes, place: int) -> tuple[int, int]:
    """A number of up to three bytes in git's offset encoding, and the place after it."""
    number = -1
    for length, byte in enumerate(index[place : place + 3], 1):
        number = (number + 1) << 7 | byte & 0x7F
        if not byte & 0x80:
            return number, place + length
    raise ValueError("a name in the index is too long")
