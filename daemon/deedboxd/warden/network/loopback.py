"""The addresses of a session's network, and the listeners that the warden opens on a loopback.

Trusts: that `Inside` runs work in the session's network namespace.
Guarantees: it listens on 127.0.0.1 and ::1 alone.
"""

import errno
import os
import socket
from collections.abc import Callable
from ipaddress import IPv4Address, IPv4Network
from typing import Protocol, TypeVar

T = TypeVar("T")

# The resolver gives each allowed name an address from this range, which is reserved for benchmarks.
NAME_ADDRESSES = IPv4Network("198.18.0.0/15")
# Without an address besides 127.0.0.1, getaddrinfo(AI_ADDRCONFIG) concludes that there is no network.
OWN_ADDRESS = IPv4Address("198.18.0.1")
RESOLVER = ("127.0.0.1", 53)
# The inodes of the listeners that the gateway itself has opened in the session.
own_listeners: set[int] = set()


class Inside(Protocol):
    def __call__(self, work: Callable[[], T], /) -> T:
        """Runs the work on a thread in the session's network namespace. Its sockets then work on any."""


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
