"""Google Antigravity, from its documentation."""

import json
import posixpath
import shlex

from deedboxd.policy.context import Context
from deedboxd.tools.agents.agent import FRESH_SHELL, HOOK_FAILED, HOOK_SECONDS, Agent, Options
from deedboxd.tools.agents.events import Answer, Event, Json, Tool, first_folder, member, present

# `allow` defers to the agent's own policy. Plain `ask` would honour an "always allow" of the wrapper.
_DECISIONS = {"pass": "allow", "approve": "auto_approve", "ask": "force_ask", "deny": "deny"}
# The input may name no event, but each has a field of its own.
_TELLS = {
    "terminationReason": "Stop",
    "error": "PostToolUse",
    "toolCall": "PreToolUse",
    "stepIdx": "PreToolUse",
    "invocationNum": "PreInvocation",
    "conversationId": "SessionStart",
}


class Antigravity(Agent):
    name = "antigravity"
    title = "Antigravity"
    stages = {
        "SessionStart": "start",
        "PreToolUse": "before",
        # PostToolUse can tell the model nothing, so news waits for the next call to the model.
        "PreInvocation": "after",
    }
    tools = {
        "run_command": Tool("shell", ("CommandLine",)),
        "view_file": Tool("read", ("AbsolutePath",)),
        "list_dir": Tool("read", ("DirectoryPath",)),
        "find_by_name": Tool("read", ("SearchDirectory",)),
        "grep_search": Tool("search", ("SearchPath",)),
        "write_to_file": Tool("write", ("TargetFile",)),
        "replace_file_content": Tool("write", ("TargetFile",)),
        "multi_replace_file_content": Tool("write", ("TargetFile",)),
        "read_url_content": Tool("fetch", ("Url",)),
    }
    hears_before = False
    home_folder = ".gemini"
    user_file, project_file = "config/hooks.json", ".agents/hooks.json"
    habits = (FRESH_SHELL,)
    notebooks = ("antigravity*/brain",)
    hooks_key = "deedbox"

    def read(self, payload: Json, name: str, context: Context) -> Event | None:
        name = name or member(payload, "hookEventName", str, "")
        name = name or next((event for key, event in _TELLS.items() if key in payload), "")
        if not (stage := self.stage(name)):
            return None
        call: Json = member(payload, "toolCall", dict) if stage == "before" else {"name": "", "args": {}}
        arguments: Json = member(call, "args", dict)
        origin = first_folder(payload, "workspacePaths") or member(payload, "cwd", str, context.cwd)
        return Event(
            name=name,
            stage=stage,
            conversation=member(payload, "conversationId", str, ""),
            origin=origin,
            cwd=posixpath.join(origin, member(arguments, "Cwd", str, "")),
            tool_name=member(call, "name", str),
            arguments=arguments,
        )

    def write(self, event: Event, answer: Answer) -> Json:
        if event.stage != "before":
            return present(injectSteps=answer.note and [{"systemMessage": {"systemMessage": answer.note}}])
        overwrite = answer.arguments and {"CommandLine": answer.arguments["CommandLine"]}
        return present(decision=_DECISIONS[answer.decision], reason=answer.reason, overwrite=overwrite)

    def entry(self, event: str, line: str) -> Json:
        handler = {"type": "command", "command": line, "timeout": HOOK_SECONDS}
        return {"matcher": self.matcher("before"), "hooks": [handler]} if event == "PreToolUse" else handler

    def on_failure(self) -> str:
        # Antigravity reads no exit status.
        return "echo " + shlex.quote(json.dumps({"decision": "deny", "reason": HOOK_FAILED}))

    def advice(self, options: Options) -> list[str]:
        return [
            "Deedbox has not been tried with the real Antigravity, and an old version ignores the rewrite. "
            "Run one command, and look for it in: deedbox log"
        ]
