"""Prepares a remote caller's run. All that shapes its sandbox comes from the server.

The policy reads the daemon's own home and environment. The caller's variables reach only the command.
"""

import os
import secrets
from collections.abc import Iterator
from fnmatch import fnmatchcase

from msgspec.structs import replace

from deedbox.api.v1 import runs_pb2
from deedboxd.config.daemon_settings import RemoteProfile, RemoteSettings
from deedboxd.config.layers import built_in_names
from deedboxd.config.load import load_profile
from deedboxd.errors import Refusal
from deedboxd.host.project_root import find_project
from deedboxd.policy.context import Context, Project
from deedboxd.policy.file_entries import MOVED_BY
from deedboxd.policy.patterns import escape, within
from deedboxd.policy.profile import Profile, Setting
from deedboxd.rpc.remote import admission
from deedboxd.runs import launching
from deedboxd.runs.daemon import Daemon

# Half of the daemon's own limits, so that remote callers cannot shut its user out.
MAX_SESSIONS, MAX_RUNS = 64, 128
_INHERITED = ("HOME", "PATH", "USER", "LOGNAME", "TZ", "LANG", "LC_*", *MOVED_BY)


def prepare(daemon: Daemon, start: runs_pb2.Start, client: str) -> launching.Prepared:
    settings = daemon.settings.read().remote
    offer = admission.admit(start, admission.profiles_for(client, settings))
    assert settings
    context, project = _place(daemon, start, settings, offer)
    prefix = admission.session_prefix(client)
    session = prefix + (start.session or "run-" + secrets.token_hex(4))
    _check_session(daemon, session, project)

    own = runs_pb2.Start()
    own.CopyFrom(start)
    own.session = start.session and session
    if longest := load_profile(project, context, daemon.folders).limits.timeout:
        own.timeout_seconds = min(start.timeout_seconds, longest)
    prepared = launching.prepare(daemon, own, context, project, unnamed=session)

    launch, setting = prepared.launch, prepared.setting
    # No agent has put the text before a person, so an ask rule that fired on it still needs its answer.
    asked = {rule.text for rule in setting.rulebook.all_rules if rule.action == "ask"}
    verdict = replace(launch.verdict, fired=launch.verdict.fired - asked)
    env = {name: value for name, value in launch.env.items() if _reaches_run(name, setting.profile)}
    return replace(prepared, launch=replace(launch, verdict=verdict, env=env))


def _place(
    daemon: Daemon, start: runs_pb2.Start, settings: RemoteSettings, offer: RemoteProfile
) -> tuple[Context, Project]:
    home = os.path.realpath(os.path.expanduser("~"))
    root = os.path.realpath(daemon.settings.locate(offer.project))
    if not os.path.isdir(root):
        raise Refusal(f"the server's project, {root}, is not a folder. Make it, or mend its daemon.toml")
    wish = os.fsdecode(start.context.cwd)
    if "\0" in wish or not within(cwd := os.path.realpath(os.path.join(root, wish)), root):
        raise Refusal(f"a remote run starts inside the server's project, which {wish[:200]!r} is not")
    project = find_project(root, home)
    if project.root != root:  # a checkout around the folder was not offered
        project = Project(root, writable=not within(home, root))
    source = daemon.settings.path
    given = [Setting("env.set", value, source, name) for name, value in admission.variables(start).items()]
    profile = _profile_file(daemon, offer) or offer.profile
    vouched = (*_guards(daemon, settings), *given)
    return Context(cwd, home, dict(daemon.environment), profile, vouched=vouched), project


def _profile_file(daemon: Daemon, offer: RemoteProfile) -> str | None:
    return None if offer.profile in built_in_names() else daemon.settings.locate(offer.profile)


def _guards(daemon: Daemon, settings: RemoteSettings) -> Iterator[Setting]:
    """The files that decide who may do what, wherever they were put."""
    file = daemon.settings
    yield Setting("files.hide", escape(file.locate(settings.key_file)), file.path)
    profiles = filter(None, (_profile_file(daemon, offer) for offer in settings.profiles.values()))
    for path in (settings.cert_file, settings.client_ca_file, *profiles):
        yield Setting("files.read_only", escape(file.locate(path)), file.path)


def _check_session(daemon: Daemon, name: str, project: Project) -> None:
    remote = [each for each in daemon.sessions.all() if each.name.startswith(admission.SESSIONS)]
    if sum(len(each.runs) for each in remote) >= MAX_RUNS:
        raise Refusal(f"{MAX_RUNS} remote runs have live processes, which is the limit. End a session")
    if begun_in := daemon.sessions.project_of(name):
        if begun_in.root != project.root:
            raise Refusal("the session began in another project. End it, or choose another name")
    elif len(remote) >= MAX_SESSIONS:
        raise Refusal(f"remote callers have {MAX_SESSIONS} sessions open, which is the limit. End one")


def _reaches_run(name: str, profile: Profile) -> bool:
    """The daemon's environment is not the caller's to see, even where it does not look secret."""
    patterns = (*_INHERITED, *(entry.value for entry in profile.env.passed))
    return name in dict(profile.env.set) or any(fnmatchcase(name, pattern) for pattern in patterns)
