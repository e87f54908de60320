"""Makes a session's servers reachable while they listen: on the host's loopback, and for its neighbours.

Neighbours are the other conversations of the same project. They meet in a folder that no run can see,
where a Unix socket, named for the port, leads to each server. So they never touch a port of the host.

Trusts: the kernel's list of listening sockets, and the folder that the daemon names.
Guarantees: on the host it listens on loopback alone. It offers a port only if `network.publish` lists it,
or if it is unprivileged and every live run of the session shares its servers. A busy port stops nothing.
"""

import errno
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from deedboxd.host.sock_diag import loopback_listeners
from deedboxd.policy.profile import Network
from deedboxd.warden.network.loopback import Inside, listen_on_loopback, own_listeners

if TYPE_CHECKING:
    from deedboxd.warden.network.ports import Ports

MAX_SHARED = 64
_FIRST_UNPRIVILEGED = 1024
_LOOK_SECONDS = 0.05


class Servers:
    """`ports` starts the gateway's event loop, which carries the connections. Any thread may call this."""

    def __init__(self, inside: Inside, ports: Callable[[], "Ports"]) -> None:
        self._inside, self._ports = inside, ports
        self._lock = threading.Lock()
        self._folder: int | None = None
        # Whether each live run shares its servers, and the `publish` list of the latest.
        self._shares: dict[str, bool] = {}
        self._listed: set[int] = set()
        self._on_host: dict[int, list[socket.socket]] = {}
        self._for_neighbours: dict[int, socket.socket] = {}
        # What to say of each port, and what was said.
        self._lines: dict[int, str] = {}
        self._told: set[str] = set()
        self._wanted = threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="servers", daemon=True)

    def begin(self, run: str, network: Network, folder: str) -> None:
        """`folder` is where neighbours meet, or empty if the run keeps its servers to itself."""
        with self._lock:
            self._shares[run] = bool(folder)
            self._listed = {int(entry.value) for entry in network.publish}
            if folder and self._folder is None:
                os.makedirs(folder, 0o700, exist_ok=True)
                self._folder = os.open(folder, os.O_PATH | os.O_DIRECTORY)
            if folder or self._listed:
                self._wanted.set()
                if not self._watcher.ident:
                    self._watcher.start()

    def end(self, run: str) -> None:
        with self._lock:
            self._shares.pop(run, None)
            self._update()

    def untold_lines(self) -> list[str]:
        """Brings the ports up to date, and returns a line for each that the user has not heard of."""
        with self._lock:
            self._update()
            untold = [line for line in self._lines.values() if line not in self._told]
            self._told = set(self._lines.values())
            return untold

    def holds(self, port: int) -> bool:
        """Whether it is this session that listens on that port of the host."""
        return port in self._on_host

    def reach_neighbour(self, run: str, port: int) -> socket.socket | None:
        """A connection to a neighbour's server, unless the session has one of its own on that port."""
        if not self._shares.get(run) or not os.path.exists(self._path(port)):
            return None
        with self._lock:
            if port in self._for_neighbours or port in self._listening():
                return None
        return _connect(self._path(port))

    def _watch(self) -> None:
        while self._wanted.wait():
            time.sleep(_LOOK_SECONDS)
            with self._lock:
                self._update()
                if not self._shares:
                    self._wanted.clear()

    def _listening(self) -> set[int]:
        if not self._wanted.is_set() or not self._shares:
            return set()
        try:
            found = self._inside(loopback_listeners)
        except OSError:  # descriptors are short, or the kernel lacks inet_diag: nothing is offered
            return set()
        return {port for inode, port in found.items() if inode not in own_listeners}

    def _update(self) -> None:
        listening, shared = self._listening(), set()
        if all(self._shares.values()):
            shared = set(sorted(port for port in listening if port >= _FIRST_UNPRIVILEGED)[:MAX_SHARED])
        public = shared | (listening & self._listed)
        for port in self._on_host.keys() - public:
            self._ports().close(self._on_host[port])
            del self._on_host[port]  # only now, or `holds` would take the listener for another program's
        for port in self._for_neighbours.keys() - shared:
            with suppress(FileNotFoundError):
                os.unlink(self._path(port))
            self._ports().close([self._for_neighbours.pop(port)])
        self._lines = {port: line for port, line in self._lines.items() if port in public}
        for port in sorted(public - self._on_host.keys()):
            self._offer_to_host(port)
        for port in shared - self._for_neighbours.keys():
            self._offer_to_neighbours(port)

    def _offer_to_host(self, port: int) -> None:
        try:
            self._on_host[port] = listen_on_loopback(port)
        except OSError as error:
            self._lines[port] = f"the server on port {port} cannot be opened from the host: {error.strerror}"
            return
        self._ports().bring_in(port, self._on_host[port])
        self._lines[port] = f"the server on port {port} can be opened from the host, at localhost:{port}"
        if port in self._listed:  # the profile says so already
            del self._lines[port]

    def _offer_to_neighbours(self, port: int) -> None:
        """The first session to serve a port keeps it. A socket that refuses is a dead session's."""
        path = self._path(port)
        try:
            if os.path.exists(path) and not _is_bound(path):
                os.unlink(path)
            listener = socket.create_server(path, family=socket.AF_UNIX, backlog=socket.SOMAXCONN)
        except OSError:
            return
        listener.setblocking(False)
        self._for_neighbours[port] = listener
        self._ports().bring_in(port, [listener])

    def _path(self, port: int) -> str:
        return f"/proc/self/fd/{self._folder}/{port}"


def _connect(path: str) -> socket.socket | None:
    sock = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    if sock.connect_ex(path) == 0:
        return sock
    sock.close()
    return None


def _is_bound(path: str) -> bool:
    """It asks with the wrong kind of socket, so that the server behind it sees no visitor."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        return probe.connect_ex(path) != errno.ECONNREFUSED
