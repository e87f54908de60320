"""Reads each request to a host that has request rules or credentials, or that goes to a proxy in clear.

Trusts: h11, OpenSSL, the run's own certificate authority, and the roots by which it verifies the server.
Guarantees: the server sees only requests that were parsed, judged and written out anew, so none can be
smuggled inside another. Upgrades never pass, since what follows one could not be judged. A real token goes
only to its credential's hosts, and never in clear text to a public address.
"""

import asyncio
import contextlib
import socket
import ssl
import zlib
from collections.abc import Iterator

import h11
from msgspec.structs import replace

from deedboxd.errors import Refusal
from deedboxd.policy import graphql
from deedboxd.policy.deeds import ALLOW, Judgement
from deedboxd.policy.endpoints import host_port
from deedboxd.policy.network import refusal
from deedboxd.policy.requests import read_request
from deedboxd.policy.stored_login import Renewal
from deedboxd.warden.network.relay import ready
from deedboxd.warden.walls.gateway.credentials import Scrubber, as_token, stand_in_for, swap_in, with_login
from deedboxd.warden.walls.gateway.dial import Upstream, dial
from deedboxd.warden.walls.gateway.flow import Flow
from deedboxd.warden.walls.gateway.host_check import TLS_HANDSHAKE, Forbidden, Malformed, hosts_of
from deedboxd.warden.walls.gateway.http_peer import HttpPeer
from deedboxd.warden.walls.gateway.stored_logins import keep_renewed, renewal_at, request_to_renew, tokens_for

MAX_GRAPHQL_BYTES = 256 << 10
MAX_RENEWAL_BYTES = 64 << 10
_DISCARD_SECONDS = 2
_ONLY_HTTP = "only well-formed HTTP/1.1 passes to a host that is inspected"
# Each could make the server act on something other than the request that was judged.
_DROPPED = frozenset(
    b"host connection upgrade http2-settings expect te proxy-authorization proxy-connection forwarded "
    b"x-forwarded-host x-host x-http-method x-http-method-override x-method-override x-original-url "
    b"x-rewrite-url".split()
)
_RENEWAL_HEADERS = (b"host", b"accept", b"content-type", b"user-agent", b"anthropic-beta", b"originator")
Headers = list[tuple[bytes, bytes]]


