"""The format of a journal: the lines that say what a run changed, and how they are framed.

A line is four bytes of length, one of state, and a MessagePack array. A writer that is killed may leave half
a line at the end, which readers ignore. Paths are bytes, since they need not be UTF-8.
"""

import stat
import struct
from collections.abc import Iterator
from typing import Literal

import msgspec
from msgspec import Struct

from deedboxd.errors import Refusal

FRAME = struct.Struct("<IB")
# The state byte is overwritten with this when the kernel refuses the change. That needs no free space.
FAILED = b"\1"
STATE_OFFSET = 4

# A relink is an undo's link from the store.
Kind = Literal["create", "write", "alter", "delete", "rename", "exchange", "link", "relink"]
# Build output is kept apart, so that it can be dropped first.
Shelf = Literal["source", "output"]
# An inode's number and birth. The number alone is given to the next new file at once.
Identity = tuple[int, int]
# An identity, a size and a modification time: one version of a file's content.
Stamp = tuple[int, int, int, int]


class State(Struct, array_like=True, frozen=True, gc=False):
    """What is at a path. Times are in nanoseconds."""

    mode: int
    inode: int
    born: int
    size: int
    modified: int
    changed: int
    links: int
    # What it takes on disk, which is less than the size for a sparse file.
    used: int
    # A symlink's text.
    target: bytes = b""
    # None when they were not read.
    xattrs: dict[bytes, bytes] | None = None

    @property
    def identity(self) -> Identity:
        return self.inode, self.born

    @property
    def stamp(self) -> Stamp:
        return self.inode, self.born, self.size, self.modified

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


class Saved(Struct, array_like=True, frozen=True, gc=False):
    """Where a record keeps a file's content: in its pack, in a copy, or as a hard link to the file itself."""

    shelf: Shelf
    form: Literal["pack", "copy", "link"]
    # The offset in the pack, or the number in the file's name.
    place: int
    size: int


class Actor(Struct, array_like=True, tag=0):
    """A process and the judgement on its changes, as a deed in JSON with its secrets masked.

    Entries refer to it by its place among the journal's actors.
    """

    deed: bytes
    # Whether it is a script, a build tool or git, and so does more than the command's text says.
    is_tool: bool = False


class Entry(Struct, array_like=True, tag=1, gc=False):
    """One change, written before it is made. For a link, `path` is the name that the file has already."""

    time: int
    actor: int
    kind: Kind
    path: bytes
    # None for a create, and for a change that is only logged.
    found: State | None = None
    destination: bytes = b""
    replaced: State | None = None
    # The content that the change would lose, unless an earlier entry has it, or the run made the file.
    saved: Saved | None = None
    # The path and the destination for the log, when one of them holds a secret.
    shown: tuple[bytes, bytes] | None = None
    # True if that content is lost, for want of room.
    unsaved: bool = False

    @property
    def victim(self) -> State | None:
        """What the change would destroy, if it destroys anything."""
        return self.replaced if self.kind == "rename" else self.found


class Seen(Struct, array_like=True, tag=2, gc=False):
    """What a run left at a path, by which a later edit is known."""

    time: int
    path: bytes
    state: State | None
    # True while some process may still write to the file.
    is_open: bool = False
    # For git's index, a digest of what is staged.
    staged: bytes = b""


class Same(Struct, array_like=True, tag=3):
    """An undo brought back the content `old` as the file `new`."""

    new: Stamp
    old: Stamp


class Closed(Struct, array_like=True, tag=4):
    """The writer ended in order, so its last entry was either made or marked as failed."""


Line = Actor | Entry | Seen | Same | Closed

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Line).decode


def frame(line: Line) -> bytes:
    body = _encode(line)
    return FRAME.pack(len(body), 0) + body


def parse(data: bytes) -> Iterator[tuple[Line, bool, int]]:
    """Each whole line, whether it failed, and the offset after it."""
    view, end = memoryview(data), 0
    while end + FRAME.size <= len(data):
        length, failed = FRAME.unpack_from(data, end)
        start, end = end + FRAME.size, end + FRAME.size + length
        # A power cut can leave zeros where the last lines were.
        if end > len(data) or not length:
            return
        try:
            line = _decode(view[start:end])
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise Refusal(f"a journal is damaged at byte {start}: {error}") from None
        yield line, bool(failed), end
