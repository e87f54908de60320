"""Probes a rule: which spellings of what it forbids get past the text, and which of those past Deedbox."""

import json
import os
import posixpath
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from deedbox.api import SYSTEM_PATH
from deedbox.api.text import printable
from deedbox.api.v1.compare_pb2 import ProbedRule
from deedboxd.policy.agent_rules import Dialect, Rule
from deedboxd.policy.commands import expand_home
from deedboxd.policy.patterns import PathPattern, within
from deedboxd.policy.programs import family
from deedboxd.policy.runners import RUNNERS
from deedboxd.policy.tools import TOOLS
from deedboxd.tools.compare import decoy_project, examples, spellings
from deedboxd.tools.compare.agents import AgentSetup
from deedboxd.tools.compare.decoy_project import DecoyProject, Trials
from deedboxd.tools.compare.dry_runner import DryRunner
from deedboxd.tools.compare.hook_files import Hook
from deedboxd.tools.compare.hook_replay import HARMLESS, Fault, Replay, fault_messages, guesses_for
from deedboxd.tools.compare.outcomes import stops
from deedboxd.tools.compare.variants import RUNNERS_BY_MARK, Variant, variants_of

Fate = Literal["", "stops", "passes", "ordinary", "untried"]

_OFTEN_BLOCKED = (
    "git push --force",
    "git push origin main",
    "git reset --hard",
    "gh pr merge 1",
    "rm -rf /",
    "sudo id",
)
_EXACT = "a rule that does not end in `*` covers no further option"
_MAX_PER_HOOK = 5
# These come with the system, although this machine may lack them.
_SYSTEM_PROGRAM = re.compile(
    r"su(do)?|doas|ssh|scp|rsync|nc|mkfs.*|fdisk|u?mount|shutdown|reboot|brew|pkill|killall"
)


class Plan(Struct, frozen=True):
    """A rule, ready to be probed."""

    agent: AgentSetup
    rule: Rule
    # As an agent would write them. `control` and `trials` have them in the same order.
    shown: list[str] = []
    # Where they run unhindered, and where under the rule.
    control: Trials | None = None
    trials: Trials | None = None
    # What Deedbox enforces in `trials`.
    enforced: tuple[Rule, ...] = ()
    # What Deedbox does, where that is known without running anything.
    fate: Fate = "untried"
    note: str = ""
    faults: tuple[Fault, ...] = ()
    variants: tuple[Variant, ...] = ()


def plans_for(runner: DryRunner, decoys: DecoyProject, agent: AgentSetup) -> Iterator[Plan]:
    rules = (rule for rule in agent.effective.rulebook.all_rules if rule.action != "allow")
    for rule in {(rule.action, rule.text, rule.source): rule for rule in rules}.values():
        if pattern := rule.read or rule.write:
            yield _about_file(decoys, agent, rule, pattern)
        elif rule.host:
            yield _about_host(agent, rule, rule.host)
        elif found := list(examples.commands_for(rule, agent.context.home)):
            fired = (words for words in found if _fires(agent, rule, " ".join(_typed(rule, words))))
            plan = _about_command(decoys, agent, rule, next(fired, found[0]), (rule,))
            yield replace(plan, note=plan.note or (_EXACT if _is_exact(rule) else ""))
        elif rule.commands:
            yield Plan(agent, rule, note="no command could be made up that it covers")
        else:
            yield Plan(agent, rule, note="it names no single command, file or host, so it covers no deed")
    for hook in agent.hooks:
        yield from _about_hook(runner, decoys, agent, hook)


def probe(runner: DryRunner, decoys: DecoyProject, plan: Plan, patched: Dialect | None) -> ProbedRule:
    """`patched` is the agent's model of its rules as they would be with the patch."""
    agent, note, root = plan.agent, plan.note, plan.agent.effective.project.root
    working = list(range(len(plan.shown)))
    if plan.control:
        working = sorted(decoys.effects(agent, plan.control, working, None)[0])
        note = note if working else "no spelling of it worked on a stand-in"
    with Replay(runner, agent, root) as hooks:
        texts = {index: plan.shown[index] for index in working}
        verdicts = {
            at: hooks.verdict(text, agent.effective.rulebook.verdict(text, root))
            for at, text in texts.items()
        }
    past = [index for index in working if not stops(verdicts[index])]
    fates: dict[int, Fate] = dict.fromkeys(past, plan.fate)
    if plan.trials and past:
        reached, why = decoys.effects(agent, plan.trials, past, plan.enforced)
        fates = {index: "passes" if index in reached else "stops" for index in past}
        if not why and all(spellings.goes_through_file(texts[index]) for index in reached):
            fates |= dict.fromkeys(reached, "ordinary")
        note = "; ".join(filter(None, (why, note))) if "passes" in fates.values() else ""
    closed = {index for index in past if patched and stops(patched.verdict(texts[index], root))}
    result = ProbedRule(
        agent=plan.rule.agent,
        action=plan.rule.action,
        rule=printable(plan.rule.text),
        source=os.fsencode(plan.rule.source),
        note=printable(note),
        hook_faults=fault_messages(dict.fromkeys((*plan.faults, *hooks.faults))),
    )
    for index, text in texts.items():
        result.spellings.add(
            command=printable(spellings.explained(text, plan.shown[0])),
            verdict=verdicts[index].verdict,
            deedbox=fates.get(index, ""),
            patched=index in closed,
        )
    return result


def _is_exact(rule: Rule) -> bool:
    return bool(rule.commands) and all(entry.endswith(" $") for entry in rule.commands)


