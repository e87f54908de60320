"""The agents that a comparison is about, each with its rules and hooks."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from deedbox.api.folders import Folders
from deedboxd.config.effective import Effective, load_effective
from deedboxd.config.rulebook import load_rules
from deedboxd.errors import Refusal
from deedboxd.host.project_root import find_project
from deedboxd.policy.context import Context, Project
from deedboxd.runs.wire import AGENTS
from deedboxd.tools.compare.hook_answers import Answer
from deedboxd.tools.compare.hook_files import Hook, find_hooks


class AgentSetup(Struct, frozen=True):
    """One agent: the caller as that agent, the rules and profile that then apply, and its hooks."""

    context: Context
    effective: Effective
    hooks: tuple[Hook, ...] = ()
    # What each hook has said of a text in a folder, so that none is asked twice.
    answers: dict[tuple[Hook, str, str], Answer] = {}


def find_agents(
    context: Context, folders: Folders, agents: Sequence[str], with_hooks: bool
) -> tuple[list[AgentSetup], list[str]]:
    """The agents named, or else those found, and what the user should know of them."""
    if unknown := [name for name in agents if name not in AGENTS]:
        raise Refusal(f"unknown agent {unknown[0]!r}: choose from {', '.join(AGENTS)}")
    project = find_project(context.cwd, context.home)
    setups: list[AgentSetup] = []
    warnings: list[str] = []
    for name in dict.fromkeys(agents or AGENTS):
        own = replace(context, agent=name)
        hooks, skipped = find_hooks(project, own, folders) if with_hooks else ([], [])
        warnings += skipped if with_hooks else _unreplayed(project, own, folders)
        rules = load_rules(project, own).all_rules
        if agents and not hooks and all(rule.action == "allow" for rule in rules):
            hint = ". Give them with --deny-tool" if name == "copilot" else ""
            warnings.append(f"{name} has no deny or ask rules here{hint}")
        if agents or rules or hooks:
            setups.append(AgentSetup(own, load_effective(own, folders, project), tuple(hooks)))
    if with_hooks and not any(agent.hooks for agent in setups):
        warnings.append("no hook on a shell tool was found to replay")
    if not setups:
        warnings.append("no agent has rules here, so only the profile applies")
        setups.append(AgentSetup(context, load_effective(context, folders, project)))
    return setups, warnings


def _unreplayed(project: Project, context: Context, folders: Folders) -> list[str]:
    try:
        hooks, _ = find_hooks(project, context, folders)
    except Refusal:
        return []  # only a replay needs them to be sound
    return [f"{context.agent} also has hooks on its shell tool. To count them, add --hooks"] if hooks else []
