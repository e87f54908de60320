"""What the steps of one job have in common, and the jobs that the daemon knows."""

import os
import threading
from contextlib import suppress

from deedbox.api.folders import Folders
from deedboxd.config.runner_secrets import place
from deedboxd.errors import Refusal
from deedboxd.host import disk
from deedboxd.host.held import Held
from deedboxd.host.project_root import PROFILE_NAME, checkout_top, find_project, git_folders
from deedboxd.policy.context import Context, Project
from deedboxd.policy.patterns import within
from deedboxd.runs.sessions import MAX_SESSIONS, Sessions
from deedboxd.tools.ci.base import Commit, find_commit, read_event
from deedboxd.tools.ci.job_folder import make_job_folder, remove_tree
from deedboxd.tools.ci.job_step import JobStep
from deedboxd.tools.ci.job_variables import JobVariables
from deedboxd.tools.ci.persistence import Persistence
from deedboxd.tools.ci.results import StepResult
from deedboxd.tools.ci.runners import base_of, runner_slot
from deedboxd.tools.ci.tracked_files import State, TrackedFiles
from deedboxd.tools.ci.trial import Lessons


class Job:
    def __init__(
        self, project: Project, commit: Commit | None, slot: str, folder: str, logged: int, held: Held
    ) -> None:
        self.project, self.commit, self.slot, self.folder = project, commit, slot, folder
        # --base, as the first step gave it.
        self.base = ""
        self.began_in_git = bool(project.git_dir) or os.path.lexists(project.root + "/.git")
        self.tracked_files = TrackedFiles(project)
        self.variables = JobVariables()
        self.persistence = Persistence(held)
        self.held = held
        # The files that a checkout in the sandbox left in RUNNER_TEMP.
        self.checkout_files: list[str] = []
        self.lessons = Lessons()
        # The package registries that the job's files and variables have named so far.
        self.registries: dict[str, None] = {}
        self.steps_begun = 0
        # The log's entries up to this one have been reported.
        self.logged = logged
        # The tracked files after the last step, if it left a background job that could change them.
        self.left: dict[str, State] | None = None
        # The steps so far: all of them, and those under each report's path.
        self.results: list[StepResult] = []
        self.reported: dict[tuple[str, bytes], list[StepResult]] = {}
        # The warnings that an earlier step has given.
        self.warned: set[str] = set()
        self.lock = threading.Lock()

    def check_next_step(self, base: str) -> None:
        if base not in ("", self.base, self.commit and self.commit.name):
            raise Refusal(f"--base {base}: a job's base is set by its first step, so give it there")
        # A step could have made this repository, so its base branch vouches for nothing.
        if not self.began_in_git and os.path.lexists(self.project.root + "/.git"):
            raise Refusal(
                f"{self.project.root} became a git checkout after the job's first step, so its hooks and "
                "tokens are unguarded. Check out before the first step"
            )

    def drop_held(self) -> None:
        """Hooks and settings are held for a folder, and a runner's next job has the same one."""
        for change in self.held.changes():
            self.held.drop(change)

    def take_base(self, base: str, repository: str) -> None:
        """The action names the base by its hash, and a later step may be the one that fetches it."""
        if self.commit and self.commit.name == base:
            return
        self.commit = None
        if base and (repository or os.path.lexists(self.project.root + "/.git")):
            with suppress(Refusal):
                self.commit = find_commit(self.project.root, base, repository)


class Jobs:
    def __init__(self, sessions: Sessions, folders: Folders) -> None:
        self._sessions, self._folder, self._state = sessions, folders.cache + "/jobs", folders.state
        self._jobs: dict[str, Job] = {}
        self._lock = threading.Lock()
        remove_tree(self._folder)  # what an earlier daemon left

    def open(self, name: str, by_runner: bool, context: Context, base: str, logged: int) -> Job:
        """A job that the runner names outlives its session, so that a step gains nothing by ending that."""
        with self._lock:
            project = self._sessions.project_of(name)
            job = self._jobs.get(name)
            if job and (by_runner or project):
                job.check_next_step(base)
                return job
            commit = _base_commit(context, base)
            slot = runner_slot(context.env) if by_runner else ""
            job = self._add(name, project or _project(context, commit), commit, slot, logged)
            job.base = base
            if name and by_runner:
                job.drop_held()
            return job

    def open_covered(self, name: str, step: JobStep, context: Context, base: str, logged: int) -> Job:
        """A job that the GitHub Action covers. Its project is the workspace, which may still be empty."""
        with self._lock:
            job = self._jobs.get(name)
            if not job:
                root = place(context.env, "GITHUB_WORKSPACE")
                folders = git_folders(root) if os.path.lexists(root + "/.git") else (root + "/.git",) * 2
                job = self._add(name, Project(root, True, *folders), None, runner_slot(context.env), logged)
                job.drop_held()
            job.take_base(base, step.base_repository)
            return job

    def end_session(self, name: str) -> None:
        with suppress(Refusal):  # it has ended already
            self._sessions.end(name)

    def forget(self, name: str) -> None:
        self.end_session(name)
        if job := self._jobs.pop(name, None):
            remove_tree(job.folder)

    def _add(self, name: str, project: Project, commit: Commit | None, slot: str, logged: int) -> Job:
        for other in [key for key, each in self._jobs.items() if slot and each.slot == slot]:
            self.forget(other)
        if name in self._jobs:
            remove_tree(self._jobs.pop(name).folder)
        if len(self._jobs) >= 2 * MAX_SESSIONS:
            self.forget(next(key for key in list(self._jobs) if not self._sessions.project_of(key)))
        job = Job(
            project, commit, slot, make_job_folder(self._folder), logged, Held(self._state, project.root)
        )
        if name:
            self._jobs[name] = job
        return job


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
