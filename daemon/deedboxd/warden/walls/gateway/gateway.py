"""Takes each connect() to an IP address. It is the only way out of a session's network namespace.

`walls.connects` hands over every such call. One that stays inside is settled here. The first that needs
more, or the first DNS query, starts `Connections`, so a session that stays off the network never starts it.

Trusts: that the address is the warden's own copy, and that the actor names the caller's true run.
Guarantees: UDP never leaves, and a run that is unknown has no network. A connect to loopback stays in the
session unless the profile opens that port of the host, or a neighbour serves it (`network.servers`).
Every other one is judged by `Connections.connect`.
"""

import errno
import gc
import importlib
import os
import select
import socket
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from deedboxd.host.sock_diag import is_listening
from deedboxd.policy.deeds import ALLOW, Judgement
from deedboxd.policy.endpoints import Address, host_port, is_loopback, parse_host
from deedboxd.policy.network import NetworkPolicy
from deedboxd.policy.tls_trust import Trust
from deedboxd.warden.network.etc_files import lookup_files
from deedboxd.warden.network.loopback import OWN_ADDRESS, RESOLVER, Inside
from deedboxd.warden.network.servers import Servers
from deedboxd.warden.record.recorder import Actor
from deedboxd.warden.walls.gateway import credentials
from deedboxd.warden.walls.gateway.flow import Answer, Flow, RunNetwork
from deedboxd.warden.walls.gateway.namespace import bring_up

if TYPE_CHECKING:
    from deedboxd.warden.walls.gateway.connections import Connections

_TCP_CLOSE = 7
_NEIGHBOURS = Judgement("allow", note="a server in another conversation of this project")
_PROXY_VARIABLES = ("http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY")


@cache
def preload() -> None:
    """For the process that forks wardens, so that they share one copy of the gateway's libraries."""
    for name in ("connections", "routes", "inspector"):
        importlib.import_module(f"deedboxd.warden.walls.gateway.{name}")
    gc.freeze()


class Gateway:
    """One for each session. `find_actor` gives the process that holds the socket with a given inode."""

    def __init__(self, inside: Inside, find_actor: Callable[[int], Actor | None]) -> None:
        self._inside = inside
        self._runs: dict[str, RunNetwork] = {}
        self._wanted = os.eventfd(0)
        self._started: Future[Connections] = Future()
        self.servers = Servers(inside, lambda: self._connections().ports)
        queries = inside(bring_up)
        threading.Thread(target=self._serve, args=[queries, find_actor], name="gateway", daemon=True).start()

    def prepare(
        self,
        run: str,
        policy: NetworkPolicy,
        trust: Trust | None,
        caller_env: Mapping[str, str],
        env: dict[str, str],
    ) -> dict[str, bytes]:
        """Readies the session for a run, edits its environment, and returns files to place in its sandbox."""
        network = policy.network
        if network.host_ports or network.publish or self._started.done():
            self._connections().ports.apply(network)
        # The gateway uses the caller's proxy. Programs inside could not reach it.
        for name in _PROXY_VARIABLES:
            if env.get(name) == caller_env.get(name):
                env.pop(name, None)
        tokens = credentials.issue(network.credentials, caller_env, env)
        self._runs[run] = RunNetwork(policy, caller_env, tokens, trust)
        return lookup_files(policy) | (trust.install(env) if trust else {})

    def release(self, run: str) -> None:
        """The run's last process is gone."""
        self.servers.end(run)
        if self._runs.pop(run, None) and self._started.done():
            self._connections().release(run)

    def flush(self, run: str) -> None:
        """Passes on what the run's closed sockets still hold, and logs the bytes so far."""
        if self._started.done():
            self._connections().flush(run)

    def connect(self, actor: Actor, sock: socket.socket, address: tuple[Any, ...], answer: Answer) -> None:
        """Decides a connect(). Calls `answer` once, or raises OSError."""
        ip, port = parse_host(address[0]), address[1]
        run = self._runs.get(actor.run)
        if run is None or not isinstance(ip, Address):
            raise OSError(errno.ENETUNREACH, "the run has no network")
        is_local = is_loopback(ip) or ip == OWN_ADDRESS
        is_stream = sock.getsockopt(socket.SOL_SOCKET, socket.SO_TYPE) == socket.SOCK_STREAM
        if is_stream and not _is_closed(sock):
            answer(0)  # programs call connect() again to learn how the first call went
        elif (str(ip), port) == RESOLVER:
            self._connections().connect_resolver(actor, sock, answer)
        elif not is_stream:
            # getaddrinfo connects to the addresses that it sorts, and QUIC falls back to TCP.
            if not is_local and port:
                self._note_datagram(run, actor, ip, port)
            answer(0 if is_local else errno.ENETUNREACH)
        elif is_local and run.policy.judge_host_port(port).action != "allow":
            if neighbour := self.servers.reach_neighbour(actor.run, port):
                flow = Flow(run, actor, "localhost", port, _NEIGHBOURS, neighbour)
                self._connections().connect_neighbour(flow, sock, answer)
                return
            # It stays in the session. A ticket from an earlier connect() would lead it out.
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, 0)
            answer(0, after=partial(self._note_local, run, actor, sock, ip, port))
        else:
            host = "localhost" if ip == OWN_ADDRESS else ip
            self._connections().connect(run, actor, sock, host, port, answer)

    def _note_datagram(self, run: RunNetwork, actor: Actor, ip: Address, port: int) -> None:
        name = self._connections().resolver.name_of(ip) if self._started.done() else None
        judgement = run.policy.judge_host(str(name or ip), port)
        if judgement.action == "deny":
            judgement = replace(judgement, grant=None, note="UDP never leaves")
            actor.record("connect", host_port(name or ip, port), judgement)

    def _note_local(self, run: RunNetwork, actor: Actor, sock: socket.socket, ip: Address, port: int) -> None:
        """A refusal is the sandbox's doing if the same call would have found a server on the host."""
        kept_from_host = (
            _is_closed(sock)
            and all(int(entry.value) != port for entry in run.policy.network.publish)
            and not self.servers.holds(port)
            and is_listening(port)
            and not self._inside(partial(is_listening, port))
        )
        judgement = run.policy.judge_host_port(port) if kept_from_host else ALLOW
        actor.record("connect", host_port(ip, port), judgement)

    def _connections(self) -> "Connections":
        """Wakes the gateway's thread if it still sleeps, and waits until it serves."""
        if not self._started.done():
            os.eventfd_write(self._wanted, 1)
        return self._started.result()

    def _serve(self, queries: socket.socket, find_actor: Callable[[int], Actor | None]) -> None:
        """This thread has the host's view of files, which a run's threads may lack. Its failure is fatal."""
        poll = select.poll()
        for source in (queries, self._wanted):
            poll.register(source, select.POLLIN)
        poll.poll()
        from deedboxd.warden.walls.gateway.connections import Connections

        connections = Connections(self._inside, queries, self._runs, find_actor)
        self._started.set_result(connections)
        connections.serve()


def _is_closed(sock: socket.socket) -> bool:
    return sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] == _TCP_CLOSE
