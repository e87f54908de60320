"""Hands a Run call that is a CI step to this package, which is loaded only when the first one comes."""

import threading
from typing import TYPE_CHECKING

from deedbox.api.v1 import runs_pb2
from deedboxd.runs.daemon import Daemon

if TYPE_CHECKING:
    from deedboxd.tools.ci.jobs import Jobs
    from deedboxd.tools.ci.step import Step


class Steps:
    def __init__(self) -> None:
        self._jobs: Jobs | None = None
        self._lock = threading.Lock()

    def open(self, daemon: Daemon, start: runs_pb2.Start) -> "Step":
        from deedboxd.tools.ci.jobs import Jobs
        from deedboxd.tools.ci.step import Step

        with self._lock:
            jobs = self._jobs = self._jobs or Jobs(daemon.sessions, daemon.folders)
        return Step(daemon, jobs, start)
