"""A session's own loopback, and the ports that cross its edge."""

import socket
import subprocess
import sys

import psutil
import pytest

from box import wait_for
from warden.walls.gateway.steps import denials, free_port, listens, network, works

ONE = ("--session", "one")


def agent(conversation, *flags):
    return "--agent", "claude", "--session", conversation, *flags


def serving(port):
    """A command that leaves a server running."""
    wait = f"until curl -so /dev/null localhost:{port}; do sleep .1; done"
    return f"python -m http.server {port} &>/dev/null & {wait}"


def test_a_server_belongs_to_its_session_until_it_is_published(box):
    port = free_port()
    fetch = f"curl -sSo /dev/null http://localhost:{port}/"
    start = f"python -m http.server {port} &>/dev/null & until {fetch} 2>/dev/null; do sleep .1; done"
    network(box)
    works(box, start, *ONE)
    works(box, fetch, *ONE)
    assert box.run(fetch, "--session", "two").returncode == 7 and not listens(port)
    network(box, publish=[port])
    works(box, "true", *ONE)
    box.host(fetch)
    works(box, "true", "--session", "two")
    works(box, f"pkill -f '^python -m http.server'; while {fetch} 2>/dev/null; do sleep .1; done", *ONE)
    works(box, start, *ONE)
    box.cli("session", "end", "one")
    wait_for(lambda: not listens(port))
    wait_for(
        lambda: not any(str(port) in (p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"]))
    )


@pytest.mark.parametrize(("family", "address"), [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")])
def test_a_busy_port_stops_nothing_and_is_taken_once_it_is_free(box, family, address):
    network(box, publish=[port := free_port()])
    with socket.create_server((address, port), family=family):
        works(box, "true", *ONE)
        busy = box.run(serving(port), *ONE)
    assert busy.returncode == 0 and f"port {port} cannot be opened from the host" in busy.stderr
    wait_for(lambda: listens(port))
    network(box)
    works(box, "true", *ONE)
    wait_for(lambda: not listens(port))


def test_an_agents_server_is_open_to_the_host_and_to_its_projects_conversations_alone(box):
    port = free_port()
    fetch = f"curl -sS localhost:{port}/note"
    box.write("note", "hello")
    other = box.write("../other/file", "").parent
    assert f"at localhost:{port}" in box.run(serving(port), *agent("one")).stderr
    assert box.host(fetch) == works(box, fetch, *agent("one")) == works(box, fetch, *agent("two")) == "hello"
    assert box.run(fetch, *agent("three"), cwd=other).returncode == 7
    assert box.run(fetch, *agent("four"), "-p", "strict").returncode == 7
    works(
        box, f"pkill -f '^python -m http.server'; while {fetch} &>/dev/null; do sleep .1; done", *agent("one")
    )
    wait_for(lambda: not listens(port))
    assert box.run(fetch, *agent("two")).returncode == 7


def test_what_is_not_shared_stays_in_its_session(box):
    for port, flags in (
        (free_port(), agent("a", "-p", "strict")),
        (free_port(), agent("b", "-p", "ci")),
        (981, agent("c")),
    ):
        works(box, serving(port), *flags)
        assert not listens(port)


def test_the_gateways_own_listeners_are_not_taken_for_servers(box, site):
    network(box, host_ports=[site.plain])
    assert works(box, f"curl -sS localhost:{site.plain}/hello", *agent("one")) == "hello\n"


def test_a_server_on_the_hosts_loopback_is_out_of_reach_and_the_denial_says_so(box, site):
    fetch = f"curl -sS http://127.0.0.1:{site.plain}/hello"
    assert f"deedbox allow localhost:{site.plain}" in denials(box, fetch)
    assert not site.seen
    assert "deedbox:" not in box.run(f"curl http://127.0.0.1:{free_port()}/").stderr
    own = f"import socket as s; own = s.create_server(('127.0.0.1', {site.plain}))"
    works(box, f"python -c \"{own}; s.socket(s.AF_INET6).connect_ex(('::1', {site.plain}))\"")
    network(box, host_ports=[site.plain])
    assert works(box, fetch) == "hello\n"


def test_a_warden_starts_without_the_gateways_libraries():
    listing = "import sys, deedboxd.warden.zygote; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", listing], text=True).split()
    assert "deedboxd.warden.walls.gateway.gateway" in loaded
    assert not {"asyncio", "ssl", "pyroute2", "dns", "h11", "cryptography"}.intersection(loaded)
