"""Knows, for one run, which .env files are masked. It refuses changes to them, and remembers the run's own.

It trusts the files' content as it is on the host at that moment. It guarantees that a file with one of the
user's secrets is not overwritten, removed, renamed or linked, unless git has that very content to restore.
"""

import fcntl
import os
import signal
import stat
import threading
from contextlib import suppress

from deedboxd.errors import Refusal
from deedboxd.host import repository
from deedboxd.host.masked_files import MaskedFiles, read_regular
from deedboxd.policy import dotenv
from deedboxd.policy.deeds import Grant
from deedboxd.policy.dotenv import Masked
from deedboxd.policy.file_entries import OWN
from deedboxd.policy.judgement import Judgement
from deedboxd.policy.terms import Policy
from deedboxd.protocol import Launch
from deedboxd.warden.walls.calls.view import View

_SETTLE_SECONDS = 0.1
_MAX_WRITING = 1024


class Masks:
    def __init__(self, launch: Launch, policy: Policy, view: View) -> None:
        self._files, self._view = policy.files, view
        self._masked = MaskedFiles(policy.files, policy.terms.profile, launch.caches)
        self.known = {file.path: file for file in launch.plan.masked}
        # Files that the run has written, and may still be writing. Each is held open, since a path could
        # come to mean another file.
        self._writing: dict[tuple[int, int], int] = {}
        self._lock = threading.Lock()

    def covers(self, path: str) -> bool:
        """Whether the path is masked if it holds a secret. Every read asks this."""
        if path in self.known:
            return True
        return ("env" in path or ".vars" in path) and self._masked.covers(path)

    def shown(self, path: str) -> Masked | None:
        """What the run sees of a masked file. None for any other path."""
        if not self.covers(path) or self._is_being_written(path):
            return None
        content = self.content(path)
        if content is None:
            return None
        masked, known = self._masked.masked(content), self.known.get(path)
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
        """Whether HEAD has this very content. A run that could forge that would know the content already."""
        folder, name = os.path.split(path)
        content = read_regular(path)
        return (
            bool(content) and repository.git_output(folder, "cat-file", "blob", "HEAD:./" + name) == content
        )

    def refusal(self, path: str, by_git: bool) -> Judgement | None:
        """Why the file at the path must stay as it is, if it must."""
        if not self.shown(path) or (by_git and not self.is_mount(path) and self.is_committed(path)):
            return None
        return self.denial(path, "a change would lose its secrets")

    def refusal_to_move(self, folder: str, destination: str) -> Judgement | None:
        """A .env file is not masked in node_modules, so its folder must not take it there."""
        if dotenv.is_dotenv(folder + "/.env") and not dotenv.is_dotenv(destination + "/.env"):
            for place, _, names in os.walk(folder):
                for path in filter(self.shown, (f"{place}/{name}" for name in names)):
                    return self.denial(path, "it would not be masked there")
        return None

    def denial(self, path: str, note: str) -> Judgement:
        grant = Grant("files.show", self._files.spell(path))
        return Judgement("deny", "the file is masked", OWN, grant=grant, note=note)

    def note_written(self, path: str) -> None:
        """The run has made the file, or was let write it since it held no secret of the user's."""
        if not self.covers(path) or len(self._writing) >= _MAX_WRITING:
            return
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
                    if not at_end and _has_writer(opened.fileno()):
                        continue
                    self._masked.note_made(opened.read(dotenv.MAX_BYTES))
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


def _has_writer(file: int) -> bool:
    """The kernel gives no read lease on a file that is open for writing."""
    try:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # SIGIO would end the warden
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
