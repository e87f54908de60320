"""A run as a step of a job: what is set up before it, and what is passed on and reported after."""

import os
from collections.abc import Generator, Iterator
from contextlib import closing, suppress

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from deedbox.api.v1 import runs_pb2
from deedboxd.config import load
from deedboxd.config.effective import Effective
from deedboxd.config.read_only_registries import named_registries
from deedboxd.config.runner_secrets import SOURCE, place
from deedboxd.errors import Refusal
from deedboxd.host.own_paths import names_in
from deedboxd.host.project_root import checkout_top
from deedboxd.policy.context import Context, StepAccess
from deedboxd.policy.mount_plan import Mount
from deedboxd.policy.patterns import within
from deedboxd.policy.profile import Setting
from deedboxd.policy.secret_values import is_secret
from deedboxd.policy.text_patterns import fits
from deedboxd.runs import launching
from deedboxd.runs.daemon import Daemon
from deedboxd.runs.launching import Caller, Prepared
from deedboxd.runs.wire import read_context
from deedboxd.tools.ci import formats, results, step_profile, summary, trial
from deedboxd.tools.ci.file_commands import MAX_FILE_BYTES, MAX_OUTPUT_BYTES, FileCommands
from deedboxd.tools.ci.findings import BegunStep, gather, has_background_job
from deedboxd.tools.ci.job_folder import (
    StepView,
    remove_tree,
    with_settings_copied,
    without_checkout_token,
)
from deedboxd.tools.ci.job_step import RUN_STEPS, JobStep, add_shims, note_told_runner
from deedboxd.tools.ci.job_variables import for_runner, steers_programs
from deedboxd.tools.ci.jobs import Job, Jobs
from deedboxd.tools.ci.known_actions import CHECKOUT
from deedboxd.tools.ci.results import StepResult, one_line
from deedboxd.tools.ci.runners import covered_session, job_session, search_paths_into

MAX_REPORTED_STEPS = 200


class _FromJob(Struct, frozen=True):
    """What a step takes over from its job: the home's settings, and the variables of earlier steps."""

    job: Job
    files: FileCommands
    caller: Context
    has_checkout_token: bool
    is_covered: bool

    def mounts(self, mounts: tuple[Mount, ...], effective: Effective) -> tuple[Mount, ...]:
        mounts = with_settings_copied(mounts, effective.files, self.job.folder)
        if self.has_checkout_token:
            return mounts
        return without_checkout_token(mounts, effective.caches, self.job.checkout_files)

    def environment(self, env: dict[str, str]) -> dict[str, str]:
        env = self.job.variables.applied(env, self.caller.env) | self.files.env
        if self.is_covered:
            env["PATH"] = f"{self.files.add_inner_deedbox()}:{env['PATH']}"
        return env


