"""Connects sockets on the event loop, and carries bytes between two of them, inside the kernel.

Trusts: that its caller may join the two sockets.
Guarantees: a slow reader holds back its own connection alone.
"""

import asyncio
import contextlib
import fcntl
import os
import socket
import struct
from collections.abc import Callable, Coroutine
from typing import Any

_PIPE_BYTES = 1 << 20
# A pipe is borrowed only while it holds bytes, so an idle connection costs none.
_spare_pipes: list[tuple[int, int]] = []


async def ready(sock: socket.socket, *, to_write: bool = False) -> None:
    loop = asyncio.get_running_loop()
    add, remove = (loop.add_writer, loop.remove_writer) if to_write else (loop.add_reader, loop.remove_reader)
    future, descriptor = loop.create_future(), sock.fileno()
    add(descriptor, lambda: None if future.done() else future.set_result(None))
    try:
        await future
    finally:
        remove(descriptor)


async def pump(source: socket.socket, sink: socket.socket, count: Callable[[int], None]) -> None:
    """Copies one direction to its end, and passes the end on."""
    while True:
        await asyncio.sleep(0)  # other connections get a turn
        try:
            if not await _splice(source, sink, count):
                break
        except BlockingIOError:
            await ready(source)
    pass_on_end(sink)


def pass_on_end(sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


async def both(up: Coroutine[Any, Any, None], down: Coroutine[Any, Any, None]) -> None:
    """Runs two directions. A server that stops reading may still have an answer on its way."""
    upload, download = asyncio.ensure_future(up), asyncio.ensure_future(down)
    try:
        await asyncio.wait((upload, download), return_when=asyncio.FIRST_EXCEPTION)
        if upload.done() and isinstance(upload.exception(), OSError):
            await asyncio.wait((download,), timeout=2)
    finally:
        upload.cancel()
        download.cancel()
        results = await asyncio.gather(upload, download, return_exceptions=True)
    for result in results:
        if isinstance(result, Exception):
            raise result


def reset(sock: socket.socket) -> None:
    """Closes so that the peer sees a failure, and not a stream that merely ended."""
    with contextlib.suppress(OSError):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    sock.close()


def tuned(sock: socket.socket) -> socket.socket:
    sock.setblocking(False)
    if sock.family != socket.AF_UNIX:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return sock


async def connect_loopback(port: int, make: Callable[[int], socket.socket]) -> socket.socket:
    """`localhost` is either address, and a server often listens on just one."""
    try:
        return await connect(make(socket.AF_INET), "127.0.0.1", port)
    except ConnectionRefusedError as refused:
        try:
            return await connect(make(socket.AF_INET6), "::1", port)
        except OSError:
            raise refused from None


async def connect(sock: socket.socket, address: str, port: int) -> socket.socket:
    try:
        await asyncio.get_running_loop().sock_connect(tuned(sock), (address, port))
    except BaseException:
        sock.close()
        raise
    return sock


async def _splice(source: socket.socket, sink: socket.socket, count: Callable[[int], None]) -> int:
    """Moves what has arrived, through a pipe, and returns its size. 0 is the end of the stream."""
    pipe, left = _spare_pipes.pop() if _spare_pipes else _new_pipe(), 0
    try:
        size = left = os.splice(source.fileno(), pipe[1], _PIPE_BYTES, flags=os.SPLICE_F_NONBLOCK)
        count(size)
        while left:
            try:
                left -= os.splice(pipe[0], sink.fileno(), left, flags=os.SPLICE_F_NONBLOCK)
            except BlockingIOError:
                await ready(sink, to_write=True)
        return size
    finally:
        if left or len(_spare_pipes) >= 4:
            os.close(pipe[0])
            os.close(pipe[1])
        else:
            _spare_pipes.append(pipe)


def _new_pipe() -> tuple[int, int]:
    pipe = os.pipe()
    with contextlib.suppress(PermissionError):  # past the user's quota, a small pipe is only slower
        fcntl.fcntl(pipe[1], fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    return pipe
