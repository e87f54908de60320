"""Gets wardens from the zygote, and keeps one ready so that a new session does not wait for set-up."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress

from deedboxd.errors import Refusal
from deedboxd.host import cgroups
from deedboxd.host.diagnosis import explain_failure
from deedboxd.protocol import Link, Ready


class Wardens:
    def __init__(self, runtime: str) -> None:
        # Empty on the host. Each warden mounts its session's files on it.
        self.scratch = os.path.realpath(runtime) + "/session"
        self.cgroup = cgroups.claim()
        self._lock = threading.Lock()
        self._zygote: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._spare: Link | None = None
        self._online = False
        self.prepare()

    def prepare(self) -> None:
        """Starts a spare warden if there is none. Taking it reports any failure."""
        with self._lock, suppress(OSError):
            self._spare = self._spare or self._fork()

    def go_online(self) -> None:
        """From now on, wardens share one copy of the gateway's libraries. The spare has none."""
        with self._lock:
            if self._spare and not self._online:
                self._spare.close()
                self._spare = None
            self._online = True

    def take(self) -> tuple[Link, Ready]:
        ready: object = None
        # The spare may have died, or failed for a reason that the user has since mended.
        for _ in range(2):
            with self._lock:
                link, self._spare = self._spare or self._fork(), None
            ready, _descriptors = link.receive()
            if (
                isinstance(ready, Ready)
                and not ready.error
                and os.path.exists(f"/proc/{ready.holder}/ns/net")
            ):
                return link, ready
            link.close()
        error = ready.error if isinstance(ready, Ready) else ""
        raise Refusal(explain_failure(error or "a session's warden died while it was being set up"))

    def _fork(self) -> Link:
        os.makedirs(self.scratch, exist_ok=True)
        if not self._zygote or self._zygote[0].poll() is not None:
            requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                command = [sys.executable, "-P", "-m", "deedboxd.warden.zygote", self.scratch]
                self._zygote = (
                    subprocess.Popen(command, stdin=theirs.fileno(), start_new_session=True),
                    requests,
                )
        ours, theirs = socket.socketpair()
        with theirs, suppress(ConnectionError):  # which reads as a warden that died
            socket.send_fds(self._zygote[1], [b"N" if self._online else b"."], [theirs.fileno()])
        return Link(ours)

    def close(self) -> None:
        with self._lock:
            if self._spare:
                self._spare.close()
            if self._zygote:
                self._zygote[1].close()
                self._zygote[0].wait()
