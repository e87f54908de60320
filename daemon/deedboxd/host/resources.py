"""What a process inherits of the machine: its limits, its niceness and its processors.

A run is no child of its caller, so the warden gives it these. Without privilege, a hard limit cannot be
raised nor a niceness lowered, so a run can have less than its caller but never more than the daemon.
"""

import os
import resource
from contextlib import suppress
from typing import NamedTuple

UNLIMITED = 2**64 - 1
# In the order of the kernel's numbers, which are the same on x86-64 and arm64, each with its flag for ulimit.
_FLAGS = "tfdscmunlvxiqerR"
_OWN_NEEDS = (
    *(resource.RLIMIT_CPU, resource.RLIMIT_FSIZE, resource.RLIMIT_DATA),
    *(resource.RLIMIT_NPROC, resource.RLIMIT_NOFILE, resource.RLIMIT_AS),
)


class Resources(NamedTuple):
    # The soft and the hard limit of each resource, in the order of the kernel's numbers.
    limits: tuple[tuple[int, int], ...]
    niceness: int
    # Empty leaves them as they are.
    processors: tuple[int, ...]


def limit_of(pid: int, number: int) -> tuple[int, int]:
    """Python gives "unlimited" as -1 before version 3.15. Here it is the largest number."""
    soft, hard = resource.prlimit(pid, number)
    return soft & UNLIMITED, hard & UNLIMITED


def set_limit(pid: int, number: int, soft: int, hard: int) -> None:
    soft, hard = (value if value < 2**63 else resource.RLIM_INFINITY for value in (soft, hard))
    resource.prlimit(pid, number, (soft, hard))


# For a run whose caller sends none: this process's, from before `lift_soft_limits`.
STARTED_WITH = Resources(
    tuple(limit_of(0, number) for number in range(len(_FLAGS))), os.getpriority(os.PRIO_PROCESS, 0), ()
)


def lift_soft_limits() -> None:
    """The daemon serves every caller, so it does not keep to what was meant for the one that started it."""
    for number in _OWN_NEEDS:
        _, hard = limit_of(0, number)
        set_limit(0, number, hard, hard)


def give(pid: int, wanted: Resources) -> list[str]:
    """Gives them to a process as far as it can. Returns a line for the user if that is not all the way."""
    unmet = []
    for number, (soft, hard) in enumerate(wanted.limits[: len(_FLAGS)]):
        present = limit_of(pid, number)
        if present == (soft, hard):
            continue
        most = min(hard, present[1])
        set_limit(pid, number, min(soft, most), most)
        if soft > most:
            unmet.append(f"a lower `ulimit -{_FLAGS[number]}`")
    with suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, pid, wanted.niceness)
    niceness = os.getpriority(os.PRIO_PROCESS, pid)
    if niceness > wanted.niceness:
        unmet.append(f"niceness {niceness}")
    if wanted.processors:
        with suppress(OSError):  # the daemon's cgroup has none of them
            os.sched_setaffinity(pid, wanted.processors)
    if not unmet:
        return []
    return [
        f"the run had {' and '.join(unmet)}, unlike its caller, since the daemon was started that way. "
        "To lift that, ending every session: deedbox daemon stop"
    ]
