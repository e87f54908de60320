"""One run, inside its warden, from its launch until its last background job is gone.

Its thread answers the filter, and keeps the time.
"""

import os
import resource
import select
import signal
import stat
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct

from deedbox.api import EXIT_FAILED, EXIT_TIMEOUT
from deedboxd.errors import Refusal
from deedboxd.host.procfs import signal_all
from deedboxd.host.project_place import ProjectPlace
from deedboxd.policy.deeds import Outcome
from deedboxd.policy.mount_plan import Mount
from deedboxd.policy.terms import Policy
from deedboxd.protocol import Answer, Exited, Launch, Link, Released, Started
from deedboxd.warden.dispatch import Watcher
from deedboxd.warden.meter import Meter
from deedboxd.warden.prestart import Prestart
from deedboxd.warden.tripwires.execs import Execs
from deedboxd.warden.tripwires.files import FileCalls
from deedboxd.warden.tripwires.sweep import Sweep
from deedboxd.warden.walls import overlay
from deedboxd.warden.walls.calls.actor import Actor
from deedboxd.warden.walls.calls.call_context import Scene
from deedboxd.warden.walls.calls.lineage import Lineage
from deedboxd.warden.walls.calls.listener import Call, Listener
from deedboxd.warden.walls.calls.made import Made
from deedboxd.warden.walls.calls.memory import Memory
from deedboxd.warden.walls.calls.recorder import Recorder
from deedboxd.warden.walls.calls.view import View
from deedboxd.warden.walls.connects import Connects
from deedboxd.warden.walls.gateway.gateway import Gateway
from deedboxd.warden.walls.namespaces import Namespaces
from deedboxd.warden.walls.roots import Layout
from deedboxd.warden.walls.sandbox import Sandbox, Shape, close_all

TICK_SECONDS = 0.1
GRACE_SECONDS = 2
MAX_RETURNED_BYTES = 1 << 16


class Shared(Struct, frozen=True):
    """What the runs of a session have in common."""

    link: Link
    namespaces: Namespaces
    prestart: Prestart
    gateway: Gateway
    made: Made
    # The limit on open files as it was before the warden raised its own.
    open_files: tuple[int, int]


