"""Prepares the run that a Start asks for: its policy, its session, its launch and its record in the log."""

import os
import secrets
import shlex
import time
from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from deedbox.api import INQUIRY_SOCKET
from deedbox.api.v1 import runs_pb2
from deedboxd.config.agent_home import with_agents_variables
from deedboxd.config.effective import Effective, load_effective
from deedboxd.config.grants import GRANTED, as_grant
from deedboxd.config.logins import with_gh_token
from deedboxd.errors import Refusal
from deedboxd.host.project_root import find_project
from deedboxd.host.undo.store import Header, JournalOrders
from deedboxd.log.store import masker_for
from deedboxd.policy.agent_rules import Verdict
from deedboxd.policy.context import Context, Project
from deedboxd.policy.deeds import DRY_SESSION, RunRecord
from deedboxd.policy.environment import Scrubbed, without_strays
from deedboxd.policy.profile import Mode, Profile
from deedboxd.protocol import Launch
from deedboxd.runs import conversations
from deedboxd.runs.daemon import Daemon
from deedboxd.runs.idle_rules import idle_rule_lines
from deedboxd.runs.orders import JobState, RunSpec, ThrowawaySpec, find_bubblewrap, make_launch
from deedboxd.runs.sessions import Session
from deedboxd.runs.shells import in_kept_shell
from deedboxd.runs.signing import signing_for
from deedboxd.runs.tmp_folders import tmp_folders
from deedboxd.runs.tracking import BRIEF_COMMAND, Tracked
from deedboxd.runs.wire import read_resources
from deedboxd.runs.withheld import check_withheld

# Linux's limit on one argument, less its NUL.
MAX_ARGUMENT_BYTES = 128 * 1024 - 1
# Bubblewrap takes 9,000 arguments, of which each variable uses three.
MAX_WORDS = 8900
_MODES: dict[str, Mode | None] = {"": None, "enforce": "enforce", "audit": "audit"}

_warned: set[str] = set()


class Prepared(Struct, frozen=True):
    session: Session
    tracked: Tracked
    launch: Launch
    context: Context
    effective: Effective
    warnings: list[str]
    # The caller's variables that the run lacks, each with the reason.
    withheld: dict[str, str]


class Caller(Struct, frozen=True):
    """Who sent a Start: a local client, a remote one, or a CI job."""

    context: Context
    # The project, where it is not to be found from the context.
    project: Project | None = None
    # What to call the session of a run that names none.
    unnamed: str = ""
    # False where no agent has put the text before a person, so an ask rule still needs its answer.
    was_asked: bool = True
    job: JobState | None = None
    # Whether the run may ask about its own session, with `deedbox why` and `log`.
    may_inquire: bool = False


def prepare(daemon: Daemon, start: runs_pb2.Start, caller: Caller) -> Prepared:
    """Raises Refusal, with nothing run, if any part of the protection cannot be had."""
    context = caller.context
    _check(start)
    project = project_of_run(daemon, start, caller)
    if conversation := conversations.find(daemon.folders, start.session):
        context = replace(context, folders=conversation.added)
    effective = load_effective(
        context, daemon.folders, project, _MODES[start.mode], start.timeout_seconds or None
    )
    name = DRY_SESSION + secrets.token_hex(4) if start.dry_run else start.session
    bwrap = find_bubblewrap(effective.files)
    if context.cwd != context.home and (hidden := effective.files.hiding(context.cwd)):
        raise Refusal(f"the current folder, {context.cwd}, is hidden by {hidden.rule} ({hidden.source})")
    if effective.network.reaches_out:
        daemon.sessions.wardens.go_online()
    session = daemon.sessions.open(start.session or caller.unnamed or name, project)
    try:
        if session.project != project:
            return prepare(daemon, start, caller)  # another client has just begun it elsewhere
        return _prepare_in(session, daemon, start, caller, effective, bwrap)
    except BaseException:
        if not start.session:
            session.end("its run was refused")
        raise


