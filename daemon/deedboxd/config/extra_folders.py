"""Carries over the folders that a user has given Claude Code as `additionalDirectories`.

Only the user's own settings count. A project's can come with a clone, and must not widen the sandbox.
"""

import json
import os

from deedboxd.config.rule_files import locate
from deedboxd.host import disk
from deedboxd.policy.context import Context, Project
from deedboxd.policy.file_entries import PRIVATE_FOLDERS
from deedboxd.policy.patterns import for_profile, within
from deedboxd.policy.profile import Profile, Setting
from deedboxd.policy.risks import risk_of


def settings_file(project: Project, context: Context) -> str | None:
    """The file that may list such folders for this caller."""
    if context.agent != "claude":
        return None
    own = (place.path for place in locate(project, context) if place.scope == "user")
    return next((path for path in own if not within(path, project.root)), None)


def extra_folders(path: str, profile: Profile, project: Project, context: Context) -> list[Setting]:
    """A grant for each folder, but for those that a person should first be warned of, such as home."""
    settings: list[Setting] = []
    for written in _listed(path):
        start, rest = (context.home, "." + written[1:]) if within(written, "~") else (project.root, written)
        folder = os.path.normpath(os.path.join(start, rest))
        write = Setting("files.write", for_profile(folder), path)
        # A run, or a clone, could have made a link.
        is_plain = os.path.realpath(folder) == folder and folder not in PRIVATE_FOLDERS
        is_outside = not within(folder, project.root)
        if is_plain and is_outside and not risk_of(write, profile, project.root, context.home):
            settings += (write, Setting("files.show", write.value, path))
    return settings


def _listed(path: str) -> list[str]:
    """A file that cannot be read gives nothing here. Reading its rules then says what is wrong with it."""
    try:
        folders = json.loads(disk.peek(path))["permissions"]["additionalDirectories"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return []
    if not isinstance(folders, list):
        return []
    return [folder for folder in folders if isinstance(folder, str) and folder.isprintable()]
