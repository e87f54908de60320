"""Measures what a run uses, and says when it is past one of its [limits].

It trusts the kernel's counts. With a cgroup the kernel holds memory and processes to theirs, and if the
cgroup cannot be set up, nothing runs. Polling is only a tripwire. Any thread may call it.
"""

import os
import resource
import threading
import time
from contextlib import suppress

import psutil

from deedboxd.errors import Refusal
from deedboxd.host import kernel
from deedboxd.host.cgroups import Cgroup
from deedboxd.host.procfs import members
from deedboxd.host.resources import limit_of, set_limit
from deedboxd.policy.profile import Limits
from deedboxd.warden.walls.namespaces import Namespaces

# With no limit to keep, samples only feed the result, and a slow one must not take much of the warden.
_RELAXED_SECONDS = 1
_MAX_SHARE = 0.2


class Meter:
    def __init__(self, limits: Limits, namespaces: Namespaces, identity: int, pid: int, cgroup: str) -> None:
        """`identity` is the run's mount namespace, and `pid` its first process, which has not begun."""
        self._limits, self._namespaces, self._identity = limits, namespaces, identity
        self.has_limits = bool(limits.memory or limits.processes or limits.cpu)
        self._cgroup = Cgroup(cgroup, limits, pid) if cgroup and self.has_limits else None
        if limits.processes and not self._cgroup:
            # It counts within the run's own user namespace, but does not bind root.
            soft, hard = (min(limit, limits.processes + 1) for limit in limit_of(pid, resource.RLIMIT_NPROC))
            set_limit(pid, resource.RLIMIT_NPROC, soft, hard)
        self._lock = threading.Lock()
        _size_tmp(namespaces, limits.tmp)
        self._tmp_had_room = not self._tmp_is_full()
        self._next_sample = time.monotonic() + (0 if self.has_limits else _RELAXED_SECONDS)
        # Each process's own CPU time when last seen, and the sum for those that have gone.
        self._seen: dict[int, float] = {}
        self._departed_cpu = 0.0
        self.cpu_seconds, self.peak_memory, self.peak_tasks = 0.0, 0, 0

    def check(self, now: float) -> str | None:
        """The limit that the run is past, if any."""
        if now < self._next_sample:
            return None
        exceeded = self._measure(0)
        took = time.monotonic() - now
        self._next_sample = now + max(took / _MAX_SHARE, 0 if self.has_limits else _RELAXED_SECONDS)
        return exceeded

    def finish(self, failed: bool) -> str | None:
        """The limit that the command, which has just ended, ran into, if any."""
        if not self.has_limits:
            self._next_sample = float("inf")  # its background jobs have no result to feed
        if not failed:
            # A cgroup keeps its totals, so even the shortest run is measured.
            return self._measure(0) if self._cgroup else None
        # The process whose fork was refused is gone, and no longer counted.
        exceeded = self._measure(1) if self.has_limits else None
        return exceeded or ("tmp" if self._tmp_had_room and self._tmp_is_full() else None)

    def close(self) -> None:
        if self._cgroup:
            self._cgroup.remove()

    def _measure(self, departed: int) -> str | None:
        """Takes a sample. `departed` tasks are counted as still there."""
        limits = self._limits
        with self._lock:
            cpu, memory, tasks = self._cgroup.sample() if self._cgroup else self._poll()
            self.cpu_seconds = max(self.cpu_seconds, cpu)
            self.peak_memory, self.peak_tasks = max(self.peak_memory, memory), max(self.peak_tasks, tasks)
        if limits.cpu and cpu > limits.cpu:
            return "cpu"
        if self._cgroup:
            return self._cgroup.refused()
        if limits.processes and tasks + departed > limits.processes:
            return "processes"
        return "memory" if limits.memory and memory > limits.memory else None

    def _poll(self) -> tuple[float, int, int]:
        """CPU seconds so far, and bytes and tasks now, summed over the run's processes."""
        psutil.PROCFS_PATH = self._namespaces.scratch + "/proc"
        cpu, memory, tasks, processes = 0.0, 0, 0, []
        seen: dict[int, float] = {}
        for pid, _ in members(self._namespaces.proc, self._identity):
            with suppress(psutil.Error, OSError), (process := psutil.Process(pid)).oneshot():
                times = process.cpu_times()
                cpu, seen[pid] = cpu + sum(times[:4]), times.user + times.system
                memory += process.memory_info().rss
                tasks += process.num_threads()
                processes.append(process)
        if self._limits.memory and memory > self._limits.memory:
            memory = sum(map(_own_share, processes))
        self._departed_cpu += sum(used for pid, used in self._seen.items() if pid not in seen)
        self._seen = seen
        # A parent's times hold its short-lived children's, but an orphan's go to no member of the run.
        return max(cpu, self._departed_cpu + sum(seen.values())), memory, tasks

    def _tmp_is_full(self) -> bool:
        return bool(self._limits.tmp) and not os.statvfs(self._namespaces.scratch).f_bavail


def _own_share(process: psutil.Process) -> int:
    """Resident sizes count shared pages in every process. This is exact, and slower."""
    try:
        return int(process.memory_full_info().pss)
    except psutil.AccessDenied:
        return int(process.memory_info().rss)
    except (psutil.Error, OSError):
        return 0


def _size_tmp(namespaces: Namespaces, size: int | None) -> None:
    if size == namespaces.tmp_size:
        return
    flags = kernel.MS_REMOUNT | kernel.MS_NOSUID | kernel.MS_NODEV
    try:
        kernel.mount("tmpfs", namespaces.scratch, flags, f"size={size or '50%'}")
    except OSError:
        raise Refusal("the session's /tmp already holds more than limits.tmp. End the session") from None
    namespaces.tmp_size = size
