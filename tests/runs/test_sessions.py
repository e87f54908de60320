from concurrent.futures import ThreadPoolExecutor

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


def test_callers_that_begin_one_session_at_once_share_it(tmp_path):
    sessions = Sessions(str(tmp_path), Approvals())
    try:
        with ThreadPoolExecutor(4) as pool:
            opened = list(pool.map(sessions.open, "ssst", [Project(str(tmp_path))] * 4))
        assert opened[0] is opened[1] is opened[2] is not opened[3]
        assert len(sessions.all()) == 2
    finally:
        sessions.close()