class Inspector:
    def __init__(self, flow: Flow, client: socket.socket, upstream: Upstream) -> None:
        self._flow, self._policy, self._upstream = flow, flow.run.policy, upstream
        self._client, self._server = HttpPeer(client, h11.SERVER), HttpPeer(upstream.sock, h11.CLIENT)
        self._tls: ssl.SSLContext | None = None
        names = [credential.env for credential in self._policy.credentials(flow.host, flow.port)]
        self._tokens = [token for name, token in flow.run.tokens.items() if name in names]
        self._logins = self._policy.registry_logins(flow.host, flow.port)
        self._stored = [each for each in self._policy.network.stored_logins if each.credential in names]
        self._secrets = [*self._tokens, *filter(None, map(as_token, self._logins))]

    async def serve(self) -> None:
        try:
            request = await self._first_request()
            while isinstance(request, h11.Request):
                await self._handle(request)
                if self._client.http.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
                    break
                self._client.http.start_next_cycle()
                request = await self._client.receive()
            await self._client.end_tls()
        except h11.ProtocolError as error:
            if self._client.http.our_state is not h11.SEND_BODY and not self._client.http.trailing_data[1]:
                raise Malformed(_ONLY_HTTP) from error
            raise ConnectionAbortedError from error
        finally:
            self._server.sock.close()

    async def _first_request(self) -> object:
        """A server that speaks first, as ssh's does, is no web server, and its client would wait for ever."""
        client, server = asyncio.create_task(self._greet()), asyncio.create_task(ready(self._server.sock))
        try:
            await asyncio.wait((client, server), return_when=asyncio.FIRST_COMPLETED)
            if client.done():
                return client.result()
            if self._server.sock.recv(1, socket.MSG_PEEK):
                raise Malformed(_ONLY_HTTP)
            return None
        finally:
            client.cancel()
            server.cancel()
            await asyncio.gather(client, server, return_exceptions=True)

    async def _greet(self) -> object:
        """Answers a TLS hello in the host's name, if one comes, and returns the first HTTP event."""
        flow, trust = self._flow, self._flow.run.trust
        await ready(self._client.sock)
        if trust and self._client.sock.recv(1, socket.MSG_PEEK) == TLS_HANDSHAKE:
            from deedboxd.host.authority import site_context, upstream_context

            self._tls = upstream_context(trust.roots)
            context = site_context(trust.key, trust.certificate, flow.host)
            context.sni_callback = _note_server_name
            try:
                await self._client.start_tls(context)
            finally:
                name = getattr(self._client.tls, "asked_for", None)
                if name and not flow.may_ask_for(name):
                    raise Forbidden
        return await self._client.receive()

    async def _handle(self, request: h11.Request) -> None:
        """Judges one request, and then refuses it, or sends it on and brings back the response."""
        flow = self._flow
        if not all(map(flow.may_ask_for, hosts_of(request))):
            raise Forbidden
        method, target = request.method.decode(), request.target.decode("latin-1")
        if self._client.http.they_are_waiting_for_100_continue:
            await self._client.send(h11.InformationalResponse(status_code=100, headers=[]))
        judgement, body = await self._judge(request, method, target)
        lent = list(tokens_for(self._stored, list(request.headers)))
        self._secrets += {stand_in_for(token.real) for token in lent}.difference(self._secrets)
        headers = self._headers_for(request)
        swapped = [(name, swap_in(name, value, (*self._tokens, *lent))) for name, value in headers]
        swapped = with_login(swapped, self._logins, method, target)
        renewal = renewal_at(self._policy.network.stored_logins, f"{flow.host}{target}")
        if (renewal or swapped != headers) and not self._tls and not self._upstream.is_private:
            judgement = refusal("a credential is never sent to a public host in clear text")
        # The query is left out, since it often holds a signature.
        what = f"{method} {flow.target}{target.partition('?')[0][:1024]}"
        if judgement.action == "deny":
            # On 426, an agent that wanted a WebSocket turns to plain requests at once.
            falls_back = bool(self._stored) and b"upgrade" in dict(request.headers)
            flow.actor.record("http", what, replace(judgement, probe=falls_back))
            return await self._refuse(426 if falls_back else 403, f"{what} is refused ({judgement.rule})")
        try:
            await self._open_server()
        except OSError as error:
            cause = getattr(error, "verify_message", error.strerror)  # a bad certificate has the former
            flow.actor.record("http", what, replace(judgement, note=f"it failed: {cause}"))
            return await self._refuse(502, f"cannot reach {flow.target} safely: {cause}")
        flow.actor.record("http", what, judgement)
        if self._upstream.proxy_headers is not None and not self._tls:
            target, swapped = f"http://{flow.target}{target}", swapped + self._upstream.proxy_headers
        if renewal:
            return await self._renew(renewal, target, swapped)
        outgoing = h11.Request(method=method, target=target.encode("latin-1"), headers=swapped)
        # A server may answer, and stop reading, before the whole body is sent.
        with contextlib.suppress(ConnectionError, ssl.SSLEOFError):
            await self._upload(outgoing, body)
        try:
            return await self._download()
        except (h11.RemoteProtocolError, zlib.error) as error:
            raise ConnectionAbortedError from error

    async def _renew(self, renewal: Renewal, target: str, headers: Headers) -> None:
        """Renews a stored login. Both bodies are written anew, so no token passes to the run."""
        try:
            body = request_to_renew(renewal, await _small_body(self._client))
            kept = [pair for pair in headers if pair[0].lower() in _RENEWAL_HEADERS]
            kept += [(b"Accept-Encoding", b"identity"), (b"Content-Length", b"%d" % len(body))]
            await self._upload(h11.Request(method="POST", target=target, headers=kept), body)
            response = await self._response()
            body = keep_renewed(renewal, response.status_code, await _small_body(self._server))
        except Refusal as error:
            self._flow.actor.record("http", f"POST {renewal.url}", refusal(str(error)))
            return await self._refuse(403, str(error))
        head = [(b"Content-Type", b"application/json"), (b"Content-Length", b"%d" % len(body))]
        await self._client.send(h11.Response(status_code=response.status_code, headers=head))
        await self._client.send(h11.Data(data=body))
        await self._client.send(h11.EndOfMessage())
        return None

    async def _judge(self, request: h11.Request, method: str, target: str) -> tuple[Judgement, bytes]:
        """Also returns as much of the body as had to be read."""
        host, port, headers, body = self._flow.host, self._flow.port, dict(request.headers), bytearray()
        # An offer of h2c is merely dropped: the client carries on without it.
        if method == "CONNECT" or headers.get(b"upgrade", b"h2c") != b"h2c" or not target.startswith("/"):
            return refusal("tunnels and upgrades cannot be inspected"), b""
        if not self._policy.has_request_rules(host, port):
            return ALLOW, b""
        try:
            reading = read_request(method, target)
        except Refusal as error:
            return refusal("the request is ambiguous", str(error)), b""
        operations = None
        if self._policy.needs_body(host, port, reading):
            while len(body) <= MAX_GRAPHQL_BYTES:
                event = await self._client.receive()
                if not isinstance(event, h11.Data):
                    break
                body += event.data
            types = [value for name, value in request.headers if name == b"content-type"]
            if len(body) <= MAX_GRAPHQL_BYTES and not reading.query and b"content-encoding" not in headers:
                operations = graphql.operations(bytes(body), b",".join(types).decode("latin-1"))
        return self._policy.judge_request(host, port, reading, operations), bytes(body)

    def _headers_for(self, request: h11.Request) -> Headers:
        site = host_port(self._flow.host, self._flow.port).removesuffix(":443" if self._tls else ":80")
        dropped, added = _DROPPED, []
        if self._secrets:
            # An echoed token can be found only in an encoding that the gateway reads.
            given = dict(request.headers)
            gzip = b"gzip" in given.get(b"accept-encoding", b"") and b"range" not in given
            dropped |= {b"accept-encoding"}
            added = [(b"Accept-Encoding", b"gzip" if gzip else b"identity")]
        kept = [
            pair for pair in request.headers.raw_items() if pair[0].lower().replace(b"_", b"-") not in dropped
        ]
        return [(b"Host", site.encode()), *kept, *added]

    async def _open_server(self) -> None:
        if self._server.is_reusable():
            self._server.http.start_next_cycle()
            return
        if self._server.http.our_state is not h11.IDLE:
            self._server.sock.close()
            was_private, self._upstream = self._upstream.is_private, await dial(self._flow)
            self._server = HttpPeer(self._upstream.sock, h11.CLIENT)
            if was_private and not self._upstream.is_private:
                raise OSError(0, "its address is no longer a private one")
        if self._tls:
            await self._server.start_tls(self._tls, str(self._flow.host))

    async def _upload(self, request: h11.Request, body: bytes) -> None:
        self._flow.sent += await self._server.send(request)
        if body:
            self._flow.sent += await self._server.send(h11.Data(data=body))
        while self._client.http.their_state is h11.SEND_BODY:
            if isinstance(event := await self._client.receive(), h11.Data):
                self._flow.sent += await self._server.send(h11.Data(data=event.data))
        await self._server.send(h11.EndOfMessage())

    async def _response(self) -> h11.Response:
        while not isinstance(response := await self._server.receive(), h11.Response):
            if not isinstance(response, h11.InformationalResponse):
                raise ConnectionAbortedError
        return response

    async def _download(self) -> None:
        """Passes the response to the client, with any echoed token turned back into its placeholder."""
        response = await self._response()
        scrubber, inflater, dropped = Scrubber(self._secrets), None, {b"alt-svc"}
        encodings = [value.lower() for name, value in response.headers if name == b"content-encoding"]
        if self._secrets and encodings == [b"gzip"]:
            inflater = zlib.decompressobj(wbits=31)
            dropped |= {b"content-encoding", b"content-length"}
        elif self._secrets and set(encodings) - {b"identity"}:
            return await self._refuse(502, "the response's encoding could hide a credential")
        headers = [
            (scrubber.whole(name), scrubber.whole(value))
            for name, value in response.headers.raw_items()
            if name.lower() not in dropped
        ]
        head = h11.Response(
            status_code=response.status_code, reason=scrubber.whole(response.reason), headers=headers
        )
        self._flow.received += await self._client.send(head)
        while isinstance(event := await self._server.receive(), h11.Data):
            self._flow.received += len(event.data)
            for piece in _inflate(inflater, event.data) if inflater else [event.data]:
                if data := scrubber.feed(piece):
                    await self._client.send(h11.Data(data=data))
        if data := scrubber.end():
            await self._client.send(h11.Data(data=data))
        await self._client.send(h11.EndOfMessage())
        return None

    async def _refuse(self, status: int, reason: str) -> None:
        # Closing on unread bytes would reset the connection before the client has read why.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_DISCARD_SECONDS):
                while self._client.http.their_state is h11.SEND_BODY:
                    await self._client.receive()
        text = f"deedbox: {reason}\n".encode()
        headers = [
            ("Content-Type", "text/plain"),
            ("Content-Length", str(len(text))),
            ("Connection", "close"),
        ]
        await self._client.send(h11.Response(status_code=status, headers=headers))
        with contextlib.suppress(h11.LocalProtocolError):  # the answer to HEAD has no body
            await self._client.send(h11.Data(data=text))
            await self._client.send(h11.EndOfMessage())


async def _small_body(peer: HttpPeer) -> bytes:
    body = b""
    while isinstance(event := await peer.receive(), h11.Data):
        body += event.data
        if len(body) > MAX_RENEWAL_BYTES:
            raise Refusal(f"a login's renewal may have {MAX_RENEWAL_BYTES >> 10} KiB")
    return body


def _note_server_name(tls: object, name: str | None, context: object) -> None:
    vars(tls)["asked_for"] = name


def _inflate(inflater: "zlib._Decompress", data: bytes) -> Iterator[bytes]:
    while (piece := inflater.decompress(data, 1 << 16)) or inflater.unconsumed_tail:
        data = inflater.unconsumed_tail
        yield piece
    if inflater.unused_data:
        raise zlib.error("bytes follow the end of the stream")
