"""The daemon's side of one run: stores what its warden reports, and keeps what its client must hear."""

import logging
import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from deedbox.api import EXIT_FAILED
from deedboxd.errors import Refusal
from deedboxd.host.undo.store import JournalOrders
from deedboxd.log.store import Log
from deedboxd.policy.context import Project
from deedboxd.policy.deeds import Deed, Outcome, RunRecord
from deedboxd.policy.profile import Approvals
from deedboxd.protocol import Cancel, Exited, Link
from deedboxd.runs.undo.records import LiveRun, Records

MAX_FINDINGS = 1000
BRIEF_COMMAND = 1000


class Tracked:
    def __init__(self, record: RunRecord, approvals: Approvals, log: Log, link: Link) -> None:
        self.record, self.approvals, self.log, self.link = record, approvals, log, link
        # The record as each finding repeats it: masked, and short enough to send a thousand times.
        self.brief = replace(record, command=log.mask(record.id, record.command)[:BRIEF_COMMAND])
        self.started = False
        self.exited: Exited | None = None
        self.findings: dict[object, Deed] = {}
        # The names of the programs that it has started.
        self.programs: set[str] = set()
        # The folder in which it shares its servers, or empty if it keeps them to itself.
        self.servers = ""
        self.notices: deque[str] = deque()
        self.output_bytes = 0
        self._log_error = ""
        self._journal: tuple[Records, LiveRun] | None = None
        self._may_leave_jobs = True
        self._waking = threading.Lock()
        # Readable when there is news. The relay closes it.
        self.wake = os.eventfd(0, os.EFD_CLOEXEC)

    def follow_journal(
        self, records: Records, orders: JournalOrders, project: Project, *, alone: bool
    ) -> None:
        live = LiveRun(orders, project, self.add, lambda: self.link.send(Cancel(self.record.id)))
        records.follow(live)
        self._journal, self._may_leave_jobs = (records, live), not alone

    def read_journal(self, settles: bool) -> None:
        if self._journal:
            follower = self._journal[1].follower
            with self._journal_faults():
                follower.settle(may_be_open=True) if settles else follower.catch_up()

    @contextmanager
    def _journal_faults(self) -> Iterator[None]:
        """A run whose journal cannot be read does not go on either."""
        try:
            yield
        except (Refusal, OSError) as error:
            self._log_failed(Refusal(str(error)))
            self.link.send(Cancel(self.record.id))

    def nudge(self) -> None:
        with self._waking:
            if self.wake >= 0:
                os.eventfd_write(self.wake, 1)

    def stop_waking(self) -> None:
        with self._waking:
            os.close(self.wake)
            self.wake = -1

    def tell(self, notice: str) -> None:
        self.notices.append(notice)
        self.nudge()

    def begin(self) -> None:
        self.started = True
        self.nudge()

    def cancel(self, limit: str | None = None) -> None:
        if not self.exited:
            self.link.send(Cancel(self.record.id, limit))

    def add(self, deeds: list[Deed]) -> None:
        try:
            self.log.add(self.record.id, deeds)
        except Refusal as error:
            # A run whose deeds cannot be stored does not go on.
            self._log_failed(error)
            self.link.send(Cancel(self.record.id))
        for deed in deeds if not self.exited else ():
            if deed.decision == "allowed":
                self.programs.update(deed.chain[-1:])
                continue
            key = deed.identity()
            if known := self.findings.get(key):
                known.count += deed.count
            elif len(self.findings) < (MAX_FINDINGS // 10 if deed.probe else MAX_FINDINGS):
                self.findings[key] = replace(self.log.masked(self.record.id, deed))

    def finish(self, exited: Exited) -> None:
        if self._journal:
            with self._journal_faults():
                destroyed = self._journal[1].exit(self._may_leave_jobs)
                if destroyed:
                    exited = replace(
                        exited, notices=[*exited.notices, self.log.mask(self.record.id, destroyed)]
                    )
        outcome = replace(exited.outcome, output_bytes=self.output_bytes)
        try:
            self.log.end(self.record.id, replace(outcome, status=EXIT_FAILED) if self._log_error else outcome)
        except Refusal as error:
            self._log_failed(error)
        if self._log_error:
            exited = replace(exited, error=self._log_error)
            outcome = replace(outcome, status=EXIT_FAILED)
        self.exited = replace(exited, outcome=outcome)
        self.nudge()

    def release(self, why: str) -> None:
        """`why` explains an end that the warden did not report."""
        if not self.exited:
            self.finish(Exited(self.record.id, Outcome(status=EXIT_FAILED), why))
        if self._journal:
            records, live = self._journal
            with self._journal_faults():
                records.release(live, lambda: not self._log_error)
        self.log.release(self.record.id)

    def _log_failed(self, error: Refusal) -> None:
        logging.error("%s", error, extra={"deedbox_run": self.record.id})
        self._log_error = self._log_error or f"the run's deeds could not be stored: {error}"
