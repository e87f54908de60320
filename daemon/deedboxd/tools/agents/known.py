"""Every agent, by name."""

from deedboxd.errors import Refusal
from deedboxd.policy.context import Context
from deedboxd.tools.agents.agent import Agent
from deedboxd.tools.agents.antigravity import Antigravity
from deedboxd.tools.agents.claude import Claude
from deedboxd.tools.agents.codex import Codex
from deedboxd.tools.agents.copilot import Copilot, CopilotAsClaude
from deedboxd.tools.agents.cursor import Cursor
from deedboxd.tools.agents.events import Json
from deedboxd.tools.agents.gemini import Gemini

AGENTS = {agent.name: agent for agent in (Claude(), Codex(), Gemini(), Copilot(), Cursor(), Antigravity())}


def named(context: Context) -> Agent:
    if not context.agent:
        raise Refusal(f"name an agent: {', '.join(AGENTS)}")
    return AGENTS[context.agent]


def sender(payload: Json, context: Context) -> Agent:
    """Who really called a hook. Cursor and Copilot also run the hooks in Claude Code's settings."""
    agent = named(context)
    if agent.name == "claude" and "cursor_version" in payload:
        return AGENTS["cursor"]
    from_copilot = "timestamp" in payload and "transcript_path" not in payload
    in_claudes_form = payload.keys() >= {"hook_event_name", "session_id"}
    if agent.name in ("claude", "copilot") and from_copilot and in_claudes_form:
        return CopilotAsClaude()
    return agent
