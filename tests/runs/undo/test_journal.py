"""The journal as the log's source: a kill loses no change, repeats none, and unmasks nothing."""

import json
import os
import subprocess
from collections import Counter
from contextlib import nullcontext

import psutil
import pytest

from box import BIN, paths_under, wait_for
from deedboxd.host.undo import store
from processes import children, daemon_of
from trees import snapshot

SECRET = "a-value-of-no-known-shape"
WORK = """import itertools, os, sys
open(sys.argv[1] + ".txt", "w")
os.unlink("old")
for number in itertools.count(): os.mkdir(f"made-{number}")
"""


@pytest.mark.parametrize(
    ("command", "victims"), [("run", "daemon"), ("run", "warden"), ("run", "daemon warden"), ("ci", "daemon")]
)
def test_every_change_is_logged_once_with_its_process(box, command, victims):
    box.write("old", "content")
    before = snapshot(box.project)
    argv = [BIN / "deedbox", command, "--", "python3", "-c", WORK, SECRET]
    with box.spawn(argv, env={"MY_TOKEN": SECRET}, stderr=subprocess.DEVNULL) as client:
        wait_for(lambda: (box.project / "made-1500").exists())
        daemon = daemon_of(box)
        wardens = [warden for zygote in children(daemon) for warden in children(zygote)]
        # What it has not read by now is only in the journal. It must not stop while it holds the lock.
        (records,) = (box.root / "deedbox/undo/1").iterdir()
        with store.locked(str(records)) if command == "run" else nullcontext():
            daemon.suspend()
            wait_for(lambda: all(psutil.Process(each.id).status() == "stopped" for each in daemon.threads()))
        count = len(os.listdir(box.project))
        wait_for(lambda: len(os.listdir(box.project)) > count + 50)
        for warden in wardens if "warden" in victims else ():
            warden.kill()
        daemon.kill() if "daemon" in victims else daemon.resume()
        client.wait()
    for _ in range(2):
        deeds = [deed for deed in box.log() if deed["kind"] in ("write", "delete")]
        box.cli("daemon", "stop")
    assert SECRET not in json.dumps(deeds)
    assert {deed["chain"][-1] for deed in deeds} == {"python3"}
    logged = Counter()
    for deed in deeds:
        logged[os.path.basename(deed["target"])] += deed["count"]
    present = {name.replace(SECRET, "[masked]") for name in os.listdir(box.project)}
    assert set(logged.values()) == {1}
    assert logged.keys() >= present | {"old"}
    assert len(logged) <= len(present) + 2
    assert box.cli("log", "--verify").returncode == 0
    if command == "ci":
        assert not [path for path in paths_under(box.root / "deedbox/undo") if path.is_file()]
    else:
        assert box.cli("undo").returncode == 0
        assert snapshot(box.project) == before


def test_an_edit_after_a_kill_is_not_taken_for_the_runs(box):
    box.write("a", "one")
    with box.spawn(
        [BIN / "deedbox", "run", "-c", "exec 3>a; echo; sleep 60"], stdout=subprocess.PIPE
    ) as client:
        client.stdout.readline()
        daemon = daemon_of(box)
        wardens = [warden for zygote in children(daemon) for warden in children(zygote)]
        daemon.kill()
    wait_for(lambda: not any(warden.is_running() and warden.status() != "zombie" for warden in wardens))
    box.write("a", "mine")
    assert "changed since" in box.cli("undo").stderr
    assert (box.project / "a").read_text() == "mine"


def test_nothing_is_stored_for_reading_for_tmp_or_for_a_dry_run(box):
    assert box.run("ls; echo >/tmp/x").returncode == 0
    assert box.run("touch x", "--dry-run").returncode == 0
    assert not (box.root / "deedbox/undo").exists()
    assert box.run("touch x").returncode == 0
    assert box.run(f"ls {box.root}/deedbox/undo").returncode != 0
    assert os.listdir(box.root / "deedbox/undo") == ["1"]
