"""One try at one change to a file: it asks the policy, enforces the answer, and makes the change.

`finding` gives an attempt its places, and `opening` and `changing` know each kind of call. All of them go
the same way: fail as the kernel would where the change is impossible, have `judge` ask the policy about the
place's path, have `require_permitted` stop what it forbids, and have `make` tell the journal and make the
call on the place's descriptor. No call of the caller's is ever let through, so there is nothing to race.

Whatever stops an attempt is raised. `FileWall` catches it, with the lock released:

| Raised | Meaning | What follows |
|---|---|---|
| `Again` | It needs the lock exclusively, or must wait | A new attempt, which looks at everything afresh |
| `FinishOutsideLock` | The rest may block | That work, which answers the call |
| `Denied` | The policy says no, or asks | The call fails, or waits for a person |
| `OSError` | The kernel would have failed the call | The call fails with that errno |
| `Refusal` | A guard cannot tell | The call fails, and the cause is logged |
"""

import errno
import os
import stat
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from msgspec import Struct

from deedboxd.policy.decide import unless_asked
from deedboxd.policy.deeds import ALLOW, Judgement, Kind
from deedboxd.warden.walls.calls.call_context import CallContext
from deedboxd.warden.walls.calls.listener import Call
from deedboxd.warden.walls.calls.lookup import Lookup, Place
from deedboxd.warden.walls.files.change import Change, ChangeKind, Journal, LockWatch, ToolWork, journaled
from deedboxd.warden.walls.files.drafts import Deliver, Drafts
from deedboxd.warden.walls.files.lazy_mounts import LazyMounts
from deedboxd.warden.walls.files.mount_table import MountTable

T = TypeVar("T")


class Again(Exception):
    """The attempt must be made afresh: with the exclusive lock, on its own thread, or after `first`."""

    def __init__(
        self, exclusive: bool = False, on_own_thread: bool = False, first: Callable[[], None] | None = None
    ) -> None:
        self.exclusive, self.on_own_thread, self.first = exclusive, on_own_thread, first


class FinishOutsideLock(Exception):
    """What remains may wait for git or another process. It is done without the lock, and answers."""

    def __init__(self, work: Callable[[], object]) -> None:
        self.work = work


class Denied(Exception):
    """The policy refuses the change, or wants a person asked. `to` is a rename's new name."""

    def __init__(self, kind: Kind, path: str, judgement: Judgement, to: str | None = None) -> None:
        self.kind, self.path, self.judgement, self.to = kind, path, judgement, to


class Manner(Struct, frozen=True):
    """How an attempt is being made."""

    # Whether it holds the ChangeLock exclusively, and whether it has a thread of its own.
    exclusive: bool
    on_own_thread: bool = False
    # What a person has said, by the path that was asked about.
    answers: tuple[tuple[str, Judgement], ...] = ()


class Parts(Struct, frozen=True):
    """What the attempts of one run share."""

    context: CallContext
    journal: Journal
    mounts: MountTable
    lazy: LazyMounts
    tools: ToolWork
    locks: LockWatch


