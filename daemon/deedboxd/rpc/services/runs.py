"""The Runs service."""

import logging
import os
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

import grpc

from deedbox.api import EXIT_FAILED, VERSION
from deedbox.api.text import printable
from deedbox.api.v1 import runs_pb2, runs_pb2_grpc
from deedboxd.errors import Refusal
from deedboxd.rpc.services.local_run import LocalRun
from deedboxd.runs import running
from deedboxd.runs.daemon import Daemon
from deedboxd.runs.launching import Prepared
from deedboxd.runs.servers import list_processes
from deedboxd.runs.sessions import Session

if TYPE_CHECKING:
    from deedboxd.tools.ci.jobs import Jobs
    from deedboxd.tools.ci.step import Step


def read_start(requests: Iterator[runs_pb2.RunRequest]) -> runs_pb2.Start:
    first = next(requests, None)
    if first is None or not first.HasField("start"):
        raise Refusal("the first request of a Run must be a Start")
    return first.start


def serve_run(
    daemon: Daemon,
    start: runs_pb2.Start,
    prepare: Callable[[], Prepared],
    requests: Iterator[runs_pb2.RunRequest],
    call: grpc.ServicerContext,
) -> Generator[runs_pb2.RunEvent, None, None]:
    """Prepares the run, and then runs it. One that is refused ends with the cause."""
    if start.client_version not in ("", VERSION):
        error = f"the daemon is version {VERSION}, and the client is {printable(start.client_version)}"
        yield runs_pb2.RunEvent(ended=runs_pb2.Ended(status=EXIT_FAILED, error=error, other_version=VERSION))
        return
    try:
        prepared = prepare()
    except (Refusal, OSError) as error:
        if not isinstance(error, Refusal):
            logging.exception("a run could not be prepared")
        yield runs_pb2.RunEvent(ended=running.failure(str(error)))
        return
    yield from running.run(daemon, start, prepared, requests, partial(when_over, call))


def when_over(call: grpc.ServicerContext, action: Callable[[], None]) -> None:
    """Runs the action when the call ends or its client goes, or at once if that has happened."""
    if not call.add_callback(action):
        action()


def _active_runs(session: Session) -> int:
    return sum(not tracked.exited for tracked in list(session.runs.values()))


class Runs(runs_pb2_grpc.RunsServicer):
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._jobs: Jobs | None = None
        self._jobs_lock = threading.Lock()

    def Run(
        self, request_iterator: Iterator[runs_pb2.RunRequest], context: grpc.ServicerContext
    ) -> Iterator[runs_pb2.RunEvent]:
        start = read_start(request_iterator)
        if start.HasField("step"):
            step = self._open_step(start)
            yield from step.reported(serve_run(self._daemon, start, step.prepare, request_iterator, context))
        else:
            run = LocalRun(self._daemon, start)
            when_over(context, run.questions.give_up)
            events = serve_run(self._daemon, start, run.prepare, run.watched(request_iterator), context)
            with closing(events):
                yield from run.with_questions(events)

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

    def _open_step(self, start: runs_pb2.Start) -> "Step":
        """The code for CI is loaded only when the first step comes."""
        from deedboxd.tools.ci.jobs import Jobs
        from deedboxd.tools.ci.step import Step

        with self._jobs_lock:
            jobs = self._jobs = self._jobs or Jobs(self._daemon.sessions, self._daemon.folders)
        return Step(self._daemon, jobs, start)
