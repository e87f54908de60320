"""An agent's fetch tool reaches no unlisted host unasked, and its search prints no hidden file."""

import json

from tools.agents.payloads import hook, tool_call


def fetch(box, url, agent="claude", *flags, mode="bypassPermissions"):
    call = tool_call(agent, box.project, "fetch", url) | {"permission_mode": mode}
    return hook(box, agent, call, *flags, env={"CLAUDE_CODE_ENTRYPOINT": "cli"})


def test_an_unlisted_host_is_asked_about_where_a_person_can_answer_and_else_refused(box):
    replies = {agent: fetch(box, "https://a.test/?x=1", agent) for agent in ("claude", "gemini", "copilot")}
    replies["attended"] = fetch(box, "https://a.test/?x=1", mode="default")
    decisions = {"claude": "deny", "gemini": "deny", "copilot": "ask", "attended": "ask"}
    assert {name: reply.decision for name, reply in replies.items()} == decisions
    assert all("deedbox allow a.test" in reply.reason for reply in replies.values())
    assert "deedbox allow localhost:8073" in fetch(box, "http://127.0.0.1:8073/").reason
    box.host("deedbox allow a.test; deedbox allow localhost:8073")
    assert fetch(box, "https://a.test/").raw == fetch(box, "http://127.0.0.1:8073/").raw == {}


def test_the_users_own_rule_for_the_domain_decides_and_a_clones_does_not(box):
    for path, rule in {
        box.home / ".claude/settings.json": ["WebFetch(domain:*.own.test)", "WebFetch", "WebFetch(domain:*)"],
        ".claude/settings.local.json": ["WebFetch(domain:local.test)"],
        ".claude/settings.json": ["WebFetch(domain:clone.test)"],
    }.items():
        box.write(path, json.dumps({"permissions": {"allow": rule}}))
    box.write(".deedbox.toml", '[network]\ndeny = ["no.own.test"]\n')
    box.host("git init -q")
    hosts = ("a.own.test", "local.test", "clone.test", "no.own.test")
    assert [fetch(box, "https://" + host).decision for host in hosts] == [None, None, "deny", "deny"]
    box.host("git add -f .claude")
    assert fetch(box, "https://local.test").decision == "deny"
    assert fetch(box, "https://a.test", "copilot", "--allow-tool", "url(https://a.test)").decision is None


def test_only_a_search_that_could_print_a_hidden_file_is_refused(box):
    def refusal(**arguments):
        call = tool_call("claude", box.project, "read", "") | {"tool_name": "Grep", "tool_input": arguments}
        return hook(box, "claude", call).reason

    box.write("conf/deep/prod.key", "alpha\n")
    box.write("data/vault/a/b.txt", "beta\n")
    box.write("data/vault/open.txt", "gamma\n")
    box.write("wide.key", "delta".encode("utf-16"))
    assert not refusal(pattern="alpha|beta")
    box.profile('[files]\nhide = ["*.key", "data/vault"]\nshow = ["data/vault/open.txt"]\n')
    box.host("git init -q")
    assert "conf/deep/prod.key" in refusal(pattern="al.ha") and 'files.hide "*.key"' in refusal(
        pattern="delta"
    )
    assert refusal(pattern="beta") and refusal(pattern="alpha", glob="!docs/**")
    for glob in ("!*.key prod.*", "!*.{js,ts}", "*.{js,key}", "prod.[k]ey", "{*}", "*.js,*.key"):
        assert refusal(pattern="alpha", glob=glob), glob
    for harmless in ({"pattern": "gamma"}, {"glob": "!*.key"}, {"glob": "*.py"}, {"path": "data"}):
        assert not refusal(**{"pattern": "alpha"} | harmless)
    box.write(".gitignore", "data/\n")
    assert not refusal(pattern="beta")
    assert refusal(pattern="beta", path="data") and refusal(pattern="beta", glob="*.txt")
