"""Cursor CLI's permissions, as documented. What it does with a list of commands is assumed."""

from msgspec.structs import replace

from deedboxd.policy.agent_rules import Place, Rule, RuleFile
from deedboxd.policy.text_patterns import fits
from deedboxd.rules import coverage
from deedboxd.rules.listed import Listed, as_typed
from deedboxd.rules.shell import Command

_TOOLS = ("Shell", "Read", "Write", "WebFetch", "Mcp")


def read_cursor(files: list[RuleFile], place: Place) -> Listed:
    listed = Listed()
    for file in files:
        for rule, tool, content in listed.read("cursor", file, ("deny", "allow"), _TOOLS):
            if tool == "Shell":
                _add_shell(listed, rule, content, place)
            elif tool == "Read":
                listed.add(replace(rule, read=coverage.workspace_path(content, place)))
            elif tool == "Write":
                listed.add(replace(rule, write=coverage.workspace_path(content, place)))
            else:
                host = coverage.host_unless_blanket(content) if tool == "WebFetch" else None
                listed.add(replace(rule, host=host))
    return listed


def _add_shell(listed: Listed, rule: Rule, content: str, place: Place) -> None:
    program, _, arguments = content.partition(":")
    if " " in program and arguments != "*":
        program, arguments = content, ""
    exact = arguments not in ("", "*")
    text = f"{program} {arguments}" if exact else program

    def test(command: Command) -> bool:
        words = as_typed(command)
        if not exact and " " not in text:
            return fits(text, command.words[0].raw)
        return fits(text, words) or (not exact and fits(text + " *", words))

    examples = coverage.examples(text)[: 1 if exact else 2]
    commands = coverage.entries_for_text(text, place, exact) if rule.action == "deny" else ()
    listed.add(replace(rule, commands=commands, examples=examples), test, text)
