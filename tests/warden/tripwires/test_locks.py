"""A run cannot take over a lock whose owner is alive but out of its sight."""

import os
import subprocess

import pytest

from box import wait_for
from deedboxd.warden.tripwires.locks import owner_named_by

TAKEOVERS = ["rm -f {0}", "echo 2 >{0}", "echo 2 >new; mv new {0}", "mv {0} old", "truncate -s 0 {0}"]


@pytest.mark.parametrize(
    ("content", "is_link", "pid"),
    [
        (b"4242\n/data\n1767225600\n5432\n", False, 4242),
        (b"-4242\n", False, 4242),
        (b"      4242\r\n", False, 4242),
        (b"4242 laptop", False, 4242),
        (b'{"port": 3000, "pid": 4242}', False, 4242),
        (b"host=a\nPID=4242\n", False, 4242),
        (b"4242", True, 4242),
        (b"my-laptop-4242", True, 4242),
        (b"127.0.1.1:+4242", True, 4242),
        (b"me@laptop.4242:1767225600", True, 4242),
        (b"", False, None),
        (b"1767225600\n", False, None),
        (b"3.12.1\n", False, None),
        (b"4242abcdef\n", False, None),
        (b'{"ppid": 4242, "lockfileVersion": 3}', False, None),
        (b"../shared/lock.2", True, None),
    ],
)
def test_the_usual_forms(content, is_link, pid):
    assert owner_named_by(content, is_link) == pid


@pytest.fixture
def owner():
    with subprocess.Popen(["sleep", "300"]) as process:
        yield process
        process.kill()


def test_a_lock_of_the_users_process_stays_until_that_has_gone(box, owner):
    box.write("app.pid", f"{owner.pid}\n")
    box.write("dev/lock", f'{{"pid": {owner.pid}}}')
    box.write("lock.py", f"pid = {owner.pid}\n")
    os.symlink(f"laptop-{owner.pid}", box.project / "SingletonLock")
    for text in [*(takeover.format("app.pid") for takeover in TAKEOVERS), "rm dev/lock", "rm SingletonLock"]:
        result = box.run(text)
        assert result.returncode != 0 and f"sleep, process {owner.pid}, which runs outside" in result.stderr
    assert (box.project / "app.pid").read_text() == f"{owner.pid}\n"
    assert box.run("rm lock.py && cp app.pid copy.pid && rm copy.pid").returncode == 0
    owner.kill()
    assert box.run("rm app.pid dev/lock SingletonLock").returncode == 0


def test_a_number_that_a_younger_process_has_taken_is_stale(box, owner):
    lock = box.write("app.pid", f"{owner.pid}\n")
    assert box.run("rm app.pid").returncode == 1
    os.utime(lock, (0, lock.stat().st_mtime - 3600))
    assert box.run("rm app.pid").returncode == 0


def test_a_sessions_lock_is_its_own_until_its_owner_has_gone(box):
    start = "sleep 300 >&- 2>&- & echo $! >draft; mv draft a.pid; echo $! >b.pid; echo $! >c.pid"
    box.run(start, "--session", "one")
    for name in ("a.pid", "b.pid"):
        result = box.run(f"rm {name}", "--session", "two")
        assert (
            result.returncode == 1
            and "sleep, process" in result.stderr
            and "another session" in result.stderr
        )
    assert box.run("rm c.pid", "--session", "one").returncode == 0
    box.run("kill $(<a.pid); while kill -0 $(<a.pid); do sleep 0.05; done", "--session", "one")
    assert box.run("rm a.pid", "--session", "two").returncode == 0
    box.cli("session", "end", "one")
    assert box.run("rm b.pid").returncode == 0


def test_a_number_that_a_run_wrote_is_not_the_hosts_until_the_host_writes_it(box, owner):
    box.run(f"echo {owner.pid} | tee a.pid >b.pid")
    box.write("b.pid", f"{owner.pid}\n")
    assert [box.run(f"rm {name}").returncode for name in ("a.pid", "b.pid")] == [0, 1]


def test_a_lock_that_the_kernel_keeps_can_be_asked_for(box):
    with box.spawn(["bash", "-c", "exec 9>>app.lock; flock 9; echo $$ >&9; read"], stdin=subprocess.PIPE):
        wait_for(lambda: (box.project / "app.lock").exists() and (box.project / "app.lock").read_text())
        text = "exec 9>>app.lock; flock -n 9; echo $?"
        assert box.run(text).stdout == box.host(f"set +e; {text}") == "1\n"
        assert box.run("rm app.lock").returncode == 1
