"""Tells which of the host's files are masked, and what a run sees of each.

A file that a run wrote holds nothing that runs do not know, so it is left alone. That is remembered by its
content: as soon as the user adds a secret to it, it is masked. A copy of a masked file that a run made, and
that was given the real values, is remembered too, since runs may remove it again.
"""

import hashlib
import os
import stat
from collections.abc import Callable, Sequence
from functools import lru_cache

from deedboxd.errors import Refusal
from deedboxd.host import disk, kernel, repository
from deedboxd.policy import dotenv, secret_files
from deedboxd.policy.dotenv import Masked
from deedboxd.policy.files import FilePolicy
from deedboxd.policy.git_index import MAX_INDEX_BYTES, read_index
from deedboxd.policy.profile import Profile

_mask = lru_cache(maxsize=2048)(secret_files.mask)


def read_regular(path: str, limit: int = dotenv.MAX_BYTES) -> bytes | None:
    """The start of a regular file whose path holds no symlink, or None."""
    try:
        status = os.lstat(path)
        if not stat.S_ISREG(status.st_mode):
            return None
        with open(kernel.open_real(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            start = file.read(min(status.st_size, limit) + 1)  # a buffer for the whole limit is slow to make
            return start + file.read(limit + 1 - len(start)) if len(start) > status.st_size else start
    except OSError:
        return None


def blob_names(content: bytes) -> tuple[str, ...]:
    """What git calls a file with this content, in each of its two formats."""
    blob = b"blob %d\0%b" % (len(content), content)
    return hashlib.sha1(blob, usedforsecurity=False).hexdigest(), hashlib.sha256(blob).hexdigest()


def stored_in_git(folder: str, names: Sequence[str]) -> set[str]:
    """Those of these names of objects that the folder's repository has. None, if git cannot tell."""
    asked = "".join(name.replace("\n", "?") + "\n" for name in names)
    try:
        told = repository.run_git(folder, "cat-file", "--batch-check=%(objecttype)", stdin=os.fsencode(asked))
    except Refusal:
        return set()
    return {name for name, kind in zip(names, told.split(b"\n"), strict=False) if kind == b"blob"}


def staged_anew(top: str, draft: str, index: str) -> list[tuple[str, str]]:
    """The name and blob of each entry that git's new index has, and its present one has not."""
    listings = [repository.run_git(top, "ls-files", "--stage", "-z", index=each) for each in (draft, index)]
    new, old = (set(os.fsdecode(listing).split("\0")) for listing in listings)
    return [(entry.partition("\t")[2], entry.split()[1]) for entry in sorted(new - old)]


def may_list(top: str, index: str, is_wanted: Callable[[str], bool]) -> bool:
    """Whether the index may list such a path. This needs no git, for which a repository can be too new."""
    content = read_regular(index, MAX_INDEX_BYTES)
    if not content:
        return content is None and os.path.lexists(index)
    entries = read_index(content)
    return entries is None or any(is_wanted(f"{top}/{os.fsdecode(entry.name)}") for entry in entries)


class MaskedFiles:
    def __init__(self, files: FilePolicy, profile: Profile, caches: str) -> None:
        """`caches` is the project's folder among Deedbox's caches."""
        self._files = files
        self._passed = tuple(entry.value for entry in profile.env.passed)
        self._credentials = tuple(credential.env for credential in profile.network.credentials)
        self._made = caches + "/made-dotenv"
        self._copies = caches + "/masked-copies"

    def covers(self, path: str) -> bool:
        """Whether the path is masked if it holds a secret. This does no I/O."""
        return secret_files.may_hold_secrets(path) and self.may_cover(path)

    def may_cover(self, path: str) -> bool:
        """The same, whatever its name is: a .env file may be a link to any other."""
        if self._files.stand_in(path) or self._files.hiding(path):
            return False
        return not self._files.is_shown_by_name(path)

    def masked(self, content: bytes, path: str) -> Masked | None:
        """What a run sees of a covered file with this content. None if that is the content itself."""
        masked = _mask(os.path.basename(path), content, self._passed, self._credentials)
        if masked.content == content or os.path.exists(self._record(content)):
            return None
        return masked

    def note_made(self, content: bytes, path: str) -> None:
        if self.masked(content, path):
            os.makedirs(self._made, exist_ok=True)
            os.close(os.open(self._record(content), os.O_WRONLY | os.O_CREAT, 0o600))

    def _record(self, content: bytes) -> str:
        return f"{self._made}/{hashlib.sha256(content).hexdigest()}"

    def note_copy(self, content: bytes, path: str) -> None:
        os.makedirs(self._copies, exist_ok=True)
        for record in (f"{self._copies}/{name}" for name in disk.names_in(self._copies)):
            if os.readlink(record) == path or not os.path.exists(record):
                os.unlink(record)
        os.symlink(path, self._copy_record(content, path))

    def is_copy(self, path: str) -> bool:
        """Whether a run made the file as a copy, and nobody has changed it since."""
        return os.path.islink(self._copy_record(read_regular(path) or b"", path))

    def copies(self) -> list[str]:
        """Where runs have put copies."""
        return [os.path.realpath(f"{self._copies}/{name}") for name in disk.names_in(self._copies)]

    def _copy_record(self, content: bytes, path: str) -> str:
        return f"{self._copies}/{hashlib.sha256(os.fsencode(path) + content).hexdigest()}"
