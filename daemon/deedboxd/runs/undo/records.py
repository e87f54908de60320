"""The daemon's hold on the store: it follows each live run's journal, closes records, and has them tidied.

A record that a killed daemon left open is closed at the next start, and its last changes reach the log then.
"""

import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from deedboxd.config.daemon_settings import UndoSettings
from deedboxd.errors import Refusal
from deedboxd.host.undo import store
from deedboxd.host.undo.made import How, MadeByRuns
from deedboxd.host.undo.store import Header, JournalOrders, Record, Summary
from deedboxd.log.reader import Selection
from deedboxd.log.store import Log
from deedboxd.policy.context import Project
from deedboxd.policy.deeds import Deed
from deedboxd.policy.output_names import is_build_output, is_in_git
from deedboxd.policy.undo.effects import Effect
from deedboxd.policy.undo.lines import State
from deedboxd.runs.undo import tidying
from deedboxd.runs.undo.following import Follower, has_writer
from deedboxd.runs.undo.history import History
from deedboxd.runs.undo.lost_work import LostWork

_TIDY_SECONDS = 3600
# The store is tidied at once when it has grown by this share of its limit.
_TIDY_SHARE = 32
# A killed daemon's wardens end their runs by themselves, which takes a moment.
_WARDEN_SECONDS = 12


class LiveRun:
    """One run's journal, from its launch until its last process is gone."""

    def __init__(
        self,
        orders: JournalOrders,
        project: Project,
        log: Callable[[list[Deed]], None],
        end: Callable[[], None],
    ) -> None:
        """`end` kills what is left of the run."""
        self.follower = Follower(Record(orders.folder), orders.header, log)
        self.project, self.end = project, end
        # When the command itself ended, on the monotonic clock.
        self.exited = 0.0
        # Set when its last process is gone, and when its record is closed.
        self.emptied, self.released = threading.Event(), threading.Event()
        # Whether another run of the project was live at the same time. It may hold this one's files open.
        self.had_company = False

    def exit(self, may_have_jobs: bool) -> str | None:
        """Notes what the command left. Returns the line about destroyed work, if there was any."""
        follower = self.follower
        follower.settle(may_be_open=may_have_jobs or self.had_company, in_haste=True)
        self.exited = time.monotonic()
        with follower.turn:
            if not any(node.file and node.file.before.is_file for node in follower.replay.touched):
                return None
            return LostWork(follower, self.project).line()


