"""Tells a run which servers its own tools cannot find, and stops one for an agent.

The kernel shows no run the sockets of another, so lsof, fuser and ss name no process for an earlier
command's server. Another conversation's, as after /clear, is in another list of processes altogether.
"""

import os
import shlex
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from deedbox.api import RUN_VARIABLE
from deedbox.api.text import shortened
from deedboxd.errors import Refusal
from deedboxd.host import procfs
from deedboxd.runs.processes import list_processes
from deedboxd.runs.sessions import Session
from deedboxd.runs.tracking import Tracked

_PORT_FINDERS = frozenset({"lsof", "fuser", "ss", "netstat"})
_PROCESS_FINDERS = _PORT_FINDERS | {"pgrep", "pkill", "killall", "pidof"}
_MAX_LINES = 5
_GRACE_SECONDS = 3


class _Server(NamedTuple):
    # The host's numbers of the processes that listen on the port.
    pids: list[int]
    command: str


def server_lines(own: Session, sessions: Sequence[Session], run: Tracked) -> list[str]:
    """How to stop each server that an ended run may have looked for, or whose port it has taken as well."""
    programs = run.programs & _PROCESS_FINDERS
    # Looking takes milliseconds. The warden has a line for each new server, so the rest can be spared it.
    if not programs and not (own.servers and run.exited and run.exited.notices):
        return []
    lines, ours = [], _servers([own])
    for port, server in ours.items() if programs & _PORT_FINDERS else ():
        with suppress(OSError):
            if not _is_of_run(server.pids[0], run.record.id):
                pids = " ".join(str(procfs.status_numbers(pid, "NSpid")[-1]) for pid in server.pids)
                fact = f"{min(programs & _PORT_FINDERS)} cannot see an earlier command's server"
                lines.append(f"{fact}. `{server.command}` has port {port}. To stop it: kill {pids}")
    for port, server in _servers(_neighbours(own, sessions)).items():
        if programs or port in ours:
            fact = f"another conversation's `{server.command}` has port {port}, out of this one's sight"
            lines.append(f"{fact}. To stop it: deedbox session stop {port}")
    return lines[:_MAX_LINES]


def stop_server(own: Session, sessions: Sequence[Session], port: int) -> str:
    """Ends what serves the port in the project's other conversations, or else in this one. Says what."""
    others = _neighbours(own, sessions)
    holders = others if port in _servers(others) else [own]
    found = _servers(holders).get(port)
    if not found:
        raise Refusal(f"no conversation of this project has a server on port {port}")
    for number in (signal.SIGTERM, signal.SIGKILL):
        _signal(holders, port, number)
        deadline = time.monotonic() + _GRACE_SECONDS
        while time.monotonic() < deadline:
            if port not in _servers(holders):
                return f"stopped `{found.command}`, which had port {port}"
            time.sleep(0.05)
    raise Refusal(f"port {port} still has a server, so something may be starting it again")


def _is_of_run(pid: int, run: str) -> bool:
    return f"{RUN_VARIABLE}={run}".encode() in Path(f"/proc/{pid}/environ").read_bytes()


def _signal(sessions: Sequence[Session], port: int, number: int) -> None:
    server = _servers(sessions).get(port)
    for pid in server.pids if server else ():
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def _neighbours(own: Session, sessions: Sequence[Session]) -> list[Session]:
    """Those that share their servers with it."""
    return [each for each in sessions if each is not own and own.servers and each.servers == own.servers]


def _servers(sessions: Sequence[Session]) -> dict[int, _Server]:
    found: dict[int, _Server] = {}
    for port, pid, argv in _listening(sessions):
        command = shortened(shlex.join(map(os.fsdecode, argv)), 80)
        found.setdefault(port, _Server([], command)).pids.append(pid)
    return found


def _listening(sessions: Sequence[Session]) -> Iterator[tuple[int, int, Sequence[bytes]]]:
    for session in sessions:
        for process in list_processes(session.warden) if session.runs else ():
            yield from ((port, process.pid, process.argv) for port in process.ports)
