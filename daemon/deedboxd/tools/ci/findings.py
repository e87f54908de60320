"""Gathers a step's findings from the log and from the files, and notes what a profile would need for it."""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from deedboxd.config import load
from deedboxd.log.entries import is_finding
from deedboxd.log.reader import Selection
from deedboxd.policy.deeds import Deed
from deedboxd.policy.indexes import grant_for
from deedboxd.policy.learning import learn, still_forbidden
from deedboxd.policy.network import READ_ONLY_REGISTRY
from deedboxd.policy.profile import Setting
from deedboxd.policy.text_patterns import fits
from deedboxd.runs.daemon import Daemon
from deedboxd.runs.launching import Prepared
from deedboxd.runs.servers import list_processes
from deedboxd.tools.ci import results, trial
from deedboxd.tools.ci.job_folder import StepView
from deedboxd.tools.ci.jobs import Job
from deedboxd.tools.ci.persistence import Left
from deedboxd.tools.ci.results import Finding
from deedboxd.tools.ci.step_profile import StepProfile
from deedboxd.tools.ci.tracked_files import State

_CONTAINER_TOOLS = ("docker", "podman")


class BegunStep(Struct, frozen=True):
    prepared: Prepared
    # Without what a trial opens.
    profile: StepProfile
    view: StepView
    # Its table in a learned profile, and the table for publishing and the checkout's token.
    names: tuple[str, str]
    is_trial: bool
    tracked_before: dict[str, State]


def has_background_job(prepared: Prepared) -> bool:
    return not prepared.session.ending and any(list_processes(prepared.session.warden))


def gather(
    daemon: Daemon, job: Job, step: BegunStep, top: str, reasons: frozenset[str]
) -> tuple[list[Finding], str, list[str]]:
    """The findings of the job's session since the last report, the log's head, and notes."""
    prepared, grants = step.prepared, step.profile.grants
    record = prepared.tracked.record
    own: list[Deed] = []
    earlier: list[Deed] = []
    with daemon.log.reader() as reader:
        for run in reader.runs(Selection(session=record.session), job.logged):
            (own if run.record.id == record.id else earlier).extend(run.deeds)
        job.logged, head = reader.head.seq, reader.head.link.hex()
    deeds = [*earlier, *own]
    findings = [results.from_deed(deed, True, top, reasons) for deed in filter(is_finding, earlier)]
    findings += (results.from_deed(deed, False, top, reasons) for deed in filter(is_finding, own))

    after = job.tracked_files.snapshot()
    job.left = after if has_background_job(prepared) else None
    changing = (deed for deed in deeds if deed.kind in ("write", "delete", "rename") and not is_finding(deed))
    writers = {path: deed.chain for deed in changing for path in (deed.target, deed.destination)}
    if not (step.profile.context.step and step.profile.context.step.writes_guarded_files):  # the checkout
        for change in job.tracked_files.changes(step.tracked_before, after):
            findings.append(results.from_change(change, writers.get(change.path, ()), top, reasons))

    left = [each for each in _left_behind(job, step) if not _is_listed(each.name, grants.expected)]
    for each in left:
        findings.append(results.from_left(each.name, each.text, each.path, reasons))
    programs = {deed.chain[-1]: deed for deed in own if deed.kind == "exec" and deed.chain}
    new = {name: deed for name, deed in programs.items() if not _is_listed(name, grants.programs)}
    if step.profile.has_baseline and record.command:
        findings += (results.from_new_program(deed, reasons) for deed in new.values())

    if "sudo" in programs:
        findings.append(results.from_sudo(programs["sudo"]))
    notes = [
        f"{name} does not work in the sandbox. To run this step outside, list its id in the action's exempt"
        for name in _CONTAINER_TOOLS
        if name in programs
    ]
    if record.mode == "audit":
        lesson = job.lessons[step.names[0]]
        lesson.lists["programs"].update(map(trial.program_pattern, new) if record.command else ())
        lesson.lists["expected"].update(each.name for each in left if not each.path)
        notes += _learn(daemon, job, step, deeds)
    return findings, head, notes


def _is_listed(name: str, patterns: Sequence[str]) -> bool:
    return any(fits(pattern, name) for pattern in patterns)


def _left_behind(job: Job, step: BegunStep) -> list[Left]:
    launch, access = step.prepared.launch, step.profile.context.step
    env = job.variables.applied(launch.env, {})
    own_action = access.action_folder if access else ""
    return job.persistence.changes(
        step.view, step.prepared.effective.files, env, job.variables.values(), own_action
    )


def _learn(daemon: Daemon, job: Job, step: BegunStep, deeds: Sequence[Deed]) -> Iterator[str]:
    """Adds what the step needed to the job's lessons. Yields a note for what no profile is given."""
    context, opened = step.profile.context, step.prepared.effective.profile
    profile = load.load_profile(job.project, context, daemon.folders)
    lesson, narrowest = job.lessons[step.names[0]], job.lessons[step.names[1]]
    publishing = [deed for deed in deeds if deed.rule == READ_ONLY_REGISTRY]
    others = (deed for deed in deeds if deed.rule != READ_ONLY_REGISTRY)
    learned = learn(others, profile, job.project.root, context.home, daemon.folders.all())
    lesson.settings |= dict.fromkeys((*learned.additions, *trial.used_openings(deeds, opened, profile)))
    yield from map(still_forbidden, learned.left[:5])
    if publishing:
        narrowest.switches.add("publish")
        yield f"the profile lets the step {step.names[1]} publish. Keep that only if it is meant to"
    if not step.is_trial:
        return
    forge = context.env.get("GITHUB_SERVER_URL") or context.env.get("CI_SERVER_URL", "")
    by_git = (
        deed for deed in deeds if deed.kind == "connect" and any(p.startswith("git") for p in deed.chain)
    )
    reached = {grant_for("https://" + deed.target, "") for deed in by_git}
    if not step.profile.grants.checkout_token and grant_for(forge, "") in reached - {None}:
        narrowest.switches.add("checkout_token")
    # Reading a variable leaves no deed, so only those that the script names are known to be needed.
    words = set(re.findall(r"\w+", step.prepared.tracked.record.command))
    passed = [entry.value for entry in opened.env.passed if entry.source == trial.SOURCE]
    narrowest.settings |= {Setting("env.pass", name, trial.SOURCE): None for name in passed if name in words}
