"""The ways in which a request for a grant must come to nothing. test_interactive.py has the real agent."""

import json
import re

from box import wait_for
from tools.agents.payloads import REWRITING, tool_call, understand

ATTENDED = {"CLAUDE_CODE_ENTRYPOINT": "cli"}
SESSION = "claude-c1"


def send(box, command, event="PreToolUse", call="1", mode="default", env=ATTENDED):
    payload = tool_call("claude", box.project, "shell", command)
    payload |= {"hook_event_name": event, "tool_use_id": call, "permission_mode": mode}
    return understand("claude", box.cli("hook", "claude", input=json.dumps(payload), env=env))


def is_granted(box):
    return "a.test" in box.cli("allow", "--list").stdout


def test_a_grant_needs_the_call_its_prompt_and_its_success(box):
    def attempt(*, prompt=True, end="PostToolUse", call="1", ran=None):
        asked = send(box, "deedbox allow a.test")
        assert asked.decision == "ask" and "connect to a.test" in asked.reason
        if prompt:
            assert send(box, asked.command, "PermissionRequest").raw == {}
        send(box, ran or asked.command, end, call)
        return is_granted(box)

    assert not attempt(prompt=False)
    assert not attempt(end="PostToolUseFailure")
    assert not attempt(call="2")
    assert not attempt(ran="true")
    assert attempt()


def test_a_request_is_refused_where_no_person_is_sure_to_answer(box):
    replies = [send(box, "deedbox allow a.test", mode=mode) for mode in ("auto", "dontAsk", "plan", None)]
    replies.append(send(box, "deedbox allow a.test", env={"CLAUDE_CODE_ENTRYPOINT": "sdk-cli"}))
    for agent in REWRITING:
        payload = json.dumps(tool_call(agent, box.project, "shell", "deedbox allow a.test"))
        replies.append(understand(agent, box.cli("hook", agent, input=payload)))
    assert all(reply.decision == "deny" and "deedbox allow a.test" in reply.reason for reply in replies)


def test_a_request_is_for_one_plain_grant(box):
    for words in ("", "--shared a.test", "--log-only x", "a.test && make", "a.test b.test", "--write $HOME"):
        assert send(box, "deedbox allow " + words).decision == "deny", words
    assert "whole host" in send(box, "deedbox allow --write ~/.bashrc").reason


def test_an_undo_is_asked_for_in_the_same_way(box):
    note = box.write("note", "mine")
    box.run("rm note")
    assert send(box, "deedbox undo --force").decision == "deny"
    assert send(box, "deedbox undo", mode="bypassPermissions").decision == "deny"
    for is_shown in (False, True):
        asked = send(box, "deedbox undo")
        assert asked.decision == "ask" and "`rm note`" in asked.reason
        if is_shown:
            send(box, asked.command, "PermissionRequest")
        send(box, asked.command, "PostToolUse")
        assert note.exists() == is_shown


def say_yes(box, command):
    """Returns the question."""
    asked = send(box, command)
    assert asked.decision == "ask", asked.reason
    send(box, asked.command, "PermissionRequest")
    send(box, asked.command, "PostToolUse")
    return asked.reason


def agent(box, text, session=SESSION):
    return box.run(text, "--agent", "claude", "--session", session)


def test_a_grant_for_once_goes_to_the_next_command_of_that_conversation_alone(box):
    note = box.write(box.home / "note", "mine")
    read = json.dumps(tool_call("claude", box.project, "read", str(note)))
    assert "just once" in say_yes(box, "deedbox allow --once ~/note")
    assert agent(box, "cat ~/note", "other").stdout == ""
    assert understand("claude", box.cli("hook", "claude", input=read)).decision == "deny"
    assert [agent(box, "cat ~/note").stdout for _ in range(2)] == ["mine", ""]


def test_a_deed_that_nobody_was_asked_about_is_shown_and_approved_for_its_next_try(box):
    def offered(text):
        assert agent(box, text).returncode == 126
        shown = send(box, text, "PostToolUseFailure").raw["systemMessage"]
        return re.search(r"next try of uname -\w: (deedbox approve \w+) once", shown)[1]

    box.write(".deedbox.toml", '[commands]\nask = ["uname"]\n')
    send(box, "uname -s")
    approve = offered("uname -s")
    assert send(box, approve + " always").decision == "deny"
    assert send(box, approve, mode="bypassPermissions").decision == "deny"
    assert "just once, approve `uname -s`" in say_yes(box, approve + " once")
    assert agent(box, "uname -s", "other").stdout == agent(box, "uname -m").stdout == ""
    assert agent(box, "mkdir sub; cd sub; uname -s").stdout == ""
    assert "next try of uname -s in sub: " in send(box, "uname -s", "PostToolUseFailure").raw["systemMessage"]
    assert agent(box, "uname -s").stdout == "Linux\n"
    say_yes(box, offered("uname -s") + " session")
    assert agent(box, "uname -m && uname -s").returncode == 0


def test_a_deed_that_waits_is_shown_to_its_own_conversation_which_can_ask_about_it(box):
    box.write(".deedbox.toml", '[commands]\nask = ["uname"]\n')
    with box.spawn(["deedbox", "approve"], stdin=-1, stdout=-1) as person:
        person.stdout.readline()
        for session in ("other", SESSION):
            command = ["deedbox", "run", "--agent", "claude", "--session", session, "-c", "uname -s"]
            with box.spawn(command, stdin=-3, stdout=-1) as run:
                name = json.loads(wait_for(lambda: box.cli("approve", "--json").stdout))["id"]
                shown = send(box, "true", "PostToolUse").raw.get("systemMessage", "")
                if session == SESSION:
                    assert f"waiting for approval of uname -s (deedbox approve {name})" in shown
                    say_yes(box, f"deedbox approve {name}")
                else:
                    assert not shown and "another session" in send(box, f"deedbox approve {name}").reason
                    box.host(f"deedbox approve {name} no")
                assert run.stdout.read() == (b"Linux\n" if session == SESSION else b"")
        person.kill()
