"""Where each agent keeps its rules, and the files that were meant to be there but are misnamed."""

import os
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

from deedboxd.errors import Refusal
from deedboxd.host import disk
from deedboxd.host.project_root import PROFILE_NAME
from deedboxd.policy.agent_rules import Finding
from deedboxd.policy.context import Context, Project
from deedboxd.policy.patterns import within
from deedboxd.rules.ignore_files import IGNORE_FILES

Scope = Literal["project", "user", "system"]

SYSTEM = "/etc"


class Location(NamedTuple):
    agent: str
    scope: Scope
    path: str
    is_folder: bool = False


# A project's paths start at its root, a user's at the agent's own folder, and the system's at SYSTEM.
_FILES: dict[str, tuple[tuple[Scope, str], ...]] = {
    "claude": (
        ("system", "claude-code/managed-settings.json"),
        ("system", "claude-code/managed-settings.d/*.json"),
        ("project", ".claude/settings.local.json"),
        ("project", ".claude/settings.json"),
        ("user", "settings.json"),
    ),
    "codex": (
        ("system", "codex/rules/*.rules"),
        ("project", ".codex/rules/*.rules"),
        ("user", "rules/*.rules"),
    ),
    "gemini": (
        ("system", "gemini-cli/policies/*.toml"),
        ("user", "policies/*.toml"),
        ("system", "gemini-cli/settings.json"),
        ("project", ".gemini/settings.json"),
        ("user", "settings.json"),
    ),
    "cursor": (("project", ".cursor/cli.json"), ("user", "cli-config.json")),
    "antigravity": (("user", "settings.json"),),
}
_MOST_IN_FOLDER = 100
# The variable that moves an agent's own folder, what follows its value, and the folder's usual name.
_OWN_FOLDERS = {
    "claude": ("CLAUDE_CONFIG_DIR", "", ".claude"),
    "codex": ("CODEX_HOME", "", ".codex"),
    "gemini": ("GEMINI_CLI_HOME", ".gemini", ".gemini"),
    "cursor": ("CURSOR_CONFIG_DIR", "", ".cursor"),
    "copilot": ("COPILOT_HOME", "", ".copilot"),
    "antigravity": ("", "", ".gemini/antigravity-cli"),
}
# Each right name, and the slips of it.
_SLIPS = {
    PROFILE_NAME: "deedbox.toml .deedbox.yaml .deedbox.yml .deedbox.json .deedbox.toml.txt .Deedbox.toml",
    ".claude/settings.json": "claude/settings.json .claude/setting.json .claude/settings.jsonc "
    ".claude/Settings.json .claude/permissions.json",
    ".claude/settings.local.json": ".claude/settings-local.json .claude/local.settings.json",
    ".codex/rules/default.rules": ".codex/default.rules .codex/rules/default.rule",
    ".gemini/settings.json": "gemini/settings.json",
    ".cursor/cli.json": ".cursor/cli-config.json",
}


def locate(project: Project, context: Context) -> list[Location]:
    found: dict[str, Location] = {}
    others = list(_other_starts(project, context.cwd))
    for agent, files in _FILES.items():
        if context.agent not in (None, agent):
            continue
        starts = {"system": SYSTEM, "user": own_folder(agent, context), "project": project.root.rstrip("/")}
        for scope, name in files:
            if scope == "project" and project.workspace == project.root:
                continue
            # When the project is the home folder, the user's entry comes later and wins.
            found |= {each.path: each for each in _expand(agent, scope, f"{starts[scope]}/{name}")}
            for start in others if scope == "project" else ():
                nested = _expand(agent, scope, f"{start}/{name}")
                found |= {each.path: each for each in nested if disk.mode(each.path)}
    if context.agent in (None, "claude") and (path := _shared_local_settings(project)):
        found.setdefault(path, Location("claude", "project", path))
    return list(found.values())


def locate_ignore_files(project: Project, context: Context) -> list[Location]:
    """Only those that exist, so that a run may make one."""
    starts = [*_other_starts(project, context.cwd)]
    starts += [] if project.workspace == project.root else [project.root.rstrip("/")]
    return [
        Location(agent, "project", f"{start}/{name}")
        for name, agent in IGNORE_FILES.items()
        for start in starts
        if context.agent in (None, agent) and os.path.isfile(f"{start}/{name}")
    ]


def own_folder(agent: str, context: Context) -> str:
    variable, suffix, usual = _OWN_FOLDERS[agent]
    moved = context.env.get(variable)
    return os.path.normpath(os.path.join(context.cwd, moved, suffix)) if moved else f"{context.home}/{usual}"


def _other_starts(project: Project, cwd: str) -> Iterator[str]:
    """The folders below the root that the agent may have been started in."""
    while cwd != project.root and within(cwd, project.root):
        if not (project.workspace and within(cwd, project.workspace)):
            yield cwd
        cwd = os.path.dirname(cwd)


def _shared_local_settings(project: Project) -> str | None:
    """In a linked worktree, Claude Code also reads the main checkout's local settings."""
    common = project.git_common_dir
    if common and common != project.git_dir and common.endswith("/.git"):
        return common.removesuffix(".git") + ".claude/settings.local.json"
    return None


def _expand(agent: str, scope: Scope, path: str) -> Iterator[Location]:
    folder, _, name = path.rpartition("/")
    if not name.startswith("*"):
        yield Location(agent, scope, path)
        return
    yield Location(agent, scope, folder, is_folder=True)
    try:
        names = sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        if scope == "system" and isinstance(error, PermissionError):
            return
        raise Refusal(f"cannot read the rules in {folder}: {error.strerror}") from None
    if len(names := [each for each in names if each.endswith(name[1:])]) > _MOST_IN_FOLDER:
        raise Refusal(
            f"cannot read the rules in {folder}: it has more than the limit of {_MOST_IN_FOLDER} files"
        )
    yield from (Location(agent, scope, f"{folder}/{each}") for each in names)


def misnamed_files(root: str, in_use: Collection[str]) -> Iterator[Finding]:
    """Files that look like a profile or a rule file, under a name that nothing reads.

    A slip beside the right file is taken for a copy or a sample. `in_use` are read under any name.
    """
    for right, slips in _SLIPS.items():
        for slip in slips.split():
            path = f"{root.rstrip('/')}/{slip}"
            # Every run looks, and access() is the quickest way to learn that a file is absent.
            is_there = os.access(path, os.F_OK) and os.path.isfile(path)
            if is_there and path not in in_use and not os.path.lexists(os.path.join(root, right)):
                problem = "nothing reads a file of this name"
                yield Finding(slip, path, problem, f"rename it to {right}", is_advice=True)
