"""Makes a run's launch, which is all that its warden is told.

`make_launch` is the only place that builds one, and nothing changes it afterwards. Whoever needs a run
that differs from the usual one says how in the `RunSpec`.
"""

import os
from collections.abc import Mapping
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from deedbox.api import SYSTEM_PATH
from deedbox.api.folders import Folders, own_path
from deedboxd.config.dotenv_files import credentials_in, find_masked, with_logins, with_masks
from deedboxd.config.effective import Effective
from deedboxd.config.tool_variables import tool_variables
from deedboxd.errors import Refusal
from deedboxd.host.diagnosis import explain_failure
from deedboxd.host.held import Held
from deedboxd.host.resources import STARTED_WITH, Resources
from deedboxd.host.undo.store import JournalOrders
from deedboxd.policy.agent_rules import Verdict
from deedboxd.policy.context import Context
from deedboxd.policy.files import FilePolicy
from deedboxd.policy.git import add_settings
from deedboxd.policy.git_masking import FILTER_SETTINGS
from deedboxd.policy.mount_plan import Mount, Plan
from deedboxd.policy.profile import Network
from deedboxd.policy.tls_trust import Trust
from deedboxd.protocol import Launch, Throwaway
from deedboxd.runs.shells import shell_for
from deedboxd.runs.signing import Signing
from deedboxd.runs.tmp_folders import with_tmp
from deedboxd.runs.whole_agent import agent_mounts, with_agent_flags


class JobState(Protocol):
    """What a step of a CI job takes over from the job's earlier steps."""

    def mounts(self, mounts: tuple[Mount, ...], effective: Effective) -> tuple[Mount, ...]: ...

    def environment(self, env: dict[str, str]) -> dict[str, str]: ...


class ThrowawaySpec(Struct, frozen=True):
    """A view in which no change reaches the host. The warden never gets the real one back."""

    # The session's own folder, as its warden sees it.
    scratch: str
    lists_changes: bool = False
    # The view of an earlier run in the same session, which this one shares.
    shared: Throwaway | None = None


class RunSpec(Struct, frozen=True, kw_only=True):
    """What is asked of one run, besides its profile."""

    # Text for a shell, or a program and its arguments.
    command: str | tuple[str, ...]
    context: Context
    effective: Effective
    # The caller's variables, scrubbed already.
    env: dict[str, str]
    verdict: Verdict = Verdict()
    # The commit that the session began at.
    commit: str = ""
    # The session's name, if it outlasts the run.
    session: str = ""
    # In place of the profile's.
    timeout: float | None = None
    umask: int = 0o022
    resources: Resources = STARTED_WITH
    return_file: str = ""
    cgroup: str = ""
    # The host's folders behind /tmp and /var/tmp, where these are not in memory.
    tmp: dict[str, str] = {}
    extra_mounts: tuple[Mount, ...] = ()
    # The daemon's sockets in the session's /dev that it may connect to, as the warden sees them.
    sockets: tuple[str, ...] = ()
    signing: Signing | None = None
    job: JobState | None = None
    throwaway: ThrowawaySpec | None = None
    journal: JournalOrders | None = None


