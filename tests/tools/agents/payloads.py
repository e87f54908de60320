"""Each agent's hook input and output, as its documentation gives them, written apart from the product's."""

import json
from typing import NamedTuple

AGENTS = ("claude", "codex", "gemini", "copilot", "cursor", "antigravity")
REWRITING = AGENTS[1:]

USER_SETTINGS = {
    "claude": ".claude/settings.json",
    "codex": ".codex/hooks.json",
    "gemini": ".gemini/settings.json",
    "copilot": ".copilot/hooks/deedbox.json",
    "cursor": ".cursor/hooks.json",
    "antigravity": ".gemini/config/hooks.json",
}
BEFORE = dict.fromkeys(AGENTS, "PreToolUse") | {
    "gemini": "BeforeTool",
    "copilot": "preToolUse",
    "cursor": "preToolUse",
}

TOOLS = {
    "shell": {
        "claude": ("Bash", "command"),
        "codex": ("Bash", "command"),
        "gemini": ("run_shell_command", "command"),
        "copilot": ("bash", "command"),
        "cursor": ("Shell", "command"),
        "antigravity": ("run_command", "CommandLine"),
    },
    "read": {
        "claude": ("Read", "file_path"),
        "codex": ("view_image", "path"),
        "gemini": ("read_file", "file_path"),
        "copilot": ("view", "path"),
        "cursor": ("Read", "file_path"),
        "antigravity": ("view_file", "AbsolutePath"),
    },
    "write": {
        "claude": ("Write", "file_path"),
        "codex": ("apply_patch", "command"),
        "gemini": ("write_file", "file_path"),
        "copilot": ("create", "path"),
        "cursor": ("Write", "file_path"),
        "antigravity": ("write_to_file", "TargetFile"),
    },
    "fetch": {
        "claude": ("WebFetch", "url"),
        "gemini": ("web_fetch", "prompt"),
        "copilot": ("web_fetch", "url"),
        "cursor": ("WebFetch", "url"),
        "antigravity": ("read_url_content", "Url"),
    },
}


class Reply(NamedTuple):
    # deny, ask, allow, or None where the agent is left to decide.
    decision: str | None
    reason: str
    command: str | None
    note: str
    raw: dict


def common(agent, folder, conversation="c1"):
    folder = str(folder)
    return {
        "copilot": {"sessionId": conversation, "timestamp": 1, "cwd": folder},
        "cursor": {"conversation_id": conversation, "cursor_version": "2.4", "workspace_roots": [folder]},
        "antigravity": {"conversationId": conversation, "workspacePaths": [folder], "modelName": "m"},
    }.get(agent, {"session_id": conversation, "transcript_path": "/none", "cwd": folder})


def start(agent, folder, **more):
    name = "sessionStart" if agent == "cursor" else "SessionStart"
    own = {"copilot": {"source": "new"}, "antigravity": {}}.get(agent, {"hook_event_name": name})
    return common(agent, folder, **more) | own


def tool_call(agent, folder, use, value, **more):
    tool, key = TOOLS[use][agent]
    if tool == "apply_patch":
        value = f"*** Begin Patch\n*** Add File: {value}\n+x\n*** End Patch\n"
    arguments = {key: str(value), "description": "kept"}
    return common(agent, folder, **more) | {
        "copilot": {"toolName": tool, "toolArgs": arguments},
        "antigravity": {"stepIdx": 1, "toolCall": {"name": tool, "args": arguments}},
    }.get(agent, {"hook_event_name": BEFORE[agent], "tool_name": tool, "tool_input": arguments})


def after(agent, folder, use="shell"):
    if agent == "antigravity":
        return common(agent, folder) | {"invocationNum": 2, "initialNumSteps": 3}
    name = {"gemini": "AfterTool", "cursor": "postToolUse"}.get(agent, "PostToolUse")
    own = {"toolResult": {"resultType": "success"}} if agent == "copilot" else {"hook_event_name": name}
    return tool_call(agent, folder, use, "x") | own


def understand(agent, result):
    """What the agent would make of a finished hook."""
    raw = json.loads(result.stdout or "{}")
    if result.returncode == 2 and agent != "antigravity":
        return Reply("deny", result.stderr, None, "", raw)
    assert result.returncode == 0, result.stderr
    inner = raw.get("hookSpecificOutput", {})
    holder, keys = {
        "claude": (
            inner,
            ("permissionDecision", "permissionDecisionReason", "updatedInput", "additionalContext"),
        ),
        "codex": (
            inner,
            ("permissionDecision", "permissionDecisionReason", "updatedInput", "additionalContext"),
        ),
        "gemini": (raw | inner, ("decision", "reason", "tool_input", "additionalContext")),
        "copilot": (
            raw,
            ("permissionDecision", "permissionDecisionReason", "modifiedArgs", "additionalContext"),
        ),
        "cursor": (raw, ("permission", "agent_message", "updated_input", "additional_context")),
        "antigravity": (raw, ("decision", "reason", "overwrite", "injectSteps")),
    }[agent]
    decision, reason, arguments, note = map(holder.get, keys)
    if isinstance(note, list):
        note = note[0]["systemMessage"]["systemMessage"]
    return Reply(
        decision, reason or "", arguments and arguments.get(TOOLS["shell"][agent][1]), note or "", raw
    )


def hook(box, agent, payload, *flags, **options):
    return understand(agent, box.cli("hook", agent, *flags, input=json.dumps(payload), **options))


def install(box, agent, *flags, **options):
    result = box.cli("install", agent, *flags, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def installed_line(box, agent, event=None):
    settings = json.loads((box.home / USER_SETTINGS[agent]).read_text())
    entry = settings["deedbox" if agent == "antigravity" else "hooks"][event or BEFORE[agent]][-1]
    handler = entry.get("hooks", [entry])[0]
    return handler.get("command") or handler["bash"]


def deny_push(box, agent):
    """Gives the agent a rule against `git push`, and returns the flags that `install` and `hook` need."""
    if agent == "copilot":
        return ["--deny-tool", "shell(git push)"]
    path, text = {
        "claude": (box.project / ".claude/settings.json", '{"permissions": {"deny": ["Bash(git push *)"]}}'),
        "codex": (".codex/rules/deny.rules", 'prefix_rule(pattern=["git", "push"], decision="forbidden")\n'),
        "gemini": (".gemini/policies/deny.toml", gemini_rule("git push", "deny")),
        "cursor": (".cursor/cli-config.json", '{"permissions": {"deny": ["Shell(git:push*)"]}}'),
        "antigravity": (
            ".gemini/antigravity-cli/settings.json",
            '{"permissions": {"deny": ["command(git push)"]}}',
        ),
    }[agent]
    box.write(box.home / path, text)
    return []


def ask_about(box, agent, program):
    path, text = {
        "claude": (
            box.project / ".claude/settings.local.json",
            json.dumps({"permissions": {"ask": [f"Bash({program} *)"]}}),
        ),
        "codex": (".codex/rules/ask.rules", f'prefix_rule(pattern=["{program}"], decision="prompt")\n'),
        "gemini": (".gemini/policies/ask.toml", gemini_rule(program, "ask_user")),
        "antigravity": (
            ".gemini/antigravity-cli/settings.json",
            json.dumps({"permissions": {"ask": [f"command({program})"]}}),
        ),
    }[agent]
    box.write(box.home / path, text)


def gemini_rule(prefix, decision):
    head = '[[rule]]\ntoolName = "run_shell_command"\npriority = 100\n'
    return f'{head}commandPrefix = "{prefix}"\ndecision = "{decision}"\n'
