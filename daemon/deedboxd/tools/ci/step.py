"""A run as a step of a job: what is set up before it, and what is gathered after."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing

from msgspec.structs import replace

from deedbox.api.v1 import runs_pb2
from deedboxd.config.runner_secrets import place
from deedboxd.errors import Refusal
from deedboxd.host import disk
from deedboxd.host.project_root import checkout_top
from deedboxd.log.reader import Selection
from deedboxd.policy.context import Context
from deedboxd.policy.learning import learn
from deedboxd.runs import launching, running
from deedboxd.runs.daemon import Daemon
from deedboxd.runs.launching import Prepared
from deedboxd.runs.processes import list_processes
from deedboxd.runs.wire import read_context
from deedboxd.tools.ci import formats, layers, results, summary
from deedboxd.tools.ci.jobs import Job, Jobs
from deedboxd.tools.ci.results import Finding, StepResult, one_line
from deedboxd.tools.ci.runners import job_session, search_paths_into
from deedboxd.tools.ci.sources import Change, State
from deedboxd.tools.ci.step_files import MAX_FILE_BYTES, StepFiles

MAX_REPORTED_STEPS = 200
_MAX_TITLE = 120


def run_step(
    daemon: Daemon,
    jobs: Jobs,
    start: runs_pb2.Start,
    requests: Iterator[runs_pb2.RunRequest],
    on_disconnect: Callable[[Callable[[], None]], object],
) -> Iterator[runs_pb2.RunEvent]:
    step = _Step(daemon, jobs, start)
    events = running.run(daemon, start, requests, on_disconnect, step.prepare)
    with closing(step), closing(events):
        for event in events:
            if event.HasField("ended"):
                step.conclude(event.ended)
                event.ended.notices[:] = list(map(summary.inert, event.ended.notices))
            elif event.HasField("notice"):
                event.notice = summary.inert(event.notice)
            yield event


class _Step:
    def __init__(self, daemon: Daemon, jobs: Jobs, start: runs_pb2.Start) -> None:
        self._daemon, self._jobs, self._start = daemon, jobs, start
        self._caller = read_context(start.context)
        self._job: Job | None = None
        self._prepared: Prepared | None = None
        self._files: StepFiles | None = None
        self._before: dict[str, State] = {}
        self._notes: list[str] = []

    def prepare(self, daemon: Daemon, start: runs_pb2.Start) -> Prepared:
        caller = self._caller
        results.reasons_to_fail(start.step.fail_on, start.mode)
        if caller.env.get("ACTIONS_ALLOW_UNSECURE_COMMANDS", "").strip().lower() == "true":
            raise Refusal(
                "ACTIONS_ALLOW_UNSECURE_COMMANDS lets a step's output set variables and the PATH "
                "outside the sandbox. Remove it from the workflow"
            )
        by_runner = not start.session
        start.session = start.session or job_session(caller.env)
        job = self._job = self._jobs.open(
            start.session, by_runner, caller, start.step.base, daemon.log.head().seq
        )
        scripts = _scripts(start, caller)
        if scripts and not start.shown_text:
            start.shown_text = os.fsencode(disk.peek(scripts[0]))
        context = layers.step_context(caller, job, scripts)
        warnings = [] if caller.profile else [*layers.ignored_widening(context, job, daemon.folders)]
        warnings += search_paths_into(job.project.root, caller.env) if job_session(caller.env) else ()
        with job.lock:
            self._notes += (warning for warning in warnings if warning not in job.warned)
            job.warned.update(warnings)
            if not job.sources.list_names():
                self._notes.append("git cannot list the tracked files, so changes to them may go unreported")
            self._before = job.sources.snapshot() | (job.left or {})
        prepared = launching.prepare(daemon, start, context, job.project)
        try:
            self._files = StepFiles(prepared.session.scratch, prepared.launch.run, caller.env)
        except OSError as error:
            prepared.tracked.release(why := f"cannot make the step's files in /tmp: {error.strerror}")
            prepared.tracked.stop_waking()
            if not start.session:
                prepared.session.end("its run was refused")
            raise Refusal(why) from None
        with job.lock:
            env = job.carried.applied(prepared.launch.env, caller.env) | self._files.env
        self._prepared = replace(prepared, launch=replace(prepared.launch, env=env))
        return self._prepared

    def conclude(self, ended: runs_pb2.Ended) -> None:
        """Adds the report to the run's last event, and sets the step's status."""
        job, prepared, options = self._job, self._prepared, self._start.step
        result = StepResult(title="(not run)", own_status=ended.status, error=one_line(ended.error))
        own_summary = b""
        if options.end and self._start.session:
            self._jobs.end(self._start.session)
        if job and prepared and self._files:
            own_summary = self._files.read("GITHUB_STEP_SUMMARY")
            if len(own_summary) > MAX_FILE_BYTES:
                self._notes.append(f"the step's own summary was cut at {MAX_FILE_BYTES >> 10} KiB")
            with job.lock:
                self._notes += job.carried.take(
                    self._text("GITHUB_ENV"), self._text("GITHUB_PATH"), self._caller.env
                )
                result = self._gather(job, prepared, ended)
            # The run's own lines about its deeds give way to the step's, which cover the whole job.
            kept = [line for line in ended.notices if not line.startswith(("denied ", "and ", "audit mode "))]
            ended.notices[:] = (
                [*kept, *summary.log_lines(result)] if result.findings else [*ended.notices, *result.notes]
            )
        ended.status = result.status
        report = ended.report
        report.project = os.fsencode(job.project.root if job else self._caller.cwd)
        report.summary = summary.markdown(result).encode() + own_summary[:MAX_FILE_BYTES]
        if self._caller.env.get("GITHUB_ACTIONS") == "true" or self._caller.env.get("GITHUB_STEP_SUMMARY"):
            report.annotations = summary.annotations(result).encode()
        for name, render in (("sarif", formats.sarif), ("junit", formats.junit)):
            if path := getattr(options, name):
                steps = job.reported.setdefault((name, path), []) if job else []
                steps.append(result)
                if len(steps) > MAX_REPORTED_STEPS:
                    steps.remove(next((step for step in steps if not step.findings), steps[0]))
                setattr(report, name, render(steps))

    def close(self) -> None:
        if self._files:
            self._files.close()

    def _text(self, name: str) -> str:
        content = self._files.read(name) if self._files else b""
        if len(content) > MAX_FILE_BYTES:
            self._notes.append(
                f"{name} is past the limit of {MAX_FILE_BYTES >> 10} KiB, and is not carried over"
            )
            return ""
        return content.decode("utf-8-sig", "surrogateescape")

    def _gather(self, job: Job, prepared: Prepared, ended: runs_pb2.Ended) -> StepResult:
        record = prepared.tracked.record
        reasons = results.reasons_to_fail(self._start.step.fail_on, record.mode)
        top = checkout_top(job.project.root, self._caller.home) or job.project.root
        after = job.sources.snapshot()
        changes = list(job.sources.changes(self._before, after))
        job.left = after if _has_background_job(prepared) else None
        findings, head = self._read_log(job, prepared, changes, top, reasons)
        shown, left_out = results.most_telling(findings)
        profile = self._profile_to_paste(job, prepared) if record.mode == "audit" else ""
        lines = (line.strip() for line in prepared.tracked.brief.command.split("\n"))
        return StepResult(
            title=one_line(next(filter(None, lines), "(no command)"), _MAX_TITLE),
            run=record.id,
            session=record.session,
            mode=record.mode,
            own_status=ended.status,
            error=one_line(ended.error),
            seconds=ended.usage.seconds,
            findings=shown,
            left_out=left_out,
            notes=[one_line(note) for note in self._notes],
            profile=profile,
            head=head,
            anchor=_anchor(self._caller, top),
        )

    def _read_log(
        self, job: Job, prepared: Prepared, changes: list[Change], top: str, reasons: frozenset[str]
    ) -> tuple[list[Finding], str]:
        """The findings of the session since the last report, and the log's head."""
        record = prepared.tracked.record
        writers: dict[str, tuple[str, ...]] = dict.fromkeys((change.path for change in changes), ())
        findings = []
        with self._daemon.log.reader() as reader:
            for run in reader.runs(Selection(session=record.session, forbidden=not changes), job.logged):
                earlier = run.record.id != record.id
                for deed in run.deeds:
                    if (deed.decision != "allowed" or deed.miss) and not deed.probe:
                        findings.append(results.from_deed(deed, earlier, top, reasons))
                    elif deed.kind in ("write", "delete", "rename"):
                        writers |= {
                            p: deed.chain for p in (deed.target, deed.destination) if p and p in writers
                        }
            job.logged = reader.head.seq
        findings += (results.from_change(change, writers[change.path], top, reasons) for change in changes)
        return findings, reader.head.link.hex()

    def _profile_to_paste(self, job: Job, prepared: Prepared) -> str:
        from deedboxd.policy.editing import add_settings  # tomlkit is large, and seldom needed

        selection = Selection(session=prepared.session.name, forbidden=True)
        deeds = (deed for _, deed in self._daemon.log.deeds(selection))
        root, guarded = job.project.root, self._daemon.folders.all()
        additions = learn(deeds, prepared.effective.profile, root, self._caller.home, guarded).additions
        if len(additions) > results.MAX_FINDINGS // 5:
            del additions[results.MAX_FINDINGS // 5 :]
            self._notes.append(f"the profile to paste has only the first {len(additions)} grants")
        # What -p names is unknown here, so the grants then stand alone.
        return (
            add_settings("" if self._caller.profile else layers.profile_text(job), additions)
            if additions
            else ""
        )


def _has_background_job(prepared: Prepared) -> bool:
    return not prepared.session.ending and bool(list_processes(prepared.session.warden))


def _scripts(start: runs_pb2.Start, caller: Context) -> list[str]:
    """The runner writes a step's script into RUNNER_TEMP, and names it on the command line."""
    temp = place(caller.env, "RUNNER_TEMP")
    words = (os.fsdecode(word) for word in start.argv if word.startswith(b"/") and b"\0" not in word)
    return [
        path
        for path in map(os.path.realpath, words)
        if os.path.dirname(path) == temp and os.path.isfile(path)
    ]


def _anchor(caller: Context, top: str) -> str:
    """The job's own definition, if the checkout has it."""
    workflow = caller.env.get("GITHUB_WORKFLOW_REF", "").partition("@")[0].split("/", 2)[-1]
    names = (workflow, caller.env.get("CI_CONFIG_PATH", ""))
    return next((name for name in names if os.path.isfile(f"{top}/{name}")), ".deedbox.toml")
