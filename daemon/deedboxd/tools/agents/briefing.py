"""What the model is told when a conversation starts. No I/O."""

from collections.abc import Sequence

from deedbox.api.text import number_of, printable
from deedboxd.policy.context import Project
from deedboxd.policy.profile import Entries, Profile

_MAX_ITEMS = 20


def briefing(project: Project, profile: Profile, is_writable: bool) -> list[str]:
    files, network = profile.files, profile.network
    writable = [project.root] * is_writable + [value for value in _values(files.write) if value != "."]
    reachable = _values(network.allow) + [f"localhost:{port}" for port in _values(network.host_ports)]
    reachable += [f"the {tool} registry" for tool in _values(network.registries)]
    lines = [
        "Your shell commands run in the Deedbox sandbox, and your file tools follow the same limits.",
        "Writable: " + _listed([*writable, "a /tmp of this conversation's own"]),
        "Read-only: everything else, with git's hooks and configuration and the agents' settings.",
        "Hidden: " + _listed(["keys and logins", *_own(files.hide)]),
        "Reachable from commands: " + _listed(reachable or ["no host"]),
    ]
    more = {
        "Also read-only": _own(files.read_only),
        "Denied hosts": _values(network.deny),
        "Denied commands": _values(profile.commands.deny),
        "Waits for the user's approval": _values(profile.commands.ask + network.ask),
    }
    lines += [f"{label}: {_listed(values)}" for label, values in more.items() if values]
    if profile.mode == "audit":
        lines.append("Audit mode: forbidden commands and connections are logged, but not stopped.")
    lines.append("`deedbox why [PATH|HOST|COMMAND]` explains a denial, and `deedbox log` shows your runs.")
    return [*lines, "When something is denied, do not look for another way to do it: tell the user."]


def repository_lines(head: str, uncommitted: int | None, worktrees: Sequence[str]) -> list[str]:
    if not head:
        return []
    count = "" if uncommitted is None else f", with {number_of(uncommitted, 'uncommitted file')}"
    line = f"Git: on {printable(head)}{count}."
    return [line, "Worktrees: " + _listed(worktrees)] if worktrees else [line]


def _values(entries: Entries) -> list[str]:
    return [entry.value for entry in entries]


def _own(entries: Entries) -> list[str]:
    """What the user or the project chose, or all of home."""
    return [entry.value for entry in entries if entry.source.startswith("/") or entry.value == "~"]


def _listed(values: Sequence[str]) -> str:
    rest = f", and {len(values) - _MAX_ITEMS} more" if len(values) > _MAX_ITEMS else ""
    return ", ".join(map(printable, values[:_MAX_ITEMS])) + rest + "."