class Records:
    def __init__(self, state_folder: str, settings: Callable[[], UndoSettings], log: Log) -> None:
        self.state_folder = state_folder
        self.root = store.root_of(state_folder)
        self._settings, self._log = settings, log
        self.live: dict[str, LiveRun] = {}
        # Held by an undo, and by whatever removes a record.
        self.turn = threading.RLock()
        self._untidy_bytes = 0
        self._tidy_now = threading.Event()
        deadline = time.monotonic() + _WARDEN_SECONDS
        for record in store.all_records(self.root):
            try:
                self._recover(record, deadline)
            except (Refusal, OSError) as error:
                logging.error("cannot close the record of run %s: %s", record.run, error)
        threading.Thread(target=self._keep_tidy, name="tidy-undo", daemon=True).start()

    def orders(self, header: Header, secrets: tuple[str, ...]) -> JournalOrders:
        settings = self._settings()
        folder = f"{store.project_folder(self.root, header.project)}/{header.run}"
        header = replace(header, saves=header.saves and settings.enabled)
        return JournalOrders(folder, header, settings.max_megabytes << 20, secrets)

    def follow(self, run: LiveRun) -> None:
        for other in list(self.live.values()):
            if other.project.root == run.project.root:
                other.had_company = run.had_company = True
        self.live[run.follower.record.run] = run

    def release(self, run: LiveRun, is_logged: Callable[[], bool]) -> None:
        """Closes the record. One whose lines did not all reach the log stays open, to be recovered."""
        run.emptied.set()
        try:
            run.follower.settle(may_be_open=run.had_company)
            run.follower.end()
            if is_logged():
                self.close(run.follower, keeps_idle=run.had_company)
        finally:
            self.live.pop(run.follower.record.run, None)
            run.released.set()

    def close(self, follower: Follower, *, keeps_idle: bool, interrupted: bool = False) -> None:
        """A run with no net effect is only worth keeping if it may have come between another's changes."""
        record = follower.record
        if not os.path.exists(record.folder):
            return
        found = follower.effects()
        if not follower.header.saves or not follower.has_changes or not (found or keeps_idle):
            record.remove()
            return
        _note_made(follower, found)
        summary = tidying.measured(record, replace(follower.summary(found), interrupted=interrupted))
        record.write_json("summary", summary)
        self._untidy_bytes += summary.size
        if self._untidy_bytes > (self._settings().max_megabytes << 20) // _TIDY_SHARE:
            self._tidy_now.set()

    def history(self, folder: str) -> History:
        """Refuses if a record cannot be closed, since an undo would then take an older run for the last."""
        with self.turn:
            for record in store.records(folder):
                self._recover(record, time.monotonic())
            return History(folder, self.summary_so_far)

    def forget(self, folder: str) -> tuple[int, int]:
        """Removes a project's closed records. Returns how many had changes, and their bytes."""
        with self.turn:
            summaries = [(record, record.summary()) for record in store.records(folder)]
            closed = [(record, summary) for record, summary in summaries if summary]
            for record, _ in closed:
                record.remove()
        return sum(bool(summary.counts) for _, summary in closed), sum(summary.size for _, summary in closed)

    def summary_of(self, project: str, run: str) -> Summary | None:
        """None if the run changed nothing, or its record is no longer kept."""
        record = Record(f"{store.project_folder(self.root, project)}/{run}")
        return self.summary_so_far(run) or record.summary()

    def summary_so_far(self, run: str) -> Summary | None:
        live = self.live.get(run)
        if not live or not live.follower.header.saves:
            return None
        with live.follower.turn:
            if live.released.is_set():
                return None
            live.follower.settle(may_be_open=True)
            return live.follower.summary(live.follower.effects()) if live.follower.has_changes else None

    def _recover(self, record: Record, deadline: float) -> None:
        if record.run in self.live or os.path.exists(record.folder + "/summary"):
            return
        header = record.header()
        while header and has_writer(record):
            if time.monotonic() > deadline:
                return
            time.sleep(0.02)
        if header:
            follower = Follower(record, header, lambda deeds: self._log_the_rest(record.run, deeds))
            follower.settle_abandoned()
            self.close(follower, keeps_idle=True, interrupted=header.kind != "run")

    def _log_the_rest(self, run: str, deeds: list[Deed]) -> None:
        """The log has a start of the journal's deeds. Folding keeps the first one's time, and the count."""
        times = {deed.time for deed in deeds}
        with self._log.reader() as reader:
            counts = [
                stored.dropped + sum(deed.count for deed in stored.deeds if deed.time in times)
                for stored in reader.runs(Selection(run=run))
            ]
        if counts:
            self._log.add(run, deeds[counts[0] :])

    def _keep_tidy(self) -> None:
        while True:
            self._untidy_bytes = 0
            try:
                tidying.tidy(self.root, self._settings(), self.turn)
            except (Refusal, OSError) as error:
                logging.warning("undo's store was not tidied: %s", error)
            self._tidy_now.wait(_TIDY_SECONDS)
            self._tidy_now.clear()


def _note_made(follower: Follower, found: list[Effect]) -> None:
    """A file that was rewritten is the work of runs if the one before it was."""
    record, project = follower.record, follower.header.project
    made = MadeByRuns(record.project_folder, project)
    files: list[tuple[str, State, How]] = []
    for effect in found:
        path, new, old = effect.path, effect.new, effect.old and effect.old.file
        state = new and new.end and new.end.state
        if not new or not state or not state.is_file or state.links > 1 or is_build_output(path, project):
            continue
        if not old or (not is_in_git(path) and made.how(path, old.before)):
            files.append((new.path or path, state, "generated" if follower.is_by_tool(new) else "written"))
    with suppress(OSError):
        made.note(record, files)
