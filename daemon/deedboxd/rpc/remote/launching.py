"""Prepares a remote caller's run. All that shapes its sandbox comes from the server.

The policy reads the daemon's own home and environment. The caller's variables reach only the command.
"""

import os
import secrets
from collections.abc import Iterator

from msgspec.structs import replace

from deedbox.api.v1 import runs_pb2
from deedboxd.config.daemon_settings import RemoteProfile, RemoteSettings
from deedboxd.config.layers import built_in_names, inline_settings
from deedboxd.config.load import load_profile
from deedboxd.errors import Refusal
from deedboxd.host.project_root import find_project, project_for
from deedboxd.policy.context import Context, Project
from deedboxd.policy.patterns import escape, within
from deedboxd.policy.profile import Setting
from deedboxd.rpc.remote import admission
from deedboxd.runs import launching
from deedboxd.runs.daemon import Daemon

# Half of the daemon's own limits, so that remote callers cannot shut its user out.
MAX_SESSIONS, MAX_RUNS = 64, 128


def prepare(daemon: Daemon, start: runs_pb2.Start, client: str) -> launching.Prepared:
    context = context_of(daemon, start, client)
    project = project_for(context)
    prefix = admission.session_prefix(client)
    session = prefix + (start.session or "run-" + secrets.token_hex(4))
    check_room(daemon, session)

    own = runs_pb2.Start()
    own.CopyFrom(start)
    own.session = start.session and session
    if longest := load_profile(project, context, daemon.folders).limits.timeout:
        own.timeout_seconds = min(start.timeout_seconds, longest)
    return launching.prepare(daemon, own, launching.Caller(context, project, session, was_asked=False))


def context_of(daemon: Daemon, start: runs_pb2.Start, client: str) -> Context:
    """Where an admitted Start stands. Its project is always given."""
    settings = daemon.settings.read().remote
    offer = admission.admit(start, admission.profiles_for(client, settings))
    assert settings
    home = os.path.realpath(os.path.expanduser("~"))
    project = _project(daemon, offer, start.context.root, home)
    root = project.workspace or project.root
    cwd = _inside(root, start.context.cwd, "a remote run starts inside the server's project and its own root")
    source = daemon.settings.path
    given = [Setting("env.set", value, source, name) for name, value in admission.variables(start).items()]
    profile = _profile_file(daemon, offer) or offer.profile
    vouched = (*_guards(daemon, settings), *given)
    context = Context(
        cwd, home, dict(daemon.environment), profile, vouched=vouched, project=project, clean_env=True
    )
    if not start.context.policy:
        return context
    inline, granted = (
        inline_settings(start.context.policy, home),
        load_profile(project, context, daemon.folders),
    )
    return replace(context, inline=admission.narrowed(inline, granted, root, home))


def _project(daemon: Daemon, offer: RemoteProfile, wish: bytes, home: str) -> Project:
    """It stays the server's whatever root the caller names, so that its profile and rules still apply."""
    root = os.path.realpath(daemon.settings.locate(offer.project))
    if not os.path.isdir(root):
        raise Refusal(f"the server's project, {root}, is not a folder. Make it, or mend its daemon.toml")
    project = find_project(root, home)
    if project.root != root:  # a checkout around the folder was not offered
        project = Project(root, writable=not within(home, root))
    workspace = _inside(root, wish, "a remote caller's root lies inside the server's project")
    if not os.path.isdir(workspace):
        raise Refusal(f"the root, {workspace}, is not a folder. Make it first")
    return project if workspace == root else replace(project, workspace=workspace)


def _inside(folder: str, wish: bytes, rule: str) -> str:
    path = os.fsdecode(wish)
    if "\0" in path or not within(real := os.path.realpath(os.path.join(folder, path)), folder):
        raise Refusal(f"{rule}, which {path[:200]!r} is not")
    return real


def _profile_file(daemon: Daemon, offer: RemoteProfile) -> str | None:
    return None if offer.profile in built_in_names() else daemon.settings.locate(offer.profile)


def _guards(daemon: Daemon, settings: RemoteSettings) -> Iterator[Setting]:
    """The files that decide who may do what, wherever they were put."""
    file = daemon.settings
    yield Setting("files.hide", escape(file.locate(settings.key_file)), file.path)
    profiles = filter(None, (_profile_file(daemon, offer) for offer in settings.profiles.values()))
    for path in (settings.cert_file, settings.client_ca_file, *profiles):
        yield Setting("files.read_only", escape(file.locate(path)), file.path)


def check_room(daemon: Daemon, name: str) -> None:
    remote = [each for each in daemon.sessions.all() if each.name.startswith(admission.SESSIONS)]
    if sum(len(each.runs) for each in remote) >= MAX_RUNS:
        raise Refusal(f"{MAX_RUNS} remote runs have live processes, which is the limit. End a session")
    if not daemon.sessions.project_of(name) and len(remote) >= MAX_SESSIONS:
        raise Refusal(f"remote callers have {MAX_SESSIONS} sessions open, which is the limit. End one")
