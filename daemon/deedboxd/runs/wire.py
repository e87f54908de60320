"""Converts between the API's messages and the daemon's own values."""

import json
import os
import re
from collections.abc import Iterable

from deedbox.api.text import printable
from deedbox.api.v1 import common_pb2, runs_pb2
from deedboxd.config.layers import built_in_names, inline_settings
from deedboxd.errors import Refusal
from deedboxd.host.project_root import project_at
from deedboxd.host.resources import STARTED_WITH, Resources
from deedboxd.policy.context import Context, Project
from deedboxd.policy.deeds import Deed, Grant, RunRecord
from deedboxd.policy.keys import WHOLE_AGENTS
from deedboxd.policy.patterns import within

AGENTS = ("claude", "codex", "gemini", "copilot", "cursor", "antigravity")
_MAX_PROCESSORS = 8192
_VARIABLE = re.compile(r"[\w.-]+")


def read_context(message: common_pb2.Context) -> Context:
    cwd = _real_folder(message.cwd or message.root, "the current folder")
    if message.agent and message.agent not in AGENTS:
        raise Refusal(f"unknown agent {message.agent!r}: choose from {', '.join(AGENTS)}")
    pairs = (os.fsdecode(item).partition("=") for item in message.env)
    env = {name: value for name, _, value in pairs if name}
    home = env.get("HOME", "")
    home = os.path.realpath(home if os.path.isabs(home) else _own_home())
    named, profile = read_variables(message.variables), os.fsdecode(message.profile)
    return Context(
        cwd=cwd,
        home=home,
        env=env | named,
        profile=profile or None,
        agent=message.agent or (profile if profile in WHOLE_AGENTS else None),
        deny_tools=tuple(message.deny_tools),
        allow_tools=tuple(message.allow_tools),
        project=_named_project(message, cwd, home) if message.root else None,
        inline=inline_settings(message.policy, home),
        named=tuple(named),
        clean_env=message.clean_env,
    )


def read_variables(items: Iterable[bytes]) -> dict[str, str]:
    pairs = [os.fsdecode(item).partition("=") for item in items]
    for name, equals, _ in pairs:
        if not equals or not _VARIABLE.fullmatch(name):
            raise Refusal(f"{name[:100]!r} is no variable's name: use letters, digits, `_`, `.` and `-`")
    return {name: value for name, _, value in pairs}


def _own_home() -> str:
    """For a caller that sent none."""
    home = os.path.expanduser("~")
    if not os.path.isabs(home):
        raise Refusal("there is no telling where home is. Set HOME")
    return home


def _real_folder(path: bytes, what: str) -> str:
    folder = os.fsdecode(path)
    if not os.path.isabs(folder) or "\0" in folder:
        raise Refusal(f"{what} must be an absolute path, not {folder!r}")
    return os.path.realpath(folder)


def _named_project(message: common_pb2.Context, cwd: str, home: str) -> Project:
    root, profile = _real_folder(message.root, "the root"), os.fsdecode(message.profile)
    if not within(cwd, root):
        raise Refusal(f"a run starts inside its root, {root}, which {cwd} is not")
    if profile and profile not in built_in_names() and not profile.startswith(("/", "~/")):
        raise Refusal(f"{profile!r} is no built-in profile. With a root, give a file's whole path")
    return project_at(root, home)


def grant_text(grant: Grant) -> str:
    """The grant as a line of TOML."""
    line = f"{grant.key} = [{json.dumps(grant.value, ensure_ascii=False)}]"
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in line)


def deed_message(run: RunRecord, deed: Deed) -> common_pb2.Deed:
    return common_pb2.Deed(
        time=deed.time,
        run=run.id,
        session=run.session,
        command=os.fsencode(run.command),
        kind=deed.kind,
        target=os.fsencode(deed.target),
        argv=map(os.fsencode, deed.argv),
        pid=deed.pid,
        ppid=deed.ppid,
        chain=map(os.fsencode, deed.chain),
        decision=deed.decision,
        rule=printable(deed.rule or ""),
        source=os.fsencode(deed.source or ""),
        miss=deed.miss or "",
        count=deed.count,
        grant=grant_text(deed.grant) if deed.grant else "",
        note=printable(deed.note or ""),
        destination=os.fsencode(deed.destination or ""),
        sent=deed.sent,
        received=deed.received,
        probe=deed.probe,
    )


def read_resources(start: runs_pb2.Start) -> Resources:
    if not start.HasField("resources"):
        return STARTED_WITH
    message = start.resources
    if len(message.soft_limits) != len(message.hard_limits):
        raise Refusal("the caller's resources must have as many soft limits as hard ones")
    if not -20 <= message.niceness <= 19 or any(number >= _MAX_PROCESSORS for number in message.processors):
        raise Refusal(f"a niceness is from -20 to 19, and a processor's number is below {_MAX_PROCESSORS:,}")
    limits = tuple(zip(message.soft_limits, message.hard_limits, strict=True))
    return Resources(limits + STARTED_WITH.limits[len(limits) :], message.niceness, tuple(message.processors))
