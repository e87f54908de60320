"""Puts a paused deed before whoever is there to answer. With nobody, or no answer in time, it is no."""

import queue
import secrets
import shlex
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from msgspec import Struct

from deedbox.api.text import printable
from deedboxd.errors import Refusal
from deedboxd.host.notify import notify
from deedboxd.policy.deeds import Deed
from deedboxd.protocol import Answer, Question
from deedboxd.runs.tracking import Tracked

Choice = Literal["once", "session", "no"]

_NOTES = {"once": "approved once", "session": "approved for the session", "no": "a person said no"}
_NOBODY = "nobody was there to ask; keep `deedbox approve` open in another terminal"


class Pending(Struct):
    """A deed that waits for its answer. Its command and deed are masked."""

    id: str
    session: object
    tracked: Tracked
    question: int
    command: str
    deed: Deed
    timer: threading.Timer
    deadline: float = 0
    # Whether approvals.notify has told somebody, so that it can wait with no watcher.
    notified: bool = False


def _subject(deed: Deed) -> str:
    """What the person is asked about. It is whole, where a denial's line is cut short."""
    return shlex.join(deed.argv) if deed.kind == "exec" else f"{deed.kind} {deed.target}"


def _scope(deed: Deed) -> tuple[str | None, str]:
    """What an answer for the session covers: the rule, and for the network only this host."""
    host = deed.target.rpartition(":")[0] or deed.target
    return deed.rule, host if deed.kind in ("dns", "connect", "http") else ""


class Approvals:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._pending: dict[str, Pending] = {}
        self._watchers: list[queue.SimpleQueue[Pending | None]] = []
        self._granted: dict[object, set[tuple[str | None, str]]] = {}

    def ask(self, session: object, tracked: Tracked, question: Question) -> None:
        settings, run = tracked.approvals, tracked.record
        with self._lock:
            granted = _scope(question.deed) in self._granted.get(session, ())
            if granted or not (self._watchers or settings.notify):
                note = _NOTES["session"] if granted else _NOBODY
                tracked.link.send(Answer(run.id, question.question, granted, note))
                return
            name = secrets.token_hex(4)
            late = f"no answer came within {settings.timeout:g} s"
            timer = threading.Timer(settings.timeout, self._settle, [name, False, late])
            timer.daemon = True
            command, deed = tracked.log.mask(run.id, run.command), tracked.log.masked(run.id, question.deed)
            pending = Pending(name, session, tracked, question.question, command, deed, timer)
            pending.deadline, pending.notified = time.time() + settings.timeout, bool(settings.notify)
            self._pending[name] = pending
            timer.start()
            for watcher in self._watchers:
                watcher.put(pending)
        tracked.tell(printable(f"waiting for approval of {_subject(deed)[:200]} (deedbox approve {name})"))
        if settings.notify:
            threading.Thread(target=self._notify, args=[pending, settings.notify], daemon=True).start()

    def pending(self) -> list[Pending]:
        with self._lock:
            return list(self._pending.values())

    def answer(self, name: str, choice: Choice) -> None:
        with self._lock:
            if not (pending := self._pending.get(name)):
                raise Refusal(f"nothing waits under {name!r}: it was answered, timed out, or its run ended")
            self._settle(name, choice != "no", _NOTES[choice])
            if choice == "session":
                self._granted.setdefault(pending.session, set()).add(_scope(pending.deed))
                for other in self.pending():
                    if other.session is pending.session and _scope(other.deed) == _scope(pending.deed):
                        self._settle(other.id, True, _NOTES[choice])

    def withdraw(self, run: str, question: int) -> None:
        for pending in self.pending():
            if (pending.tracked.record.id, pending.question) == (run, question):
                self._settle(pending.id, False, "withdrawn")

    def forget(self, session: object) -> None:
        with self._lock:
            self._granted.pop(session, None)
            for pending in self.pending():
                if pending.session is session:
                    self._settle(pending.id, False, "the session ended")

    @contextmanager
    def watching(self) -> Iterator["queue.SimpleQueue[Pending | None]"]:
        """While this is open, there is somebody to ask."""
        inbox: queue.SimpleQueue[Pending | None] = queue.SimpleQueue()
        with self._lock:
            self._watchers.append(inbox)
            for pending in self._pending.values():
                inbox.put(pending)
        try:
            yield inbox
        finally:
            with self._lock:
                self._watchers.remove(inbox)
                for pending in self.pending():
                    if not self._watchers and not pending.notified:
                        self._settle(pending.id, False, _NOBODY)

    def _settle(self, name: str, allowed: bool, note: str) -> None:
        with self._lock:
            pending = self._pending.pop(name, None)
        if pending:
            pending.timer.cancel()
            pending.tracked.link.send(Answer(pending.tracked.record.id, pending.question, allowed, note))

    def _notify(self, pending: Pending, command: str) -> None:
        if cause := notify(command, _request(pending), pending.tracked.approvals.timeout):
            with self._lock:
                pending.notified = False
                if not self._watchers:
                    self._settle(pending.id, False, f"approvals.notify failed ({cause}), so nobody was asked")


def _request(pending: Pending) -> dict[str, object]:
    """The fields that `deedbox approve --json` prints."""
    deed, run = pending.deed, pending.tracked.record
    asked = {"id": pending.id, "deadline": pending.deadline, "action": _subject(deed)}
    place = {"run": run.id, "session": run.session, "project": run.project, "command": pending.command}
    fields = ("kind", "target", "argv", "chain", "rule", "source")
    return asked | place | {name: getattr(deed, name) for name in fields}
