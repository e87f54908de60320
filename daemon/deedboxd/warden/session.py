"""A session's warden: it owns the namespaces and the gateway, and starts and watches the runs.

It trusts the daemon's messages, and nothing of a run's. It ends when the daemon hangs up or dies. If it dies
itself, so does every process of the session, so no run is ever left unwatched.
"""

import logging
import os
import signal
import socket
import threading
import time
from contextlib import suppress
from typing import NoReturn

from msgspec.structs import replace

from deedboxd.errors import Refusal
from deedboxd.policy.authors import Authors
from deedboxd.policy.terms import Policy
from deedboxd.protocol import AS_BEFORE, Answer, Cancel, Launch, Link, Ready, Signal
from deedboxd.warden.prestart import Prestart
from deedboxd.warden.record.recorder import Actor
from deedboxd.warden.run import Shared, Supervisor
from deedboxd.warden.walls.calls import blocking
from deedboxd.warden.walls.calls.made import Made
from deedboxd.warden.walls.gateway.gateway import Gateway
from deedboxd.warden.walls.namespaces import Namespaces

_ENDING_SECONDS = 10


def serve(connection: socket.socket, scratch: str, last_words: int) -> None:
    # A thread that failed may leave a run unwatched, so the whole session ends.
    threading.excepthook = lambda failure: die(failure.exc_value, last_words)
    # The kernel sends it when somebody opens a file that the warden has a lease on. No run inherits this.
    signal.signal(signal.SIGIO, signal.SIG_IGN)
    link = Link(connection)
    runs: dict[str, Supervisor] = {}

    def find_actor(socket_inode: int) -> Actor | None:
        return next(filter(None, (run.holder_of(socket_inode) for run in list(runs.values()))), None)

    try:
        namespaces = Namespaces(scratch)
        gateway = Gateway(namespaces.inside, find_actor)
        shared = Shared(link, namespaces, Prestart(namespaces), gateway, Made(), Authors())
    except (OSError, Refusal) as error:
        link.send(Ready(os.getpid(), error=f"cannot set up a session: {error}"))
        return
    blocking.install()
    link.send(Ready(os.getpid(), namespaces.holder))

    policy, plan = None, AS_BEFORE
    while True:
        match link.receive():
            case Launch() as launch, stdio:
                policy = Policy(launch.terms) if launch.terms else policy
                plan = plan if launch.plan == AS_BEFORE else launch.plan
                assert policy and plan.mounts
                runs[launch.run] = Supervisor(replace(launch, plan=plan), stdio, policy, shared, runs.pop)
                runs[launch.run].start()
            case Signal(name, number), _ if run := runs.get(name):
                run.signal(number)
            case Cancel() as order, _ if run := runs.get(order.run):
                run.cancel(order)
            case Answer() as answer, _ if run := runs.get(answer.run):
                run.answer(answer)
            case None, _:
                break

    # Each run still reports its end, and closes its journal.
    namespaces.end()
    deadline = time.monotonic() + _ENDING_SECONDS
    for run in list(runs.values()):
        run.join(max(0, deadline - time.monotonic()))


def die(error: BaseException | None, last_words: int) -> NoReturn:
    """Ends the warden at once. The daemon's log gets the traceback, and the user its last line."""
    logging.error("a warden failed", exc_info=error)
    with suppress(OSError):
        os.write(last_words, f"{type(error).__name__}: {error}"[:500].encode(errors="replace"))
    os._exit(1)
