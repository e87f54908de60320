"""Turns a Start request into a launch: its setting, its record in the log, and the warden's orders."""

import os
import secrets
import shlex
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from deedbox.api.folders import Folders, own_path
from deedbox.api.v1 import runs_pb2
from deedboxd.config.dotenv_files import credentials_in, find_masked, with_masks
from deedboxd.config.effective import Effective, load_effective
from deedboxd.config.logins import with_gh_token
from deedboxd.config.tool_variables import tool_variables
from deedboxd.errors import Refusal
from deedboxd.host.diagnosis import explain_failure
from deedboxd.host.held import Held
from deedboxd.host.project_root import find_project
from deedboxd.host.repository import SYSTEM_PATH
from deedboxd.policy import git_masking
from deedboxd.policy.agent_rules import Verdict
from deedboxd.policy.context import Context, Project
from deedboxd.policy.deeds import DRY_SESSION, RunRecord
from deedboxd.policy.environment import Scrubbed, scrub, without_strays
from deedboxd.policy.files import FilePolicy
from deedboxd.policy.network import NetworkPolicy
from deedboxd.policy.profile import Mode, Profile
from deedboxd.policy.tls_trust import Trust
from deedboxd.protocol import Launch
from deedboxd.runs.conversation_tmp import tmp_folder, with_tmp
from deedboxd.runs.conversations import folder_of
from deedboxd.runs.daemon import Daemon
from deedboxd.runs.dry_run import in_throwaway
from deedboxd.runs.idle_rules import idle_rule_lines
from deedboxd.runs.kept_shell import in_kept_shell
from deedboxd.runs.sessions import Session
from deedboxd.runs.signing import with_signing
from deedboxd.runs.tracking import Tracked
from deedboxd.runs.wire import read_context, read_resources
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
    effective: Effective
    warnings: list[str]
    # The caller's variables that the run lacks, each with the reason.
    withheld: dict[str, str]


def prepare(
    daemon: Daemon,
    start: runs_pb2.Start,
    context: Context | None = None,
    project: Project | None = None,
    unnamed: str = "",
) -> Prepared:
    """Raises Refusal, with nothing run, if any part of the protection cannot be had."""
    context = context or read_context(start.context)
    _check(start)
    project = daemon.sessions.project_of(start.session) or project or context.project
    if project and context.project and not _is_same_place(project, context.project):
        raise Refusal("the session began in another project or root. End it, or choose another name")
    project = project or find_project(
        (start.session and folder_of(daemon.folders, start.session)) or context.cwd, context.home
    )
    effective = load_effective(
        context, daemon.folders, project, _MODES[start.mode], start.timeout_seconds or None
    )
    name = DRY_SESSION + secrets.token_hex(4) if start.dry_run else start.session
    bwrap = find_bubblewrap(effective.files)
    if context.cwd != context.home and (hidden := effective.files.hiding(context.cwd)):
        raise Refusal(f"the current folder, {context.cwd}, is hidden by {hidden.rule} ({hidden.source})")
    if effective.network.reaches_out:
        daemon.sessions.wardens.go_online()
    session = daemon.sessions.open(start.session or unnamed or name, project)
    try:
        if session.project != project:
            return prepare(daemon, start, context)  # another client has just begun it elsewhere
        return _prepare_in(session, daemon, start, context, effective, bwrap)
    except BaseException:
        if not start.session:
            session.end("its run was refused")
        raise


def _is_same_place(one: Project, other: Project) -> bool:
    return (one.root, one.workspace) == (other.root, other.workspace)


def _prepare_in(
    session: Session,
    daemon: Daemon,
    start: runs_pb2.Start,
    context: Context,
    effective: Effective,
    bwrap: str,
) -> Prepared:
    profile, project, folders = effective.profile, effective.project, daemon.folders
    argv = tuple(map(os.fsdecode, start.argv))
    text = os.fsdecode(start.shown_text) or shlex.join(argv) or os.fsdecode(start.text)
    verdict = effective.rulebook.verdict(text, context.cwd)
    record = new_record(session.name, text, context, project, profile.mode, verdict)
    context, no_login = _with_login(context, profile)
    scrubbed = _variables_of(start, context, profile)
    # A remote run's context is the daemon's own, whose variables the caller never had.
    sent = {os.fsdecode(item.partition(b"=")[0]) for item in _sent_variables(start)}
    withheld = {name: reason for name, reason in scrubbed.withheld.items() if name in sent}
    daemon.withheld.note(project.root, withheld, text)
    named = check_withheld(text, withheld, context, effective.files)
    launch = replace(
        plain_launch(
            record.id,
            argv or _text_to_run(start),
            context,
            effective,
            folders,
            session.commit,
            bwrap,
            scrubbed.env,
        ),
        verdict=verdict,
        umask=start.umask & 0o777 if start.HasField("umask") else 0o022,
        resources=read_resources(start),
        alone=not start.session,
        return_file=os.path.normpath(os.fsdecode(start.return_file)) if start.return_file else "",
    )
    if context.agent and start.session and profile.network.servers == "shared":
        launch = replace(launch, servers=f"{folders.runtime}/servers/{os.path.basename(launch.caches)}")
    if tmp := tmp_folder(daemon, start.session, profile):
        launch = with_tmp(launch, tmp, start.session, effective.files)
    if profile.commands.signing:
        launch = with_signing(
            launch, profile.commands.signing[-1].value, session, daemon.sessions.wardens.scratch
        )
    if start.dry_run:
        launch = in_throwaway(launch, daemon.sessions.wardens.scratch, lists_changes=True)
    _label(launch.caches, project)
    daemon.log.begin(record, scrubbed.secrets)
    tracked = Tracked(record, profile.approvals, daemon.log, session.link)
    if not start.dry_run:
        saves = not start.HasField("step")
        orders = tracked.follow_journal(daemon.records, context, project, saves=saves, alone=launch.alone)
        launch = replace(launch, journal=orders)
    warnings = [*_warnings(effective), *idle_rule_lines(effective, session if start.session else None)]
    return Prepared(session, tracked, launch, effective, [*warnings, *no_login, *named], withheld)


