"""Converts between the API's messages and the daemon's own values."""

import json
import os
import pwd

from deedbox.api.text import printable
from deedbox.api.v1 import common_pb2, runs_pb2
from deedboxd.errors import Refusal
from deedboxd.host.resources import STARTED_WITH, Resources
from deedboxd.policy.context import Context
from deedboxd.policy.deeds import Deed, Grant, RunRecord

AGENTS = ("claude", "codex", "gemini", "copilot", "cursor", "antigravity")
_MAX_PROCESSORS = 8192


def read_context(message: common_pb2.Context) -> Context:
    cwd = os.fsdecode(message.cwd)
    if not os.path.isabs(cwd) or "\0" in cwd:
        raise Refusal(f"the current folder must be an absolute path, not {cwd!r}")
    if message.agent and message.agent not in AGENTS:
        raise Refusal(f"unknown agent {message.agent!r}: choose from {', '.join(AGENTS)}")
    pairs = (os.fsdecode(item).partition("=") for item in message.env)
    env = {name: value for name, _, value in pairs if name}
    home = env.get("HOME", "")
    return Context(
        cwd=os.path.realpath(cwd),
        home=os.path.realpath(home if os.path.isabs(home) else pwd.getpwuid(os.getuid()).pw_dir),
        env=env,
        profile=os.fsdecode(message.profile) or None,
        agent=message.agent or None,
        deny_tools=tuple(message.deny_tools),
        allow_tools=tuple(message.allow_tools),
    )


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
