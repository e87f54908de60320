"""One change to a file, as the warden is about to make it, and who must hear of it first."""

import os
from typing import Literal, NamedTuple, Protocol

from deedboxd.policy.judgement import Judgement
from deedboxd.warden.walls.calls.lineage import Process


class Change(NamedTuple):
    # create: a new name of any type. write: an existing file is opened for writing, or truncated.
    # alter: its mode, owner, times or xattrs. exchange: a rename that swaps both names.
    kind: Literal["create", "write", "alter", "delete", "rename", "exchange"]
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


class Journal(Protocol):
    """No change is made unless the journal has taken it. Any of a run's threads may call it."""

    def is_slow(self, change: Change) -> bool:
        """Whether `before` may take long, so that other calls should not wait behind it."""

    def before(self, change: Change) -> None:
        """Logs the change, and saves what it would lose. An OSError fails the call, unmade."""

    def failed(self, change: Change) -> None:
        """The kernel refused the change that `before` was last told of on this thread."""
