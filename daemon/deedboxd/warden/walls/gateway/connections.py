"""Judges and carries the TCP connections that leave a session.

The socket of an allowed connect() gets a ticket: a mark (SO_MARK) with a number of its own. `routes` leads
marked sockets to the listener here, which relays each to a connection made from the host's side.
Everything past the public methods runs on one event loop.

Trusts: that a run cannot set a mark, and `NetworkPolicy`'s judgements.
Guarantees: a denied connect is logged and refused before anything is dialled. A ticket serves one
connection, to the host that was judged. A session holds at most MAX_CONNECTIONS.
"""

import asyncio
import contextlib
import errno
import os
import select
import socket
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from msgspec.structs import replace

from deedboxd.policy.deeds import Judgement
from deedboxd.policy.endpoints import is_loopback
from deedboxd.policy.network import Host, refusal
from deedboxd.warden.network.loopback import Inside
from deedboxd.warden.network.ports import Ports, accept_on
from deedboxd.warden.network.queries import Queries
from deedboxd.warden.network.relay import both, pass_on_end, pump, reset
from deedboxd.warden.record.recorder import Actor
from deedboxd.warden.walls.gateway.dial import Upstream, dial
from deedboxd.warden.walls.gateway.flow import Answer, Flow, RunNetwork
from deedboxd.warden.walls.gateway.host_check import Forbidden, HostCheck, Malformed
from deedboxd.warden.walls.gateway.namespace import ROUTED, mark
from deedboxd.warden.walls.gateway.resolver import Resolver

MAX_CONNECTIONS = 8192
_TICKET_SECONDS = 30
_FLUSH_SECONDS = 2
_DIAL_ERRORS = (errno.ECONNREFUSED, errno.ENETUNREACH, errno.ETIMEDOUT, errno.EMFILE)


