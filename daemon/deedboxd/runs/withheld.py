"""Keeps a command from running with a withheld variable silently empty.

A command that expands one is refused, and so is one whose shell script, make target or package script counts
on one. Any other mention in these gets a notice. What a program reads by itself cannot be seen, so a run
that fails is told which secrets it lacked.
"""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from deedbox.api.text import first_few
from deedboxd.errors import Refusal
from deedboxd.host import disk
from deedboxd.policy.context import Context
from deedboxd.policy.environment import SECRET
from deedboxd.policy.files import FilePolicy
from deedboxd.rules.scripts_run import is_shell_script, scripts_run
from deedboxd.rules.tasks import tasks_run, text_of
from deedboxd.rules.variables import expanded, is_tested, mentioned

_MOST_SCRIPTS = 32
_MOST_TASKS = 96
_MOST_NAMED = 8
_MOST_PROJECTS = 256


class Script(NamedTuple):
    name: str
    text: str
    is_shell: bool


def check_withheld(text: str, withheld: Mapping[str, str], context: Context, files: FilePolicy) -> list[str]:
    """The notices for a command. Raises Refusal if it must not run. `withheld` gives each name's reason."""
    if not withheld:
        return []
    for name in sorted(expanded(text, withheld)):
        raise Refusal(_refusal("the command", name, withheld[name]))
    named = mentioned(text, withheld)
    callers = text
    for script in islice(scripts_of(text, context, files), _MOST_SCRIPTS):
        named |= mentioned(script.text, withheld)
        if script.is_shell:
            for name in sorted(expanded(script.text, withheld)):
                if not is_tested(script.text, name) and not re.search(rf"\b{re.escape(name)}=", callers):
                    raise Refusal(_refusal(script.name, name, withheld[name]))
            callers += "\n" + script.text
    return [f"{name} was withheld, since {withheld[name]}. {_fix(name)}" for name in sorted(named)]


class WithheldLately:
    """What each project's last run did not get, for `deedbox why`. It holds names and reasons, no values."""

    def __init__(self) -> None:
        self._by_project: dict[str, Mapping[str, str]] = {}
        self._wanted: dict[str, list[str]] = {}

    def note(self, root: str, withheld: Mapping[str, str], text: str) -> None:
        if len(self._by_project) >= _MOST_PROJECTS:
            self._by_project.clear()
            self._wanted.clear()
        self._by_project[root] = withheld
        if named := mentioned(text, withheld):
            self._wanted[root] = sorted(named)

    def wanted(self, root: str) -> list[str]:
        """The withheld variables in the last command that named any."""
        return self._wanted.get(root, [])

    def of(self, root: str) -> Mapping[str, str]:
        return self._by_project.get(root, {})


def failure_line(withheld: Mapping[str, str]) -> str:
    """Empty if the run lacked no secret."""
    names = [name for name, reason in withheld.items() if reason == SECRET]
    if not names:
        return ""
    listed = first_few(names, _MOST_NAMED)
    return f"the run did not get {listed}. {_fix(names[0] if len(names) == 1 else 'NAME')}"


def _refusal(user: str, name: str, reason: str) -> str:
    return (
        f"{user} uses ${name}, which is withheld, since {reason}. Nothing was run. {_fix(name)}\n"
        f"To run without it, start the command with: {name}=;"
    )


def _fix(name: str) -> str:
    return f"To pass it: deedbox allow {shlex.quote(name)}"


def scripts_of(text: str, context: Context, files: FilePolicy) -> Iterator[Script]:
    """The scripts and tasks that the command starts, and those that its tasks start in turn."""
    waiting, seen = [(text, context.cwd)], set[tuple[str, str]]()
    while waiting:
        caller, folder = waiting.pop(0)
        for word in scripts_run(caller)[:_MOST_SCRIPTS]:
            path = _real_path(word, folder, context.home)
            if script := _text_at(path, files):
                yield Script(path, script, is_shell_script(path, script))
        for task in tasks_run(caller):
            path = _real_path(task.file, folder, context.home)
            if (path, task.name) not in seen and len(seen) < _MOST_TASKS:
                seen.add((path, task.name))
                if script := text_of(task, _text_at(path, files)):
                    yield Script(f"{task.name or 'the first target'} in {path}", script, True)
                    waiting.append((script, os.path.dirname(path)))


def _real_path(word: str, folder: str, home: str) -> str:
    return os.path.realpath(os.path.join(folder, re.sub(r"^~(?=/)", lambda _: home, word)))


def _text_at(path: str, files: FilePolicy) -> str:
    """A file that the run may not read tells it nothing."""
    text = disk.peek(path) if files.judge("read", path).action == "allow" else ""
    return "" if "\0" in text else text
