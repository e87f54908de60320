"""deedbox daemon: start, stop, inspect or install the daemon."""

import argparse
import os
import sys
from contextlib import suppress

from deedbox.api import VERSION, DeedboxError
from deedbox.api.folders import Folders
from deedbox.api.text import printable
from deedbox.cli import systemd_units
from deedbox.fast import autostart
from deedbox.fast.daemon_socket import dial_running
from deedbox.fast.dial import dial
from deedbox.fast.more_fields import ListSessionsResponse, Process, Session, StatusResponse
from deedbox.fast.small_grpc import Message, unary

_EXIT_NOT_RUNNING = 3  # as for systemctl status
_MAX_COMMAND_CHARACTERS = 200


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="deedbox daemon", description="Manage your daemon. Other commands start it when they need it."
    )
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    for name, action, summary in (
        ("start", _start, "start the daemon, unless it runs"),
        ("stop", _stop, "end every session, and wait until the daemon has gone"),
        ("status", _status, f"describe the daemon; the exit status is {_EXIT_NOT_RUNNING} when none runs"),
    ):
        actions.add_parser(name, help=summary, description=summary).set_defaults(action=action)
    summary = "have systemd run the daemon, which gives it a cgroup for limits"
    install = actions.add_parser("install", help=summary, description=summary)
    install.set_defaults(action=None)
    choice = install.add_mutually_exclusive_group()
    choice.add_argument("--system", metavar="ACCOUNT", help="as root: a system unit for this account")
    choice.add_argument(
        "--print", choices=systemd_units.FILES, help="only print a unit, or the AppArmor profile"
    )
    arguments = parser.parse_args(argv)
    if arguments.action:
        return int(arguments.action(Folders()))
    if arguments.print:
        print(systemd_units.render(arguments.print), end="")
    elif arguments.system:
        print(systemd_units.install_system(arguments.system))
    else:
        print(systemd_units.install_user())
    return 0


def _start(folders: Folders) -> int:
    dial(folders).close()
    return _status(folders)


def _stop(folders: Folders) -> int:
    socket = dial_running(folders)
    if not socket:
        print("The daemon is not running.")
        return 0
    sessions = []
    with suppress(DeedboxError):  # a daemon that is stuck must still be stopped
        sessions = unary(socket, "/deedbox.v1.Runs/ListSessions", b"", 2).blobs(ListSessionsResponse.SESSIONS)
    autostart.stop(folders)
    for session in sessions:
        for process in Message(session).blobs(Session.PROCESSES):
            command = os.fsdecode(b" ".join(Message(process).blobs(Process.ARGV)))
            print("deedbox: ended", printable(command[:_MAX_COMMAND_CHARACTERS]), file=sys.stderr)
    print("The daemon has stopped.")
    return 0


def _status(folders: Folders) -> int:
    socket = dial_running(folders)
    if not socket:
        print("The daemon is not running.")
        return _EXIT_NOT_RUNNING
    status = unary(socket, "/deedbox.v1.Runs/Status", b"", timeout=30)
    version = printable(status.text(StatusResponse.VERSION))
    print("The daemon is running.")
    print("  version:    ", version if version == VERSION else f"{version} (this client is {VERSION})")
    print("  pid:        ", status.integer(StatusResponse.PID))
    print("  socket:     ", printable(folders.socket_link))
    print("  sessions:   ", status.integer(StatusResponse.SESSIONS))
    print("  active runs:", status.integer(StatusResponse.ACTIVE_RUNS))
    if remote := status.text(StatusResponse.REMOTE):
        print("  remote API: ", printable(remote))
    return 0
