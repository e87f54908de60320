"""Ends a run's processes: at its time-out, past one of its [limits], or when the daemon asks.

It works on a thread of its own, so a run is ended on time even while the thread that answers its calls is
busy. A run that has no limit and is never cancelled has no such thread. It finds the run's processes by
their mount namespace, which they cannot leave.
"""

import math
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from deedboxd.host.procfs import signal_all
from deedboxd.warden.meter import Meter
from deedboxd.warden.walls.sandbox import Sandbox

TICK_SECONDS = 0.1
# From SIGTERM to SIGKILL.
GRACE_SECONDS = 2


class Timekeeper:
    """Any thread may call it."""

    def __init__(self, proc: int, timeout: float | None, on_terminate: Callable[[], None]) -> None:
        """`proc` is the session's /proc. `on_terminate` must free the callers that wait for an answer."""
        self._proc, self._on_terminate = proc, on_terminate
        self.began = time.monotonic()
        self.deadline = self.began + (timeout or math.inf)
        self.sandbox: Sandbox | None = None
        # The limit that the run went past, if it did.
        self.limit: str | None = None
        self._meter: Meter | None = None
        self._kill_at = math.inf
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None
        if timeout:
            self._start()

    @property
    def is_due(self) -> bool:
        """Whether the time has come to kill whatever the run has left."""
        return time.monotonic() >= self._kill_at

    def watch(self, meter: Meter) -> None:
        """Samples the run with the meter from now on, and kills it past a limit."""
        self._meter = meter
        self._start()

    def cancel(self, limit: str | None = None) -> None:
        """Kills the run within a tick."""
        self.limit = self.limit or limit
        self._kill_at = 0
        self._start()

    def terminate(self) -> None:
        """Gives the run's processes a moment to remove their locks and end, and then kills them."""
        self._kill_at = min(self._kill_at, time.monotonic() + GRACE_SECONDS)
        self.signal_all(signal.SIGTERM)
        self.signal_all(signal.SIGCONT)
        self._on_terminate()
        self._start()

    def kill(self) -> None:
        """Kills the run now, and waits a little for its processes to go."""
        self._kill_at = 0
        sandbox = self.sandbox
        if sandbox and sandbox.monitor and not sandbox.view and not sandbox.waited:
            with suppress(ProcessLookupError):
                os.kill(sandbox.monitor, signal.SIGKILL)
        deadline = time.monotonic() + GRACE_SECONDS
        while self.signal_all(signal.SIGKILL) and time.monotonic() < deadline:
            time.sleep(0.001)

    def signal_all(self, number: int) -> int:
        """Returns how many processes were signalled."""
        with self._lock:
            view = self.sandbox.view if self.sandbox and not self._closed.is_set() else None
            return signal_all(self._proc, view.identity, number) if view else 0

    def close(self) -> None:
        """Call it before the sandbox is closed, when its namespace's number can become another run's."""
        with self._lock:
            self._closed.set()
        if self._thread:
            self._thread.join()

    def _start(self) -> None:
        with self._lock:
            if not self._thread and not self._closed.is_set():
                self._thread = threading.Thread(target=self._keep_time, daemon=True)
                self._thread.start()

    def _keep_time(self) -> None:
        while not self._closed.wait(TICK_SECONDS):
            now = time.monotonic()
            has_returned = self.sandbox and self.sandbox.waited
            if now > self.deadline and not has_returned and not self.limit:
                self.limit = "timeout"
                self.terminate()
            exceeded = self._meter.check(now) if self._meter else None
            if exceeded:
                self.cancel(exceeded)
            if self.is_due:
                self.kill()
