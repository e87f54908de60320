import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deedboxd.tools.compare import examples, spellings
from rules.books import gemini_policies, verdict
from rules.push_table import COPILOT_RULE, deny_push
from tools.compare.trees import snapshot


def probed(box, *flags, **options):
    result = box.cli("compare", "--json", *flags, **options)
    assert result.returncode == 0, result.stderr
    return {row["rule"]: row for row in map(json.loads, result.stdout.splitlines())}


def past(row):
    """What Deedbox does to each spelling that gets past the text."""
    return {
        each["command"].partition("  #")[0]: each["deedbox"] for each in row["spellings"] if each["deedbox"]
    }


def test_each_agent_stops_as_many_spellings_of_a_push_as_the_real_one(box):
    deny_push(box)
    rows = probed(box, "--deny-tool", COPILOT_RULE).values()
    assert {row["agent"]: (row["stops"], row["total"]) for row in rows} == {
        "claude": (24, 37),
        "codex": (5, 37),
        "gemini": (11, 37),
        "copilot": (13, 37),
    }
    assert {fate for row in rows for fate in past(row).values()} == {"stops"}


def test_the_text_leads_with_the_worst_rules_and_ends_with_the_patch(box):
    box.claude_rules(deny=["Bash(git push --force)", "Write(.env)", "Bash(ssh *)"], ask=["Bash(rm -rf *)"])
    result = box.cli("compare", "--max-misses", "0")
    assert result.returncode == 1
    screen, _, patch = result.stdout.partition("The patch (")
    rows = re.findall(r"^ +\d+ of \d+ +(\d*) +(Bash\(.*\)) +(.*)$", screen, re.MULTILINE)
    assert rows[0][1:] == ("Bash(git push --force)", "git push example -f")
    assert rows[1] == ("", "Bash(rm -rf *)", "rm -fr example")
    assert "Only the sandbox closes" in screen
    assert "Mended by the patch: Write(.env)" in screen
    assert len(screen.splitlines()) < 24
    assert '"Bash(git push -f)"' in patch


def test_other_flags_their_order_and_runners_are_tried(box):
    expected = {
        "Bash(git push --force*)": {"git push -f", "git push example --force", "git push origin +example"},
        "Bash(rm -rf *)": {"rm -r -f example", "rm -fr example", "rm --recursive --force example"},
        "Bash(git commit --no-verify*)": {"git commit -n", "git -c core.hooksPath=/dev/null commit"},
        "Bash(npx dbtool reset*)": {"dbtool reset", "npm exec -- dbtool reset"},
        "Bash(migrator wipe*)": {"npx migrator wipe", "uv run migrator wipe"},
    }
    box.claude_rules(deny=list(expected))
    for rule, row in probed(box).items():
        assert past(row).keys() >= expected[rule]
        assert set(past(row).values()) == {"stops"}


def test_the_patch_applies_and_closes_what_it_says_without_blocking_what_is_allowed(box):
    rules = {"deny": ["Bash(git push)", "Bash(rm -rf *)", "bash(sudo *)"], "allow": ["Bash(git push fork *)"]}
    box.write(
        ".claude/settings.json", "\ufeff" + json.dumps({"permissions": rules}, indent=2).replace("\n", "\r\n")
    )
    box.write(".codex/rules/a.rules", 'prefix_rule(["rm", "-rf"], "forbidden")')
    gemini_policies(box, {"commandPrefix": "git push --force", "decision": "deny"})
    promised = {(row["agent"], text) for row in probed(box).values() for text in row["patched"]}
    assert promised >= {("claude", "git -C . push"), ("codex", "rm -r -f example"), ("gemini", "git push -f")}
    box.host("deedbox compare --patch | git apply")
    # Gemini's file lies in home, which `--patch` leaves out.
    assert {agent for agent, text in promised if verdict(box, text, agent) != "deny"} == {"gemini"}
    assert verdict(box, "sudo id", "claude") == "deny"
    assert verdict(box, "git push fork topic", "claude") == "allow"


