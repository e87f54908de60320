import os
import time

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from deedboxd.config import rule_files
from deedboxd.errors import Refusal
from rules.books import book, verdict
from rules.push_table import deny_push

DENY_PUSH = '{"permissions": {\n"deny": ["Bash(git push *)"]}}\n'


def test_the_rules_are_the_same_object_until_a_file_changes(box):
    assert book(box).rules == ()
    box.claude_rules(deny=["Bash(a)"])
    time.sleep(0.03)  # a file that changed a moment ago is read again
    first = book(box).rules
    assert book(box).rules is first
    box.write(box.home / ".codex/rules/new.rules", 'prefix_rule(["b"], "prompt")')
    assert [rule.commands for rule in book(box).rules] == [("a $",), ("b",)]


def test_absent_files_are_among_the_paths_to_guard(box):
    expected = {box.project / ".claude/settings.local.json", box.home / ".gemini/policies"}
    assert set(map(str, expected)) <= set(book(box).paths)


def test_without_an_agent_the_strictest_verdict_stands(box):
    box.claude_rules(allow=["Bash(git *)"])
    box.write(".codex/rules/a.rules", 'prefix_rule(["git", "push"], "prompt")')
    assert [verdict(box, "git push", agent) for agent in (None, "claude", "gemini")] == [
        "ask",
        "allow",
        "none",
    ]


def test_settings_are_found_where_the_agent_looks(box, monkeypatch):
    monkeypatch.setattr(rule_files, "SYSTEM", str(box.root / "etc"))
    files = [
        box.root / "etc/claude-code/managed-settings.d/a.json",
        box.project / "app/.claude/settings.local.json",
        box.root / "moved/settings.json",
    ]
    for file in files:
        box.write(file, DENY_PUSH)
    where = {"cwd": "app/src", "env": {"CLAUDE_CONFIG_DIR": str(box.root / "moved")}}
    assert [rule.source for rule in book(box, **where).rules] == list(map(str, files))
    box.write(box.root / "etc/claude-code/managed-settings.json", '{"allowManagedPermissionRulesOnly": true}')
    assert [rule.source for rule in book(box, **where).rules] == [str(files[0])]


def test_a_file_reads_the_same_with_a_byte_order_mark_and_crlf_and_may_be_empty(box):
    box.write(".claude/settings.json", "\ufeff" + DENY_PUSH.replace("\n", "\r\n"))
    box.write(".codex/rules/a.rules", '\ufeff# é\r\nprefix_rule(["rm"], "forbidden")\r\n')
    box.write(".claude/settings.local.json", " \n")
    assert [verdict(box, "git push"), verdict(box, "rm x")] == ["deny", "deny"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"permissions": {"deny": ["a",]}}', "not valid JSON.*line 1"),
        ('{"permissions": {"deny": "Bash"}}', "`deny` must be a list"),
        ("[]", "must hold an object"),
        ("[" * 100_000, "nested too deeply"),
        (DENY_PUSH.encode("utf-16"), "not UTF-8"),
    ],
    ids=range(5),
)
def test_a_broken_file_is_refused_with_its_name_and_cause(box, content, cause):
    path = box.write(".claude/settings.json", content)
    with pytest.raises(Refusal, match=f"{path}.*{cause}"):
        book(box)
    assert book(box, "codex").rules == ()


def test_a_pipe_in_place_of_settings_is_refused_without_waiting(box):
    (box.project / ".claude").mkdir()
    os.mkfifo(box.project / ".claude/settings.json")
    with pytest.raises(Refusal, match="not a regular file"):
        book(box)


HUGE = {
    "nested": "echo " + "$(echo " * 5000 + "$(git push)" + ")" * 5000,
    "long": "true && " * 10_000 + "git push",
    "over the limit": "echo " + "x " * 200_000 + "; git push",
    "slow to parse": "git push; " + "a=(" * 20_000,
}


@pytest.mark.parametrize("agent", ["claude", "gemini", "copilot"])
@pytest.mark.parametrize("kind", HUGE)
def test_a_deny_rule_still_fires_in_deep_or_huge_text(box, kind, agent):
    deny_push(box)
    assert verdict(box, HUGE[kind], agent, deny_tools=("shell(git push)",)) == "deny"


PIECES = [
    "git",
    "push",
    "cat",
    "cd",
    "env",
    "eval",
    "sh -c",
    "a=",
    "$a",
    "$(",
    "<<E",
    "\udcff",
    "é",
    "\0",
    "-S",
]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=500)
@given(st.lists(st.sampled_from([*PIECES, *"   \n;&|()<>'\"`\\{}#"]), max_size=12))
def test_any_text_gets_a_verdict_and_a_push_before_it_is_never_allowed(box, pieces):
    if not (box.project / ".claude").exists():
        deny_push(box)
        box.claude_rules(deny=["Bash(git push *)", "Read(.env)"])
    text = "".join(pieces)
    rules = book(box, deny_tools=("shell(git push)",))
    assert rules.verdict(text, str(box.project)).verdict in ("deny", "allow", "none")
    assert rules.verdict("git push ;\n" + text, str(box.project)).verdict == "deny"
