"""The only way out of a session's network namespace.

The watcher hands over every connect(). One that stays inside is decided here. The first that needs more,
or the first DNS query, starts the switchboard, so a session that stays off the network never loads it.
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

from deedboxd.policy.endpoints import Address, host_port, is_loopback, parse_host
from deedboxd.policy.judgement import ALLOW
from deedboxd.policy.network import NetworkPolicy
from deedboxd.policy.tls_trust import Trust
from deedboxd.warden.walls.calls.actor import Actor
from deedboxd.warden.walls.gateway import credentials
from deedboxd.warden.walls.gateway.diag import is_listening
from deedboxd.warden.walls.gateway.etc import lookup_files
from deedboxd.warden.walls.gateway.namespace import OWN_ADDRESS, RESOLVER, Inside, bring_up
from deedboxd.warden.walls.gateway.state import Proceed, Run

if TYPE_CHECKING:
    from deedboxd.warden.walls.gateway.connections import Switchboard

_TCP_CLOSE = 7
_PROXY_VARIABLES = [
    name for stem in ("http", "https", "all") for name in (f"{stem}_proxy", f"{stem.upper()}_PROXY")
]


@cache
def preload() -> None:
    """For the process that forks wardens, so that they share one copy of the gateway's libraries."""
    for name in ("connections", "routes", "inspector"):
        importlib.import_module(f"deedboxd.warden.walls.gateway.{name}")
    gc.freeze()


class Gateway:
    def __init__(self, inside: Inside, find_actor: Callable[[int], Actor | None]) -> None:
        self._inside = inside
        self._runs: dict[str, Run] = {}
        self._wanted = os.eventfd(0)
        self._started: Future[Switchboard] = Future()
        threading.Thread(
            target=self._serve, args=[inside(bring_up), find_actor], name="gateway", daemon=True
        ).start()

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
            self._switchboard().ports.apply(network)
        # The gateway uses the caller's proxy. Programs inside could not reach it.
        for name in _PROXY_VARIABLES:
            if env.get(name) == caller_env.get(name):
                env.pop(name, None)
        swaps = credentials.issue(network.credentials, caller_env, env)
        self._runs[run] = Run(policy, caller_env, swaps, trust)
        return lookup_files(policy) | (trust.install(env) if trust else {})

    def release(self, run: str) -> None:
        """The run's last process is gone."""
        if self._runs.pop(run, None) and self._started.done():
            self._switchboard().release(run)

    def flush(self, run: str) -> None:
        """Passes on what the run's closed sockets still hold, and logs the bytes so far."""
        if self._started.done():
            self._switchboard().flush(run)

    def connect(self, actor: Actor, sock: socket.socket, address: tuple[Any, ...], proceed: Proceed) -> None:
        """Decides a connect(). Calls `proceed` once, or raises OSError."""
        ip, port, run = parse_host(address[0]), address[1], self._runs.get(actor.run)
        if run is None or not isinstance(ip, Address):
            raise OSError(errno.ENETUNREACH, "the run has no network")
        is_local = is_loopback(ip) or ip == OWN_ADDRESS
        is_stream = sock.getsockopt(socket.SOL_SOCKET, socket.SO_TYPE) == socket.SOCK_STREAM
        if is_stream and not _is_closed(sock):
            proceed(0)  # programs call connect() again to learn how the first call went
        elif (str(ip), port) == RESOLVER:
            self._switchboard().connect_resolver(actor, sock, proceed)
        elif not is_stream:
            # getaddrinfo connects to the addresses that it sorts, and QUIC falls back to TCP.
            if not is_local and port:
                self._note_datagram(run, actor, ip, port)
            proceed(0 if is_local else errno.ENETUNREACH)
        elif is_local and run.policy.judge_host_port(port).action != "allow":
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, 0)
            proceed(0, after=partial(self._note_local, run, actor, sock, ip, port))
        else:
            self._switchboard().connect(
                run, actor, sock, "localhost" if ip == OWN_ADDRESS else ip, port, proceed
            )

    def _note_datagram(self, run: Run, actor: Actor, ip: Address, port: int) -> None:
        host = (self._started.done() and self._switchboard().resolver.name_of(ip)) or ip
        if (judged := run.policy.judge_host(str(host), port)).action == "deny":
            actor.record(
                "connect", host_port(host, port), replace(judged, grant=None, note="UDP never leaves")
            )

    def _note_local(self, run: Run, actor: Actor, sock: socket.socket, ip: Address, port: int) -> None:
        """A refusal is the sandbox's doing if the same call would have found a server on the host."""
        kept_from_host = (
            _is_closed(sock)
            and all(int(entry.value) != port for entry in run.policy.network.publish)
            and is_listening(port)
            and not self._inside(partial(is_listening, port))
        )
        judgement = run.policy.judge_host_port(port) if kept_from_host else ALLOW
        actor.record("connect", host_port(ip, port), judgement)

    def _switchboard(self) -> "Switchboard":
        if not self._started.done():
            os.eventfd_write(self._wanted, 1)
        return self._started.result()

    def _serve(self, queries: socket.socket, find_actor: Callable[[int], Actor | None]) -> None:
        """This thread has the host's view of files, which a run's threads may lack. Its failure is fatal."""
        poll = select.poll()
        for source in (queries, self._wanted):
            poll.register(source, select.POLLIN)
        poll.poll()
        from deedboxd.warden.walls.gateway.connections import Switchboard

        switchboard = Switchboard(self._inside, queries, self._runs, find_actor)
        self._started.set_result(switchboard)
        switchboard.serve()


def _is_closed(sock: socket.socket) -> bool:
    return sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] == _TCP_CLOSE
