"""Lets what a command has left running finish, and deliver its output, without waiting for a server.

A shell returns before `tee >(xz > f)` has written its file, and git before its maintenance is done. Nothing
tells for sure whether a process will ever end, so each is given a role by how it looks:

    server   It listens on a socket, or starts or is fed by one that does. It is not waited for, but
             for a moment while it is awake, if it would be killed or cut off from the run's output.
    filter   It reads a pipe that nobody can write to any more, as a process substitution does at the end.
             It is waited for while it does anything at all.
    job      Any other. It gets a moment if it would be killed or cut off from the run's output. One that
             would be killed is also waited for while it is busy.

This is no wall. A run can pose as any of them, and gains only time that it could have taken anyway.
"""

import os
import select
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from deedbox.api.text import first_few
from deedboxd.host import procfs
from deedboxd.host.procfs import Snapshot

LOOK_SECONDS = 0.1
# How long a job may sleep, and the span over which it counts as busy or not.
MOMENT_SECONDS = 1.5
# How long a filter may do nothing, and how long it may do little.
QUIET_FILTER_SECONDS, SLOW_FILTER_SECONDS = 10, 60
# How long a busy job is waited for if the shell started it with `&`, and anything else that is busy.
BACKGROUND_SECONDS, LONGEST_SECONDS = 10, 600
_MAX_NAMED, _MAX_COMMAND = 10, 80


class Roles(NamedTuple):
    filters: list[Snapshot]
    jobs: list[Snapshot]
    awake_servers: Sequence[Snapshot] = ()


def roles_of(processes: Sequence[Snapshot], listening: Iterable[str], stdin: str) -> Roles:
    """Sorts the processes, and leaves out the servers. `stdin` is the run's own, which no process feeds."""
    sockets = set(listening)
    listeners = {process.pid for process in processes if process.reads & sockets}
    parents = {process.pid: process.parent for process in processes}
    servers = _with_dependants(listeners, processes)
    for pid in listeners:
        while pid in parents:
            servers.add(pid)
            pid = parents.pop(pid)
    written = {stdin}.union(*(process.writes for process in processes))
    # A shell starts a job with SIGINT ignored. `program <<EOF &` also reads a pipe that has no writer.
    drained = {p.pid for p in processes if _pipes(p.reads) - written and not p.ignores_interrupt}
    filters = _with_dependants(drained, processes) - servers
    return Roles(
        filters=[process for process in processes if process.pid in filters],
        jobs=[process for process in processes if process.pid not in filters | servers],
        awake_servers=[process for process in processes if process.pid in servers and process.is_awake],
    )


def _pipes(names: frozenset[str]) -> set[str]:
    return {name for name in names if name.startswith("pipe:")}


def _with_dependants(pids: set[int], processes: Sequence[Snapshot]) -> set[int]:
    """These processes, their descendants, and all that read their output."""
    found = set(pids)
    while True:
        fed = _pipes(frozenset().union(*(p.writes for p in processes if p.pid in found)))
        more = {p.pid for p in processes if p.parent in found or p.reads & fed} - found
        if not more:
            return found
        found |= more


def describe(killed: Sequence[Snapshot]) -> str:
    """The line that tells the user which processes were ended with their run."""
    counts = Counter(os.fsdecode(b" ".join(process.argv))[:_MAX_COMMAND] for process in killed)
    names = [f"`{name}`" + (f" ({count} times)" if count > 1 else "") for name, count in counts.items()]
    return (
        f"ended what the command left running: {first_few(names, _MAX_NAMED)}. "
        "To let it go on: deedbox run --session NAME"
    )


