"""The host's side of a connection: it resolves an allowed name, checks where that leads, and dials.

Trusts: that the flow's host and port were judged, and the proxy that the profile or the caller names. It
does not trust DNS answers.
Guarantees: a direct connection goes to the very address that the policy accepted for the name, with no
second lookup. Through a proxy, the proxy looks the name up again and chooses the address.
"""

import asyncio
import base64
import errno
import os
import socket
from collections.abc import Sequence
from urllib.parse import SplitResult, unquote, urlsplit

from msgspec import Struct

from deedboxd.errors import Refusal
from deedboxd.policy.endpoints import WEB_PORTS, Address, is_loopback, is_public, parse_endpoint, parse_host
from deedboxd.policy.network import refusal
from deedboxd.warden.network.relay import connect, connect_loopback
from deedboxd.warden.walls.gateway.flow import Flow

DIAL_SECONDS = 60
_NEXT_ADDRESS_SECONDS = 0.25


class Upstream(Struct, frozen=True):
    sock: socket.socket
    # Whether clear text on this connection stays off the public internet.
    is_private: bool = False
    # Set where the socket leads to a proxy that expects whole URLs: the headers that it needs.
    proxy_headers: list[tuple[bytes, bytes]] | None = None


async def dial(flow: Flow) -> Upstream:
    """Raises OSError on failure. If the policy is the cause, the flow's judgement then says so."""
    async with asyncio.timeout(DIAL_SECONDS):
        host, port = flow.host, flow.port
        if flow.neighbour:
            return Upstream(flow.neighbour, is_private=True)
        if is_loopback(host):
            return Upstream(await connect_loopback(port, socket.socket), is_private=True)
        fixed = flow.run.policy.fixed_addresses(host) if isinstance(host, str) else []
        proxy = None if fixed else _proxy_for(flow)
        try:
            addresses = _permitted(flow, fixed or await _resolve(host))
        except socket.gaierror:
            if not proxy:
                raise
            addresses = []  # behind a proxy, often only the proxy can resolve
        if proxy and all(map(is_public, addresses)):
            try:
                return await _through(proxy, flow)
            except OSError as error:
                # The caller's variables name a proxy for the web, and say nothing of ssh or databases.
                if flow.run.policy.network.proxy or port in WEB_PORTS or not addresses:
                    flow.rejudge(refusal("the proxy did not connect", error.strerror))
                    raise
        sock = await _race(addresses, port)
        return Upstream(sock, is_private=not any(map(is_public, addresses)))


def _permitted(flow: Flow, addresses: Sequence[Address]) -> Sequence[Address]:
    """Those of a name's addresses that may be dialled. A literal address was judged at connect()."""
    if not isinstance(flow.host, str):
        return addresses
    judged = {address: flow.run.policy.judge_address(flow.host, address, flow.port) for address in addresses}
    allowed = [address for address in addresses if judged[address].action == "allow"]
    if allowed:
        return allowed
    audited = [address for address in addresses if judged[address].action == "audit"]
    flow.rejudge(judged[(audited or addresses)[0]])
    if audited:
        return audited
    raise OSError(errno.ECONNREFUSED, "the profile forbids its address")


async def _resolve(host: str | Address) -> list[Address]:
    if not isinstance(host, str):
        return [host]
    answers = await asyncio.get_running_loop().getaddrinfo(host.encode(), None, type=socket.SOCK_STREAM)
    parsed = dict.fromkeys(parse_host(str(answer[4][0])) for answer in answers)
    return [address for address in parsed if isinstance(address, Address)]


async def _race(addresses: Sequence[Address], port: int) -> socket.socket:
    """Starts on the next address whenever one is slow, so that broken IPv6 costs little."""

    async def attempt(address: Address) -> socket.socket:
        family = socket.AF_INET if address.version == 4 else socket.AF_INET6
        return await connect(socket.socket(family), str(address), port)

    waiting, running = list(addresses), set[asyncio.Task[socket.socket]]()
    failure: BaseException = OSError(errno.EHOSTUNREACH, "it has no address")
    try:
        while waiting or running:
            if waiting:
                running.add(asyncio.create_task(attempt(waiting.pop(0))))
            pause = _NEXT_ADDRESS_SECONDS if waiting else None
            done, _ = await asyncio.wait(running, timeout=pause, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                running.remove(task)
                if not (error := task.exception()):
                    return task.result()
                failure = error
        raise failure
    finally:
        for task in running:
            if not task.cancel() and not task.exception():
                task.result().close()


def _proxy_for(flow: Flow) -> SplitResult | None:
    """The profile's proxy, or else the caller's, unless no_proxy exempts the host."""

    def setting(name: str) -> str:
        return flow.run.caller_env.get(name) or flow.run.caller_env.get(name.upper(), "")

    entry = flow.run.policy.network.proxy
    url = entry.value if entry else setting("http_proxy" if flow.port == 80 else "https_proxy")
    if not url or any(_exempts(item, flow) for item in setting("no_proxy").replace(",", " ").split()):
        return None
    try:
        proxy = urlsplit(url if "://" in url else f"http://{url}")
        if proxy.scheme == "http" and proxy.hostname and proxy.port != 0:
            return proxy
    except ValueError:
        pass
    flow.rejudge(refusal("the proxy must be given as http://host:port"))
    raise OSError(errno.EHOSTUNREACH, "the proxy cannot be used")


def _exempts(item: str, flow: Flow) -> bool:
    """As in curl, a name in no_proxy stands for its subdomains too."""
    name = item.removeprefix("*.").removeprefix(".")
    try:
        return any(parse_endpoint(entry).closes(flow.host, flow.port) for entry in (name, f"*.{name}"))
    except Refusal:
        return False


async def _through(proxy: SplitResult, flow: Flow) -> Upstream:
    """Connects to the proxy and, except for port 80, asks it for a tunnel to the flow's host."""
    loop, headers = asyncio.get_running_loop(), []
    if proxy.username:
        login = os.fsencode(f"{unquote(proxy.username)}:{unquote(proxy.password or '')}")
        headers.append((b"Proxy-Authorization", b"Basic " + base64.b64encode(login)))
    sock = await _race(await _resolve(proxy.hostname or ""), proxy.port or 80)
    if flow.port == 80:  # most proxies refuse to tunnel to it
        return Upstream(sock, proxy_headers=headers)
    try:
        lines = [f"CONNECT {flow.target} HTTP/1.1\r\nHost: {flow.target}".encode(), *map(b": ".join, headers)]
        await loop.sock_sendall(sock, b"\r\n".join(lines) + b"\r\n\r\n")
        head = b""
        # A byte at a time, since whatever follows belongs to a server that speaks first.
        while not head.endswith((b"\n\r\n", b"\n\n")) and len(head) < 16384:
            if not (byte := await loop.sock_recv(sock, 1)):
                break
            head += byte
        if head[9:10] != b"2":  # as in "HTTP/1.1 200"
            raise OSError(errno.ECONNREFUSED, f"it answered {head[9:12].decode('latin-1') or 'nothing'}")
    except BaseException:
        sock.close()
        raise
    return Upstream(sock)
