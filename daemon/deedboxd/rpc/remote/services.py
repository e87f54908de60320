"""The methods that remote callers get. Each shows a client its own sessions and runs, and no others."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import grpc

from deedbox.api import VERSION
from deedbox.api.v1 import (
    common_pb2,
    log_pb2,
    log_pb2_grpc,
    runs_pb2,
    runs_pb2_grpc,
    sandboxes_pb2_grpc,
    undo_pb2,
    undo_pb2_grpc,
)
from deedboxd.errors import Refusal
from deedboxd.log.shipping import Shipping
from deedboxd.policy.context import Context
from deedboxd.rpc.remote import admission, launching
from deedboxd.rpc.services.log import LogService
from deedboxd.rpc.services.runs import Runs, read_start, serve_run
from deedboxd.rpc.services.sandboxes import Sandboxes
from deedboxd.rpc.services.undo import Changes
from deedboxd.runs.daemon import Daemon

_OFFERED = {
    *(f"/deedbox.v1.Runs/{name}" for name in ("Run", "ListSessions", "EndSession", "Status")),
    *(f"/deedbox.v1.Log/{name}" for name in ("ReadLog", "GetLogHead")),
    *(f"/deedbox.v1.Sandboxes/{name}" for name in ("Open", "Execute", "ReadFile", "WriteFile", "ListFiles")),
    *(f"/deedbox.v1.Changes/{name}" for name in ("ListChanges", "Diff", "Undo")),
    "/grpc.health.v1.Health/Check",
}
_RUN_ID_LENGTH = 12


def register(server: grpc.Server, daemon: Daemon) -> None:
    """The server must have OnlyOffered, since these inherit the local services' other methods."""
    runs = RemoteRuns(daemon)
    runs_pb2_grpc.add_RunsServicer_to_server(runs, server)
    sandboxes_pb2_grpc.add_SandboxesServicer_to_server(RemoteSandboxes(daemon, runs), server)
    undo_pb2_grpc.add_ChangesServicer_to_server(RemoteChanges(daemon), server)
    log_pb2_grpc.add_LogServicer_to_server(RemoteLog(daemon), server)


class OnlyOffered(grpc.ServerInterceptor):
    def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        if handler_call_details.method in _OFFERED:
            return continuation(handler_call_details)
        return grpc.stream_stream_rpc_method_handler(_deny)


def _deny(_: object, call: grpc.ServicerContext) -> None:
    call.abort(grpc.StatusCode.PERMISSION_DENIED, "only the daemon's own user can do this, on its machine")


def _client(daemon: Daemon, call: grpc.ServicerContext) -> str:
    """The name in the caller's certificate, which TLS has verified. Refuses one that no profile lists."""
    properties = call.auth_context()
    names = [*properties.get("x509_common_name", ()), *properties.get("x509_subject_alternative_name", ())]
    name = os.fsdecode(names[0]) if names else ""
    if not name or not admission.profiles_for(name, daemon.settings.read().remote):
        fault = f"no profile of the server lists {name!r} in `clients`" if name else "it has no common name"
        call.abort(grpc.StatusCode.PERMISSION_DENIED, f"this certificate may do nothing: {fault}")
    return name


class RemoteRuns(Runs):
    def Run(
        self, request_iterator: Iterator[runs_pb2.RunRequest], call: grpc.ServicerContext
    ) -> Iterator[runs_pb2.RunEvent]:
        client, start = _client(self._daemon, call), read_start(request_iterator)
        prepare = partial(launching.prepare, self._daemon, start, client)
        prefix = admission.session_prefix(client)
        for event in serve_run(self._daemon, start, prepare, request_iterator, call):
            for part in (event.started,) if event.HasField("started") else event.ended.findings:
                part.session = part.session.removeprefix(prefix)
            yield event

    def ListSessions(
        self, request: runs_pb2.ListSessionsRequest, call: grpc.ServicerContext
    ) -> runs_pb2.ListSessionsResponse:
        prefix = admission.session_prefix(_client(self._daemon, call))
        every = super().ListSessions(request, call).sessions
        own = [session for session in every if session.name.startswith(prefix)]
        for session in own:
            session.name = session.name.removeprefix(prefix)
        return runs_pb2.ListSessionsResponse(sessions=own)

    def EndSession(
        self, request: runs_pb2.EndSessionRequest, call: grpc.ServicerContext
    ) -> runs_pb2.EndSessionResponse:
        self._daemon.sessions.end(admission.session_prefix(_client(self._daemon, call)) + request.name)
        return runs_pb2.EndSessionResponse()

    def Status(self, request: runs_pb2.StatusRequest, call: grpc.ServicerContext) -> runs_pb2.StatusResponse:
        own = self.ListSessions(runs_pb2.ListSessionsRequest(), call).sessions
        active = sum(session.active_runs for session in own)
        return runs_pb2.StatusResponse(version=VERSION, sessions=len(own), active_runs=active)


