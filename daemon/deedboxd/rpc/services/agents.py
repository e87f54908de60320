"""The Agents service."""

import difflib
import os
from typing import cast, get_args

import grpc
from msgspec.structs import replace

from deedbox.api.text import printable
from deedbox.api.v1 import agents_pb2, agents_pb2_grpc
from deedboxd.errors import Refusal
from deedboxd.runs.daemon import Daemon
from deedboxd.runs.wire import read_context
from deedboxd.tools.agents.agent import Options
from deedboxd.tools.agents.events import AutoApprove
from deedboxd.tools.agents.grant_requests import GrantRequests
from deedboxd.tools.agents.hooks import Memory, answer_hook
from deedboxd.tools.agents.install import install, install_servers, uninstall, uninstall_servers
from deedboxd.tools.agents.install_check import standing
from deedboxd.tools.agents.known import named
from deedboxd.tools.agents.settings_file import FileEdit
from deedboxd.tools.agents.unheard_denials import UnheardDenials


class Agents(agents_pb2_grpc.AgentsServicer):
    def __init__(self, daemon: Daemon) -> None:
        self._daemon, self._memory = daemon, Memory(UnheardDenials(daemon.log), GrantRequests())

    def Hook(self, request: agents_pb2.HookRequest, context: grpc.ServicerContext) -> agents_pb2.HookResponse:
        caller, approve = read_context(request.context), _auto_approve(request.auto_approve)
        caller = replace(caller, folders=tuple(map(os.fsdecode, request.folders)))
        output = answer_hook(self._daemon, self._memory, caller, request.input, request.event, approve)
        return agents_pb2.HookResponse(output=output)

    def Install(
        self, request: agents_pb2.InstallRequest, context: grpc.ServicerContext
    ) -> agents_pb2.SettingsChanges:
        caller = read_context(request.context)
        options = Options(_auto_approve(request.auto_approve), caller.deny_tools, caller.allow_tools)
        agent, folders = named(caller), self._daemon.folders
        if request.mcp:
            install_servers(agent, caller, dry_run=True)  # so that a refusal leaves nothing half done
        done = [install(agent, caller, folders, options, request.project, request.dry_run)]
        if request.mcp:
            done.append(install_servers(agent, caller, request.dry_run))
        message = _message(done)
        if not request.dry_run:
            message.standing.extend(map(printable, standing(agent, caller, folders, request.project)))
        return message

    def Uninstall(
        self, request: agents_pb2.UninstallRequest, context: grpc.ServicerContext
    ) -> agents_pb2.SettingsChanges:
        caller = read_context(request.context)
        agent, folders = named(caller), self._daemon.folders
        servers = uninstall_servers(agent, caller, folders, request.dry_run)
        return _message([servers, uninstall(agent, caller, folders, request.project, request.dry_run)])


def _auto_approve(given: str) -> AutoApprove:
    if given not in get_args(AutoApprove):
        raise Refusal(f"--auto-approve is once or session, not {given!r}")
    return cast(AutoApprove, given)


def _message(done: list[tuple[list[FileEdit], list[str]]]) -> agents_pb2.SettingsChanges:
    lines = (
        printable(line.expandtabs(4))
        for changes, _ in done
        for change in changes
        for line in difflib.unified_diff(
            os.fsdecode(change.before or b"").splitlines(),
            os.fsdecode(change.after or b"").splitlines(),
            "/dev/null" if change.before is None else change.path,
            "/dev/null" if change.after is None else change.path,
            n=2,
            lineterm="",
        )
    )
    return agents_pb2.SettingsChanges(
        diff="\n".join(lines), notes=[printable(note) for _, notes in done for note in notes]
    )
