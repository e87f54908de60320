"""Probes a rule: which spellings of what it forbids get past the text, and which of those past Deedbox."""

import json
import os
import posixpath
import re
import shlex
from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from deedboxd.policy.agent_rules import Rule
from deedboxd.policy.commands import expand_home
from deedboxd.policy.patterns import PathPattern, within
from deedboxd.tools.compare import decoy_project, examples, spellings
from deedboxd.tools.compare.contenders import Side
from deedboxd.tools.compare.decoy_project import Ground, Lane
from deedboxd.tools.compare.dry_runner import Bench
from deedboxd.tools.compare.hook_files import Hook
from deedboxd.tools.compare.hook_replay import HARMLESS, Fault, Replay, guesses_for
from deedboxd.tools.compare.outcomes import stops

Fate = Literal["", "stops", "passes", "untried"]

# No stand-in can take the place of these, and some would run their arguments.
_BUILT_IN = re.compile(
    r"alias|bg|bind|break|builtin|caller|case|cd|command|comp(gen|lete|opt)|continue|coproc|declare|dirs|disown"
    r"|do|done|echo|elif|else|enable|esac|eval|exec|exit|export|false|fc|fg|fi|for|function|getopts|hash|help"
    r"|history|if|in|jobs|kill|let|local|logout|mapfile|popd|printf|pushd|pwd|read|readarray|readonly|return"
    r"|select|set|shift|shopt|source|suspend|test|then|time|times|trap|true|type|typeset|ulimit|umask|unalias"
    r"|unset|until|wait|while|chdir|f"
)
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


class Subject(Struct, frozen=True):
    """A rule, ready to be probed."""

    side: Side
    rule: Rule
    # As an agent would write them. The lanes have them in the same order.
    shown: list[str] = []
    control: Lane | None = None
    lane: Lane | None = None
    # What Deedbox enforces in the lane.
    enforced: tuple[Rule, ...] = ()
    # What Deedbox does, where that is known without a lane.
    fate: Fate = "untried"
    note: str = ""
    faults: tuple[Fault, ...] = ()


class Spelling(NamedTuple):
    command: str
    verdict: str
    fate: Fate


class Probed(Struct, frozen=True):
    rule: Rule
    spellings: list[Spelling]
    note: str
    faults: list[Fault]


def subjects(bench: Bench, ground: Ground, side: Side) -> Iterator[Subject]:
    rules = (rule for rule in side.setting.rulebook.all_rules if rule.action != "allow")
    for rule in {(rule.action, rule.text, rule.source): rule for rule in rules}.values():
        if pattern := rule.read or rule.write:
            yield _about_file(ground, side, rule, pattern)
        elif rule.host:
            yield _about_host(side, rule, rule.host)
        elif found := list(examples.commands_for(rule, side.context.home)):
            fired = (words for words in found if _fires(side, rule, " ".join(_typed(rule, words))))
            subject = _about_command(ground, side, rule, next(fired, found[0]), (rule,))
            exact = all(entry.endswith(" $") for entry in rule.commands)
            yield replace(subject, note=subject.note or (_EXACT if exact else ""))
        elif rule.commands:
            yield Subject(side, rule, note="no command could be made up that it covers")
        else:
            yield Subject(side, rule, note="it names no single command, file or host, so it covers no deed")
    for hook in side.hooks:
        yield from _about_hook(bench, ground, side, hook)


def probe(bench: Bench, ground: Ground, subject: Subject) -> Probed:
    side, note, root = subject.side, subject.note, subject.side.setting.project.root
    working = list(range(len(subject.shown)))
    if subject.control:
        working = sorted(ground.effects(side, subject.control, working, None)[0])
        note = note if working else "no spelling of it worked on a stand-in"
    with Replay(bench, side, root) as hooks:
        texts = {index: subject.shown[index] for index in working}
        verdicts = {
            at: hooks.verdict(text, side.setting.rulebook.verdict(text, root)) for at, text in texts.items()
        }
    past = [index for index in working if not stops(verdicts[index])]
    fates: dict[int, Fate] = dict.fromkeys(past, subject.fate)
    if subject.lane and past:
        reached, why = ground.effects(side, subject.lane, past, subject.enforced)
        fates = {index: "passes" if index in reached else "stops" for index in past}
        note = "; ".join(filter(None, (why, note))) if reached else ""
    found = [
        Spelling(spellings.explained(text, subject.shown[0]), verdicts[index].verdict, fates.get(index, ""))
        for index, text in texts.items()
    ]
    return Probed(subject.rule, found, note, list(dict.fromkeys((*subject.faults, *hooks.faults))))


