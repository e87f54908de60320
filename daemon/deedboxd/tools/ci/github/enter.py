"""Runs one step of the job in the sandbox, in place of the program that the runner meant to start.

usage: enter FOLDER (shell | pre | main | post | any) ARGV...

`shell` is a `run:` step. The others are a JavaScript action's stages, of which act does not say which.
A step is named by where the runner put its files, and never by anything that its code wrote.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from deedbox.api import EXIT_FAILED, DeedboxError
from deedbox.cli import ci
from deedbox.fast import dial
from deedboxd.host import kernel
from deedboxd.host.disk import upwards
from deedboxd.policy.patterns import within
from deedboxd.policy.text_patterns import fits
from deedboxd.tools.ci.github import job_file
from deedboxd.tools.ci.github.job_file import DAEMON_VARIABLES, JOB_VARIABLES, Entered, JobFile
from deedboxd.tools.ci.job_step import JobStep, add_shims, programs_on, told_runner

BEFORE = "comes before Deedbox's step"
EXEMPT = "is exempt"
_PR_SET_PDEATHSIG = 1


def enter(job: JobFile, way: str, argv: list[str]) -> int:
    given = (os.fsdecode(entry).partition("=") for entry in dial.environment())
    env = step_environment(job, {name: value for name, _, value in given})
    step = _describe(job, way, argv, env)
    # A step that is outside may call deedbox-shell itself, to have one command run inside.
    outside = _why_outside(job, step) if way != "shell" or os.getppid() == job.runner else ""
    job_file.note_entered(job, Entered(step.action, step.id, step.stage, outside))
    options, command = _split_options(argv) if way == "shell" else ([], argv)
    if outside == BEFORE:  # it needs nothing that a later step set
        env = {name: value for name, value in env.items() if name not in told_runner(job.folder)}
    if outside and command:
        return _run_outside(job, command, env)
    return run_step(job, step, [*options, *(["--", *command] if command else [])], env)


def run_step(job: JobFile, step: JobStep, words: list[str], env: Mapping[str, str]) -> int:
    """Does `deedbox ci WORDS` for the step, with the daemon that the job began with."""
    for name in DAEMON_VARIABLES:
        os.environ.pop(name, None)
    os.environ.update({name: job.env[name] for name in DAEMON_VARIABLES if name in job.env})
    step = replace(step, base_repository=job.base_repository, is_early=not job.started)
    return ci.main([*job.flags, *words], env, msgspec.json.encode(step))


def step_environment(job: JobFile, given: Mapping[str, str]) -> dict[str, str]:
    """The variables that the step would have had without Deedbox's ways in."""
    env = {name: value for name, value in given.items() if name not in JOB_VARIABLES}
    env |= {name: job.env[name] for name in JOB_VARIABLES if name in job.env}
    env["PATH"] = ":".join(each for each in env.get("PATH", "").split(":") if each != job.folder + "/bin")
    if env.get("BASH_ENV") == job.folder + "/bash-env":
        del env["BASH_ENV"]
        env |= {"BASH_ENV": job.env["BASH_ENV"]} if "BASH_ENV" in job.env else {}
    if job.node_option in env.get("NODE_OPTIONS", ""):
        rest = env.pop("NODE_OPTIONS").replace(job.node_option, "").strip()
        env |= {"NODE_OPTIONS": rest} if rest else {}
    return env


def _split_options(argv: list[str]) -> tuple[list[str], list[str]]:
    """A shell of `deedbox-shell` or `deedbox ci` brings options of its own."""
    if argv[0] != "deedbox-shell" and argv[:2] != ["deedbox", "ci"]:
        return [], argv
    words = argv[1:] if argv[0] == "deedbox-shell" else argv[2:]
    if len(words) == 1 and words[0].startswith("/"):
        return [], ["bash", "--noprofile", "--norc", "-eo", "pipefail", words[0]]
    if "--" in words:
        return words[: words.index("--")], words[words.index("--") + 1 :]
    return words, []


