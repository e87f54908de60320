"""Loopback ports that cross the sandbox's edge: `host_ports` inwards, and `publish` outwards.

Trusts: the profile's two lists. Any process on the host may connect to a published port.
Guarantees: it listens on loopback alone, and only on listed ports. If one cannot be had, the run is
refused.
"""

import asyncio
import errno
import socket
import threading
import time
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from deedboxd.errors import Refusal
from deedboxd.policy.profile import Network
from deedboxd.warden.walls.gateway.dial import connect_loopback
from deedboxd.warden.walls.gateway.namespace import Inside, listen_on_loopback
from deedboxd.warden.walls.gateway.relay import both, pump, reset, tuned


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
    """The session's listeners follow the profile of its latest run."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        inside: Inside,
        spawn: Callable[[Coroutine[Any, Any, None]], object],
    ) -> None:
        self._loop, self._inside, self._spawn = loop, inside, spawn
        self._open: dict[tuple[str, int], list[socket.socket]] = {}
        self._lock = threading.Lock()

    def apply(self, network: Network) -> None:
        inward = {int(entry.value) for entry in network.host_ports}
        outward = {int(entry.value) for entry in network.publish}
        if shared := inward & outward:
            raise Refusal(f"port {min(shared)} is in both network.host_ports and network.publish; keep one")
        wanted = {("host_ports", port) for port in inward} | {("publish", port) for port in outward}
        with self._lock:
            for key in self._open.keys() - wanted:
                self._loop.call_soon_threadsafe(self._close, self._open.pop(key))
            for side, port in wanted - self._open.keys():
                self._open[side, port] = self._listen(side, port)
                # A ticket leads to the gateway's own listener, so those of host_ports only hold the port.
                take = partial(self._take, port) if side == "publish" else reset
                for listener in self._open[side, port]:
                    self._loop.call_soon_threadsafe(accept_on, self._loop, listener, take)

    def _listen(self, side: str, port: int) -> list[socket.socket]:
        listen = partial(listen_on_loopback, port)
        # A session that has just ended may hold the port for a moment more.
        deadline = time.monotonic() + 0.5
        while True:
            try:
                return listen() if side == "publish" else self._inside(listen)
            except OSError as error:
                where = "on the host" if side == "publish" else "in this session"
                if error.errno != errno.EADDRINUSE:
                    raise Refusal(f"network.{side}: cannot listen on port {port} {where}: {error}") from error
                if time.monotonic() > deadline:
                    raise Refusal(
                        f"network.{side}: port {port} is already in use {where}; "
                        "stop what listens there, or choose another port"
                    ) from error
                time.sleep(0.02)

    def _close(self, listeners: list[socket.socket]) -> None:
        for listener in listeners:
            self._loop.remove_reader(listener)
            listener.close()

    def _take(self, port: int, visitor: socket.socket) -> None:
        self._spawn(self._bring_in(port, visitor))

    async def _bring_in(self, port: int, visitor: socket.socket) -> None:
        def socket_inside(family: int) -> socket.socket:
            return self._inside(partial(socket.socket, family))

        try:
            with await connect_loopback(port, socket_inside) as server:
                await both(pump(visitor, server, lambda _: None), pump(server, visitor, lambda _: None))
            visitor.close()
        except OSError:
            reset(visitor)