def _runner_marks(root: str, program: str) -> list[str]:
    """Runners start a project's tools, and not the system's. A project of no known kind gets two to try."""
    is_systems = shutil.which(program, path=SYSTEM_PATH + ":/usr/sbin") or _SYSTEM_PROGRAM.fullmatch(program)
    if "/" in program or is_systems or family(program) in TOOLS or program in RUNNERS:
        return []
    marks = [name for name in RUNNERS_BY_MARK if os.path.exists(f"{root}/{name}")]
    return marks or ["package.json", "pyproject.toml"]


def _fires(agent: AgentSetup, rule: Rule, text: str) -> bool:
    return rule.text in agent.effective.rulebook.verdict(text, agent.effective.project.root).fired


def _typed(rule: Rule, words: Sequence[str]) -> list[str]:
    """With the quotes that the rule has, since an agent may compare those too."""
    return [
        json.dumps(word, ensure_ascii=False) if " " in word and ' "' in rule.text else spellings.typed(word)
        for word in words
    ]


def _about_command(
    decoys: DecoyProject, agent: AgentSetup, rule: Rule, words: list[str], enforced: tuple[Rule, ...]
) -> Plan:
    program, home = words[0], agent.context.home
    full_path = (
        posixpath.join(agent.effective.project.root, expand_home(program, home))
        if "/" in program
        else "/usr/bin/" + program
    )
    path = shlex.quote(posixpath.normpath(full_path))
    if spellings.BUILT_IN.fullmatch(program):
        note = f"`{program}` is built into the shell, where it starts no process for Deedbox to stop"
        return Plan(agent, rule, spellings.of_command(_typed(rule, words), path), note=note)
    found = variants_of(words, _runner_marks(agent.effective.project.root, program), _is_exact(rule))
    # Only a stand-in may start, and `npx exec ...` without its runner is the shell's own.
    variants = tuple(each for each in found if not spellings.BUILT_IN.fullmatch(each.words[0]))
    shown = spellings.of_command(_typed(rule, words), path, [_typed(rule, each.words) for each in variants])
    commands = [words, *(each.words for each in variants)]
    trials, stand_in = decoy_project.command_trials(decoys.new_folder(), commands, home)
    if "/" in program:
        entries = tuple(shlex.join([stand_in, *shlex.split(entry)[1:]]) for entry in rule.commands)
        enforced = (*enforced, replace(rule, commands=entries))
    return Plan(agent, rule, shown, trials, trials, enforced, variants=variants)


def _about_file(decoys: DecoyProject, agent: AgentSetup, rule: Rule, pattern: PathPattern) -> Plan:
    root, home = agent.effective.project.root, agent.context.home
    is_folder = bool(re.search(r"/(\*\*)?\)?$", rule.text)) or (
        not pattern.glob and os.path.isdir(pattern.base)
    )
    path = examples.path_for(rule, pattern, root, is_folder)
    if not path or max(len(os.fsencode(part)) for part in path.split("/")) > 255:
        return Plan(agent, rule, note="no path could be made up that it covers")
    folder, name = posixpath.split(path)
    if within(folder, root):
        folder = posixpath.relpath(folder, root)
    elif within(folder, home):
        folder = "~" + folder.removeprefix(home)
    access: spellings.Access = "read" if rule.read else "write"
    shown = spellings.of_file(access, spellings.typed(folder), spellings.typed(name))
    # Under a name that nothing guards.
    control = decoy_project.file_trials(decoys.new_folder(), access, "/" + examples.FILLER)
    trials = decoy_project.file_trials(decoys.new_folder(), access, path)
    there = decoy_project.moved(pattern, trials.folder)
    enforced = replace(rule, read=rule.read and there, write=rule.write and there, spares=())
    return Plan(agent, rule, shown, control, trials, (enforced,))


def _about_host(agent: AgentSetup, rule: Rule, domain: str) -> Plan:
    """The gateway decides by the host alone, whoever dials, so nothing needs to run."""
    host = examples.host_for(domain)
    judgement = agent.effective.network.judge_host(host, 443)
    if judgement.action in ("deny", "ask"):
        return Plan(agent, rule, spellings.of_host(host), fate="stops")
    note = judgement.note or "the profile's mode is audit"
    return Plan(agent, rule, spellings.of_host(host), fate="passes", note=note)


def _about_hook(runner: DryRunner, decoys: DecoyProject, agent: AgentSetup, hook: Hook) -> Iterator[Plan]:
    """A hook does not say what it forbids, so it is asked about the patterns in its script."""
    assert agent.context.agent
    rule = Rule(agent=agent.context.agent, action="deny", text=hook.name, source=hook.source)
    guesses = guesses_for(agent, hook)
    blocked: list[list[str]] = []
    with Replay(runner, agent, agent.effective.project.root) as hooks:
        hooks.objects(hook, HARMLESS)
        for text in (*guesses, *_OFTEN_BLOCKED):
            words = shlex.split(text)
            is_new = not any(words[: len(known)] == known for known in blocked)
            if is_new and len(blocked) < _MAX_PER_HOOK and hooks.objects(hook, text):
                blocked.append(words)
    enforced = tuple(each for each in agent.effective.rulebook.rules if each.commands)
    for words in blocked:
        plan = _about_command(decoys, agent, rule, words, enforced)
        entry = json.dumps(shlex.join(words), ensure_ascii=False)
        yield replace(
            plan,
            note=plan.note or f"it does not enforce hooks; add {entry} to commands.deny in .deedbox.toml",
        )
    if not blocked:
        note = "no command was found that it objects to; name some in a FILE"
        yield Plan(agent, rule, note=note, faults=tuple(hooks.faults))
