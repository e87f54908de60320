"""An agent's file tools and its commands have one /tmp."""

import json
import os
import tempfile
from pathlib import Path

from box import wait_for
from tools.agents import payloads
from tools.agents.harness import run_agent
from tools.agents.model import Call
from tools.agents.payloads import install, tool_call

ONE = ("--agent", "claude", "--session", "claude-c1")


def hook(box, use, path):
    payload = json.dumps(tool_call("claude", box.project, use, path))
    result = box.cli("hook", "claude", input=payload)
    return (
        "deny"
        if result.returncode
        else json.loads(result.stdout)["hookSpecificOutput"].get("permissionDecision")
    )


def test_the_real_agent_shares_files_with_its_commands(box):
    install(box, "claude")
    name, session = f"/tmp/plan-{os.urandom(4).hex()}", "0b5c1a52-7d0e-4f6e-9a57-3c1d2e4f5a6b"
    outside = f"{box.root}/deedbox/cache/conversations/claude-{session}{name}"
    steps = [
        Call("Write", {"file_path": name, "content": "by the tool\n"}),
        f"cat {name}; echo by a command > {name}",
        Call("Read", {"file_path": name}),
        Call("Edit", {"file_path": outside, "old_string": "a command", "new_string": "an edit"}),
        f"cat {name}",
    ]
    told = run_agent(box, "claude", steps, flags=["Write", "Edit", "Read", "--session-id", session])
    assert "by the tool" in told.results[1] and "by a command" in told.results[2]
    assert "by an edit" in told.results[4] and not os.path.exists(name)


def test_codex_and_copilot_are_led_there_too_and_lose_no_prompt(box):
    def answer(agent, use, path, *flags):
        return payloads.hook(box, agent, tool_call(agent, box.project, use, path), *flags)

    def folder(agent):
        return f"{box.root}/deedbox/cache/conversations/{agent}-c1/tmp"

    patch = answer("codex", "write", "/tmp/a").raw["hookSpecificOutput"]["updatedInput"]["command"]
    assert patch == f"*** Begin Patch\n*** Add File: {folder('codex')}/a\n+x\n*** End Patch\n"
    assert answer("codex", "write", "/tmp/a\n+x\n*** Add File: b").decision == "deny"
    assert answer("gemini", "write", "/tmp/a").decision == "deny"
    box.run("echo one > /tmp/a; echo two > /var/tmp/b", "--agent", "copilot", "--session", "copilot-c1")
    for path, text in {"/tmp/a": "one\n", "/var/tmp/b": "two\n"}.items():
        reply = answer("copilot", "read", path)
        assert reply.decision == "allow" and Path(reply.raw["modifiedArgs"]["path"]).read_text() == text
    rules = ([], ["--allow-tool=write"], ["--allow-tool=write", "--deny-tool=write"])
    assert [answer("copilot", "write", "/tmp/a", *each).decision for each in rules] == [None, "allow", None]


def test_a_link_that_a_run_plants_in_tmp_leads_no_file_tool_out(box):
    box.run("ln -s ~ /tmp/out; mkdir /tmp/in", *ONE)
    assert hook(box, "write", "/tmp/in/x") is None
    assert hook(box, "write", "/tmp/out/.bashrc") == "deny"
    assert hook(box, "read", "/tmp/out/.gitconfig") == "deny"
    assert box.run("ls /tmp/in", "--agent", "claude", "--session", "claude-c2").returncode != 0
    box.profile('[limits]\ntmp = "8M"\n')
    assert hook(box, "write", "/tmp/in/x") == "deny"


def test_commands_can_read_the_output_of_their_own_background_tasks(box):
    with tempfile.TemporaryDirectory(dir="/tmp") as top:
        box.env["CLAUDE_CODE_TMPDIR"], project = top, Path(top, f"claude-{os.getuid()}/project")
        for conversation in ("c1", "c2"):
            box.write(project / conversation / "tasks/a.output", conversation)
        assert box.run(f"cat {project}/*/tasks/a.output", *ONE).stdout == "c1"
        assert box.run(f"touch {project}/c1/tasks/b", *ONE).returncode != 0


def test_a_conversations_tmp_outlasts_its_session_by_a_week(box):
    box.run("mkdir -p /tmp/closed/below; ln -s ~ /tmp/home; chmod 0 /tmp/closed", *ONE)
    box.cli("session", "end", "claude-c1")
    assert box.run("test -d /tmp/closed", *ONE).returncode == 0
    box.cli("session", "end", "claude-c1")
    os.utime(old := box.root / "deedbox/cache/conversations/claude-c1", (0, 0))
    box.run("true", "--session", "claude-c2")
    wait_for(lambda: not old.exists())
    assert (box.home / ".gitconfig").exists()
