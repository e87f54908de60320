"""Carries the connections that leave a session.

An allowed connect() gets a ticket, the namespace leads it to the listener here, and it is relayed to a
connection made from the host's side. Everything past the public methods runs on one event loop.
"""

import asyncio
import contextlib
import errno
import os
import select
import socket
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from msgspec.structs import replace

from deedboxd.policy.endpoints import is_loopback
from deedboxd.policy.judgement import Judgement
from deedboxd.policy.network import Host, refusal
from deedboxd.warden.walls.calls.actor import Actor
from deedboxd.warden.walls.gateway.dial import Upstream, dial
from deedboxd.warden.walls.gateway.host_check import Claims, Forbidden, Malformed
from deedboxd.warden.walls.gateway.namespace import ROUTED, Inside, mark
from deedboxd.warden.walls.gateway.ports import Ports, accept_on
from deedboxd.warden.walls.gateway.queries import Queries
from deedboxd.warden.walls.gateway.relay import both, pump, reset
from deedboxd.warden.walls.gateway.state import Flow, Proceed, Run

MAX_CONNECTIONS = 8192
_TICKET_SECONDS = 30
_FLUSH_SECONDS = 2
_DIAL_ERRORS = (errno.ECONNREFUSED, errno.ENETUNREACH, errno.ETIMEDOUT, errno.EMFILE)


