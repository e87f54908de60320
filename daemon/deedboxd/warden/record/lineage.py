"""Knows which program each process of a run is, and the programs that led to it."""

import os
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from deedboxd.host import procfs
from deedboxd.host.kernel import stat_fields
from deedboxd.policy.roles import Role

MAX_CHAIN = 64
_MIN_PRUNE = 2048
_MAX_THREADS = 64


class Process(Struct, frozen=True):
    pid: int
    ppid: int
    # The start time, which tells apart two processes that had one number.
    born: bytes = b""
    chain: tuple[str, ...] = ()
    argv: tuple[str, ...] = ()
    # The file that it runs.
    path: str = ""
    # Whether it acts for the agent or for a tool.
    role: Role = "agent"
    # The ask rules that a person has approved for it and what it starts.
    approved: frozenset[str] = frozenset()

    @property
    def program(self) -> str:
        return self.chain[-1] if self.chain else ""


class _Thread:
    """A thread's folder in /proc, held open. It empties when the thread ends, whoever gets its number."""

    folder = -1

    def __init__(self, number: int) -> None:
        self.folder = os.open(f"/proc/{number}", os.O_PATH)
        # The id and the start time of its process.
        self.pid, self.born = 0, b""

    def __del__(self) -> None:
        if self.folder >= 0:
            os.close(self.folder)


# The threads that called lately. It is much quicker to ask whether one still lives than to read its `stat`.
_threads: dict[int, _Thread] = {}


def forget_threads() -> None:
    """Closes their folders. Call it when a run ends: the other runs' threads are looked up again."""
    _threads.clear()


class Lineage:
    """Only execs are seen, so a process is a copy of its parent until it makes one."""

    def __init__(self) -> None:
        self._known: dict[int, Process] = {}
        self._first: Process | None = None
        self._prune_at = _MIN_PRUNE

    def of(self, thread: int) -> Process:
        seen = _threads.get(thread)
        known = self._known.get(seen.pid) if seen else None
        if seen and known and known.born == seen.born and os.access("stat", os.F_OK, dir_fd=seen.folder):
            return known
        try:
            seen = _Thread(thread)
            process = self._find(thread, 0)
            seen.pid, seen.born = process.pid, process.born
            if len(_threads) >= _MAX_THREADS:
                _threads.clear()
            _threads[thread] = seen
            return process
        except OSError:
            return replace(self._first, pid=thread) if self._first else Process(thread, 0)

    def _find(self, thread: int, depth: int) -> Process:
        fields = stat_fields(thread)
        if (known := self._known.get(thread)) and known.born == fields[22]:
            return known
        if fields[38] == b"-1":  # only a process's first thread has an exit signal
            return self._find(procfs.status_numbers(thread, "Tgid")[0], depth)
        parent = int(fields[4])
        # An orphan's parent is the session's holder, above which is the warden.
        if not self._first or parent == os.getpid() or depth > MAX_CHAIN:
            model = self._first or Process(0, 0)
        else:
            model = self._find(parent, depth + 1)
            if model.argv is self._first.argv:  # as it also is for an orphan
                model = self._forked_from(thread, model)
        process = replace(model, pid=thread, ppid=parent, born=fields[22])
        if self._first:
            self._remember(process)
        return process

    def _forked_from(self, pid: int, parent: Process) -> Process:
        """A daemon's real parent has gone before it is first seen, but had the same program and arguments."""
        with suppress(OSError):
            path = os.readlink(f"/proc/{pid}/exe")
            if path != parent.path:
                argv = tuple(os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")[:-1])
                for known in reversed(list(self._known.values())):
                    if (known.path, known.argv) == (path, argv):
                        return known
        return parent

    def began(self, process: Process) -> None:
        """Notes an exec."""
        self._first = self._first or process
        self._remember(process)

    def latest(self) -> list[Process]:
        """Those that are remembered, alive or not, from the run's first."""
        return [*filter(None, [self._first]), *self._known.values()]

    def _remember(self, process: Process) -> None:
        self._known[process.pid] = process
        if len(self._known) > self._prune_at:
            alive = set(procfs.host_pids())
            self._known = {pid: known for pid, known in list(self._known.items()) if pid in alive}
            self._prune_at = max(_MIN_PRUNE, 2 * len(self._known))