class RemoteSandboxes(Sandboxes):
    def _admit(
        self, session: str, context: common_pb2.Context, call: grpc.ServicerContext
    ) -> tuple[str, Context]:
        client = _client(self._daemon, call)
        name = admission.session_prefix(client) + session
        launching.check_room(self._daemon, name)
        return name, launching.context_of(self._daemon, runs_pb2.Start(context=context), client)


class RemoteChanges(Changes):
    def ListChanges(
        self, request: undo_pb2.ListChangesRequest, call: grpc.ServicerContext
    ) -> Iterator[undo_pb2.ChangedRun]:
        prefix = admission.session_prefix(_client(self._daemon, call))
        for run in super().ListChanges(request, call):
            if run.session.startswith(prefix):
                run.session = run.session.removeprefix(prefix)
                yield run

    def Diff(
        self, request: undo_pb2.DiffRequest, call: grpc.ServicerContext
    ) -> Iterator[undo_pb2.DiffResponse]:
        self._keep_to_own(request, call)
        yield from super().Diff(request, call)

    def Undo(self, request: undo_pb2.UndoRequest, call: grpc.ServicerContext) -> undo_pb2.UndoResponse:
        self._keep_to_own(request, call)
        response = super().Undo(request, call)
        for run in response.runs:
            run.session = run.session.removeprefix(admission.session_prefix(_client(self._daemon, call)))
        return response

    def _caller(self, context: common_pb2.Context, call: grpc.ServicerContext) -> Context:
        return launching.context_of(
            self._daemon, runs_pb2.Start(context=context), _client(self._daemon, call)
        )

    def _keep_to_own(
        self, request: undo_pb2.DiffRequest | undo_pb2.UndoRequest, call: grpc.ServicerContext
    ) -> None:
        """Turns the request's session into the caller's own, and refuses any run that is another's."""
        if request.session:
            request.session = admission.session_prefix(_client(self._daemon, call)) + request.session
            return
        if len(request.run) < _RUN_ID_LENGTH:
            raise Refusal("a remote caller names a session, or a run by its whole id")
        own = self.ListChanges(undo_pb2.ListChangesRequest(context=request.context), call)
        if all(run.run != request.run for run in own):
            raise Refusal(f"run {request.run[:40]} is not one of yours that has changes in this project")


class RemoteLog(LogService):
    def __init__(self, daemon: Daemon) -> None:
        # This export is never started, so its faults stay with the daemon's user.
        super().__init__(daemon, Shipping(daemon.log, daemon.settings, daemon.stopping))
        self._daemon = daemon

    def ReadLog(
        self, request: log_pb2.ReadLogRequest, call: grpc.ServicerContext
    ) -> Iterator[log_pb2.ReadLogResponse]:
        prefix = admission.session_prefix(_client(self._daemon, call))
        if request.runs.session:
            request.runs.session = prefix + request.runs.session
        elif len(request.runs.run) < _RUN_ID_LENGTH:
            raise Refusal("a remote caller reads the log by session, or by a run's whole id")
        for response in super().ReadLog(request, call):
            for run in response.runs:
                if not run.session.startswith(prefix):
                    raise Refusal(f"run {run.id} is not one of yours")
                run.session = run.session.removeprefix(prefix)
                for deed in run.deeds:
                    deed.session = run.session
            yield response

    def GetLogHead(self, request: log_pb2.GetLogHeadRequest, call: grpc.ServicerContext) -> log_pb2.LogHead:
        _client(self._daemon, call)
        return super().GetLogHead(request, call)
