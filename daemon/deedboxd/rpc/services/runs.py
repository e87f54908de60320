"""The Runs service."""

import os
from collections.abc import Callable, Iterator
from functools import partial

import grpc

from deedbox.api import VERSION
from deedbox.api.text import printable
from deedbox.api.v1 import runs_pb2, runs_pb2_grpc
from deedboxd.errors import Refusal
from deedboxd.runs import running
from deedboxd.runs.daemon import Daemon
from deedboxd.runs.processes import list_processes
from deedboxd.runs.sessions import Session
from deedboxd.tools.ci.service import Steps


def read_start(requests: Iterator[runs_pb2.RunRequest]) -> runs_pb2.Start:
    first = next(requests, None)
    if first is None or not first.HasField("start"):
        raise Refusal("the first request of a Run must be a Start")
    return first.start


def when_over(call: grpc.ServicerContext, action: Callable[[], None]) -> None:
    """Runs the action when the call ends or its client goes, or at once if that has happened."""
    if not call.add_callback(action):
        action()


def _active_runs(session: Session) -> int:
    return sum(not tracked.exited for tracked in list(session.runs.values()))


class Runs(runs_pb2_grpc.RunsServicer):
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._steps = Steps()

    def Run(
        self, request_iterator: Iterator[runs_pb2.RunRequest], context: grpc.ServicerContext
    ) -> Iterator[runs_pb2.RunEvent]:
        start = read_start(request_iterator)
        run = self._steps.run if start.HasField("step") else running.run
        yield from run(self._daemon, start, request_iterator, partial(when_over, context))

    def ListSessions(
        self, request: runs_pb2.ListSessionsRequest, context: grpc.ServicerContext
    ) -> runs_pb2.ListSessionsResponse:
        return runs_pb2.ListSessionsResponse(
            sessions=[
                runs_pb2.Session(
                    name=session.name,
                    project=os.fsencode(session.project.root),
                    started=session.began,
                    active_runs=_active_runs(session),
                    processes=list_processes(session.warden),
                )
                for session in self._daemon.sessions.all()
            ]
        )

    def EndSession(
        self, request: runs_pb2.EndSessionRequest, context: grpc.ServicerContext
    ) -> runs_pb2.EndSessionResponse:
        named = [session for session in self._daemon.sessions.all() if session.name == request.name]
        ended = [process for session in named for process in list_processes(session.warden)]
        self._daemon.sessions.end(request.name)
        return runs_pb2.EndSessionResponse(ended=ended)

    def Status(
        self, request: runs_pb2.StatusRequest, context: grpc.ServicerContext
    ) -> runs_pb2.StatusResponse:
        sessions = self._daemon.sessions.all()
        active = sum(map(_active_runs, sessions))
        return runs_pb2.StatusResponse(
            version=VERSION,
            pid=os.getpid(),
            sessions=len(sessions),
            active_runs=active,
            remote=printable(self._daemon.remote),
        )

    def Stop(self, request: runs_pb2.StopRequest, context: grpc.ServicerContext) -> runs_pb2.StopResponse:
        sessions = self._daemon.sessions.all()
        is_busy = any(session.runs for session in sessions)
        if not (request.only_if_idle and is_busy) and not (request.only_if_unused and sessions):
            self._daemon.stopping.set()
        return runs_pb2.StopResponse(stopping=self._daemon.stopping.is_set())
