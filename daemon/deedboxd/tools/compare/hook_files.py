"""Finds the user's own hooks that an agent runs before a shell command."""

import glob
import json
import re
import shlex
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from deedbox.api.folders import Folders
from deedboxd.config import rule_files
from deedboxd.errors import Refusal
from deedboxd.host import disk
from deedboxd.policy import jsonc
from deedboxd.policy.agent_rules import RuleFile
from deedboxd.policy.context import Context, Project
from deedboxd.policy.text_patterns import searcher
from deedboxd.rules.documents import Table, read_json, read_toml, table
from deedboxd.tools.agents.known import AGENTS
from deedboxd.tools.agents.launchers import Launchers

# Sees the command's text where other events see a tool's name.
CURSOR_SHELL_EVENT = "beforeShellExecution"


class _Layout(Struct, frozen=True):
    default_seconds: float
    # Globs under /etc, the agent's own folder, and the project's root.
    system: tuple[str, ...]
    user: tuple[str, ...]
    project: tuple[str, ...]


_LAYOUTS = {
    "claude": _Layout(
        600,
        ("claude-code/managed-settings.json", "claude-code/managed-settings.d/*.json"),
        ("settings.json",),
        (".claude/settings.json", ".claude/settings.local.json"),
    ),
    "codex": _Layout(600, (), ("hooks.json", "config.toml"), (".codex/hooks.json", ".codex/config.toml")),
    "gemini": _Layout(60, ("gemini-cli/settings.json",), ("settings.json",), (".gemini/settings.json",)),
    "copilot": _Layout(30, ("github-copilot/policy.d/*.json",), ("hooks/*.json",), (".github/hooks/*.json",)),
    "cursor": _Layout(30, ("cursor/hooks.json",), ("hooks.json",), (".cursor/hooks.json",)),
    "antigravity": _Layout(30, (), ("config/hooks.json",), (".agents/hooks.json",)),
}


class Hook(Struct, frozen=True):
    agent: str
    event: str
    tool: str
    source: str
    # Text for a shell, or an argv.
    command: str | tuple[str, ...]
    seconds: float
    fails_closed: bool = False
    # Conditions on the command: a Claude Code rule, and a regular expression.
    if_rule: str = ""
    if_found: str = ""

    @property
    def text(self) -> str:
        return self.command if isinstance(self.command, str) else shlex.join(self.command)

    @property
    def name(self) -> str:
        return f"hook {self.text}"


class _Written(Struct, rename="camel"):
    """A handler, or a group of them under one matcher."""

    matcher: str | None = None
    hooks: "list[_Written] | None" = None
    type: str = "command"
    command: str = ""
    bash: str = ""
    args: list[str] | None = None
    timeout: float | None = None
    timeout_sec: float | None = None
    on_failure: str = ""
    fail_closed: bool = False
    condition: str = msgspec.field(default="", name="if")
    in_background: bool = msgspec.field(default=False, name="async")


def find_hooks(project: Project, context: Context, folders: Folders) -> tuple[list[Hook], list[str]]:
    """The hooks, without Deedbox's own, and a warning for each that cannot be replayed."""
    assert context.agent
    agent, ours = context.agent, Launchers(folders).folder
    documents = list(_documents(agent, project, context))
    switches = [
        (file, document["disableAllHooks"]) for file, document in documents if "disableAllHooks" in document
    ]
    warnings = []
    if switches and switches[-1][1] is True:
        warnings.append(
            f"{switches[-1][0].path} sets disableAllHooks, so the user's and project's hooks never run"
        )
        documents = [(file, document) for file, document in documents if file.scope == "system"]
    found: dict[object, Hook] = {}
    for file, document in documents:
        for event, written in _handlers(agent, file, document):
            hook = _hook(agent, event, file.path, written)
            if written.type != "command":
                warnings.append(f"a {written.type} hook in {file.path} is no script, so it is not replayed")
            elif written.in_background:
                warnings.append(f"{hook.name} in {file.path} is async, so it can block nothing")
            elif hook.text and ours not in hook.text and not re.search(r"deedbox['\"]? hook ", hook.text):
                found.setdefault(replace(hook, source=""), hook)
    return list(found.values()), warnings


def _documents(agent: str, project: Project, context: Context) -> Iterator[tuple[RuleFile, Table]]:
    layout = _LAYOUTS[agent]
    places: dict[rule_files.Scope, tuple[str, tuple[str, ...]]] = {
        "system": (rule_files.SYSTEM, layout.system),
        "user": (AGENTS[agent].folder(context), layout.user),
        "project": (project.root, layout.project),
    }
    for scope, (folder, names) in places.items():
        for path in (path for name in names for path in sorted(glob.glob(f"{glob.escape(folder)}/{name}"))):
            text = (disk.read(path) or b"").decode("utf-8-sig", "surrogateescape")
            file = RuleFile(
                path, jsonc.without_comments(text) if AGENTS[agent].reads_comments else text, scope
            )
            yield file, read_toml(file) if path.endswith(".toml") else read_json(file)


def _handlers(agent: str, file: RuleFile, document: Table) -> Iterator[tuple[str, _Written]]:
    events = [event for event, stage in AGENTS[agent].stages.items() if stage in ("before", "launch")]
    # Antigravity's top-level keys are names that the user chooses.
    holders: list[Any] = (
        list(document.values()) if agent == "antigravity" else [table(file, document, "hooks")]
    )
    for holder in holders:
        for event in events if isinstance(holder, dict) and holder.get("enabled") is not False else ():
            try:
                if re.search(r"\\u0000", json.dumps(holder.get(event), default=str)):
                    raise ValueError("it holds a NUL")
                for group in msgspec.convert(holder.get(event) or [], list[_Written]):
                    if event == CURSOR_SHELL_EVENT:
                        searcher(group.matcher or "")
                    elif not _selects(group.matcher or "", _shell_tool(agent)):
                        continue
                    yield from ((event, each) for each in ([group] if group.hooks is None else group.hooks))
            except ValueError as error:
                raise Refusal(f"cannot read the {event} hooks in {file.path}: {error}") from None


def _shell_tool(agent: str) -> str:
    return next(name for name, tool in AGENTS[agent].tools.items() if tool.use == "shell")


def _selects(matcher: str, tool: str) -> bool:
    if matcher in ("", "*"):
        return True
    if re.fullmatch(r"[\w|, -]+", matcher):
        return tool in re.split(r"[|, ]", matcher)
    return searcher(matcher)(tool)


def _hook(agent: str, event: str, source: str, written: _Written) -> Hook:
    seconds = (written.timeout_sec or written.timeout or 0) / (1000 if agent == "gemini" else 1)
    text = written.bash or written.command
    closing = {
        "claude": written.on_failure == "block",
        "codex": written.on_failure == "block",
        "cursor": written.fail_closed,
    }
    return Hook(
        agent=agent,
        event=event,
        tool=_shell_tool(agent),
        source=source,
        command=text if written.args is None else (text, *written.args),
        seconds=seconds if seconds > 0 else _LAYOUTS[agent].default_seconds,
        fails_closed=closing.get(agent, False),
        if_rule=written.condition if agent == "claude" else "",
        if_found=(written.matcher or "") if event == CURSOR_SHELL_EVENT else "",
    )