class Switchboard:
    def __init__(
        self,
        inside: Inside,
        queries: socket.socket,
        runs: Mapping[str, Run],
        find_actor: Callable[[int], Actor | None],
    ) -> None:
        self._inside = inside
        self._is_routed = False
        self._tickets: dict[int, asyncio.Future[socket.socket]] = {}
        self._flows: dict[Flow, asyncio.Task[Any]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(ThreadPoolExecutor(32, "lookup"))
        self._queries = Queries(self._loop, inside, queries, runs, find_actor)
        self.resolver = self._queries.resolver
        self.ports = Ports(self._loop, inside, self._spawn)

    def serve(self) -> None:
        self._loop.run_forever()

    def release(self, run: str) -> None:
        if self._flows:
            self._soon(self._loop.call_later, _TICKET_SECONDS, self._drop, run)

    def flush(self, run: str) -> None:
        if self._flows:
            with contextlib.suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(self._flush(run), self._loop).result(_FLUSH_SECONDS + 1)

    def connect(
        self, run: Run, actor: Actor, sock: socket.socket, address: Host, port: int, proceed: Proceed
    ) -> None:
        host = self.resolver.name_of(address) or address
        judgement = (
            run.policy.judge_host_port(port) if is_loopback(host) else run.policy.judge_host(str(host), port)
        )
        flow = Flow(run, actor, host, port, judgement)
        actor.settle(
            "connect", flow.target, flow.judgement, partial(self._soon, self._begin, flow, sock, proceed)
        )

    def connect_resolver(self, actor: Actor, sock: socket.socket, proceed: Proceed) -> None:
        self._soon(self._spawn, self._serve_lookups(actor, sock, proceed))

    def _soon(self, work: Callable[..., object], *arguments: object) -> None:
        self._loop.call_soon_threadsafe(work, *arguments)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _route(self) -> Judgement | None:
        """Makes sure that tickets lead to the listener, or says why they cannot."""
        if not self._is_routed:
            from deedboxd.warden.walls.gateway.routes import open_routes

            try:
                listeners = self._inside(open_routes)
            except OSError as error:
                return refusal("the gateway cannot be set up", error.strerror)
            self._is_routed = True
            for listener in listeners:
                accept_on(self._loop, listener, self._redeem)
        return None

    async def _serve_lookups(self, actor: Actor, sock: socket.socket, proceed: Proceed) -> None:
        if sock.getsockopt(socket.SOL_SOCKET, socket.SO_TYPE) != socket.SOCK_STREAM:
            self._queries.expect(actor, sock)
            proceed(0)
        elif self._route():
            proceed(errno.ECONNREFUSED)
        else:
            with contextlib.suppress(OSError):
                await self._queries.serve_stream(actor, await self._admit(sock, proceed))

    def _begin(self, flow: Flow, sock: socket.socket, proceed: Proceed, judgement: Judgement) -> None:
        flow.judgement = judgement
        if len(self._flows) >= MAX_CONNECTIONS:
            flow.judgement = refusal(f"a session may hold {MAX_CONNECTIONS} connections")
        elif judgement.action != "deny":
            flow.judgement = self._route() or judgement
        if flow.judgement.action == "deny":
            flow.record()
            proceed(errno.ECONNREFUSED)
        else:
            self._flows[flow] = self._spawn(self._carry(flow, sock, proceed))

    async def _admit(self, sock: socket.socket, proceed: Proceed) -> socket.socket:
        """Lets the caller connect, and returns the gateway's end of that connection."""
        ticket = mark(sock, ROUTED)
        self._tickets[ticket] = self._loop.create_future()
        try:
            proceed(0)
            async with asyncio.timeout(_TICKET_SECONDS):
                return await self._tickets[ticket]
        finally:
            del self._tickets[ticket]

    def _redeem(self, client: socket.socket) -> None:
        ticket = self._tickets.get(client.getsockopt(socket.SOL_SOCKET, socket.SO_MARK))
        if ticket and not ticket.done():
            ticket.set_result(client)
        else:
            reset(client)

    async def _carry(self, flow: Flow, sock: socket.socket, proceed: Proceed) -> None:
        dialing = self._loop.create_task(_dial_and_record(flow))
        try:
            # A quick failure becomes connect()'s own. A program with an event loop cannot wait long for it.
            await asyncio.wait((dialing,), timeout=5 if os.get_blocking(sock.fileno()) else 0.01)
            if dialing.done() and isinstance(error := dialing.exception(), OSError):
                proceed(error.errno if error.errno in _DIAL_ERRORS else errno.EHOSTUNREACH)
                return
            flow.client = await self._admit(sock, proceed)
            await _exchange(flow, flow.client, await dialing)
            flow.record()
            flow.client.close()
        except Malformed as error:
            flow.actor.record("connect", flow.target, refusal(str(error)))
        except (OSError, Forbidden):
            pass
        finally:
            flow.record()
            del self._flows[flow]
            if flow.client:
                reset(flow.client)
            if not dialing.cancel() and not dialing.cancelled() and not dialing.exception():
                dialing.result().sock.close()

    def _drop(self, run: str) -> None:
        for flow, task in self._flows.items():
            if flow.actor.run == run:
                task.cancel()

    async def _flush(self, run: str) -> None:
        deadline = self._loop.time() + _FLUSH_SECONDS
        flows = [flow for flow in self._flows if flow.actor.run == run]
        while self._loop.time() < deadline and any(
            flow in self._flows and _is_draining(flow) for flow in flows
        ):
            await asyncio.sleep(0.002)
        for flow in flows:
            flow.record()


async def _dial_and_record(flow: Flow) -> Upstream:
    try:
        return await dial(flow)
    except OSError as error:
        if flow.judgement.action != "deny":
            flow.judgement = replace(flow.judgement, note=f"it failed: {error.strerror or 'timed out'}")
        raise
    finally:
        flow.record()


async def _exchange(flow: Flow, client: socket.socket, upstream: Upstream) -> None:
    def count_sent(size: int) -> None:
        flow.sent += size

    def count_received(size: int) -> None:
        flow.received += size

    async def upload() -> None:
        claims = None if is_loopback(flow.host) else Claims(flow.check_claim, allow_h2c=flow.port != 80)
        await pump(client, upstream.sock, count_sent, claims)
        flow.drained = True

    if upstream.proxy_headers is not None or flow.run.policy.inspects(flow.host, flow.port):
        from deedboxd.warden.walls.gateway.inspector import Inspector

        await Inspector(flow, client, upstream).serve()
    else:
        await both(upload(), pump(upstream.sock, client, count_received))


def _is_draining(flow: Flow) -> bool:
    """Whether the client has hung up, or not been met yet, and may have left bytes behind."""
    if flow.client is None or flow.client.fileno() < 0:
        return flow.client is None
    poller = select.poll()
    poller.register(flow.client, select.POLLRDHUP)
    return not flow.drained and bool(poller.poll(0))
