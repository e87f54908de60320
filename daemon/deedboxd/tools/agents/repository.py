"""Asks git about a project, outside the sandbox.

A run could have written the repository, so every way for its settings to start a program is switched off.
"""

import os
import shutil
import subprocess
from functools import lru_cache

from msgspec import Struct

from deedboxd.host import disk
from deedboxd.host.repository import SYSTEM_PATH
from deedboxd.policy.context import Project

_SECONDS = 3
_NO_PROGRAMS = {"core.fsmonitor": "false", "core.hooksPath": "/dev/null"}


class Repository(Struct, frozen=True):
    """Each answer is empty or None where git fails or is slow."""

    project: Project
    home: str

    def head(self) -> str:
        """Such as "branch main at 0a1b2c3d4e5f". Every edit asks, so git is asked only after a change."""
        own, common = self.project.git_dir, self.project.git_common_dir
        if not own:
            return ""
        head = disk.peek(own + "/HEAD").strip()
        names = (
            f"{common}/{head.removeprefix('ref: ')}",
            *(f"{f}/reftable/tables.list" for f in (own, common)),
        )
        return _head(self, (head, *map(disk.peek, names), disk.stamp(f"{common}/packed-refs")))

    def ask_head(self) -> str:
        branch = (self._git("symbolic-ref", "--quiet", "--short", "HEAD") or "").strip()
        commit = (self._git("rev-parse", "--quiet", "--verify", "HEAD") or "")[:12]
        if not commit:
            return branch and f"branch {branch}, which has no commit yet"
        return f"{'branch ' + branch if branch else 'a detached HEAD'} at {commit}"

    def uncommitted(self) -> int | None:
        if (keys := self._git("config", "--list", "--name-only", "-z")) is None:
            return None
        filters = {key: "" for key in keys.split("\0") if key.startswith("filter.")}
        flags = ("--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=all")
        status = self._git("status", *flags, settings=filters)
        return None if status is None else status.count("\0")

    def worktrees(self) -> list[str]:
        lines = (self._git("worktree", "list", "--porcelain") or "").split("\n")
        found: list[str] = []
        for key, _, value in (line.partition(" ") for line in lines):
            if key == "worktree":
                found.append(value)
            elif key == "branch" and found:
                found[-1] += f" ({value.removeprefix('refs/heads/')})"
        return found

    def _git(self, *arguments: str, settings: dict[str, str] | None = None) -> str | None:
        if not self.project.git_dir or not (git := shutil.which("git", path=SYSTEM_PATH)):
            return None
        overrides = _NO_PROGRAMS | (settings or {})
        # An empty list of protocols stops a partial clone from fetching.
        env = {"HOME": self.home, "GIT_OPTIONAL_LOCKS": "0", "GIT_ALLOW_PROTOCOL": ""}
        env["GIT_CONFIG_COUNT"] = str(len(overrides))
        for number, (key, value) in enumerate(overrides.items()):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        try:
            result = subprocess.run(
                [git, *arguments],
                cwd=self.project.root,
                env=env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_SECONDS,
                check=True,
            )
        except (OSError, subprocess.SubprocessError):
            return None
        return os.fsdecode(result.stdout)


@lru_cache(maxsize=32)
def _head(repository: Repository, _refs: object) -> str:
    return repository.ask_head()
