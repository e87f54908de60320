"""One bubblewrap, from its start until it is held at the exec of its command.

A thread of its own joins the namespaces, takes on the filter, starts bubblewrap and waits for it. Calls are
let through unjudged only while Deedbox's own programs run. The command's exec is held, and goes on only if
bubblewrap has really given it a user and a mount namespace of its own.
"""

import os
import resource
import signal
import threading
from collections.abc import Sequence

from msgspec import Struct

from deedbox.api import EXIT_FAILED, RUN_VARIABLE
from deedboxd.errors import Refusal
from deedboxd.host import kernel
from deedboxd.protocol import BUBBLEWRAP_TITLE
from deedboxd.warden.walls import bubblewrap
from deedboxd.warden.walls.calls import seccomp
from deedboxd.warden.walls.calls.listener import Call, Listener
from deedboxd.warden.walls.calls.view import View
from deedboxd.warden.walls.namespaces import Namespaces
from deedboxd.warden.walls.roots import Layout, Roots


class Shape(Struct, frozen=True):
    """All that makes a sandbox, but for its command, its streams and the run's id."""

    bwrap: str
    layout: Layout
    cwd: str
    env: tuple[tuple[str, str], ...]
    umask: int
    watch_reads: bool


class Sandbox:
    def __init__(
        self,
        shape: Shape,
        run: str,
        argv: Sequence[str],
        stdio: list[int],
        namespaces: Namespaces,
        roots: Roots,
    ) -> None:
        """Takes over the descriptors in `stdio`."""
        self.shape = shape
        # Readable once `waited` is set.
        self.ended = os.eventfd(0)
        self.waited: tuple[int, resource.struct_rusage | None] | None = None
        self.error = ""
        # Which of the session's roots it was made from.
        self.root = 0
        # Bubblewrap's process outside the sandbox.
        self.monitor = 0
        # The command's first exec, which has not been answered, and what its process sees.
        self.held: Call | None = None
        self.view: View | None = None
        self._listener: Listener | None = None
        # With a terminal, the first exec is that of its leader, which then starts bubblewrap.
        self._awaits_leader = len(stdio) > 3
        self._filtered = threading.Event()
        self._thread = threading.Thread(
            target=self._spawn, args=[run, argv, stdio, namespaces, roots], daemon=True
        )
        self._thread.start()

    def listener(self) -> Listener | None:
        """Waits for the filter. None if it never came to that."""
        self._filtered.wait()
        return self._listener

    def set_up(self, listener: Listener, call: Call) -> None:
        """Bubblewrap's own calls are no deeds. Its first exec starts it, and the next is the command's."""
        if call.name not in ("execve", "execveat"):
            listener.proceed(call)
        elif self._awaits_leader:
            self._awaits_leader = False
            listener.proceed(call)
        elif not self.monitor:
            self.monitor = call.pid
            listener.proceed(call)
        else:
            for kind in ("mnt", "user"):
                if len({os.readlink(f"/proc/{pid}/ns/{kind}") for pid in (call.pid, self.monitor)}) == 1:
                    raise Refusal(f"{self.shape.bwrap} made no sandbox, so it is not a usable bubblewrap")
            self.view = View(call.pid)
            kernel.retitle(self.monitor, BUBBLEWRAP_TITLE)
            parent = int(kernel.stat_fields(self.monitor)[4])
            if parent != os.getpid():
                kernel.retitle(parent, b"deedbox")
            self.held = call

    def close(self) -> None:
        """Without its listener every watched call fails, so a command that is still held never starts."""
        for part in (self.listener(), self.view):
            if part:
                part.close()
        self._thread.join()
        os.close(self.ended)

    def _spawn(
        self, run: str, argv: Sequence[str], stdio: list[int], namespaces: Namespaces, roots: Roots
    ) -> None:
        shape = self.shape
        try:
            try:
                self.root = roots.enter(shape.layout)
                os.umask(shape.umask)
                kernel.setns(namespaces.net)
                kernel.setns(namespaces.pid)
                env = {**dict(shape.env), RUN_VARIABLE: run}
                words = bubblewrap.options(namespaces.scratch, shape.cwd, env, len(stdio) > 3)
                # From here on, this thread's own calls are trapped too. See bubblewrap.py.
                self._listener = Listener(seccomp.install(seccomp.program(shape.watch_reads)))
                self._filtered.set()
                child = bubblewrap.spawn(shape.bwrap, words, argv, stdio, namespaces.lifeline)
            finally:
                close_all(stdio)
            self.waited = _wait(child)
        except (OSError, Refusal) as error:
            self.error = f"cannot start the sandbox: {error}"
            self.waited = (EXIT_FAILED, None)
        os.eventfd_write(self.ended, 1)
        self._filtered.set()


def _wait(child: int) -> tuple[int, resource.struct_rusage]:
    """A run can stop its own monitor, which would then never report the end, not even after a time-out."""
    while True:
        _, status, usage = os.wait4(child, os.WUNTRACED)
        if not os.WIFSTOPPED(status):
            code = os.waitstatus_to_exitcode(status)
            return (code if code >= 0 else 128 - code), usage
        os.kill(child, signal.SIGCONT)


def close_all(descriptors: list[int]) -> None:
    while descriptors:
        os.close(descriptors.pop())
