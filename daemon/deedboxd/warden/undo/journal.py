"""A run's journal, as the file wall sees it: one line on disk is both the deed and the way back.

It trusts the wall to announce each change, with its real path. It guarantees that a change on the host is
written down, with its process and with secrets masked, before it is made. Content that cannot be saved is
lost only if it is build output, if a run made it, or if a person agrees. Otherwise the change fails.
"""

import errno
import json
import os
import stat
import threading
import time
from concurrent.futures import Future

import msgspec

from deedboxd.host.undo.made import MadeByRuns
from deedboxd.host.undo.recording import CannotSave, Recording
from deedboxd.host.undo.store import JournalOrders, Record
from deedboxd.policy.decide import deed_from
from deedboxd.policy.deeds import ALLOW, Judgement
from deedboxd.policy.deeds import Kind as DeedKind
from deedboxd.policy.masking import Masker
from deedboxd.policy.output_names import is_build_output
from deedboxd.policy.undo.lines import Actor, Kind
from deedboxd.protocol import Journalled, Link
from deedboxd.warden.record.lineage import Process
from deedboxd.warden.record.recorder import BRIEF_ARGV, Recorder
from deedboxd.warden.walls.files.change import Change

_DEED_KINDS: dict[str, DeedKind] = {"delete": "delete", "rename": "rename", "exchange": "rename"}
_RULE = "undo cannot keep what this would destroy"
_MAKE_ROOM = "Free some space, as with: deedbox undo --forget"
# How often the daemon looks at what a busy run has left, and at files that stay open.
_SETTLE_SECONDS = 2
_MAX_ACTORS = 4096


