"""What a command leaves running finishes as outside. A server is not waited for, and a kill is named."""

import signal
import subprocess
import sys

import pytest

from box import BIN, wait_for
from deedboxd.host.procfs import Snapshot
from deedboxd.warden import trailing

SESSIONS = pytest.mark.parametrize("flags", [(), ("--session", "s")], ids=["unnamed", "named"])


@SESSIONS
def test_trailing_processes_finish_and_deliver_their_output(box, flags):
    for text in [
        "seq 300000 | tee >(gzip >dump.gz) | wc -l",
        "exec > >(while read -r line; do sleep 0.4; echo [$line]; done | cat); seq 5",
        "(sleep 0.3; echo late) & echo early",
    ]:
        inside = box.run(text, *flags)
        dump = box.host("gzip -dc dump.gz | wc -l")
        assert (inside.stdout, inside.stderr, dump) == (box.host(text), "", "300000\n")


def start_server(box):
    """Shell text that goes on once a server listens in the background."""
    box.write(
        "serve.py", "import socket\ns = socket.create_server(('127.0.0.1', 0))\nopen('up', 'w')\ns.accept()"
    )
    return f"{sys.executable} serve.py & until [ -e up ]; do sleep .1; done"


@SESSIONS
def test_a_server_is_not_waited_for_and_is_named_if_it_is_ended(box, flags):
    text = f"exec > >(cat); {start_server(box)}; echo last; exit 3"
    result = box.run(text, *flags)
    assert (result.returncode, result.stdout) == (3, "last\n")
    said = box.cli("session", "end", "s").stderr if flags else result.stderr
    assert "deedbox: ended" in said and "serve.py" in said
    assert not flags or result.stderr == ""


@SESSIONS
def test_a_slow_filter_that_a_server_feeds_too_delivers_the_last_line(box, flags):
    slow = "read line; end=$((${EPOCHREALTIME/./} + 500000)); until ((${EPOCHREALTIME/./} > end)); do :; done"
    assert box.run(f"exec > >({slow}; echo $line); {start_server(box)}; echo last", *flags).stdout == "last\n"


@SESSIONS
def test_a_job_that_is_ended_can_remove_its_lock_first(box, flags):
    text = "(trap 'rm lock; exit' TERM; : >lock; sleep 110 & wait) & until [ -e lock ]; do sleep 0.05; done"
    box.run(text, *flags)
    assert (box.project / "lock").exists() == bool(flags)
    assert ("ended sleep 110" in box.cli("daemon", "stop").stderr) == bool(flags)
    assert not (box.project / "lock").exists()


def test_a_job_that_has_read_a_here_document_is_no_filter(box):
    """Were it waited for, its line would come through. Node.js stops ignoring SIGINT as it starts."""
    text = "node - <<END &\nsetTimeout(() => console.log('waited for'), 8000)\nEND"
    assert box.run(text, "--session", "s").stdout == ""


def test_gits_maintenance_finishes(box):
    box.host(
        "git init -q; git config gc.autoPackLimit 1; git config maintenance.strategy gc;"
        "for i in 1 2 3; do echo $i >a; git add a; git -c gc.auto=0 -c maintenance.auto=0 commit -qm $i;"
        "git repack -q; done"
    )
    assert len(list(box.project.glob(".git/objects/pack/*.pack"))) == 3
    result = box.run("git commit -q --allow-empty -m next")
    assert result.returncode == 0 and "deedbox:" not in result.stderr
    assert len(list(box.project.glob(".git/objects/pack/*.pack"))) == 1
    assert box.host("find .git -name '*.lock' -o -name gc.pid") == ""


