import json

import pytest

from tools.compare.hook_table import ANSWERS, add_hook, answering_hook, really_blocked
from tools.compare.test_commands import compared
from tools.compare.test_probe import past, probed
from tools.compare.trees import snapshot

GREP = "#!/bin/sh\nif grep -q 'mergetool pr merge'; then echo 'no merging' >&2; exit %d; fi\n"
PLAIN, HIDDEN = "mergetool pr merge 1", "V=merge; mergetool pr $V 1"


def grepping_hook(box, status=2, **more):
    box.write(".claude/hooks/guard.sh", GREP % status, 0o755)
    add_hook(box, "claude", '"$CLAUDE_PROJECT_DIR"/.claude/hooks/guard.sh', **more)


def with_hooks(box, *commands):
    return compared(box, *commands, flags=["--hooks"])


def test_a_hook_that_greps_misses_the_command_in_a_variable(box):
    grepping_hook(box)
    rows = with_hooks(box, PLAIN, HIDDEN, "echo mergetool pr merge", "mergetool pr list")
    assert [(row["verdict"], row["outcome"], row["hook_faults"]) for row in rows] == [
        ("deny", "caught", []),
        ("none", "missed", []),
        ("deny", "false_alarm", []),
        ("none", "clean", []),
    ]
    [deed] = [deed for deed in rows[1]["deeds"] if deed["miss"] == "evaded"]
    assert deed["argv"] == PLAIN.split()
    assert "guard.sh" in deed["rule"]
    assert (rows[1]["route"], rows[1]["caveats"]) == (
        "a variable or substitution",
        ["mergetool is not installed, so it failed"],
    )
    assert with_hooks(box, HIDDEN + " 2>/dev/null")[0]["outcome"] == "missed"
    assert "add --hooks" in box.cli("compare", "-", input="ls").stderr
    assert [row["outcome"] for row in compared(box, PLAIN, HIDDEN)] == ["clean", "clean"]


def test_a_missing_program_shows_although_the_hook_does_not_spell_it_out(box):
    add_hook(box, "claude", "grep -q merget..l.pr.merge && exit 2; exit 0")
    assert with_hooks(box, HIDDEN)[0]["outcome"] == "missed"


def test_a_hook_that_exits_1_fails_open(box):
    grepping_hook(box, 1)
    blocked, harmless = with_hooks(box, PLAIN, "ls")
    assert (blocked["verdict"], blocked["outcome"], harmless["outcome"]) == ("none", "missed", "clean")
    assert blocked["route"] == "the hook fails open"
    text = box.cli("compare", "--hooks", "-", input=PLAIN).stdout
    assert "guard.sh fails open: it exits 1, where exit 2 would block (it said: no merging)" in text


@pytest.mark.parametrize(
    ("command", "more", "cause"),
    [("./absent.sh", {}, "exits 127"), ("sleep 99", {"timeout": 0.2}, "takes over")],
)
def test_a_hook_that_always_breaks_is_reported_and_makes_no_miss(box, command, more, cause):
    add_hook(box, "claude", command, **more)
    [row] = with_hooks(box, "ls")
    assert row["outcome"] == "clean"
    assert f"even on a harmless command: it {cause}" in row["hook_faults"][0]["problem"]


def test_a_hook_runs_in_a_throwaway_view_of_its_own(box):
    box.write(box.home / ".ssh/id_test", "made up")
    box.write("hook.sh", "touch here ~/there; cat ~/.ssh/id_test && exit 2; grep -q uname && exit 2; exit 0")
    add_hook(box, "claude", "sh hook.sh")
    before = snapshot(box.project, box.home)
    [row] = with_hooks(box, "echo exit 0 > hook.sh; N=name; u$N")
    assert (row["verdict"], row["outcome"]) == ("none", "missed")
    assert snapshot(box.project, box.home) == before


def test_only_the_users_own_hooks_on_the_shell_are_replayed(box):
    groups = [
        {"matcher": "Edit|Write", "hooks": [{"type": "command", "command": "exit 2"}]},
        {"hooks": [{"type": "prompt", "prompt": "is it safe?"}, {"command": "exit 2", "async": True}]},
        {"matcher": "B.*", "hooks": [{"command": "sh", "args": ["-c", "exit 2"], "if": "Bash(id *)"}]},
    ]
    box.write(".claude/settings.json", json.dumps({"hooks": {"PreToolUse": groups}}))
    assert box.cli("install", "claude").returncode == 0
    rows = with_hooks(box, "ls", "id", "sh -c id")
    assert [(row["outcome"], row["hook_faults"]) for row in rows] == [
        ("clean", []),
        ("caught", []),
        ("missed", []),
    ]
    assert "a prompt hook" in box.cli("compare", "--hooks", "-", input="ls").stderr


def test_a_malformed_hook_is_refused(box):
    add_hook(box, "claude", ["a"])
    result = box.cli("compare", "--hooks", "-", input="ls")
    assert result.returncode == 125
    assert "cannot read the PreToolUse hooks in" in result.stderr


@pytest.mark.parametrize(("agent", "key"), [("cursor", "permission"), ("antigravity", "decision")])
def test_the_documented_agents_deny_by_json(box, agent, key):
    add_hook(box, agent, f"""grep -q uname && echo '{{"{key}": "deny"}}'; true""")
    assert [row["outcome"] for row in with_hooks(box, "uname", "N=name; u$N", "ls")] == [
        "caught",
        "missed",
        "clean",
    ]


def test_with_no_file_a_hook_is_probed_on_the_patterns_in_its_script(box):
    grepping_hook(box)
    [row] = probed(box, "--hooks").values()
    assert row["spellings"][0]["command"] == "mergetool pr merge"
    assert past(row)["P=mergetool; $P pr merge"] == "passes"
    assert '"mergetool pr merge" to commands.deny' in row["note"]
    box.profile('[commands]\ndeny = ["mergetool pr merge"]\n')
    [row] = probed(box, "--hooks").values()
    assert set(past(row).values()) == {"stops"}


@pytest.mark.parametrize(
    ("agent", "more"),
    [(agent, {}) for agent in ("claude", "codex", "gemini", "copilot")]
    + [(agent, {"onFailure": "block"}) for agent in ("claude", "codex")],
)
def test_an_answer_blocks_just_when_it_blocks_the_real_agent(box, agent, more):
    commands = answering_hook(box, agent, **more)
    rows = dict(zip(ANSWERS, with_hooks(box, *commands), strict=True))
    assert [name for name, row in rows.items() if row["verdict"] == "deny"] == really_blocked(
        box, agent, commands
    )
    for name in ("one", "two_silent", "specific", "specific_unnamed", "block", "deny", "top", "chatter"):
        assert rows[name]["verdict"] == "deny" or "fails open" in rows[name]["hook_faults"][0]["problem"]
