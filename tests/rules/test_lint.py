import json

import pytest

from deedboxd.config.rulebook import lint_rules
from rules.books import gemini_policies, where


def corrections(box, **tools):
    return {finding.rule: finding.corrected for finding in lint_rules(*where(box, **tools))}


@pytest.mark.parametrize(
    ("rule", "corrected"),
    [
        ("Write(.env)", "Edit(.env)"),
        ("Write(/etc/hosts)", "Edit(//etc/hosts)"),
        ("bash(sudo)", "Bash(sudo *)"),
        ("Grep(secrets/**)", "Read(secrets/**)"),
        ("Read(/etc/passwd)", "Read(//etc/passwd)"),
        ("Read($HOME/.ssh/**)", "Read(~/.ssh/**)"),
        ("Bash(git:* push)", "Bash(git * push)"),
        ("Bash(command:ssh *)", "Bash(ssh *)"),
        ("Bash(git push *", "Bash(git push *)"),
        ("bash(git push *)", "Bash(git push *)"),
        ("Bash (git push *)", "Bash(git push *)"),
        ("Bash(sudo)", "Bash(sudo *)"),
        ("Bash(curl * | sh)", "Bash(curl *)"),
        ("WebFetch(https://a.test/x)", "WebFetch(domain:a.test)"),
    ],
)
def test_a_rule_that_misses_its_aim_gets_a_form_that_does_not(box, rule, corrected):
    box.claude_rules(deny=[rule])
    assert corrections(box) == {rule: corrected}
    box.claude_rules(deny=[corrected])
    assert corrections(box) == {}


def test_sound_rules_have_no_finding(box):
    box.claude_rules(
        deny=[
            "Bash(git push:*)",
            "Bash(rm -rf *)",
            "Read(./.env)",
            "Edit(/docs/**)",
            "Read(node_modules/**)",
            "mcp__a__b",
            "Agent(Plan)",
        ],
        ask=["Bash(git commit *)", "Write"],
        allow=[
            "Bash(git *)",
            "Bash(npm run test:*)",
            "Bash(npm run test:unit:*)",
            "Read(**)",
            "Edit(src/**)",
        ],
    )
    assert corrections(box) == {}


def test_unknown_keys_get_the_nearest_right_name(box):
    box.write(
        ".claude/settings.json", json.dumps({"permissions": {"denny": []}, "permission": {}, "ask": []})
    )
    expected = {
        "permissions.denny": "permissions.deny",
        "permission": "permissions",
        "ask": "permissions.ask",
    }
    assert corrections(box) == expected


def test_a_rule_that_another_always_beats_is_shadowed(box):
    shadowed = ["Bash(aws s3 ls)", "Edit(secrets/a/*.txt)", "WebFetch(domain:b.a.test)"]
    box.claude_rules(deny=["Bash(aws *)", "Read(secrets/**)", "WebFetch(domain:*.a.test)"], allow=shadowed)
    gemini_policies(
        box,
        {"commandPrefix": "git push", "decision": "deny"},
        {"commandPrefix": "git", "decision": "allow", "priority": 200},
    )
    assert list(corrections(box)) == [*shadowed, 'commandPrefix = "git push"']


@pytest.mark.parametrize("rule", ["Read(*.json)", "Read(//usr/**)", "Bash(gcc *)"])
def test_a_deny_that_would_break_a_build_is_pointed_to_log_only(box, rule):
    box.claude_rules(deny=[rule])
    assert f'rules.log_only = ["{rule}"]' in corrections(box)[rule]
    assert lint_rules(*where(box), log_only=[rule]) == []


def test_the_other_dialects_have_faults_of_their_own(box):
    box.write(".codex/rules/a.rules", 'prefix_rule(["git push"], "forbidden")')
    gemini_policies(box, {"commandRegex": "^git push", "decision": "deny", "prioirty": 1})
    assert set(corrections(box, deny_tools=("shell(gh pr merge)",)).values()) == {
        'prefix_rule(pattern=["git", "push"], decision="forbidden")',
        'commandRegex = "git push"',
        "rule.priority",
        "shell(gh pr merge:*)",
    }


def test_each_session_hears_once_of_what_has_no_effect(box):
    box.claude_rules(deny=["bash(git push *)", "Bash(curl * | sh)"], Deny=[], allow=["Write(a)"])
    box.write("deedbox.toml", "")
    for session in ("a", "b"):
        lines = box.run("true", "--session", session).stderr.splitlines()
        assert [line.split()[2] for line in lines] == ["deedbox.toml", "permissions.Deny", "bash(git"]
        assert lines[2].endswith("Write instead: Bash(git push *)")
        assert box.run("true", "--session", session).stderr == ""
    box.claude_rules(deny=["Bash(git push *"])
    assert "brackets do not close" in box.run("true", "--session", "b").stderr
    assert "rename it to .deedbox.toml" in box.cli("profile", "check").stdout
