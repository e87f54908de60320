"""A person is asked about hosts that no list names."""

import json

from box import wait_for
from deedboxd.policy.ceiling import Ceiling
from deedboxd.policy.network import NetworkPolicy
from scratch_user import profile_of, settings
from warden.walls.gateway.steps import denials, network, works

ASK = 'unlisted = "ask"'


def test_a_listed_host_passes_and_always_lists_another(box, site):
    network(box, ASK, allow=[f"a.test:{site.plain}"])
    fetch = f"curl -sS b.test:{site.plain}/hello"
    assert works(box, f"curl -sS a.test:{site.plain}/hello") == "hello\n"
    assert f"deedbox allow b.test:{site.plain}" in denials(box, fetch)
    with box.spawn(["deedbox", "approve"], stdin=-1, stdout=-1, text=True) as person:
        assert "Waiting" in person.stdout.readline()
        with box.spawn(["deedbox", "run", "-c", fetch], stdin=-3, stdout=-1, text=True) as run:
            asked = json.loads(wait_for(lambda: box.cli("approve", "--json").stdout))
            box.host(f"deedbox approve {asked['id']} always")
            assert run.stdout.read() == "hello\n"
        person.kill()
    assert works(box, fetch) == "hello\n"


def test_nobody_is_asked_about_a_denied_or_private_host_or_past_the_ceiling():
    text = f'[network]\n{ASK}\ndeny = ["b.test"]'
    policy = NetworkPolicy(profile_of(text).network, (), "enforce")
    hosts = ("a.test", "b.test", "10.0.0.1", "169.254.169.254")
    assert [policy.judge_host(host, 443).action for host in hosts] == ["ask", "deny", "deny", "deny"]
    ceiling = Ceiling("ceiling", [], frozenset({"network.allow"}), "/p", "/h")
    assert ceiling.apply(settings(text)).network.unlisted == "deny"


def test_a_host_that_was_allowed_once_is_closed_to_the_sessions_next_run(box, site):
    network(box, "", allow=[f"a.test:{site.plain}"])
    box.host(f"deedbox allow --once b.test:{site.plain}")
    fetched = [box.run(f"curl -s b.test:{site.plain}/hello", "--session", "s").stdout for _ in range(2)]
    assert fetched == ["hello\n", ""]
