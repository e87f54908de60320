"""Reads and writes the JSON files in which the daemon keeps its own state. Each has a `version`."""

import hashlib
import json
import os
from typing import TypeVar

import msgspec

from deedboxd.errors import Refusal
from deedboxd.host import disk

Shape = TypeVar("Shape", bound=msgspec.Struct)

_MAX_BYTES = 32 << 20


def read_state(path: str, shape: type[Shape], version: int, fix: str) -> Shape | None:
    """None if there is no such file. `fix` tells the user what to do about one that cannot be read."""
    content = disk.read(path, _MAX_BYTES)
    if content is None:
        return None
    try:
        # The standard library's JSON keeps the bytes of a path that is not UTF-8, and msgspec's does not.
        document = json.loads(content)
        if document["version"] != version:
            raise Refusal(f"{path} comes from a newer Deedbox: upgrade, or {fix}")
        return msgspec.convert(document, shape)
    except (ValueError, LookupError, TypeError, RecursionError):
        raise Refusal(f"{path} is damaged: {fix}") from None


def write_state(path: str, state: msgspec.Struct, version: int) -> None:
    """Writes the whole file or none of it, for this user alone."""
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    document = {"version": version, **msgspec.structs.asdict(state)}
    content = json.dumps(document, default=msgspec.structs.asdict).encode()
    if len(content) > _MAX_BYTES:
        raise Refusal(f"{path} would pass its limit of {_MAX_BYTES >> 20} MiB")
    disk.replace(path, content, 0o600)


def name_for(path: str) -> str:
    """A file name under which to keep what concerns this path. Stored state depends on its form."""
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
