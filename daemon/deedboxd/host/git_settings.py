"""Reads the settings that the user's git obeys in a project, to find the files that they make it run.

Every conditional include counts as met, and every value as the last, since a run can change the branch or
the remotes that decide between them.
"""

import os
import re
import shutil
from collections.abc import Iterator, Mapping

from msgspec import Struct

from deedboxd.errors import Refusal
from deedboxd.host import disk, repository
from deedboxd.host.project_root import checkout_top, core_worktree
from deedboxd.host.stamp_cache import StampCache, Stamps
from deedboxd.policy.context import Context, Project
from deedboxd.policy.git import CONFIG_NAMES, PROGRAM_WORDS, is_include
from deedboxd.policy.patterns import within

# A file with none of these words names no other file and no program, so git need not be started for it.
_WORTH_PARSING = re.compile(rf"include|{PROGRAM_WORDS}".encode(), re.IGNORECASE)
_VARIABLES = ("GIT_CONFIG_", "XDG_CONFIG_HOME", "PATH")


class Checkout(Struct, frozen=True):
    """The project's own work tree, or a submodule's."""

    top: str
    # The folders that core.hooksPath names.
    hook_folders: tuple[str, ...]
    settings: tuple[tuple[str, str], ...]


class GitSettings(Struct, frozen=True):
    # The project's git folders, with those of its submodules.
    git_dirs: tuple[str, ...]
    checkouts: tuple[Checkout, ...]
    # Present or absent: what an include names, and the user's own files where they lie in the project.
    included_files: tuple[str, ...]

    @property
    def hook_folders(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(path for each in self.checkouts for path in each.hook_folders))


_cache: StampCache[GitSettings] = StampCache()


def git_settings(project: Project, context: Context) -> GitSettings:
    """Raises Refusal if git cannot read one of the files."""
    env = {name: value for name, value in context.env.items() if name.startswith(_VARIABLES)}
    git_dirs = repository.git_dirs(project)
    key = (project, context.home, tuple(env.items()), tuple(git_dirs))
    return _cache.get(key, lambda stamps: _Reader(context.home, stamps).read(project, git_dirs, env))


class _Reader:
    def __init__(self, home: str, stamps: Stamps) -> None:
        self._home, self._stamps = home, stamps
        self._included: list[str] = []

    def read(self, project: Project, git_dirs: list[str], env: Mapping[str, str]) -> GitSettings:
        top = (project.git_dir and checkout_top(project.root, self._home)) or project.root
        users_files = [os.path.join(top, path) for path in _users_files(self._home, env)]
        shared = [*self._settings_in(users_files), *_settings_in_variables(env)]
        own = [folder for folder in git_dirs if folder in (project.git_dir, project.git_common_dir)]
        checkouts = [self._checkout(top, own, shared)]
        for module in (folder for folder in git_dirs if folder not in own):
            work_tree = core_worktree(disk.peek(module + "/config"))
            checkouts.append(self._checkout(os.path.join(module, work_tree), [module], shared))
        if not within(self._home, project.root):
            self._included += (path for path in users_files if within(os.path.realpath(path), project.root))
        included = tuple(dict.fromkeys(map(os.path.normpath, self._included)))
        return GitSettings(tuple(git_dirs), tuple(checkouts), included)

    def _checkout(self, top: str, git_dirs: list[str], shared: list[tuple[str, str]]) -> Checkout:
        top = os.path.normpath(top)
        files = [f"{folder}/{name}" for folder in git_dirs for name in CONFIG_NAMES]
        settings = (*shared, *self._settings_in(files))
        named = (self._path(top, value) for key, value in settings if key == "core.hookspath" and value)
        return Checkout(top, tuple(path for path in map(os.path.normpath, named) if path != top), settings)

    def _settings_in(self, files: list[str]) -> Iterator[tuple[str, str]]:
        """The settings in the files, and in all that they include."""
        waiting, seen = list(files), set()
        while waiting:
            path = waiting.pop()
            self._stamps[path] = disk.stamp(path)
            place = (os.path.realpath(os.path.dirname(path)), os.path.basename(path))
            if place in seen:
                continue
            seen.add(place)
            for key, value in _parse(path):
                yield key, value
                if is_include(key) and value:
                    waiting.append(self._path(place[0], value))
                    self._included.append(waiting[-1])

    def _path(self, start: str, value: str) -> str:
        value = value.removeprefix(":(optional)")
        if value == "~" or value.startswith("~/"):
            return self._home + value[1:]
        return os.path.join(start, os.path.expanduser(value))


def _users_files(home: str, env: Mapping[str, str]) -> Iterator[str]:
    """The usual files count even where a variable replaces them, since another shell may lack it."""
    yield from ("/etc/gitconfig", home + "/.gitconfig", home + "/.config/git/config")
    yield from filter(None, (env.get("GIT_CONFIG_SYSTEM"), env.get("GIT_CONFIG_GLOBAL")))
    if env.get("XDG_CONFIG_HOME"):
        yield env["XDG_CONFIG_HOME"] + "/git/config"
    # A git from conda or Homebrew has the system's file under its own prefix.
    git = shutil.which("git", path=env.get("PATH", ""))
    if git:
        yield os.path.dirname(os.path.dirname(git)) + "/etc/gitconfig"


def _settings_in_variables(env: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for name, key in env.items():
        if name.startswith("GIT_CONFIG_KEY_"):
            yield key.lower(), env.get(name.replace("KEY", "VALUE"), "")


def _parse(path: str) -> tuple[tuple[str, str], ...]:
    # Git runs as the same user, so it gets nothing either from a file that is absent or closed to them.
    if not disk.is_readable(path) or os.path.realpath(path) == os.devnull:
        return ()
    content = disk.read(path) or b""
    if not _WORTH_PARSING.search(content):
        return ()
    settings = repository.parse_config(content)
    if settings is None:
        raise Refusal(
            f"git cannot read {path}, so there is no telling which hooks it names. "
            "Mend it outside the sandbox: `git config --list` names the line"
        )
    return settings
