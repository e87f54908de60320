"""Remembers each folder that was ever open to a run's writes, and since when.

A run in one project must not steer what a later run in another is shown. So whatever has changed in such a
folder since then may be a run's work: the kernel sets that time, and no run can turn it back. Each record is
a symlink to its folder, and its own age is the time.
"""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from deedboxd.errors import Refusal
from deedboxd.host import disk
from deedboxd.host.state_file import name_for
from deedboxd.policy.patterns import within

_VERSION = 1
# The record of an absent folder is kept until it is this old.
_KEPT_SECONDS = 30 * 86400


class OpenedFolders:
    def __init__(self, state: str) -> None:
        self._records = f"{state}/opened/{_VERSION}"

    def note(self, folders: Iterable[str]) -> None:
        """Call it with their real paths, before the run starts."""
        for folder in folders:
            if not os.path.islink(record := self._record(folder)):
                try:
                    os.makedirs(self._records, 0o700, exist_ok=True)
                    with suppress(FileExistsError):
                        os.symlink(folder, record)
                except OSError as error:
                    raise Refusal(f"cannot write in {self._records}: {error.strerror}") from None

    def may_be_runs_work(self, path: str) -> bool:
        """The path holds no symlink, but for its last name."""
        return any(self._open_for(path))

    def may_lead_astray(self, link: str) -> bool:
        """Whether a run could have made the link, and it leads out of what that run could write."""
        return any(not within(os.path.realpath(link), folder) for folder in self._open_for(link))

    def forget_removed(self) -> None:
        for record in (f"{self._records}/{name}" for name in disk.names_in(self._records)):
            if not os.path.exists(record) and os.lstat(record).st_mtime < time.time() - _KEPT_SECONDS:
                os.unlink(record)

    def _open_for(self, path: str) -> Iterator[str]:
        """The folders around the path that were open when it last changed."""
        for folder in disk.upwards(path):
            with suppress(FileNotFoundError):
                if os.lstat(self._record(folder)).st_mtime_ns <= os.lstat(path).st_ctime_ns:
                    yield folder

    def _record(self, folder: str) -> str:
        return f"{self._records}/{name_for(folder)}"
