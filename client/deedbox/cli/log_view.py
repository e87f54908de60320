"""The log as a person reads it: findings in full, and the rest in brief. No I/O."""

import os
import shlex
import time
from collections import Counter
from collections.abc import Iterator

from deedbox.api.text import printable, shortened
from deedbox.api.v1.common_pb2 import Deed
from deedbox.api.v1.log_pb2 import LoggedRun, ReadLogRequest, ReadLogResponse

# How many deeds of one run are listed. --missed and --denied list every finding.
_ROUTINE_SHOWN = 30
_FINDINGS_SHOWN = 20
_LINE_CHARS = 400
_BOLD, _DIM, _RED, _YELLOW = "1", "2", "1;31", "1;33"
_MISSES = {
    "evaded": "a rule covers this, but did not fire on the text",
    "uncovered": "no rule covers this, only the profile",
}


class LogView:
    """Turns pages into lines. A run is held until it is whole, so that its findings can come last."""

    def __init__(self, request: ReadLogRequest, colour: bool) -> None:
        self._request = request
        self._colour = colour
        self._filtered = request.missed or request.denied
        self._detailed = bool(request.runs.run or request.runs.last == 1 or self._filtered)
        self._run: LoggedRun | None = None
        self._headed: str | None = None
        self._routine: list[Deed] = []
        self._findings: dict[object, Deed] = {}
        self._counts: Counter[str] = Counter()

    def page(self, page: ReadLogResponse) -> Iterator[str]:
        for run in page.runs:
            if self._run and self._run.id != run.id:
                yield from self._flush()
            self._run = run
            for deed in run.deeds:
                self._take(deed)
        if page.caught_up:
            yield from self._flush()
            if self._request.follow:
                self._detailed = True
            elif self._headed is None:
                nothing = "misses" if self._request.missed else "denials" if self._filtered else "runs yet"
                yield f"No {nothing}."

    def _take(self, deed: Deed) -> None:
        if (deed.miss or deed.decision != "allowed") and not deed.probe:
            # Deeds that differ only in the acting process's arguments would look alike here.
            look = (deed.kind, action(deed), *deed.chain, deed.decision, deed.rule, deed.miss, deed.note)
            if (first := self._findings.setdefault(look, deed)) is not deed:
                first.count += deed.count
        elif self._detailed and len(self._routine) < _ROUTINE_SHOWN:
            self._routine.append(deed)
        else:
            self._counts["probe" if deed.probe else deed.kind] += deed.count

    def _flush(self) -> Iterator[str]:
        if not (run := self._run):
            return
        if self._headed != run.id:
            yield from self._header(run)
        for deed in self._routine:
            label = "probe" if deed.probe else deed.kind
            yield f"  {self._paint(_DIM, label.ljust(8))}{action(deed)}{_repeats(deed)}"
        if self._counts:
            counts = ", ".join(f"{count:,} {kind}" for kind, count in self._counts.most_common())
            yield self._paint(_DIM, f"  and {counts} (--json lists all)" if self._routine else f"  {counts}")
        findings = sorted(self._findings.values(), key=lambda deed: (deed.miss != "evaded", not deed.miss))
        shown = findings if self._filtered else findings[:_FINDINGS_SHOWN]
        for deed in shown:
            yield from self._finding(deed)
        if more := len(findings) - len(shown):
            yield f"  and {more:,} more findings (--missed, --denied and --json list all)"
        self._run, self._routine, self._findings, self._counts = None, [], {}, Counter()

    def _header(self, run: LoggedRun) -> Iterator[str]:
        if self._headed is not None:
            yield ""
        self._headed = run.id
        facts = [time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(run.time)), f"run {run.id}"]
        if run.session and run.session != run.id:
            facts.append(f"session {run.session}")
        if run.agent:
            facts.append(run.agent)
        facts.append(f"exit {run.status}" if run.HasField("status") else "no exit recorded")
        yield self._paint(_DIM, printable("  ".join(facts)))
        yield self._paint(_BOLD, f"$ {_text(run.command)}")
        if run.verdict in ("deny", "ask"):
            yield f"  the rules say {run.verdict} to this text: {run.rule}"
        if run.dropped:
            yield f"  {run.dropped:,} deeds of this run were dropped to keep the log within its size cap"

    def _finding(self, deed: Deed) -> Iterator[str]:
        label = self._paint(_RED, "MISSED  ") if deed.miss else self._paint(_YELLOW, deed.decision.ljust(8))
        kind = "" if deed.kind == "exec" else deed.kind + " "
        yield f"  {label}{self._paint(_BOLD, kind + action(deed))}{_repeats(deed)}"
        result = "denied" if deed.decision == "denied" else f"{deed.decision} (let through)"
        details = {
            "rule": deed.rule + (f"  ({_text(deed.source)})" if deed.source else ""),
            "chain": " > ".join(map(_text, deed.chain)),
            "miss": deed.miss and f"{deed.miss}: {_MISSES[deed.miss]}",
            "route": deed.route,
            "result": deed.miss and result,
            "note": deed.note,
            "grant": deed.grant,
        }
        for name, value in details.items():
            if value:
                yield f"          {self._paint(_DIM, name.ljust(7))}{value}"

    def _paint(self, style: str, text: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if self._colour else text


def _text(raw: bytes | str) -> str:
    return shortened(os.fsdecode(raw), _LINE_CHARS)


def action(deed: Deed) -> str:
    if deed.kind == "exec" and deed.argv:
        words = [os.fsdecode(word) for word in deed.argv]
        # A program can be started under any name, so the file is shown when the two differ.
        named = os.path.basename(deed.argv[0]) == os.path.basename(deed.target)
        return _text(shlex.join(words)) + ("" if named else f"  [{_text(deed.target)}]")
    if deed.destination:
        return f"{_text(deed.target)} -> {_text(deed.destination)}"
    if deed.sent or deed.received:
        return f"{_text(deed.target)}  ({deed.sent:,} bytes sent, {deed.received:,} received)"
    return _text(deed.target)


def _repeats(deed: Deed) -> str:
    return f"  ({deed.count:,} times)" if deed.count > 1 else ""
