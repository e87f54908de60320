"""Tells which of the host's .env files are masked, and what a run sees of each.

A file that a run wrote holds nothing that runs do not know, so it is left alone. That is remembered by its
content: as soon as the user adds a secret to it, it is masked.
"""

import hashlib
import os
import stat
from functools import lru_cache

from deedboxd.host import kernel
from deedboxd.policy import dotenv
from deedboxd.policy.dotenv import Masked
from deedboxd.policy.files import FilePolicy
from deedboxd.policy.profile import Profile

_mask = lru_cache(maxsize=32)(dotenv.mask)


def read_regular(path: str, limit: int = dotenv.MAX_BYTES) -> bytes | None:
    """The start of a regular file whose path holds no symlink, or None."""
    try:
        if not stat.S_ISREG(os.lstat(path).st_mode):
            return None
        with open(kernel.open_real(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return file.read(limit + 1)
    except OSError:
        return None


class MaskedFiles:
    def __init__(self, files: FilePolicy, profile: Profile, caches: str) -> None:
        """`caches` is the project's folder among Deedbox's caches."""
        self._files = files
        self._passed = tuple(entry.value for entry in profile.env.passed)
        self._credentials = tuple(credential.env for credential in profile.network.credentials)
        self._made = caches + "/made-dotenv"

    def covers(self, path: str) -> bool:
        """Whether the path is masked if it holds a secret. This does no I/O."""
        return dotenv.is_dotenv(path) and self.may_cover(path)

    def may_cover(self, path: str) -> bool:
        """The same, whatever its name is: a .env file may be a link to any other."""
        if self._files.stand_in(path) or self._files.hiding(path):
            return False
        return not self._files.is_shown_by_name(path)

    def masked(self, content: bytes) -> Masked | None:
        """What a run sees of a covered file with this content. None if that is the content itself."""
        masked = _mask(content, self._passed, self._credentials)
        if masked.content == content or os.path.exists(self._record(content)):
            return None
        return masked

    def note_made(self, content: bytes) -> None:
        if self.masked(content):
            os.makedirs(self._made, exist_ok=True)
            os.close(os.open(self._record(content), os.O_WRONLY | os.O_CREAT, 0o600))

    def _record(self, content: bytes) -> str:
        return f"{self._made}/{hashlib.sha256(content).hexdigest()}"
