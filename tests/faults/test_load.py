"""The daemon at its stated limits."""

import os
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest

from deedbox import Client, DeedboxError
from deedboxd.runs.sessions import MAX_RUNS, MAX_SESSIONS


@pytest.fixture
def client(box):
    with patch.dict(os.environ, box.env, clear=True), Client() as client:
        yield client


def test_past_the_limit_of_sessions_a_new_one_is_refused_and_the_others_go_on(box, client):
    for number in range(MAX_SESSIONS):
        assert client.run("true", session=str(number), cwd=box.project).status == 0
    refused = box.run("touch ran", "--session", "more")
    assert refused.returncode == 125 and f"{MAX_SESSIONS} sessions" in refused.stderr
    assert not (box.project / "ran").exists()
    assert box.run("echo on", "--session", "0").stdout == "on\n"
    client.end_session("0")
    assert box.run("echo room", "--session", "more").stdout == "room\n"


def test_past_the_limit_of_runs_a_new_one_is_refused_until_there_is_room(box, client):
    def start(number):
        return client.run("sleep 1000 &>/dev/null &", session=str(number % 4), cwd=box.project).status

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(start, range(MAX_RUNS))) == {0}
    with pytest.raises(DeedboxError, match=f"{MAX_RUNS} runs"):
        client.run("true", session="0", cwd=box.project)
    client.end_session("1")
    assert client.run("echo room", session="0", cwd=box.project).stdout == b"room\n"
