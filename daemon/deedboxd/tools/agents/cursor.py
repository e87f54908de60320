"""Cursor, from its documentation."""

import posixpath

from deedboxd.policy.context import Context
from deedboxd.tools.agents.agent import FRESH_SHELL, HOOK_SECONDS, Agent, Options
from deedboxd.tools.agents.events import Answer, Event, Json, Tool, first_folder, member, present

_PATH = ("file_path", "path", "target_file")


class Cursor(Agent):
    name = "cursor"
    title = "Cursor"
    stages = {
        "sessionStart": "start",
        "preToolUse": "before",
        # Should Cursor ignore a rewrite, this stops the original from running.
        "beforeShellExecution": "launch",
        "postToolUse": "after",
        "postToolUseFailure": "after",
    }
    tools = {
        "Shell": Tool("shell", ("command",)),
        "Read": Tool("read", _PATH),
        "Grep": Tool("search", _PATH),
        "Write": Tool("write", _PATH),
        "Delete": Tool("delete", _PATH),
        "WebFetch": Tool("fetch", ("url",)),
    }
    asks_by = "nothing"
    hears_before = False
    home_folder = ".cursor"
    user_file, project_file = "hooks.json", ".cursor/hooks.json"
    habits = (FRESH_SHELL,)
    notebooks = ("plans",)
    required = {"version": 1}
    approves = ()

    def read(self, payload: Json, name: str, context: Context) -> Event | None:
        name = member(payload, "hook_event_name", str, name)
        # Hooks from Claude's settings may come under Claude's capitalised names.
        if not (stage := self.stage(name[:1].lower() + name[1:])):
            return None
        tool = "Shell" if stage == "launch" else member(payload, "tool_name", str, "")
        arguments: Json = {}
        if stage == "launch":
            arguments = {"command": member(payload, "command", str)}
        elif stage == "before":
            tool, arguments = member(payload, "tool_name", str), member(payload, "tool_input", dict)
        cwd = member(payload, "cwd", str, "")
        origin = first_folder(payload, "workspace_roots") or cwd or context.cwd
        return Event(
            name=name,
            stage=stage,
            conversation=member(payload, "conversation_id", str, "")
            or member(payload, "session_id", str, ""),
            origin=origin,
            cwd=posixpath.join(origin, cwd, member(arguments, "working_directory", str, "")),
            tool_name="Shell" if tool == "Bash" else tool,
            arguments=arguments,
        )

    def write(self, event: Event, answer: Answer) -> Json:
        if answer.decision == "deny":
            return {"permission": "deny", "user_message": answer.reason, "agent_message": answer.reason}
        if event.stage in ("before", "launch"):
            return present(permission="allow", updated_input=answer.arguments)
        return present(additional_context=answer.note)

    def entry(self, event: str, line: str) -> Json:
        stage = self.stages[event]
        return present(
            command=line,
            matcher=stage in ("before", "after") and self.matcher(stage),
            timeout=HOOK_SECONDS,
            failClosed=stage in ("before", "launch"),
        )

    def advice(self, options: Options) -> list[str]:
        return [
            "Leave Cursor's own sandbox off: it may keep commands from reaching the Deedbox daemon.",
            "Deedbox has not been tried with the real Cursor. Run a command, and find it in: deedbox log",
        ]