class Attempt:
    def __init__(self, parts: Parts, call: Call, lookup: Lookup, manner: Manner) -> None:
        self._parts, self._manner, self._is_answered = parts, manner, False
        self.context, self.mounts, self.lazy = parts.context, parts.mounts, parts.lazy
        self.call, self.lookup = call, lookup
        self.process = parts.context.lineage.of(call.pid)
        self.files = parts.tools.files_for(self.process)

    # Judging

    def judge(self, kind: Kind, place: Place, is_link: bool = False) -> Judgement:
        """A symlink on the way to a guarded path is guarded itself."""
        if is_link and (judgement := self.files.judge_link(place.path)) is not ALLOW:
            return judgement
        judgement = self.files.judge("delete" if kind == "delete" else "write", place.path)
        return judgement if judgement.action == "deny" else self.masked(place) or judgement

    def masked(self, place: Place) -> Judgement | None:
        """The refusal to change a masked .env file."""
        masks = self.context.masks
        if not stat.S_ISREG(place.mode) or not masks.covers(place.path):
            return None
        return masks.refusal(place.path, self.context.is_git(self.process))

    def is_no_file(self, place: Place) -> bool:
        """A pipe, a device, a memfd or a process's entry in /proc holds nothing of the user's."""
        path = place.path
        if place.unlinked and place.found and not place.found.st_nlink:
            return not self.files.is_unreadable(path)
        if path.startswith("/proc/") and path[6].isdigit():
            self.lookup.require_own_process(path)
            return True
        is_device = stat.S_ISCHR(place.mode) or stat.S_ISBLK(place.mode)
        return not path.startswith("/") or (is_device and path.startswith("/dev/"))

    def require_permitted(
        self, kind: Kind, path: str, judgement: Judgement, to: str | None = None
    ) -> Judgement:
        """Returns a judgement that permits the change, or else raises."""
        if judgement is ALLOW:
            return judgement
        judgement = unless_asked(judgement, self.context.launch.verdict)
        if judgement.action == "ask":
            judgement = dict(self._manner.answers).get(path, judgement)
        if judgement.action in ("ask", "deny"):
            raise Denied(kind, path, judgement, to)
        return judgement

    def require_no_rule(self, path: str) -> Judgement:
        """Raises if an agent's rule keeps this process from changing the path."""
        return self.require_permitted("write", path, self.files.ruling("write", path) or ALLOW)

    def require_exclusive_lock(self) -> None:
        """Goes on only if no other change, in any session, is being made."""
        if not self._manner.exclusive:
            raise Again(exclusive=True)

    def require_caller(self) -> None:
        """Had the caller died, its number might since have led to another process's folders."""
        if not self.context.listener.is_waiting(self.call.id):
            raise OSError(errno.ESRCH, "the caller has gone")

    # Making

    def change(self, kind: ChangeKind, place: Place, judgement: Judgement) -> Change:
        """Describes a change at one place. Raises unless the judgement permits it."""
        judgement = self.require_permitted("delete" if kind == "delete" else "write", place.path, judgement)
        return Change(
            kind, self.process, judgement, place.path, place.found, self.mounts.is_on_host(place.path)
        )

    def make(self, change: Change, work: Callable[..., T], *args: Any) -> T:
        """Makes a permitted change by calling `work`, and tells all who must know of it."""
        parts = self._parts
        in_use = parts.locks.refusal(change)
        if in_use:
            kind: Kind = "rename" if change.destination else "delete" if change.kind == "delete" else "write"
            raise Denied(kind, change.path, in_use, change.destination)
        if parts.journal.is_slow(change):
            raise Again(on_own_thread=True, first=partial(parts.journal.prepare, change, self.call.id))
        self.require_caller()
        result = journaled(parts.journal, change, work, *args)
        parts.tools.note(change)
        parts.locks.made(change)
        if change.kind in ("create", "write", "rename"):
            self.context.masks.note_written(change.destination or change.path, change.process)
        made = self.context.made
        if change.kind == "create":
            made.add(change.path)
        elif change.kind == "delete":
            made.removed(change.path)
        elif change.destination:
            made.moved(change.path, change.destination, change.replaced is not None)
        return result

    def provide(self, place: Place, kind: int) -> bool:
        """Makes a granted path or a cache that was absent at launch. False if this is none."""
        if not self.lazy.wants(place.path, kind):
            return False
        self.require_exclusive_lock()
        change = Change("create", self.process, self.require_no_rule(place.path), place.path, None, True)
        self.make(change, self.lazy.provide, place.path, kind)
        return True

    # Answering

    def give(self, file: int, flags: int) -> None:
        """Answers an open with this descriptor, and closes the warden's own."""
        try:
            self.context.listener.give_file(self.call, file, flags)
            self._is_answered = True
        finally:
            os.close(file)

    def hand_out(
        self, drafts: Drafts, flags: int, content: bytes, deliver: Deliver, ends_at_fstat: bool = False
    ) -> None:
        """Answers an open with a draft in place of the file."""
        git = self.process.pid if self.context.is_git(self.process) else None
        drafts.hand_out(self.call, flags, content, deliver, git, ends_at_fstat)
        self._is_answered = True

    def answer(self) -> None:
        """Tells the caller that its call succeeded."""
        if not self._is_answered:
            self.context.listener.finish(self.call, 0)
