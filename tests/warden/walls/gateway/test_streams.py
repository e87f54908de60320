"""TCP behaves through the gateway as it does without it, whatever clients do."""

import hashlib
import random
import socket
import struct
import subprocess

import psutil
import pytest

from box import wait_for
from processes import has_gone
from warden.walls.gateway.steps import free_port, network, works

CONNECT = "import socket, sys\nlink = socket.create_connection((sys.argv[1], int(sys.argv[2])), 60)\n"
HALF_CLOSE = """
print(link.recv(99).decode())
link.sendall(open("sent", "rb").read())
link.shutdown(socket.SHUT_WR)
print(link.makefile().read())
"""
ROUGH = r"""
import errno, random, resource, socket, sys, urllib.request
resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
noise, udp, held = random.Random(1), socket.socket(type=socket.SOCK_DGRAM), []
for size in range(200):
    udp.sendto(noise.randbytes(4) + noise.choice([b"\0\1", b""]) + noise.randbytes(size), ("127.0.0.1", 53))
held.append(socket.create_connection(("127.0.0.1", 53)))
held[0].send(b"\xff\xffslow")
for call in (lambda to: udp.sendto(b"x", to), udp.connect):
    try:
        call((socket.gethostbyname("a.test"), 443))
        sys.exit("UDP left")
    except OSError as error:
        assert error.errno == errno.ENETUNREACH
for number in range(1100):
    held.append(socket.create_connection(("ab"[number % 2] + ".test", int(sys.argv[1]))))
    start = noise.choice([b"\x16\x03\x01\0\x04", b"GET / HTTP/1.1\r\n\0\r\n\r\n", b""])
    held[-1].send(b"GET / HTTP/1.1\r\nHo" if number < 1000 else start + noise.randbytes(40))
for host in ("a", "b"):
    print(urllib.request.urlopen(f"http://{host}.test:{sys.argv[1]}/hello").read().decode(), end="")
"""


def greet_then_digest(connection):
    connection.sendall(b"220 ready")
    connection.sendall(hashlib.sha256(connection.makefile("rb").read()).hexdigest().encode())


def test_a_server_may_speak_first_and_answer_after_the_client_has_finished(box, serve):
    port = serve(greet_then_digest)
    network(box, allow=[f"a.test:{port}"], host_ports=[port])
    box.write("talk.py", CONNECT + HALF_CLOSE)
    for host, sent in (
        ("a.test", b""),
        ("a.test", b"x" * 3_000_000),
        ("a.test", b"some words " * 100_000),
        ("localhost", random.Random(1).randbytes(3_000_000)),
    ):
        box.write("sent", sent)
        assert (
            works(box, f"python talk.py {host} {port}") == f"220 ready\n{hashlib.sha256(sent).hexdigest()}\n"
        )


def test_a_client_may_go_on_after_the_server_has_finished_and_its_last_bytes_arrive(box, serve):
    got = []

    def listen_only(connection):
        connection.shutdown(socket.SHUT_WR)
        got.append(connection.makefile("rb").read())

    port = serve(listen_only)
    network(box, allow=[f"a.test:{port}"])
    works(box, f"exec 3<>/dev/tcp/a.test/{port}; cat <&3; head -c 2000000 /dev/zero >&3")
    assert wait_for(lambda: got) == [bytes(2_000_000)]


def test_a_closed_port_and_a_reset_are_seen_as_such(box, serve):
    def abort(connection):
        connection.recv(1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        connection.close()

    network(box, allow=["a.test:*"])
    assert "Connection refused" in box.run(f": < /dev/tcp/a.test/{free_port()}").stderr
    assert (
        "Connection reset" in box.run(f"exec 3<>/dev/tcp/a.test/{serve(abort)}; echo 1 >&3; cat <&3").stderr
    )


@pytest.mark.parametrize("inspected", [False, True])
def test_large_bodies_cross_whole_and_a_connection_is_used_again(box, site, inspected):
    network(box, allow=["a.test:*"], allow_requests=["* a.test:*/**"] if inspected else [])
    content = random.Random(1).randbytes(8_000_000)
    box.write(site.root / "big", content)
    url = f"https://a.test:{site.port}"
    fetch = f"curl -sS -w '%{{num_connects}} ' -o 1 {url}/big -o 2 {url}/big"
    assert works(box, f"{fetch}; curl -sS --data-binary @2 {url}/size") == "1 0 8000000"
    assert (box.project / "1").read_bytes() == (box.project / "2").read_bytes() == content


def test_noise_and_a_thousand_slow_clients_do_not_stall_the_session(box, site):
    network(box, allow=["a.test:*"], allow_requests=["GET b.test:*/**"])
    box.write("rough.py", ROUGH)
    result = box.run(f"python rough.py {site.plain}", "--session", "s")
    assert result.stdout == "hello\n" * 2, result.stderr
    assert works(box, f"curl -sS http://a.test:{site.plain}/hello", "--session", "s") == "hello\n"


def test_nothing_gets_out_once_the_gateway_is_dead(box, site):
    network(box, allow=["a.test:*"])
    loop = f"while :; do curl -s http://a.test:{site.plain}/hello; sleep .05; done"
    client = box.spawn(["deedbox", "run", "-c", loop], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    wait_for(lambda: site.seen)
    shells = (p for p in psutil.process_iter(["cmdline", "name"]) if loop in (p.info["cmdline"] or ()))
    shell = next(p for p in shells if p.info["name"] == "bash")
    next(p for p in shell.parents() if p.name() not in ("bwrap", "bash") and p.num_threads() > 1).kill()
    assert client.wait(30) != 0
    wait_for(lambda: has_gone(shell))
