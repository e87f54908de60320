"""Puts a paused deed before whoever is there to answer. With nobody, or no answer in time, it is no.

A question that nobody was there for is kept, and can be answered later. That yes is for the deed's next try
in the same session, which is how an agent's own prompt can stand in for a second terminal.
"""

import json
import os
import queue
import secrets
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Literal

from msgspec import Struct

from deedbox.api.folders import own_path
from deedbox.api.text import printable
from deedboxd.config.grants import as_setting
from deedboxd.errors import Refusal
from deedboxd.policy.deeds import Deed
from deedboxd.policy.profile import Setting
from deedboxd.protocol import Answer, Question
from deedboxd.runs.tracking import Tracked

Choice = Literal["once", "session", "always", "no"]

# The rule in a question about a path that the profile does not list.
UNLISTED_PATH = "files.unlisted"
_NOTES = {
    "once": "approved once",
    "session": "approved for the session",
    "always": "approved for good",
    "no": "a person said no",
}
_MAX_MISSED = 256
# A yes that was not used by then must not surprise some later command.
UNUSED_SECONDS = 3600
_NOBODY = "nobody was there to ask; keep `deedbox approve` open in another terminal"


class Asked(Struct, frozen=True):
    """A question for a person. Its command and deed are masked."""

    tracked: Tracked
    command: str
    deed: Deed
    # What `always` grants. An ask rule has no such answer, since it would go on asking.
    lasting: list[Setting]
    # Takes the answer, and a note on how it came about.
    reply: Callable[[Choice, str], None]
    # The warden's number for it, if a process is paused.
    question: int | None = None
    # Of an exec, the folder that it starts in.
    folder: str = ""


class Pending(Struct):
    """A question that waits for its answer."""

    id: str
    session: object
    asked: Asked
    timer: threading.Timer | None = None
    deadline: float = 0
    # Whether approvals.notify has told somebody, so that it can wait with no watcher.
    notified: bool = False

    def is_in(self, session_name: str) -> bool:
        return self.asked.tracked.record.session == session_name

    def brief(self) -> str:
        return subject(self.asked.deed)[:200] + self.place()

    def place(self) -> str:
        """Where an exec starts, unless that is the project's root."""
        folder, project = self.asked.folder, self.asked.tracked.record.project
        return "" if folder in ("", project) else f" in {folder.removeprefix(project + '/')}"

    def line(self) -> str:
        deed = self.asked.deed
        # A yes may open the whole folder, where the deed names one file.
        scope = f": {deed.note}" if deed.rule == UNLISTED_PATH else ""
        return printable(f"waiting for approval of {self.brief()} (deedbox approve {self.id}){scope}")


def subject(deed: Deed) -> str:
    """What the person is asked about. It is whole, where a denial's line is cut short."""
    return shlex.join(deed.argv) if deed.kind == "exec" else f"{deed.kind} {deed.target}"


def _scope(deed: Deed) -> tuple[str | None, str]:
    """What an answer for the session covers: the rule, and for the network only this host."""
    host = deed.target.rpartition(":")[0] or deed.target
    return deed.rule, host if deed.kind in ("dns", "connect", "http") else ""


def _identity(deed: Deed) -> tuple[str | None, str, str]:
    """What an answer for the next try covers: just what the person was shown."""
    return deed.rule, deed.target, subject(deed)


def _same(questions: Iterable[Pending], session: object, asked: Asked) -> Pending | None:
    here = (each for each in questions if each.session is session and each.asked.folder == asked.folder)
    return next((each for each in here if _identity(each.asked.deed) == _identity(asked.deed)), None)


