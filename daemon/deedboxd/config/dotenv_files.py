"""Finds the project's masked .env files before a run.

The warden masks any such file when it is opened, wherever it lies. Knowing one ahead adds what cannot be done
then: a mount, which makes the mask a wall, a way for git to pass over it, and its values for the gateway.
"""

import os
from collections import deque
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from deedboxd.host import disk, repository
from deedboxd.host.masked_files import MaskedFiles, read_regular
from deedboxd.host.stamp_cache import StampCache, Stamps
from deedboxd.policy import dotenv
from deedboxd.policy.context import Project
from deedboxd.policy.files import FilePolicy
from deedboxd.policy.mount_plan import MaskedFile, Mount, Plan
from deedboxd.policy.patterns import within
from deedboxd.policy.profile import Profile

# Each folder is examined at every start. They are taken level by level, so the deepest are left out.
MAX_FOLDERS = 128
MAX_FOLDERS_UNWATCHED = 100_000
# Each costs a mount.
MAX_FILES = 32
_LARGE_FOLDER_BYTES = 1 << 16
_SKIPPED = ("node_modules", "site-packages", "__pycache__", ".git", ".venv", "venv", "target")

_names: StampCache[tuple[str, ...]] = StampCache()


class Found(NamedTuple):
    file: MaskedFile
    real: bytes
    shown: bytes


def find_masked(files: FilePolicy, masks: MaskedFiles, thorough: bool = False) -> list[Found]:
    project, limit = files.project, MAX_FOLDERS_UNWATCHED if thorough else MAX_FOLDERS
    if not project.writable:
        return []
    found = {}
    for name in _names.get((project.root, limit), lambda stamps: _search(project.root, limit, stamps)):
        path = os.path.realpath(name)
        # A run can make the link, so it may lead only to another such file, or to one of the project's.
        is_fair = dotenv.is_dotenv(path) or disk.is_projects_own(path, project.root)
        content = read_regular(path) if is_fair and masks.covers(name) and masks.may_cover(path) else None
        masked = masks.masked(content) if content else None
        if (
            content
            and len(content) <= dotenv.MAX_BYTES
            and masked
            and files.judge("read", path).action != "deny"
        ):
            file = _describe(project, path, content, masked.names)
            found[path] = Found(file, content, masked.content)
    return list(found.values())[: None if thorough else MAX_FILES]


def with_masks(plan: Plan, found: list[Found], project: Project) -> Plan:
    """Where only writes are watched, reads are watched after all unless git passes over every such file."""
    if not found:
        return plan
    mounts = [Mount("masked", each.file.path, False, each.shown) for each in found if each.file.mounted]
    walled = not plan.watch_reads and all(
        each.file.mounted and (not project.git_dir or is_ignored(each.file.path)) for each in found
    )
    masked = tuple(each.file for each in found)
    return replace(plan, mounts=(*plan.mounts, *mounts), masked=masked, watch_reads=not walled)


def is_ignored(path: str) -> bool:
    folder, name = os.path.split(path)
    listed = repository.git_output(
        folder, "ls-files", "--others", "--ignored", "--exclude-standard", "--", name
    )
    return bool(listed)


def credentials_in(found: list[Found], profile: Profile) -> dict[str, str]:
    """The values that `network.credentials` names. As with loaders, the top's .env.local comes first."""
    names = {credential.env for credential in profile.network.credentials}
    values: dict[str, str] = {}
    for each in sorted(found, key=_precedence) if names else ():
        values = {name: value for name, value in dotenv.values(each.real).items() if name in names} | values
    return values


def _precedence(found: Found) -> tuple[int, bool, bool]:
    folder, name = os.path.split(found.file.path)
    return folder.count("/"), name != ".env.local", name != ".env"


def _describe(project: Project, path: str, content: bytes, names: tuple[str, ...]) -> MaskedFile:
    """Git takes a mounted file for a changed one, so a file that is as it was committed gets no mount."""
    if not within(path, project.root):
        return MaskedFile(path, names, mounted=True)
    folders = (each for each in disk.upwards(os.path.dirname(path)) if each.startswith(project.root + "/"))
    if any(os.path.lexists(folder + "/.git") for folder in folders):
        return MaskedFile(path, names, mounted=False)
    commit = repository.head_commit(project)
    committed = _committed(project.root, commit, path) if commit else None
    if committed == content:
        return MaskedFile(path, names, mounted=False)
    return MaskedFile(path, names, mounted=True, git="ignore" if committed is None else "keep")


@lru_cache(maxsize=64)
def _committed(root: str, commit: str, path: str) -> bytes | None:
    return repository.git_output(root, "cat-file", "blob", f"{commit}:./{os.path.relpath(path, root)}")


def _search(root: str, limit: int, stamps: Stamps) -> tuple[str, ...]:
    names: list[str] = []
    waiting = deque([root])
    while waiting and len(stamps) < limit:
        folder = waiting.popleft()
        stamps[folder] = disk.stamp(folder)
        try:
            if folder != root and limit == MAX_FOLDERS and os.stat(folder).st_size > _LARGE_FOLDER_BYTES:
                continue
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        waiting += [] if entry.name in _SKIPPED else [entry.path]
                    elif "env" in entry.name or "vars" in entry.name:
                        names += filter(dotenv.is_dotenv, [entry.path])
        except OSError:
            continue
    return tuple(sorted(names, key=lambda name: (name.count("/"), name)))
