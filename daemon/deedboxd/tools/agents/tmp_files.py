"""Leads a file tool's path under /tmp or /var/tmp to the file that the conversation's commands have there."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from deedboxd.errors import Refusal
from deedboxd.policy.agent_rules import Rule
from deedboxd.policy.files import FilePolicy
from deedboxd.policy.patterns import within
from deedboxd.tools.agents import targets
from deedboxd.tools.agents.events import Event, Json, Tool


class TmpFile(NamedTuple):
    access: targets.Access
    # As commands see it, and in the host's folder behind that.
    inside: str
    outside: str


def lead_to_tmp(
    event: Event, tool: Tool, folders: dict[str, str], files: FilePolicy
) -> tuple[Json, list[TmpFile]] | None:
    """The call's new arguments, and its files. None unless every file that it names is such a one."""
    keys = [key for key in tool.keys if event.arguments.get(key) is not None]
    # Only an agent whose tools can be led has a /tmp on the host.
    if "/tmp" not in folders or tool.use == "fetch" or len(keys) != 1:
        return None
    value = event.arguments[keys[0]]
    if not isinstance(value, str):
        return None
    access: targets.Access = "read" if tool.use in ("read", "search") else "write"
    named = targets.patched(value) if tool.use == "patch" else [(access, value)]
    found = {name: _find(access, name, event.cwd, folders, files) for access, name in named}
    led = {name: file for name, file in found.items() if file}
    if not led or len(led) < len(found):
        return None
    places = {name: file.outside for name, file in led.items()}
    value = targets.with_places(value, places) if tool.use == "patch" else places[value]
    return event.arguments | {keys[0]: value}, list(led.values())


def needs_no_prompt(files: list[TmpFile], rules: Sequence[Rule]) -> bool:
    """Whether Copilot would do this in /tmp unasked. It would still ask about the folder behind that.

    A hook's approval also passes Copilot's deny rules, so none is given if one may be about a file tool.
    """
    if any(rule.action == "deny" and not rule.text.startswith(("shell", "url")) for rule in rules):
        return False
    may_write = any((rule.action, rule.text) == ("allow", "write") for rule in rules)
    return may_write or all(file.access == "read" for file in files)


def _find(
    access: targets.Access, name: str, cwd: str, folders: dict[str, str], files: FilePolicy
) -> TmpFile | None:
    path = os.path.normpath(os.path.join(cwd, targets.checked(name)))
    inside = next((top + path.removeprefix(own) for top, own in folders.items() if within(path, own)), path)
    top = next((top for top in folders if within(inside, top)), None)
    if not top or name != name.strip() or files.write_entry(inside).level != "private":
        return None
    outside = folders[top] + inside.removeprefix(top)
    # The host's own /tmp stays readable: a screenshot, or the output of a background task.
    if files.judge(access, inside).action != "allow" or (access == "read" and not os.path.lexists(outside)):
        return None
    if outside != outside.strip() or not within(os.path.realpath(outside), folders[top]):
        raise Refusal(f"{inside} leads out of the sandbox's {top}. Use a shell command")
    return TmpFile(access, inside, outside)
