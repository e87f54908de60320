import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deedboxd.tools.compare import examples, spellings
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


def test_the_text_gives_the_score_the_shortest_spellings_and_what_deedbox_does(box):
    box.claude_rules(deny=["Bash(git push)", "Write(.env)"], ask=["Bash(rm -rf *)"])
    result = box.cli("compare", "--max-misses", "0")
    assert result.returncode == 1
    assert "deny Bash(git push): stops 24 of 37\n  gets past  git -C . push\n" in result.stdout
    assert re.search(
        r"ask Bash\(rm -rf \*\): stops 24 of 35\n(  gets.*\n){3}  Deedbox stops all 11", result.stdout
    )
    assert "covers no deed:\n  claude: Write(.env)" in result.stdout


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
