import json
import tomllib
from ipaddress import ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from box import REPOSITORY
from deedboxd.errors import Refusal
from deedboxd.policy.agent_rules import Rule
from deedboxd.policy.endpoints import parse_endpoint
from deedboxd.policy.graphql import operations
from deedboxd.policy.indexes import token_variable
from deedboxd.policy.network import NetworkPolicy
from deedboxd.policy.profile import Entry, Network
from deedboxd.policy.requests import parse_request_rule, read_request

GITHUB = tomllib.loads((REPOSITORY / "profiles/github.toml").read_text())["network"]


def policy(mode="enforce", rules=(), **lists):
    entries = {key: tuple(Entry(value, "test") for value in values) for key, values in lists.items()}
    return NetworkPolicy(Network(**entries), rules, mode)


@pytest.mark.parametrize(
    ("entry", "host", "port", "action"),
    [
        ("Example.org.", "example.ORG", 443, "allow"),
        ("example.org", "example.org", 22, "deny"),
        ("*.example.org", "a.b.example.org", 80, "allow"),
        ("*.example.org", "example.org", 80, "deny"),
        ("*.example.org", "badexample.org", 80, "deny"),
        ("bücher.example", "xn--bcher-kva.example", 80, "allow"),
        ("192.0.2.0/24:5000-5432", "::ffff:192.0.2.9", 5432, "allow"),
        ("[2001:db8::/32]:22", "2001:db8::5", 22, "allow"),
        ("*", "10.0.0.1", 80, "deny"),
        ("0.0.0.0/0", "169.254.169.254", 80, "deny"),
        ("*", "2130706433", 80, "deny"),
    ],
)
def test_an_entry_covers_what_it_names(entry, host, port, action):
    assert policy(allow=[entry]).judge_host(host, port).action == action


@pytest.mark.parametrize(
    "address", ["127.0.0.1", "10.1.2.3", "169.254.169.254", "::1", "fe80::1", "fd00::1", "64:ff9b::a00:1"]
)
@pytest.mark.parametrize("mode", ["enforce", "audit"])
def test_a_name_may_not_lead_inwards(address, mode):
    rules = policy(mode, allow=["a.test", "0.0.0.0/0", "::/0"], ask=[address])
    assert rules.judge_address("a.test", ip_address(address), 443).action == "deny"


def test_a_range_or_a_mirror_opens_private_addresses_but_not_metadata():
    for rules in (policy(allow=["10.0.0.0/8"]), policy(mirrors=["a.test:443"])):
        assert rules.judge_address("a.test", ip_address("10.0.0.1"), 443).action == "allow"
        refusal = rules.judge_address("a.test", ip_address("169.254.169.254"), 443)
        assert (refusal.action, refusal.grant) == ("deny", None)


def test_an_agents_ask_rule_never_widens():
    rules = [Rule(agent="claude", action="ask", text="WebFetch", source="s", host="a.*")]
    assert policy(rules=rules).judge_host("a.test", 80).action == "deny"
    assert policy(rules=rules, allow=["a.test"]).judge_host("a.test", 80).action == "ask"
    assert policy(rules=rules, allow=["*"], deny=["a.test"]).judge_host("a.test", 80).action == "deny"


@given(st.text("aG.:/*[]-019 %é?"))
def test_any_entry_is_understood_or_refused_by_name(text):
    for parse in (parse_endpoint, parse_request_rule):
        try:
            assert parse(text)
        except Refusal as refusal:
            assert repr(text) in str(refusal) or parse is parse_request_rule


@pytest.mark.parametrize(
    "path", ["/o/r/GIT-receive-pack", "//o//r/git%2dreceive-pack/", "/o%2fr/git%252Dreceive-pack;x"]
)
def test_a_respelled_push_is_denied_even_where_all_else_is_allowed(path):
    rules = policy(deny_requests=GITHUB["deny_requests"])
    assert rules.judge_request("github.com", 443, read_request("POST", path)).action == "deny"
    assert rules.judge_request("github.com", 443, read_request("POST", "/o/r/x")).action == "allow"


@pytest.mark.parametrize(
    "path", ["/a/../b", "/a/%2e%2e/b", "/a/..;/b", "/a\\..\\b", "/a%00", "/a?_method=PUT"]
)
def test_an_ambiguous_path_is_refused(path):
    with pytest.raises(Refusal):
        read_request("GET", path)


