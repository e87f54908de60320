"""Asks the kernel about the sockets in the network namespace of the calling thread.

Trusts: the kernel's sock_diag and /proc.
Guarantees: it only reads, and dials nothing.
"""

import contextlib
import os
import socket
import struct
from collections.abc import Iterator

NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY = 4, 20
NLM_F_REQUEST, NLM_F_DUMP = 0x1, 0x300
TCP_LISTEN = 10

_HEADER = struct.Struct("IHHII")
_INET_REQUEST = struct.Struct("BB2xI48x")
_INODE = struct.Struct("68xI")
# Any address, 127.0.0.1 and ::1, as struct inet_diag_msg holds them.
_LOCAL_ADDRESSES = (
    bytes(16),
    socket.inet_aton("127.0.0.1") + bytes(12),
    socket.inet_pton(socket.AF_INET6, "::ffff:127.0.0.1"),
    socket.inet_pton(socket.AF_INET6, "::1"),
)


def open_diag() -> socket.socket:
    return socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_SOCK_DIAG)


def dump(diag: socket.socket, request: bytes) -> Iterator[bytes]:
    """The kernel's description of each socket that the request selects."""
    flags = NLM_F_REQUEST | NLM_F_DUMP
    diag.send(_HEADER.pack(_HEADER.size + len(request), SOCK_DIAG_BY_FAMILY, flags, 0, 0) + request)
    while data := diag.recv(1 << 16):
        while data:
            size, kind, *_ = _HEADER.unpack_from(data)
            if kind != SOCK_DIAG_BY_FAMILY:
                if code := -int.from_bytes(data[_HEADER.size :][:4], "little", signed=True):
                    raise OSError(code, os.strerror(code), "sock_diag")
                return
            yield data[_HEADER.size : size]
            data = data[(size + 3) & ~3 :]


def is_listening(port: int) -> bool:
    """Whether a TCP server is known to have the port. It is not dialled."""
    try:
        with open_diag() as diag:
            return any(int.from_bytes(answer[4:6]) == port for answer in _tcp_listeners(diag))
    except OSError:
        return False


def loopback_listeners() -> dict[int, int]:
    """The port of each TCP socket that would answer `localhost`, by the socket's inode."""
    with open_diag() as diag:
        local = (answer for answer in _tcp_listeners(diag) if answer[8:24] in _LOCAL_ADDRESSES)
        return {_INODE.unpack_from(answer)[0]: int.from_bytes(answer[4:6]) for answer in local}


def _tcp_listeners(diag: socket.socket) -> Iterator[bytes]:
    for family in (socket.AF_INET, socket.AF_INET6):
        yield from dump(diag, _INET_REQUEST.pack(family, socket.IPPROTO_TCP, 1 << TCP_LISTEN))


def udp_inode(port: int) -> int | None:
    """The socket that is bound to a UDP port in the calling thread's namespace."""
    for table in ("udp", "udp6"):
        with contextlib.suppress(FileNotFoundError), open(f"/proc/thread-self/net/{table}") as rows:
            for fields in map(str.split, rows):
                if fields[1].endswith(f":{port:04X}"):
                    return int(fields[9])
    return None
