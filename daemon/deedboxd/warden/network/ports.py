"""Carries the loopback ports that cross the sandbox's edge: `host_ports` inwards, and servers outwards.

Trusts: the profile's `host_ports`, and the listeners that `servers` hands over.
Guarantees: a visitor reaches only the port that its listener stands for, on the session's loopback. If a
port of `host_ports` cannot be had in the session, the run is refused.
"""

import asyncio
import errno
import socket
import threading
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from deedboxd.errors import Refusal
from deedboxd.policy.profile import Network
from deedboxd.warden.network.loopback import Inside, listen_inside
from deedboxd.warden.network.relay import both, connect_loopback, pump, reset, tuned


def accept_on(
    loop: asyncio.AbstractEventLoop, listener: socket.socket, take: Callable[[socket.socket], None]
) -> None:
    """Gives each new connection to `take`. It pauses while descriptors or memory are short."""

    def accept() -> None:
        try:
            take(tuned(listener.accept()[0]))
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM):
                loop.remove_reader(listener)
                loop.call_later(0.1, accept_on, loop, listener, take)

    if listener.fileno() >= 0:
        loop.add_reader(listener, accept)


class Ports:
    """The session's `host_ports` follow the profile of its latest run."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        inside: Inside,
        spawn: Callable[[Coroutine[Any, Any, None]], object],
    ) -> None:
        self._loop, self._inside, self._spawn = loop, inside, spawn
        self._held: dict[int, list[socket.socket]] = {}
        self._lock = threading.Lock()

    def apply(self, network: Network) -> None:
        wanted = {int(entry.value) for entry in network.host_ports}
        if shared := wanted & {int(entry.value) for entry in network.publish}:
            raise Refusal(f"port {min(shared)} is in both network.host_ports and network.publish; keep one")
        with self._lock:
            for port in self._held.keys() - wanted:
                self.close(self._held.pop(port))
            for port in wanted - self._held.keys():
                self._held[port] = self._hold(port)
                # A ticket leads to the gateway's own listener, so these only hold the port.
                for listener in self._held[port]:
                    self._loop.call_soon_threadsafe(accept_on, self._loop, listener, reset)

    def bring_in(self, port: int, listeners: list[socket.socket]) -> None:
        """Leads whoever connects to these listeners to that port of the session."""

        def take(visitor: socket.socket) -> None:
            self._spawn(self._carry_in(port, visitor))

        for listener in listeners:
            self._loop.call_soon_threadsafe(accept_on, self._loop, listener, take)

    def close(self, listeners: list[socket.socket]) -> None:
        """They stop listening at once, though only the loop's thread can close them."""
        for listener in listeners:
            listener.shutdown(socket.SHUT_RDWR)
        self._loop.call_soon_threadsafe(self._close, listeners)

    def _hold(self, port: int) -> list[socket.socket]:
        try:
            return self._inside(partial(listen_inside, port))
        except OSError as error:
            raise Refusal(
                f"network.host_ports: cannot listen on port {port} in this session: {error.strerror}. "
                "Stop what listens there, or choose another port"
            ) from error

    def _close(self, listeners: list[socket.socket]) -> None:
        for listener in listeners:
            self._loop.remove_reader(listener)
            listener.close()

    async def _carry_in(self, port: int, visitor: socket.socket) -> None:
        def socket_inside(family: int) -> socket.socket:
            return self._inside(partial(socket.socket, family))

        try:
            with await connect_loopback(port, socket_inside) as server:
                await both(pump(visitor, server, lambda _: None), pump(server, visitor, lambda _: None))
            visitor.close()
        except OSError:
            reset(visitor)
