"""Runs a real agent CLI, headless, in a Box, against the scripted model.

The agent gets only the Box's environment and scratch home, and a made-up key. Its settings files are
the test's to write: the model's address travels in flags and variables.
"""

import json
import os
import shutil
from typing import NamedTuple

from box import TOOLS
from tools.agents.model import Call, Model

REAL_AGENTS = ("claude", "codex", "gemini", "copilot")
PROGRAMS = TOOLS / "agents/node_modules/.bin"

# The flags under which an agent runs whatever no rule of its own stops.
PERMISSIVE = {
    "claude": ["--permission-mode", "default", "--allowedTools", "Bash"],
    "codex": ["-s", "danger-full-access"],
    "gemini": ["--yolo"],
    "copilot": ["--allow-all-tools"],
}

# Gemini takes these only from a file. A test that writes the user's settings must include them.
GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "privacy": {"usageStatisticsEnabled": False},
}


class Told(NamedTuple):
    """What the model learned, and what the agent printed."""

    # The result of each call that was answered, in order.
    results: list[str]
    # All the text of the last request, with whatever hooks added.
    prompt: str
    output: str
    # The tools that the agent offered, in its API's form.
    tools: list


def shell_call(agent, command, **more):
    tool, arguments = {
        "claude": ("Bash", {"command": command}),
        "codex": ("exec_command", {"cmd": command, "yield_time_ms": 30000}),
        "gemini": ("run_shell_command", {"command": command}),
        "copilot": ("bash", {"command": command, "description": "a step"}),
    }[agent]
    return Call(tool, arguments | more)


def run_agent(box, agent, steps, *, flags=(), permissions=None, env=None, cwd=None, timeout=240):
    """Has the model make each step, a shell command or a Call. `permissions` replaces PERMISSIVE's flags."""
    assert "DEEDBOX_TESTS_ISOLATED" in os.environ, "run this under tests/isolate.py"
    assert (PROGRAMS / agent).exists(), "run scripts/test-tools/agents"
    calls = [shell_call(agent, step) if isinstance(step, str) else step for step in steps]
    scratch = box.root / "agent-tmp"
    scratch.mkdir(exist_ok=True)
    node = os.path.dirname(shutil.which("node"))
    common = {"TMPDIR": str(scratch), "SHELL": "/bin/bash", "PATH": f"{box.env['PATH']}:{node}"}
    with Model(calls) as model:
        arguments, variables = _LAUNCHES[agent](box, model.url)
        allowed = PERMISSIVE[agent] if permissions is None else permissions
        result = box.call(
            [PROGRAMS / agent, *arguments, *allowed, *flags],
            cwd=cwd,
            env=common | variables | (env or {}),
            timeout=timeout,
        )
    return Told(model.results, model.prompt, result.stdout + result.stderr, model.tools)


def codex_approvals(box):
    """What Codex's /hooks would add to config.toml if the user approved every hook."""
    node = os.path.dirname(shutil.which("node"))
    argv = [PROGRAMS / "codex", "-cfeatures.plugins=false", "-canalytics.enabled=false", "app-server"]
    with box.spawn(argv, env={"PATH": f"{box.env['PATH']}:{node}"}, stdin=-1, stdout=-1, text=True) as server:
        for message in (
            {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "test", "version": "1"}}},
            {"method": "initialized"},
            {"id": 2, "method": "hooks/list", "params": {"cwds": [str(box.project)]}},
        ):
            print(json.dumps(message), file=server.stdin, flush=True)
        reply = next(reply for reply in map(json.loads, server.stdout) if reply.get("id") == 2)
        server.communicate()
    return "".join(
        f'[hooks.state."{hook["key"]}"]\ntrusted_hash = "{hook["currentHash"]}"\n'
        for hook in reply["result"]["data"][0]["hooks"]
    )


def _claude(box, url):
    return ["-p", "go"], {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": "made-up",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }


def _codex(box, url):
    (box.home / ".codex").mkdir(exist_ok=True)
    provider = f'{{name="mock", base_url="{url}/v1", wire_api="responses", env_key="MOCK_KEY"}}'
    settings = [
        "-c",
        'model="gpt-5.5"',
        "-c",
        'model_provider="mock"',
        "-c",
        f"model_providers.mock={provider}",
        # With no network, it would wait several seconds for these.
        "-cfeatures.plugins=false",
        "-canalytics.enabled=false",
    ]
    # A test that writes this file approves hooks in it, as a user would.
    approves = (config := box.home / ".codex/config.toml").exists() and "[hooks.state" in config.read_text()
    trust = [] if approves else ["--dangerously-bypass-hook-trust"]
    return ["exec", "go", *settings, "--skip-git-repo-check", *trust], {"MOCK_KEY": "made-up"}


def _gemini(box, url):
    settings = box.home / ".gemini/settings.json"
    if not settings.exists():
        box.write(settings, json.dumps(GEMINI_SETTINGS))
    return ["-m", "gemini-2.5-flash", "-p", "go"], {
        "GOOGLE_GEMINI_BASE_URL": url,
        "GEMINI_API_KEY": "made-up",
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
        "GEMINI_CLI_NO_RELAUNCH": "true",
    }


def _copilot(box, url):
    return ["-p", "go"], {
        "COPILOT_OFFLINE": "true",
        "COPILOT_PROVIDER_BASE_URL": url + "/v1",
        "COPILOT_MODEL": "mock",
    }


_LAUNCHES = {"claude": _claude, "codex": _codex, "gemini": _gemini, "copilot": _copilot}