class Step:
    def __init__(self, daemon: Daemon, jobs: Jobs, start: runs_pb2.Start) -> None:
        self._daemon, self._jobs, self._start = daemon, jobs, start
        self._caller = read_context(start.context)
        self._ends_job = start.step.end
        # Set when the GitHub Action sent the step.
        self._covered = (
            msgspec.json.decode(start.step.job_step, type=JobStep) if start.step.job_step else None
        )
        self._job: Job | None = None
        self._files: FileCommands | None = None
        self._begun: BegunStep | None = None
        self._notes: list[str] = []
        self._temp_before: set[str] = set()

    # Before the run.

    def prepare(self) -> Prepared:
        start, caller = self._start, self._caller
        results.reasons_to_fail(start.step.fail_on, start.mode)
        if caller.env.get("ACTIONS_ALLOW_UNSECURE_COMMANDS", "").strip().lower() == "true":
            raise Refusal(
                "ACTIONS_ALLOW_UNSECURE_COMMANDS lets a step's output set variables and the PATH "
                "outside the sandbox. Remove it from the workflow"
            )
        job = self._job = self._open_job()
        files = self._files = FileCommands(job.folder, caller.env)
        start.argv[:] = files.with_script_copied(start.argv)
        start.text = files.with_script_copied([start.text])[0]
        start.shown_text = start.shown_text or os.fsencode(files.script)
        with job.lock:
            job.steps_begun += 1
            chosen = self._choose_profile(job, files)
            self._warn(job, chosen.context)
            is_trial = self._is_trial(job, chosen.context)
            context = self._opened_for_trial(job, chosen.context) if is_trial else chosen.context
            if not job.tracked_files.list_names():
                self._notes.append("git cannot list the tracked files, so changes to them may go unreported")
            tracked_before = job.tracked_files.snapshot() | (job.left or {})
            assert context.step
            from_job = _FromJob(job, files, caller, context.step.has_checkout_token, bool(self._covered))
            prepared = launching.prepare(self._daemon, start, Caller(context, job.project, job=from_job))
            self._temp_before = set(names_in(job.folder + "/temp"))
            view = StepView(prepared.launch.plan.mounts, prepared.launch.caches, prepared.session.scratch)
            job.persistence.begin(view, prepared.effective.files, prepared.launch.env)
            self._begun = BegunStep(prepared, chosen, view, self._name_to_learn(), is_trial, tracked_before)
        self._warn_of_onlookers(prepared)
        return prepared

    def _open_job(self) -> Job:
        start, caller, logged = self._start, self._caller, self._daemon.log.head().seq
        if self._covered:
            start.session = covered_session(self._covered.folder)
            return self._jobs.open_covered(start.session, self._covered, caller, start.step.base, logged)
        by_runner = not start.session
        start.session = start.session or job_session(caller.env)
        return self._jobs.open(start.session, by_runner, caller, start.step.base, logged)

    def _names(self) -> list[str]:
        """What the step goes by in a profile's [steps]."""
        covered = self._covered
        own = [covered.action or RUN_STEPS, covered.id] if covered else [RUN_STEPS]
        return [name for name in (*own, self._start.step.name) if name]

    def _name_to_learn(self) -> tuple[str, str]:
        """The name for what the step needs, and the narrowest name, for what few steps should have."""
        covered, names = self._covered, self._names()
        if covered and covered.action:
            return covered.action, covered.action
        is_made_up = names[-1].startswith("__") or names[-1].isdigit()
        return RUN_STEPS if is_made_up else names[-1], names[-1]

    def _choose_profile(self, job: Job, files: FileCommands) -> step_profile.StepProfile:
        caller, covered = self._caller, self._covered
        # What an earlier step set has no say in the policy. Nor does a step get the real files' paths.
        passed_on = job.variables.values().items() & caller.env.items()
        hidden = {
            name
            for name, value in passed_on
            if name in job.variables.told_runner and not is_secret(name, value)
        }
        hidden |= {"GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"}
        context = replace(
            caller, env={name: value for name, value in caller.env.items() if name not in hidden}
        )
        agent_rules = bool(caller.agent) or self._start.step.all_agents
        chosen = step_profile.step_profile(context, job, self._names(), covered, agent_rules)
        with suppress(OSError):  # act leaves that to the first action, and a layer needs a folder
            os.mkdir(place(caller.env, "RUNNER_TOOL_CACHE"))
        folders = [job.project.root, caller.cwd, job.folder + "/home", job.folder + "/temp"]
        job.registries |= dict.fromkeys(named_registries(folders, caller.env | job.variables.values()))
        access = StepAccess(
            job_folder=job.folder,
            step_folder=files.folder,
            caches=job.folder + "/caches" if self._start.session else "",
            readable=tuple(_readable(covered, caller)),
            action_folder=os.path.realpath(covered.action_folder)
            if covered and covered.action_folder
            else "",
            agent_rules=agent_rules,
            registries=tuple(job.registries),
            publishes=chosen.grants.publish,
            has_checkout_token=chosen.grants.checkout_token,
            writes_guarded_files=bool(covered and covered.stage and covered.action == CHECKOUT),
        )
        # The checkout that follows would take over a repository that is there.
        early = [Setting("files.read_only", "./.git", SOURCE)] if covered and covered.is_early else []
        context = replace(chosen.context, step=access, vouched=(*chosen.context.vouched, *early))
        return replace(chosen, context=context)

    def _is_trial(self, job: Job, context: Context) -> bool:
        if list(self._start.step.fail_on) != ["never"]:
            return False
        return (
            self._start.mode or load.load_profile(job.project, context, self._daemon.folders).mode
        ) == "audit"

    def _opened_for_trial(self, job: Job, context: Context) -> Context:
        assert context.step
        profile = load.load_profile(job.project, context, self._daemon.folders)
        secrets = [name for name, value in context.env.items() if is_secret(name, value)]
        opened = [*trial.openings(profile), *step_profile.passing(secrets, trial.SOURCE)]
        permitted = filter(load.read_ceiling(job.project, context).permits, opened)
        # Without the action, the project may be someone's own, where an editor later runs those files.
        is_workspace = bool(self._covered and not self._covered.is_early)
        access = replace(context.step, has_checkout_token=True, writes_guarded_files=is_workspace)
        return replace(context, step=access, vouched=(*context.vouched, *permitted))

    def _warn(self, job: Job, context: Context) -> None:
        caller = self._caller
        warnings = (
            [] if caller.profile else [*step_profile.ignored_widening(context, job, self._daemon.folders)]
        )
        warnings += search_paths_into(job.project.root, caller.env) if job_session(caller.env) else ()
        self._notes += (warning for warning in warnings if warning not in job.warned)
        job.warned.update(warnings)

    def _warn_of_onlookers(self, prepared: Prepared) -> None:
        given = step_profile.given_secrets(self._caller.env, self._covered) if self._covered else []
        secrets = [name for name in given if not name.startswith("ACTIONS_")]
        if secrets and not self._start.step.end and has_background_job(prepared):
            self._notes.append(
                f"a background job of an earlier step ran while this one held {secrets[0]}. It cannot read "
                "this step's variables, but it can read its command lines and the files that it writes"
            )

    # During and after the run.

    def reported(self, events: Generator[runs_pb2.RunEvent, None, None]) -> Iterator[runs_pb2.RunEvent]:
        """The run's events as the runner may see them, with the report added to the last."""
        with closing(self), closing(events):
            for event in events:
                if event.HasField("ended"):
                    self._conclude(event.ended)
                    self._forget_ended_job()  # now, since the caller's next step may have the job's name
                    event.ended.notices[:] = list(map(summary.inert, event.ended.notices))
                elif event.HasField("notice"):
                    event.notice = summary.inert(event.notice)
                elif event.HasField("stdout"):
                    event.stdout = self._for_runner(event.stdout)
                yield event

    def _for_runner(self, output: bytes) -> bytes:
        if not self._files or not self._begun:
            return output
        return self._files.with_matchers_copied(output, self._begun.view.on_host)

    def _conclude(self, ended: runs_pb2.Ended) -> None:
        """Adds the report to the run's last event, and sets the step's status."""
        job, options, report = self._job, self._start.step, ended.report
        result = StepResult(title="(not run)", own_status=ended.status, error=one_line(ended.error))
        own_summary = b""
        if options.end and self._start.session:
            self._jobs.end_session(self._start.session)
        if job and self._files and self._begun:
            own_summary = self._files.read("GITHUB_STEP_SUMMARY")
            if len(own_summary) > MAX_FILE_BYTES:
                self._notes.append(f"the step's own summary was cut at {MAX_FILE_BYTES >> 10} KiB")
            with job.lock:
                self._pass_on(job, self._files, self._begun)
                result = self._result(job, self._begun, ended)
            # The run's own lines about its deeds give way to the step's, which cover the whole job.
            kept = [line for line in ended.notices if not line.startswith(("denied ", "and ", "audit mode "))]
            lines = (
                [*kept, *summary.log_lines(result)] if result.findings else [*ended.notices, *result.notes]
            )
            # Nobody can run `deedbox allow` on a runner.
            ended.notices[:] = [line for line in lines if not (self._covered and ": deedbox allow " in line)]
        if job:
            _remember(job.results, result)
        ended.status = result.status
        report.project = os.fsencode(job.project.root if job else self._caller.cwd)
        report.summary = self._summary(result).encode() + own_summary[:MAX_FILE_BYTES]
        if self._caller.env.get("GITHUB_ACTIONS") == "true" or self._caller.env.get("GITHUB_STEP_SUMMARY"):
            report.annotations = summary.annotations(result).encode()
        elif options.end:
            report.annotations = summary.inert(result.profile).encode()
        for name, render in (("sarif", formats.sarif), ("junit", formats.junit)):
            if path := getattr(options, name):
                steps = job.reported.setdefault((name, path), []) if job else []
                _remember(steps, result)
                setattr(report, name, render(steps))

    def close(self) -> None:
        if self._files:
            self._files.close()
        if self._job and not self._start.session:
            remove_tree(self._job.folder)
        self._forget_ended_job()

    def _forget_ended_job(self) -> None:
        if self._ends_job and self._start.session:
            self._ends_job = False
            self._jobs.forget(self._start.session)

    def _pass_on(self, job: Job, files: FileCommands, begun: BegunStep) -> None:
        """Acts on the step's file commands."""

        def may_load(name: str) -> bool:
            return begun.is_trial or any(
                fits(each, f"variable {name}") for each in begun.profile.grants.expected
            )

        variables, problems = job.variables.take_variables(
            self._text("GITHUB_ENV"), self._caller.env, may_load
        )
        self._notes += [*problems, *job.variables.take_folders(self._text("GITHUB_PATH"))]
        files.tell_runner("GITHUB_OUTPUT", os.fsencode(self._text("GITHUB_OUTPUT", MAX_OUTPUT_BYTES)))
        for line, allowed in files.artifacts(self._text("GITHUB_ARTIFACTS"), begun.view.on_host):
            files.tell_runner("GITHUB_ARTIFACTS", os.fsencode(line + "\n") if allowed else b"")
            self._notes += [] if allowed else [f"GITHUB_ARTIFACTS: {line} is none of the job's files"]
        # Without the action, the next step may be outside the sandbox.
        if not self._covered:
            return
        if self._covered.action == CHECKOUT:  # it keeps its token and its key in RUNNER_TEMP
            made = set(names_in(job.folder + "/temp")) - self._temp_before
            job.checkout_files += (f"{place(self._caller.env, 'RUNNER_TEMP')}/{name}" for name in made)
        files.tell_runner("GITHUB_STATE", os.fsencode(self._text("GITHUB_STATE")))
        plain = {name: value for name, value in variables.items() if not steers_programs(name)}
        job.variables.told_runner.update(plain)
        note_told_runner(self._covered.folder, plain)
        files.tell_runner("GITHUB_ENV", os.fsencode(for_runner(plain)))
        path = job.variables.applied(begun.prepared.launch.env, {})["PATH"].split(":")
        add_shims(self._covered.folder, {name for folder in path for name in begun.view.names_in(folder)})

    def _text(self, name: str, limit: int = MAX_FILE_BYTES) -> str:
        content = self._files.read(name, limit) if self._files else b""
        if len(content) > limit:
            self._notes.append(f"{name} is past the limit of {limit >> 10} KiB, and is not passed on")
            return ""
        return content.decode("utf-8-sig", "surrogateescape")

    def _result(self, job: Job, begun: BegunStep, ended: runs_pb2.Ended) -> StepResult:
        caller, covered, options = self._caller, self._covered, self._start.step
        record = begun.prepared.tracked.record
        reasons = results.reasons_to_fail(options.fail_on, record.mode)
        top = checkout_top(job.project.root, caller.home) or job.project.root
        findings, head, notes = gather(self._daemon, job, begun, top, reasons)
        title = results.title_of(begun.prepared.tracked.brief.command)
        if covered and covered.stage:
            title = covered.action + ("" if covered.stage == "main" else f" ({covered.stage})")
        if covered and options.end:
            title = "(the end of the job)"
            lost = covered.steps_sent >= job.steps_begun
            gaps = ["the daemon was restarted during the job, so earlier steps' findings are missing"] * lost
            findings += (results.from_gap(gap, reasons) for gap in (*covered.uncovered, *gaps))
        is_last = options.end or not covered
        learned = record.mode == "audit" and is_last
        shown, left_out = results.most_telling(findings)
        return StepResult(
            title=one_line(title),
            run=record.id,
            session=record.session,
            mode=record.mode,
            own_status=ended.status,
            error=one_line(ended.error),
            seconds=ended.usage.seconds,
            findings=shown,
            left_out=left_out,
            notes=[one_line(note) for note in (*self._notes, *notes)],
            profile=job.lessons.added_to(step_profile.profile_text(job, caller)) if learned else "",
            head=head,
            anchor=_anchor(caller, top),
        )

    def _summary(self, result: StepResult) -> str:
        """A job that the action covers has a summary at its end, and none for a step with no findings."""
        if not self._covered:
            return summary.markdown(result)
        if self._start.step.end and self._job:
            return summary.job_markdown(self._job.results)
        return summary.markdown(result) if result.findings or result.notes or result.error else ""


def _remember(steps: list[StepResult], result: StepResult) -> None:
    steps.append(result)
    if len(steps) > MAX_REPORTED_STEPS:
        steps.remove(next((step for step in steps if not step.findings), steps[0]))


def _readable(covered: JobStep | None, caller: Context) -> Iterator[str]:
    """The runner's files that the step needs."""
    paths = [place(caller.env, "GITHUB_EVENT_PATH"), place(caller.env, "GITHUB_ACTION_PATH")]
    if covered:
        paths += (covered.folder, covered.actions_folder, covered.node)
    workspace = place(caller.env, "GITHUB_WORKSPACE")
    for path in map(os.path.realpath, filter(None, paths)):
        if (
            os.path.exists(path)
            and not within(caller.home, path)
            and not (workspace and within(path, workspace))
        ):
            yield path


def _anchor(caller: Context, top: str) -> str:
    """The job's own definition, if the checkout has it."""
    workflow = caller.env.get("GITHUB_WORKFLOW_REF", "").partition("@")[0].split("/", 2)[-1]
    names = (workflow, caller.env.get("CI_CONFIG_PATH", ""))
    return next((name for name in names if os.path.isfile(f"{top}/{name}")), ".deedbox.toml")
