"""Keeps a command from running with a withheld variable silently empty.

A command that expands one is refused, and so is a shell script that it runs which counts on one. Any other
mention, in the command or its scripts, gets a notice. What a program reads by itself cannot be seen, so a
run that fails is told which secrets it lacked.
"""

import os
import re
import shlex
from collections.abc import Iterator, Mapping

from deedboxd.errors import Refusal
from deedboxd.host import disk
from deedboxd.policy.context import Context
from deedboxd.policy.environment import SECRET
from deedboxd.policy.files import FilePolicy
from deedboxd.rules.scripts_run import is_shell_script, scripts_run
from deedboxd.rules.variables import expanded, is_tested, mentioned

_MOST_SCRIPTS = 16
_MOST_NAMED = 8
_MOST_PROJECTS = 256


def check_withheld(text: str, withheld: Mapping[str, str], context: Context, files: FilePolicy) -> list[str]:
    """The notices for a command. Raises Refusal if it must not run. `withheld` gives each name's reason."""
    if not withheld:
        return []
    for name in sorted(expanded(text, withheld)):
        raise Refusal(_refusal("the command", name, withheld[name]))
    named = mentioned(text, withheld)
    for path, script in _scripts(text, context, files):
        named |= mentioned(script, withheld)
        if is_shell_script(path, script):
            for name in sorted(expanded(script, withheld)):
                if not is_tested(script, name) and not re.search(rf"\b{re.escape(name)}=", text):
                    raise Refusal(_refusal(path, name, withheld[name]))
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
    listed = ", ".join(names[:_MOST_NAMED]) + (" and more" if len(names) > _MOST_NAMED else "")
    return f"the run did not get {listed}. {_fix(names[0] if len(names) == 1 else 'NAME')}"


def _refusal(user: str, name: str, reason: str) -> str:
    return (
        f"{user} uses ${name}, which is withheld, since {reason}. Nothing was run. {_fix(name)}\n"
        f"To run without it, start the command with: {name}=;"
    )


def _fix(name: str) -> str:
    return f"To pass it: deedbox allow {shlex.quote(name)}"


def _scripts(text: str, context: Context, files: FilePolicy) -> Iterator[tuple[str, str]]:
    """Each script that the command runs, with its text. One that the run may not read tells it nothing."""
    for word in scripts_run(text)[:_MOST_SCRIPTS]:
        path = os.path.realpath(os.path.join(context.cwd, re.sub(r"^~(?=/)", lambda _: context.home, word)))
        if files.judge("read", path).action == "allow":
            script = disk.peek(path)
            if "\0" not in script:
                yield path, script
