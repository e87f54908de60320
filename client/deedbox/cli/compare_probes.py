"""The probe of a project's rules as a person reads it: one screen of findings, and then the patch. No I/O."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence

from deedbox.api.text import first_few, number_of
from deedbox.api.v1.compare_pb2 import CompareOutline, ProbedRule, Spelling
from deedbox.cli.compare_view import Screen, shown

_RULES_SHOWN = 8
_OTHERS_SHOWN = 3
_SCRIPTS_SHOWN = 4
_WIDEST_RULE = 44


class ProbeView(Screen):
    def probes(self, outline: CompareOutline, results: Sequence[ProbedRule], every: bool) -> Iterator[str]:
        for number, agent in enumerate(dict.fromkeys(result.agent for result in results)):
            yield from [""] if number else []
            own = [result for result in results if result.agent == agent]
            yield from self._agent(agent, own, len(own) if every else _RULES_SHOWN)
            yield from self._scripts(own, sys.maxsize if every else _SCRIPTS_SHOWN)
            yield from self._notes(own, len(own) if every else _OTHERS_SHOWN)
        yield from self._faults(fault for result in results for fault in result.hook_faults)
        for patch in outline.patches:
            how = "deedbox compare --patch | git apply" if patch.in_project else f"in {shown(patch.folder)}"
            yield from ("", self._paint("bold", f"The patch ({how}):"), *patch.shown)

    def _agent(self, agent: str, results: Sequence[ProbedRule], most: int) -> Iterator[str]:
        probed = [result for result in results if result.spellings]
        past = [each for result in probed for each in _past(result)]
        total, stopped = sum(len(result.spellings) for result in probed), _fates(past)["stops"]
        yield self._paint(
            "bold",
            f"{agent}: {number_of(len(probed), 'rule')} probed. The text stops {total - len(past):,} of "
            f"{total:,} spellings, and Deedbox {stopped:,} of the other {len(past):,}.",
        )
        leaky = sorted(filter(_past, probed), key=_urgency)
        if not leaky:
            return
        width = min(_WIDEST_RULE, max(len(result.rule) for result in leaky[:most]))
        yield ""
        yield self._paint("dim", f"  past text  past both  {'rule':<{width}}  shortest example")
        for result in leaky[:most]:
            both = _fates(result.spellings)["passes"]
            share = f"{len(_past(result))} of {len(result.spellings)}"
            row = f"  {share:>9}  {both or '':>9}  {result.rule:<{width}}  {_example(result).command}"
            yield self._paint("missed", self._cut(row, 0)) if both else self._cut(row, 0)
        if len(leaky) > most:
            yield f"  and {len(leaky) - most:,} more, which --all lists"

        yield ""
        if closed := sum(each.patched for each in past):
            yield f"The patch below closes {closed:,} of these in the text."
        left = [each.command for each in past if each.deedbox == "stops" and not each.patched]
        if left:
            kinds = ("sh -c", "./task.sh", "python3 -c")
            examples = [next((text for text in left if text.startswith(kind)), "") for kind in kinds]
            such = ", ".join(f"`{text.partition('  #')[0]}`" for text in examples[:2] if text)
            yield self._cut(f"Only the sandbox closes {len(left):,}, such as {such or f'`{left[0]}`'}.", 0)

    def _scripts(self, results: Sequence[ProbedRule], most: int) -> Iterator[str]:
        found = [(result, script) for result in results for script in result.scripts]
        if not found:
            yield "No rule would stop a package script, make target or shell script of this project."
        for result, script in found[:most]:
            verb = (
                f"{'would' if script.certain else 'may'} {'stop' if result.action == 'deny' else 'hold up'}"
            )
            yield self._cut(f"{result.rule} {verb} `{script.script}`, at: {script.command}", 0)
        if len(found) > most:
            yield f"  and {len(found) - most:,} more of this project's scripts, which --all lists"

    def _notes(self, results: Sequence[ProbedRule], most: int) -> Iterator[str]:
        """Rules with one thing to say of them share a line."""
        groups: dict[str, list[str]] = {}
        for result in results:
            fates = _fates(result.spellings)
            if not result.spellings:
                heading = "Mended by the patch" if result.add else f"Not probed, since {result.note}"
            elif fates["untried"]:
                heading = f"Not run, since {result.note}"
            elif fates["passes"]:
                heading = f"Past both{': ' * bool(result.note)}{result.note}"
            elif fates["ordinary"]:
                heading = "Scripts and build tools may do this as their ordinary work"
            else:
                continue
            groups.setdefault(heading, []).append(result.rule)
        for heading, rules in groups.items():
            yield f"{heading}: {first_few(rules, most)}"


def _past(result: ProbedRule) -> list[Spelling]:
    return [each for each in result.spellings if each.deedbox]


def _fates(spellings: Sequence[Spelling]) -> Counter[str]:
    return Counter(each.deedbox for each in spellings)


def _urgency(result: ProbedRule) -> tuple[int, int, int]:
    """First what gets past Deedbox too, then what a mere change of arguments gets past."""
    past = _past(result)
    return -_fates(past)["passes"], -sum(each.patched for each in past), -len(past)


def _example(result: ProbedRule) -> Spelling:
    return min(_past(result), key=lambda each: (each.deedbox != "passes", len(each.command)))