def _sent_variables(start: runs_pb2.Start) -> list[bytes]:
    return [*start.context.env, *start.context.variables]


def _variables_of(start: runs_pb2.Start, context: Context, profile: Profile) -> Scrubbed:
    if not context.clean_env:
        return scrub(context.env, profile)
    terminal = {"TERM": "xterm-256color"} if start.HasField("terminal") else {}
    return scrub(terminal | without_strays(context.env, profile, context.named), profile)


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


def plain_launch(
    run: str,
    command: str | tuple[str, ...],
    context: Context,
    effective: Effective,
    folders: Folders,
    commit: str,
    bwrap: str,
    env: dict[str, str],
) -> Launch:
    """The orders for text or an argv, in a session of its own. `env` is scrubbed already."""
    profile, project = effective.profile, effective.project
    plan = Held(folders.state, project.root).added_to(effective.facts.plan(effective.files, commit))
    masked = find_masked(effective.files, effective.masked, thorough=profile.files.watch == "writes")
    env = _environment(env | tool_variables(env, context, project, profile), context, effective.files)
    if any(each.file.git == "keep" for each in masked):
        git_masking.define_filter(env)
    return Launch(
        run=run,
        terms=effective.policy.terms,
        plan=with_masks(plan, masked, project),
        verdict=Verdict(),
        bwrap=bwrap,
        argv=(_find_bash(), "-c", command) if isinstance(command, str) else command,
        own_shell=isinstance(command, str),
        cwd=context.cwd,
        env=env,
        caller_env=credentials_in(masked, profile) | context.env,
        trust=_trust_for(effective.network, context.env),
        umask=0o022,
        timeout=profile.limits.timeout,
        alone=True,
        sockets=effective.facts.sockets,
        commit=commit,
        caches=effective.caches,
        state=os.path.realpath(folders.state),
        return_file="",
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


def find_bubblewrap(files: FilePolicy) -> str:
    """Never one that a run could have written, since it starts outside the sandbox."""
    for folder in filter(os.path.isabs, own_path().split(":")):
        if os.access(path := folder + "/bwrap", os.X_OK):
            real = os.path.realpath(path)
            if all(files.write_entry(each).level != "write" for each in (path, real)):
                return real
    raise Refusal(explain_failure(f"bubblewrap (bwrap) is in none of {own_path()}"))


def _find_bash() -> str:
    if not (bash := shutil.which("bash", path=SYSTEM_PATH)):
        raise Refusal("bash is not installed. Install it, or give the command as: deedbox run -- ARGV...")
    return bash


def _environment(env: dict[str, str], context: Context, files: FilePolicy) -> dict[str, str]:
    env = {"PATH": SYSTEM_PATH, "HOME": context.home, **env}
    for name in ("TMPDIR", "TMP", "TEMP", "TMPPREFIX", "XDG_RUNTIME_DIR"):
        # The host's temporary folders are absent or read-only inside.
        if (
            os.path.isabs(env.get(name, ""))
            and files.write_entry(os.path.realpath(env[name])).level != "write"
        ):
            env[name] = "/tmp/zsh" if name == "TMPPREFIX" else "/tmp"
    return env


def _warnings(effective: Effective) -> Iterator[str]:
    if new := sorted(effective.facts.tracked - _warned):
        _warned.update(new)
        more = f" and {len(new) - 1} more" if len(new) > 1 else ""
        yield (
            f"warning: git tracks {new[0]}{more}, "
            "so hiding it is only a tripwire, and `git show` still prints it"
        )


def _trust_for(policy: NetworkPolicy, caller_env: Mapping[str, str]) -> Trust | None:
    """None, and no library loaded, unless the profile has a host inspected."""
    network = policy.network
    ruled = network.allow_requests or network.deny_requests or network.read_only
    if not (ruled or network.credentials or network.registry_logins):
        return None
    from deedboxd.host.authority import current_trust

    return current_trust(caller_env)
