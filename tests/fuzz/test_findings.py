"""What fuzzing found. Before its fix, each large input here took minutes or for ever."""

import json
import socket

import pytest

from deedbox.api import MAX_MESSAGE_BYTES, DeedboxError
from deedbox.fast.small_grpc import Call, unary
from deedboxd.config.daemon_settings import parse_settings
from deedboxd.errors import Refusal
from deedboxd.host.project_root import core_worktree
from deedboxd.policy import indexes, jsonc
from deedboxd.policy.editing import add_settings
from deedboxd.policy.git_tokens import with_tokens, without_tokens
from deedboxd.policy.importing import Import
from deedboxd.policy.layer import parse_layer
from deedboxd.policy.patterns import under
from deedboxd.policy.text_patterns import searcher
from deedboxd.rules import shell
from deedboxd.tools.agents import targets
from deedboxd.tools.agents.events import Event, Tool
from fuzz.rules import dialect, exercise
from fuzz.wire import frame

MANY = 500_000
DOTTED = "a." * MANY + "b = 1"


def denying(*rules):
    return json.dumps({"permissions": {"deny": rules}})


@pytest.mark.parametrize("parse", [parse_layer, parse_settings])
@pytest.mark.parametrize(
    ("text", "said"),
    [
        (DOTTED, "64 dotted parts"),
        ("[" + "'a' . " * 100_000 + "b]", "64 dotted parts"),
        ("a = " + "[" * MANY, "nested too deeply"),
        ("a = " + "9" * MANY, "digits"),
    ],
    ids=["key", "table", "list", "number"],
)
def test_deep_or_huge_toml_is_refused(parse, text, said):
    with pytest.raises(Refusal, match=said):
        parse(text.encode(), "f")


