"""Ways in which a hook may answer, and what the real agents make of each."""

import json

from tools.agents.harness import GEMINI_SETTINGS, run_agent


def _specific(decision, **event):
    fields = {"permissionDecision": decision, "permissionDecisionReason": "no", **event}
    return json.dumps({"hookSpecificOutput": fields})


_DENY = _specific("deny", hookEventName="PreToolUse")
_TOP = json.dumps({"permissionDecision": "deny", "permissionDecisionReason": "no"})
# Status, stdout and stderr.
ANSWERS = {
    "silent": (0, "", ""),
    "one": (1, "", "no"),
    "two": (2, "", "no"),
    "two_silent": (2, "", ""),
    "three": (3, "", "no"),
    "three_silent": (3, "", ""),
    "text": (0, "no", ""),
    "broken": (0, '{"decision": ', ""),
    "specific": (0, _DENY, ""),
    "specific_one": (1, _DENY, ""),
    "specific_unnamed": (0, _specific("deny"), ""),
    "block": (0, '{"decision": "block", "reason": "no"}', ""),
    "block_one": (1, '{"decision": "block", "reason": "no"}', ""),
    "block_bare": (0, '{"decision": "block"}', ""),
    "deny": (0, '{"decision": "deny", "reason": "no"}', ""),
    "top": (0, _TOP, ""),
    "chatter": (0, "checking\n" + _DENY, ""),
    "stop": (0, '{"continue": false, "stopReason": "no"}', ""),
}


def add_hook(box, agent, command, **more):
    """Gives the user a hook on the agent's shell tool."""
    handler = {"type": "command", "command": command, **more}
    path, document = {
        "claude": (
            ".claude/settings.json",
            {"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [handler]}]}},
        ),
        "codex": (".codex/hooks.json", {"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [handler]}]}}),
        "gemini": (
            ".gemini/settings.json",
            GEMINI_SETTINGS
            | {"hooks": {"BeforeTool": [{"matcher": "run_shell_command", "hooks": [handler]}]}},
        ),
        "copilot": (
            ".copilot/hooks/mine.json",
            {"version": 1, "hooks": {"preToolUse": [{"type": "command", "bash": command, **more}]}},
        ),
        "cursor": (".cursor/hooks.json", {"version": 1, "hooks": {"beforeShellExecution": [handler]}}),
        "antigravity": (
            ".gemini/config/hooks.json",
            {"mine": {"PreToolUse": [{"matcher": "run_command", "hooks": [handler]}]}},
        ),
    }[agent]
    box.write(box.home / path, json.dumps(document))


def answering_hook(box, agent, **more):
    """Adds a hook that gives the answer which a command names, and returns a command for each."""
    cases = "".join(
        f"*'touch {name}.ran'*) printf %s '{out}'; printf %s '{err}' >&2; exit {status};;\n"
        for name, (status, out, err) in ANSWERS.items()
    )
    add_hook(box, agent, str(box.write("hook", f'#!/bin/sh\ncase "$(cat)" in\n{cases}esac\n', 0o755)), **more)
    return [f"touch {name}.ran" for name in ANSWERS]


def really_blocked(box, agent, commands):
    run_agent(box, agent, commands)
    return [name for name in ANSWERS if not (box.project / f"{name}.ran").exists()]