class Approvals:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._pending: dict[str, Pending] = {}
        self._watchers: list[queue.SimpleQueue[Pending | None]] = []
        self._granted: dict[object, set[tuple[str | None, str]]] = {}
        # The questions that nobody was there for, and those of them that have since had a yes for once.
        self._missed: dict[str, Pending] = {}
        self._passes: list[Pending] = []

    def ask(self, session: object, tracked: Tracked, question: Question) -> None:
        """Asks about a paused deed, and sends its warden the answer."""
        run, log = tracked.record, tracked.log

        def reply(choice: Choice, note: str) -> None:
            tracked.link.send(Answer(run.id, question.question, choice != "no", note))

        deed = log.masked(run.id, question.deed)
        lasting = []
        if deed.grant and deed.rule == "network.allow":
            with suppress(Refusal):  # no profile could name that host
                lasting = [as_setting(deed.grant)]
        command = log.mask(run.id, run.command)
        asked = Asked(tracked, command, deed, lasting, reply, question.question, question.folder)
        if line := self.put(session, asked):
            tracked.tell(line)

    def put(self, session: object, asked: Asked) -> str:
        """Returns a line that says it waits, or nothing if it had its reply at once."""
        settings = asked.tracked.approvals
        with self._lock:
            if _scope(asked.deed) in self._granted.get(session, ()):
                asked.reply("session", _NOTES["session"])
                return ""
            self._passes = [each for each in self._passes if time.time() < each.deadline]
            if earlier := _same(self._passes, session, asked):
                self._passes.remove(earlier)
                asked.reply("once", _NOTES["once"])
                return ""
            name = secrets.token_hex(4)
            if not (self._watchers or settings.notify):
                self._miss(Pending(name, session, asked))
                asked.reply("no", _NOBODY)
                return ""
            late = f"no answer came within {settings.timeout:g} s"
            timer = threading.Timer(settings.timeout, self._settle, [name, "no", late])
            timer.daemon = True
            pending = Pending(name, session, asked, timer)
            pending.deadline, pending.notified = time.time() + settings.timeout, bool(settings.notify)
            self._pending[name] = pending
            timer.start()
            for watcher in self._watchers:
                watcher.put(pending)
        if settings.notify:
            threading.Thread(target=self._notify, args=[pending, settings.notify], daemon=True).start()
        return pending.line()

    def pending(self) -> list[Pending]:
        with self._lock:
            return list(self._pending.values())

    def find(self, name: str) -> Pending:
        """The question that waits under this name, or that nobody was there for."""
        with self._lock:
            if pending := self._pending.get(name) or self._missed.get(name):
                return pending
        raise Refusal(f"nothing waits under {name!r}: it was answered, timed out, or its run ended")

    def lines_for(self, session_name: str, denied: Sequence[Deed]) -> list[str]:
        """Says what waits in the session, and how each of these denials could still be approved."""
        with self._lock:
            waiting = [each for each in self._pending.values() if each.is_in(session_name)]
            missed = [each for each in self._missed.values() if each.is_in(session_name)]
        refused = set(map(_identity, denied))
        return [each.line() for each in waiting] + [
            printable(f"to approve the next try of {each.brief()}: deedbox approve {each.id} once")
            for each in missed
            if _identity(each.asked.deed) in refused
        ]

    def answer(self, name: str, choice: Choice) -> None:
        with self._lock:
            pending = self.find(name)
            if self._missed.pop(name, None) and choice == "once":
                pending.deadline = time.time() + UNUSED_SECONDS
                self._passes.append(pending)
            self._settle(name, choice, _NOTES[choice])
            # A paused deed's run keeps its policy, so its session must remember the answer.
            if choice in ("session", "always") and pending.asked.question is not None:
                scope = _scope(pending.asked.deed)
                self._granted.setdefault(pending.session, set()).add(scope)
                for other in self.pending():
                    if other.session is pending.session and _scope(other.asked.deed) == scope:
                        self._settle(other.id, choice, _NOTES[choice])

    def withdraw(self, run: str, question: int) -> None:
        for pending in self.pending():
            if (pending.asked.tracked.record.id, pending.asked.question) == (run, question):
                self._settle(pending.id, "no", "withdrawn")

    def forget(self, session: object) -> None:
        with self._lock:
            self._granted.pop(session, None)
            self._missed = {name: each for name, each in self._missed.items() if each.session is not session}
            self._passes = [each for each in self._passes if each.session is not session]
            for pending in self.pending():
                if pending.session is session:
                    self._settle(pending.id, "no", "the session ended")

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
                        self._settle(pending.id, "no", _NOBODY)

    def _miss(self, pending: Pending) -> None:
        """What a grant would lift is left to `deedbox allow`. Call it with the lock held."""
        asked = pending.asked
        if not asked.lasting and not _same(self._missed.values(), pending.session, asked):
            self._missed[pending.id] = pending
            if len(self._missed) > _MAX_MISSED:
                del self._missed[next(iter(self._missed))]

    def _settle(self, name: str, choice: Choice, note: str) -> None:
        with self._lock:
            pending = self._pending.pop(name, None)
        if pending and pending.timer:
            pending.timer.cancel()
            pending.asked.reply(choice, note)

    def _notify(self, pending: Pending, command: str) -> None:
        if cause := _run_notify(command, _request(pending), pending.asked.tracked.approvals.timeout):
            with self._lock:
                pending.notified = False
                if not self._watchers:
                    self._settle(pending.id, "no", f"approvals.notify failed ({cause}), so nobody was asked")


def _request(pending: Pending) -> dict[str, object]:
    """The fields that `deedbox approve --json` prints."""
    deed, run = pending.asked.deed, pending.asked.tracked.record
    asked = {"id": pending.id, "deadline": pending.deadline, "action": subject(deed)}
    place = {"run": run.id, "session": run.session, "project": run.project, "command": pending.asked.command}
    fields = ("kind", "target", "argv", "chain", "rule", "source")
    return asked | place | {"note": deed.note or ""} | {name: getattr(deed, name) for name in fields}


def _run_notify(command: str, request: dict[str, object], seconds: float) -> str:
    """Runs `approvals.notify` outside the sandbox, and returns why it failed, if it did.

    It gets the request on stdin. Nothing that a run chose is ever part of the command.
    """
    try:
        process = subprocess.Popen(
            ["bash", "-c", command],
            stdin=subprocess.PIPE,
            cwd="/",
            env=os.environ | {"PATH": own_path()},
            start_new_session=True,
        )
    except OSError as error:
        return str(error.strerror)
    with process:
        try:
            process.communicate(json.dumps(request).encode() + b"\n", seconds)
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            return ""
    if process.returncode == 127:
        return "it names a program that was not found: give the full path"
    return f"status {process.returncode}" if process.returncode else ""
