"""What the daemon and a warden say to each other, and the socket that carries it.

Both ends are Deedbox's own, and no run holds the socket, so messages are pickled.
"""

import pickle
import signal
import socket
import struct
import threading
from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from deedboxd.host.resources import Resources
from deedboxd.host.undo.store import JournalOrders
from deedboxd.policy.agent_rules import Verdict
from deedboxd.policy.deeds import Deed, Outcome
from deedboxd.policy.mount_plan import Plan
from deedboxd.policy.terms import Terms
from deedboxd.policy.tls_trust import Trust

# The command line that bubblewrap's own processes are given, by which the daemon knows them.
BUBBLEWRAP_TITLE = b"bwrap"
# Those by which a caller asks a command to end.
ENDING_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
AS_BEFORE = Plan(mounts=())
_LENGTH = struct.Struct("I")


class Throwaway(Struct, frozen=True):
    """What a view covers. Paths are absolute and free of symlinks."""

    # What runs may write. Those that are absent can be made, if their folder takes an overlay.
    writable: tuple[str, ...]
    # The folder behind the project's caches. Where it takes no overlay, they start empty.
    caches: str
    # Caches that are absent from home, and whose mount points runs may need.
    points: tuple[str, ...] = ()
    lists_changes: bool = False


class Difference(NamedTuple):
    """One way in which a throwaway view differs from the files that it covers."""

    # A folder's ends with a slash. It stands for all that was in it when removed, and is empty when added.
    path: str
    kind: Literal["added", "changed", "removed"]


class Launch(Struct, frozen=True, kw_only=True):
    """Starts a run. Its stdin, stdout and stderr come with it, and then its terminal if it has one."""

    run: str
    # None when they are those of the session's previous run.
    terms: Terms | None
    # Likewise AS_BEFORE, until the warden puts that run's in its place.
    plan: Plan
    verdict: Verdict
    bwrap: str
    argv: tuple[str, ...]
    # True when argv is Deedbox's own `bash -c`, which no rule judges.
    own_shell: bool
    cwd: str
    env: dict[str, str]
    caller_env: dict[str, str]
    trust: Trust | None
    umask: int
    timeout: float | None
    # True when nothing may outlive the command.
    alone: bool
    sockets: tuple[str, ...]
    # The commit that the session began at.
    commit: str
    caches: str
    # Where the warden keeps what is held, and what it knows of git's history.
    state: str
    return_file: str
    resources: Resources
    # The daemon's delegated cgroup, if it has one.
    cgroup: str
    # Makes the whole session a throwaway one, in which nobody is asked anything.
    throwaway: Throwaway | None
    # The folder in which the project's conversations meet. Empty if the run keeps its servers to itself.
    servers: str
    # None in a throwaway view, where no change reaches the host.
    journal: JournalOrders | None


class Signal(Struct):
    run: str
    number: int


class Cancel(Struct):
    """Kills the run. `limit` names the limit that it went past, if that is why."""

    run: str
    limit: str | None = None
    # Sends SIGTERM first.
    gently: bool = False


class Answer(Struct):
    run: str
    question: int
    allowed: bool
    note: str


class Ready(Struct):
    """The session is set up, or `error` says why it is not."""

    pid: int
    holder: int = 0
    error: str = ""


class Started(Struct):
    """The command itself is running, so what the run prints is no longer bubblewrap's."""

    run: str


class Deeds(Struct):
    run: str
    deeds: list[Deed]


class Journalled(Struct):
    """The run's journal may have grown. With `settles`, it is also time to look at what the run has left."""

    run: str
    settles: bool


class Question(Struct):
    run: str
    question: int
    deed: Deed
    # Of an exec, the folder that it starts in.
    folder: str = ""


class Withdrawn(Struct):
    """The process that waited for an answer no longer does."""

    run: str
    question: int


class Exited(Struct):
    run: str
    outcome: Outcome
    # Set when the command never ran, or could not be watched to its end.
    error: str = ""
    returned_file: bytes = b""
    changes: list[Difference] = []
    # True when the error is that no sandbox came about, for which the machine may be to blame.
    no_sandbox: bool = False
    # Lines for the user.
    notices: list[str] = []


class Released(Struct):
    """The run's last process is gone."""

    run: str
    # The limit that ended them, if one did.
    limit: str | None = None


class Link:
    """One end of the socket. Any thread may send; one receives."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._sending = threading.Lock()

    def send(self, message: Struct, descriptors: Sequence[int] = ()) -> None:
        """Does nothing once the other end is gone, which the receiving thread learns of."""
        body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        frame = _LENGTH.pack(len(body)) + body
        with self._sending:
            try:
                sent = socket.send_fds(self._socket, [frame], descriptors) if descriptors else 0
                self._socket.sendall(frame[sent:])
            except OSError:
                self.hang_up()

    def receive(self) -> tuple[object, list[int]]:
        """The next message and its descriptors. The message is None at the end."""
        flags = socket.MSG_WAITALL | socket.MSG_CMSG_CLOEXEC
        try:
            header, extras, _, _ = self._socket.recvmsg(_LENGTH.size, socket.CMSG_SPACE(16), flags)
            descriptors = [number for *_, data in extras for (number,) in struct.iter_unpack("i", data)]
            if len(header) < _LENGTH.size:
                return None, []
            (size,) = _LENGTH.unpack(header)
            body = bytearray()
            while len(body) < size and (part := self._socket.recv(size - len(body))):
                body += part
        except OSError:
            return None, []
        return (pickle.loads(body) if len(body) == size else None), descriptors

    def fileno(self) -> int:
        return self._socket.fileno()

    def hang_up(self) -> None:
        """Tells the other end to finish. What it still has to say can be received."""
        try:
            self._socket.shutdown(socket.SHUT_WR)
        except OSError:
            return

    def close(self) -> None:
        with self._sending:
            self._socket.close()
