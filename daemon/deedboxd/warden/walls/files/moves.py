"""Judges a rename, which for a folder is a change to every file in it.

The caller holds the ChangeLock alone, so no run can add to the folder while it is looked through.
"""

import errno
import os
import stat
from collections.abc import Iterator, Sequence

from deedboxd.host.contents import read_content
from deedboxd.host.project_root import PROFILE_NAME, profile_below
from deedboxd.policy import git
from deedboxd.policy.deeds import ALLOW, Judgement
from deedboxd.policy.files import FilePolicy
from deedboxd.warden.walls.calls.lookup import Place
from deedboxd.warden.walls.calls.view import View

# A folder with more files than this is not looked through. Programs answer EXDEV by copying.
MAX_MOVED_FILES = 200_000


def judge_moves(files: FilePolicy, view: View, ends: Sequence[tuple[Place, Place]]) -> Judgement:
    """The strictest judgement on any file that leaves or arrives. Each pair is a source and its new place."""
    found = ALLOW
    for source, destination in ends:
        for judgement in _judgements(files, view, source, destination):
            if judgement.action == "deny":
                return judgement
            if found is ALLOW or judgement.action == "ask":
                found = judgement
    return found


def _judgements(files: FilePolicy, view: View, source: Place, destination: Place) -> Iterator[Judgement]:
    moved = [("", stat.S_ISLNK(source.mode))]
    if stat.S_ISDIR(source.mode) and files.move_matters(source.path, destination.path):
        moved += names_below(view.outside(source.path))
    elif stat.S_ISDIR(source.mode) and files.write_entry(source.path).level == "write":
        # The profile would move along, but a run could then move the project's files back without it.
        profile = profile_below(view.outside(source.path))
        if profile and not _is_projects_own(files, source.path + profile):
            moved.append((profile, False))
    if stat.S_ISLNK(destination.mode):
        yield files.judge_link(destination.path)
    for name, is_link in moved:
        old, new = source.path + name, destination.path + name
        yield files.judge("delete", old)
        if name and git.is_control_file(old) and git.is_control_file(new):
            yield files.judge("delete", new)  # a repository moves whole, and stays as guarded as it was
        elif is_link:
            yield from (files.judge_link(old), files.judge_link(new))
        else:
            yield files.judge("write", new)


def _is_projects_own(files: FilePolicy, profile: str) -> bool:
    """Whether it is only a copy of the project's profile, as in a clone or a worktree."""
    copy, own = read_content(profile), read_content(f"{files.project.root}/{PROFILE_NAME}")
    return bool(copy and own and copy.digest == own.digest)


def names_below(top: str) -> list[tuple[str, bool]]:
    """Each path below the folder, from there, and whether it is a symlink."""
    found: list[tuple[str, bool]] = []
    waiting = [""]
    while waiting:
        folder = waiting.pop()
        with os.scandir(top + folder) as entries:
            for entry in entries:
                found.append((f"{folder}/{entry.name}", entry.is_symlink()))
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(f"{folder}/{entry.name}")
        if len(found) > MAX_MOVED_FILES:
            raise OSError(errno.EXDEV, "too large to look through")
    return found
