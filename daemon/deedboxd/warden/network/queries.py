"""Takes DNS queries to the resolver, over UDP and TCP, each with the process that sent it.

Trusts: the mark that the kernel reports with a packet. It does not trust the packet.
Guarantees: no query is forwarded, and the memory and searches spent on finding senders are bounded. A
query whose sender cannot be found is answered but not logged.
"""

import asyncio
import contextlib
import socket
import sys
from collections.abc import Callable
from functools import partial

from deedboxd.host.sock_diag import udp_inode
from deedboxd.warden.network.loopback import Inside
from deedboxd.warden.record.recorder import Actor

MAX_QUERY_BYTES = 1232
_MAX_ASKERS = 4096
_MAX_SEARCHES = 64


class Queries:
    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        inside: Inside,
        sock: socket.socket,
        answer: Callable[[bytes, Actor | None], bytes | None],
        find_actor: Callable[[int], Actor | None],
    ) -> None:
        self._loop, self._inside, self._sock = loop, inside, sock
        self._answer, self._find_actor = answer, find_actor
        self._askers: dict[int, Actor] = {}
        self._searches = 0
        loop.add_reader(sock, self._read)

    def expect(self, actor: Actor, mark: int) -> None:
        """Queries from the UDP socket with this mark will be the actor's."""
        self._askers[mark] = actor
        if len(self._askers) > _MAX_ASKERS:
            del self._askers[next(iter(self._askers))]

    async def serve_stream(self, actor: Actor, client: socket.socket) -> None:
        reader, writer = await asyncio.open_connection(sock=client)
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError):
            while True:
                size = int.from_bytes(await reader.readexactly(2))
                reply = self._answer(await reader.readexactly(size), actor)
                if not reply:
                    return
                writer.write(len(reply).to_bytes(2) + reply)
                await writer.drain()
                await asyncio.sleep(0)

    def _read(self) -> None:
        with contextlib.suppress(OSError):
            packet, notes, _, sender = self._sock.recvmsg(MAX_QUERY_BYTES, socket.CMSG_SPACE(4))
            # The one note is the sending socket's mark (SO_RCVMARK), which `expect` was told.
            actor = self._askers.get(int.from_bytes(notes[0][2], sys.byteorder)) if notes else None
            if actor or self._searches >= _MAX_SEARCHES:
                self._reply(packet, sender, actor)
            else:
                self._searches += 1
                search = self._loop.run_in_executor(None, self._search, sender[1])
                search.add_done_callback(partial(self._found, packet, sender))

    def _search(self, port: int) -> Actor | None:
        """A query sent with sendto() made no connect(), so its sender must be searched for."""
        inode = self._inside(partial(udp_inode, port))
        return self._find_actor(inode) if inode else None

    def _found(self, packet: bytes, sender: tuple[str, int], search: "asyncio.Future[Actor | None]") -> None:
        self._searches -= 1
        self._reply(packet, sender, search.result())

    def _reply(self, packet: bytes, sender: tuple[str, int], actor: Actor | None) -> None:
        if reply := self._answer(packet, actor):
            with contextlib.suppress(OSError):
                self._sock.sendto(reply, sender)
