"""Stored formats: what format 1 wrote still opens, and a newer format is refused and left as it is.

The files in format-1 never change. A new format gets a folder of its own beside it.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

STORED = Path(__file__).parent / "format-1"
HEAD = "43543cf3498c6c7a2b94e9316da47f717195b935daae1bf75abd5139cc4e4d61"


@pytest.fixture
def state(box):
    (state := box.root / "deedbox").mkdir(0o700)
    for name in ("log.sqlite", "daemon.toml"):
        box.write(state / name, (STORED / name).read_bytes())
    box.write(
        state / "trust.json", (STORED / "trust.json").read_text().replace("/srv/shop", str(box.project))
    )
    box.write(".deedbox.toml", (STORED / "profile.toml").read_bytes())
    return state


def test_a_stored_log_reads_back_and_takes_new_runs_under_stored_trust(box, state):
    assert box.run("echo $SHOP").stdout == "open\n"
    write, push = box.log("--run", "5f1c09ab")
    assert (write["target"], write["count"], write["decision"]) == ("/srv/shop/caf\udce9", 2, "allowed")
    assert (push["argv"], push["chain"]) == (["git", "push"], ["bash", "make", "git"])
    assert (push["miss"], push["command"], push["status"]) == ("evaded", "make release", 2)
    assert push["grant"] == 'rules.log_only = ["Bash(git push *)"]'
    assert box.cli("log", "--verify", HEAD).returncode == 0
    (state / "trust.json").unlink()
    assert "not trusted" in box.run("true").stderr


def test_a_stored_export_is_reported_and_a_newer_one_refused(box):
    export = (STORED / "export.jsonl").read_text()
    assert "1 miss (1 evaded, 0 uncovered) among 3 deeds" in box.cli("report", "-", input=export).stdout
    newer = box.cli("report", "-", input=json.dumps({"version": 2, "deeds": []}))
    assert newer.returncode == 125
    assert "a newer Deedbox exported it" in newer.stderr


@pytest.mark.parametrize("name", ["log.sqlite", "trust.json", "daemon.toml", "../project/.deedbox.toml"])
def test_a_newer_format_is_refused_and_not_touched(box, state, name):
    path = (state / name).resolve()
    if name == "log.sqlite":
        with closing(sqlite3.connect(path)) as db:
            db.execute("PRAGMA user_version = 2")
    else:
        path.write_text(path.read_text().replace("version = 1", "version = 2").replace('n": 1', 'n": 2'))
    content = path.read_bytes()
    box.cli("trust")
    result = box.run("touch ran")
    assert result.returncode == 125
    assert str(path) in result.stderr
    assert "upgrade" in result.stderr.lower()
    box.cli("daemon", "stop")
    assert path.read_bytes() == content
    assert not (box.project / "ran").exists()


@pytest.mark.parametrize(
    "content", ["", "[]", '{"version": 1, "projects": {"/a": 1}}', "[" * 100_000], ids=len
)
def test_damaged_trust_records_trust_nothing(box, state, content):
    box.write(state / "trust.json", content)
    result = box.run("true")
    assert result.returncode == 125
    assert "trust.json is damaged" in result.stderr
