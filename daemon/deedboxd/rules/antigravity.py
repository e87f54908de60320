"""Antigravity CLI's permissions, as documented: a prefix of whole words, literal unless marked `regex:`."""

import re
import shlex

from msgspec.structs import replace

from deedboxd.policy.agent_rules import Place, Rule, RuleFile
from deedboxd.policy.text_patterns import searcher
from deedboxd.rules import coverage
from deedboxd.rules.documents import unreadable
from deedboxd.rules.listed import Listed
from deedboxd.rules.shell import Command

_TOOLS = ("command", "read_file", "write_file", "read_url", "execute_url", "unsandboxed", "mcp")


def read_antigravity(files: list[RuleFile], place: Place) -> Listed:
    listed = Listed(prompts=lambda command: not all(word.known for word in command.words))
    for file in files:
        for rule, tool, content in listed.read("antigravity", file, ("deny", "ask", "allow"), _TOOLS):
            if tool == "command" and content.startswith("regex:"):
                try:
                    _add_regex(listed, rule, content.removeprefix("regex:").split())
                except ValueError as error:
                    raise unreadable(file, f"{rule.text}: {error}") from None
            elif tool == "command":
                _add_prefix(listed, rule, content, place)
            elif tool == "read_file":
                listed.add(replace(rule, read=coverage.workspace_path(content, place)))
            elif tool == "write_file":
                listed.add(replace(rule, write=coverage.workspace_path(content, place)))
            elif tool == "read_url" and (host := coverage.host_unless_blanket(_domain(content))):
                listed.add(replace(rule, host=host))
                listed.add(replace(rule, host="*." + host))
            else:
                listed.add(rule)
    return listed


def _domain(url: str) -> str:
    return url.rpartition("://")[2].partition("/")[0].removeprefix("*.")


def _add_prefix(listed: Listed, rule: Rule, content: str, place: Place) -> None:
    words = [] if content == "*" else content.split()

    def test(command: Command) -> bool:
        return [word.value for word in command.words[: len(words)]] == words

    commands = coverage.entries_for_text(content, place) if rule.action != "allow" else ()
    listed.add(replace(rule, commands=commands, examples=coverage.examples(content)), test, content)
    if re.search(r"\.\*|\(.*\|", content):
        listed.fault(rule, "it is taken literally", f"command(regex:{content})")
    elif len(words) > 1 and words[-1] == "*":
        listed.fault(rule, "`*` is no wildcard here", f"command({' '.join(words[:-1])})")


def _add_regex(listed: Listed, rule: Rule, patterns: list[str]) -> None:
    searches = [searcher(f"^(?:{pattern})$") for pattern in patterns]

    def test(command: Command) -> bool:
        pairs = zip(searches, command.words, strict=False)
        return len(command.words) >= len(searches) and all(search(word.value) for search, word in pairs)

    line = "re:^" + " ".join(f"(?:{pattern})" for pattern in patterns) + "(?: |$)"
    listed.add(replace(rule, commands=coverage.usable([shlex.quote(line)])), test)
