"""Claude Code. Its commands are not rewritten: it starts each through the shell prefix."""

from msgspec.structs import replace

from deedboxd.policy.context import Context
from deedboxd.tools.agents.agent import Agent, Options
from deedboxd.tools.agents.events import Answer, Event, Json, Tool, member, present
from deedboxd.tools.agents.launchers import Launchers

# CLAUDE_CODE_SHELL would spare hooks the detour, but when that program is missing, Claude Code
# silently takes bash instead. When the prefix is missing, nothing runs.
PREFIX = "CLAUDE_CODE_SHELL_PREFIX"
DECISIONS = {"pass": None, "approve": "allow", "ask": "ask", "deny": "deny"}
_ASKING_MODES = ("default", "manual", "acceptEdits")


class Claude(Agent):
    name = "claude"
    title = "Claude Code"
    stages = {
        "SessionStart": "start",
        "PreToolUse": "before",
        "PermissionRequest": "permission",
        "Notification": "notification",
        "PostToolUse": "after",
        "PostToolUseFailure": "after",
        "SessionEnd": "end",
    }
    tools = {
        "Bash": Tool("shell", ("command",)),
        "Monitor": Tool("shell", ("command",)),
        "PowerShell": Tool("other shell", ("command",)),
        "Read": Tool("read", ("file_path",)),
        "Grep": Tool("search", ("path",)),
        "Glob": Tool("read", ("path",)),
        "Write": Tool("write", ("file_path",)),
        "Edit": Tool("write", ("file_path",)),
        "MultiEdit": Tool("write", ("file_path",)),
        "NotebookEdit": Tool("write", ("notebook_path",)),
        "WebFetch": Tool("fetch", ("url",)),
    }
    rewrites = False
    home_folder, home_variable = ".claude", "CLAUDE_CONFIG_DIR"
    # The hooks name this machine's paths, so they go in the project file that is not shared.
    user_file, project_file = "settings.json", ".claude/settings.local.json"
    notebooks = ("plans", "projects/*/memory", "projects/*/*/tool-results", "agent-memory")
    reads_bom = True
    approves = ("once", "session")

    def read(self, payload: Json, name: str, context: Context) -> Event | None:
        origin = context.env.get("CLAUDE_PROJECT_DIR") or member(payload, "cwd", str, context.cwd)
        event = read_event(self, payload, name, origin)
        if event is None:
            return None
        # Under `-p` and the SDK, a program answers the prompts.
        is_headless = context.env.get("CLAUDE_CODE_ENTRYPOINT", "sdk").startswith("sdk")
        arguments = member(payload, "tool_input", dict, {}) if event.name == "PostToolUse" else {}
        return replace(
            event,
            call=member(payload, "tool_use_id", str, ""),
            succeeded=member(arguments, "command", str, ""),
            is_attended=payload.get("permission_mode") in _ASKING_MODES and not is_headless,
        )

    def write(self, event: Event, answer: Answer) -> Json:
        if event.stage == "permission" and answer.decision == "approve":
            # Given the input again, Claude Code checks it against all its ask and deny rules, also
            # those on its command line, which Deedbox cannot see.
            answer = replace(answer, arguments=event.arguments)
        return write_answer(event, answer) | present(systemMessage=answer.shown)

    def variables(self, launchers: Launchers) -> dict[str, str]:
        return {PREFIX: launchers.claude_shell}

    def advice(self, options: Options) -> list[str]:
        return ["Leave Claude Code's own sandbox off: it keeps commands from reaching the Deedbox daemon."]


def read_event(agent: Agent, payload: Json, name: str, origin: str) -> Event | None:
    """Claude Code's input, whose form Codex and Gemini share."""
    name = member(payload, "hook_event_name", str, name)
    if not (stage := agent.stage(name)):
        return None
    has_tool = stage in ("before", "permission")
    about_prompt = payload.get("notification_type") in ("permission_prompt", "ToolPermission")
    return Event(
        name=name,
        stage=stage,
        conversation=member(payload, "session_id", str, ""),
        origin=origin,
        cwd=member(payload, "cwd", str, origin),
        tool_name=member(payload, "tool_name", str, None if has_tool else ""),
        arguments=member(payload, "tool_input", dict) if has_tool else {},
        message=member(payload, "message", str, "a permission prompt") if about_prompt else "",
        planning=payload.get("permission_mode") == "plan",
    )


def write_answer(event: Event, answer: Answer) -> Json:
    if event.stage == "permission":
        return specific(event, decision=_prompt_decision(event, answer))
    return specific(
        event,
        permissionDecision=DECISIONS[answer.decision],
        permissionDecisionReason=answer.reason,
        updatedInput=answer.arguments,
        additionalContext=answer.note,
    )


def specific(event: Event, **fields: object) -> Json:
    given = present(**fields)
    return {"hookSpecificOutput": {"hookEventName": event.name, **given}} if given else {}


def _prompt_decision(event: Event, answer: Answer) -> Json:
    if answer.decision == "deny":
        return {"behavior": "deny", "message": answer.reason}
    if answer.decision != "approve":
        return {}
    decision = present(behavior="allow", updatedInput=answer.arguments)
    # In a rule, a star would stand for more than was approved.
    if answer.remember and "*" not in answer.remember:
        rules = [{"toolName": event.tool_name, "ruleContent": answer.remember}]
        update = {"type": "addRules", "rules": rules, "behavior": "allow", "destination": "session"}
        decision["updatedPermissions"] = [update]
    return decision