class Supervisor(threading.Thread):
    """The thread that starts one run, answers its calls and reports its end."""

    def __init__(
        self, launch: Launch, stdio: list[int], policy: Policy, shared: Shared, done: Callable[[str], object]
    ) -> None:
        super().__init__(daemon=True)
        self._launch, self._stdio, self._policy = launch, stdio, policy
        self._shared, self._done = shared, done
        self._recorder = Recorder(launch.run, launch.verdict, shared.link, may_ask=not launch.throwaway)
        self._began = time.monotonic()
        self._sandbox: Sandbox | None = None
        self._watcher: Watcher | None = None
        self._meter: Meter | None = None
        self._command = 0
        self._error = ""
        self._limit: str | None = None
        self._kill_at = float("inf")
        # Those that came before the command had a process wait here.
        self._signals: deque[int] = deque(maxlen=signal.NSIG)

    # Called from the warden's other threads.

    def signal(self, number: int) -> None:
        self._signals.append(number)
        self._deliver_signals()

    def _deliver_signals(self) -> None:
        while self._command and self._sandbox and not self._sandbox.waited:
            try:
                number = self._signals.popleft()
            except IndexError:
                return
            with suppress(OSError):
                os.killpg(os.getpgid(self._command), number)
            if number not in (signal.SIGWINCH, signal.SIGSTOP, signal.SIGCONT):
                self._recorder.withdraw_questions()

    def cancel(self, limit: str | None) -> None:
        self._limit = self._limit or limit
        self._kill_at = 0

    def answer(self, answer: Answer) -> None:
        self._recorder.answer(answer)

    def holder_of(self, socket_inode: int) -> Actor | None:
        return self._watcher.holder_of(socket_inode) if self._watcher else None

    # The run's own thread.

    def run(self) -> None:
        launch, shared = self._launch, self._shared
        try:
            self._cover = launch.throwaway and overlay.enter(launch.throwaway, shared.namespaces.scratch)
            self._place = ProjectPlace(self._policy.files.project)
            files = shared.gateway.prepare(
                launch.run, self._policy.network, launch.trust, launch.caller_env, launch.env
            )
            self._sweep = Sweep(self._policy.files, launch.plan.loose, launch.quarantine, self._recorder)
        except (OSError, Refusal) as error:
            close_all(self._stdio)
            shared.link.send(Exited(launch.run, Outcome(status=EXIT_FAILED), str(error)))
        else:
            self._sandbox = sandbox = self._start(_shape(launch, files))
            if listener := sandbox.listener():
                self._serve(sandbox, listener)
            else:
                self._report_exit(sandbox)
        shared.gateway.release(launch.run)
        self._recorder.close()
        if self._meter:  # now, since an ending warden waits only for runs that are not done
            self._meter.close()
        shared.link.send(Released(launch.run))
        self._done(launch.run)
        if self._sandbox:
            self._sandbox.close()

    def _start(self, shape: Shape) -> Sandbox:
        launch, prestart = self._launch, self._shared.prestart
        self._is_usual = shape.layout.lasting and launch.own_shell and len(self._stdio) == 3
        if self._is_usual and (sandbox := prestart.take(shape, launch.run, launch.argv, self._stdio)):
            close_all(self._stdio)
            return sandbox
        return Sandbox(shape, launch.run, launch.argv, self._stdio, self._shared.namespaces, prestart.roots)

    def _serve(self, sandbox: Sandbox, listener: Listener) -> None:
        poll, daemon = select.poll(), self._shared.link.fileno()
        # It comes first: a daemon's death also ends the run's stdin, and what followed would go unlogged.
        poll.register(daemon, select.POLLRDHUP)
        for descriptor in (listener.descriptor, sandbox.ended):
            poll.register(descriptor, select.POLLIN)
        if sandbox.held:
            self._set_up(sandbox, listener, sandbox.held)
        reported, next_tick = False, time.monotonic() + TICK_SECONDS
        while True:
            for descriptor, events in poll.poll(TICK_SECONDS * 1000):
                if descriptor == daemon:
                    poll.unregister(daemon)
                    self._shared.namespaces.end()
                    self._kill(sandbox)
                elif descriptor == sandbox.ended:
                    os.eventfd_read(descriptor)
                elif events & select.POLLIN and self._place.has_moved():
                    # No call can be judged any more, so none is answered.
                    self._error = self._place.complaint + ". The run was ended"
                    self._kill(sandbox)
                elif events & select.POLLIN:
                    if call := listener.receive():
                        self._watcher.handle(call) if self._watcher else self._set_up(sandbox, listener, call)
                else:  # no process has the filter any more
                    self._sweep.check() if reported else self._report_exit(sandbox)
                    return
            if sandbox.waited and not reported:
                reported = True
                self._report_exit(sandbox)
            if (now := time.monotonic()) >= next_tick:
                next_tick = now + TICK_SECONDS
                self._tick(sandbox, listener, now)

    def _set_up(self, sandbox: Sandbox, listener: Listener, call: Call) -> None:
        try:
            if not sandbox.held:
                sandbox.set_up(listener, call)
            if sandbox.view:
                self._watcher = self._enter(listener, sandbox.view, call.pid)
        except (OSError, Refusal) as error:
            self._error = f"cannot start the command: {error}"
            with suppress(ProcessLookupError):
                os.kill(call.pid, signal.SIGKILL)
        if self._watcher:
            self._watcher.handle(call)

    def _enter(self, listener: Listener, view: View, pid: int) -> Watcher:
        launch, shared = self._launch, self._shared
        resource.prlimit(pid, resource.RLIMIT_NOFILE, shared.open_files)
        cgroup = launch.cgroup and f"{launch.cgroup}/run-{launch.run}"
        limits = self._policy.terms.profile.limits
        self._meter = Meter(limits, shared.namespaces, view.identity, pid, cgroup)
        self._command = pid
        self._deliver_signals()
        scene = Scene(launch, self._policy, listener, view, self._recorder, shared.made, Memory(), Lineage())
        execs = Execs(scene, self._report_start)
        connects = Connects(scene, shared.gateway, shared.namespaces)
        return Watcher(scene, FileCalls(scene, self._sweep), execs, connects)

    def _report_start(self) -> None:
        self._shared.link.send(Started(self._launch.run))
        self._recorder.flush()  # so that the first deed is stored while the command starts, and not after it

    def _tick(self, sandbox: Sandbox, listener: Listener, now: float) -> None:
        timeout = self._launch.timeout
        if timeout and now - self._began > timeout and not sandbox.waited and not self._limit:
            self._limit, self._kill_at = "timeout", min(self._kill_at, now + GRACE_SECONDS)
            self._signal_all(sandbox, signal.SIGTERM)
            self._recorder.withdraw_questions()
        if self._meter and (limit := self._meter.check(now)):
            self.cancel(limit)
        if now >= self._kill_at:
            self._kill(sandbox)
        self._sweep.check()
        self._recorder.withdraw_questions(listener.is_waiting)
        self._recorder.flush()

    def _signal_all(self, sandbox: Sandbox, number: int) -> int:
        view = sandbox.view
        return signal_all(self._shared.namespaces.proc, view.identity, number) if view else 0

    def _kill(self, sandbox: Sandbox) -> None:
        self._kill_at = 0
        if sandbox.monitor and not sandbox.view and not sandbox.waited:
            with suppress(ProcessLookupError):
                os.kill(sandbox.monitor, signal.SIGKILL)
        deadline = time.monotonic() + GRACE_SECONDS
        while self._signal_all(sandbox, signal.SIGKILL) and time.monotonic() < deadline:
            time.sleep(0.001)

    def _report_exit(self, sandbox: Sandbox) -> None:
        launch, meter, error = self._launch, self._meter, self._error or sandbox.error
        status, usage = sandbox.waited or (EXIT_FAILED, None)
        if meter:
            found = meter.finish(failed=status != 0)
            self._limit = self._limit or found
        if launch.alone or self._limit not in (None, "tmp") or not self._kill_at:
            self._kill(sandbox)
        if self._limit == "timeout":
            status = EXIT_TIMEOUT
        elif self._limit not in (None, "tmp"):
            status = 128 + signal.SIGKILL
        elif not self._watcher:
            status, error = EXIT_FAILED, error or "bubblewrap could not start the sandbox"
        elif status == 1 and (unstarted := self._watcher.execs.unstarted):
            status = unstarted
        self._shared.gateway.flush(launch.run)
        self._sweep.conclude(lambda: not self._signal_all(sandbox, 0))
        self._recorder.flush()
        outcome = Outcome(
            status=status,
            limit=self._limit,
            seconds=time.monotonic() - self._began,
            cpu_seconds=max(
                usage.ru_utime + usage.ru_stime if usage else 0, meter.cpu_seconds if meter else 0
            ),
            peak_memory_bytes=meter.peak_memory if meter else 0,
            peak_processes=meter.peak_tasks if meter else 0,
        )
        changes = self._cover.changes() if self._cover else []
        returned = self._take_returned_file(sandbox.view)
        self._shared.link.send(Exited(launch.run, outcome, error, returned, changes, not sandbox.view))
        if self._is_usual and self._watcher:
            self._shared.prestart.prepare(sandbox.shape, launch.argv[0])

    def _take_returned_file(self, view: View | None) -> bytes:
        path = self._launch.return_file
        if not view or not path or self._policy.files.placing(path).level != "private":
            return b""
        with suppress(OSError):
            content = view.read(path, MAX_RETURNED_BYTES)
            if stat.S_ISREG(view.mode(path)):
                view.remove(path)
            return content
        return b""


def _shape(launch: Launch, files: dict[str, bytes]) -> Shape:
    texts = (Mount("text", os.path.realpath(path), False, content) for path, content in files.items())
    lasting = not launch.alone and not launch.throwaway
    layout = Layout((*launch.plan.mounts, *texts), launch.caches, lasting)
    env = tuple(launch.env.items())
    return Shape(launch.bwrap, layout, launch.cwd, env, launch.umask, launch.plan.watch_reads)
