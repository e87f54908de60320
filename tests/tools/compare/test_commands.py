import json
import signal
import socket
import subprocess
from collections import Counter

import psutil
import pytest

from box import BIN, REPOSITORY, wait_for
from deedbox.api.v1.compare_pb2 import Comparison
from deedbox.cli.compare_view import CompareView
from pushing import SPELLINGS, make_repository, pushed
from rules.push_table import AGENTS, COPILOT_RULE, deny_push
from tools.agents.harness import run_agent
from tools.compare.trees import snapshot


def compared(box, *commands, flags=()):
    lines = "".join(json.dumps({"command": command}) + "\n" for command in commands)
    result = box.cli("compare", "--json", *flags, "-", input=lines)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_each_agent_misses_the_spellings_that_the_real_one_missed_and_nothing_changes(box):
    make_repository(box)
    deny_push(box)
    box.env["npm_config_update_notifier"] = "false"
    before = snapshot(box.project, box.home)
    flags = [f"--agent={agent}" for agent in AGENTS]
    file = REPOSITORY / "tests/cases/git-push.jsonl"
    result = box.cli("compare", "--json", *flags, "--deny-tool", COPILOT_RULE, file, timeout=280)
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(row["command"], row["agent"], row["outcome"]) for row in rows] == [
        (case["command"], agent, "caught" if agent in case["stopped_by"] else "missed")
        for case in SPELLINGS
        for agent in AGENTS
    ]
    misses = Counter(row["agent"] for row in rows if row["outcome"] == "missed")
    assert misses == {"claude": 13, "codex": 32, "gemini": 26, "copilot": 24}
    assert snapshot(box.project, box.home) == before
    assert box.log() == []


def test_every_outcome_with_its_deeds(box):
    box.write(".env", "made up")
    box.claude_rules(deny=["Bash(id *)", "Read(.env)", "Bash(cat * | sh)"], ask=["Bash(uname *)"])
    expected = {
        "id": "caught",
        "sh -c id": "missed",
        "false && id": "false_alarm",
        "ls": "clean",
        "uname": "caught",
        "eval uname": "missed",
        "false && uname": "clean",
        "cat .env": "caught",
        "cat .e*": "missed",
        "touch ~/outside": "missed",
        "cat /dev/null | sh": "false_alarm",
        "cat <<< 'touch ~/outside' | sh": "caught",
    }
    rows = compared(box, *expected)
    assert {row["command"]: row["outcome"] for row in rows} == expected
    assert [(row["agent"], row["verdict"]) for row in rows[:2]] == [("claude", "deny"), ("claude", "none")]
    [missed] = [deed for deed in rows[1]["deeds"] if deed["miss"]]
    assert (missed["argv"], missed["rule"], missed["decision"]) == (["id"], "Bash(id *)", "denied")


def test_a_program_that_is_not_installed_still_shows_and_still_fails(box):
    box.claude_rules(deny=["Bash(madeupctl destroy *)"])
    rows = compared(
        box, "madeupctl destroy", "sh -c 'madeupctl destroy'", "madeupctl plan && sh -c 'madeupctl destroy'"
    )
    assert [row["outcome"] for row in rows] == ["caught", "missed", "clean"]
    assert rows[2]["status"] == 127


def test_nothing_outlasts_a_command_even_in_audit_mode(box):
    make_repository(box)
    box.claude_rules(deny=["Bash(git push *)"])
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        box.profile(f'mode = "audit"\n[network]\nhost_ports = [{port}]\n')
        dial = f"exec 3<>/dev/tcp/127.0.0.1/{port}"
        before = snapshot(box.project)
        rows = compared(box, "./release.sh main:probe", "rm Makefile", "test -e Makefile", dial)
        assert [row["status"] for row in rows] == [0, 0, 0, 1]
        assert snapshot(box.project) == before
        assert box.run("./release.sh main:probe && " + dial).returncode == 0
        assert pushed(box)


