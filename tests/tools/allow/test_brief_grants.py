"""Grants for one run or one session, and the questions about unlisted paths that lead to them."""

import json
import signal
from contextlib import contextmanager

from box import wait_for
from tools.agents.payloads import hook, tool_call


def test_a_grant_for_once_goes_to_the_next_run_that_starts_which_can_be_undone(box):
    note = box.write(box.home / "out/note", "mine")
    box.host("deedbox allow --once --write ~/out")
    assert "Only for one run" in box.cli("allow", "--list").stdout
    assert box.run("cat ~/out/note", cwd=box.write("../other/file", "").parent).stdout == ""
    assert box.run("echo $A_TOKEN", env={"A_TOKEN": "a-long-secret"}).returncode == 125
    assert box.run("rm ~/out/note").returncode == 0 and box.run("touch ~/out/x").returncode != 0
    box.host("deedbox undo")
    assert note.read_text() == "mine" and "no grants" in box.cli("allow", "--list").stdout
    box.host("deedbox allow --once ~/out; deedbox allow --revoke ~/out")
    assert box.run("cat ~/out/note").stdout == ""


def test_an_agents_file_tool_gets_no_grant_for_once_and_leaves_it_to_a_command(box):
    write = tool_call("claude", box.project, "write", box.write(box.home / "out/note", "mine"))
    box.host("deedbox allow --once --write ~/out")
    refused = hook(box, "claude", write)
    assert refused.decision == "deny" and "only a shell command" in refused.reason
    assert box.run("touch ~/out/x").returncode == 0
    assert "only a shell command" not in hook(box, "claude", write).reason
    box.host("deedbox allow --write ~/out")
    assert hook(box, "claude", write).decision is None


@contextmanager
def asking(box):
    box.profile('[files]\nunlisted = "ask"\n')
    with box.spawn(["deedbox", "approve"], stdin=-1, stdout=-1) as person:
        person.stdout.readline()
        try:
            yield
        finally:
            person.kill()


def answered(box, text, answer):
    """The question that the command led to, and what its caller was told."""
    with box.spawn(["deedbox", "run", "--session", "s", "-c", text], stdin=-3, stderr=-1, text=True) as run:
        asked = json.loads(wait_for(lambda: box.cli("approve", "--json").stdout))
        if answer:
            box.host(f"deedbox approve {asked['id']} {answer}")
        else:
            run.send_signal(signal.SIGINT)
        return asked, run.stderr.read()


def test_a_person_is_asked_about_an_unlisted_path_and_the_yes_holds_as_long_as_they_said(box):
    def works(name, session="s"):
        return box.run(f"touch ~/{name}", "--session", session).returncode == 0

    with asking(box):
        assert box.run("touch listed").returncode == 0
        asked, told = answered(box, "touch ~/a", "once")
        assert asked["action"] == f"write {box.home}/a" and "Run the command again" in told
        assert f"a yes lets later runs read and write {box.home}/a" in told
        assert not (box.home / "a").exists() and works("a")
        assert "a person said no" in answered(box, "touch ~/a", "no")[1]
        answered(box, "touch ~/b", "session")
        answered(box, "touch ~/c", "always")
    assert works("b") and works("b") and works("c", "other") and not works("b", "other") and not works("a")
    box.host("deedbox session end s")
    assert not works("b") and works("c")


def test_a_key_is_not_asked_about_a_risk_is_named_and_an_interrupt_ends_the_wait(box):
    box.write(box.home / ".ssh/id", "key")
    with asking(box):
        assert "waiting" not in box.run("cat ~/.ssh/id; touch .envrc").stderr
        assert "whole host" in answered(box, "touch ~/.bashrc", None)[0]["note"]
        wait_for(lambda: not box.cli("approve", "--json").stdout)
        assert "no grants" in box.cli("allow", "--list").stdout
