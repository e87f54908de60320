"""Sets up the session's network namespace, which has no device but loopback, and marks its sockets.

Trusts: that `Inside` runs work in that namespace, with the capabilities that runs lack.
Guarantees: it adds no device and no route that leads out. No mark is 0, and none repeats within a billion.
"""

import errno
import fcntl
import itertools
import os
import socket
import struct
from collections.abc import Callable
from ipaddress import IPv4Address, IPv4Network
from typing import Protocol, TypeVar

T = TypeVar("T")

# The resolver gives each allowed name an address from this range, which is reserved for benchmarks.
NAME_ADDRESSES = IPv4Network("198.18.0.0/15")
# Without an address besides 127.0.0.1, getaddrinfo(AI_ADDRCONFIG) concludes that there is no network.
OWN_ADDRESS = IPv4Address("198.18.0.1")
RESOLVER = ("127.0.0.1", 53)
# Marks with this bit are routed to the listener. Others only say who sent a DNS query.
ROUTED = 1 << 30

SO_RCVMARK = 75
SIOCSIFFLAGS, SIOCSIFADDR, SIOCSIFNETMASK, IFF_UP = 0x8914, 0x8916, 0x891C, 1
# struct ifreq, holding flags or an address.
_IFREQ = struct.Struct("16sH2x4s16x")

_marks = itertools.count()
# The inodes of the listeners that the gateway itself has opened in the session.
own_listeners: set[int] = set()


class Inside(Protocol):
    def __call__(self, work: Callable[[], T], /) -> T:
        """Runs the work on a thread in the session's network namespace. Its sockets then work on any."""


def bring_up() -> socket.socket:
    """Call it inside. Every session pays for this, so it is a few ioctls. Returns the resolver's socket."""
    set_option("ip_unprivileged_port_start", 0)
    # The host's choice is inherited, and BBR's pacing nearly halves loopback's speed. Every kernel has Reno.
    set_option("tcp_congestion_control", "reno")
    queries = socket.socket(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
    fcntl.ioctl(queries, SIOCSIFFLAGS, _IFREQ.pack(b"lo", IFF_UP, b""))
    for request, value in ((SIOCSIFADDR, OWN_ADDRESS.packed), (SIOCSIFNETMASK, b"\xff" * 4)):
        fcntl.ioctl(queries, request, _IFREQ.pack(b"lo:own", socket.AF_INET, value))
    queries.setsockopt(socket.SOL_SOCKET, SO_RCVMARK, 1)
    queries.bind(RESOLVER)
    return queries


def set_option(name: str, value: int | str) -> None:
    with open(f"/proc/sys/net/ipv4/{name}", "w") as setting:
        setting.write(str(value))


def mark(sock: socket.socket, routed: int = 0) -> int:
    """Gives the socket a mark of its own, and returns it."""
    number = routed | (next(_marks) % (ROUTED - 1) + 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, number)
    return number


def listen_inside(port: int) -> list[socket.socket]:
    """Call it inside. Listeners on the session's loopback, which are not taken for a run's server."""
    listeners = listen_on_loopback(port)
    own_listeners.update(os.fstat(listener.fileno()).st_ino for listener in listeners)
    return listeners


def listen_on_loopback(port: int) -> list[socket.socket]:
    """Listeners on 127.0.0.1 and, where there is IPv6, on the same port of ::1."""
    listeners = [socket.create_server(("127.0.0.1", port), backlog=4096)]
    try:
        address = ("::1", listeners[0].getsockname()[1])
        listeners.append(socket.create_server(address, family=socket.AF_INET6, backlog=4096))
    except OSError as error:
        # `localhost` would lead some programs to whoever holds the other half.
        if error.errno == errno.EADDRINUSE:
            listeners[0].close()
            raise
    for listener in listeners:
        listener.setblocking(False)
    return listeners
