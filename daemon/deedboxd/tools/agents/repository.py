"""What an agent is told about its repository: the branch, the uncommitted files and the worktrees.

No guard depends on these answers, so one that git cannot give in time is left out.
"""

import os

from msgspec import Struct

from deedboxd.errors import Refusal
from deedboxd.host import disk
from deedboxd.host.repository import GitFailed, run_git
from deedboxd.host.stamp_cache import StampCache, Stamps
from deedboxd.policy.context import Project

_SECONDS = 3
_heads: StampCache[str] = StampCache()


class Repository(Struct, frozen=True):
    project: Project
    home: str

    def head(self) -> str:
        """Such as "branch main at 0a1b2c3d4e5f". Every edit asks, so git is asked only after a change."""
        try:
            return _heads.get(self, self._ask_head) if self.project.git_dir else ""
        except Refusal:
            return ""

    def _ask_head(self, stamps: Stamps) -> str:
        own, common = self.project.git_dir, self.project.git_common_dir
        ref = disk.peek(f"{own}/HEAD").strip().removeprefix("ref: ").replace("\0", "")
        tables = (f"{folder}/reftable/tables.list" for folder in (own, common))
        for path in (f"{own}/HEAD", f"{common}/{ref}", f"{common}/packed-refs", *tables):
            stamps[path] = disk.stamp(path)
        branch = self._name("symbolic-ref", "--quiet", "--short", "HEAD")
        commit = self._name("rev-parse", "--quiet", "--verify", "HEAD")[:12]
        if not commit:
            return branch and f"branch {branch}, which has no commit yet"
        return f"{'branch ' + branch if branch else 'a detached HEAD'} at {commit}"

    def uncommitted(self) -> int | None:
        flags = ("--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=all")
        try:
            keys = self._git("config", "--list", "--name-only", "-z").split("\0")
            no_filters = {key: "" for key in keys if key.startswith("filter.")}
            return self._git("status", *flags, settings=no_filters).count("\0")
        except Refusal:
            return None

    def worktrees(self) -> list[str]:
        try:
            lines = self._git("worktree", "list", "--porcelain").split("\n")
        except Refusal:
            return []
        found: list[str] = []
        for key, _, value in (line.partition(" ") for line in lines):
            if key == "worktree":
                found.append(value)
            elif key == "branch" and found:
                found[-1] += f" ({value.removeprefix('refs/heads/')})"
        return found

    def _name(self, *args: str) -> str:
        """The branch or commit that git prints, or nothing if there is none."""
        try:
            return self._git(*args).strip()
        except GitFailed:
            return ""

    def _git(self, *args: str, settings: dict[str, str] | None = None) -> str:
        if not self.project.git_dir:
            raise GitFailed(f"{self.project.root} is in no repository")
        return os.fsdecode(
            run_git(self.project.root, *args, home=self.home, settings=settings, seconds=_SECONDS)
        )
