"""A run has its own caller's limits, niceness and processors, whoever started the daemon."""

import sys

from box import BIN, wait_for
from processes import daemon_of

SHOW = "ulimit -Sa; ulimit -Ha; nice; nproc"
RESTRICT = "ulimit -Sn 300; ulimit -Hn 400; ulimit -Sf 50000; ulimit -Ss 4096; renice -n 7 $$ >/dev/null;"
RESTRICT += "taskset -pc $(taskset -pc $$ | grep -oP ': \\K\\d+') $$ >/dev/null;"


def test_each_run_has_its_own_callers(box):
    plain, restricted = box.host(SHOW), box.host(RESTRICT + SHOW)
    assert plain != restricted
    run = f"deedbox run --session s -c '{SHOW}'"
    assert [box.host(run), box.host(RESTRICT + run), box.host(run)] == [plain, restricted, plain]
    sdk = f"import deedbox; print(deedbox.Client().run('{SHOW}').stdout.decode(), end='')"
    assert box.host(f'{RESTRICT} {sys.executable} -c "{sdk}"') == restricted


def test_a_daemon_that_a_restricted_caller_started_is_replaced_once_it_is_unused(box):
    box.host(RESTRICT + "deedbox run --session s -c 'echo kept >/tmp/a'")
    first = daemon_of(box)
    result = box.run("cat /tmp/a; ulimit -f", "--session", "s")
    assert result.stdout == "kept\n" + box.host("ulimit -f")
    assert "ulimit -n" in result.stderr and "niceness" in result.stderr and "daemon stop" in result.stderr
    box.cli("session", "end", "s")
    result = box.run(SHOW)
    assert (result.stdout, result.stderr) == (box.host(SHOW), "")
    assert daemon_of(box) != first


def test_a_daemon_that_was_started_by_hand_stays(box):
    with box.spawn(["nice", BIN / "deedboxd"]) as daemon:
        wait_for((box.root / "deedbox/daemon.sock").exists)
        result = box.run("true")
        stayed = daemon.poll() is None
        daemon.terminate()
    assert stayed and result.returncode == 0 and "niceness" in result.stderr