@pytest.mark.parametrize(
    ("document", "shipped", "widened"),
    [
        ('query Q($a: I = {b: 1}) { search(q: "mutation {") { id } }', "allow", "allow"),
        ("mutation { createPullRequest(input: {}) { id } }", "deny", "allow"),
        ("{ a } mutation { x: mergePullRequest(input: {}) @a { id } }", "deny", "deny"),
        ("mutation { ...F } fragment F on Mutation { mergePullRequest { id } }", "deny", "deny"),
        ("#\rmutation { mergePullRequest { id } }", "deny", "deny"),
    ],
)
def test_graphql_reads_pass_and_merges_never_do(document, shipped, widened):
    found = operations(json.dumps({"query": document}).encode(), "application/json")
    asked = ("api.github.com", 443, read_request("POST", "/graphql"), found)
    assert policy(**GITHUB).judge_request(*asked).action == shipped
    assert policy(deny_requests=GITHUB["deny_requests"]).judge_request(*asked).action == widened


@pytest.mark.parametrize("address", ["10.1.2.3", "169.254.169.254", "fe80::1"])
def test_an_ask_range_which_needs_no_trust_opens_no_private_address(address):
    rules = policy(allow=["a.test"], ask=["a.test", "10.0.0.0/8", "169.254.0.0/16", "fe80::/10"])
    assert rules.judge_address("a.test", ip_address(address), 443).action == "deny"
    assert rules.judge_host(address, 443).action == "deny"


def test_a_name_leads_into_an_ask_range_only_if_a_person_is_asked_about_it():
    allow, where = ["a.test", "10.0.0.0/8"], ("a.test", ip_address("10.1.2.3"), 443)
    assert policy(allow=allow).judge_address(*where).action == "allow"
    refusal = policy(allow=allow, ask=["10.1.0.0/16"]).judge_address(*where)
    assert (refusal.action, refusal.grant.key) == ("deny", "network.ask")
    granted = policy(allow=allow, ask=["10.1.0.0/16", refusal.grant.value])
    assert (granted.judge_host("a.test", 443).action, granted.judge_address(*where).action) == (
        "ask",
        "allow",
    )


def test_audit_mode_lets_public_addresses_through():
    assert policy("audit").judge_host("192.0.2.1", 22).action == "audit"
    assert policy("audit").judge_address("a.test", ip_address("192.0.2.1"), 22).action == "allow"
    assert policy("audit").judge_host("10.0.0.1", 22).action == "deny"


@pytest.mark.parametrize(
    ("domain", "host", "action"),
    [
        ("*.a.test", "x.y.a.test", "deny"),
        ("*.a.test", "a.test", "allow"),
        ("a.*", "a.b.test", "allow"),
        ("A.test.", "a.test", "deny"),
        ("*a" * 20 + "b.test", "a" * 60 + ".test", "allow"),
    ],
)
def test_a_fetch_rule_covers_its_domain(domain, host, action):
    rules = [Rule(agent="claude", action="deny", text="WebFetch", source="s", host=domain)]
    assert policy(rules=rules, allow=["*"]).judge_host(host, 443).action == action


@given(st.lists(st.sampled_from(["/", "a", "@b", "%2f", "%20", "%3f", "%25", "*", ";x", "é", "%ff"])))
def test_a_refused_requests_grant_allows_it(parts):
    request, listed = read_request("PUT", "/" + "".join(parts).replace("%25", "%25z")), ["GET a.test/x"]
    grant = policy(allow_requests=listed).judge_request("a.test", 443, request).grant
    assert (
        policy(allow_requests=[*listed, grant.value]).judge_request("a.test", 443, request).action == "allow"
    )


def test_no_grant_is_offered_for_ssh_to_an_inspected_host():
    refusal = policy(**GITHUB).judge_host("github.com", 22)
    assert refusal.grant is None and "HTTPS" in refusal.note
    assert policy().judge_host("github.com", 22).grant.value == "github.com:22"


@pytest.mark.parametrize(
    ("line", "variable"),
    [
        ("//a.test:8443/@org/:_authToken=${T}\r", "T"),
        ('    npmAuthToken: "${T}"', "T"),
        ("//a.test/:_authToken=made-up${T}", ""),
        ("//me:made-up@a.test/:_authToken=${T}", ""),
    ],
)
def test_only_a_login_line_that_holds_no_secret_names_a_variable(line, variable):
    assert token_variable(line) == variable
