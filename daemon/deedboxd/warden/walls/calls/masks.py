"""Knows, for one run, which files are masked. It refuses changes to them, and remembers the run's own.

It trusts the files' content as it is on the host at that moment. It guarantees that a file with one of the
user's secrets is not overwritten, removed, renamed or linked, unless git has that very content to restore.
"""

import os
import stat
import threading
from collections import deque
from contextlib import suppress
from typing import NamedTuple

from deedboxd.errors import Refusal
from deedboxd.host import kernel, repository
from deedboxd.host.masked_files import (
    MaskedFiles,
    blob_names,
    may_list,
    read_regular,
    staged_anew,
    stored_in_git,
)
from deedboxd.host.secret_search import is_searched
from deedboxd.policy import dotenv
from deedboxd.policy.deeds import Grant, Judgement
from deedboxd.policy.dotenv import Masked
from deedboxd.policy.file_entries import OWN
from deedboxd.policy.git_commands import subcommand_of
from deedboxd.policy.terms import Policy
from deedboxd.protocol import Launch
from deedboxd.warden.record.lineage import Process
from deedboxd.warden.walls.calls.view import View

# Programs that open a file, and then its copy.
COPYING = {"cp", "install"}
MASKED = "the file is masked"
_STAGING_UNREAD = ("apply", "am", "update-index")
_SETTLE_SECONDS = 0.1
_MAX_WRITING = 1024
_MAX_OTHERS = 256


class Read(NamedTuple):
    """A masked file that the run has read."""

    names: tuple[str, ...]
    programs: set[str]


