"""Judges programs, and sets each judgement beside the verdict on the text to find the misses."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from deedboxd.policy.agent_rules import Rule, Verdict
from deedboxd.policy.commands import CommandPattern, Program, names_of, parse_command
from deedboxd.policy.deeds import ALLOW, Decision, Deed, Judgement, Miss
from deedboxd.policy.exemptions import Exemptions, by_rule
from deedboxd.policy.ordinary import passed
from deedboxd.policy.profile import Commands, Mode

_STRICTNESS = ("allow", "audit", "ask", "deny")
_DECISIONS: dict[str, Decision] = {"allow": "allowed", "audit": "audited"}

# Whether one layer of an exec, which the pattern of an agent's rule matches, is a tool's ordinary work.
IsOrdinary = Callable[[Program, CommandPattern], bool]


class CommandPolicy:
    def __init__(
        self, commands: Commands, rules: Sequence[Rule], exemptions: Exemptions, mode: Mode, home: str
    ) -> None:
        self._mode = mode
        self._exemptions = exemptions
        entries = [
            (entry, by_rule(rule, rule.text in exemptions.rules)) for rule in rules for entry in rule.commands
        ]
        entries += (
            (e.value, Judgement("deny", f'commands.deny "{e.value}"', e.source)) for e in commands.deny
        )
        entries += ((e.value, Judgement("ask", f'commands.ask "{e.value}"', e.source)) for e in commands.ask)
        self._by_name: dict[str, list[tuple[CommandPattern, Judgement]]] = {}
        for entry, judgement in entries:
            pattern = parse_command(entry, home)
            for name in pattern.programs or ("",):
                self._by_name.setdefault(name, []).append((pattern, judgement))
        self.names = frozenset(self._by_name) - {""}

    def judge(
        self,
        layers: Sequence[Program],
        verdict: Verdict,
        approved: frozenset[str] = frozenset(),
        is_ordinary: IsOrdinary = lambda layer, pattern: False,
    ) -> Judgement:
        """`approved` holds ask rules that a person has answered."""
        if not self._by_name:
            return ALLOW
        found = []
        for layer in layers:
            matches = list(self._matches(layer, is_ordinary))
            answered = [p for p, j in matches if j.action == "ask" and j.rule in verdict.fired | approved]
            for pattern, judgement in matches:
                if judgement.action != "ask" or judgement.rule in verdict.fired:
                    found.append(unless_asked(judgement, verdict))
                elif judgement.rule not in approved and not (
                    # Two of an agent's rules that name one command are one question.
                    judgement.by_agent and any(map(pattern.includes, answered))
                ):
                    found.append(judgement)
        if not found:
            return ALLOW
        worst = max(found, key=lambda judgement: (_STRICTNESS.index(judgement.action), judgement.by_agent))
        if not worst.by_agent and (ruled := next((j for j in found if j.by_agent), None)):
            worst = replace(ruled, action=worst.action, note=f"{worst.rule} covers it too")
        if any(not j.by_agent and j.action != "allow" for j in found):
            worst = replace(worst, grant=None)
        if self._mode == "audit" and worst.action in ("deny", "ask"):
            return replace(worst, action="audit")
        return worst

    def _matches(self, layer: Program, is_ordinary: IsOrdinary) -> Iterator[tuple[CommandPattern, Judgement]]:
        for name in (*sorted(names_of(layer)), ""):
            for pattern, judgement in self._by_name.get(name, ()):
                if not pattern.matches(layer):
                    continue
                if not judgement.by_agent:
                    yield pattern, judgement
                elif is_ordinary(layer, pattern):
                    yield pattern, passed(judgement)
                elif any(exempt.matches(layer) for exempt in self._exemptions.commands):
                    note = "let through by rules.log_only"
                    yield pattern, replace(judgement, action="audit", grant=None, note=note)
                else:
                    yield pattern, judgement


def unless_asked(judgement: Judgement, verdict: Verdict) -> Judgement:
    """An ask rule that fired on the text has had its answer, from the agent's own prompt."""
    if judgement.action == "ask" and judgement.rule in verdict.fired:
        return replace(judgement, action="allow", grant=None, note="the agent asked about the text")
    return judgement


def _shows_a_file(judgement: Judgement) -> bool:
    """A probe is printed when the command fails, and the file that it missed may then be the cause."""
    return judgement.grant is not None and judgement.grant.key == "files.show"


def deed_from(judgement: Judgement, verdict: Verdict, **fields: Any) -> Deed:
    """The deed that a judgement leads to. An `ask` that nobody settled is a denial."""
    miss: Miss | None = None
    if verdict.verdict not in ("deny", "ask") and not judgement.probe:
        if judgement.by_agent:
            miss = "evaded"
        elif judgement.action != "allow":
            miss = "uncovered"
    fields.setdefault("time", time.time())
    return Deed(
        decision=_DECISIONS.get(judgement.action, "denied"),
        rule=judgement.rule,
        source=judgement.source,
        miss=miss,
        grant=judgement.grant if not judgement.probe or _shows_a_file(judgement) else None,
        note=judgement.note,
        probe=judgement.probe,
        **fields,
    )
