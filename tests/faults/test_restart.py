"""The daemon stops, dies or is upgraded with runs in flight, or its log is damaged under them."""

import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from box import BIN, REPOSITORY, wait_for
from deedbox.api import VERSION
from processes import daemon_of


@contextmanager
def in_flight(box, name, *flags, **options):
    """A run that has made a file and been denied another, and goes on when it gets a line."""
    text = f"touch {name} ~/{name} 2>/dev/null; echo; read && touch late"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with box.spawn([BIN / "deedbox", "run", *flags, "-c", text], text=True, **pipes, **options) as run:
        assert run.stdout.readline() == "\n"
        yield run


def ending(run, line=""):
    """Leaves stdin open unless there is a line, since its end would let the run go on."""
    run.stdin.write(line)
    run.stdin.flush()
    return run.wait(60), run.stderr.read()


def decisions(box, name):
    return sorted(deed["decision"] for deed in box.log() if Path(deed["target"]).name == name)


@pytest.mark.parametrize("how", ["stop", "terminate", "kill"])
def test_runs_in_flight_end_with_the_cause_and_keep_their_deeds(box, how):
    with in_flight(box, "one") as one, in_flight(box, "two", "--session", "s") as two:
        if how == "kill":
            wait_for(lambda: decisions(box, "one") == decisions(box, "two") == ["allowed", "denied"])
        box.cli("daemon", "stop") if how == "stop" else getattr(daemon_of(box), how)()
        for status, errors in (ending(one), ending(two)):
            assert status == (125 if how == "kill" else 137)
            assert "deedbox: the daemon" in errors
    assert box.run("echo again", "--session", "s").stdout == "again\n"
    assert decisions(box, "one") == decisions(box, "two") == ["allowed", "denied"]
    assert not (box.project / "late").exists()
    assert box.cli("log", "--verify").returncode == 0
    assert box.cli("log").stdout.count("no exit recorded") == (2 if how == "kill" else 0)


def test_a_follower_hears_that_the_daemon_went(box):
    box.run("true")
    with box.spawn(
        [BIN / "deedbox", "log", "-f"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as follower:
        follower.stdout.readline()
        box.cli("daemon", "stop")
        assert b"daemon" in follower.communicate(timeout=60)[1]
    assert follower.returncode == 125


def test_an_upgrade_lets_runs_finish_and_keeps_the_log_and_trust(box):
    """The files of an installation are replaced under its daemon, as pip replaces them."""
    installed = box.root / "installed"
    for package in ("client/deedbox", "daemon/deedboxd"):
        shutil.copytree(REPOSITORY / package, installed / Path(package).name)
    box.env["PYTHONPATH"] = str(installed)
    box.profile('network.allow = ["a.test"]\n')
    with in_flight(box, "one") as run:
        stamp = installed / "deedbox/api/__init__.py"
        stamp.write_text(stamp.read_text().replace(f'"{VERSION}"', '"99.0.0.1"'))
        refused = box.run("touch refused")
        assert ending(run, "\n")[0] == 0
    assert refused.returncode == 125
    assert f"the daemon is version {VERSION}, this client is 99.0.0.1" in refused.stderr
    assert box.run("touch new").returncode == 0
    assert "99.0.0.1" in box.cli("daemon", "status").stdout
    assert sorted(os.listdir(box.project)) == [".deedbox.toml", "late", "new", "one"]
    assert (decisions(box, "one"), decisions(box, "late")) == (["allowed", "denied"], ["allowed"])
    assert box.cli("log", "--verify").returncode == 0


def overwrite(path):
    path.write_bytes(b"not a database" * 500)


def cut_short(path):
    os.truncate(path, path.stat().st_size // 2)


def zero_its_pages(path):
    content = path.read_bytes()
    path.write_bytes(content[:4096].ljust(len(content), b"\0"))


@pytest.mark.parametrize("spoil", [overwrite, cut_short, zero_its_pages])
def test_a_damaged_log_stops_runs_is_kept_and_the_advice_works(box, spoil):
    box.run("true")
    box.cli("daemon", "stop")
    spoil(log := box.root / "deedbox/log.sqlite")
    damaged = log.read_bytes()
    for result in (box.cli("log"), box.cli("report"), box.cli("learn"), refused := box.run("touch ran")):
        assert result.returncode == 125
        assert f"the log {log} is damaged" in result.stderr
    assert "is damaged" in box.cli("doctor").stdout
    assert not (box.project / "ran").exists()
    box.host(re.search("mkdir .*", refused.stderr)[0])
    assert box.run("touch ran").returncode == 0
    assert decisions(box, "ran") == ["allowed"]
    assert [path.read_bytes() for path in log.parent.glob("old-log-*/log.sqlite")] == [damaged]


def test_a_log_that_is_overwritten_under_the_daemon_stops_runs(box):
    box.run("true")
    box.cli("daemon", "stop")
    box.run("true")
    # A change that falls within the daemon's own first checkpoint passes for part of it.
    wait_for(lambda: overwrite(box.root / "deedbox/log.sqlite") or box.run("true").returncode)
    result = box.run("touch ran")
    assert result.returncode == 125
    assert "is damaged" in result.stderr
    assert not (box.project / "ran").exists()


@pytest.mark.parametrize("names", ["log.sqlite*", "log.sqlite", "log.sqlite-*"])
def test_a_run_whose_log_is_deleted_under_it_is_logged_from_then_on(box, names):
    box.run("sleep 1")  # a daemon tidies its log at the first run, and a deletion during that ends the run
    with in_flight(box, "one") as run:
        box.host(f"rm $DEEDBOX_HOME/{names}")
        assert ending(run, "\n")[0] == 0
    assert decisions(box, "late") == ["allowed"]
    assert box.cli("log", "--verify").returncode == 0
