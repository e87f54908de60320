"""The three stages of Deedbox's own action.

usage: stages (pre | main | post) FOLDER ACTION RUNNER-PID

The runner runs every action's `pre` before the job's first step. So `pre` opens the way in for JavaScript
actions, `main` adds that for `run:` steps and settles the profile, and `post` reports on the whole job.
"""

import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from deedbox.api import DeedboxError
from deedbox.api.text import printable
from deedboxd.config.layers import built_in_names
from deedboxd.config.runner_secrets import scripts_folder
from deedboxd.errors import Refusal
from deedboxd.policy.patterns import within
from deedboxd.tools.ci.github import base_fetch, enter, job_file, manifests
from deedboxd.tools.ci.github.coverage import Coverage
from deedboxd.tools.ci.github.job_file import DAEMON_VARIABLES, JOB_VARIABLES, JobFile, tell_runner
from deedboxd.tools.ci.job_step import JobStep, add_shims, programs_on, told_runner
from deedboxd.tools.ci.results import reasons_to_fail
from deedboxd.tools.ci.runners import Base
from deedboxd.tools.ci.summary import command_data

_REPORTS = {"sarif": "deedbox.sarif", "junit": "deedbox.xml"}


def begin(folder: str, action: str, runner: int, env: Mapping[str, str]) -> JobFile:
    """Makes the job's folder, and sends JavaScript actions to Deedbox from now on."""
    kept = {name: env[name] for name in (*DAEMON_VARIABLES, *JOB_VARIABLES, "BASH_ENV") if name in env}
    job = JobFile(
        folder=folder,
        python=sys.executable,
        own_action=action,
        runner=runner,
        under_act=scripts_folder(env) != env["RUNNER_TEMP"],
        env=kept,
    )
    _read_inputs(job, env)
    values = {"folder": folder, "python": sys.executable, "runner": str(runner)}
    settings = [f"{name}={shlex.quote(value)}\n" for name, value in values.items()]
    shim = f"#!{shutil.which('bash')} -p\n" + "".join(settings) + Path(action, "action/shim").read_text()
    bash_env = "".join("deedbox_" + line for line in settings) + Path(action, "action/bash-env").read_text()
    files = {"shim": shim, "bash-env": bash_env, "python": sys.executable, "steps.jsonl": "", "variables": ""}
    for name, text in files.items():
        Path(folder, name).write_text(text)
    Path(folder, "shim").chmod(0o755)
    Path(folder, "bin").mkdir()
    shutil.copy(f"{action}/action/hook.cjs", folder)
    job.save()
    tell_runner(env, "GITHUB_ENV", f"DEEDBOX_JOB={folder}")
    if job.under_act:
        tell_runner(env, "GITHUB_ENV", f"NODE_OPTIONS={job.node_option} {env.get('NODE_OPTIONS', '')}")
    elif os.path.isdir(job.actions_folder):
        manifests.wrap_actions(job.actions_folder, action, folder + "/hook.cjs")
    job.catches_actions = True
    job.save()
    return job


def pre(job: JobFile, env: Mapping[str, str]) -> None:
    job.saw_pre = True
    job.save()
    # Under act, later actions have not been fetched yet.
    if job.under_act or any(Path(job.actions_folder).rglob(manifests.STUB.format("pre"))):
        _settle_base(job, env, may_use_checkout=False)


def main(job: JobFile, env: Mapping[str, str]) -> None:
    _read_inputs(job, env)
    _settle_base(job, env, may_use_checkout=True)
    job.started = True
    job.env |= {name: env[name] for name in ("PATH", "BASH_ENV") if name in env}
    coverage = Coverage(job, env)
    job.uncovered = [*_exposed_parts(job), *coverage.uncovered(at_end=False)]
    job.save()
    add_shims(job.folder, {"deedbox", "deedbox-shell", *programs_on(env["PATH"])})
    tell_runner(env, "GITHUB_PATH", job.folder + "/bin")
    tell_runner(env, "GITHUB_ENV", f"BASH_ENV={job.folder}/bash-env")
    tell_runner(env, "GITHUB_OUTPUT", *(f"{name}={job.folder}/{file}" for name, file in _REPORTS.items()))
    # Now, since a step that is outside could spoil the last report.
    for line in dict.fromkeys(job.uncovered):
        _annotate("notice", f"Outside the sandbox: {line}")
    for line in coverage.privileged():
        _annotate("warning", f"{line}. Move it before Deedbox's step, or put its id in the input exempt")


