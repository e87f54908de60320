"""Follows one journal as it grows: hands its lines to the log, and notes what the run leaves at each path.

A path is looked at soon after its change, and again for as long as the file is open for writing. Whatever
differs from that later was not the run's doing.
"""

import fcntl
import json
import os
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress

import msgspec
from msgspec.structs import replace

from deedboxd.host.undo import looking, store
from deedboxd.host.undo.looking import Place
from deedboxd.host.undo.store import Header, Record, Summary
from deedboxd.policy.deeds import Deed, Kind
from deedboxd.policy.git_index import MAX_INDEX_BYTES, staged_digest
from deedboxd.policy.output_names import is_build_output, is_git_index
from deedboxd.policy.undo import lines
from deedboxd.policy.undo.effects import Effect, counted, effects, listed
from deedboxd.policy.undo.lines import Actor, Closed, Entry, Identity, Seen, State
from deedboxd.policy.undo.replay import Node, Replay

MAX_LISTED_PATHS = 200
# How long a run may have gone on writing after its last sign of life, if its warden was killed.
_UNSEEN_NANOSECONDS = 2 * 10**9
_DEED_KINDS: dict[str, Kind] = {"delete": "delete", "rename": "rename", "exchange": "rename"}


class Follower:
    """Any thread may call it."""

    def __init__(
        self, record: Record, header: Header, log: Callable[[list[Deed]], None], *, has_lock: bool = False
    ) -> None:
        self.record, self.header, self._log, self._has_lock = record, header, log, has_lock
        self.replay = Replay()
        # The files that there was no room for.
        self.unsaved: set[Identity] = set()
        self.turn = threading.RLock()
        self._offset = self._first = self._last = 0
        self._actors: list[Deed] = []
        self._tools: set[int] = set()
        self._unlogged: list[Entry] = []
        self._closed = False
        # The paths that hold one of the run's secrets, as the warden masked them.
        self._masked: dict[str, str] = {}

    @property
    def has_changes(self) -> bool:
        return bool(self._first)

    def catch_up(self) -> None:
        """Logs the lines that are new."""
        with self.turn:
            if not os.path.exists(self.record.folder + "/journal"):
                return
            with self._project_lock():
                data = self._read()
            self._take(data)
            self._log_entries()

    def settle(self, *, may_be_open: bool, in_haste: bool = False) -> None:
        """Catches up, and looks at the paths that have changed since the last look.

        In haste, new build output is left for the next look: nobody edits that, and there may be a lot.
        """
        with self.turn:
            self.catch_up()
            if not self.replay.unsettled:
                return
            with self._project_lock():
                self._take(self._read())
                nodes, project = list(self.replay.unsettled), self.header.project
                if in_haste:
                    nodes = [node for node in nodes if not _is_new_output(node, project)]
                self._look(nodes, may_be_open, None)
            self._log_entries()

    def end(self) -> None:
        """Until now the run may have written to a file that was moved away while it had it open."""
        with self.turn:
            self._last = max(self._last, time.time_ns())

    def settle_abandoned(self) -> None:
        """For a record that a killed daemon left. A file that is younger than the record is not the run's."""
        self.catch_up()
        for line in self.record.lines("ends"):
            node = self.replay.find(line.path) if isinstance(line, Seen) else None
            if node and isinstance(line, Seen) and line.time >= node.changed_at:
                self.replay.settle(node, line)
        written = [f"{self.record.folder}/{name}" for name in ("journal", "ends")]
        ended = max((os.stat(path).st_mtime_ns for path in written if os.path.exists(path)), default=0)
        if self.replay.unsettled:
            ended += 0 if self._closed else _UNSEEN_NANOSECONDS
            self._look(list(self.replay.unsettled), False, ended)

    def effects(self) -> list[Effect]:
        """What the run has changed so far. An index that git only refreshed is left out."""
        with self.turn:
            return [effect for effect in effects(self.replay.changed()) if not self._only_refreshes(effect)]

    def is_by_git(self, node: Node) -> bool:
        return self._actors[node.changed_by].chain[-1:] == ("git",)

    def is_by_tool(self, node: Node) -> bool:
        return node.changed_by in self._tools

    def summary(self, found: list[Effect]) -> Summary:
        counts, masked = counted(found), self._masked
        paths = [
            (kind, masked.get(path, path), masked.get(moved_to, moved_to))
            for kind, path, moved_to in listed(found, self.header.project, MAX_LISTED_PATHS)
        ]
        stages = any(is_git_index(effect.path) for effect in found)
        return Summary(first=self._first, last=self._last, counts=counts, paths=paths, stages=stages)

    def _project_lock(self) -> AbstractContextManager[None]:
        needed = self.header.saves and not self._has_lock
        return store.locked(self.record.project_folder) if needed else nullcontext()

    def _read(self) -> list[tuple[lines.Line, bool, int]]:
        new = list(lines.parse(self.record.read("journal", self._offset)))
        if new and isinstance(new[-1][0], Entry) and self.header.saves and not has_writer(self.record):
            start = self._offset + (new[-2][2] if len(new) > 1 else 0)
            if not _took_effect(new[-1][0]):
                with open(self.record.folder + "/journal", "r+b") as journal:
                    os.pwrite(journal.fileno(), lines.FAILED, start + lines.STATE_OFFSET)
                new[-1] = new[-1][0], True, new[-1][2]
        return new

    def _take(self, new: list[tuple[lines.Line, bool, int]]) -> None:
        run, saves = self.record.run, self.header.saves
        for line, failed, _ in new:
            if isinstance(line, Entry):
                self._unlogged.append(line)
                self._first, self._last = self._first or line.time, line.time
                if line.shown:
                    for real, shown in zip((line.path, line.destination), line.shown, strict=True):
                        self._masked[os.fsdecode(real)] = os.fsdecode(shown)
                if saves and not failed:
                    self.replay.apply(run, line)
                    if line.unsaved and line.victim:
                        self.unsaved.add(line.victim.identity)
            elif isinstance(line, Actor):
                if line.is_tool:
                    self._tools.add(len(self._actors))
                self._actors.append(msgspec.convert(json.loads(line.deed), Deed))
            self._closed = isinstance(line, Closed)
        self._offset += new[-1][2] if new else 0

    def _log_entries(self) -> None:
        entries, self._unlogged = self._unlogged, []
        if entries and self._actors:
            self._log([deed_of(entry, self._actors[entry.actor]) for entry in entries])

    def _look(self, nodes: list[Node], may_be_open: bool, ended: int | None) -> None:
        self._last = now = max(self._last + 1, ended or time.time_ns())
        seen = []
        for node in nodes:
            path = node.path
            try:
                line = _see(node, path, now, may_be_open) if path else None
            except OSError:  # the run has locked the folder, so its end stays unknown
                continue
            if line and line.state and ended and line.state.is_file and _is_younger(line.state, ended):
                line = replace(line, state=None, staged=b"")
            if line and (not node.end or (node.end.state, node.end.is_open) != (line.state, line.is_open)):
                seen.append(lines.frame(line))
                self.replay.settle(node, line)
        # Without room for them the ends stay unknown, and an undo still keeps all that it displaces.
        with suppress(OSError):
            self.record.append("ends", b"".join(seen))

    def _only_refreshes(self, effect: Effect) -> bool:
        if effect.kind != "changed" or not is_git_index(effect.path):
            return False
        file, end = effect.old and effect.old.file, effect.new and effect.new.end
        kept = file and (file.copy or file.link)
        before = kept and self.record.content(kept.saved)
        return bool(before and end and end.staged == staged_digest(before))


