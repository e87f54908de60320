"""Hands each of a run's calls to the code that decides it.

| Call | Decided in | Kind |
|---|---|---|
| Any change to a file, and bind | `walls/files` | Wall: the warden makes the call |
| connect | `walls/connects.py` | Wall: the warden makes the call |
| An open for reading | `tripwires/reads.py` | Tripwire, with mounts behind it |
| An exec | `tripwires/execs.py` | Tripwire |

It guarantees that a call which cannot be read or decided fails. If the project has moved, it leaves the call
unanswered and raises ProjectMoved.
"""

import errno
import os
from collections.abc import Callable
from contextlib import suppress

from deedboxd.errors import Refusal
from deedboxd.host import procfs
from deedboxd.host.kernel import AT_FDCWD
from deedboxd.policy.deeds import Judgement
from deedboxd.policy.file_entries import OWN
from deedboxd.warden.record.recorder import Actor
from deedboxd.warden.tripwires.execs import Execs
from deedboxd.warden.tripwires.locks import Locks
from deedboxd.warden.tripwires.ordinary_work import OrdinaryWork
from deedboxd.warden.tripwires.reads import Reads
from deedboxd.warden.walls.calls.call_context import CallContext
from deedboxd.warden.walls.calls.listener import Call
from deedboxd.warden.walls.calls.seccomp import ON_DRAFTS, REFUSED
from deedboxd.warden.walls.connects import Connects
from deedboxd.warden.walls.files import requests
from deedboxd.warden.walls.files.change import Journal
from deedboxd.warden.walls.files.wall import FileWall

_CHANGING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_WHY_REFUSED = {
    "ioctl": "typing into a terminal is refused",
    "clone": "nested user namespaces are refused",
    "unshare": "nested user namespaces are refused",
    "socket": "Unix datagram sockets are refused",
    "socketpair": "Unix datagram sockets are refused",
}


class Dispatcher:
    def __init__(
        self, context: CallContext, journal: Journal, ordinary: OrdinaryWork, execs: Execs, connects: Connects
    ) -> None:
        self._context, self.execs = context, execs
        self.files = FileWall(context, journal, ordinary, Locks(context))
        self.reads = Reads(context, self.files, ordinary)
        self._handlers: dict[str, Callable[[Call], None]] = {
            **dict.fromkeys(REFUSED, self._refuse),
            **dict.fromkeys(ON_DRAFTS, self._on_draft),
            # It keeps its flags in memory, where a read can turn into a write. Only bubblewrap may use it.
            "openat2": lambda call: context.listener.finish(call, errno.ENOSYS),
            "execve": execs.handle,
            "execveat": execs.handle,
            "connect": connects.handle,
        }

    def handle(self, call: Call) -> None:
        name, args = call.name, call.args
        if self.files.drafts.open:
            self._context.place.require_unmoved()
            self.files.deliver_drafts()
        try:
            # An open's flags are in a register, so a read cannot turn into a write after this.
            if name == "openat" and not args[2] & _CHANGING:
                self.reads.open(call, args[0], args[1], args[2])
            elif name == "open" and not args[1] & _CHANGING:
                self.reads.open(call, AT_FDCWD, args[0], args[1])
            elif name in requests.CALLS:
                self.files.handle(call)
            else:
                self._context.place.require_unmoved()
                self._handlers[name](call)
        except (OSError, Refusal) as error:
            self.files.fail(call, error)

    def _on_draft(self, call: Call) -> None:
        if not self.reads.masked.answers_status(call):
            self.files.drafts.examined(call, self._context.lineage.of(call.pid).pid)

    def _refuse(self, call: Call) -> None:
        context = self._context
        judgement = Judgement("deny", _WHY_REFUSED.get(call.name, "this system call is refused"), OWN)
        context.conclude(
            call, context.lineage.of(call.pid), "syscall", call.name, judgement, REFUSED[call.name]
        )

    def holder_of(self, socket_inode: int) -> Actor | None:
        """The process of this run that has the socket open."""
        context, wanted = self._context, f"socket:[{socket_inode}]"
        for pid in sorted(procfs.host_pids(), reverse=True):
            with suppress(OSError):
                if os.stat(f"/proc/{pid}/ns/mnt").st_ino != context.view.identity:
                    continue
                for number in os.listdir(f"/proc/{pid}/fd"):
                    with suppress(OSError):
                        if os.readlink(f"/proc/{pid}/fd/{number}") == wanted:
                            return Actor(context.recorder, context.lineage.of(pid))
        return None
