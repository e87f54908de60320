"""One run, inside its warden, from its launch until its last background job is gone.

It trusts the daemon's launch. The command starts only once every wall stands, and each of its trapped calls
waits here until it is judged. The run's end is reported once, after its deeds, and after what it left
running has finished or been named. `timekeeper` ends it early, and `trailing` says how long to wait.
"""

import os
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
from deedboxd.host import resources
from deedboxd.host.project_root import ProjectMoved, ProjectPlace
from deedboxd.policy.authors import Authors
from deedboxd.policy.deeds import Outcome
from deedboxd.policy.mount_plan import Mount
from deedboxd.policy.terms import Policy
from deedboxd.protocol import ENDING_SIGNALS, Answer, Cancel, Exited, Launch, Link, Released, Started
from deedboxd.warden.dispatch import Dispatcher
from deedboxd.warden.meter import Meter
from deedboxd.warden.prestart import Prestart
from deedboxd.warden.record.lineage import Lineage, forget_threads
from deedboxd.warden.record.recorder import Actor, Recorder
from deedboxd.warden.timekeeper import TICK_SECONDS, Timekeeper
from deedboxd.warden.trailing import Trailing, describe
from deedboxd.warden.tripwires.execs import Execs
from deedboxd.warden.tripwires.ordinary_work import OrdinaryWork
from deedboxd.warden.undo.journal import RunJournal
from deedboxd.warden.walls import overlay
from deedboxd.warden.walls.calls.call_context import CallContext
from deedboxd.warden.walls.calls.listener import Call, Listener
from deedboxd.warden.walls.calls.made import Made
from deedboxd.warden.walls.calls.masks import Masks
from deedboxd.warden.walls.calls.memory import Memory
from deedboxd.warden.walls.calls.view import View
from deedboxd.warden.walls.connects import Connects
from deedboxd.warden.walls.gateway.gateway import Gateway
from deedboxd.warden.walls.namespaces import Namespaces
from deedboxd.warden.walls.roots import Layout
from deedboxd.warden.walls.sandbox import Sandbox, Shape, close_all

MAX_RETURNED_BYTES = 1 << 16
_TICK_MS = round(TICK_SECONDS * 1000)


class Shared(Struct, frozen=True):
    """What the runs of a session have in common."""

    link: Link
    namespaces: Namespaces
    prestart: Prestart
    gateway: Gateway
    made: Made
    authors: Authors