class Patience:
    """Decides, from one look after another, whether to go on waiting."""

    def __init__(self, outputs: set[str], alone: bool) -> None:
        """`outputs` are the run's stdout and stderr. With `alone`, whatever is not waited for is killed."""
        self._outputs, self._alone = outputs, alone
        self._awake: deque[bool] = deque(maxlen=round(MOMENT_SECONDS / LOOK_SECONDS))
        self._progress: set[tuple[int, int]] = set()
        self._progressed_at = 0.0

    def lasts(self, roles: Roles, seconds: float, is_calling: bool = False) -> bool:
        """`seconds` count from the command's end. `is_calling` means that a process waits for the warden."""
        working = [*roles.filters, *roles.jobs] if self._alone else roles.filters
        self._awake.append(is_calling or any(process.is_awake for process in working))
        is_busy = sum(self._awake) * 2 > len(self._awake)
        progress = {(process.pid, process.switches) for process in roles.filters}
        if progress != self._progress:
            self._progress, self._progressed_at = progress, seconds

        if roles.filters and seconds < min(self._progressed_at + QUIET_FILTER_SECONDS, SLOW_FILTER_SECONDS):
            return True
        if seconds < MOMENT_SECONDS:
            return any(
                self._alone or each.writes & self._outputs for each in (*roles.jobs, *roles.awake_servers)
            )
        if all(process.ignores_interrupt for process in working):
            return bool(working) and is_busy and seconds < BACKGROUND_SECONDS
        return is_busy and seconds < LONGEST_SECONDS


class Trailing:
    """Does the waiting for one run, on a thread of its own, while the run's calls go on being answered."""

    def __init__(self, proc: int, stdio: Sequence[int], alone: bool) -> None:
        """`proc` is the session's /proc. It keeps copies of the run's stdout and stderr until `close`."""
        self._proc, self._alone = proc, alone
        self._stdin, *outputs = (os.readlink(f"/proc/self/fd/{descriptor}") for descriptor in stdio[:3])
        self._patience = Patience(set(outputs), alone)
        self._outputs = [os.dup(descriptor) for descriptor in stdio[1:3]]
        # The processes that ignored SIGINT at their last exec.
        self._background: set[int] = set()
        self._hurried = threading.Event()
        self._thread: threading.Thread | None = None
        # Set by the run's thread while it answers a call, since the caller then looks asleep.
        self.is_calling = False
        # The processes that were left when the waiting ended. None until then.
        self.left: list[Snapshot] | None = None

    def note_exec(self, thread: int) -> None:
        """A shell starts a job with SIGINT ignored, which some programs, such as Node.js, then undo."""
        with suppress(OSError):
            status = procfs.status_of(f"/proc/{thread}/status")
            pid = int(status["NStgid"].split()[-1])
            if procfs.ignores_interrupt(status):
                self._background.add(pid)
            else:
                self._background.discard(pid)

    def begin(self, namespace: int, deadline: float, then: Callable[[], None]) -> None:
        """Waits for the processes in this mount namespace, sets `left`, and calls `then`. Only once."""
        if not self._thread:
            self._thread = threading.Thread(target=self._wait, args=[namespace, deadline, then], daemon=True)
            self._thread.start()

    def hurry(self) -> None:
        self._hurried.set()

    def close(self) -> None:
        self.hurry()
        if self._thread:
            self._thread.join()
        while self._outputs:
            os.close(self._outputs.pop())

    def _wait(self, namespace: int, deadline: float, then: Callable[[], None]) -> None:
        began = time.monotonic()
        # One look can miss a process that forks and exits, or find a filter that is not yet set up.
        looks_in_vain = 0
        while looks_in_vain < 2 and time.monotonic() < deadline and not self._hurried.wait(LOOK_SECONDS):
            is_calling = self.is_calling
            roles = roles_of(self._look(namespace), procfs.listeners(self._proc, 1), self._stdin)
            if roles.filters and self._is_output_full():
                began += LOOK_SECONDS  # it is the caller, such as a pager, that keeps them waiting
            lasts = self._patience.lasts(roles, time.monotonic() - began, is_calling)
            looks_in_vain = 0 if lasts else looks_in_vain + 1
        self.left = self._look(namespace)
        then()

    def _look(self, namespace: int) -> list[Snapshot]:
        found = (procfs.snapshot(pid, folder) for pid, folder in procfs.members(self._proc, namespace))
        return [self._as_started(process) for process in found if process]

    def _as_started(self, process: Snapshot) -> Snapshot:
        is_job = process.pid in self._background or process.parent in self._background
        return process._replace(ignores_interrupt=True) if is_job else process

    def _is_output_full(self) -> bool:
        poll = select.poll()
        for descriptor in self._outputs:
            poll.register(descriptor, select.POLLOUT)
        return len(poll.poll(0)) < len(self._outputs)
