"""Hands a Run call that is a CI step to this package, which is loaded only when the first one comes."""

import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from deedbox.api.v1 import runs_pb2
from deedboxd.runs.daemon import Daemon

if TYPE_CHECKING:
    from deedboxd.tools.ci.jobs import Jobs


class Steps:
    def __init__(self) -> None:
        self._jobs: Jobs | None = None
        self._lock = threading.Lock()

    def run(
        self,
        daemon: Daemon,
        start: runs_pb2.Start,
        requests: Iterator[runs_pb2.RunRequest],
        on_disconnect: Callable[[Callable[[], None]], object],
    ) -> Iterator[runs_pb2.RunEvent]:
        from deedboxd.tools.ci.jobs import Jobs
        from deedboxd.tools.ci.step import run_step

        with self._lock:
            jobs = self._jobs = self._jobs or Jobs(daemon.sessions, daemon.folders)
        return run_step(daemon, jobs, start, requests, on_disconnect)
