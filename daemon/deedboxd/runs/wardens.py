"""Gets wardens from the zygote, and keeps one ready so that a new session does not wait for set-up."""

import os
import select
import socket
import subprocess
import sys
import threading
from contextlib import suppress

from deedboxd.errors import Refusal
from deedboxd.host import cgroups
from deedboxd.host.diagnosis import explain_failure
from deedboxd.host.kernel import closed_after
from deedboxd.protocol import Link, Ready

_LAST_WORDS_MS = 2000


class WardenLink(Link):
    """The daemon's end of a warden's socket, and of the pipe that says why the warden died."""

    def __init__(self, connection: socket.socket, last_words: int) -> None:
        super().__init__(connection)
        self._last_words = open(last_words, "rb", buffering=0)  # noqa: SIM115 (it lives as long as the link)

    def cause_of_death(self) -> str:
        """Ask once the warden has hung up unbidden."""
        poll = select.poll()
        poll.register(self._last_words, select.POLLIN)
        words = self._last_words.read(select.PIPE_BUF) if poll.poll(_LAST_WORDS_MS) else b""
        return (
            words.decode(errors="replace")
            or "the process that starts wardens failed; the daemon's log says why"
        )

    def close(self) -> None:
        super().close()
        self._last_words.close()


class Wardens:
    def __init__(self, runtime: str) -> None:
        # Empty on the host. Each warden mounts its session's files on it.
        self.scratch = os.path.realpath(runtime) + "/session"
        self.cgroup = cgroups.claim()
        # Held only to ask for a warden, and never while one is being set up.
        self._lock = threading.Lock()
        self._zygote: subprocess.Popen[bytes] | None = None
        self._requests: socket.socket | None = None
        self._spare: WardenLink | None = None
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

    def take(self) -> tuple[WardenLink, Ready]:
        """A warden whose session is set up. Raises Refusal with the cause if none can be had."""
        error = ""
        # The spare may have died, or failed for a reason that the user has since mended.
        for _ in range(2):
            with self._lock:
                link, self._spare = self._spare or self._fork(), None
            ready, _descriptors = link.receive()
            if not isinstance(ready, Ready):
                error = f"a session's warden died while it was being set up: {link.cause_of_death()}"
            elif ready.error or not os.path.exists(f"/proc/{ready.holder}/ns/net"):
                error = ready.error or "a session's first process ended as soon as it began"
            else:
                return link, ready
            link.close()
        raise Refusal(explain_failure(error))

    def _fork(self) -> WardenLink:
        os.makedirs(self.scratch, exist_ok=True)
        if not self._requests or not self._zygote or self._zygote.poll() is not None:
            self._requests = self._start_zygote()
        ours, theirs = socket.socketpair()
        last_words, their_words = os.pipe()
        # A broken connection reads as a warden that died.
        with closed_after(their_words), theirs, suppress(ConnectionError):
            message = b"N" if self._online else b"."
            socket.send_fds(self._requests, [message], [theirs.fileno(), their_words])
        return WardenLink(ours, last_words)

    def _start_zygote(self) -> socket.socket:
        requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        command = [sys.executable, "-P", "-m", "deedboxd.warden.zygote", self.scratch]
        # To shrink a thread's own arena, glibc's free() opens a file in /proc. On a thread that has a run's
        # filter, that would be a trapped call with the GIL held.
        env = os.environ | {"MALLOC_ARENA_MAX": "1"}
        with theirs:
            self._zygote = subprocess.Popen(command, stdin=theirs.fileno(), env=env, start_new_session=True)
        return requests

    def close(self) -> None:
        with self._lock:
            if self._spare:
                self._spare.close()
            if self._zygote and self._requests:
                self._requests.close()
                self._zygote.wait()
