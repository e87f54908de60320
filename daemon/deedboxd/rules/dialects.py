"""Chooses the dialect for an agent."""

from collections.abc import Callable

from deedboxd.policy.agent_rules import Dialect, Place, RuleFile
from deedboxd.rules.antigravity import read_antigravity
from deedboxd.rules.claude.verdict import Claude
from deedboxd.rules.codex import Codex
from deedboxd.rules.copilot import read_copilot
from deedboxd.rules.cursor import read_cursor
from deedboxd.rules.gemini.verdict import Gemini

_FROM_FILES: dict[str, Callable[[list[RuleFile], Place], Dialect]] = {
    "claude": Claude,
    "codex": Codex,
    "gemini": Gemini,
    "cursor": read_cursor,
    "antigravity": read_antigravity,
}


def read_dialect(
    agent: str, files: list[RuleFile], place: Place, deny_tools: tuple[str, ...], allow_tools: tuple[str, ...]
) -> Dialect:
    if agent == "copilot":
        return read_copilot(deny_tools, allow_tools, place)
    return _FROM_FILES[agent](files, place)
