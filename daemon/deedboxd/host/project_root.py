"""Finds a project's root and its git folders, and notices when the root has moved.

Git is never run, since a repository's configuration can name programs. The git folders become writable, and
a `.git` file arrives with untrusted content, so a folder outside the checkout counts only if it points back.
"""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress

from deedboxd.errors import Refusal
from deedboxd.host.disk import check_out_of_reach, mode, peek, upwards
from deedboxd.policy.context import Context, Project
from deedboxd.policy.patterns import within

PROFILE_NAME = ".deedbox.toml"
# How far below a folder that is renamed a nested project is looked for.
NESTED_DEPTH = 2
_NEVER_PROJECTS = (".git", "node_modules", "site-packages")

_CORE_SECTION = re.compile(r"^[ \t]*\[core\](.*?)(?=^[ \t]*\[|\Z)", re.I | re.M | re.S)
_WORKTREE_KEY = re.compile(r'^[ \t]*worktree[ \t]*=[ \t]*(?:"(.*)"|([^#;\n]*))', re.I | re.M)


class ProjectMoved(Exception):
    """No call of a run in the project can be judged any more."""


class ProjectPlace:
    """Notices that a project's folder, or one above it, was renamed, replaced or removed.

    A profile and the agents' rules are applied by path. Once the project is elsewhere they would cover
    nothing, so whatever was set up for the old path must end.
    """

    def __init__(self, project: Project) -> None:
        self._root = os.fsencode(project.root)
        self._found: os.stat_result | None = None
        with suppress(OSError):
            self._found = os.lstat(self._root)
        self.complaint = f"{project.root} was moved or removed, so its profile and rules no longer cover it"

    def has_moved(self) -> bool:
        """Also true if that cannot be told. It costs one stat."""
        try:
            now, then = os.lstat(self._root), self._found
        except OSError:
            return True
        return then is None or now.st_ino != then.st_ino or now.st_dev != then.st_dev

    def require_unmoved(self) -> None:
        if self.has_moved():
            raise ProjectMoved(self.complaint)


def find_project(cwd: str, home: str) -> Project:
    """The nearest folder with a profile, else git's top level, else the current folder."""
    repository: Project | None = None
    for folder in _candidates(cwd):
        too_wide = within(home, folder)
        if too_wide and repository:
            break
        if mode(os.path.join(folder, PROFILE_NAME)):
            top = checkout_top(folder, home)
            return Project(folder, True, *(git_folders(top) if top else (None, None)))
        if not too_wide and _is_checkout(folder):
            here = Project(folder, True, *git_folders(folder))
            if here.git_dir != here.git_common_dir:
                return here
            repository = repository or here
    return repository or Project(cwd, writable=not within(home, cwd))


def project_for(context: Context) -> Project:
    return context.project or find_project(context.cwd, context.home)


def project_at(root: str, home: str) -> Project:
    """The folder as a project of its own. No git folder outside it counts, not even a linked worktree's."""
    if not os.path.isdir(root):
        raise Refusal(f"the root, {root}, is not a folder. Make it first")
    if within(home, root):
        raise Refusal(f"the root, {root}, holds your home, so runs could change all of that. Name another")
    own, common = git_folders(root) if _is_checkout(root) else (None, None)
    if own and common and within(own, root) and within(common, root):
        return Project(root, True, own, common, workspace=root)
    return Project(root, workspace=root)


def profile_below(folder: str, depth: int = NESTED_DEPTH) -> str | None:
    """The path, from the folder, of a nested project's profile in it. Installed packages are passed over."""
    if mode(f"{folder}/{PROFILE_NAME}"):
        return "/" + PROFILE_NAME
    if depth == 0:
        return None
    try:
        with os.scandir(folder) as entries:
            names = [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
    except OSError as error:
        check_out_of_reach(folder, error)
        return None
    for name in names:
        found = name not in _NEVER_PROJECTS and profile_below(f"{folder}/{name}", depth - 1)
        if found:
            return f"/{name}{found}"
    return None


def checkout_top(root: str, home: str) -> str | None:
    """The top of the checkout that holds a project. A repository at home holds no project but home."""
    for folder in _candidates(root):
        if folder != root and within(home, folder):
            break
        if _is_checkout(folder):
            return folder
    return None


def _candidates(start: str) -> Iterator[str]:
    """The folders from here up, short of a shared one such as /tmp, where anyone can plant a file."""
    shared = stat.S_ISVTX | stat.S_IWOTH
    for folder in upwards(start):
        if folder != start and os.path.isdir(folder) and os.stat(folder).st_mode & shared == shared:
            return
        yield folder


def _is_checkout(folder: str) -> bool:
    marker = os.path.join(folder, ".git")
    # A run can move HEAD aside for a later run's benefit, but not the configuration.
    return os.path.isfile(marker) or bool(mode(marker + "/HEAD") or mode(marker + "/config"))


def _is_repository(folder: str) -> bool:
    return os.path.lexists(folder + "/HEAD") and os.path.isdir(folder + "/objects")


def git_folders(top: str) -> tuple[str | None, str | None]:
    """The checkout's own git folder and the one that it shares, where they are provably its own."""
    marker = os.path.join(top, ".git")
    if os.path.isdir(marker) and not os.path.islink(marker):
        return marker, marker
    own = _follow(top, ".git" if os.path.isdir(marker) else _line(marker).removeprefix("gitdir: "))
    if own is None:
        return None, None
    if common := _follow(own, _line(own + "/commondir")):
        linked = (
            os.path.dirname(own) == common + "/worktrees"
            and _is_repository(common)
            and _follow(own, os.path.dirname(_line(own + "/gitdir"))) == top
        )
        return (own, common) if linked else (None, None)
    if _is_repository(own) and (within(own, top) or _follow(own, _core_worktree(own)) == top):
        return own, own
    return None, None


def _line(path: str) -> str:
    return peek(path).rstrip("\r\n")


def _follow(folder: str, pointer: str) -> str | None:
    return os.path.realpath(os.path.join(folder, pointer)) if pointer and "\0" not in pointer else None


def _core_worktree(git_dir: str) -> str:
    # A sparse checkout moves the setting to config.worktree.
    return core_worktree(peek(git_dir + "/config") + "\n" + peek(git_dir + "/config.worktree"))


def core_worktree(text: str) -> str:
    """The last value of core.worktree in git's configuration, or nothing."""
    values = [
        quoted or bare.strip()
        for section in _CORE_SECTION.findall(text)
        for quoted, bare in _WORKTREE_KEY.findall(section)
    ]
    return re.sub(r'\\(["\\])', r"\1", values[-1]) if values else ""
