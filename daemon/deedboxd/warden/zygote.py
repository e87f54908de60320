"""Forks wardens for the daemon. It has one thread and never imports grpc, which makes forking safe.

It trusts the daemon, which alone can write to its stdin. It never sees a profile or a credential, so a new
warden starts without any. Each warden has a pipe for its last words: why it died, if it did not simply end.
"""

import gc
import os
import select
import signal
import socket
import sys
from contextlib import suppress
from typing import NamedTuple, NoReturn

from deedboxd.errors import Refusal
from deedboxd.host import kernel
from deedboxd.warden import session
from deedboxd.warden.walls.calls import seccomp
from deedboxd.warden.walls.gateway import gateway
from deedboxd.warden.walls.namespaces import close_others


class _Child(NamedTuple):
    pid: int
    last_words: int


def main(scratch: str) -> None:
    """Each message on stdin carries the socket of a new warden, and the pipe for its last words."""
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.umask(0o022)
    with suppress(Refusal):  # each warden then reports it
        seccomp.program(True)
        seccomp.program(False)
    gc.freeze()  # or collecting would copy the pages that wardens share
    by_pidfd: dict[int, _Child] = {}
    poll = select.poll()
    poll.register(requests, select.POLLIN)
    while True:
        ready, _ = poll.poll()[0]
        if ready in by_pidfd:
            poll.unregister(ready)
            os.close(ready)
            _reap(by_pidfd.pop(ready))
            continue
        message, descriptors, _, _ = socket.recv_fds(requests, 1, 2)
        if not descriptors:
            return
        if message == b"N":  # the daemon's sessions have begun to use the network
            gateway.preload()
        link, last_words = descriptors
        pid = os.fork()
        if not pid:
            _become_warden(link, last_words, scratch)
        os.close(link)
        pidfd = kernel.pidfd_open(pid)
        by_pidfd[pidfd] = _Child(pid, last_words)
        poll.register(pidfd, select.POLLIN)


def _become_warden(link: int, last_words: int, scratch: str) -> NoReturn:
    try:
        close_others(0, 1, 2, link, last_words)
        os.set_inheritable(link, False)
        os.set_inheritable(last_words, False)
        session.serve(socket.socket(fileno=link), scratch, last_words)
    except BaseException as error:
        session.die(error, last_words)
    finally:
        os._exit(0)


def _reap(child: _Child) -> None:
    """Speaks for a warden that a signal has killed."""
    _, status = os.waitpid(child.pid, 0)
    if os.WIFSIGNALED(status):
        number = os.WTERMSIG(status)
        with suppress(BrokenPipeError):
            os.write(child.last_words, f"it got signal {number}, {signal.strsignal(number)}".encode())
    os.close(child.last_words)


if __name__ == "__main__":
    main(sys.argv[1])