def test_a_signal_or_the_time_out_ends_the_wait(box):
    text = ": > >(while kill -0 $$ 2>&-; do :; done; sleep 0.3; echo alone; while :; do :; done); exit 4"
    result = box.run(text, "--timeout", "3")
    assert result.returncode == 4 and "left running" in result.stderr
    with box.spawn(
        [BIN / "deedbox", "run", "-c", text], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as run:
        assert run.stdout.readline() == b"alone\n"
        run.send_signal(signal.SIGINT)
        assert run.wait(30) == 4 and b"left running" in run.stderr.read()


def test_a_job_that_is_ended_at_a_limit_is_named_by_the_sessions_next_run(box):
    box.profile('[limits]\ncpu = "1s"\n')
    box.run("(until [ -e go ]; do sleep 0.2; done; while :; do :; done) >&- 2>&- &", "--session", "s")
    assert box.run("touch go", "--session", "s").stderr == ""
    wait_for(lambda: "were ended at limits.cpu" in box.run("sleep 0.5", "--session", "s").stderr)


def process(pid, reads=(), writes=(), parent=1, **more):
    return Snapshot(pid, parent, reads=frozenset(reads), writes=frozenset(writes), **more)


def test_roles():
    processes = [
        process(2),  # npm
        process(3, ["socket:[1]", "pipe:[9]"], ["pipe:[1]"], parent=2),  # its server
        process(4, ["pipe:[1]"]),  # the server's log
        process(5, ["pipe:[2]"], ["pipe:[3]"]),  # a process substitution
        process(6, ["pipe:[3]"]),  # the next in its pipeline
        process(7, parent=5),
        process(8, ["pipe:[4]"], ignores_interrupt=True),  # program <<EOF &
        process(9, ["pipe:[0]"]),  # it has the run's stdin
    ]
    filters, jobs, _ = trailing.roles_of(processes, ["socket:[1]"], "pipe:[0]")
    assert ([each.pid for each in filters], [each.pid for each in jobs]) == ([5, 6, 7], [8, 9])


@pytest.mark.parametrize(
    ("role", "looks", "alone", "seconds"),
    [
        ("filter", {}, False, trailing.QUIET_FILTER_SECONDS),
        ("slow filter", {}, False, trailing.SLOW_FILTER_SECONDS),
        ("filter", {"is_awake": True}, False, trailing.LONGEST_SECONDS),
        ("job", {"is_awake": True}, False, 0),
        ("job", {"is_awake": True, "writes": ["out"]}, False, trailing.MOMENT_SECONDS),
        ("job", {}, True, trailing.MOMENT_SECONDS),
        ("job", {"is_awake": True, "ignores_interrupt": True}, True, trailing.BACKGROUND_SECONDS),
        ("job", {"is_awake": True}, True, trailing.LONGEST_SECONDS),
    ],
)
def test_how_long_each_is_waited_for(role, looks, alone, seconds):
    def roles(look):
        found = [process(2, switches=look if role == "slow filter" else 0, **looks)]
        return trailing.Roles([], found) if role == "job" else trailing.Roles(found, [])

    patience = trailing.Patience({"out"}, alone)
    assert next(look for look in range(10_000) if not patience.lasts(roles(look), look / 10)) == seconds * 10


def test_what_a_daemon_does_is_laid_to_the_program_that_forked_it(box):
    box.write("fork.pl", 'exit if fork; select undef, undef, undef, 0.01 until getppid == 1; open F, ">made"')
    box.run("perl fork.pl; true")
    (deed,) = (deed for deed in box.log("--last") if deed["kind"] == "write")
    assert deed["chain"] == ["bash", "perl"]


@pytest.mark.parametrize(
    ("is_awake", "alone", "seconds", "lasts"),
    [(True, True, 0.2, True), (False, True, 0.2, False), (True, False, 0.2, False), (True, True, 2, False)],
)
def test_a_server_that_may_be_on_its_way_out_gets_a_moment(is_awake, alone, seconds, lasts):
    server = process(2, reads=["socket:[7]"])._replace(is_awake=is_awake)
    roles = trailing.roles_of([server], ["socket:[7]"], "pipe:[0]")
    assert trailing.Patience({"out"}, alone).lasts(roles, seconds) == lasts
