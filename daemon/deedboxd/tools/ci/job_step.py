"""What the GitHub Action tells the daemon about one step of a job that it covers. It travels as JSON."""

import os
from collections.abc import Iterable
from contextlib import suppress

from msgspec import Struct

# The name that stands for every `run:` step of the workflow itself.
RUN_STEPS = "run:"


class JobStep(Struct, frozen=True, kw_only=True):
    # The action's folder for this job, which also names the job.
    folder: str
    # The action that the step belongs to, as owner/name or ./path. Empty for a workflow's own `run:` step.
    action: str = ""
    # pre, main or post for a JavaScript action. Empty for a script.
    stage: str = ""
    # The id that the workflow gave the step, or that the runner made up.
    id: str = ""
    # All the job's downloaded actions, this step's own, and the Node.js that runs it.
    actions_folder: str = ""
    action_folder: str = ""
    node: str = ""
    # The variables that the runner itself was started with. The workflow gave the step all the others.
    inherited: tuple[str, ...] = ()
    # A repository that has the base commit, when the workspace had none.
    base_repository: str = ""
    # True for a `pre` that runs before the job has reached Deedbox's own step.
    is_early: bool = False
    # For the job's last report: how many steps were sent to the daemon, and what ran outside.
    steps_sent: int = 0
    uncovered: tuple[str, ...] = ()


def add_shims(folder: str, programs: Iterable[str]) -> None:
    """Lets the runner find each of these programs as a shell, but only by way of the sandbox."""
    for name in set(programs) - set(os.listdir(folder + "/bin")):
        with suppress(FileExistsError):
            os.symlink("../shim", f"{folder}/bin/{name}")


def programs_on(path: str) -> set[str]:
    """The names in the folders of a PATH."""
    names: set[str] = set()
    for folder in path.split(":"):
        with suppress(OSError):
            names.update(os.listdir(folder))
    return names


def note_told_runner(folder: str, names: Iterable[str]) -> None:
    """Records the variables that the runner has from a sandboxed step."""
    with open(folder + "/variables", "a") as file:
        file.writelines(name + "\n" for name in names)


def told_runner(folder: str) -> list[str]:
    with open(folder + "/variables") as file:
        return file.read().split()
