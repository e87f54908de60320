"""Finds the commands in an agent's settings: hooks, the status line, MCP and language servers, and helpers.

The agents nest these differently, but name their keys alike, so one walk serves them all.
"""

import re
import shlex
from collections.abc import Iterator
from typing import Any

from deedboxd.policy.toml import load_toml
from deedboxd.rules.documents import is_passable, load_json, without_comments

_COMMAND_KEY = re.compile(r"bash|exec|notify|\w*([cC]ommand|[hH]elper|AuthRefresh|CredentialExport)")
_STRING = re.compile(r'"((?>(?:[^"\\\n]++|\\.)*))"')


def commands_in(text: str, is_toml: bool, project: str) -> Iterator[str]:
    """Each as shell text. Of a file that cannot be parsed, every quoted string counts as a command."""
    text = text.removeprefix("\ufeff")
    try:
        waiting: list[Any] = [load_toml(text) if is_toml else load_json(without_comments(text))]
    except (ValueError, RecursionError):
        yield from (string.replace('\\"', '"') for string in _STRING.findall(text))
        return
    while waiting:
        value = waiting.pop()
        if isinstance(value, list):
            waiting += value
        elif isinstance(value, dict):
            yield from filter(is_passable, _commands_of(value))
            for key, child in value.items():
                # Claude Code keeps every project's MCP servers in one file.
                waiting.append(child.get(project) if key == "projects" and isinstance(child, dict) else child)


def _commands_of(table: dict[str, Any]) -> Iterator[str]:
    folder, arguments = table.get("cwd"), table.get("args")
    prefix = f"cd {shlex.quote(folder)}; " if isinstance(folder, str) else ""
    for key, value in table.items():
        if not isinstance(value, str | list) or not _COMMAND_KEY.fullmatch(key):
            continue
        if isinstance(value, list):
            yield prefix + shlex.join(map(str, value))
        elif isinstance(arguments, list):
            yield prefix + shlex.join(map(str, (value, *arguments)))
        else:
            yield prefix + value
