"""Judges an agent's file and fetch tools, which act on the host and never pass through the sandbox."""

import os
from collections.abc import Iterator

from msgspec.structs import replace

from deedbox.api.folders import Folders
from deedboxd.config.effective import Effective
from deedboxd.policy.context import Context
from deedboxd.policy.deeds import ALLOW, Judgement, Kind
from deedboxd.policy.endpoints import host_port
from deedboxd.policy.file_entries import OWN, PRIVATE_HOME
from deedboxd.policy.files import FilePolicy
from deedboxd.policy.patterns import under, within
from deedboxd.tools.agents import targets
from deedboxd.tools.agents.agent import Agent
from deedboxd.tools.agents.events import Event, Tool
from deedboxd.tools.agents.fetch_checks import judge_fetch
from deedboxd.tools.agents.masked_checks import masked_refusal
from deedboxd.tools.agents.searches import Search

_NOT_THE_HOSTS = Judgement(
    "deny",
    "only the project is writable",
    OWN,
    note="shell commands have their own copy of this folder, so write the file with one of those",
)


Checked = tuple[Kind, str, Judgement]


def check_tool(
    agent: Agent, event: Event, tool: Tool, effective: Effective, context: Context, folders: Folders
) -> list[Checked]:
    if tool.use == "fetch":
        # Only Claude Code tells whether a person is there to be asked.
        can_ask = event.is_attended if agent.name == "claude" else agent.asks_by == "answer"
        return [
            ("http", host_port(host, port), judge_fetch(host, port, effective, context, folders, can_ask))
            for host, port in dict.fromkeys(targets.hosts(event, tool))
        ]
    named = targets.files(event, tool, context.home)
    paths = dict.fromkeys((access, os.path.realpath(path)) for access, path in named)
    folder = os.path.realpath(agent.folder(context))
    notebooks = [under(folder, pattern) for pattern in agent.notebooks]
    found: list[Checked] = []
    for access, path in paths:
        judgement = _judge_file(access, path, effective)
        if tool.use == "search" and (judgement.action == "allow" or judgement.rule == PRIVATE_HOME):
            judgement = next(_hidden_below(path, effective), judgement)
        if tool.use == "search" and judgement.action != "deny":
            judgement = _hidden_lines(Search(event, path), effective.files) or judgement
        if judgement.action != "deny":
            judgement = masked_refusal(event, tool, path, effective) or judgement
        if (judgement.source or "").startswith(OWN) and any(own.covers(path) for own in notebooks):
            judgement = ALLOW
        found.append((access, path, judgement))
    return found


def _judge_file(access: targets.Access, path: str, effective: Effective) -> Judgement:
    judgement = effective.files.judge(access, path)
    if access != "read" and judgement.action != "deny" and effective.files.write_entry(path).level != "write":
        return _NOT_THE_HOSTS
    if access == "read" and judgement is ALLOW and not os.path.isdir(path):
        return effective.files.ignoring(path) or ALLOW
    return judgement


def _hidden_below(folder: str, effective: Effective) -> Iterator[Judgement]:
    """A search of home would print its keys. One within the project is judged by what it would find."""
    if not (effective.project.writable and within(folder, effective.project.root)):
        for pattern in effective.files.unreadable:
            if not pattern.glob and within(pattern.base, folder) and os.path.lexists(pattern.base):
                judgement = effective.files.judge("read", pattern.base)
                if judgement.action == "deny" and (pattern.base != folder or not judgement.grant):
                    note = "the search would read what that hides, so search a narrower folder"
                    yield Judgement("deny", judgement.rule, judgement.source, note=note)


def _hidden_lines(search: Search, files: FilePolicy) -> Judgement | None:
    path = search.hidden_hit(files)
    if not path:
        return None
    note = f"the search would print {path}, so leave that out, or search with a shell command"
    return replace(files.judge("read", path), note=note)