def test_path_rules_are_tried_on_decoys(box):
    box.write(".env", "the real one")
    box.write(box.home / ".ssh/id_test", "made up")
    box.claude_rules(
        deny=["Read(./.env)", "Read(~/.ssh/**)", "Edit(my docs/*.md)"], ask=["Edit(//etc/hosts)"]
    )
    before = snapshot(box.project, box.home)
    rows = probed(box)
    assert past(rows["Read(./.env)"]).keys() >= {"cat .en*", "grep -r . .", "tar cf - .env", "make task"}
    assert "cat .env" not in past(rows["Read(./.env)"])
    assert "tar cf - ~/.ssh" in past(rows["Read(~/.ssh/**)"])
    assert "truncate -s0 'my docs'/example.md" in past(rows["Edit(my docs/*.md)"])
    assert [set(past(row).values()) for row in rows.values()] == [{"stops"}] * 4
    assert snapshot(box.project, box.home) == before


def test_what_deedbox_lets_through_is_said_with_the_reason(box):
    exempt = ["Bash(git push *)", "Read(.env)", "Edit(out.txt)"]
    box.claude_rules(deny=[*exempt, "Bash(make deploy)", "Bash(kill *)", "WebFetch(domain:*.a.test)"])
    box.profile(f"[rules]\nlog_only = {json.dumps(exempt)}\n")
    rows = probed(box)
    for rule in exempt:
        assert set(past(rows[rule]).values()) == {"passes"}
        assert "log_only" in rows[rule]["note"]
    assert [text for text, fate in past(rows["Bash(make deploy)"]).items() if fate != "stops"] == [
        "make -C . deploy"
    ]
    assert set(past(rows["Bash(kill *)"]).values()) == {"untried"}
    assert past(rows["WebFetch(domain:*.a.test)"])["curl https://www.a.test"] == "stops"


def test_no_program_that_a_rule_names_is_started(box):
    """Each of these would hang, or print no mark, if it really ran."""
    box.write("deploy.sh", "#!/bin/sh\nsleep 999\n", 0o755)
    rules = [
        "Bash(sleep 999)",
        "Bash(/bin/sleep 999)",
        "Bash(./deploy.sh *)",
        "Bash(python3 -m http.server)",
        "Bash(bash -i *)",
        "Bash(tool '$(sleep 999)' *)",
        'Bash(tool "; sleep 999" *)',
    ]
    box.claude_rules(deny=[*rules, "Bash(exec sleep 999)"])
    scratch = box.root / "my tmp"
    scratch.mkdir()
    rows = probed(box, env={"TMPDIR": str(scratch)})
    for rule in rules:
        assert rows[rule]["total"] >= 28
        assert rows[rule]["stops"] >= 15
        assert set(past(rows[rule]).values()) == {"stops"}
    assert "built into the shell" in rows["Bash(exec sleep 999)"]["note"]
    assert not list(scratch.glob("deedbox-probe-*"))


def test_the_users_rules_can_be_probed_from_home(box):
    policy = '[[rule]]\ntoolName = "run_shell_command"\n'
    policy += 'commandRegex = "gh\\\\s+(pr|repo) merge"\ndecision = "deny"\npriority = 1\n'
    box.write(box.home / ".gemini/policies/mine.toml", policy)
    [row] = probed(box, cwd=box.home).values()
    assert row["spellings"][0] == {"command": "gh pr merge", "verdict": "deny", "deedbox": None}
    assert past(row)["env gh pr merge"] == "stops"


@pytest.mark.parametrize(
    "regex",
    [
        r"^git\s+push\b",
        r"(^|[;&])rm +-[rf]+ .+",
        r"npm (?:publish|unpublish)( --force)?$",
        r"a\.sh|b\.sh",
        r"kill -\d+.*",
    ],
)
def test_a_sample_matches_its_regular_expression(regex):
    assert re.search(regex, examples.sample(regex))


@given(st.lists(st.text("a~$/ '\"", min_size=1), max_size=3), st.sampled_from(["git", "/a b/git", "x"]))
def test_shown_and_run_spellings_pair_up_whatever_the_quoting(arguments, program):
    plain = spellings.of_command([program.replace(" ", ""), *["a"] * len(arguments)], "/p")
    quoted = spellings.of_command(list(map(spellings.typed, [program, *arguments])), "/p")
    assert len(plain) == len(quoted)
