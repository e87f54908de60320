"""Codex CLI."""

import json

from msgspec.structs import replace

from deedboxd.policy.context import Context
from deedboxd.tools.agents.agent import Agent
from deedboxd.tools.agents.claude import read_event, write_answer
from deedboxd.tools.agents.events import Answer, Event, Json, Tool, member
from deedboxd.tools.agents.launchers import Launchers

APPROVE_HOOKS = (
    "Start Codex and approve Deedbox's hooks in /hooks. Until then Codex skips them without a warning, "
    "and its commands run outside Deedbox."
)
OWN_SANDBOX = (
    "Codex's own sandbox keeps commands from reaching the Deedbox daemon. In config.toml, set "
    'sandbox_mode = "workspace-write", and network_access = true under [sandbox_workspace_write].'
)


class Codex(Agent):
    name = "codex"
    title = "Codex CLI"
    stages = {
        "SessionStart": "start",
        "PreToolUse": "before",
        "PermissionRequest": "permission",
        "PostToolUse": "after",
    }
    tools = {
        "Bash": Tool("shell", ("command",)),
        "apply_patch": Tool("patch", ("command",)),
        "view_image": Tool("read", ("path",)),
    }
    # An `ask` from the hook runs the original command.
    asks_by = "rule"
    home_folder, home_variable = ".codex", "CODEX_HOME"
    user_file, project_file = "hooks.json", ".codex/hooks.json"

    def read(self, payload: Json, name: str, context: Context) -> Event | None:
        # A call's `workdir` shows in the input's cwd, while the hook itself starts where Codex did.
        origin = context.cwd if "tool_name" in payload else member(payload, "cwd", str, context.cwd)
        return read_event(self, payload, name, origin)

    def write(self, event: Event, answer: Answer) -> Json:
        if event.stage == "before" and answer.decision != "deny":
            # Codex takes a rewrite only with `allow`, and `allow` only with a rewrite. It skips no prompt.
            answer = replace(answer, decision="approve" if answer.arguments else "pass", reason="")
        return write_answer(event, answer)

    def rule_file(self, launchers: Launchers) -> tuple[str, str]:
        program = json.dumps(launchers.ask, ensure_ascii=False)
        return "rules/deedbox.rules", (
            "# Written by `deedbox install`. A command under one of your prompt rules is wrapped in this.\n"
            f'prefix_rule(pattern=["exec", {program}], decision="prompt", '
            'justification="one of your rules asks about the wrapped command")\n'
        )
