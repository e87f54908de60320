from box import wait_for
from deedboxd.policy.context import Project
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
