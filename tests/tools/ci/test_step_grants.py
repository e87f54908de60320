"""A profile's [steps] tables: how they are read, added up, and written by a trial."""

import pytest

from deedboxd.errors import Refusal
from deedboxd.policy.layer import grants_for, parse_layer
from deedboxd.policy.network import NetworkPolicy
from deedboxd.policy.profile import Entry, Network, Setting
from deedboxd.policy.requests import read_request
from deedboxd.tools.ci.trial import Lessons, program_pattern

PROFILE = """[steps."Owner/*"]
network.allow = ["a.test"]
programs = ["node"]

[steps.release]
publish = true
"""


def grants(text, *names):
    return grants_for(names, parse_layer(text.encode(), "f").steps)


def test_a_table_applies_only_to_the_steps_that_it_names():
    assert parse_layer(PROFILE.encode(), "f").settings == ()
    action, release = grants(PROFILE, "owner/name", "build"), grants(PROFILE, "run:", "release")
    assert ([each.value for each in action.settings], action.publish) == (["a.test"], False)
    assert (release.settings, release.publish) == ((), True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[steps]\npublish = true", "a table of its own"),
        ('[steps."a/b@v1"]', "with no version"),
        ('[steps.a]\npublish = "true"', "true or false"),
        ("[steps.a]\npubish = true", "did you mean publish"),
        ('[steps.a]\nmode = "audit"', "unknown key mode"),
        ("[steps.a]\nnetwork.alow = []", r'\[steps."a"\]: .* network.allow'),
    ],
)
def test_a_mistake_is_named(text, cause):
    with pytest.raises(Refusal, match=cause):
        parse_layer(text.encode(), "f")


@pytest.mark.parametrize(
    "text", ["", PROFILE, "\ufeff" + PROFILE.replace("\n", "\r\n"), 'steps.release.env.pass = ["A"]']
)
def test_a_trial_adds_to_the_tables_that_are_there(text):
    lessons, added = (
        Lessons(),
        [Setting("network.allow", "b.test", "f"), Setting("network.host_ports", "1", "f")],
    )
    for name in ("Owner/*", "release", "run:"):
        lessons[name].settings |= dict.fromkeys(added)
        lessons[name].switches.add("checkout_token")
        lessons[name].lists["programs"].add(program_pattern("test-3fa9c01b"))
    for name in ("owner/name", "release", "run:"):
        before, after = grants(text, name), grants(lessons.added_to(text), name)
        assert set(after.settings) == {*before.settings, *added} and after.checkout_token
        assert after.programs == (*before.programs, "test-*") and after.publish == before.publish


@pytest.mark.parametrize(
    ("method", "path", "action"),
    [
        ("GET", "/@scope%2fname", "allow"),
        ("HEAD", "/", "allow"),
        ("POST", "/npm/-/npm/v1/security/advisories/bulk", "allow"),
        ("PUT", "/name", "deny"),
        ("DELETE", "/name/-rev/1", "deny"),
        ("POST", "/legacy/", "deny"),
        ("POST", "/-/npm/v1/tokens", "deny"),
    ],
)
def test_a_registry_takes_only_reads(method, path, action):
    policy = NetworkPolicy(Network(read_only=(Entry("r.test:443", "ci"),)), (), "enforce")
    assert policy.judge_request("r.test", 443, read_request(method, path)).action == action
    assert policy.judge_request("other.test", 443, read_request(method, path)).action == "allow"
    assert policy.judge_host("r.test", 443).action == "deny"
