"""The fixed programs behind the file calls, and how to read what they print. No I/O.

They run in the sandbox like any command, so the daemon never opens a path for a caller. The path is an
argument, and never part of a script.
"""

import errno
import os
from collections.abc import Iterable, Iterator

from deedbox.api import SYSTEM_PATH
from deedbox.api.v1 import sandboxes_pb2
from deedboxd.errors import Refusal

# A pipe or a device that a run has left in a file's place would never end.
_ONLY_FILES = '[ -p "$1" ] || [ -c "$1" ] && { echo "$1: Invalid argument" >&2; exit 1; }'
_MAKE_FOLDER = '[ -e "${1%/*}/." ] || [ -e "${1%/*}" ] || mkdir -p "${1%/*}"'
_SCRIPTS = {
    "read": f'{_ONLY_FILES}; exec cat "$1"',
    "write": f'{_ONLY_FILES}; {_MAKE_FOLDER} && exec dd of="$1" bs=64K status=none',
    "list": r'exec find "$1/" -mindepth 1 -maxdepth 1 -printf "%y %s %m %T@ %f\0"',
}
_KINDS = {b"f": "file", b"d": "folder", b"l": "link"}
_ERRORS = {os.strerror(number): name for number, name in errno.errorcode.items()}


def command(action: str, path: bytes) -> list[bytes]:
    """The argv that reads, writes or lists the path, with the system's programs and their own messages."""
    if not path:
        raise Refusal("the path is empty")
    script = f"export PATH={SYSTEM_PATH} LC_ALL=C; {_SCRIPTS[action]}"
    # With this start, no path can pass for an option.
    return [b"/bin/sh", b"-c", script.encode(), action.encode(), os.path.join(b".", path)]


def error_name(printed: bytes) -> str | None:
    """The system's error that ends a failed program's message, such as ENOENT."""
    return _ERRORS.get(os.fsdecode(printed).rstrip().rpartition(": ")[2])


def entries(chunks: Iterable[bytes]) -> Iterator[list[sandboxes_pb2.FileEntry]]:
    """The whole entries that each chunk of a listing completes."""
    rest = b""
    for chunk in chunks:
        *records, rest = (rest + chunk).split(b"\0")
        yield [_entry(record) for record in records]


def _entry(record: bytes) -> sandboxes_pb2.FileEntry:
    try:
        kind, size, mode, modified, name = record.split(b" ", 4)
        return sandboxes_pb2.FileEntry(
            name=name,
            kind=_KINDS.get(kind, "other"),
            size=int(size),
            mode=int(mode, 8),
            modified=float(modified),
        )
    except ValueError:
        raise Refusal("find printed something other than a listing") from None
