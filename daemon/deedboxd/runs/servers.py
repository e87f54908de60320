"""Finds sessions' processes and servers, for a run whose own tools cannot, and stops a server for an agent.

The kernel shows no run the sockets of another, so lsof, fuser and ss name no process for an earlier
command's server. Another conversation's, as after /clear, is in another list of processes altogether.
"""

import os
import signal
import socket
import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from deedbox.api import RUN_VARIABLE
from deedbox.api.folders import short_path
from deedbox.api.text import shortened
from deedbox.api.v1 import runs_pb2
from deedboxd.errors import Refusal
from deedboxd.host import procfs
from deedboxd.host.kernel import closed_after
from deedboxd.protocol import BUBBLEWRAP_TITLE, Ready
from deedboxd.runs.sessions import Session
from deedboxd.runs.tracking import Tracked

_PORT_FINDERS = frozenset({"lsof", "fuser", "ss", "netstat"})
_PROCESS_FINDERS = _PORT_FINDERS | {"pgrep", "pkill", "killall", "pidof"}
_MAX_LINES = 5
_GRACE_SECONDS = 3


class Server(NamedTuple):
    session: Session
    port: int
    # The host's numbers of the processes that listen on the port.
    pids: list[int]
    # Without its arguments, which may hold a secret that another conversation must not hear.
    program: str


def server_lines(own: Session, sessions: Sequence[Session], run: Tracked) -> list[str]:
    """How to stop each server that an ended run may have looked for, or whose port it has taken as well."""
    programs = run.programs & _PROCESS_FINDERS
    # Looking takes milliseconds. The warden has a line for each new server, so the rest can be spared it.
    if not programs and not (run.servers and run.exited and run.exited.notices):
        return []
    lines, ours = [], _servers(own)
    for port, server in ours.items() if programs & _PORT_FINDERS else ():
        with suppress(OSError):
            if not _is_of_run(server.pids[0], run.record.id):
                pids = " ".join(str(procfs.status_numbers(pid, "NSpid")[-1]) for pid in server.pids)
                fact = f"{min(programs & _PORT_FINDERS)} cannot see an earlier command's server"
                lines.append(f"{fact}. `{server.program}` has port {port}. To stop it: kill {pids}")
    for port, (server, *_) in _shared(own, sessions, run.servers).items():
        if programs or port in ours:
            fact = f"another conversation's `{server.program}` has port {port}, out of this one's sight"
            lines.append(f"{fact}. To stop it: deedbox session stop {port}")
    return lines[:_MAX_LINES]


def find_server(own: Session, sessions: Sequence[Session], port: int) -> Server:
    """The one that another conversation of the project shares on the port, or else this one's own."""
    folder = own.servers
    others = _shared(own, sessions, folder).get(port, [])
    if len(others) > 1:
        warden = _listening_warden(f"{folder}/{port}")
        if reached := [server for server in others if server.session.warden.pid == warden]:
            return reached[0]
        names = ", ".join(server.session.name for server in others)
        raise Refusal(
            f"several conversations have a server on port {port}, and this one reaches none of them: "
            f"{names}. The user can end one with: deedbox session end NAME"
        )
    found = others[0] if others else _servers(own).get(port)
    if not found:
        raise Refusal(f"no conversation of this project has a server on port {port}")
    return found


def stop_server(server: Server) -> None:
    session, port = server.session, server.port
    for number in (signal.SIGTERM, signal.SIGKILL):
        _signal(session, port, number)
        deadline = time.monotonic() + _GRACE_SECONDS
        while time.monotonic() < deadline:
            if port not in _servers(session):
                return
            time.sleep(0.05)
    raise Refusal(f"port {port} still has a server, so something may be starting it again")


def _is_of_run(pid: int, run: str) -> bool:
    return f"{RUN_VARIABLE}={run}".encode() in Path(f"/proc/{pid}/environ").read_bytes()


def _signal(session: Session, port: int, number: int) -> None:
    server = _servers(session).get(port)
    for pid in server.pids if server else ():
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def _shared(own: Session, sessions: Sequence[Session], folder: str) -> dict[int, list[Server]]:
    """The servers that other sessions share in this folder, by port."""
    found: dict[int, list[Server]] = {}
    for session in sessions:
        if folder and session is not own and session.servers == folder:
            for port, server in _servers(session).items():
                if os.path.exists(f"{folder}/{port}"):  # not every port is offered
                    found.setdefault(port, []).append(server)
    return found


def _listening_warden(path: str) -> int | None:
    """The pid behind a shared server's socket. The server sees a visitor, so ask only to stop it."""
    folder, short = short_path(path)
    kind = socket.SOCK_STREAM | socket.SOCK_NONBLOCK
    with closed_after(folder), socket.socket(socket.AF_UNIX, kind) as visitor:
        if visitor.connect_ex(short) != 0:
            return None
        credentials = visitor.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
        return int(struct.unpack("3i", credentials)[0])


def _servers(session: Session) -> dict[int, Server]:
    found: dict[int, Server] = {}
    for process in list_processes(session.warden) if session.runs else ():
        for port in process.ports:
            found.setdefault(port, Server(session, port, [], _program(process.argv))).pids.append(process.pid)
    return found


def _program(argv: Sequence[bytes]) -> str:
    """A program that sets its own title may put its arguments in the first word too."""
    path = os.fsdecode(b" ".join(argv)).partition(" ")[0]
    return shortened(os.path.basename(path), 40)


def list_processes(warden: Ready) -> Iterator[runs_pb2.Process]:
    """Its runs' live processes, with their ports, from the host's /proc. Deedbox's own are left out.

    Nothing if the session has just ended.
    """
    with closed_after(os.open("/proc", os.O_RDONLY)) as proc, suppress(OSError):
        yield from _of_runs(proc, warden)


def _of_runs(proc: int, warden: Ready) -> Iterator[runs_pb2.Process]:
    ports = procfs.listeners(proc, warden.holder)
    session = os.stat(f"/proc/{warden.holder}/ns/pid").st_ino
    # The holder, terminals' leaders and bubblewrap's monitors stay in the warden's user namespace.
    own = os.stat(f"/proc/{warden.pid}/ns/user").st_ino
    for pid, folder in procfs.members(proc, session, "pid"):
        process = procfs.snapshot(pid, folder)
        if process and procfs.namespace_of(folder, "mnt") and procfs.namespace_of(folder, "user") != own:
            listening = {ports[name] for name in process.reads if ports.get(name)}
            if not _is_prestarted(process):
                yield runs_pb2.Process(pid=pid, argv=process.argv, ports=sorted(listening))


def _is_prestarted(process: procfs.Snapshot) -> bool:
    """Whether it is still bubblewrap, waiting for the session's next command."""
    with suppress(OSError):
        titled = process.argv[0] == BUBBLEWRAP_TITLE
        return titled and os.path.samefile(f"/proc/{process.pid}/exe", f"/proc/{process.parent}/exe")
    return False