def _is_new_output(node: Node, project: str) -> bool:
    is_in_place = node.parent is node.first_parent and node.name == node.first_name
    return node.made and is_in_place and is_build_output(node.origin, project)


def _is_younger(state: State, moment: int) -> bool:
    return min(state.modified, state.changed) > moment


def _see(node: Node, path: str, now: int, may_be_open: bool) -> Seen:
    line = Seen(now, os.fsencode(path), None)
    try:
        with Place(path) as place:
            state = place.look()
            if state and state.is_file and may_be_open:
                line.is_open = place.may_be_written()
                state = place.look()  # it may have been written to and closed since the first look
            line.state = place.with_xattrs(state) if state and node.file and node.file.altered else state
    except OSError as error:
        if not looking.is_absence(error):
            raise
    if line.state and is_git_index(path):
        line.staged = staged_now(path)
    return line


def staged_now(index: str) -> bytes:
    content = looking.read(index, MAX_INDEX_BYTES)
    return b"" if content is None else staged_digest(content)


def has_writer(record: Record) -> bool:
    try:
        with open(record.folder + "/journal", "rb") as journal:
            fcntl.flock(journal, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def _took_effect(entry: Entry) -> bool:
    """For the last line of a writer that was killed, which may have come no further than the line."""
    try:
        now = looking.look(os.fsdecode(entry.destination if "link" in entry.kind else entry.path))
    except OSError:
        return True
    if entry.kind in ("create", "link", "relink"):
        return now is not None
    still_there = now and entry.found and now.identity == entry.found.identity
    return entry.kind in ("write", "alter") or not still_there


def deed_of(entry: Entry, actor: Deed) -> Deed:
    target, destination = entry.shown or (entry.path, entry.destination)
    if entry.kind == "link":
        target, destination = destination, b""
    return replace(
        actor,
        time=entry.time / 1e9,
        kind=_DEED_KINDS.get(entry.kind, "write"),
        target=os.fsdecode(target),
        destination=os.fsdecode(destination) if destination else None,
    )
