"""Copies a file or a folder that takes no overlay, for a throwaway view. It follows no symlink in it."""

import os
import shutil
import stat
from contextlib import suppress

from deedboxd.errors import Refusal

MAX_COPY_BYTES = 2 << 30
MAX_COPY_FILES = 200_000


def copy_tree(path: str, original: str, copy: str, scratch: str) -> None:
    """Leaves out sockets, devices, and what the user cannot read."""
    found, waiting, size = [], [""], 0
    while waiting:
        name = waiting.pop()
        with suppress(PermissionError, FileNotFoundError):
            status = os.stat(original + name, follow_symlinks=not name)
            found.append((name, status.st_mode))
            size += status.st_size
            if stat.S_ISDIR(status.st_mode) and path + name != scratch:
                waiting += (f"{name}/{each}" for each in os.listdir(original + name))
        if size > MAX_COPY_BYTES or len(found) > MAX_COPY_FILES:
            raise Refusal(
                f"cannot make a throwaway view of {path}: it takes no overlay (is something mounted in it?), "
                f"and a copy is limited to {MAX_COPY_BYTES >> 30} GiB and {MAX_COPY_FILES:,} files"
            )
    for name, mode in found:
        with suppress(PermissionError, FileNotFoundError):
            if stat.S_ISDIR(mode):
                os.mkdir(copy + name)
            elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
                shutil.copy2(original + name, copy + name, follow_symlinks=not name)
    for name, mode in found:
        if stat.S_ISDIR(mode):
            with suppress(OSError):
                shutil.copystat(original + name, copy + name)
