"""What the steps of one job have in common. It is settled before the first of them runs."""

import os
import threading
from contextlib import suppress

from deedboxd.config.runner_secrets import place
from deedboxd.errors import Refusal
from deedboxd.host import disk
from deedboxd.host.project_root import PROFILE_NAME, checkout_top, find_project, git_folders
from deedboxd.policy.context import Context, Project
from deedboxd.policy.patterns import within
from deedboxd.runs.sessions import MAX_SESSIONS, Sessions
from deedboxd.tools.ci.base import Commit, find_commit, read_event
from deedboxd.tools.ci.carried_variables import Carried
from deedboxd.tools.ci.results import StepResult
from deedboxd.tools.ci.runners import base_of, runner_slot
from deedboxd.tools.ci.sources import Sources, State


class Job:
    def __init__(self, context: Context, base: str, project: Project | None, logged: int) -> None:
        self.base = base
        self.commit = _base_commit(context, base)
        self.project = project or _project(context, self.commit)
        self._began_in_git = bool(self.project.git_dir) or self._in_git()
        self.slot = runner_slot(context.env)
        self.sources = Sources(self.project)
        self.carried = Carried()
        # The log's entries up to this one have been reported.
        self.logged = logged
        # The tracked files after the last step, if it left a background job that could change them.
        self.left: dict[str, State] | None = None
        # The steps so far, under each report's path.
        self.reported: dict[tuple[str, bytes], list[StepResult]] = {}
        # The warnings that an earlier step has given.
        self.warned: set[str] = set()
        self.lock = threading.Lock()

    def _in_git(self) -> bool:
        return os.path.lexists(self.project.root + "/.git")

    def check_next_step(self, base: str) -> None:
        if base not in ("", self.base, self.commit and self.commit.name):
            raise Refusal(f"--base {base}: a job's base is set by its first step, so give it there")
        # A step could have made this repository, so its base branch vouches for nothing.
        if not self._began_in_git and self._in_git():
            raise Refusal(
                f"{self.project.root} became a git checkout after the job's first step, so its hooks and "
                "tokens are unguarded. Check out before the first step"
            )


class Jobs:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._jobs: dict[str, Job] = {}
        self._lock = threading.Lock()

    def open(self, name: str, by_runner: bool, context: Context, base: str, logged: int) -> Job:
        """A job that the runner names outlives its session, so that a step gains nothing by ending that."""
        with self._lock:
            project = self._sessions.project_of(name)
            if (job := self._jobs.get(name)) and (by_runner or project):
                job.check_next_step(base)
                return job
            job = Job(context, base, project, logged)
            if by_runner and job.slot:
                for other in [key for key, each in self._jobs.items() if each.slot == job.slot]:
                    self.end(other)
            if len(self._jobs) >= 2 * MAX_SESSIONS:
                del self._jobs[next(key for key in list(self._jobs) if not self._sessions.project_of(key))]
            if name:
                self._jobs[name] = job
            return job

    def end(self, name: str) -> None:
        self._jobs.pop(name, None)
        with suppress(Refusal):  # it has ended already
            self._sessions.end(name)


def _base_commit(context: Context, given: str) -> Commit | None:
    base = given or base_of(context.env, read_event(context.env))
    if base and (top := _checkout(context)):
        return find_commit(top, base)
    if given:
        raise Refusal(f"--base needs a git checkout, and {context.cwd} is in none")
    return None


def _checkout(context: Context) -> str | None:
    """The runner's own comes first, since a pull request can make a step's folder a link or a submodule."""
    for name in ("GITHUB_WORKSPACE", "CI_PROJECT_DIR"):
        if (folder := place(context.env, name)) and os.path.lexists(folder + "/.git"):
            return folder
    return checkout_top(context.cwd, context.home)


def _project(context: Context, commit: Commit | None) -> Project:
    """With a base, its profiles mark the root: one that a pull request adds or removes moves nothing."""
    if commit:
        folders = (folder for folder in disk.upwards(context.cwd) if within(folder, commit.top))
        root = next((f for f in folders if _has_profile(commit, f)), commit.top)
        return Project(root, True, *git_folders(commit.top))
    return find_project(context.cwd, context.home)


def _has_profile(commit: Commit, folder: str) -> bool:
    return commit.read(f"{folder}/{PROFILE_NAME}") is not None
