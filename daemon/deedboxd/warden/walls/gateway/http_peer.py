"""One side of an inspected connection: HTTP/1.1 over a socket, with or without TLS.

Trusts: the TLS context that it is given, which says how the other end is verified.
Guarantees: only what h11 parsed comes in, and only what h11 wrote goes out. It decides nothing.
"""

import asyncio
import contextlib
import socket
import ssl

import h11

from deedboxd.warden.network.relay import ready
from deedboxd.warden.walls.gateway.host_check import HttpParser

_READ_BYTES = 1 << 18
_RECORD_BYTES = 1 << 14


class HttpPeer:
    """TLS works on buffers here, since a system call for each record would halve the speed."""

    def __init__(self, sock: socket.socket, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.sock = sock
        self.http = HttpParser(role)
        self.tls: ssl.SSLObject | None = None
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()

    async def start_tls(self, context: ssl.SSLContext, server_name: str | None = None) -> None:
        self.tls = context.wrap_bio(self._incoming, self._outgoing, server_name is None, server_name)
        while True:
            try:
                return self.tls.do_handshake()
            except ssl.SSLWantReadError:
                pass
            finally:
                await self._write(self._outgoing.read())
            if not self._incoming.write(await self._read()):
                self._incoming.write_eof()

    async def end_tls(self) -> None:
        if self.tls:
            with contextlib.suppress(OSError):
                self.tls.unwrap()
            with contextlib.suppress(OSError):
                await self._write(self._outgoing.read())

    async def receive(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await (self._decrypt(self.tls) if self.tls else self._read()))
        return event

    async def send(self, event: h11.Event) -> int:
        data = self.http.send(event) or b""
        if self.tls and data:
            self.tls.write(data)
        await self._write(self._outgoing.read() if self.tls else data)
        return len(data)

    def is_reusable(self) -> bool:
        """Whether a server that has answered is still silent and connected."""
        if self.http.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE} or self.http.trailing_data[0]:
            return False
        try:
            self.sock.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError) and not self._incoming.eof
        return False

    async def _decrypt(self, tls: ssl.SSLObject) -> bytes:
        """All the text that has arrived, or nothing at the end."""
        records = []
        while not self._incoming.eof:
            with contextlib.suppress(ssl.SSLWantReadError):
                while record := tls.read(_RECORD_BYTES):
                    records.append(record)
                self._incoming.write_eof()
                break
            if records or not self._incoming.write(await self._read()):
                break
        return b"".join(records)

    async def _read(self) -> bytes:
        while True:
            await ready(self.sock)  # also lets other connections take their turn
            with contextlib.suppress(BlockingIOError):
                return self.sock.recv(_READ_BYTES)

    async def _write(self, data: bytes) -> None:
        if data:
            await asyncio.get_running_loop().sock_sendall(self.sock, data)