DOUBLED = "for i in 'a a a a a a a a a a a a a a a'.split():\n"
REFUSED = {
    "deep JSON": ("claude", "[" * MANY, "nested too deeply"),
    "many rules": ("claude", denying(*["Read(a*)"] * 5001), "limit of 5,000 entries"),
    "many exceptions": ("claude", denying(*["Read(!a)"] * 101), "limit of 100 Read"),
    "a long rule": ("cursor", denying(f"Shell({'a' * MANY})"), "limit of 4,096 characters"),
    "a dotted key": ("gemini", DOTTED, "64 dotted parts"),
    "a long option": ("copilot", "(" * 100_000, "limit of 4,096 characters"),
    "doubled bytes": ("codex", "a = b'a'", "does not evaluate"),
    "a number past floats": ("codex", f"a = 1.5 + {'9' * 400}", "does not evaluate"),
    "half a character": ("codex", r"prefix_rule(['\ud800'])", "does not evaluate"),
    "one long value many times": (
        "codex",
        f"a = 'a'\n{DOUBLED} a += a\nc = [a]\n{DOUBLED} c += c\nprefix_rule(c)",
        "steps",
    ),
    "a long prefix": ("codex", f"prefix_rule(['{'a' * 5000}'], 'forbidden')", "limit of 4,096 characters"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_an_oversized_rule_file_is_refused(name):
    agent, text, said = REFUSED[name]
    with pytest.raises(Refusal, match=said):
        dialect(agent, text, "rules.toml")


def test_a_long_allow_rule_such_as_an_agent_saves_is_kept():
    text = "echo " + "a" * 9000
    rules = dialect("claude", json.dumps({"permissions": {"allow": [f"Bash({text})"]}}))
    assert rules.verdict(text, "/").rule == f"Bash({text})"


@pytest.mark.parametrize(
    ("glob", "start"),
    [("*a" * 30 + "*b", "a" * 250), ("**/a/" * 30 + "**/b", "a/" * 2000), ("**/" * 1300 + "b", "a/" * 99)],
    ids=["stars", "folders", "gaps"],
)
def test_a_glob_with_many_wildcards_does_not_backtrack(glob, start):
    pattern = under("/p", glob)
    assert (pattern.covers(f"/p/{start}b"), pattern.covers(f"/p/{start}c")) == (True, False)
    assert pattern.remainders(f"/p/{start}b")


@pytest.mark.parametrize("gap", ["\n", " "])
def test_blank_space_in_other_tools_files_is_passed_over(gap):
    blank = gap * MANY + "x\n"
    assert core_worktree(f"{blank}[core]\n{blank}worktree = a\n") == "a"
    assert without_tokens(blank.encode()) == blank.encode()
    for read, line in (
        (indexes.requirements, "-i http://a.test"),
        (indexes.npmrc, "registry = http://a.test"),
        (indexes.yarnrc, "npmRegistryServer: http://a.test"),
        (indexes.gradle_script, "maven { url 'http://a.test' }"),
    ):
        assert [index.url for index in read(blank + line)] == ["http://a.test"]


def test_very_many_tokens_go_back_into_gits_settings():
    config = b"".join(b"a = b\npassword = %d\n" % number for number in range(100_000))
    assert with_tokens(without_tokens(config), config) == config


def test_a_profile_of_very_many_lines_is_not_edited():
    with pytest.raises(Refusal, match="limit of 20,000 lines"):
        add_settings("version = 1" + "\n" * MANY, [])


def test_a_key_is_not_added_inside_a_comment_that_a_carriage_return_ends():
    assert jsonc.load(jsonc.add('{"a": 1 // b\r}', ["c"], 2)) == {"a": 1, "c": 2}


def test_a_very_long_regular_expression_is_refused():
    with pytest.raises(ValueError, match="limit of 16,384 characters"):
        searcher("ab*|" * MANY)


def test_a_gemini_rule_that_repeats_its_prefix_is_tried_once():
    prefixes = json.dumps(["a("] * 4000 + ["git push"])
    text = '[[rule]]\ntoolName = "run_shell_command"\ndecision = "deny"\npriority = 1\n'
    text += f"commandPrefix = {prefixes}"
    exercise("gemini", text.encode(), "rules.toml")
    assert dialect("gemini", text, "rules.toml").verdict("git push", "/").verdict == "deny"


def test_a_pip_conf_full_of_bad_lines_is_passed_over():
    assert not list(indexes.pip_conf("[global]\n" + "a\n" * MANY))


def test_a_tool_call_with_long_blank_space_or_a_long_name_is_read():
    def files(use, value):
        event = Event(name="", stage="before", conversation="", origin="/", cwd="/p", arguments={"a": value})
        return list(targets.files(event, Tool(use, ("a",)), "/h"))

    assert files("patch", "\n" * MANY + "x\n*** Add File: b") == [("write", "/p/b")]
    assert files("search", "b" * MANY + "/c*")[0] == ("read", "/p/" + "b" * MANY)


def test_an_import_survives_a_glob_that_is_not_valid():
    found = Import({"filesystem": {"allowWrite": ["a"], "denyWrite": ["[z-a]"]}}, "f", "/h")
    assert [setting.value for setting in found.settings] == ["./a"]


def test_shell_text_keeps_a_byte_that_is_not_utf8():
    (command,) = shell.parse("cat caf\udce9 'b\udcff'").commands
    assert [word.value for word in command.words] == ["cat", "caf\udce9", "b\udcff"]


@pytest.mark.parametrize(
    "reply",
    [frame(8, 0, 7, bytes(4)), frame(0, 8, 1, b""), frame(1, 5, 1, b"\0"), frame(0, 0, 1, b"\0\0\0\0\1\x80")],
    ids=["another stream", "no padding", "half a header", "half a number"],
)
def test_a_garbled_answer_is_an_error_and_not_a_crash(reply):
    ours, theirs = socket.socketpair()
    with theirs, pytest.raises(DeedboxError, match="cannot be read"):
        theirs.sendall(reply + frame(1, 5, 1, b"\0\x0bgrpc-status\x010"))
        unary(ours, "/a/B", b"", 60)


def test_headers_after_the_end_of_a_call_are_not_read_again_and_again():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        call = Call(ours, "/a/B")
        for piece in (frame(1, 5, 1, b"\0\x0bgrpc-status\x010"), *[frame(9, 4, 1, b"\x88" * 9) * 500] * 60):
            theirs.sendall(piece)
            call.receive()
    assert (call.finished, call.error) == (True, None)


def test_an_oversized_or_deeply_nested_hook_input_blocks(box):
    for text, said in (("[" * MANY, "not JSON"), (" " * (MAX_MESSAGE_BYTES + 1), "over the limit")):
        result = box.cli("hook", "claude", input=text)
        assert result.returncode == 2
        assert said in result.stderr


def test_a_deeply_nested_command_is_still_judged(box):
    box.claude_rules(deny=["Bash(git push *)"])
    for opening, closing in (("$(", ")"), ("{ ", ";}"), ("(", "")):
        text = opening * 20_000 + "git push" + closing * 20_000
        assert box.cli("check", f"git push; {text}").stdout.startswith("deny: Bash(git push *)")


def test_a_command_entry_of_very_many_words_is_refused():
    with pytest.raises(Refusal, match="limit of 64 words"):
        parse_layer(f"commands.deny = ['git {'* a ' * 500}']".encode(), "f")
