"""Tells which tracked files changed, by their content.

Git only lists the names. It never compares the files, which would run the repository's filters and would
believe an index that a step can write.
"""

import hashlib
import os
import stat
import time
from collections.abc import Iterator

from msgspec import Struct

from deedboxd.host import kernel
from deedboxd.host.repository import git_output
from deedboxd.policy.context import Project

# A larger file is not read, and counts as changed when it was written.
MAX_HASHED_BYTES = 256 << 20
# File times advance in ticks, so a second change within one tick can leave the same stamp.
_TICK_NS = 20_000_000

# What a file holds, and whether it is executable. None is an absent file.
State = tuple[object, bool] | None


class ChangedFile(Struct, frozen=True):
    path: str
    how: str


class TrackedFiles:
    """A project's tracked files. A name that was once tracked stays on the list."""

    def __init__(self, project: Project) -> None:
        self._root, self._git_dir = project.root, project.git_dir
        self._names: set[str] = set()
        self._hashed: dict[str, tuple[object, State]] = {}

    def list_names(self) -> bool:
        """Adds the files of the index and of HEAD. False if git cannot read the project's repository."""
        if not self._git_dir or not os.path.exists(self._git_dir):
            return True
        index = git_output(self._root, "ls-files", "-z", "--recurse-submodules")
        head = git_output(self._root, "ls-tree", "-z", "-r", "--name-only", "HEAD")
        names = os.fsdecode((index or b"") + (head or b"")).split("\0")
        self._names.update(name for name in names if not {"", ".."} & set(name.split("/")))
        return index is not None or head is not None

    def snapshot(self) -> dict[str, State]:
        return {name: self._state(name) for name in list(self._names)}

    def changes(self, before: dict[str, State], after: dict[str, State]) -> Iterator[ChangedFile]:
        for name in sorted(before):
            old, new = before[name], after[name]
            if old != new:
                same_content = old and new and old[0] == new[0]
                how = "deleted" if not new else "changed the mode of" if same_content else "changed"
                yield ChangedFile(f"{self._root}/{name}", how if old else "created")

    def _state(self, name: str) -> State:
        path = f"{self._root}/{name}"
        try:
            found = os.lstat(path)
            stamp = (found.st_ino, found.st_ctime_ns, found.st_mtime_ns, found.st_size)
            if (known := self._hashed.get(name)) and known[0] == stamp:
                return known[1]
            settled = abs(time.time_ns() - found.st_ctime_ns) > _TICK_NS
            state = _examine(path, found, stamp)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            return error.errno, False
        if settled:
            self._hashed[name] = (stamp, state)
        return state


def _examine(path: str, found: os.stat_result, stamp: object) -> State:
    if stat.S_ISLNK(found.st_mode):
        return os.readlink(path), False
    if not stat.S_ISREG(found.st_mode):
        return ("type", stat.S_IFMT(found.st_mode)), False
    executable = bool(found.st_mode & stat.S_IXUSR)
    if found.st_size > MAX_HASHED_BYTES:
        return stamp, executable
    digest, left = hashlib.sha256(), found.st_size + 1
    with open(kernel.open_real(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
        # A background job may be making the file longer as fast as it is read.
        while left and (chunk := file.read(min(left, 1 << 20))):
            digest.update(chunk)
            left -= len(chunk)
    return digest.digest(), executable
