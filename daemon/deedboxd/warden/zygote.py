"""Forks wardens for the daemon. It has one thread and never imports grpc, which makes forking safe."""

import gc
import logging
import os
import signal
import socket
import sys
from contextlib import suppress

from deedboxd.errors import Refusal
from deedboxd.warden import session
from deedboxd.warden.walls.calls import seccomp
from deedboxd.warden.walls.gateway import gateway


def main(scratch: str) -> None:
    """Each message on stdin carries the socket of a new warden."""
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.umask(0o022)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with suppress(Refusal):  # each warden then reports it
        seccomp.program(True)
        seccomp.program(False)
    gc.freeze()  # or collecting would copy the pages that wardens share
    while descriptors := (request := socket.recv_fds(requests, 1, 1))[1]:
        if request[0] == b"N":
            gateway.preload()
        os.set_inheritable(descriptors[0], False)
        if not os.fork():
            try:
                requests.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                session.serve(socket.socket(fileno=descriptors[0]), scratch)
            except Exception:
                logging.exception("a warden failed")
            finally:
                os._exit(0)
        os.close(descriptors[0])


if __name__ == "__main__":
    main(sys.argv[1])