class Masks:
    def __init__(self, launch: Launch, policy: Policy, view: View) -> None:
        self._files, self._view = policy.files, view
        self.store = MaskedFiles(policy.files, policy.terms.profile, launch.caches)
        self.known = {file.path: file for file in launch.plan.masked}
        # Files that the run has written, and may still be writing. Each is held open, since a path could
        # come to mean another file.
        self._writing: dict[tuple[int, int], int] = {}
        self._lock = threading.Lock()
        # Home's settings, which have their secrets taken out already.
        self._cleaned = {mount.path for mount in launch.plan.mounts if mount.kind == "text"}
        self._without_logins = launch.plan.without_logins
        self.reads: dict[str, Read] = {}
        # The masked file that was read last, and by which process.
        self._latest_read = ("", 0)
        # What the run has written under a covered name, each with the masked file that it surely copies.
        self.written: dict[str, str] = {}
        # The latest of the other files that it has written.
        self.others_written: deque[str] = deque(maxlen=_MAX_OTHERS)

    def covers(self, path: str) -> bool:
        """Whether the path is masked if it holds a secret. Every read asks this."""
        return path in self.known or (self.store.covers(path) and path not in self._cleaned)

    def shown(self, path: str) -> Masked | None:
        """What the run sees of a masked file. None for any other path."""
        if not self.covers(path) or self._is_being_written(path):
            return None
        content = self.content(path)
        if content is None:
            return None
        masked, known = self.store.masked(content, path), self.known.get(path)
        if not masked and self.is_mount(path):
            return Masked(content, known.names if known else ())
        return masked

    def content(self, path: str) -> bytes | None:
        """None if the run would find no file there that it may read."""
        try:
            content = self._view.read(path, dotenv.MAX_BYTES + 1)
        except OSError:
            return None
        if len(content) > dotenv.MAX_BYTES:
            raise Refusal(f"{path} cannot be masked, since it is larger than {dotenv.MAX_BYTES >> 20} MiB")
        return content

    def is_committed(self, path: str) -> bool:
        """Whether git has this very content. A run that could forge that would know the content already."""
        content = read_regular(path)
        return bool(content and stored_in_git(os.path.dirname(path), blob_names(content)))

    def refusal(self, path: str, by_git: bool) -> Judgement | None:
        """Why the file at the path must stay as it is, if it must."""
        if not self.shown(path) or (by_git and not self.is_mount(path) and self.is_committed(path)):
            return None
        return self.denial(path, "a change would lose its secrets")

    def refusal_to_move(self, folder: str, destination: str) -> Judgement | None:
        """A folder must not take a masked file to where the next run would not look for it."""
        for path in self._without_logins:
            if path.startswith(folder + "/"):
                return self.denial(path, "the move would lose its login")
        root = self._files.project.root
        if not is_searched(destination, root):
            inside = [path for path in self.known if path.startswith(folder + "/")]
            if is_searched(folder, root):
                inside += (f"{place}/{name}" for place, _, names in os.walk(folder) for name in names)
            for path in filter(self.shown, inside):
                return self.denial(path, "it would not be masked there")
        return None

    def refusal_to_stage(self, git: Process, draft: str, index: str) -> Judgement | None:
        """Why git's new index must not replace the old: a patch made inside can stage a stand-in unread."""
        if not index.endswith("/index") or subcommand_of(git.argv) not in _STAGING_UNREAD:
            return None
        top = os.readlink(f"/proc/{git.pid}/cwd")
        try:
            staged = staged_anew(top, draft, index) if self.store.may_cover(top) else []
        except repository.GitFailed:
            if may_list(top, draft, self.covers):
                raise
            return None
        for name, blob in staged:
            path = f"{top}/{name}"
            content = repository.git_output(top, "cat-file", "blob", blob) if self.covers(path) else None
            if content and dotenv.has_stand_in(content):
                return self.denial(path, f"git would record a stand-in in {name}")
        return None

    def denial(self, path: str, note: str) -> Judgement:
        grant = Grant("files.show", self._files.spell(path))
        return Judgement("deny", MASKED, OWN, grant=grant, note=note)

    def note_read(self, path: str, names: tuple[str, ...], process: Process) -> None:
        self.reads.setdefault(path, Read(names, set())).programs.add(process.program)
        self._latest_read = path, process.pid

    def note_written(self, path: str, process: Process) -> None:
        """The run has made the file, or was let write it since it held no secret of the user's."""
        if not self.covers(path) or len(self._writing) >= _MAX_WRITING:
            self.others_written.append(path)
            return
        if process.program == "git" and subcommand_of(process.argv) != "apply":
            return  # what git checks out is the user's
        source, reader = self._latest_read
        self.written[path] = source if reader == process.pid and process.program in COPYING else ""
        with suppress(OSError), self._lock:
            file = self._view.open(path)
            status = os.fstat(file)
            if not stat.S_ISREG(status.st_mode) or _identity(status) in self._writing:
                os.close(file)
                return
            if not self._writing:
                self._settle_later()
            self._writing[_identity(status)] = file

    def settle(self, at_end: bool = True) -> None:
        """Remembers what the run wrote, so that a secret which the user adds from now on is masked."""
        with self._lock:
            for identity, file in list(self._writing.items()):
                with suppress(OSError), open(f"/proc/self/fd/{file}", "rb") as opened:
                    with suppress(OSError):  # the disk has no leases
                        if not at_end and kernel.has_writer(opened.fileno()):
                            continue
                    self.store.note_made(opened.read(dotenv.MAX_BYTES), os.readlink(opened.name))
                os.close(self._writing.pop(identity))
            if self._writing:
                self._settle_later()

    def _is_being_written(self, path: str) -> bool:
        try:
            return bool(self._writing) and _identity(os.lstat(self._view.outside(path))) in self._writing
        except OSError:
            return False

    def _settle_later(self) -> None:
        timer = threading.Timer(_SETTLE_SECONDS, self.settle, [False])
        timer.daemon = True
        timer.start()

    def is_mount(self, path: str) -> bool:
        """An editor that saves the file anew takes the mount away."""
        try:
            inside, on_host = os.lstat(self._view.outside(path)), os.lstat(path)
            return inside.st_dev != on_host.st_dev
        except OSError:
            return False


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
