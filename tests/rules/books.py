"""Loads a Box's rules as the daemon would, and applies them to programs and paths."""

import json
import posixpath
import shlex

import tomlkit

from box import REPOSITORY
from deedboxd.config.rulebook import load_rules
from deedboxd.policy.commands import Program, parse_command
from deedboxd.policy.context import Context, Project


def cases(name):
    return [json.loads(line) for line in (REPOSITORY / "tests/cases" / name).read_text().splitlines()]


def where(box, agent=None, cwd="", env=None, **tools):
    context = Context(str(box.project / cwd), str(box.home), env or {}, agent=agent, **tools)
    return Project(str(box.project)), context


def book(box, agent=None, **more):
    return load_rules(*where(box, agent, **more))


def verdict(box, text, agent=None, **more):
    return book(box, agent, **more).verdict(text, str(box.project)).verdict


def on_exec(rules, text):
    """What the first rule that covers the program says, or None."""
    first, *args = shlex.split(text)
    program = Program(frozenset({posixpath.basename(first)}), tuple(args), first, "/usr/bin/" + first, "/")
    covering = (
        rule for rule in rules.rules for entry in rule.commands if parse_command(entry).matches(program)
    )
    return next((rule.action for rule in covering), None)


def covers(rules, kind, path):
    return any(
        (pattern := getattr(rule, kind))
        and pattern.covers(str(path))
        and not any(spared.covers(str(path)) for spared in rule.spares)
        for rule in rules.rules
    )


def gemini_policies(box, *rules):
    complete = [{"toolName": "run_shell_command", "priority": 100} | rule for rule in rules]
    box.write(box.home / ".gemini/policies/rules.toml", tomlkit.dumps({"rule": complete}))
