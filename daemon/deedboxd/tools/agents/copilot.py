"""GitHub Copilot CLI."""

import json
import shlex

from deedboxd.errors import Refusal
from deedboxd.policy.context import Context
from deedboxd.tools.agents.agent import HOOK_FAILED, HOOK_SECONDS, Agent, Options
from deedboxd.tools.agents.claude import DECISIONS, read_event, write_answer
from deedboxd.tools.agents.events import Answer, Event, Json, Tool, member, present

# The input names no event, but each has a field of its own.
_TELLS = {
    "toolResult": "postToolUse",
    "toolInput": "permissionRequest",
    "toolName": "preToolUse",
    "notification_type": "notification",
    "source": "sessionStart",
}


class Copilot(Agent):
    name = "copilot"
    title = "Copilot CLI"
    stages = {
        "sessionStart": "start",
        "preToolUse": "before",
        "notification": "notification",
        "postToolUse": "after",
    }
    tools = {
        "bash": Tool("shell", ("command",)),
        "powershell": Tool("other shell", ("command",)),
        "view": Tool("read", ("path",)),
        "glob": Tool("read", ("paths", "path")),
        "grep": Tool("search", ("paths", "path")),
        "rg": Tool("search", ("paths", "path")),
        "create": Tool("write", ("path",)),
        "edit": Tool("write", ("path",)),
        "str_replace_editor": Tool("write", ("path",)),
        "apply_patch": Tool("patch", ("input", "patch")),
        "web_fetch": Tool("fetch", ("url",)),
    }
    home_folder, home_variable = ".copilot", "COPILOT_HOME"
    user_file, project_file = "hooks/deedbox.json", ".github/hooks/deedbox.json"
    notebooks = ("session-state/*/plan.md", "session-state/*/files")
    required = {"version": 1}

    def read(self, payload: Json, name: str, context: Context) -> Event | None:
        name = name or next((event for key, event in _TELLS.items() if key in payload), "")
        if not (stage := self.stage(name)):
            return None
        cwd = member(payload, "cwd", str, context.cwd)
        tool = member(payload, "toolName", str, None if stage == "before" else "")
        arguments = _arguments(payload) if stage == "before" else {}
        about_prompt = payload.get("notification_type") == "permission_prompt"
        return Event(
            name=name,
            stage=stage,
            conversation=member(payload, "sessionId", str, ""),
            origin=cwd,
            cwd=cwd,
            tool_name="view" if (tool, arguments.get("command")) == ("str_replace_editor", "view") else tool,
            arguments=arguments,
            message=member(payload, "message", str, "a permission prompt") if about_prompt else "",
        )

    def write(self, event: Event, answer: Answer) -> Json:
        return present(
            permissionDecision=DECISIONS[answer.decision],
            permissionDecisionReason=answer.reason,
            modifiedArgs=answer.arguments,
            additionalContext=answer.note,
        )

    def entry(self, event: str, line: str) -> Json:
        return {"type": "command", "bash": line, "timeoutSec": HOOK_SECONDS}

    def on_failure(self) -> str:
        # Exit 2 would block too, but the model would not hear why.
        denial = {"permissionDecision": "deny", "permissionDecisionReason": HOOK_FAILED}
        return "echo " + shlex.quote(json.dumps(denial))

    def advice(self, options: Options) -> list[str]:
        return [
            "Copilot cannot match its rules against a wrapped command, so Deedbox applies them: those given "
            "to install with --deny-tool and --allow-tool, and those on Copilot's own command line."
        ]


class CopilotAsClaude(Copilot):
    """Copilot runs a project's Claude hooks too, with Claude's tool names and its own arguments."""

    stages = {
        "SessionStart": "start",
        "PreToolUse": "before",
        "PostToolUse": "after",
    }
    tools = {
        "Bash": Copilot.tools["bash"],
        "Read": Copilot.tools["view"],
        "Glob": Copilot.tools["glob"],
        "Grep": Copilot.tools["grep"],
        "Write": Copilot.tools["create"],
        "Edit": Copilot.tools["edit"],
        "WebFetch": Copilot.tools["web_fetch"],
    }

    def read(self, payload: Json, name: str, context: Context) -> Event | None:
        return read_event(self, payload, name, member(payload, "cwd", str, context.cwd))

    def write(self, event: Event, answer: Answer) -> Json:
        return write_answer(event, answer)


def _arguments(payload: Json) -> Json:
    """They come as an object, as JSON text in older versions, or as a bare patch."""
    given = payload.get("toolArgs")
    if not isinstance(given, str):
        return member(payload, "toolArgs", dict)
    if not given.lstrip().startswith("{"):
        return {"input": given}
    try:
        return dict(json.loads(given))
    except ValueError as error:
        raise Refusal(f"toolArgs in the hook's input is not JSON: {error}") from None
