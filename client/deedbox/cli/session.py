"""deedbox session: list or end sessions, or stop a server."""

import argparse
import os
import shlex
import sys
import time

from deedbox import inside
from deedbox.api.text import printable, shortened
from deedbox.api.v1 import runs_pb2, runs_pb2_grpc
from deedbox.api.v1.inquiries_pb2 import Inquiry
from deedbox.connection import connect

_MAX_COMMAND_CHARACTERS = 200


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="deedbox session", description="Runs of one session share a network, a /tmp and a process list."
    )
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    actions.add_parser("list", help="show each session, its processes and the ports that they listen on")
    actions.add_parser("end", help="end a session and every process in it").add_argument("name")
    stop = actions.add_parser("stop", help="from an agent's shell, stop the project's server on a port")
    stop.add_argument("port", type=int)
    arguments = parser.parse_args(argv)
    if arguments.action == "stop":
        if not 0 < arguments.port < 1 << 16:
            stop.error("a port is a number from 1 to 65535")
        if not inside.is_in_agents_shell():
            stop.error("this is for an agent's shell. Here, `deedbox session list` shows the process to kill")
        print(inside.ask(Inquiry(stop_port=arguments.port)).stopped)
        return 0
    with connect() as channel:
        runs = runs_pb2_grpc.RunsStub(channel)
        if arguments.action == "end":
            request = runs_pb2.EndSessionRequest(name=arguments.name.encode(errors="replace"))
            for process in runs.EndSession(request).ended:
                print(printable(f"deedbox: ended {_command_of(process)}"), file=sys.stderr)
        else:
            sessions = runs.ListSessions(runs_pb2.ListSessionsRequest()).sessions
            print("\n".join(map(describe, sessions)) or "No sessions.")
    return 0


def describe(session: runs_pb2.Session) -> str:
    started = time.strftime("%Y-%m-%d %H:%M", time.localtime(session.started))
    project = os.fsdecode(session.project)
    lines = [f"{session.name}  {project}  since {started}, active runs: {session.active_runs}"]
    for process in session.processes:
        ports = f"  (listens on {', '.join(map(str, process.ports))})" if process.ports else ""
        lines.append(f"  {process.pid:>7}  {_command_of(process)}{ports}")
    return "\n".join(map(printable, lines))


def _command_of(process: runs_pb2.Process) -> str:
    return shortened(shlex.join(map(os.fsdecode, process.argv)), _MAX_COMMAND_CHARACTERS)
