"""Gives marked sockets a route to every address, and leads that route to the gateway's listener.

Trusts: the kernel's routing rules and nftables, and that runs lack the capability to set a mark or to
change either.
Guarantees: the route ends on the namespace's own loopback. A socket with no mark has no route at all, and
nor has any socket if this cannot be set up.
"""

import errno
import socket
import struct
from typing import Any

from pyroute2 import IPRoute, NetlinkError
from pyroute2.netlink.nfnetlink.nftsocket import Cmp, Meta
from pyroute2.nftables.expressions import genex
from pyroute2.nftables.main import NFTables

from deedboxd.warden.network.loopback import OWN_ADDRESS, listen_inside
from deedboxd.warden.walls.gateway.namespace import ROUTED, set_option

_LO, _TABLE, _SCOPE_HOST, _NFPROTO_INET = 1, 100, 254, 1


def open_routes() -> list[socket.socket]:
    """Call it inside the namespace. Returns the listeners at which marked connections arrive."""
    try:
        set_option("tcp_fwmark_accept", 1)  # an accepted socket takes the mark of its client
        listeners = listen_inside(0)
        _redirect_marked(listeners[0].getsockname()[1])
        with IPRoute() as route:
            _route_marked(route, socket.AF_INET, "0.0.0.0/0", str(OWN_ADDRESS))
            if len(listeners) > 1:
                _route_marked(route, socket.AF_INET6, "::/0", "::1")
    except (OSError, NetlinkError) as error:
        raise OSError(
            errno.ENETUNREACH,
            f"{error}. It needs nftables with NAT; try `sudo modprobe -a nf_tables nft_chain_nat nft_redir`",
        ) from error
    return listeners


def _route_marked(route: Any, family: int, everything: str, source: str) -> None:
    route.route(
        "add",
        family=family,
        dst=everything,
        type="local",
        oif=_LO,
        table=_TABLE,
        scope=_SCOPE_HOST,
        prefsrc=source,
    )
    route.rule("add", family=family, table=_TABLE, priority=100, fwmark=ROUTED, fwmask=ROUTED)


def _redirect_marked(port: int) -> None:
    def value(data: bytes) -> dict[str, Any]:
        return {"attrs": [("NFTA_DATA_VALUE", data)]}

    expressions = [
        genex("meta", {"dreg": 1, "key": Meta.NFT_META_L4PROTO}),
        genex("cmp", {"sreg": 1, "op": Cmp.NFT_CMP_EQ, "data": value(bytes([socket.IPPROTO_TCP]))}),
        genex("meta", {"dreg": 1, "key": Meta.NFT_META_MARK}),
        genex("cmp", {"sreg": 1, "op": Cmp.NFT_CMP_NEQ, "data": value(bytes(4))}),
        genex("immediate", {"dreg": 1, "data": value(struct.pack("!H", port))}),
        genex("redir", {"reg_proto_min": 1}),
    ]
    with NFTables(nfgen_family=_NFPROTO_INET) as tables:
        tables.table("add", name="deedbox")
        tables.chain("add", table="deedbox", name="out", hook="output", type="nat", priority=0)
        tables.rule("add", table="deedbox", chain="out", expressions=[expressions])
