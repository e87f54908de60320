"""The one place that starts the host's git, outside the sandbox.

A run can have written the repository. So git comes from the system's folders or Deedbox's own, gets none of
the caller's variables, and has hooks, the file-system monitor and every transport switched off. Filters
cannot be switched off at once: a command that compares files must name each in `settings`.
"""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from functools import lru_cache

from deedbox.api.folders import own_path
from deedboxd.errors import Refusal
from deedboxd.host import disk
from deedboxd.host.own_paths import checkout_around, is_program
from deedboxd.policy.context import Project
from deedboxd.policy.git import add_settings

# With nothing left for a repository to start, its owner does not matter.
_SETTINGS = {"core.fsmonitor": "false", "core.hooksPath": "/dev/null", "safe.directory": "*"}
_ENV = {
    "GIT_ALLOW_PROTOCOL": "",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
}
_NO_HOME = "/nonexistent"
_MAX_MODULE_DEPTH = 64


class GitFailed(Refusal):
    """Git ran to its end, and gave an error."""


def _find_git() -> str | None:
    """One that was added to the system's comes first, being the newer. A run could rewrite a project's."""
    for folder in reversed(dict.fromkeys(own_path().split(":"))):
        if is_program(git := folder + "/git"):
            real = os.path.realpath(git)
            if not checkout_around(os.path.dirname(real), os.path.expanduser("~")):
                return git
    return None


def command(
    folder: str, *args: str, home: str = _NO_HOME, settings: Mapping[str, str] | None = None
) -> tuple[list[str], dict[str, str]]:
    """The argv and the whole environment that start git in a folder."""
    git = _find_git()
    if not git:
        raise Refusal(f"git is needed to guard this project, and is in none of {own_path()}. Install it")
    env = {**_ENV, "HOME": home}
    add_settings(env, {**_SETTINGS, **(settings or {})}.items())
    return [git, "-C", folder, *args], env


def run_git(
    folder: str,
    *args: str,
    home: str = _NO_HOME,
    settings: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    index: str = "",
    seconds: float = 30,
) -> bytes:
    """What git prints. Raises Refusal if it is absent, fails or is too slow."""
    argv, env = command(folder, *args, home=home, settings=settings)
    if index:
        env["GIT_INDEX_FILE"] = index
    try:
        done = subprocess.run(argv, input=stdin, capture_output=True, env=env, timeout=seconds)
    except subprocess.TimeoutExpired:
        raise Refusal(f"`git {args[0]}` took more than {seconds:g} seconds in {folder}") from None
    except OSError as error:
        raise Refusal(f"cannot start {argv[0]}: {error.strerror}") from None
    if done.returncode < 0:
        raise Refusal(f"`git {args[0]}` was killed by signal {-done.returncode} in {folder}")
    if done.returncode:
        cause = os.fsdecode(done.stderr).strip().partition("\n")[0]
        if "unknown repository extension" in cause:
            cause = (
                f"the repository is too new for {argv[0]}, which Deedbox needs to guard it. Link a newer git "
                f"into /usr/local/bin, or beside Deedbox's Python, in {os.path.dirname(sys.executable)}"
            )
        raise GitFailed(f"`git {args[0]}` failed in {folder}: {cause}")
    return done.stdout


def git_output(folder: str, *args: str) -> bytes | None:
    """For a question to which an error is an answer, such as whether a commit exists. Then it gives None."""
    try:
        return run_git(folder, *args)
    except GitFailed:
        return None


def require_readable(folder: str) -> None:
    """Raises GitFailed if git's errors here are no answers, since it cannot read the repository at all."""
    run_git(folder, "rev-parse", "--git-dir")


def parse_config(content: bytes) -> tuple[tuple[str, str], ...] | None:
    """A configuration's keys and values as git itself reads them, or None if git rejects it."""
    settings = parse_config_exactly(content)
    return None if settings is None else tuple((key, value or "") for key, value in settings)


def parse_config_exactly(content: bytes) -> tuple[tuple[str, str | None], ...] | None:
    """The same, with None for a key that stands alone. That means true, and an empty value false."""
    try:
        return _parse_config(content)
    except GitFailed:
        return None


@lru_cache(maxsize=32)
def _parse_config(content: bytes) -> tuple[tuple[str, str | None], ...]:
    output = run_git("/", "config", "--file", "-", "--no-includes", "--list", "-z", stdin=content)
    items = (item.partition("\n") for item in _split(output))
    return tuple((key, value if newline else None) for key, newline, value in items)


def _split(output: bytes) -> list[str]:
    return [item for item in os.fsdecode(output).split("\0") if item]


def head_commit(project: Project) -> str:
    """Empty where git knows of no commit. No file then counts as tracked, so more is hidden, never less."""
    if not project.git_dir or not project.git_common_dir or not _find_git():
        return ""
    head = disk.peek(project.git_dir + "/HEAD").strip()
    if head.startswith("ref: "):
        head = disk.peek(f"{project.git_common_dir}/{head[5:]}").strip()
    if not head.isalnum():  # the branch is packed
        head = os.fsdecode(git_output(project.root, "rev-parse", "--verify", "HEAD") or b"").strip()
    return head


@lru_cache(maxsize=32)
def tracked(root: str, commit: str, paths: tuple[str, ...] = ()) -> frozenset[str]:
    """The commit's files and folders in the project: all of them, or those at and on the way to `paths`."""
    if not commit:
        return frozenset()
    depth = () if paths else ("-r",)
    output = run_git(root, "ls-tree", "-z", "--name-only", "-t", *depth, commit, "--", *paths)
    return frozenset(f"{root}/{name}" for name in _split(output))


def git_dirs(project: Project) -> list[str]:
    """The project's git folders, with those of its submodules."""
    own = list(dict.fromkeys(filter(None, (project.git_dir, project.git_common_dir))))
    return own + [module for folder in own for module in _modules(folder + "/modules")]


def _modules(folder: str, depth: int = 0) -> Iterator[str]:
    if os.path.islink(folder) or not os.path.isdir(folder):
        return
    if depth > _MAX_MODULE_DEPTH:
        raise Refusal(f"{folder} lies deeper than the limit of {_MAX_MODULE_DEPTH} folders for a submodule")
    if disk.mode(folder + "/HEAD") or os.path.isfile(folder + "/config"):
        yield folder
        yield from _modules(folder + "/modules", depth + 1)
    else:
        for name in disk.names_in(folder):
            yield from _modules(f"{folder}/{name}", depth + 1)
