"""Sends a run's deeds to the daemon, folded and in batches, and puts its questions to a person."""

import itertools
import os
import threading
from collections.abc import Callable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from deedboxd.policy.agent_rules import Verdict
from deedboxd.policy.benign_denials import is_routine
from deedboxd.policy.decide import deed_from, unless_asked
from deedboxd.policy.deeds import Deed, Judgement, Kind
from deedboxd.protocol import Answer, Deeds, Link, Question, Withdrawn
from deedboxd.warden.record.lineage import Process

MAX_BATCH = 1000
MAX_QUESTIONS = 32
# An exec's arguments are kept whole. Other deeds repeat only the start of them.
BRIEF_ARGV = 32

Then = Callable[[Judgement], None]


class Recorder:
    def __init__(self, run: str, verdict: Verdict, link: Link, may_ask: bool = True) -> None:
        self.run, self.verdict, self._link, self._may_ask = run, verdict, link, may_ask
        self._lock = threading.RLock()
        self._batch: dict[object, Deed] = {}
        # Whether the run was let look up a name, or make a request that was inspected.
        self.has_called_out = False
        self._numbers = itertools.count()
        self._questions: dict[int, tuple[Judgement, Then, int | None]] = {}

    def record(self, process: Process, kind: Kind, target: str, judgement: Judgement, **fields: Any) -> None:
        refused = judgement.action == "deny" and not judgement.by_agent
        if refused and is_routine(kind, target, process.program, process.argv):
            judgement = replace(judgement, probe=True)
        if kind in ("dns", "http") and judgement.action != "deny":
            self.has_called_out = True
        deed = self._deed(process, kind, target, judgement, **fields)
        with self._lock:
            first = self._batch.setdefault(deed.identity(), deed)
            if first is not deed:
                first.absorb(deed)
            elif len(self._batch) >= MAX_BATCH:
                self.flush()

    def _deed(self, process: Process, kind: Kind, target: str, judgement: Judgement, **fields: Any) -> Deed:
        argv = process.argv if kind == "exec" else process.argv[:BRIEF_ARGV]
        who = {"argv": argv, "pid": process.pid, "ppid": process.ppid, "chain": process.chain}
        return deed_from(judgement, self.verdict, kind=kind, target=target, **who, **fields)

    def flush(self) -> None:
        with self._lock:
            if self._batch:
                self._link.send(Deeds(self.run, list(self._batch.values())))
                self._batch = {}

    def settle(
        self,
        process: Process,
        kind: Kind,
        target: str,
        judgement: Judgement,
        then: Then,
        call: int | None = None,
    ) -> None:
        """Calls `then` with the judgement: at once, or for an `ask` when its answer comes."""
        judgement = unless_asked(judgement, self.verdict)
        if judgement.action != "ask":
            then(judgement)
        elif not self._may_ask:
            then(replace(judgement, action="deny", note="a real run would wait for a person here"))
        elif len(self._questions) >= MAX_QUESTIONS:
            then(replace(judgement, action="deny", note=f"{MAX_QUESTIONS} questions are waiting already"))
        else:
            folder = os.readlink(f"/proc/{process.pid}/cwd") if kind == "exec" else ""
            self._questions[number := next(self._numbers)] = (judgement, then, call)
            self._link.send(Question(self.run, number, self._deed(process, kind, target, judgement), folder))

    def answer(self, answer: Answer) -> None:
        if waiting := self._questions.pop(answer.question, None):
            judgement, then, _ = waiting
            grant = None if answer.allowed else judgement.grant
            then(
                replace(
                    judgement, action="allow" if answer.allowed else "deny", note=answer.note, grant=grant
                )
            )

    def withdraw_questions(self, is_waiting: Callable[[int], bool] | None = None) -> None:
        """Denies every open question, or just those whose caller no longer waits."""
        for number, (_, _, call) in list(self._questions.items()):
            if not is_waiting or (call is not None and not is_waiting(call)):
                self._link.send(Withdrawn(self.run, number))
                self.answer(Answer(self.run, number, False, "it was interrupted before anyone answered"))

    def close(self) -> None:
        self.withdraw_questions()
        self.flush()


class Actor(Struct, frozen=True):
    """A process of a run, as it was at its call, for the gateway. Any thread may use it."""

    recorder: Recorder
    process: Process
    call: int | None = None

    @property
    def run(self) -> str:
        return self.recorder.run

    @property
    def argv(self) -> tuple[str, ...]:
        return self.process.argv

    def record(self, kind: Kind, target: str, judgement: Judgement, **fields: Any) -> None:
        """Logs a deed. An `ask` must be settled first."""
        self.recorder.record(self.process, kind, target, judgement, **fields)

    def settle(self, kind: Kind, target: str, judgement: Judgement, then: Then) -> None:
        """Turns an `ask` into an allow or a deny, which may take a person minutes. Does not block."""
        self.recorder.settle(self.process, kind, target, judgement, then, self.call)
