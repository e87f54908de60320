"""Undo, after runs that went on beside each other, or beside you."""

import time
from subprocess import PIPE

import pytest

from box import BIN, paths_under, wait_for
from runs.undo.steps import FIRST_COMMIT, read, refusal, run, runs, undo
from trees import snapshot


@pytest.fixture
def box(box):
    box.host(FIRST_COMMIT)
    return box


def test_racing_runs_of_two_sessions_are_undone(box):
    box.host("for i in 0 1 2 3 4; do echo $i >f$i; done")
    before = snapshot(box.project)
    work = """import os, random
while len(os.listdir("src")) < 3: open(f"src/{os.environ['NAME']}", "w")
for _ in range(400):
    a, b = (f"f{random.randrange(5)}" for _ in "ab")
    try: random.choice([lambda: os.rename(a, b), lambda: os.unlink(a), lambda: open(a, "w").write(b)])()
    except FileNotFoundError: pass
"""
    racers = [box.spawn([BIN / "deedbox", "run", "python3", "-c", work], env={"NAME": name}) for name in "xy"]
    assert [racer.wait() for racer in racers] == [0, 0]
    assert undo(box).count("Undid") == 2
    assert snapshot(box.project) == before


def paused(box, before, after, *flags):
    """A run that has done `before`, and does `after` once it is sent a line."""
    argv = [BIN / "deedbox", "run", *flags, "-c", f"{before}; echo; read; {after}"]
    job = box.spawn(argv, stdin=PIPE, stdout=PIPE, stderr=PIPE)
    job.stdout.readline()
    return job


def closed_records(box):
    return sum(path.name == "summary" for path in paths_under(box.root / "deedbox"))


def overlap(box, first, second):
    """Two runs. The first has `a` open all through the second, and writes to it afterwards."""
    holder = paused(box, f"exec 3>>a; {first}", "echo late >&3", "--session", "s")
    run(box, second, "--session", "s")
    wait_for(lambda: closed_records(box) == 1)
    holder.communicate(b"\n")
    assert holder.returncode == 0
    wait_for(lambda: closed_records(box) == 2)


@pytest.mark.parametrize("second", ["echo two >>a", "echo two >a", "mv a b", "mv a b; mv b a", "mv a src/f"])
def test_a_write_through_a_descriptor_after_a_parallel_run_is_no_later_change(box, second):
    before = snapshot(box.project)
    overlap(box, "echo early >&3", second)
    undo(box, "--session", "s")
    assert snapshot(box.project) == before


def test_runs_that_shared_an_open_file_are_undone_together(box):
    before = snapshot(box.project)
    overlap(box, "true", "echo two >>a")
    assert "  a\n" in refusal(box, "--run", runs(box)[-1])
    assert undo(box).count("Undid") == 2
    assert snapshot(box.project) == before


@pytest.mark.parametrize(
    ("server", "edit", "later"),
    [
        ("true", "echo mine >>b", "true"),
        ("true", "echo mine >>b", "echo third >>b"),
        ("true", "echo mine >b; touch -d yesterday b", "true"),
        ("touch up; sleep 300 &>/dev/null &", "echo mine >>b", "true"),
    ],
)
def test_your_edit_stops_the_undo_though_the_file_was_last_seen_open(box, server, edit, later):
    run(box, server, "--session", "s")
    overlap(box, "true", "mv a b")
    box.host(f"sleep 0.05; {edit}")
    run(box, later, "--session", "s")
    box.cli("daemon", "stop")
    assert "  b\n" in refusal(box, "--session", "s")


def test_what_your_own_program_writes_between_two_runs_stops_their_undo(box):
    with open(box.project / "a", "a", buffering=1) as writer:
        idle = paused(box, "true", "true")
        run(box, "echo two >>a", "--session", "s")
        wait_for(lambda: closed_records(box) == 1)
        idle.communicate(b"\n")
        time.sleep(0.05)
        writer.write("mine\n")
    run(box, "echo three >>a", "--session", "s")
    assert "  a\n" in refusal(box, "--session", "s")


@pytest.mark.parametrize("taken", ["kept", "src/made"])
def test_a_file_that_a_run_made_is_saved_once_you_have_moved_it(box, taken):
    job = paused(box, "echo draft >made", f"rm {taken}")
    box.host(f"mv made {taken}; echo mine >>{taken}")
    assert b"no room" not in job.communicate(b"\n")[1]
    undo(box)
    assert read(box, taken) == "draft\nmine\n"


def test_a_runs_own_file_is_not_saved_wherever_the_run_moves_it(box):
    run(box, "mkdir d; echo x >d/f; mv d/f d/g; ln d/g h; mv d e; echo y >>h; rm h; mv e/g src/g; rm src/g")
    assert not [path for path in paths_under(box.root / "deedbox/undo") if path.name == "source"]


def test_a_run_is_not_said_to_have_lost_what_something_else_removed(box):
    job = paused(box, "mv a b", "echo new >b")
    box.host("rm b")
    assert job.communicate(b"\n")[1] == b""
