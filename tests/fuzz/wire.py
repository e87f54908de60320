"""Targets: what arrives from the network, from an agent's hook, and from the daemon."""

import json
import os
import socket
import ssl
from contextlib import suppress

import dns.message

from deedbox.api import DeedboxError
from deedbox.fast import small_grpc
from deedboxd.errors import Refusal
from deedboxd.policy.context import Context
from deedboxd.policy.endpoints import parse_endpoint, parse_host
from deedboxd.policy.graphql import operations
from deedboxd.policy.likely_port import likely_port
from deedboxd.policy.merge import merge
from deedboxd.policy.network import NetworkPolicy
from deedboxd.policy.profile import Setting
from deedboxd.policy.requests import parse_request_rule, read_request
from deedboxd.tools.agents import targets
from deedboxd.tools.agents.events import deny
from deedboxd.tools.agents.known import sender
from deedboxd.warden.walls.gateway.host_check import Forbidden, HostCheck, Malformed
from deedboxd.warden.walls.gateway.resolver import Resolver
from fuzz.files import json_document
from fuzz.target import KIB, MIB, file_text, halves, os_text, target
from tools.agents import payloads

POLICY = NetworkPolicy(merge([Setting("network.allow", "*.a.test", "f")]).network, (), "enforce")


@target(4 * KIB, "*.é.test:80-90\nB.é.test.", "[2001:db8::]/32:*\n::ffff:192.0.2.1", "192.0.2.0/24\n0x7f.1")
def endpoint(data):
    entry, name = halves(data)
    if host := parse_host(os_text(name)):
        assert parse_host(str(host)) == host
        parse_endpoint(file_text(entry)).opens(host, 80)


@target(8 * KIB, "GET a.test:1/b/**/c*d?e=f query\n/b/%2578/cd;g?e=f&h")
def request_rule(data):
    entry, path = halves(data)
    rule, request = parse_request_rule(file_text(entry)), read_request("GET", path.decode("latin-1"))
    assert rule.denies(request) or not rule.allows(request)


@target(MIB, 'mutation M($a: [B!] = -1.5) { c: d(e: "f\\"") @g { ...H } } # i\nfragment H on J { k } { l }')
def graphql(data):
    operations(data, "")
    operations(json.dumps({"query": file_text(data)}).encode(), "application/json")


def client_hello():
    sent = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(
            ssl.MemoryBIO(), sent, False, "a.test"
        ).do_handshake()
    return sent.read()


@target(
    256 * KIB,
    client_hello(),
    b"\x16\x03\x01\x00\x04\x01\xff\xff\xff\x16\x03\x01\x00\x01a",
    "POST / HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n"
    "GET http://a.test/ HTTP/1.1\r\nHost: a.test\r\nUpgrade: b\r\n\r\n\r\nPRI * HTTP/2.0\r\n",
)
def host_sniffing(data):
    for size in (64 * KIB, 13):
        check = HostCheck("a.test".__eq__, allow_h2c=True)
        with suppress(Malformed, Forbidden):
            passed = [check.feed(data[at : at + size]) for at in range(0, len(data), size)]
            assert data.startswith(b"".join(passed))


@target(
    64 * KIB,
    *(dns.message.make_query("b.a.test", kind, use_edns=0).to_wire() for kind in ("A", "SRV")),
    dns.message.make_query("localhost", "AAAA").to_wire(),
)
def dns_query(data):
    reply = Resolver().answer(data, POLICY, None)
    assert reply is None or reply[:2] == data[:2]


@target(128 * KIB, "ssh -p 22 https://u@a.test/b a.test:1 /dev/tcp/a.test/2")
def port_guess(data):
    assert 0 < (likely_port("a.test", os_text(data).split(" ")) or 1) < 65536


def hook_seeds():
    for agent in payloads.AGENTS:
        for use, tools in payloads.TOOLS.items():
            if agent in tools:
                value = "https://a.test:1/b" if use == "fetch" else "file://~/a%20b/*"
                yield json.dumps(payloads.tool_call(agent, "/p", use, value))
        yield from (json.dumps(make(agent, "/p")) for make in (payloads.start, payloads.after))
    yield json.dumps(payloads.tool_call("claude", "/p", "read", "") | {"tool_name": "Grep"}).replace(
        '"file_path": ""', '"path": "a/b*"'
    )


@target(MIB, *hook_seeds())
def hook_input(data):
    if not isinstance(payload := json_document(data), dict):
        return
    for name in payloads.AGENTS:
        context = Context("/p", "/h", {}, agent=name)
        agent = sender(payload, context)
        with suppress(Refusal):
            if not (event := agent.read(payload, payloads.BEFORE[name], context)):
                continue
            json.dumps(agent.write(event, deny("no")))
            if not (tool := agent.tools.get(event.tool_name)):
                continue
            if tool.use.endswith("shell"):
                os.fsencode(targets.command(event, tool))
            else:
                list(targets.hosts(event, tool) if tool.use == "fetch" else targets.files(event, tool, "/h"))


def frame(kind, flags, stream, payload):
    return len(payload).to_bytes(3) + bytes((kind, flags)) + stream.to_bytes(4) + payload


@target(
    MIB,
    frame(4, 0, 0, b"\0\4\0\1\0\0")
    + frame(8, 0, 1, b"\0\0\0\1")
    + frame(6, 0, 0, b"12345678")
    + frame(0, 8, 1, b"\1\0\0\0\0\5\x08\x01\x12\x01a\0")
    + frame(1, 1, 1, b"\x88\x40\x0bgrpc-status\x019")
    + frame(9, 4, 1, b"\0\x0cgrpc-message\x03%41"),
)
def http2_reply(data):
    ours, theirs = socket.socketpair()
    with ours, theirs, suppress(DeedboxError):
        call = small_grpc.Call(ours, "/a/B")
        for at in range(0, len(data), 16 * KIB):
            theirs.sendall(data[at : at + 16 * KIB])
            for message in call.receive():
                small_grpc.Message(message).text(2)
