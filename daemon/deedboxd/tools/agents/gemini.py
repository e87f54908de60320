"""Gemini CLI."""

import json
import posixpath
import shlex
import tomllib
from collections.abc import Iterable

from msgspec.structs import replace

from deedboxd.policy.context import Context
from deedboxd.tools.agents.agent import HOOK_SECONDS, Agent, Options
from deedboxd.tools.agents.claude import read_event, specific
from deedboxd.tools.agents.events import Answer, Event, Json, Tool, member, present
from deedboxd.tools.agents.launchers import Launchers


class Gemini(Agent):
    name = "gemini"
    title = "Gemini CLI"
    stages = {
        "SessionStart": "start",
        "BeforeTool": "before",
        "Notification": "notification",
        "AfterTool": "after",
    }
    tools = {
        "run_shell_command": Tool("shell", ("command",)),
        "read_file": Tool("read", ("file_path", "absolute_path")),
        "read_many_files": Tool("search", ("include", "paths")),
        "list_directory": Tool("read", ("dir_path",)),
        "glob": Tool("read", ("dir_path",)),
        "grep_search": Tool("search", ("dir_path",)),
        "write_file": Tool("write", ("file_path",)),
        "replace": Tool("write", ("file_path",)),
        "web_fetch": Tool("fetch", ("prompt", "url")),
    }
    # An `ask` from the hook hangs when there is no terminal.
    asks_by = "rule"
    hears_before = False
    home_folder = ".gemini"
    user_file, project_file = "settings.json", ".gemini/settings.json"
    notebooks = ("tmp/*/plans", "tmp/*/*/plans", "tmp/*/memory", "GEMINI.md")
    # Gemini copies the nearest .env into its own environment, where a BASH_ENV or NODE_OPTIONS runs code.
    switches = (("advanced", "ignoreLocalEnv"),)
    reads_comments = True

    def read(self, payload: Json, name: str, context: Context) -> Event | None:
        event = read_event(self, payload, name, member(payload, "cwd", str, context.cwd))
        if event and event.tool_name == "run_shell_command":
            return replace(event, cwd=posixpath.join(event.cwd, member(event.arguments, "dir_path", str, "")))
        return event

    def write(self, event: Event, answer: Answer) -> Json:
        if answer.decision == "deny":
            return {"decision": "deny", "reason": answer.reason}
        return specific(event, tool_input=answer.arguments, additionalContext=answer.note)

    def entry(self, event: str, line: str) -> Json:
        stage = self.stages[event]
        handler = {"name": "deedbox", "type": "command", "command": line, "timeout": HOOK_SECONDS * 1000}
        return present(matcher=stage in ("before", "after") and f"^({self.matcher(stage)})$", hooks=[handler])

    def folder(self, context: Context) -> str:
        return posixpath.join(context.cwd, context.env.get("GEMINI_CLI_HOME") or context.home, ".gemini")

    def rule_file(self, launchers: Launchers) -> tuple[str, str]:
        text = "# Written by `deedbox install`. A command under one of your rules is wrapped in these.\n"
        text += _rule(shlex.quote(launchers.ask), "ask_user", 999)
        # A list of allowed commands denies all others, the wrapped ones too, so this must outrank it.
        text += "\n" + _rule(shlex.quote(launchers.allow) + " run --agent gemini", "allow", 998)
        text += 'modes = ["default", "autoEdit", "yolo"]\n'
        return "policies/deedbox.toml", text

    def allows_by_rule(self, rule_files: Iterable[str]) -> bool:
        return not any(map(_forbids_at_times, rule_files))

    def advice(self, options: Options) -> list[str]:
        trust = "In an untrusted folder Gemini runs no hooks, so its commands there run outside Deedbox."
        prompts = (
            "Your allow rules still hold, but Gemini will now ask about commands that it ran unasked with no "
            "rule, such as ls. To skip the prompt for sandboxed commands, install with --auto-approve."
        )
        env = "Gemini now ignores a project's .env, which a run can write. Keep its keys in .gemini/.env."
        return [trust, env] if options.auto_approve else [trust, env, prompts]


def _forbids_at_times(text: str) -> bool:
    """Whether a rule stops the shell in some modes only. The hook is not told the mode."""
    try:
        rules = tomllib.loads(text).get("rule", ())
    except tomllib.TOMLDecodeError:  # settings.json
        return False
    return any(
        rule["decision"] != "allow"
        and rule.keys() & {"modes", "interactive", "subagent"}
        and rule.get("modes") != ["plan"]
        and any(name in str(rule["toolName"]).lower() for name in ("shell", "*"))
        for rule in rules
    )


def _rule(prefix: str, decision: str, priority: int) -> str:
    return (
        '[[rule]]\ntoolName = "run_shell_command"\n'
        f"commandPrefix = {json.dumps(prefix, ensure_ascii=False)}\n"
        f'decision = "{decision}"\npriority = {priority}\n'
    )