class RunJournal:
    """With no orders, as in a throwaway view, changes are only sent to the daemon as deeds."""

    def __init__(self, orders: JournalOrders | None, recorder: Recorder, link: Link) -> None:
        self._orders, self._recorder, self._link = orders, recorder, link
        self._masker = Masker(orders.secrets if orders else ())
        self._saves = bool(orders and orders.header.saves)
        self._starting = threading.Lock()
        self._recording: Recording | None = None
        # By the Process object's id, since hashing a long argv at each change would be slow.
        self._actors: dict[tuple[int, Judgement], tuple[Process, int]] = {}
        self._thread = threading.local()
        self._made_earlier = orders and MadeByRuns(os.path.dirname(orders.folder), orders.header.project)
        self._told_length = self._settled_length = 0
        self._settled_at = time.monotonic()

    def is_slow(self, change: Change) -> bool:
        if not (self._saves and change.on_host) or change.kind == "alter":
            return False
        victim = change.replaced if change.kind == "rename" else change.found
        if not victim or not stat.S_ISREG(victim.st_mode):
            return False
        if getattr(self._thread, "prepared", None) == change.path:
            return False
        return self._opened(change).needs_time(*_victim_of(change), victim.st_size)

    def prepare(self, change: Change, call: int) -> None:
        self._thread.prepared = change.path
        try:
            self._opened(change).save_ahead(*_victim_of(change))
        except CannotSave as failure:
            self._give_up(change, failure, call)

    def before(self, change: Change) -> None:
        self._thread.recording = None
        if not self._orders or not change.on_host:
            # The session's own folders and the caches are logged only where a rule has spoken.
            if change.on_host or change.judgement != ALLOW:
                self._record(change, change.judgement)
            return
        recording = self._opened(change)
        kind: Kind = "link" if change.linked_to else change.kind
        path, destination = (
            change.linked_to or change.path,
            change.path if change.linked_to else change.destination or "",
        )
        announced = (self._actor(recording, change), kind, path, destination, self._shown(path, destination))
        # Opening a FIFO or a device changes no file, and may wait.
        is_special = (
            kind == "write"
            and change.found
            and not stat.S_ISREG(change.found.st_mode)
            and not stat.S_ISLNK(change.found.st_mode)
        )
        if is_special or not self._saves:
            recording.note(*announced)
            return
        while not self._thread.recording:
            try:
                recording.before(*announced)
                self._thread.recording = recording
            except CannotSave as failure:
                self._give_up(change, failure, None)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EROFS):
                    self._refuse_unlogged(change, error)
                raise

    def made(self, change: Change) -> None:
        if self._thread.recording:
            self._thread.recording.made()

    def failed(self, change: Change) -> None:
        if self._thread.recording:
            self._thread.recording.failed()

    def tick(self, now: float) -> None:
        """Tells the daemon to read on. It looks at the files when the run pauses, and every few seconds."""
        if not self._recording:
            return
        length = self._recording.length
        pauses = length == self._told_length != self._settled_length
        settles = pauses or now - self._settled_at > _SETTLE_SECONDS
        if settles:
            self._settled_length, self._settled_at = length, now
        if settles or length != self._told_length:
            self._told_length = length
            self._link.send(Journalled(self._recorder.run, settles))

    def close(self) -> None:
        if self._recording:
            self._recording.close()

    def _opened(self, change: Change) -> Recording:
        """Nothing is written until the run's first change."""
        if not self._recording:
            assert self._orders
            with self._starting:
                try:
                    orders = self._orders
                    self._recording = self._recording or Recording(
                        Record(orders.folder), orders.header, orders.room
                    )
                except OSError as error:
                    self._refuse_unlogged(change, error)
                    raise
        return self._recording

    def _actor(self, recording: Recording, change: Change) -> int:
        process, key = change.process, (id(change.process), change.judgement)
        known = self._actors.get(key)
        if not known:
            who = {
                "argv": process.argv[:BRIEF_ARGV],
                "pid": process.pid,
                "ppid": process.ppid,
                "chain": process.chain,
            }
            deed = deed_from(change.judgement, self._recorder.verdict, kind="write", target="", **who)
            if len(self._actors) >= _MAX_ACTORS:
                self._actors.clear()
            text = json.dumps(self._masker.deed(deed), default=msgspec.to_builtins)
            is_tool = process.role in ("tool", "runner") or process.program == "git"
            known = self._actors[key] = process, recording.add_actor(Actor(text.encode(), is_tool))
        return known[1]

    def _shown(self, path: str, destination: str) -> tuple[bytes, bytes] | None:
        """A new daemon would not know the run's secrets, so a path that holds one is masked here."""
        for secret in self._masker.known:
            if secret in path or secret in destination:
                return os.fsencode(self._masker.text(path)), os.fsencode(self._masker.text(destination))
        return None

    def _record(self, change: Change, judgement: Judgement) -> None:
        kind = _DEED_KINDS.get(change.kind, "write")
        self._recorder.record(change.process, kind, change.path, judgement, destination=change.destination)

    def _refuse_unlogged(self, change: Change, error: OSError) -> None:
        note = f"its journal cannot be written: {error.strerror}. {_MAKE_ROOM}"
        self._record(change, Judgement("deny", "no change is made unlogged", note=note))

    def _give_up(self, change: Change, failure: CannotSave, call: int | None) -> None:
        """Returns if the content may be lost, and raises if not. Only a call that can wait is asked about."""
        assert self._orders and self._recording and self._made_earlier
        is_output = is_build_output(failure.filename, self._orders.header.project)
        if not is_output and not self._made_earlier.how(failure.filename, failure.state):
            judgement = Judgement("deny" if call is None else "ask", _RULE, note=self._explain(failure))
            answer: Future[Judgement] = Future()
            kind = _DEED_KINDS.get(change.kind, "write")
            self._recorder.settle(change.process, kind, failure.filename, judgement, answer.set_result, call)
            if answer.result().action == "deny":
                self._record(change, Judgement("deny", _RULE, note=judgement.note))
                raise OSError(failure.errno, failure.strerror, failure.filename)
        self._recording.expendable.add(failure.state.identity)

    def _explain(self, failure: CannotSave) -> str:
        assert self._orders
        if failure.errno == errno.EDQUOT:
            limit = f"one run may replace or remove {self._orders.room >> 20:,} MiB"
            return (
                f"{limit}. Raise undo.max_megabytes in daemon.toml, or agree to the loss in: deedbox approve"
            )
        if failure.errno == errno.ENOSPC:
            return f"the disk is too full for a copy. {_MAKE_ROOM}"
        return f"it cannot be copied ({failure.strerror}). Change it outside the sandbox"


def _victim_of(change: Change) -> tuple[str, bool]:
    """The path whose content is at stake, and whether its name is removed."""
    return change.destination or change.path, change.kind != "write"
