"""The ways in which a request for a grant must come to nothing. test_interactive.py has the real agent."""

import json

from tools.agents.payloads import REWRITING, tool_call, understand

ATTENDED = {"CLAUDE_CODE_ENTRYPOINT": "cli"}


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
