"""Runs what Claude Code hands to its shell prefix, in the sandbox.

A command comes as `PREAMBLE && eval 'COMMAND' < /dev/null && pwd -P >| FILE`. All of it runs inside,
whatever its form. Reading the form only serves to log COMMAND, and to carry a `cd` back through FILE.
"""

import os
import sys

from deedbox.api import EXIT_FAILED, DeedboxError, conversation_session
from deedbox.fast import dial
from deedbox.fast.fields import Ended
from deedbox.fast.running import run

_EVAL, _NO_STDIN, _SAVE_CWD = b" && eval ", b" < /dev/null", b" && pwd -P >| "
_QUOTE = b"'\"'\"'"
_SPECIAL = frozenset(b" \t\n'\"\\$`;&|<>()*?")


def main(argv: list[str]) -> int:
    try:
        if len(argv) != 1:
            raise DeedboxError("Claude Code's shell prefix takes one argument, the command. Nothing was run")
        return _run(os.fsencode(argv[0]))
    except (DeedboxError, OSError) as error:
        print(f"deedbox: {error}", file=sys.stderr)
        return EXIT_FAILED


def split(text: bytes) -> tuple[bytes, bytes, bytes]:
    """The script up to its last step, the command in it, and the cwd file. The unrecognised are empty."""
    script, found, word = text.rpartition(_SAVE_CWD)
    if not found or not (cwd_file := _unquote(word)).startswith(b"/") or not cwd_file.endswith(b"-cwd"):
        return text, b"", b""
    rest = b" && " + script.removesuffix(_NO_STDIN)
    while rest := rest.partition(_EVAL)[2]:
        if command := _unquote(rest):
            return script, command, cwd_file
    return script, b"", cwd_file


def _unquote(word: bytes) -> bytes:
    """The value of one shell word as Claude Code quotes it, or nothing."""
    if _SPECIAL.isdisjoint(word):
        return word
    value = word[1:-1].replace(_QUOTE, b"'")
    return value if word == b"'" + value.replace(b"'", _QUOTE) + b"'" else b""


def _run(text: bytes) -> int:
    script, command, cwd_file = split(text)
    inside = b"/tmp/.claude-cwd-" + os.urandom(8).hex().encode() if cwd_file else b""
    if inside:
        script += _SAVE_CWD + inside
    conversation = os.environ.get("CLAUDE_CODE_SESSION_ID")
    ended = run(
        dial.context(agent="claude"),
        text=script,
        session=conversation_session("claude", conversation) if conversation else "",
        shown_text=command,
        return_file=inside,
    )
    if cwd := ended.blob(Ended.RETURNED_FILE):
        descriptor = os.open(cwd_file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600)
        with open(descriptor, "wb") as file:
            file.write(cwd)
    return ended.integer(Ended.STATUS)
