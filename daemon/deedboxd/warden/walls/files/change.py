"""One change to a file, as the warden is about to make it, and who must hear of it first."""

import os
from collections.abc import Callable
from typing import Any, Literal, Protocol, TypeVar

from msgspec import Struct

from deedboxd.policy.deeds import Judgement
from deedboxd.policy.files import FilePolicy
from deedboxd.warden.record.lineage import Process

T = TypeVar("T")

# create: a new name of any type. write: an existing file is opened for writing, truncated or replaced whole.
# alter: its mode, owner, times or xattrs. exchange: a rename that swaps both names.
ChangeKind = Literal["create", "write", "alter", "delete", "rename", "exchange"]


class Change(Struct, frozen=True):
    kind: ChangeKind
    process: Process
    judgement: Judgement
    # Absolute and free of symlinks.
    path: str
    # What is at the path now, without following a link. None for a create.
    found: os.stat_result | None
    # False in the session's own folders and the project's caches. Else the path is the same on the host.
    on_host: bool
    # For a rename: the new name, and what is there now.
    destination: str | None = None
    replaced: os.stat_result | None = None
    # For a create that is a hard link: the file's other name.
    linked_to: str | None = None


class Journal(Protocol):
    """No change is made unless the journal has taken it. Any of a run's threads may call it."""

    def is_slow(self, change: Change) -> bool:
        """Whether `prepare` must come first."""

    def prepare(self, change: Change, call: int) -> None:
        """Makes a large copy, or asks a person, while no lock is held. An OSError fails the call."""

    def before(self, change: Change) -> None:
        """Logs the change, and saves what it would lose. An OSError fails the call, unmade."""

    def made(self, change: Change) -> None:
        """The kernel has made the change. Either this or `failed` follows each `before`, on its thread."""

    def failed(self, change: Change) -> None:
        """The kernel refused the change."""


def journaled(journal: Journal, change: Change, work: Callable[..., T], *args: Any) -> T:
    """Makes a change, unless the journal cannot take it."""
    journal.before(change)
    try:
        result = work(*args)
    except BaseException:
        journal.failed(change)
        raise
    journal.made(change)
    return result


class ToolWork(Protocol):
    """The tripwire that knows tools' ordinary work. The wall trusts it with the agents' rules alone."""

    def files_for(self, process: Process) -> FilePolicy:
        """The policy with every entry and guard, less the agents' rules on the process's ordinary work."""

    def note(self, change: Change) -> None:
        """Hears of each change once it is made."""


class LockWatch(Protocol):
    """The tripwire on lock files. It can only refuse more than the wall does."""

    def refusal(self, change: Change) -> Judgement | None:
        """Why the change must not be made, if it would take away a lock that is in use."""

    def made(self, change: Change) -> None:
        """Hears of each change once it is made."""

    def settle(self, is_empty: Callable[[], bool]) -> None:
        """Hears that the command has ended."""
