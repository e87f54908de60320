"""Where each agent keeps its rules."""

import os
from collections.abc import Iterator
from typing import Literal, NamedTuple

from deedboxd.errors import Refusal
from deedboxd.host import disk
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