def _describe(job: JobFile, way: str, argv: list[str], env: Mapping[str, str]) -> JobStep:
    composite = env.get("GITHUB_ACTION_PATH", "")
    is_script = way == "shell" or within(argv[-1], os.path.dirname(job.actions_folder) + "/workflow")
    action, folder = _action_at(job, composite if is_script else os.path.dirname(argv[-1]), env)
    step = JobStep(
        folder=job.folder,
        action=action,
        # Under act, a composite action chooses the ids of its own steps.
        id="" if composite and job.under_act else env.get("GITHUB_ACTION", ""),
        actions_folder=job.actions_folder,
        action_folder=folder,
        inherited=_inherited(job, env),
    )
    if is_script:
        return step
    stage = _stage_under_act(job, step, argv[-1]) if way == "any" else way
    return replace(step, stage=stage, node=argv[0])


def _action_at(job: JobFile, path: str, env: Mapping[str, str]) -> tuple[str, str]:
    """The name of the action that a path lies in, and the folder of a downloaded one."""
    if not path:
        return "", ""
    path = os.path.normpath(path)
    if not within(path, job.actions_folder):
        folders = (
            f for f in upwards(path) if any(os.path.isfile(f"{f}/action.{e}") for e in ("yml", "yaml"))
        )
        return "./" + os.path.relpath(next(folders, path), job.env["GITHUB_WORKSPACE"]), ""
    parts = os.path.relpath(path, job.actions_folder).split("/")
    if not job.under_act:
        return "/".join(parts[:2]).lower(), "/".join([job.actions_folder, *parts[:3]])
    # act's folder has a dash for each slash, so it can only confirm the variable.
    name = env.get("GITHUB_ACTION_REPOSITORY", "")
    confirmed = name and parts[0].startswith(name.replace("/", "-"))
    return name.lower() if confirmed else "unknown/" + parts[0], f"{job.actions_folder}/{parts[0]}"


def _stage_under_act(job: JobFile, step: JobStep, script: str) -> str:
    """An action may have one script for all its stages, so those that it has had tell them apart."""
    from deedboxd.tools.ci.github import manifests  # which loads a YAML parser

    folder = next(filter(manifests.manifest_path, upwards(os.path.dirname(script))), "")
    runs = manifests.runs_of(folder)
    had = {
        each.stage for each in job_file.entered_steps(job) if (each.action, each.id) == (step.action, step.id)
    }
    fitting = [
        stage
        for stage in manifests.STAGES[1 if job.started else 0 :]
        if stage in runs and os.path.normpath(f"{folder}/{runs[stage]}") == script
    ]
    return next((stage for stage in fitting if stage not in had), fitting[0] if fitting else "pre")


def _inherited(job: JobFile, env: Mapping[str, str]) -> tuple[str, ...]:
    """The variables that the runner has itself. In a job's container, those of its first process."""
    with open(f"/proc/{job.runner or 1}/environ", "rb") as file:
        own = set(os.fsdecode(file.read()).split("\0"))
    return tuple(name for name, value in env.items() if f"{name}={value}" in own and name.isprintable())


def _why_outside(job: JobFile, step: JobStep) -> str:
    if any(fits(pattern, name) for pattern in job.exempt for name in (step.action, step.id) if name):
        return EXEMPT
    if step.stage == "main" and not job.started:
        return BEFORE
    # Such a post cleans up what its main did outside, as the checkout's removes its token.
    entered = job_file.entered_steps(job)
    began_outside = Entered(step.action, step.id, "main", BEFORE) in entered
    began_outside |= not job.saw_pre and all(each.action != step.action for each in entered)
    return BEFORE if step.stage == "post" and began_outside else ""


def _run_outside(job: JobFile, command: list[str], env: dict[str, str]) -> int:
    process = subprocess.Popen(command, env=env)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: process.send_signal(received))
    status = process.wait()
    if job.started:
        # What the step has added to the PATH would otherwise stand before the shims.
        with suppress(FileNotFoundError), open(env["GITHUB_PATH"], errors="surrogateescape") as file:
            add_shims(job.folder, programs_on(":".join(file.read().splitlines())))
        job_file.tell_runner(env, "GITHUB_PATH", "", job.folder + "/bin")
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    # The runner cancels a JavaScript action by ending its Node.js, which is this process's parent.
    if sys.argv[2] != "shell":
        kernel.prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
    try:
        sys.exit(enter(job_file.load_job(sys.argv[1]), sys.argv[2], sys.argv[3:]))
    except (DeedboxError, OSError) as error:
        print(f"deedbox: {error}", file=sys.stderr)
        sys.exit(EXIT_FAILED)