class Supervisor(threading.Thread):
    """The thread that starts one run, answers its calls and reports its end."""

    def __init__(
        self, launch: Launch, stdio: list[int], policy: Policy, shared: Shared, done: Callable[[str], object]
    ) -> None:
        super().__init__(daemon=True)
        self._launch, self._stdio, self._policy = launch, stdio, policy
        self._shared, self._done = shared, done
        self._recorder = Recorder(launch.run, launch.verdict, shared.link, may_ask=not launch.throwaway)
        self._journal = RunJournal(launch.journal, self._recorder, shared.link)
        self._keeper = Timekeeper(shared.namespaces.proc, launch.timeout, self._recorder.withdraw_questions)
        self._trailing = Trailing(shared.namespaces.proc, stdio, launch.alone)
        self._sandbox: Sandbox | None = None
        self._dispatcher: Dispatcher | None = None
        self._meter: Meter | None = None
        self._command = 0
        self._error = ""
        self._notices: list[str] = []
        self._reported = self._has_emptied = False
        # Those that came before the command had a process wait here.
        self._signals: deque[int] = deque(maxlen=signal.NSIG)

    # Called from the warden's other threads.

    def signal(self, number: int) -> None:
        if self._sandbox and self._sandbox.waited and number in ENDING_SIGNALS:
            self._trailing.hurry()
        self._signals.append(number)
        self._deliver_signals()

    def _deliver_signals(self) -> None:
        while self._command and self._sandbox and not self._sandbox.waited:
            try:
                number = self._signals.popleft()
            except IndexError:
                return
            try:
                os.killpg(os.getpgid(self._command), number)
            except OSError:  # it has just ended
                if number in ENDING_SIGNALS:
                    self._trailing.hurry()
            if number not in (signal.SIGWINCH, signal.SIGSTOP, signal.SIGCONT):
                self._recorder.withdraw_questions()

    def cancel(self, order: Cancel) -> None:
        if order.gently:
            self._keeper.terminate()
        else:
            self._keeper.cancel(order.limit)

    def answer(self, answer: Answer) -> None:
        self._recorder.answer(answer)

    def holder_of(self, socket_inode: int) -> Actor | None:
        return self._dispatcher.holder_of(socket_inode) if self._dispatcher else None

    # The run's own thread.

    def run(self) -> None:
        launch, shared = self._launch, self._shared
        try:
            self._cover = launch.throwaway and overlay.enter(launch.throwaway, shared.namespaces.scratch)
            self._place = ProjectPlace(self._policy.files.project)
            files = shared.gateway.prepare(
                launch.run, self._policy.network, launch.trust, launch.caller_env, launch.env
            )
            shared.gateway.servers.begin(launch.run, self._policy.network.network, launch.servers)
        except (OSError, Refusal) as error:
            close_all(self._stdio)
            shared.link.send(Exited(launch.run, Outcome(status=EXIT_FAILED), str(error)))
        else:
            self._sandbox = self._keeper.sandbox = sandbox = self._start(_shape(launch, files))
            listener = sandbox.listener()
            if listener:
                self._serve(sandbox, listener)
            else:
                self._report_exit(sandbox)
        self._trailing.close()
        self._keeper.close()
        shared.gateway.release(launch.run)
        self._journal.close()
        self._recorder.close()
        if self._meter:  # now, since an ending warden waits only for runs that are not done
            self._meter.close()
        shared.authors.run_ended(launch.run, time.time())
        shared.link.send(Released(launch.run, self._keeper.limit))
        self._done(launch.run)
        forget_threads()
        if self._sandbox:
            self._sandbox.close()

    def _start(self, shape: Shape) -> Sandbox:
        launch, prestart = self._launch, self._shared.prestart
        self._is_usual = shape.layout.lasting and launch.own_shell and len(self._stdio) == 3
        sandbox = prestart.take(shape, launch.run, launch.argv, self._stdio) if self._is_usual else None
        if sandbox:
            close_all(self._stdio)
            return sandbox
        return Sandbox(shape, launch.run, launch.argv, self._stdio, self._shared.namespaces, prestart.roots)

    def _serve(self, sandbox: Sandbox, listener: Listener) -> None:
        poll, daemon = select.poll(), self._shared.link.fileno()
        # It comes first: a daemon's death also ends the run's stdin, and what followed would go unlogged.
        poll.register(daemon, select.POLLRDHUP)
        for descriptor in (listener.descriptor, sandbox.ended):
            poll.register(descriptor, select.POLLIN)
        self._answer(sandbox, listener, sandbox.held)
        next_tick = time.monotonic() + TICK_SECONDS
        while True:
            for descriptor, events in poll.poll(_TICK_MS):
                if descriptor == daemon:
                    poll.unregister(daemon)
                    self._shared.namespaces.end()
                    self._keeper.kill()
                elif descriptor == sandbox.ended:
                    os.eventfd_read(descriptor)
                elif events & select.POLLIN:
                    self._answer(sandbox, listener, listener.receive())
                else:  # no process has the filter any more
                    self._has_emptied = True
                    if not self._reported:
                        self._report_exit(sandbox)
                    if self._dispatcher:
                        self._dispatcher.files.close()
                    return
            if sandbox.waited and not self._reported and self._is_over():
                self._report_exit(sandbox)
            now = time.monotonic()
            if now >= next_tick:
                next_tick = now + TICK_SECONDS
                self._tick(sandbox, listener, now)

    def _answer(self, sandbox: Sandbox, listener: Listener, call: Call | None) -> None:
        if call and not self._dispatcher:
            self._set_up(sandbox, listener, call)
        if call and self._dispatcher:
            self._trailing.is_calling = True
            try:
                self._dispatcher.handle(call)
            except ProjectMoved as moved:
                self._error = f"{moved}. The run was ended"
                self._keeper.kill()
            self._trailing.is_calling = False

    def _is_over(self) -> bool:
        """Whether a run whose command has returned is reported now, though it may have processes left."""
        if not self._dispatcher or self._keeper.limit or self._keeper.is_due:
            return True
        return self._trailing.left is not None and not self._launch.alone

    def _set_up(self, sandbox: Sandbox, listener: Listener, call: Call) -> None:
        try:
            if not sandbox.held:
                sandbox.set_up(listener, call)
            if sandbox.view:
                self._dispatcher = self._enter(listener, sandbox.view, call.pid)
        except (OSError, Refusal) as error:
            self._error = f"cannot start the command: {error}"
            with suppress(ProcessLookupError):
                os.kill(call.pid, signal.SIGKILL)

    def _enter(self, listener: Listener, view: View, pid: int) -> Dispatcher:
        launch, shared = self._launch, self._shared
        self._notices += resources.give(pid, launch.resources)
        cgroup = launch.cgroup and f"{launch.cgroup}/run-{launch.run}"
        limits = self._policy.terms.profile.limits
        self._meter = Meter(limits, shared.namespaces, view.identity, pid, cgroup)
        if self._meter.has_limits:
            self._keeper.watch(self._meter)
        self._command = pid
        self._deliver_signals()
        masks = Masks(launch, self._policy, view)
        context = CallContext(
            launch,
            self._policy,
            self._place,
            listener,
            view,
            self._recorder,
            shared.made,
            Memory(),
            Lineage(),
            masks,
        )
        ordinary = OrdinaryWork(context, shared.authors)
        execs = Execs(context, ordinary, self._trailing.note_exec, self._report_start)
        connects = Connects(context, shared.gateway, shared.namespaces)
        return Dispatcher(context, self._journal, ordinary, execs, connects)

    def _report_start(self) -> None:
        self._shared.link.send(Started(self._launch.run))
        self._recorder.flush()  # so that the first deed is stored while the command starts, and not after it

    def _tick(self, sandbox: Sandbox, listener: Listener, now: float) -> None:
        if self._meter and not self._meter.has_limits:
            self._meter.check(now)  # only for the result's figures
        if sandbox.waited and sandbox.view and not self._reported:
            self._trailing.begin(sandbox.view.identity, self._keeper.deadline, self._after_trailing)
        if self._dispatcher:
            self._dispatcher.files.deliver_drafts()
        self._recorder.withdraw_questions(listener.is_waiting)
        self._journal.tick(now)
        self._recorder.flush()

    def _after_trailing(self) -> None:
        """Called on the trailing thread. In a named session, what is left goes on."""
        if self._launch.alone and not self._keeper.is_due:
            if self._trailing.left:
                self._notices.append(describe(self._trailing.left))
            self._keeper.terminate()

    def _report_exit(self, sandbox: Sandbox) -> None:
        launch, meter, error = self._launch, self._meter, self._error or sandbox.error
        status, usage = sandbox.waited or (EXIT_FAILED, None)
        self._reported = True
        self._trailing.close()
        found = meter.finish(failed=status != 0) if meter else None
        limit = self._keeper.limit or found
        if launch.alone or limit not in (None, "tmp") or self._keeper.is_due:
            self._keeper.kill()
        if limit == "timeout":
            status = EXIT_TIMEOUT
            if not self._dispatcher:
                error = ""  # a start that the time-out cut short has not failed
        elif limit not in (None, "tmp"):
            status = 128 + signal.SIGKILL
        elif not self._dispatcher:
            status, error = EXIT_FAILED, error or "bubblewrap could not start the sandbox"
        elif status == 1 and self._dispatcher.execs.unstarted:
            status = self._dispatcher.execs.unstarted
        self._shared.gateway.flush(launch.run)
        self._notices += self._shared.gateway.servers.untold_lines()
        if self._dispatcher:
            self._notices += self._dispatcher.files.finish(self._is_empty)
            self._notices += self._dispatcher.files.copies.finish(self._is_empty)
            self._notices += self._dispatcher.reads.finish(failed=status != 0)
        self._recorder.flush()
        outcome = Outcome(
            status=status,
            limit=limit,
            seconds=time.monotonic() - self._keeper.began,
            cpu_seconds=max(
                usage.ru_utime + usage.ru_stime if usage else 0, meter.cpu_seconds if meter else 0
            ),
            peak_memory_bytes=meter.peak_memory if meter else 0,
            peak_processes=meter.peak_tasks if meter else 0,
        )
        if launch.alone:
            self._shared.prestart.roots.warm_caches.release()
        changes = self._cover.changes() if self._cover else []
        returned = self._take_returned_file(sandbox.view)
        no_sandbox = not sandbox.view
        self._shared.link.send(
            Exited(launch.run, outcome, error, returned, changes, no_sandbox, self._notices)
        )
        if self._is_usual and self._dispatcher:
            self._shared.prestart.prepare(sandbox.shape, launch.argv[0])

    def _is_empty(self) -> bool:
        return self._has_emptied or not self._keeper.signal_all(0)

    def _take_returned_file(self, view: View | None) -> bytes:
        path = self._launch.return_file
        if not view or not path or self._policy.files.write_entry(path).level != "private":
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
    layout = Layout((*launch.plan.mounts, *texts), launch.caches, lasting, bool(launch.throwaway))
    env = tuple(launch.env.items())
    return Shape(launch.bwrap, layout, launch.cwd, env, launch.umask, launch.plan.watch_reads)
