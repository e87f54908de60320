"""Changes the host's files on a run's behalf, with content that has been judged.

The run's own call is never made here: the warden writes its own copy of the bytes, so no descriptor that
the run holds leads to the new file. The caller holds the ChangeLock alone. The journal hears of each change.
"""

import os

from deedboxd.host import kernel
from deedboxd.host.contents import Content, status_at, write_content
from deedboxd.policy.deeds import ALLOW, Judgement
from deedboxd.warden.record.lineage import Process
from deedboxd.warden.walls.files.change import Change, Journal, journaled


class HostFiles:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def replace(self, process: Process, path: str, content: Content, judgement: Judgement = ALLOW) -> None:
        found = status_at(path)
        change = Change("write" if found else "create", process, judgement, path, found, True)
        journaled(self._journal, change, lambda: write_content(path, content))

    def rewrite(self, process: Process, path: str, data: bytes) -> None:
        """Keeps the file's inode, on which the mounts of other runs stand."""

        def write() -> None:
            with open(kernel.open_real(path, os.O_WRONLY | os.O_NONBLOCK), "wb") as file:
                file.write(data)
                file.truncate()

        journaled(self._journal, Change("write", process, ALLOW, path, status_at(path), True), write)

    def remove(self, process: Process, path: str, judgement: Judgement = ALLOW) -> None:
        """Removes a file, or an empty folder."""
        found = status_at(path)
        if found:
            change = Change("delete", process, judgement, path, found, True)
            journaled(self._journal, change, lambda: write_content(path, None))
