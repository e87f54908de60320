"""Asks the host's git about a repository, in ways that start no program that the repository names."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from functools import lru_cache

from deedboxd.host import disk
from deedboxd.policy.context import Project
from deedboxd.policy.git import Setting

# Not the caller's PATH, which may hold a folder that runs can write.
SYSTEM_PATH = "/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin:/nix/var/nix/profiles/default/bin"
_INERT = ("-c", "core.fsmonitor=false", "-c", "protocol.allow=never", "--no-replace-objects")


def _git(folder: str, *args: str, home: str = "/nonexistent", stdin: bytes = b"") -> list[str] | None:
    """The NUL-separated output, or None if git is absent or fails."""
    output = git_output(folder, *args, home=home, stdin=stdin)
    return None if output is None else os.fsdecode(output).rstrip("\0").split("\0")


def git_output(folder: str, *args: str, home: str = "/nonexistent", stdin: bytes = b"") -> bytes | None:
    """Only for commands that neither refresh the index nor filter or compare the files."""
    if not (git := shutil.which("git", path=SYSTEM_PATH)):
        return None
    env = {"HOME": home, "GIT_LITERAL_PATHSPECS": "1", "GIT_NO_LAZY_FETCH": "1"}
    try:
        done = subprocess.run(
            [git, "-C", folder, *_INERT, *args], input=stdin, capture_output=True, env=env, timeout=30
        )
    except subprocess.TimeoutExpired:
        return None
    return None if done.returncode else done.stdout


@lru_cache(maxsize=16)
def parse_config(content: bytes) -> tuple[Setting, ...] | None:
    """A configuration's settings as git itself reads them, or None if it cannot."""
    items = _git("/", "config", "--file", "-", "--no-includes", "--list", "-z", stdin=content)
    return None if items is None else tuple(item.partition("\n")[::2] for item in items if item)


def head_commit(project: Project) -> str:
    """Empty where there is no repository, or no commit yet."""
    if not project.git_dir or not project.git_common_dir:
        return ""
    head = disk.peek(project.git_dir + "/HEAD").strip()
    if head.startswith("ref: "):
        head = disk.peek(f"{project.git_common_dir}/{head[5:]}").strip()
    if not head.isalnum():  # the branch is packed
        head = "".join(_git(project.root, "rev-parse", "--verify", "HEAD") or ()).strip()
    return head


@lru_cache(maxsize=32)
def tracked(root: str, commit: str, paths: tuple[str, ...] = ()) -> frozenset[str]:
    """The commit's files and folders in the project: all of them, or those at and on the way to `paths`."""
    if not commit:
        return frozenset()
    depth = () if paths else ("-r", "-t")
    names = _git(root, "ls-tree", "-z", "--name-only", "-t", *depth, commit, "--", *paths) or ()
    return frozenset(f"{root}/{name}" for name in names if name)


def git_dirs(project: Project) -> list[str]:
    """The project's git folders, with those of its submodules."""
    own = list(dict.fromkeys(filter(None, (project.git_dir, project.git_common_dir))))
    return own + [module for folder in own for module in _modules(folder + "/modules")]


def _modules(folder: str, depth: int = 0) -> Iterator[str]:
    if depth > 16 or os.path.islink(folder) or not os.path.isdir(folder):
        return
    if os.path.exists(folder + "/HEAD"):
        yield folder
        yield from _modules(folder + "/modules", depth + 1)
    else:
        for name in os.listdir(folder):
            yield from _modules(f"{folder}/{name}", depth + 1)


def named_paths(project: Project, home: str) -> tuple[str, ...]:
    """The hook folders and included files that git's settings name."""
    if not project.git_dir:
        return ()
    files = [f"{project.git_common_dir}/config", f"{project.git_dir}/config.worktree"]
    files += (f"{home}/.gitconfig", f"{home}/.config/git/config")
    return _named_paths(project.root, home, tuple(map(disk.stamp, files)))


@lru_cache(maxsize=32)
def _named_paths(root: str, home: str, _stamps: object) -> tuple[str, ...]:
    items = _git(root, "config", "--list", "--includes", "--show-origin", "-z", home=home) or []
    top = next((folder for folder in disk.upwards(root) if os.path.lexists(folder + "/.git")), root)
    paths = []
    for origin, item in zip(items[::2], items[1::2], strict=False):
        key, _, value = item.partition("\n")
        value = home + value[1:] if value.startswith("~/") else value
        if key == "core.hookspath" and value:
            # Husky's `_` folder only calls the scripts beside it.
            paths.append(os.path.join(top, value).rstrip("/").removesuffix("/_"))
        elif key.startswith(("include.", "includeif.")) and key.endswith(".path"):
            paths.append(os.path.join(top, os.path.dirname(origin.removeprefix("file:")), value))
    return tuple(path for path in map(os.path.normpath, paths) if path != top)