def post(job: JobFile, env: Mapping[str, str]) -> int:
    entered = job_file.entered_steps(job)
    if job.ended or not (job.started or any(not step.outside for step in entered)):
        return 0
    job.ended = True
    job.save()
    uncovered = [*job.uncovered, *Coverage(job, env).uncovered(at_end=True)]
    uncovered += (f"`{step.action or step.id}` is exempt" for step in entered if step.outside == enter.EXEMPT)
    step = JobStep(
        folder=job.folder,
        steps_sent=sum(not step.outside for step in entered),
        uncovered=tuple(map(printable, dict.fromkeys(uncovered))),
    )
    return enter.run_step(job, step, ["--end"], env)


def _read_inputs(job: JobFile, env: Mapping[str, str]) -> None:
    mode, profile, agent = (env[f"INPUT_{name}"].strip() for name in ("MODE", "PROFILE", "AGENT"))
    if mode not in ("", "enforce", "audit"):
        raise Refusal(f"the input mode is enforce or audit, not {mode!r}")
    fail_on = env["INPUT_FAIL-ON"].replace(",", " ").split()
    reasons_to_fail(fail_on, mode)
    if profile and profile not in built_in_names() and not profile.startswith("~/"):
        profile = os.path.join(env["GITHUB_WORKSPACE"], profile)
    options = {"mode": mode, "profile": profile, "agent": agent, "fail-on": ",".join(fail_on)}
    options |= {name: f"{job.folder}/{file}" for name, file in _REPORTS.items()}
    job.flags = [f"--{name}={value}" for name, value in options.items() if value]
    job.exempt = env["INPUT_EXEMPT"].replace(",", " ").split()


def _settle_base(job: JobFile, env: Mapping[str, str], may_use_checkout: bool) -> None:
    """Adds the base commit to the job's options. Without it, steps have only the built-in profiles."""
    base = base_fetch.wanted_base(env)
    if not base and job.under_act and env.get("GITHUB_SHA"):  # its default event names no branch
        base = Base(commit=env["GITHUB_SHA"])
    job.base_repository = ""
    if not base:
        return
    if may_use_checkout and os.path.lexists(env["GITHUB_WORKSPACE"] + "/.git"):
        commit = base_fetch.fetch_into_checkout(base, env)
    else:
        try:
            commit = base_fetch.fetch_apart(base, env, job.folder + "/base.git")
            job.base_repository = job.folder + "/base.git"
        except Refusal as error:
            if may_use_checkout and env["INPUT_BASE"].strip():
                raise
            if may_use_checkout:
                _annotate("warning", f"{error}. Put actions/checkout first, or the profile may not apply")
            # A commit's hash vouches for its files, whichever step brings them later.
            commit = base.commit
    job.flags += [f"--base={commit}"] if commit else []
    job.save()


def _exposed_parts(job: JobFile) -> Iterator[str]:
    workspace = os.path.realpath(job.env["GITHUB_WORKSPACE"])
    for what, path in (("action", job.own_action), ("Python", sys.prefix)):
        if within(os.path.realpath(path), workspace):
            yield f"Deedbox's own {what} lies in the workspace, where a step can change it"


def _annotate(level: str, text: str) -> None:
    print(f"::{level} title=Deedbox::" + command_data(printable(text)))


def run_stage(stage: str, folder: str, action: str, runner: int) -> int:
    is_new = not os.path.exists(folder + "/job.json")
    job = begin(folder, action, runner, os.environ) if is_new else job_file.load_job(folder)
    if not job.catches_actions:
        raise Refusal("the job's actions could not be sent to the sandbox. The log of Deedbox's pre says why")
    if runner != job.runner:
        raise Refusal("this runner starts each step from another process, so Deedbox cannot tell its steps")
    from_steps = told_runner(folder)
    env = enter.step_environment(
        job, {name: value for name, value in os.environ.items() if name not in from_steps}
    )
    if stage == "post":
        return post(job, env)
    pre(job, env) if stage == "pre" else main(job, env)
    return 0


if __name__ == "__main__":
    try:
        sys.exit(run_stage(sys.argv[1], os.path.realpath(sys.argv[2]), sys.argv[3], int(sys.argv[4])))
    except (Refusal, DeedboxError, OSError) as error:
        _annotate("notice" if sys.argv[1] == "pre" else "error", str(error))
        sys.exit(1)
