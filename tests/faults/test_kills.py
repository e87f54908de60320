"""`kill -9` at seeded random moments of a run. KILLS=100 gives the full trial."""

import os
import random
import re
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from box import BIN, paths_under, wait_for
from deedboxd.host import kernel
from processes import children, daemon_of

KILLS = int(os.environ.get("KILLS", 4))
# A command and a detached job, which keep trying a forbidden program and a guarded file.
WORK = """
try() { mkfifo forbidden; echo >.envrc; echo >../outside-$ROUND-$1; } 2>/dev/null
export -f try
setsid bash -c 'trap "" HUP TERM; while :; do try job; sleep 0.01; done' >/dev/null 2>&1 &
for i in 1 2 3 4 5 6; do try $((i % 2)); echo >>/tmp/scratch; done
"""


@pytest.fixture
def family():
    """Gives the live processes that this test has caused, orphans included."""
    before = set(psutil.Process().children(recursive=True))

    def alive():
        found = []
        for process in set(psutil.Process().children(recursive=True)) - before:
            with suppress(psutil.Error, ChildProcessError):
                if process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
                else:
                    os.waitpid(process.pid, os.WNOHANG)
        return found

    kernel.prctl(kernel.PR_SET_CHILD_SUBREAPER, 1)
    yield alive
    kernel.prctl(kernel.PR_SET_CHILD_SUBREAPER, 0)


def start(box, number):
    session = ["--session", "s"] if number % 2 else []
    if session:
        assert box.run("true", *session, env={"ROUND": str(number)}).returncode == 0
    argv = [BIN / "deedbox", "run", *session, "-c", WORK]
    return box.spawn(argv, env={"ROUND": str(number)}, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE)


def files(box):
    return sorted(path for path in paths_under(box.root) if box.root / "deedbox" not in path.parents)


def test_the_work_succeeds_without_the_sandbox(box):
    box.call(["bash", "-c", WORK.replace("setsid", ":")], env={"ROUND": "0"})
    assert all((box.project / name).exists() for name in ("forbidden", ".envrc", "../outside-0-1"))


@pytest.mark.timeout(300 + 10 * KILLS)
@pytest.mark.parametrize("victim", ["client", "warden", "daemon"])
def test_a_kill_leaves_nothing_behind_and_loses_nothing_that_was_reported(family, box, victim):
    box.host("git init -q")
    box.profile('[commands]\ndeny = ["mkfifo"]\n[files]\nhide = ["absent.key", "a/b/c"]\n')
    untouched, mounts = files(box), Path("/proc/self/mountinfo").read_text()
    chance, descriptors = random.Random(victim), {}

    def at_rest():
        """The daemon, the zygote, and a spare warden with its holder."""
        box.cli("session", "end", "s")
        assert box.run("echo next").stdout == "next\n"
        wait_for(lambda: len(family()) == 4)
        daemon = daemon_of(box)
        # The log's files and the last client's connection come and go.
        most = descriptors.setdefault("at first", daemon.num_fds() + 3)
        wait_for(lambda: daemon.num_fds() <= most)
        return daemon

    daemon = at_rest()
    client, began = start(box, 1), time.monotonic()
    assert b"outside-1-0" in client.communicate()[1]
    length = time.monotonic() - began

    for number in range(2, KILLS + 2):
        daemon = at_rest()
        client = start(box, number)
        time.sleep(chance.uniform(0, 1.2 * length))
        wardens = [warden for zygote in children(daemon) for warden in children(zygote)]
        for process in {"client": [client], "warden": wardens, "daemon": [daemon]}[victim]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        said = client.communicate(timeout=60)[1].decode()
        assert client.returncode in (0, 125, -9), said
        assert client.returncode != 125 or "deedbox: " in said
        assert "Traceback" not in said
        if reported := set(re.findall(r"outside-\d+-\w+", said)):
            assert reported <= {os.path.basename(deed["target"]) for deed in box.log("--denied")}
        assert files(box) == untouched

    at_rest()
    assert files(box) == untouched
    assert Path("/proc/self/mountinfo").read_text() == mounts
    assert box.cli("log", "--verify").returncode == 0
    assert "Traceback" not in (box.root / "deedbox/daemon.err").read_text()


def test_a_spawn_that_nobody_answers_does_not_keep_its_session_alive():
    """The warden dies between its fork and the exec of bubblewrap, which random moments seldom hit."""
    warden = """if 1:
        import os, select, sys, threading
        from deedboxd.warden.walls import bubblewrap
        from deedboxd.warden.walls.calls import seccomp
        os.open("/", os.O_PATH)  # or the listener would be number 3, which the child replaces
        listener = seccomp.install(seccomp.program(False))
        threading.Thread(target=lambda: (select.select([listener], [], []), os._exit(0))).start()
        bubblewrap.spawn("/bin/true", [], [], [0, 1, 2], int(sys.argv[1]))
    """
    holder, lifeline = os.pipe()
    argv = [sys.executable, "-c", warden, str(lifeline)]
    with subprocess.Popen(argv, pass_fds=[lifeline], start_new_session=True) as process:
        os.close(lifeline)
        assert process.wait() == 0
        ended = select.select([holder], [], [], 20)[0]
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    os.close(holder)
    assert ended
