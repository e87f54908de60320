"""What the action's stages and the job's steps share, in the action's folder under RUNNER_TEMP.

No sandboxed step can write that folder. The runner removes it after the job.
"""

import os
from collections.abc import Mapping

import msgspec
from msgspec import Struct

from deedboxd.host import disk

# A step's own `env:` must not choose another daemon, or move what the job may write.
DAEMON_VARIABLES = (
    *("HOME", "DEEDBOX_HOME", "DEEDBOX_RUN", "LD_LIBRARY_PATH", "PATH"),
    *("XDG_STATE_HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_RUNTIME_DIR"),
)
JOB_VARIABLES = (
    *("GITHUB_WORKSPACE", "GITHUB_SERVER_URL", "GITHUB_API_URL", "GITHUB_EVENT_PATH"),
    *("RUNNER_TEMP", "RUNNER_TOOL_CACHE"),
)


class JobFile(Struct, kw_only=True):
    version: int = 1
    folder: str
    python: str
    own_action: str
    # The process that starts every step.
    runner: int
    under_act: bool
    # The variables named above, and BASH_ENV, as the job had them.
    env: dict[str, str]
    # The options of `deedbox ci` that the action's inputs stand for.
    flags: list[str] = []
    exempt: list[str] = []
    base_repository: str = ""
    # Whether JavaScript actions now start by way of Deedbox.
    catches_actions: bool = False
    # Whether the job has reached Deedbox's own step, and its `post`.
    started: bool = False
    ended: bool = False
    # Whether Deedbox was ready in time for other actions' `pre`.
    saw_pre: bool = False
    uncovered: list[str] = []

    def save(self) -> None:
        disk.replace(self.folder + "/job.json", msgspec.json.encode(self), 0o644)

    @property
    def actions_folder(self) -> str:
        """Where the runner keeps the actions that it has downloaded."""
        work = os.path.dirname(self.env["RUNNER_TEMP"])
        return work + ("/act/actions" if self.under_act else "/_actions")

    @property
    def node_option(self) -> str:
        return f'--require "{self.folder}/hook.cjs"'


class Entered(Struct, frozen=True):
    """A step that came to Deedbox."""

    action: str
    id: str
    stage: str
    # Why it was let run outside the sandbox. Empty if it ran inside.
    outside: str = ""


def load_job(folder: str) -> JobFile:
    with open(folder + "/job.json", "rb") as file:
        return msgspec.json.decode(file.read(), type=JobFile)


def note_entered(job: JobFile, step: Entered) -> None:
    with open(job.folder + "/steps.jsonl", "ab") as file:
        file.write(msgspec.json.encode(step) + b"\n")


def entered_steps(job: JobFile) -> list[Entered]:
    with open(job.folder + "/steps.jsonl", "rb") as file:
        return [msgspec.json.decode(line, type=Entered) for line in file]


def tell_runner(env: Mapping[str, str], command: str, *lines: str) -> None:
    """Adds lines to one of the runner's file commands, such as GITHUB_PATH."""
    with open(env[command], "a") as file:
        file.writelines(line + "\n" for line in lines)
