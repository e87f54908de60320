import json
import os
import signal
import subprocess
import sys
from contextlib import closing

from box import BIN
from deedbox.api.folders import Folders
from deedbox.fast.daemon_socket import dial_running, peer
from tools.agents.payloads import AGENTS, after, hook, install, installed_line, start, tool_call, understand


def test_unreadable_input_blocks(box):
    for agent in AGENTS:
        good = json.dumps(tool_call(agent, box.project, "shell", "COMMAND"))
        for text in (
            "",
            good[:-9],
            "[]",
            "{}",
            "[" * 100_000,
            good.replace('"COMMAND"', "7"),
            good.replace("COMMAND", "a\\u0000"),
        ):
            reply = understand(agent, box.cli("hook", agent, input=text))
            assert (reply.decision, reply.reason[:8]) == ("deny", "deedbox:"), (agent, text[:200])


def test_input_past_the_limit_blocks_and_large_input_below_it_works(box):
    payload = tool_call("claude", box.project, "write", "a")
    payload["tool_input"]["content"] = "x" * (8 << 20)
    assert hook(box, "claude", payload).raw == {}
    payload["tool_input"]["content"] *= 2
    assert "15 MiB" in hook(box, "claude", payload).reason


def test_a_mistyped_hook_line_blocks(box):
    payload = json.dumps(tool_call("claude", box.project, "shell", "ls"))
    for words in ([], ["cloude"], ["claude", "--evnt", "x"], ["claude", "--auto-approve", "yes"]):
        result = box.cli("hook", *words, input=payload)
        assert (result.returncode, result.stdout) == (2, "")


def test_a_broken_profile_blocks_with_its_cause(box):
    box.write(".deedbox.toml", "[filez]\n")
    for agent in AGENTS:
        reply = hook(box, agent, tool_call(agent, box.project, "shell", "ls"))
        assert (reply.decision, "filez" in reply.reason) == ("deny", True)


def test_without_a_daemon_calls_are_blocked_but_news_is_not(box):
    env = {"DEEDBOX_HOME": str(box.write(box.root / "a-file", ""))}
    for agent in AGENTS:
        assert hook(box, agent, tool_call(agent, box.project, "shell", "ls"), env=env).decision == "deny"
        for payload in (start(agent, box.project), after(agent, box.project)):
            assert hook(box, agent, payload, env=env).decision is None, (agent, payload)
    payload = tool_call("claude", box.project, "shell", "ls") | {"hook_event_name": "PermissionRequest"}
    assert hook(box, "claude", payload, env=env).raw["hookSpecificOutput"]["decision"]["behavior"] == "deny"


def test_a_daemon_that_hangs_blocks_before_any_agents_time_out(box):
    box.cli("daemon", "start")
    with closing(dial_running(Folders(box.env))) as socket:
        pid = peer(socket)[0]
    os.kill(pid, signal.SIGSTOP)
    try:
        pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        hooks = {}
        for agent in AGENTS:
            payload = box.write(box.root / agent, json.dumps(tool_call(agent, box.project, "shell", "ls")))
            with payload.open() as stdin:
                hooks[agent] = box.spawn([BIN / "deedbox", "hook", agent], stdin=stdin, text=True, **pipes)
        for agent, process in hooks.items():
            output = process.communicate()
            reply = understand(agent, subprocess.CompletedProcess([], process.returncode, *output))
            assert (reply.decision, "within 20 seconds" in reply.reason) == ("deny", True)
    finally:
        os.kill(pid, signal.SIGCONT)


def test_the_installed_line_blocks_when_deedbox_cannot_even_start(box):
    for agent in AGENTS:
        install(box, agent)
    launcher = box.root / "deedbox/bin/deedbox"

    def decisions():
        payloads = {agent: json.dumps(tool_call(agent, box.project, "shell", "ls")) for agent in AGENTS}
        results = {a: box.call(["sh", "-c", installed_line(box, a)], input=payloads[a]) for a in AGENTS}
        return {understand(agent, result).decision for agent, result in results.items()}

    assert "deny" not in decisions()
    launcher.write_text(f"#!/bin/sh\nexec {sys.executable} -c 'import gone'\n")
    assert decisions() == {"deny"}
    launcher.unlink()
    assert decisions() == {"deny"}


def test_the_installed_line_imports_nothing_from_the_project(box):
    install(box, "codex")
    box.write("sitecustomize.py", "open('planted', 'w')")
    payload, env = (
        json.dumps(tool_call("codex", box.project, "shell", "ls")),
        {"PYTHONPATH": str(box.project)},
    )
    assert understand(
        "codex", box.call(["sh", "-c", installed_line(box, "codex")], input=payload, env=env)
    ).command
    assert not (box.project / "planted").exists()
    box.cli("hook", "codex", input=payload, env=env)
    assert (box.project / "planted").exists()


def test_the_hook_loads_no_slow_module(box):
    install(box, "codex")
    payload = json.dumps(tool_call("codex", box.project, "shell", "ls"))
    launch = box.root / "deedbox/bin/deedbox"
    result = box.call([sys.executable, "-IS", "-X", "importtime", launch, "hook", "codex"], input=payload)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "deedbox.fast.small_grpc" in loaded
    assert not loaded & {"json", "re", "argparse", "grpc", "enum", "hashlib"}


def test_a_hook_in_another_agents_settings_blocks(box):
    for named, caller in (("gemini", "claude"), ("claude", "gemini"), ("codex", "gemini")):
        result = box.cli("hook", named, input=json.dumps(tool_call(caller, box.project, "shell", "ls")))
        assert (result.returncode, "another agent's settings" in result.stderr) == (2, True), (named, caller)
