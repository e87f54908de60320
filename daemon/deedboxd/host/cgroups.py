"""Gives runs their own cgroup, where systemd has delegated one to the daemon. No other is ever touched."""

import errno
import os
import time
from contextlib import suppress
from pathlib import Path

from deedboxd.errors import Refusal
from deedboxd.policy.profile import Limits

_CONTROLLERS = ("memory", "pids")
_PID_MAX_LIMIT = 1 << 22


def claim() -> str:
    """Moves the daemon to a leaf of its delegated cgroup, and returns that cgroup. Empty if it has none."""
    with suppress(OSError, StopIteration):
        lines = Path("/proc/self/cgroup").read_text().splitlines()
        own = Path("/sys/fs/cgroup" + next(line[3:] for line in lines if line.startswith("0::")))
        alone = (own / "cgroup.procs").read_text().split() == [str(os.getpid())]
        offered = (own / "cgroup.controllers").read_text().split()
        if alone and _is_delegated(own) and all(name in offered for name in _CONTROLLERS):
            (own / "daemon").mkdir(exist_ok=True)
            (own / "daemon/cgroup.procs").write_text("0")
            (own / "cgroup.subtree_control").write_text(" ".join("+" + name for name in _CONTROLLERS))
            return str(own)
    return ""


def describe(claimed: str) -> str:
    if claimed:
        return "the kernel holds memory and processes to [limits], in a delegated cgroup"
    return "memory and processes are polled. `deedbox daemon install` has the kernel hold them"


def _is_delegated(cgroup: Path) -> bool:
    """Systemd hands a user the folder, and from version 251 marks it too."""
    is_handed_over = os.getuid() != 0 and cgroup.stat().st_uid == os.getuid()
    return is_handed_over or "user.delegate" in os.listxattr(cgroup)


class Cgroup:
    """One run's cgroup. It is made with the limits set, and the run's first process moved into it."""

    def __init__(self, path: str, limits: Limits, pid: int) -> None:
        self._path = Path(path)
        try:
            self._path.mkdir()
            if limits.memory:
                (self._path / "memory.max").write_text(str(limits.memory))
                (self._path / "memory.oom.group").write_text("1")
                swap = self._path / "memory.swap.max"
                if swap.exists():
                    swap.write_text("0")
            if limits.processes:
                (self._path / "pids.max").write_text(str(min(limits.processes, _PID_MAX_LIMIT)))
            (self._path / "cgroup.procs").write_text(str(pid))
        except OSError as error:
            self.remove()
            raise Refusal(f"cannot apply [limits] in the cgroup {path}: {error.strerror}") from None

    def _count(self, file: str, key: str) -> int:
        return int(dict(map(str.split, (self._path / file).read_text().splitlines()))[key])

    def refused(self) -> str | None:
        """The limit that the kernel has held the run to, if any."""
        if self._count("memory.events", "oom"):
            return "memory"
        return "processes" if self._count("pids.events", "max") else None

    def sample(self) -> tuple[float, int, int]:
        """CPU seconds, and the most bytes and tasks so far."""
        pids = "pids.peak" if (self._path / "pids.peak").exists() else "pids.current"  # new in Linux 6.1
        memory, tasks = (int((self._path / name).read_text()) for name in ("memory.peak", pids))
        return self._count("cpu.stat", "usage_usec") / 1e6, memory, tasks

    def remove(self) -> None:
        """Tries for two seconds, since a process that has ended takes a moment to leave its cgroup."""
        for _ in range(100):
            try:
                self._path.rmdir()
                return
            except OSError as error:
                if error.errno != errno.EBUSY:
                    return
            time.sleep(0.02)
