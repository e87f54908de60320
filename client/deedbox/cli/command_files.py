"""Reads the commands in a file: one a line, JSON lines, or a transcript of Claude Code or Codex."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from deedbox.api import DeedboxError

MAX_COMMANDS = 10_000
MAX_TOTAL_BYTES = 12 << 20
# A transcript's line may hold a picture.
MAX_LINE_CHARS = 64 << 20

# A shell's `{ ...; }` and `[ ... ]` have a space, and then no key in quotes.
_JSON = re.compile(r'\s*(\{\s*"[^"]*"\s*:|\{"|\{\}|\[\s*\{|\["|\[[ \t]*$)', re.MULTILINE)
_CODEX_SHELLS = ("exec_command", "shell", "shell_command", "container.exec")

Lines = Iterable[tuple[int, str]]


class Command(NamedTuple):
    text: str
    cwd: str = ""


def read_commands(lines: Iterable[str]) -> list[Command]:
    """Raises DeedboxError with a cause that reads well after the file's name."""
    numbered = _checked(lines)
    head = []
    for number, line in numbered:
        if _has_content(line):
            head = [(number, line), *islice(numbered, 1)]
            break
    is_json = _JSON.match("".join(line for _, line in head))
    reader = _from_json if is_json else _from_lines
    commands = list(islice(reader(chain(head, numbered)), MAX_COMMANDS + 1))
    if not commands:
        raise DeedboxError("it holds no shell command")
    if (
        len(commands) > MAX_COMMANDS
        or sum(len(as_bytes(each.text + each.cwd)) for each in commands) > MAX_TOTAL_BYTES
    ):
        raise DeedboxError(
            f"the limit is {MAX_COMMANDS:,} commands and {MAX_TOTAL_BYTES >> 20} MiB of them; split it"
        )
    return commands


def as_bytes(text: str) -> bytes:
    """As the file had it, whatever the locale."""
    return text.encode(errors="surrogateescape")


def _checked(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(lines, 1):
        if len(line) >= MAX_LINE_CHARS:
            raise DeedboxError(f"line {number} is longer than the limit of {MAX_LINE_CHARS >> 20} MiB")
        if re.search("[\0\udc80-\udcff]", line):
            raise DeedboxError(f"line {number} is not UTF-8 text; save the file as UTF-8")
        yield number, line


def _has_content(line: str) -> bool:
    """Comments have none, nor has the fence round a list that was copied from Markdown."""
    return not re.match(r"\s*($|#|//\s|```\w*\s*$)", line)


def _from_lines(lines: Lines) -> Iterator[Command]:
    text = ""
    for number, line in lines:
        if not text and re.match(r'\s*\{"\w+":', line):
            raise DeedboxError(f"line {number} is JSON, but the file does not start as JSON lines do")
        if text or _has_content(line):
            text += line
            # An odd number of backslashes continues the line.
            if not line.endswith("\\\n") or (len(line) - len(line[:-1].rstrip("\\"))) % 2:
                yield Command(_trimmed(text))
                text = ""
    if text:
        yield Command(_trimmed(text))


def _trimmed(text: str) -> str:
    trimmed = text.strip(" \t\n")
    return trimmed + " " if trimmed.endswith("\\") and trimmed + " " in text else trimmed


def _from_json(lines: Lines) -> Iterator[Command]:
    cwd, is_transcript = "", False
    seen: set[str] = set()
    for number, line in lines:
        if not _has_content(line):
            continue
        try:
            entry = json.loads(line)
        except (ValueError, RecursionError) as error:
            if is_transcript and not line.endswith("\n"):
                return  # the agent is still writing it
            cause = getattr(error, "msg", "it is nested too deeply")
            raise DeedboxError(
                f"line {number} is not valid JSON ({cause}); each line must be one object"
            ) from None
        if not isinstance(entry, dict):
            raise DeedboxError(f"line {number} is not a JSON object; each line must be one")
        if "command" in entry and not is_transcript:
            if not (text := _text(entry["command"])):
                raise DeedboxError(f'line {number}: "command" must be text, and not empty')
            found = [("", Command(text, _string(entry.get("cwd"))))]
        elif is_transcript or "type" in entry:
            is_transcript = is_transcript or not seen
            cwd = _string(entry.get("cwd")) or _string(_at(entry, "payload", "cwd")) or cwd
            found = [*_claude_calls(entry, cwd), *_codex_calls(entry, cwd)]
        if not is_transcript and "command" not in entry:
            raise DeedboxError(
                f'line {number} has no "command", and the file is no transcript of Claude Code or Codex'
            )
        for call, command in found:
            if re.search("[\0\ud800-\udc7f\udd00-\udfff]", command.text + command.cwd):
                raise DeedboxError(f"line {number}: the command holds a NUL or half a character")
            # A resumed conversation repeats its earlier calls.
            if command.text.strip() and not (call and call in seen):
                yield command
            seen.add(call)


def _claude_calls(entry: dict[str, Any], cwd: str) -> Iterator[tuple[str, Command]]:
    blocks = _at(entry, "message", "content")
    for block in blocks if isinstance(blocks, list) else ():
        if _at(block, "type") == "tool_use" and _at(block, "name") in ("Bash", "Monitor"):
            yield _string(block.get("id")), Command(_text(_at(block, "input", "command")), cwd)


def _codex_calls(entry: dict[str, Any], cwd: str) -> Iterator[tuple[str, Command]]:
    item = entry.get("payload", entry)
    kind, arguments = _at(item, "type"), None
    if kind == "function_call" and item.get("name") in _CODEX_SHELLS:
        try:
            arguments = json.loads(_string(item.get("arguments")))
        except (ValueError, RecursionError):
            return  # Codex ran nothing either
    elif kind == "local_shell_call":
        arguments = item.get("action")
    elif kind == "item.completed" and _at(item, "item", "type") == "command_execution":
        # `codex exec --json` shows the shell around the text.
        try:
            arguments = {"command": shlex.split(_string(item["item"].get("command")))}
        except ValueError:
            arguments = item["item"]
    if isinstance(arguments, dict):
        folder = _string(arguments.get("workdir") or arguments.get("working_directory"))
        text = _text(arguments.get("cmd") or arguments.get("command"))
        yield _string(item.get("call_id")), Command(text, os.path.join(cwd, folder))


def _text(command: object) -> str:
    """Text as it is, and an argv as the text that it stands for."""
    if not isinstance(command, list) or not all(isinstance(word, str) for word in command):
        return _string(command)
    if len(command) == 3 and re.fullmatch(r"(.*/)?(ba|z)?sh -lc|/.*/(ba|z)?sh -c", " ".join(command[:2])):
        return str(command[2])
    return shlex.join(command)


def _string(value: object) -> str:
    return value if isinstance(value, str) else ""


def _at(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