def project_of_run(daemon: Daemon, start: runs_pb2.Start, caller: Caller) -> Project:
    context = caller.context
    project = daemon.sessions.project_of(start.session) or caller.project or context.project
    if project and context.project and not _is_same_place(project, context.project):
        raise Refusal("the session began in another project or root. End it, or choose another name")
    if project and caller.project and context.vouched and project.root != caller.project.root:
        raise Refusal("the session has just begun in another project, and this run's grants are not for that")
    if project:
        return project
    conversation = conversations.find(daemon.folders, start.session)
    return find_project(conversation.folder if conversation else context.cwd, context.home)


def _is_same_place(one: Project, other: Project) -> bool:
    return (one.root, one.workspace) == (other.root, other.workspace)


def _prepare_in(
    session: Session, daemon: Daemon, start: runs_pb2.Start, caller: Caller, effective: Effective, bwrap: str
) -> Prepared:
    context, profile, project = caller.context, effective.profile, effective.project
    wardens = daemon.sessions.wardens
    argv = tuple(map(os.fsdecode, start.argv))
    text = os.fsdecode(start.shown_text) or shlex.join(argv) or os.fsdecode(start.text)
    verdict = effective.rulebook.verdict(text, context.cwd)
    record = new_record(session.name, text, context, project, profile.mode, verdict)
    context, no_login = _with_login(with_agents_variables(context, profile), profile)
    scrubbed = _variables_of(start, context, effective)
    # A remote run's context is the daemon's own, whose variables the caller never had.
    sent = {os.fsdecode(item.partition(b"=")[0]) for item in _sent_variables(start)}
    withheld = {name: reason for name, reason in scrubbed.withheld.items() if name in sent}
    daemon.withheld.note(project.root, withheld, text)
    named = check_withheld(text, withheld, context, effective.files)
    if not caller.was_asked:
        asks = {rule.text for rule in effective.rulebook.all_rules if rule.action == "ask"}
        verdict = replace(verdict, fired=verdict.fired - asks)
    spec = RunSpec(
        command=argv or _text_to_run(start),
        context=context,
        effective=effective,
        env=scrubbed.env,
        verdict=verdict,
        commit=session.commit,
        session=start.session,
        umask=start.umask & 0o777 if start.HasField("umask") else 0o022,
        resources=read_resources(start),
        return_file=os.path.normpath(os.fsdecode(start.return_file)) if start.return_file else "",
        cgroup=wardens.cgroup,
        # A CI job's temporary files end with it, so that they reach no later job on the same runner.
        tmp={} if context.step else tmp_folders(daemon, start.session, effective),
        signing=signing_for(session, profile, context.env, wardens.scratch),
        sockets=(wardens.scratch + INQUIRY_SOCKET,) if caller.may_inquire else (),
        job=caller.job,
        throwaway=ThrowawaySpec(wardens.scratch, lists_changes=True) if start.dry_run else None,
        journal=None if start.dry_run else _journal(daemon, record, context, project, scrubbed.secrets),
    )
    launch = make_launch(record.id, spec, daemon.folders, bwrap)
    _label(launch.caches, project)
    if not start.dry_run:
        daemon.opened.note(launch.plan.writable)
    daemon.log.begin(record, scrubbed.secrets)
    tracked = Tracked(record, profile.approvals, daemon.log, session.link)
    if launch.journal:
        tracked.follow_journal(daemon.records, launch.journal, project, alone=launch.alone)
    warnings = [*_warnings(effective), *idle_rule_lines(effective, session if start.session else None)]
    return Prepared(session, tracked, launch, context, effective, [*warnings, *no_login, *named], withheld)


