"""Chaining to a company's proxy, behind which public names do not resolve."""

import base64
from types import SimpleNamespace

import pytest

from warden.walls.gateway.steps import denials, works


@pytest.fixture
def proxy(serve):
    """It wants a login, and answers in place of every server, at once if in a tunnel."""
    asked = []

    def talk(client):
        head = client.recv(65536)
        asked.append(head.split(b" HTTP/")[0].decode())
        if base64.b64encode(b"me:p@ss") not in head:
            client.sendall(b"HTTP/1.1 407 Who\r\n\r\n")
        elif not head.startswith(b"CONNECT"):
            client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi")
        else:
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\nhi")

    return SimpleNamespace(address=f"127.0.0.1:{serve(talk)}", asked=asked)


def test_the_callers_proxy_carries_only_what_is_allowed_and_stays_unseen(box, site, heard, proxy):
    box.profile(f'[network]\nallow = ["web.example", "a.test:{site.plain}", "127.0.0.1:{site.plain}"]')
    box.env |= dict.fromkeys(("http_proxy", "HTTPS_PROXY"), f"http://me:p%40ss@{proxy.address}")
    assert works(box, "curl -sS http://web.example/a; cat < /dev/tcp/web.example/443") == "hihi"
    assert "p%40ss" not in works(box, "env")
    denials(box, "curl -sS http://other.example/")
    assert works(box, f"curl -sS http://a.test:{site.plain}/hello") == "hello\n"
    assert box.run("curl http://web.example/", env={"no_proxy": "x.test, .example"}).returncode != 0
    assert proxy.asked == ["GET http://web.example:80/a", "CONNECT web.example:443"]


def test_the_profiles_proxy_carries_any_port_and_its_refusal_is_shown(box, heard, proxy):
    profile = '[network]\nallow = ["git.example:22"]\nproxy = "http://{}"'
    box.profile(profile.format(proxy.address))
    assert "the proxy did not connect (built-in); it answered 407" in denials(
        box, ": < /dev/tcp/git.example/22"
    )
    box.profile(profile.format(f"me:p%40ss@{proxy.address}"))
    assert works(box, "cat < /dev/tcp/git.example/22") == "hi"


def test_addresses_of_both_families_are_allowed_by_range_and_port(box, proxy):
    """These are reserved for documentation, and only the test's proxy hears of them."""
    allow = 'allow = ["192.0.2.0/25:22", "[2001:db8::/64]:22"]'
    box.profile(f'[network]\n{allow}\nproxy = "http://me:p%40ss@{proxy.address}"')
    assert works(box, "cat < /dev/tcp/192.0.2.7/22; cat < /dev/tcp/2001:db8::7/22") == "hihi"
    assert "deedbox allow 192.0.2.200:22" in denials(box, ": < /dev/tcp/192.0.2.200/22")
    assert "--host '[2001:db8::7]:23'" in denials(box, ": < /dev/tcp/2001:db8::7/23")
    assert proxy.asked == ["CONNECT 192.0.2.7:22", "CONNECT [2001:db8::7]:22"]
