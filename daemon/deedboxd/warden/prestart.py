"""Starts a session's next sandbox ahead of time, in the shape of its last.

Bubblewrap is held at its exec of `bash -c`, with blanks for the text. A run of the same shape has its
text, id and streams put in, and goes on from there exactly as one that started bubblewrap itself.

The session's jobs can signal the waiting process, so nothing about it is taken on trust: unless it still
waits, in the same folder and under the same mounts as a new one would have, it is discarded.
"""

import os
import select
import signal
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from deedbox.api import RUN_VARIABLE
from deedboxd.errors import Refusal
from deedboxd.host import kernel
from deedboxd.protocol import BUBBLEWRAP_TITLE
from deedboxd.warden.walls.calls.listener import Call, Listener
from deedboxd.warden.walls.calls.memory import Memory
from deedboxd.warden.walls.namespaces import Namespaces
from deedboxd.warden.walls.roots import Roots
from deedboxd.warden.walls.sandbox import Sandbox, Shape

# A longer text starts its own sandbox.
MAX_TEXT_BYTES = 16 * 1024
_MAX_ID_BYTES = 64
_PATIENCE_MS = 1000
# The last run's result takes about this long to reach its caller, and needs the processors meanwhile.
_DELIVERY_SECONDS = 0.002


class _Ready(NamedTuple):
    sandbox: Sandbox
    listener: Listener
    held: Call
    shell: str
    # Where the held process keeps its three arguments, and then the run's id.
    places: list[int]


class Prestart:
    def __init__(self, namespaces: Namespaces) -> None:
        self._namespaces = namespaces
        self.roots = Roots(namespaces.scratch)
        self._lock = threading.Lock()
        self._ready: _Ready | None = None
        # Whether the last run had to wait for its sandbox, as runs that follow without a pause do.
        self._was_awaited = False
        host_mounts = os.open("/proc/self/mountinfo", os.O_RDONLY)
        threading.Thread(target=self._follow_host, args=[host_mounts], daemon=True).start()

    def take(self, shape: Shape, run: str, argv: Sequence[str], stdio: Sequence[int]) -> Sandbox | None:
        """The waiting sandbox, made over to this run of `bash -c`, if it is what a new one would be."""
        self._was_awaited = self._lock.locked()
        with self._lock:
            ready, self._ready = self._ready, None
        if not ready:
            return None
        words = [os.fsencode(word) for word in (*argv, run)]
        with suppress(OSError):
            if len(words[2]) <= MAX_TEXT_BYTES and self._fits(ready, shape, argv[0]):
                for place, word in zip(ready.places, words, strict=True):
                    kernel.write_memory(ready.held.pid, place, word + b"\0")
                for number, descriptor in enumerate(stdio):
                    ready.listener.give_descriptor(ready.held, descriptor, number)
                os.kill(ready.held.pid, signal.SIGCONT)  # a job of the session may have stopped it
                return ready.sandbox
        _discard(ready.sandbox)
        return None

    def prepare(self, shape: Shape, shell: str) -> None:
        """Returns at once. A failure is left for the next run to meet, and to report."""
        if not self._ready and self._lock.acquire(blocking=False):
            threading.Thread(target=self._prepare, args=[shape, shell], daemon=True).start()

    def _fits(self, ready: _Ready, shape: Shape, shell: str) -> bool:
        sandbox = ready.sandbox
        return (
            (sandbox.shape, ready.shell) == (shape, shell)
            and self.roots.is_current(sandbox.root)
            and not sandbox.waited
            and ready.listener.is_waiting(ready.held.id)
            # Its folder may have been renamed, or deleted and made again.
            and os.readlink(f"/proc/{ready.held.pid}/cwd") == shape.cwd
        )

    def _prepare(self, shape: Shape, shell: str) -> None:
        try:
            if not self._was_awaited:
                time.sleep(_DELIVERY_SECONDS)
            with suppress(OSError):
                self._ready = self._ready or self._start(shape, shell)
        finally:
            self._lock.release()

    def _start(self, shape: Shape, shell: str) -> _Ready | None:
        argv = (shell, "-c", " " * MAX_TEXT_BYTES)
        nowhere = [os.open(os.devnull, os.O_RDWR) for _ in range(3)]
        sandbox = Sandbox(shape, " " * _MAX_ID_BYTES, argv, nowhere, self._namespaces, self.roots)
        with suppress(OSError, Refusal):
            if (listener := sandbox.listener()) and (held := _hold(sandbox, listener)):
                places = _find_places(held)
                kernel.retitle(held.pid, BUBBLEWRAP_TITLE)
                return _Ready(sandbox, listener, held, shell, places)
        _discard(sandbox)
        return None

    def _follow_host(self, mountinfo: int) -> None:
        """What is kept would hold on to a disk that the host has unmounted."""
        poll = select.poll()
        poll.register(mountinfo, select.POLLPRI)
        while poll.poll():
            with self._lock:
                if self._ready:
                    _discard(self._ready.sandbox)
                self._ready = None
                self.roots.drop()


def _hold(sandbox: Sandbox, listener: Listener) -> Call | None:
    """Answers bubblewrap's calls up to the exec of the command, which is returned unanswered."""
    poll = select.poll()
    poll.register(listener.descriptor, select.POLLIN)
    while not sandbox.held and poll.poll(_PATIENCE_MS) == [(listener.descriptor, select.POLLIN)]:
        if call := listener.receive():
            sandbox.set_up(listener, call)
    return sandbox.held


def _find_places(held: Call) -> list[int]:
    """The addresses of the held exec's three arguments, and of the run's id in its environment."""
    memory, prefix = Memory(), RUN_VARIABLE.encode() + b"="
    argv, env = (list(memory.pointers(held.pid, address)) for address in held.args[1:3])
    ids = [place + len(prefix) for place in env if memory.string(held.pid, place, 1 << 18).startswith(prefix)]
    if held.name != "execve" or (len(argv), len(ids)) != (3, 1):
        raise Refusal("this bubblewrap does not start its command in the usual way")
    return argv + ids


def _discard(sandbox: Sandbox) -> None:
    threading.Thread(target=sandbox.close, daemon=True).start()