def make_launch(run: str, spec: RunSpec, folders: Folders, bwrap: str) -> Launch:
    """Raises Refusal if any part of the protection cannot be had."""
    command, context, effective, view = spec.command, spec.context, spec.effective, spec.throwaway
    profile, project = effective.profile, effective.project
    plan = Held(folders.state, project.root).added_to(effective.facts.plan(effective.files, spec.commit))
    # In CI the workflow chose what is in the workspace.
    masked = [] if context.step else find_masked(effective.files, effective.masked, not plan.watch_reads)
    plan = with_masks(plan, masked)
    terms = with_logins(effective.policy.terms, masked, plan)
    # No mount stands for an ignore file, since it binds only some readers.
    watch_reads = plan.watch_reads or bool(effective.files.ignore_files)
    mounts = (*_mounts(spec, plan.mounts), *agent_mounts(context, effective, folders))
    plan = replace(plan, mounts=mounts, watch_reads=watch_reads)
    sockets = (*effective.facts.sockets, *spec.sockets, *([spec.signing.socket] if spec.signing else []))
    is_agents = profile.agents or (context.agent and spec.session)
    shares_servers = is_agents and profile.network.servers == "shared"
    argv = (shell_for(spec.session, context), "-c", command) if isinstance(command, str) else command
    return Launch(
        run=run,
        terms=replace(terms, offline=True) if view else terms,
        plan=plan,
        verdict=spec.verdict,
        bwrap=bwrap,
        argv=with_agent_flags(argv, profile),
        own_shell=isinstance(command, str),
        cwd=context.cwd,
        env=_environment(spec, needs_git_filter=any(each.file.git == "keep" for each in masked)),
        caller_env=credentials_in(masked, profile) | context.env,
        trust=_trust_for(terms.profile.network, context.env),
        umask=spec.umask,
        timeout=spec.timeout or profile.limits.timeout,
        alone=not spec.session,
        sockets=() if view else sockets,
        commit=spec.commit,
        caches=effective.caches,
        state=view.scratch + "/state" if view else os.path.realpath(folders.state),
        return_file=spec.return_file,
        resources=spec.resources,
        cgroup=spec.cgroup,
        throwaway=_throwaway(view, plan, effective.caches) if view else None,
        servers=servers_folder(folders, effective) if shares_servers else "",
        journal=spec.journal,
    )


def servers_folder(folders: Folders, effective: Effective) -> str:
    """Where a project's conversations keep a socket, named for its port, for each of their servers."""
    return f"{folders.runtime}/servers/{os.path.basename(effective.caches)}"


def _mounts(spec: RunSpec, mounts: tuple[Mount, ...]) -> tuple[Mount, ...]:
    if spec.tmp:
        mounts = with_tmp(mounts, spec.tmp, spec.session, spec.context.env, spec.effective.files)
    if spec.signing:
        mounts += (spec.signing.stub,)
    if spec.job:
        mounts = spec.job.mounts(mounts, spec.effective)
    if spec.throwaway:
        mounts = tuple(mount for mount in mounts if mount.kind != "device")
    return mounts + spec.extra_mounts


def _environment(spec: RunSpec, needs_git_filter: bool) -> dict[str, str]:
    context, effective = spec.context, spec.effective
    for_tools = tool_variables(spec.env, context, effective.project, effective.profile)
    env = {"PATH": SYSTEM_PATH, "HOME": context.home, **spec.env, **for_tools}
    for name in ("TMPDIR", "TMP", "TEMP", "TMPPREFIX", "XDG_RUNTIME_DIR"):
        # The host's temporary folders are absent or read-only inside.
        folder = env.get(name, "")
        if os.path.isabs(folder) and effective.files.write_entry(os.path.realpath(folder)).level != "write":
            env[name] = "/tmp/zsh" if name == "TMPPREFIX" else "/tmp"
    if needs_git_filter:
        add_settings(env, FILTER_SETTINGS.items())
    if spec.signing:
        spec.signing.tell_git(env)
    return spec.job.environment(env) if spec.job else env


def _throwaway(view: ThrowawaySpec, plan: Plan, caches: str) -> Throwaway:
    os.makedirs(caches, exist_ok=True)
    return view.shared or Throwaway(
        writable=plan.writable,
        caches=caches,
        points=tuple(mount.path for mount in plan.late),
        lists_changes=view.lists_changes,
    )


def find_bubblewrap(files: FilePolicy) -> str:
    """Never one that a run could have written, since it starts outside the sandbox."""
    for folder in filter(os.path.isabs, own_path().split(":")):
        if os.access(path := folder + "/bwrap", os.X_OK):
            real = os.path.realpath(path)
            if all(files.write_entry(each).level != "write" for each in (path, real)):
                return real
    raise Refusal(explain_failure(f"bubblewrap (bwrap) is in none of {own_path()}"))


def _trust_for(network: Network, caller_env: Mapping[str, str]) -> Trust | None:
    """None, and no library loaded, unless the profile has a host inspected."""
    ruled = network.allow_requests or network.deny_requests or network.read_only
    if not (ruled or network.credentials or network.registry_logins):
        return None
    from deedboxd.host.authority import current_trust

    return current_trust(caller_env)