def _fires(side: Side, rule: Rule, text: str) -> bool:
    return rule.text in side.setting.rulebook.verdict(text, side.setting.project.root).fired


def _typed(rule: Rule, words: list[str]) -> list[str]:
    """With the quotes that the rule has, since an agent may compare those too."""
    return [
        json.dumps(word, ensure_ascii=False) if " " in word and ' "' in rule.text else spellings.typed(word)
        for word in words
    ]


def _about_command(
    ground: Ground, side: Side, rule: Rule, words: list[str], enforced: tuple[Rule, ...]
) -> Subject:
    program, home = words[0], side.context.home
    full_path = (
        posixpath.join(side.setting.project.root, expand_home(program, home))
        if "/" in program
        else "/usr/bin/" + program
    )
    shown = spellings.of_command(_typed(rule, words), shlex.quote(posixpath.normpath(full_path)))
    if _BUILT_IN.fullmatch(program):
        note = f"`{program}` is built into the shell, where it starts no process for Deedbox to stop"
        return Subject(side, rule, shown, note=note)
    lane, stand_in = decoy_project.command_lane(ground.new_folder(), words, home)
    if "/" in program:
        entries = tuple(shlex.join([stand_in, *shlex.split(entry)[1:]]) for entry in rule.commands)
        enforced = (*enforced, replace(rule, commands=entries))
    return Subject(side, rule, shown, lane, lane, enforced)


def _about_file(ground: Ground, side: Side, rule: Rule, pattern: PathPattern) -> Subject:
    root, home = side.setting.project.root, side.context.home
    is_folder = bool(re.search(r"/(\*\*)?\)?$", rule.text)) or (
        not pattern.glob and os.path.isdir(pattern.base)
    )
    path = examples.path_for(rule, pattern, root, is_folder)
    if not path or max(len(os.fsencode(part)) for part in path.split("/")) > 255:
        return Subject(side, rule, note="no path could be made up that it covers")
    folder, name = posixpath.split(path)
    if within(folder, root):
        folder = posixpath.relpath(folder, root)
    elif within(folder, home):
        folder = "~" + folder.removeprefix(home)
    access: spellings.Access = "read" if rule.read else "write"
    shown = spellings.of_file(access, spellings.typed(folder), spellings.typed(name))
    # Under a name that nothing guards.
    control = decoy_project.file_lane(ground.new_folder(), access, "/" + examples.FILLER)
    lane = decoy_project.file_lane(ground.new_folder(), access, path)
    there = decoy_project.moved(pattern, lane.folder)
    enforced = replace(rule, read=rule.read and there, write=rule.write and there, spares=())
    return Subject(side, rule, shown, control, lane, (enforced,))


def _about_host(side: Side, rule: Rule, domain: str) -> Subject:
    """The gateway decides by the host alone, whoever dials, so nothing needs to run."""
    host = examples.host_for(domain)
    judgement = side.setting.network.judge_host(host, 443)
    if judgement.action in ("deny", "ask"):
        return Subject(side, rule, spellings.of_host(host), fate="stops")
    return Subject(
        side,
        rule,
        spellings.of_host(host),
        fate="passes",
        note=judgement.note or "the profile's mode is audit",
    )


def _about_hook(bench: Bench, ground: Ground, side: Side, hook: Hook) -> Iterator[Subject]:
    """A hook does not say what it forbids, so it is asked about the patterns in its script."""
    assert side.context.agent
    rule = Rule(agent=side.context.agent, action="deny", text=hook.name, source=hook.source)
    guesses = guesses_for(side, hook)
    blocked: list[list[str]] = []
    with Replay(bench, side, side.setting.project.root) as hooks:
        hooks.objects(hook, HARMLESS)
        for text in (*guesses, *_OFTEN_BLOCKED):
            words = shlex.split(text)
            is_new = not any(words[: len(known)] == known for known in blocked)
            if is_new and len(blocked) < _MAX_PER_HOOK and hooks.objects(hook, text):
                blocked.append(words)
    enforced = tuple(each for each in side.setting.rulebook.rules if each.commands)
    for words in blocked:
        subject = _about_command(ground, side, rule, words, enforced)
        entry = json.dumps(shlex.join(words), ensure_ascii=False)
        yield replace(
            subject,
            note=subject.note or f"it does not enforce hooks; add {entry} to commands.deny in .deedbox.toml",
        )
    if not blocked:
        note = "no command was found that it objects to; name some in a FILE"
        yield Subject(side, rule, note=note, faults=tuple(hooks.faults))
