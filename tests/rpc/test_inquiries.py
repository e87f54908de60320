"""`deedbox why` and `deedbox log` from an agent's shell."""

import json


def agent(box, text, session="one", **options):
    return box.run(text, "--agent", "claude", "--session", session, **options)


def test_log_shows_the_own_session_and_no_other(box):
    agent(box, "touch ~/theirs", "two")
    (theirs,) = {deed["run"] for deed in box.log("--session", "two")}
    agent(box, "touch ~/mine")
    agent(box, "/bin/echo later")
    deeds = [json.loads(line) for line in agent(box, "deedbox log --json --last | cat").stdout.splitlines()]
    assert {deed["command"] for deed in deeds} == {"/bin/echo later"}
    mine = box.log("--session", "one")[0]["run"]
    for flags in ("", "--last --denied", f"--run {mine[:8]}"):
        shown = agent(box, f"deedbox log {flags}").stdout
        assert "home/mine" in shown and "theirs" not in shown, flags
    for words in (f"log --run {theirs[:8]}", "log --session two", "log -f", "log --verify", "allow --list"):
        result = agent(box, "deedbox " + words)
        assert (result.returncode, result.stdout) == (125, "") and theirs not in result.stderr, words
    assert "home/mine" in box.run("deedbox log", "--session", "one").stdout
    assert "out of reach" in box.run("deedbox log").stderr


def test_a_session_of_the_same_name_in_another_project_is_another(box):
    agent(box, "touch ~/theirs", cwd=box.write("../other/file", "").parent)
    box.cli("session", "end", "one")
    shown = agent(box, "deedbox log").stdout
    assert "deedbox log" in shown and "theirs" not in shown and "theirs" in box.cli("log").stdout


def test_why_answers_as_outside_but_follows_no_hidden_link(box):
    box.env["API_TOKEN"] = "a-long-secret-value"
    box.host("mkdir ~/.ssh; ln -s /srv/hidden-name ~/.ssh/link; ln -s /etc/motd seen; touch Makefile")
    questions = "for each in seen Makefile a.test API_TOKEN 'git push'; do deedbox why \"$each\"; done"
    assert agent(box, questions).stdout == box.host(questions)
    hidden = "deedbox why ~/.ssh/link"
    shown = agent(box, hidden).stdout
    assert "denied" in shown and "hidden-name" not in shown and "hidden-name" in box.host(hidden)
    agent(box, "touch ~/mine")
    agent(box, "touch ~/theirs", "two")
    shown = agent(box, "deedbox why").stdout
    assert "deedbox allow --write ~/mine" in shown and "API_TOKEN" in shown and "theirs" not in shown


def test_a_broken_inquiry_gets_an_error_and_the_next_an_answer(box):
    script = """
import socket
for data in (b"", b"\\xff\\xff", b"x" * 65537):
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.connect("/dev/deedbox-inquiries")
        daemon.sendall(data)
        daemon.shutdown(socket.SHUT_WR)
        print(daemon.makefile("rb").read())
"""
    box.write("ask.py", script)
    shown = agent(box, "python ask.py; deedbox why a.test").stdout
    assert all(words in shown for words in ("not know", "parsing", "64 KiB", "a.test:443: denied")), shown
