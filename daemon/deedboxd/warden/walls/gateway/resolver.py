"""The resolver inside the sandbox. It asks nobody, and gives an allowed name a made-up address.

A later connect() to that address tells the gateway which name was meant (`name_of`).

Trusts: dnspython's parser, on one question of bounded size, and the policy.
Guarantees: no data leaves in a lookup, and a denied name does not exist. An answer opens nothing by
itself, since the connect() is judged again.
"""

import re
import socket
import time
from ipaddress import IPv4Address

import dns.exception
import dns.message
import dns.opcode
import dns.rcode
import dns.rdatatype
import dns.rrset

from deedboxd.policy.deeds import ALLOW
from deedboxd.policy.endpoints import is_loopback, parse_host
from deedboxd.policy.likely_port import likely_port
from deedboxd.policy.network import Host, NetworkPolicy, refusal
from deedboxd.warden.network.loopback import NAME_ADDRESSES, OWN_ADDRESS
from deedboxd.warden.network.queries import MAX_QUERY_BYTES
from deedboxd.warden.record.recorder import Actor

_LOOPBACK = {dns.rdatatype.A: "127.0.0.1", dns.rdatatype.AAAA: "::1"}
_SAME_LOOKUP_SECONDS = 1


class Resolver:
    def __init__(self) -> None:
        self._addresses: dict[str, IPv4Address] = {}
        self._names: dict[Host, str] = {}
        self._recent: dict[tuple[str, tuple[str, ...], str], float] = {}
        self._own_name = parse_host(socket.gethostname())

    def name_of(self, address: Host) -> str | None:
        return self._names.get(address)

    def answer(self, packet: bytes, policy: NetworkPolicy | None, actor: Actor | None) -> bytes | None:
        """The reply to a query, or None for a packet that is not one."""
        # Many questions, whose names point into each other, would take long to read.
        if len(packet) > MAX_QUERY_BYTES or packet[4:6] != b"\0\1":
            return None
        try:
            query = dns.message.from_wire(packet, question_only=True)
            reply = dns.message.make_response(query, recursion_available=True)
        except dns.exception.DNSException:
            return None
        if query.opcode() != dns.opcode.QUERY:
            return None
        question = query.question[0]
        values = self._look_up(question.name.to_text(omit_final_dot=True), question.rdtype, policy, actor)
        if values is None:
            reply.set_rcode(dns.rcode.NXDOMAIN)
        elif values:
            reply.answer.append(dns.rrset.from_text_list(question.name, 0, "IN", question.rdtype, values))
        return reply.to_wire()

    def _look_up(
        self, text: str, kind: dns.rdatatype.RdataType, policy: NetworkPolicy | None, actor: Actor | None
    ) -> list[str] | None:
        """The values of the records, or None for "no such name". It logs the lookup."""
        name = parse_host(text)
        if not isinstance(name, str):
            if actor and self._is_new(actor, text):
                actor.record("dns", text, refusal("not a host name"))
            return None
        if name.endswith((".in-addr.arpa", ".ip6.arpa")) and kind == dns.rdatatype.PTR:
            return None
        if is_loopback(name) or (name == self._own_name and not (policy and policy.lists(name))):
            return [_LOOPBACK[kind]] if kind in _LOOPBACK else []
        # Clients look for service records beside a host, and do without them.
        if policy is None or (name[0] == "_" and kind not in _LOOPBACK and policy.lists(_host_of(name))):
            return None
        judgement = policy.judge_host(name, None)
        if actor and self._is_new(actor, name):
            if judgement.action == "deny" and judgement.grant:
                closer = policy.judge_host(name, likely_port(name, actor.argv))
                actor.record("dns", name, closer if closer.grant else judgement)
            else:
                # The question or the audit belongs to the connection, which has a port.
                actor.record("dns", name, judgement if judgement.action in ("deny", "audit") else ALLOW)
        if judgement.action == "deny":
            return None
        return [str(self._address_for(name))] if kind == dns.rdatatype.A else []

    def _address_for(self, name: str) -> IPv4Address:
        """The name's own address in this session. When the range is used up, the oldest is given again."""
        if name not in self._addresses:
            if len(self._addresses) < NAME_ADDRESSES.num_addresses - 3:
                address = OWN_ADDRESS + 1 + len(self._addresses)
            else:
                address = self._addresses.pop(next(iter(self._addresses)))
            self._addresses[name], self._names[address] = address, name
        return self._addresses[name]

    def _is_new(self, actor: Actor, name: str) -> bool:
        """One lookup is several queries: one for each type of record, and again after a failure."""
        key, now = (actor.run, actor.argv, name), time.monotonic()
        if key in self._recent and now - self._recent[key] < _SAME_LOOKUP_SECONDS:
            return False
        if len(self._recent) > 4096:
            self._recent.clear()
        self._recent[key] = now
        return True


def _host_of(service: str) -> str:
    return re.sub(r"^(?:_[^.]*\.)+", "", service)
