"""Leads a file tool's path under /tmp to the file that the conversation's commands have there."""

import os

from deedboxd.errors import Refusal
from deedboxd.policy.files import FilePolicy
from deedboxd.policy.patterns import within
from deedboxd.tools.agents import targets
from deedboxd.tools.agents.events import Event, Tool


def tmp_file(event: Event, tool: Tool, folder: str, files: FilePolicy) -> tuple[str, str] | None:
    """The path as commands see it, and in `folder`, which is their /tmp. None for any other file."""
    named = event.arguments.get(tool.keys[0])
    if tool.use not in ("read", "search", "write") or not isinstance(named, str) or named != named.strip():
        return None
    path = os.path.normpath(os.path.join(event.cwd, targets.checked(named)))
    inside = "/tmp" + path.removeprefix(folder) if within(path, folder) else path
    access: targets.Access = "write" if tool.use == "write" else "read"
    if not within(inside, "/tmp") or files.write_entry(inside).level != "private":
        return None
    outside = folder + inside.removeprefix("/tmp")
    # The host's own /tmp stays readable: a screenshot, or the output of a background task.
    if files.judge(access, inside).action != "allow" or (access == "read" and not os.path.lexists(outside)):
        return None
    if outside != outside.strip() or not within(os.path.realpath(outside), folder):
        raise Refusal(f"{inside} leads out of the conversation's /tmp. Use a shell command")
    return inside, outside
