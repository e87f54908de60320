"""Which names are looked up and reached, and what the log and the denials say of them."""

import re
import subprocess

from box import wait_for
from warden.walls.gateway.steps import deeds, denials, network, works

SENDTO = """
import dns.message, dns.query, sys
query = dns.message.make_query(sys.argv[2], "A")
print(getattr(dns.query, sys.argv[1])(query, "127.0.0.1", timeout=30).rcode().name)
"""


def test_refused_names_are_never_looked_up_however_they_are_asked_for(box, site, heard):
    box.profile(f'[network]\nallow = ["*.a.test:{site.plain}", "127.0.0.1:{site.plain}"]')
    said = denials(box, f"getent hosts localhost $(hostname); curl -sS http://secret.test:{site.plain}/")
    assert said.count("deedbox:") == 1 and f"allow secret.test:{site.plain}" in said
    box.write("ask.py", SENDTO)
    asked = box.run("for way in udp tcp; do python ask.py $way $way.test; python ask.py $way x.a.test; done")
    assert asked.stdout.split() == ["NXDOMAIN", "NOERROR"] * 2
    refused = [(deed["target"], deed["argv"][2]) for deed in box.log("--last", "--denied")]
    assert refused == [("udp.test", "udp"), ("tcp.test", "tcp")]
    assert not heard
    assert works(box, f"curl -sS http://x.a.test:{site.plain}/hello") == "hello\n"
    assert set(heard) == {"x.a.test"}


def test_following_each_denials_grant_gets_through_over_ipv4_and_ipv6(box, serve, heard):
    for name, address in (("a.test", "127.0.0.1"), ("six.test", "::1")):
        port = serve(lambda connection: connection.sendall(b"hi"), address)
        command = f"cat < /dev/tcp/{name}/{port}"
        for cause in (f"dns {name}", f"it leads to {address}"):
            said = denials(box, command)
            assert cause in said and "None" not in said
            box.host(re.search(r"To allow it: (.*)", said)[1])
        assert works(box, command) == "hi"


def test_each_deed_has_its_process_name_port_and_bytes(box, serve):
    port = serve(lambda connection: connection.sendall(connection.makefile("rb").read(1000) * 3))
    network(box, allow=[f"a.test:{port}"])
    talk = f"exec 3<>/dev/tcp/a.test/{port}; head -c 1000 /dev/zero >&3; wc -c <&3"
    assert works(box, f"bash -c '{talk}'; :") == "3000\n"
    (lookup,), (connection,) = deeds(box, "dns"), deeds(box, "connect")[-1:]
    assert (lookup["target"], connection["target"]) == ("a.test", f"a.test:{port}")
    assert lookup["pid"] == connection["pid"] > 0 and lookup["argv"] == connection["argv"] == [
        "bash",
        "-c",
        talk,
    ]
    assert (connection["count"], connection["sent"], connection["received"]) == (1, 1000, 3000)


def test_an_allowed_connection_cannot_ask_for_another_site(box, site):
    network(box, allow=["a.test:*"])
    for trick in (
        f"-H 'Host: b.test' http://a.test:{site.plain}",
        f"--connect-to ::a.test: https://b.test:{site.port}",
    ):
        assert "another host" in denials(box, f"curl -sS {trick}/hello")
        assert not site.seen
        assert box.host(f"curl -sS --connect-to ::127.0.0.1: {trick}/hello") == "hello\n"
        site.seen.clear()


def test_a_fetch_rule_makes_curl_an_evaded_miss(box, site):
    network(box, allow=["a.test:*"])
    fetch = f"curl -sS http://a.test:{site.plain}/hello"
    works(box, fetch)
    box.claude_rules(deny=["WebFetch(domain:a.test)"])
    assert "WebFetch(domain:a.test)" in denials(box, fetch)
    assert [deed["miss"] for deed in box.log("--last", "--denied")] == ["evaded"]


def test_audit_mode_lets_unlisted_hosts_through_but_not_inwards(box, site, heard):
    network(box)
    fetch = f"curl -sS http://HOST:{site.plain}/hello"
    denials(box, fetch.replace("HOST", "a.test"))
    audited = box.run(fetch.replace("HOST", "a.test"), "--mode", "audit")
    assert audited.stdout == "hello\n" and "audit mode let" in audited.stderr
    connection = deeds(box, "connect")[-1]
    assert (connection["decision"], connection["target"]) == ("audited", f"a.test:{site.plain}")
    assert "private address" in denials(box, fetch.replace("HOST", "inner.test"), "--mode", "audit")
    assert len(site.seen) == 1


def test_a_host_under_ask_waits_for_a_person(box, site):
    network(box, ask=[f"a.test:{site.plain}"])
    fetch, session = f"curl -sS http://a.test:{site.plain}/hello", ("--session", "s")
    assert "nobody was there to ask" in denials(box, fetch, *session)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with box.spawn(["deedbox", "approve"], **pipes) as person:
        try:
            assert "Waiting" in person.stdout.readline()
            for answer, fetched in (("n", 0), ("o", 1), ("s", 2)):
                run = box.spawn(["deedbox", "run", *session, "-c", fetch], **pipes)
                waiting = wait_for(lambda: box.cli("approve", "--json").stdout)
                assert f"a.test:{site.plain}" in waiting and len(site.seen) == max(fetched - 1, 0)
                person.stdin.write(answer + "\n")
                assert run.communicate()[0] == ("hello\n" if fetched else "")
        finally:
            person.terminate()
    assert works(box, fetch, *session) == "hello\n"
    assert "nobody was there to ask" in denials(box, fetch, "--session", "other")
