"""Sets up the session's network namespace, which has no device but loopback, and marks its sockets.

Trusts: that it is called in that namespace, with the capabilities that runs lack.
Guarantees: it adds no device and no route that leads out. No mark is 0, and none repeats within a billion.
"""

import fcntl
import itertools
import socket
import struct

from deedboxd.warden.network.loopback import OWN_ADDRESS, RESOLVER

# Marks with this bit are routed to the listener. Others only say who sent a DNS query.
ROUTED = 1 << 30

SO_RCVMARK = 75
SIOCSIFFLAGS, SIOCSIFADDR, SIOCSIFNETMASK, IFF_UP = 0x8914, 0x8916, 0x891C, 1
# struct ifreq, holding flags or an address.
_IFREQ = struct.Struct("16sH2x4s16x")

_marks = itertools.count()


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
