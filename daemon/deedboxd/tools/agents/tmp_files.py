"""Leads a file tool's path under /tmp or /var/tmp to the file that the conversation's commands have there."""

import os

from deedboxd.errors import Refusal
from deedboxd.policy.files import FilePolicy
from deedboxd.policy.patterns import within
from deedboxd.tools.agents import targets
from deedboxd.tools.agents.events import Event, Tool


def tmp_file(event: Event, tool: Tool, folders: dict[str, str], files: FilePolicy) -> tuple[str, str] | None:
    """The path as commands see it, and in the host's folder behind it. None for any other file."""
    named = event.arguments.get(tool.keys[0])
    if tool.use not in ("read", "search", "write") or not isinstance(named, str) or named != named.strip():
        return None
    if "/tmp" not in folders:
        return None  # this agent's tools cannot be led anywhere
    path = os.path.normpath(os.path.join(event.cwd, targets.checked(named)))
    inside = next((top + path.removeprefix(own) for top, own in folders.items() if within(path, own)), path)
    top = next((top for top in folders if within(inside, top)), None)
    if not top or files.write_entry(inside).level != "private":
        return None
    outside = folders[top] + inside.removeprefix(top)
    access: targets.Access = "write" if tool.use == "write" else "read"
    # The host's own /tmp stays readable: a screenshot, or the output of a background task.
    if files.judge(access, inside).action != "allow" or (access == "read" and not os.path.lexists(outside)):
        return None
    if outside != outside.strip() or not within(os.path.realpath(outside), folders[top]):
        raise Refusal(f"{inside} leads out of the sandbox's {top}. Use a shell command")
    return inside, outside