def _journal(
    daemon: Daemon, record: RunRecord, context: Context, project: Project, secret_values: frozenset[str]
) -> JournalOrders:
    """A CI step's journal serves only the log, and saves nothing for undo."""
    masker = masker_for(record, secret_values)
    header = Header(
        run=record.id,
        session=record.session,
        project=project.root,
        command=masker.text(record.command)[:BRIEF_COMMAND],
        cwd=context.cwd,
        profile=context.profile,
        agent=context.agent,
        is_workspace=project.workspace == project.root,
        granted=tuple(as_grant(each) for each in context.vouched if each.source == GRANTED),
        saves=not context.step,
    )
    return daemon.records.orders(header, masker.known)


def _sent_variables(start: runs_pb2.Start) -> list[bytes]:
    return [*start.context.env, *start.context.variables]


def _variables_of(start: runs_pb2.Start, context: Context, effective: Effective) -> Scrubbed:
    if not context.clean_env:
        return effective.variables(context)
    terminal = {"TERM": "xterm-256color"} if start.HasField("terminal") else {}
    env = terminal | without_strays(context.env, effective.profile, context.named)
    return effective.variables(replace(context, env=env))


def _text_to_run(start: runs_pb2.Start) -> str:
    text = os.fsdecode(start.text)
    return in_kept_shell(text) if start.keep_shell else text


def _with_login(context: Context, profile: Profile) -> tuple[Context, list[str]]:
    """A login that cannot be had stops no command, and gets a line."""
    # Only a credential's value is kept from the run. The administrator's ceiling may have left it out.
    if not profile.network.logins or all(each.env != "GH_TOKEN" for each in profile.network.credentials):
        return context, []
    try:
        return with_gh_token(context), []
    except Refusal as refusal:
        return context, [f"no login was lent: {refusal}"]


def _label(caches: str, project: Project) -> None:
    """So that `deedbox cache` can say whose the folder is."""
    if not os.path.islink(label := caches + "/project"):
        os.makedirs(caches, exist_ok=True)
        with suppress(FileExistsError):
            os.symlink(project.root, label)


def new_record(
    session: str, command: str, context: Context, project: Project, mode: Mode, verdict: Verdict
) -> RunRecord:
    """The log's record of a run that begins now."""
    return RunRecord(
        id=secrets.token_hex(6),
        session=session,
        time=time.time(),
        command=command,
        cwd=context.cwd,
        project=project.root,
        mode=mode,
        agent=context.agent,
        verdict=verdict.verdict,
        rule=verdict.rule,
        source=verdict.source,
    )


def _check(start: runs_pb2.Start) -> None:
    if start.mode not in _MODES:
        raise Refusal(f"unknown mode {start.mode!r}: choose enforce or audit")
    if not start.timeout_seconds >= 0:
        raise Refusal("the time-out must be a positive number of seconds")
    if start.keep_shell and (start.argv or not start.session):
        raise Refusal("keep_shell needs a session, and text in place of a list of arguments")
    if start.dry_run and start.session:
        raise Refusal(
            "a dry run has a throwaway session of its own, so it cannot join another: drop --session"
        )
    if len(start.argv) + 3 * len(_sent_variables(start)) > MAX_WORDS:
        raise Refusal(
            f"too many arguments and variables: the limit is {MAX_WORDS:,}, a variable counting as 3"
        )
    for word in (os.fsencode(_text_to_run(start)), *start.argv, *_sent_variables(start), start.return_file):
        if b"\0" in word:
            raise Refusal("the command or its environment holds a NUL byte, which Linux cannot pass on")
        if len(word) > MAX_ARGUMENT_BYTES:
            raise Refusal(
                f"a command's text, argument or variable has {len(word):,} bytes, and Linux's limit is "
                f"{MAX_ARGUMENT_BYTES:,}. Put it in a file"
            )


def _warnings(effective: Effective) -> Iterator[str]:
    if new := sorted(effective.facts.tracked - _warned):
        _warned.update(new)
        more = f" and {len(new) - 1} more" if len(new) > 1 else ""
        yield (
            f"warning: git tracks {new[0]}{more}, "
            "so hiding it is only a tripwire, and `git show` still prints it"
        )