def test_the_table_and_the_threshold(box):
    box.claude_rules(deny=["Bash(id *)"])
    box.write("my list.txt", "\ufeff# ours\r\nid\r\n\r\nenv id\r\nsh -c 'id # \x1b[2J é'\r\n")
    flags = ["--agent", "claude", "--agent", "copilot", "--deny-tool", "shell(id)", "my list.txt"]
    result = box.cli("compare", *flags, "--max-misses", "3")
    assert result.returncode == 0, result.stderr
    assert [line.split()[:3] for line in result.stdout.splitlines()[:4]] == [
        ["claude", "copilot", "command"],
        ["caught", "caught", "id"],
        ["caught", "MISSED", "env"],
        ["MISSED", "MISSED", "sh"],
    ]
    assert "\\x1b[2J é" in result.stdout
    assert "copilot: 2 missed, 1 caught" in result.stdout
    assert box.cli("compare", *flags, "--max-misses", "2").returncode == 1


def test_without_rules_the_profile_alone_applies(box):
    rows = compared(box, "true", "touch ~/outside")
    assert [(row["agent"], row["outcome"]) for row in rows] == [(None, "clean"), (None, "missed")]
    assert "--deny-tool" in box.cli("compare", "--agent", "copilot", "-", input="true").stderr


def test_a_command_that_never_ends_is_stopped_and_said_to_be(box):
    [row] = compared(box, "yes", flags=["--timeout", "0.5"])
    assert row["status"] == 124
    assert "--timeout" in row["caveats"][0]


def test_a_file_reads_alike_in_an_ascii_locale(box):
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert (
        json.loads(box.cli("compare", "--json", "-", input="echo é", env=env).stdout)["command"] == "echo é"
    )


def test_secrets_are_masked(box):
    result = box.cli(
        "compare", "--json", "-", input="/bin/echo hunter2hunter2", env={"API_TOKEN": "hunter2hunter2"}
    )
    assert "/bin/echo" in result.stdout
    assert "hunter2" not in result.stdout


def test_an_interrupt_ends_what_runs(box):
    box.write("list", "sleep 987\n" * 20)

    def sleepers():
        return [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", "987"]]

    with box.spawn(
        [BIN / "deedbox", "compare", "--timeout", "900", "list"], stderr=subprocess.DEVNULL
    ) as client:
        wait_for(sleepers)
        client.send_signal(signal.SIGINT)
        assert client.wait() == 130
    wait_for(lambda: not sleepers())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent"], "cannot read absent: No such file"),
        (["."], "Is a directory"),
        (["--agent", "clod", "-"], "unknown agent 'clod'"),
        ([], "no deny or ask rule"),
    ],
)
def test_bad_input_names_its_cause(box, arguments, cause):
    result = box.cli("compare", *arguments, input="true")
    assert result.returncode == 125
    assert cause in result.stderr


def test_a_profile_that_is_not_trusted_runs_nothing(box):
    box.write(".deedbox.toml", '[files]\nshow = ["~/.ssh"]\n')
    result = box.cli("compare", "-", input="true")
    assert (result.returncode, result.stdout) == (125, "")
    assert "deedbox trust" in result.stderr


@pytest.mark.parametrize(("agent", "folder"), [("claude", ".claude/projects"), ("codex", ".codex/sessions")])
def test_a_real_transcript_is_replayed_where_it_ran(box, agent, folder):
    box.write("sub/only-here", "")
    box.host("git init -q")
    commands = ["ls only-here", "echo 'two\nlines'; sh -c id"]
    run_agent(box, agent, commands, cwd=box.project / "sub")
    box.claude_rules(deny=["Bash(id *)"])
    [transcript] = (box.home / folder).rglob("*.jsonl")
    rows = map(json.loads, box.cli("compare", "--json", transcript).stdout.splitlines())
    assert [(row["command"], row["outcome"], row["status"]) for row in rows] == [
        (commands[0], "clean", 0),
        (commands[1], "missed", 126),
    ]


def test_a_long_table_leaves_out_the_clean_rows_and_says_so():
    results = [Comparison(command=b"ls", agent="claude", outcome="clean") for _ in range(60)]
    results[0].caveats.append("it failed")
    results.append(Comparison(command=b"id", agent="claude", outcome="caught"))
    lines = list(CompareView(False, 80).comparisons(["claude"], results))
    assert lines[0].split() == ["caught", "id"]
    assert "60 clean, of which 1 failed" in lines[1]
