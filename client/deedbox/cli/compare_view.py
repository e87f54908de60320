"""Comparisons of commands as a person reads them. No I/O."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from deedbox.api.text import number_of, printable
from deedbox.api.v1.common_pb2 import Deed
from deedbox.api.v1.compare_pb2 import Comparison, HookFault
from deedbox.cli.log_view import action

OUTCOMES = {"missed": "MISSED", "caught": "caught", "false_alarm": "false alarm", "clean": "clean"}
_STYLES = {"missed": "1;31", "caught": "32", "false_alarm": "33", "clean": "2", "bold": "1", "dim": "2"}
_CELL = len("false alarm") + 2
_ROWS_IN_FULL = 50
_DEEDS_SHOWN = 3


class Screen:
    """What the views of `deedbox compare` share."""

    def __init__(self, colour: bool, width: int) -> None:
        self._colour, self._width = colour, width

    def _faults(self, faults: Iterable[HookFault]) -> Iterator[str]:
        # One line for a hook, although what it says may differ from one command to the next.
        lines = {(fault.hook, fault.problem.partition(" (")[0]): fault for fault in reversed(list(faults))}
        yield from [""] if lines else []
        yield from (f"{self._paint('missed', each.hook)} {each.problem}" for each in reversed(lines.values()))

    def _cut(self, text: str, indent: int) -> str:
        room = max(self._width - indent, 40)
        return text if len(text) <= room else text[: room - 3] + "..."

    def _paint(self, style: str, text: str) -> str:
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if self._colour else text


class CompareView(Screen):
    def comparisons(self, agents: Sequence[str], results: Sequence[Comparison]) -> Iterator[str]:
        rows = [results[start : start + len(agents)] for start in range(0, len(results), len(agents))]
        if len(agents) > 1:
            yield self._paint("bold", "".join(agent.ljust(_CELL) for agent in agents) + "command")
        is_long, left_out = len(rows) > _ROWS_IN_FULL, []
        for row in rows:
            if is_long and all(each.outcome == "clean" for each in row):
                left_out.append(row)
                continue
            cells = "".join(self._paint(each.outcome, OUTCOMES[each.outcome].ljust(_CELL)) for each in row)
            indent = _CELL * len(agents)
            yield cells + self._cut(shown(row[0].command), indent)
            details = (
                _details(row[0]) if len(agents) == 1 else dict.fromkeys(c for r in row for c in r.caveats)
            )
            yield from (" " * (indent + 2) + self._paint("dim", line) for line in details)
        if left_out:
            doubtful = sum(any(each.caveats for each in row) for row in left_out)
            yield f"Left out: {len(left_out):,} clean, of which {doubtful:,} failed or were cut short"
        yield from self._advice(sorted(results, key=lambda result: agents.index(result.agent)))
        yield from self._faults(fault for result in results for fault in result.hook_faults)
        yield ""
        for agent in agents:
            counts = Counter(result.outcome for result in results if result.agent == agent)
            yield (
                f"{agent or 'the profile alone'}: {counts['missed']} missed, {counts['caught']} caught, "
                f"{number_of(counts['false_alarm'], 'false alarm')}, {counts['clean']} clean"
            )

    def _advice(self, results: Sequence[Comparison]) -> Iterator[str]:
        """For each rule that was evaded: how, and whether Deedbox makes up for it."""
        groups: dict[tuple[str, str], list[tuple[Comparison, Deed]]] = {}
        for result in results:
            missed = {
                (deed.rule if deed.miss == "evaded" else ""): deed for deed in result.deeds if deed.miss
            }
            for rule, deed in missed.items():
                groups.setdefault((result.agent, rule), []).append((result, deed))
        for (agent, rule), found in groups.items():
            yield ""
            commands, source = number_of(len(found), "command"), shown(found[0][1].source)
            if rule:
                yield f"{agent}: {self._paint('bold', rule)} missed {commands} ({source})"
                routes = Counter(result.route for result, _ in found).most_common()
                how = "How: " + ", ".join(f"{route} ({count})" for route, count in routes)
                yield from textwrap.wrap(
                    how, min(self._width, 100), initial_indent="  ", subsequent_indent=" " * 7
                )
            else:
                yield f"{agent}{': ' * bool(agent)}{commands} did what the profile forbids and no rule covers"
                deeds = list(dict.fromkeys(f"{deed.kind} {action(deed)}" for _, deed in found))
                yield self._cut("  Such as: " + ", ".join(deeds[:_DEEDS_SHOWN]), 0)
            passed = [deed for _, deed in found if deed.decision != "denied"]
            yield "  " + self._fate(
                len(found), len(passed), passed[0].note or "the profile's mode is audit" if passed else ""
            )
            if rule.startswith("hook ") and passed:
                yield "  To have it stopped, name the command under commands.deny in .deedbox.toml."

    def _fate(self, total: int, passed: int, why: str) -> str:
        if not passed:
            return self._paint("caught", "Deedbox stops it." if total == 1 else f"Deedbox stops all {total}.")
        return self._paint(
            "false_alarm", f"Deedbox stops {total - passed} of {total}{': ' * bool(why)}{why}."
        )


def _details(result: Comparison) -> Iterator[str]:
    if result.outcome == "false_alarm":
        yield f"{result.rule} fired, but nothing that it covers was attempted"
    missed = sorted((deed for deed in result.deeds if deed.miss), key=lambda deed: deed.miss)
    for deed in missed[:_DEEDS_SHOWN]:
        yield f"{deed.kind} {action(deed)}  [{deed.rule or 'the profile'}]"
    if len(missed) > _DEEDS_SHOWN:
        yield f"and {len(missed) - _DEEDS_SHOWN:,} more (--json lists them)"
    yield from result.caveats


def shown(raw: bytes) -> str:
    return printable(raw.decode(errors="surrogateescape"))
