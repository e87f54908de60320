"""Turns the agents' ignore files into rules.

Such a file keeps text from the model. People list their fixtures, images and dependencies there as well as
their secrets, so it is no Read rule: it binds the agent's own reads, and no tool's.
"""

import posixpath
from collections.abc import Iterator

from msgspec.structs import replace

from deedboxd.policy.agent_rules import Rule, RuleFile
from deedboxd.rules.documents import MAX_RULE_CHARS, MAX_RULES, read_json, table, unreadable, without_comments

# Each file's agent. .aiexclude is Gemini Code Assist's, whose agent mode runs Gemini CLI.
IGNORE_FILES = {".cursorignore": "cursor", ".geminiignore": "gemini", ".aiexclude": "gemini"}


def ignore_rules(files: list[RuleFile], gemini_files: list[RuleFile]) -> Iterator[Rule]:
    for file in files:
        name, lines = posixpath.basename(file.path), file.text.split("\n")
        if len(lines) > MAX_RULES or max(map(len, lines)) > MAX_RULE_CHARS:
            raise unreadable(file, f"the limit is {MAX_RULES:,} lines, of {MAX_RULE_CHARS:,} characters each")
        if name != ".geminiignore" or _is_respected(gemini_files):
            yield Rule(
                agent=IGNORE_FILES[name], action="deny", text=name, source=file.path, ignores=file.text
            )


def _is_respected(gemini_files: list[RuleFile]) -> bool:
    """The first of Gemini's settings files that has the switch decides."""
    for file in gemini_files:
        if file.path.endswith(".json"):
            settings = read_json(replace(file, text=without_comments(file.text)))
            filtering = table(file, table(file, settings, "context"), "fileFiltering")
            if "respectGeminiIgnore" in filtering:
                return filtering["respectGeminiIgnore"] is not False
    return True
