import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deedbox.api import DeedboxError
from deedbox.cli.command_files import MAX_COMMANDS, read_commands


def read(text):
    return read_commands(line + "\n" for line in text.split("\n"))


def lines(*entries):
    return "\n".join(map(json.dumps, entries))


def claude(call, command):
    block = {"type": "tool_use", "id": call, "name": "Bash", "input": {"command": command}}
    return {"type": "assistant", "cwd": "/p", "message": {"content": [{"type": "text"}, block]}}


@pytest.mark.parametrize(
    ("text", "commands"),
    [
        ("# note\n\n  ls  \nmake \\\n  all\necho \\\\\npwd", ["ls", "make \\\n  all", "echo \\\\", "pwd"]),
        ('```jsonl\n// exported\n{"command": "ls"}\n```', ["ls"]),
        ('{ "$X" a; }\n[ -f x ]', ['{ "$X" a; }', "[ -f x ]"]),
        (lines({"command": "a\nb", "type": "mine"}, {"command": ["rm", "a b"]}), ["a\nb", "rm 'a b'"]),
        (lines({"type": "summary"}, claude("1", "ls"), claude("2", "ls"), claude("1", "ls")), ["ls", "ls"]),
        (
            lines(
                {
                    "type": "item.completed",
                    "item": {"type": "command_execution", "command": "/bin/bash -lc 'a b'"},
                }
            ),
            ["a b"],
        ),
    ],
)
def test_each_form_gives_its_commands(text, commands):
    assert [command.text for command in read(text)] == commands


def test_codex_calls_keep_their_folder_and_lose_their_shell():
    arguments = json.dumps({"command": ["bash", "-lc", "make"], "workdir": "sub"})
    items = [
        {"cwd": "/p"},
        {"type": "function_call", "name": "shell", "arguments": arguments},
        {"type": "function_call", "name": "update_plan", "arguments": "{}"},
        {"type": "local_shell_call", "action": {"command": ["ls", "-l"], "working_directory": "/q"}},
    ]
    assert read(lines(*({"type": "x", "payload": item} for item in items))) == [
        ("make", "/p/sub"),
        ("ls -l", "/q"),
    ]


def test_a_transcript_that_is_still_being_written_loses_only_its_last_line():
    assert read_commands([json.dumps(claude("1", "ls")) + "\n", '{"type": "assi']) == [("ls", "/p")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# nothing", "no shell command"),
        ('{"command": "ls"}\nls', "line 2 is not valid JSON"),
        ('{"command": "ls"}\n{"type": "x", "cmd": "ls"}', 'line 2 has no "command"'),
        ('My commands\n{"command": "ls"}', "line 2 is JSON"),
        ('{"cmd": "ls"}', 'line 1 has no "command"'),
        ('{"command": 5}', "must be text"),
        ('{"command": "a\\u0000"}', "NUL"),
        ('{"command": "\\ud800"}', "half a character"),
        ('[{"command": "ls"}]', "each line must be one"),
        ('[\n  "ls"\n]', "each line must be one"),
        ('{\n  "command": "ls"\n}', "each line must be one"),
        ('{"a":' + "[" * 100_000, "nested too deeply"),
        ("ls\ncaf\udce9", "line 2 is not UTF-8"),
        ("l\0s\0", "not UTF-8"),
        ("ls\n" * (MAX_COMMANDS + 1), "the limit is"),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_a_bad_file_names_its_cause(text, cause):
    with pytest.raises(DeedboxError, match=cause):
        read(text)


KEYS = st.sampled_from(
    ["type", "payload", "message", "content", "name", "input", "command", "item", "action", "cwd"]
)
WORDS = st.sampled_from(
    ["tool_use", "Bash", "function_call", "shell", "local_shell_call", "item.completed", 1, None]
)
VALUES = st.recursive(
    WORDS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner), max_leaves=8
)


@given(st.lists(st.dictionaries(KEYS, VALUES), max_size=3))
def test_any_json_gives_commands_or_a_cause(entries):
    with contextlib.suppress(DeedboxError):
        assert all(command.text for command in read(lines(*entries)))