class Connections:
    def __init__(
        self,
        inside: Inside,
        queries: socket.socket,
        runs: Mapping[str, RunNetwork],
        find_actor: Callable[[int], Actor | None],
    ) -> None:
        self._inside, self._runs = inside, runs
        self._is_routed = False
        self._tickets: dict[int, asyncio.Future[socket.socket]] = {}
        self._flows: dict[Flow, asyncio.Task[Any]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(ThreadPoolExecutor(32, "lookup"))
        self.resolver = Resolver()
        self._queries = Queries(self._loop, inside, queries, self._answer_query, find_actor)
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
        self, run: RunNetwork, actor: Actor, sock: socket.socket, address: Host, port: int, answer: Answer
    ) -> None:
        """Judges a TCP connect() that would leave the session, by the name that the address was given for."""
        host = self.resolver.name_of(address) or address
        if is_loopback(host):
            judgement = run.policy.judge_host_port(port)
        else:
            judgement = run.policy.judge_host(str(host), port)
        flow = Flow(run, actor, host, port, judgement)
        # `settle` waits for a person if the judgement is "ask", and passes the final one to `_begin`.
        actor.settle(
            "connect",
            flow.target,
            judgement,
            lambda final: self._soon(self._answer_by, self._begin(flow, sock, answer, final), answer),
        )

    def connect_neighbour(self, flow: Flow, sock: socket.socket, answer: Answer) -> None:
        self._soon(self._answer_by, self._begin(flow, sock, answer, flow.judgement), answer)

    def connect_resolver(self, actor: Actor, sock: socket.socket, answer: Answer) -> None:
        self._soon(self._answer_by, self._serve_lookups(actor, sock, answer), answer)

    def _answer_by(self, work: Coroutine[Any, Any, None], answer: Answer) -> None:
        """Runs the work that answers a connect(). If it fails or is cancelled first, so does the call."""
        self._spawn(work).add_done_callback(lambda _: answer(errno.ECONNABORTED))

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
                accept_on(self._loop, listener, self._take_ticket)
        return None

    def _answer_query(self, packet: bytes, actor: Actor | None) -> bytes | None:
        """An unknown sender gets the latest run's answer, which opens nothing: its connect() is judged."""
        runs = dict(self._runs)
        run = runs.get(actor.run) if actor else next(reversed(runs.values()), None)
        return self.resolver.answer(packet, run.policy if run else None, actor)

    async def _serve_lookups(self, actor: Actor, sock: socket.socket, answer: Answer) -> None:
        if sock.getsockopt(socket.SOL_SOCKET, socket.SO_TYPE) != socket.SOCK_STREAM:
            self._queries.expect(actor, mark(sock))
            answer(0)
        elif self._route():
            answer(errno.ECONNREFUSED)
        else:
            with contextlib.suppress(OSError):
                await self._queries.serve_stream(actor, await self._admit(sock, answer))

    async def _begin(self, flow: Flow, sock: socket.socket, answer: Answer, judgement: Judgement) -> None:
        flow.judgement = judgement
        if len(self._flows) >= MAX_CONNECTIONS:
            flow.judgement = refusal(f"a session may hold {MAX_CONNECTIONS} connections")
        elif judgement.action != "deny":
            flow.judgement = self._route() or judgement
        if flow.judgement.action == "deny":
            flow.record()
            answer(errno.ECONNREFUSED)
        else:
            self._flows[flow] = self._spawn(self._carry(flow, sock, answer))
            await self._flows[flow]

    async def _admit(self, sock: socket.socket, answer: Answer) -> socket.socket:
        """Lets the caller connect, and returns the gateway's end of that connection."""
        ticket = mark(sock, ROUTED)
        self._tickets[ticket] = self._loop.create_future()
        try:
            answer(0)
            async with asyncio.timeout(_TICKET_SECONDS):
                return await self._tickets[ticket]
        finally:
            del self._tickets[ticket]

    def _take_ticket(self, client: socket.socket) -> None:
        """Matches an accepted connection to the connect() that was allowed. Any other is reset."""
        ticket = self._tickets.get(client.getsockopt(socket.SOL_SOCKET, socket.SO_MARK))
        if ticket and not ticket.done():
            ticket.set_result(client)
        else:
            reset(client)

    async def _carry(self, flow: Flow, sock: socket.socket, answer: Answer) -> None:
        """The life of an allowed connection: dial, let the caller connect, relay, log and close."""
        dialing = self._loop.create_task(_dial_and_record(flow))
        try:
            # A quick failure becomes connect()'s own. A program with an event loop cannot wait long for it.
            await asyncio.wait(
                (dialing, asyncio.wrap_future(answer.interrupted)),
                timeout=5 if os.get_blocking(sock.fileno()) else 0.01,
                return_when=asyncio.FIRST_COMPLETED,
            )
            if dialing.done() and isinstance(error := dialing.exception(), OSError):
                answer(error.errno if error.errno in _DIAL_ERRORS else errno.EHOSTUNREACH)
                return
            flow.client = await self._admit(sock, answer)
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
            # A dial that is still under way is cancelled. One that succeeded has a socket to close.
            if not dialing.cancel() and not dialing.cancelled() and not dialing.exception():
                dialing.result().sock.close()

    def _drop(self, run: str) -> None:
        for flow, task in self._flows.items():
            if flow.actor.run == run:
                task.cancel()

    async def _flush(self, run: str) -> None:
        deadline = self._loop.time() + _FLUSH_SECONDS
        flows = [flow for flow in self._flows if flow.actor.run == run]
        while self._loop.time() < deadline:
            if not any(_is_draining(flow) for flow in flows if flow in self._flows):
                break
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
        if is_loopback(flow.host) or await _pass_checked(flow, client, upstream.sock):
            await pump(client, upstream.sock, count_sent)
        flow.drained = True

    # A neighbour's server is a run's, which must never be sent a real credential.
    is_inspected = not flow.neighbour and flow.run.policy.inspects(flow.host, flow.port)
    if upstream.proxy_headers is not None or is_inspected:
        from deedboxd.warden.walls.gateway.inspector import Inspector

        await Inspector(flow, client, upstream).serve()
    else:
        await both(upload(), pump(upstream.sock, client, count_received))


async def _pass_checked(flow: Flow, client: socket.socket, server: socket.socket) -> bool:
    """Passes on only what a `HostCheck` gives back, until that is done. False if the stream ended first."""
    loop = asyncio.get_running_loop()
    host_check = HostCheck(flow.may_ask_for, allow_h2c=flow.port != 80)
    while not host_check.done:
        await asyncio.sleep(0)  # other connections get a turn
        data = await loop.sock_recv(client, 1 << 16)
        passed = host_check.feed(data)
        flow.sent += len(passed)
        await loop.sock_sendall(server, passed)
        if not data:
            pass_on_end(server)
            return False
    return True


def _is_draining(flow: Flow) -> bool:
    """Whether the client has hung up, or not been met yet, and may have left bytes behind."""
    if flow.client is None:
        return True
    if flow.client.fileno() < 0:
        return False
    poller = select.poll()
    poller.register(flow.client, select.POLLRDHUP)
    return not flow.drained and bool(poller.poll(0))
