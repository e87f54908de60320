"""Carries over the folders that a user has given an agent to work in, besides the project.

Those on the agent's command line and in the user's own settings count at once. A project's settings can come
with a clone, so each of their folders waits for `deedbox trust`. None counts that a person should first be
warned of, such as home.
"""

import hashlib
import os
from collections.abc import Iterable, Sequence

from deedboxd.config.rule_files import Location, own_folder
from deedboxd.host import disk
from deedboxd.policy.context import Context, Project
from deedboxd.policy.file_entries import PRIVATE_FOLDERS
from deedboxd.policy.patterns import for_profile, within
from deedboxd.policy.profile import Profile, Setting
from deedboxd.policy.risks import risk_of
from deedboxd.policy.toml import load_toml
from deedboxd.rules.documents import load_json, without_comments

COMMAND_LINE = "the agent's command line"
# In one list. The rest need `deedbox allow`.
MAX_FOLDERS = 32

# Each agent's settings files, of which the user has the first, and the table and key of its list.
_SETTINGS = {
    "claude": (("settings.json", "settings.local.json"), "permissions", "additionalDirectories"),
    "codex": (("config.toml",), "sandbox_workspace_write", "writable_roots"),
    "gemini": (("settings.json",), "context", "includeDirectories"),
}


def settings_files(project: Project, context: Context) -> tuple[Location, ...]:
    """The files that may list such folders for the caller's agent."""
    if context.agent not in _SETTINGS:
        return ()
    path = f"{own_folder(context.agent, context)}/{_SETTINGS[context.agent][0][0]}"
    users = [] if within(path, project.root) else [Location(context.agent, "user", path)]
    return (*users, *(file for file in _projects_files(project) if file.agent == context.agent))


def projects_folders(profile: Profile, project: Project, context: Context) -> list[Setting]:
    """What the project's settings for any agent ask for, trusted or not."""
    files = _projects_files(project)
    return [each for file in files for each in _writes(_listed(file), file.path, profile, project, context)]


def digest_of(folder: Setting) -> str:
    """What trust records of a project's folder."""
    return hashlib.sha256(f"folder {folder.value}".encode()).hexdigest()


def extra_folders(
    trusted: Sequence[Setting], profile: Profile, project: Project, context: Context
) -> list[Setting]:
    """The caller's grants. `trusted` are those of `projects_folders` that a person has accepted."""
    writes = _writes(context.folders, COMMAND_LINE, profile, project, context)
    for file in settings_files(project, context):
        listed = _writes(_listed(file), file.path, profile, project, context)
        writes += (each for each in listed if file.scope == "user" or each in trusted)
    return [*writes, *(Setting("files.show", each.value, each.source) for each in writes)]


def _projects_files(project: Project) -> list[Location]:
    return [
        Location(agent, "project", f"{project.root}/.{agent}/{name}")
        for agent, (names, _, _) in _SETTINGS.items()
        for name in names
        if project.workspace != project.root
    ]


def _writes(
    listed: Iterable[str], source: str, profile: Profile, project: Project, context: Context
) -> list[Setting]:
    writes = []
    for written in filter(str.isprintable, listed):
        start, rest = (context.home, "." + written[1:]) if within(written, "~") else (project.root, written)
        folder = os.path.normpath(os.path.join(start, rest))
        write = Setting("files.write", for_profile(folder), source)
        # A run, or a clone, could have made a link.
        is_plain = os.path.realpath(folder) == folder and folder not in PRIVATE_FOLDERS
        is_outside = not within(folder, project.root)
        if is_plain and is_outside and not risk_of(write, profile, project.root, context.home):
            writes.append(write)
    return writes


def _listed(file: Location) -> list[str]:
    """A file that cannot be read gives nothing here. The agent, or reading its rules, says what is wrong."""
    text, (_, table, key) = disk.peek(file.path), _SETTINGS[file.agent]
    try:
        settings = load_toml(text) if file.path.endswith(".toml") else load_json(without_comments(text))
        folders = settings[table][key]
    except (ValueError, LookupError, TypeError, RecursionError):
        return []
    if not isinstance(folders, list):
        return []
    return [folder for folder in folders[:MAX_FOLDERS] if isinstance(folder, str)]
