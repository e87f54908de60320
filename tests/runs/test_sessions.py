import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from box import wait_for
from deedbox.api.v1.runs_pb2 import Start
from deedboxd.errors import Refusal
from deedboxd.policy.context import Context, Project
from deedboxd.policy.profile import Setting
from deedboxd.runs import launching
from deedboxd.runs.approvals import Approvals
from deedboxd.runs.sessions import Sessions


def test_an_idle_session_ends(tmp_path):
    sessions = Sessions(str(tmp_path), Approvals(), idle_seconds=0.5)
    try:
        session = sessions.open("s", Project(str(tmp_path)))
        assert session.name == "s"
        wait_for(lambda: not sessions.all())
        assert "idle" in session.ending
    finally:
        sessions.close()


def test_callers_that_begin_one_session_at_once_share_it(tmp_path):
    sessions = Sessions(str(tmp_path), Approvals())
    try:
        with ThreadPoolExecutor(4) as pool:
            opened = list(pool.map(sessions.open, "ssst", [Project(str(tmp_path))] * 4))
        assert opened[0] is opened[1] is opened[2] is not opened[3]
        assert len(sessions.all()) == 2
    finally:
        sessions.close()


def test_grants_do_not_follow_a_run_into_a_session_that_began_in_another_project(tmp_path):
    sessions, theirs = Sessions(str(tmp_path), Approvals()), Project(str(tmp_path))
    daemon, start = SimpleNamespace(sessions=sessions), Start(session="s", text=b"true")

    def caller(project, *granted):
        return launching.Caller(Context("/", "/", {}, vouched=granted), project)

    ours, grant = Project(str(tmp_path / "ours")), Setting("files.write", "~/out", "deedbox allow")
    try:
        sessions.open("s", theirs)
        assert launching.project_of_run(daemon, start, caller(ours)) == theirs
        assert launching.project_of_run(daemon, start, caller(theirs, grant)) == theirs
        with pytest.raises(Refusal, match="begun in another project"):
            launching.prepare(daemon, start, caller(ours, grant))
    finally:
        sessions.close()


def test_the_agents_session_that_was_idle_longest_makes_room(tmp_path, monkeypatch):
    monkeypatch.setattr("deedboxd.runs.sessions.MAX_SESSIONS", 3)
    sessions, project = Sessions(str(tmp_path), Approvals()), Project(str(tmp_path))
    try:
        for name in ("script", "monday", "tuesday"):
            sessions.open(name, project).is_agents = name != "script"
        sessions.open("wednesday", project)
        assert [session.name for session in sessions.all()] == ["script", "tuesday", "wednesday"]
    finally:
        sessions.close()


def test_a_session_ends_with_its_conversation_once_nothing_runs_in_it(box):
    def names():
        return box.cli("session", "list").stdout

    for name, text in (("idle", "true"), ("busy", "until [ -e stop ]; do sleep .1; done &>/dev/null &")):
        box.run(text, "--agent", "claude", "--session", "claude-" + name)
        event = {"hook_event_name": "SessionEnd", "session_id": name, "cwd": str(box.project)}
        assert box.cli("hook", "claude", input=json.dumps(event)).stdout == "{}\n"
    wait_for(lambda: "claude-idle" not in names())
    assert "claude-busy" in names()
    box.write("stop", "")
    wait_for(lambda: "claude-busy" not in names())
