"""Where undo's records lie, and how they are read.

    undo/1/PROJECT/lock         held while a change is written down and made
    undo/1/PROJECT/RUN/header   whose record it is
                       journal  its changes, in order
                       ends     what it left at each path
                       summary  what it adds up to. A record without one is still open
                       made     and made-output: the files that it made
                       source/  and output/: saved content, as `pack`, `copy-N` and `link-N`

The 1 is the format's version. The store lies in the daemon's own folder, which no run can reach.
"""

import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from deedboxd.errors import Refusal
from deedboxd.host.kernel import closed_after
from deedboxd.host.state_file import name_for
from deedboxd.policy.deeds import Grant
from deedboxd.policy.undo import lines
from deedboxd.policy.undo.lines import Line, Saved

VERSION = 1

T = TypeVar("T")


class Header(Struct, frozen=True, kw_only=True):
    run: str
    session: str
    project: str
    # Masked, and cut short.
    command: str
    # An undo is recorded as a run is. One that takes back an undo is a redo.
    kind: Literal["run", "undo", "redo"] = "run"
    undoes: tuple[str, ...] = ()
    # The caller's choices, which select the run's policy.
    cwd: str = ""
    profile: str | None = None
    agent: str | None = None
    is_workspace: bool = False
    # The grants that the run had for once, or for its session.
    granted: tuple[Grant, ...] = ()
    # False when the journal serves only the log.
    saves: bool = True


class JournalOrders(Struct, frozen=True):
    """What a warden needs to write a run's record."""

    folder: str
    header: Header
    # How many bytes of content it may keep.
    room: int
    # The values to mask.
    secrets: tuple[str, ...]


class Summary(Struct, frozen=True, kw_only=True):
    # The times of the first change, and of the run's end or the last look at its files, in nanoseconds.
    first: int
    last: int
    # How many paths were added, changed, moved and removed, outside git's folders; and how many in them.
    counts: dict[str, int] = {}
    # The first of those outside, each as what happened, the path, and where it moved to.
    paths: list[tuple[str, str, str]] = []
    # Whether it changed what git's index stages.
    stages: bool = False
    # True for an undo that did not finish.
    interrupted: bool = False
    # The bytes on the disk: of the whole record, and of its build output.
    size: int = 0
    output_size: int = 0


class Record(Struct, frozen=True):
    """One run's folder. The run makes it at its first change."""

    folder: str

    @property
    def run(self) -> str:
        return os.path.basename(self.folder)

    @property
    def project_folder(self) -> str:
        return os.path.dirname(self.folder)

    def header(self) -> Header | None:
        return self._read_json("header", Header)

    def summary(self) -> Summary | None:
        return self._read_json("summary", Summary)

    def write_json(self, name: str, value: Struct) -> None:
        with open(f"{self.folder}/{name}.new", "w") as file:
            file.write(json.dumps(value, default=msgspec.structs.asdict))
        os.rename(f"{self.folder}/{name}.new", f"{self.folder}/{name}")

    def _read_json(self, name: str, shape: type[T]) -> T | None:
        try:
            return msgspec.convert(json.loads(self.read(name)), shape)
        except (ValueError, msgspec.ValidationError):
            return None

    def read(self, name: str, start: int = 0) -> bytes:
        """Nothing if there is no such file."""
        try:
            with open(f"{self.folder}/{name}", "rb") as file:
                file.seek(start)
                return file.read()
        except FileNotFoundError:
            return b""

    def append(self, name: str, data: bytes) -> None:
        """Adds all of the data, or none."""
        with closed_after(os.open(f"{self.folder}/{name}", os.O_WRONLY | os.O_CREAT, 0o600)) as descriptor:
            write_at(descriptor, data, os.fstat(descriptor).st_size)

    def lines(self, name: str) -> Iterator[Line]:
        """The lines of `journal` or `ends`, without the changes that failed."""
        try:
            yield from (line for line, failed, _ in lines.parse(self.read(name)) if not failed)
        except Refusal as error:
            raise Refusal(f"{error}. To go on without that run, remove {self.folder}") from None

    def path_of(self, saved: Saved) -> str:
        name = "pack" if saved.form == "pack" else f"{saved.form}-{saved.place}"
        return f"{self.folder}/{saved.shelf}/{name}"

    def content(self, saved: Saved) -> bytes | None:
        """None if it is no longer kept."""
        try:
            with open(self.path_of(saved), "rb") as file:
                file.seek(saved.place if saved.form == "pack" else 0)
                data = file.read(saved.size)
        except OSError:
            return None
        return data if len(data) == saved.size else None

    def has(self, saved: Saved) -> bool:
        return os.path.exists(self.path_of(saved))

    def sibling(self, run: str) -> "Record":
        return Record(f"{self.project_folder}/{run}")

    def remove(self) -> None:
        # Without its header it is no record, whatever is left of it.
        with suppress(FileNotFoundError):
            os.unlink(self.folder + "/header")
        shutil.rmtree(self.folder, ignore_errors=True)


def root_of(state_folder: str) -> str:
    return f"{os.path.realpath(state_folder)}/undo/{VERSION}"


def project_folder(root: str, project: str) -> str:
    return f"{root}/{name_for(project)}"


def records(folder: str) -> list[Record]:
    """Those of one project."""
    return [Record(path) for path in _listing(folder) if not path.endswith("/lock")]


def all_records(root: str) -> list[Record]:
    return [record for folder in _listing(root) for record in records(folder)]


def _listing(folder: str) -> list[str]:
    try:
        return [f"{folder}/{name}" for name in os.listdir(folder)]
    except (FileNotFoundError, NotADirectoryError):
        return []


def open_lock(folder: str) -> int:
    return os.open(folder + "/lock", os.O_RDONLY | os.O_CREAT, 0o600)


@contextmanager
def locked(folder: str) -> Iterator[None]:
    """While this is held, no run of the project is in the middle of a change."""
    lock = open_lock(folder)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    finally:
        fcntl.flock(lock, fcntl.LOCK_UN)
        os.close(lock)


def write_at(descriptor: int, data: bytes, end: int) -> None:
    """Appends all of the data to a file of that length, or none of it."""
    try:
        done = os.pwrite(descriptor, data, end)
        while done < len(data):
            done += os.pwrite(descriptor, data[done:], end + done)
    except OSError:
        os.ftruncate(descriptor, end)
        raise
