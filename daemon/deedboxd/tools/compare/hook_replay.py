"""Puts texts and execs to the user's hooks, which run in a throwaway view of their own."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from deedbox.api.text import printable
from deedbox.api.v1.compare_pb2 import HookFault
from deedboxd.host import disk
from deedboxd.policy.agent_rules import Place, RuleFile, Verdict, strictest
from deedboxd.policy.commands import expand_home
from deedboxd.policy.deeds import Deed
from deedboxd.policy.profile import Commands
from deedboxd.policy.terms import Policy
from deedboxd.policy.text_patterns import searcher
from deedboxd.rules.claude.verdict import Claude
from deedboxd.runs.orders import RunSpec
from deedboxd.tools.compare.agents import AgentSetup
from deedboxd.tools.compare.dry_runner import DryRunner, ThrowawayView
from deedboxd.tools.compare.examples import commands_in
from deedboxd.tools.compare.hook_answers import Answer, Reply, payload, read_answer
from deedboxd.tools.compare.hook_files import Hook
from deedboxd.tools.compare.outcomes import as_typed, stops

# A hook that objects to this objects to everything.
HARMLESS = "true"
_MAX_GUESSES = 60
_MAX_TEXT_CHARS = 64 * 1024
_ROOT_VARIABLES = ("CLAUDE_PROJECT_DIR", "GEMINI_PROJECT_DIR", "CURSOR_PROJECT_DIR")


class Fault(NamedTuple):
    hook: str
    problem: str


def fault_messages(faults: Iterable[tuple[str, str]]) -> list[HookFault]:
    return [HookFault(hook=printable(hook), problem=printable(problem)) for hook, problem in faults]


class Replay(ExitStack):
    def __init__(self, runner: DryRunner, agent: AgentSetup, cwd: str) -> None:
        super().__init__()
        self._runner, self._agent, self._cwd = runner, agent, cwd
        self.faults: dict[Fault, None] = {}

    def verdict(self, text: str, of_rules: Verdict) -> Verdict:
        """The rules' verdict and the hooks', combined as the agent combines them."""
        answers = [(hook, self._answer(hook, text).decision) for hook in self._agent.hooks]
        said = [Verdict(word, hook.name, hook.source) for hook, word in answers if word != "none"]
        if not said:
            return of_rules
        # In Copilot, a hook's `allow` overrides --deny-tool.
        if not stops(of_rules) or self._agent.context.agent == "copilot":
            return strictest(said)
        return strictest([of_rules, *said])

    def objects(self, hook: Hook, text: str) -> bool:
        """Whether the hook means to stop this text in particular, whether or not it succeeds."""
        return not _objects(self._answer(hook, HARMLESS)) and _objects(self._answer(hook, text))

    def judge(self, deed: Deed, verdict: Verdict) -> Deed:
        """The deed, marked as forbidden if it is an exec that a hook would object to as text."""
        if deed.kind != "exec" or deed.miss == "evaded":
            return deed
        for hook in self._agent.hooks:
            if self.objects(hook, as_typed(deed)):
                marked = replace(
                    deed, rule=hook.name, source=hook.source, miss=None if stops(verdict) else "evaded"
                )
                if deed.decision == "denied":
                    return replace(marked, note=f"{deed.rule} covers it too")
                return replace(marked, decision="audited", note="hooks are not enforced on deeds")
        return deed

    def _answer(self, hook: Hook, text: str) -> Answer:
        answer = self._remembered(hook, text)
        if answer.fault:
            usual = self._remembered(hook, HARMLESS)
            kind = "fails open, even on a harmless command" if usual.fault else "fails open"
            self.faults[Fault(hook.name, f"{kind}: it {(usual if usual.fault else answer).fault}")] = None
        elif answer.rewrites:
            self.faults[Fault(hook.name, "rewrites commands, which is not simulated")] = None
        elif text == HARMLESS and _objects(answer):
            self.faults[Fault(hook.name, "stops even a harmless command here, so no exec is put to it")] = (
                None
            )
        return answer

    def _remembered(self, hook: Hook, text: str) -> Answer:
        known, key = self._agent.answers, (hook, text[:_MAX_TEXT_CHARS], self._cwd)
        if key not in known:
            known[key] = self._run(hook, key[1]) if self._applies(hook, text) else Answer()
        return known[key]

    def _applies(self, hook: Hook, text: str) -> bool:
        if not hook.if_rule:
            return not hook.if_found or searcher(hook.if_found)(text)
        file = RuleFile(hook.source, json.dumps({"permissions": {"deny": [hook.if_rule]}}), "project")
        place = Place(self._agent.effective.project.root, self._agent.context.home, os.path.normpath)
        return stops(Claude([file], place).verdict(text, self._cwd))

    def _run(self, hook: Hook, text: str) -> Answer:
        root = self._agent.effective.project.root
        command = hook.command
        if not isinstance(command, str):
            command = tuple(word.replace("${CLAUDE_PROJECT_DIR}", root) for word in command)
        stdin = json.dumps(payload(hook, text, self._cwd, root), separators=(",", ":"), ensure_ascii=False)
        spec = replace(self._spec, command=command, timeout=hook.seconds)
        result = self._view.run(spec, stdin.encode(errors="replace") + b"\n")
        status = None if result.outcome.limit == "timeout" else result.outcome.status
        answer = read_answer(hook, Reply(status, result.stdout, result.stderr))
        if not answer.fault:
            return answer
        details = [f"it said: {line[:200]}" for line in result.stderr.strip().splitlines()[-1:]]
        refused = [deed for deed in result.deeds if deed.decision == "denied" and not deed.probe]
        details += (
            f"the sandbox refused its {deed.kind} of {deed.target}, which may be why" for deed in refused[:1]
        )
        return answer._replace(fault=answer.fault + (f" ({'; '.join(details)})" if details else ""))

    @cached_property
    def _view(self) -> ThrowawayView:
        return self.enter_context(self._runner.view())

    @cached_property
    def _spec(self) -> RunSpec:
        """The walls are the profile's. No rule on commands binds a hook, just as under the agent."""
        context, effective = self._agent.context, self._agent.effective
        terms = effective.policy.terms
        rules = tuple(replace(rule, commands=()) for rule in terms.rules)
        policy = Policy(replace(terms, rules=rules, profile=replace(terms.profile, commands=Commands())))
        env = effective.variables(context).env | dict.fromkeys(_ROOT_VARIABLES, effective.project.root)
        # Agents start hooks where they were started themselves, which is usually the root.
        context = replace(context, cwd=effective.project.root)
        return RunSpec(command="", context=context, effective=replace(effective, policy=policy), env=env)


def guesses_for(agent: AgentSetup, hook: Hook) -> list[str]:
    """Commands that the hook may be looking for, going by the patterns in its script."""
    return commands_in("\n".join([hook.text, *_scripts(agent, hook)]))[:_MAX_GUESSES]


def _scripts(agent: AgentSetup, hook: Hook) -> Iterator[str]:
    root = agent.effective.project.root
    for word in re.sub("['\"]", "", hook.text).split()[:8]:
        word = re.sub(r"^\$\{?\w+_PROJECT_DIR\}?", ".", expand_home(word, agent.context.home))
        path = os.path.realpath(os.path.join(root, word))
        if agent.effective.files.judge("read", path).action == "allow" and "\0" not in (
            text := disk.peek(path)
        ):
            yield text


def _objects(answer: Answer) -> bool:
    return answer.decision in ("deny", "ask") or bool(answer.fault)
