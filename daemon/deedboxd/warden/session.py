"""A session's warden: it owns the namespaces and the gateway, and starts and watches the runs.

It ends when the daemon hangs up or dies. If it dies itself, so does every process of the session.
"""

import logging
import os
import resource
import socket
import threading
import time

from deedboxd.errors import Refusal
from deedboxd.policy.terms import Policy
from deedboxd.protocol import Answer, Cancel, Launch, Link, Ready, Signal
from deedboxd.warden.prestart import Standby
from deedboxd.warden.run import Run, Shared
from deedboxd.warden.walls.calls.actor import Actor
from deedboxd.warden.walls.calls.made import Made
from deedboxd.warden.walls.gateway.gateway import Gateway
from deedboxd.warden.walls.namespaces import Namespaces

_ENDING_SECONDS = 10


def serve(connection: socket.socket, scratch: str) -> None:
    threading.excepthook = _die
    link = Link(connection)
    runs: dict[str, Run] = {}

    def find_actor(socket_inode: int) -> Actor | None:
        return next(filter(None, (run.holder_of(socket_inode) for run in list(runs.values()))), None)

    open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (open_files[1], open_files[1]))
    try:
        namespaces = Namespaces(scratch)
        gateway = Gateway(namespaces.inside, find_actor)
        shared = Shared(link, namespaces, Standby(namespaces), gateway, Made(), open_files)
    except (OSError, Refusal) as error:
        link.send(Ready(os.getpid(), error=f"cannot set up a session: {error}"))
        return
    link.send(Ready(os.getpid(), namespaces.holder))

    policy = None
    while True:
        match link.receive():
            case Launch() as launch, stdio:
                policy = Policy(launch.terms) if launch.terms else policy
                assert policy
                runs[launch.run] = Run(launch, stdio, policy, shared, runs.pop)
                runs[launch.run].start()
            case Signal(name, number), _ if run := runs.get(name):
                run.signal(number)
            case Cancel(name, limit), _ if run := runs.get(name):
                run.cancel(limit)
            case Answer() as answer, _ if run := runs.get(answer.run):
                run.answer(answer)
            case None, _:
                break

    # Each run still sweeps up after its last process.
    namespaces.end()
    deadline = time.monotonic() + _ENDING_SECONDS
    for run in list(runs.values()):
        run.join(max(0, deadline - time.monotonic()))


def _die(failure: threading.ExceptHookArgs) -> None:
    """A thread that failed may leave a run unwatched, so the whole session ends."""
    logging.error("a warden's thread failed", exc_info=failure.exc_value)
    os._exit(1)
