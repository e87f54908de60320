import fcntl
import os
import platform
import pty
import random
import select
import signal
import subprocess
import termios
from concurrent.futures import ThreadPoolExecutor

import pytest

from box import BIN, wait_for
from processes import daemon_of, has_gone, named, sleepers


@pytest.mark.parametrize(
    ("text", "status"),
    [("true", 0), ("exit 7", 7), ("exit 1", 1), ("kill -TERM $$", 143), ("kill -9 $$", 137)],
)
def test_the_status_is_the_commands(box, text, status):
    result = box.run(text)
    assert (result.returncode, result.stderr) == (status, "")


def test_a_program_that_cannot_start_has_a_shells_status(box):
    box.write("plain", "")
    absent, plain = box.cli("run", "--", "absent"), box.cli("run", "--", "./plain")
    assert (absent.returncode, absent.stderr) == (127, "deedbox: absent: command not found\n")
    assert plain.returncode == 126


def test_eight_mebibytes_of_binary_pass_both_ways(box):
    data = random.Random(1).randbytes(8 << 20)
    result = box.cli("run", "-c", "tee /dev/stderr", input=data, text=False)
    assert result.stdout == data == result.stderr


def test_stdout_and_stderr_keep_their_order_in_one_file(box):
    out = box.host("deedbox run -c 'for i in $(seq 300); do echo $i >&$((i % 2 + 1)); done' 2>&1")
    assert out.split() == [str(number) for number in range(1, 301)]


def test_the_environment_folder_and_umask_are_the_callers_without_secrets(box):
    (box.project / "é dir").mkdir()
    env = {"PLAIN": "a\nb", "MY_API_TOKEN": "abcdefgh12345678", "TMPDIR": "/absent"}
    text = "umask 027; deedbox run -c 'umask; echo \"${PWD##*/} $PLAIN-$(printenv MY_API_TOKEN)-$TMPDIR\"'"
    assert box.host(text, cwd=box.project / "é dir", env=env) == "0027\né dir a\nb--/tmp\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1])
def test_a_signal_is_relayed_even_behind_unread_input(box, number):
    text = f"trap 'exit 42' {int(number)}; echo; sleep 100 & wait"
    with open("/dev/zero") as endless:
        run = box.spawn([BIN / "deedbox", "run", "-c", text], stdin=endless, stdout=subprocess.PIPE)
    run.stdout.readline()
    run.send_signal(number)
    assert run.wait() == 42


def test_a_time_out_ends_every_process_of_the_run_and_no_other(box):
    box.run("sleep 101 &", "--session", "s")
    result = box.run("trap '' TERM; setsid sleep 102 & sleep 102", "--session", "s", "--timeout", "0.5")
    assert result.returncode == 124 and "timeout" in result.stderr
    assert sleepers(box) == ["101"]


def test_a_session_shares_tmp_and_processes_with_no_other(box):
    text = "echo a > /tmp/a; (while echo tick; do sleep 0.01; done) & sleep 103 &"
    assert box.run(text, "--session", "one").returncode == 0
    wait_for(lambda: "103" in sleepers(box))
    assert box.run("cat /tmp/a || pgrep sleep", "--session", "two").returncode == 1
    # Only the oldest match counts: until its exec, each of the loop's children has the loop's arguments.
    assert box.run("cat /tmp/a; pgrep -c -o -f 'echo tic[k]'", "--session", "one").stdout == "a\n1\n"
    assert "sleep 103" in box.cli("session", "list").stdout
    assert box.run("pkill -f 'sleep 103'", "--session", "one").returncode == 0
    box.run("sleep 104 &", "--session", "one")
    assert box.cli("session", "end", "one").returncode == 0
    assert sleepers(box) == []


def test_a_run_without_a_session_leaves_no_process(box):
    assert box.run("setsid sleep 105 & nohup sleep 105 & echo done").stdout == "done\n"
    assert sleepers(box) == []


def test_a_session_keeps_its_project_wherever_its_runs_stand(box):
    (other := box.root / "other").mkdir()
    box.run("true", "--session", "s")
    box.run(f"touch here {box.project}/there", "--session", "s", cwd=other)
    assert not (other / "here").exists() and (box.project / "there").exists()


@pytest.mark.parametrize("victim", ["client", "warden", "daemon"])
def test_after_kill_9_no_process_or_phantom_is_left_and_the_next_command_works(box, victim):
    box.host("git init -q")
    box.write(".deedbox.toml", '[files]\nhide = ["absent.key", "a/b/c"]\nread_only = ["gen/**"]\n')
    before = sorted(box.project.rglob("*")), sorted(box.home.rglob("*"))
    text = "sleep 106 & echo; sleep 106"
    run = box.spawn([BIN / "deedbox", "run", "--session", "s", "-c", text], stdin=-1, stdout=-1, stderr=-1)
    run.stdout.readline()
    assert (sorted(box.project.rglob("*")), sorted(box.home.rglob("*"))) == before
    daemon = daemon_of(box)
    sleeps = wait_for(lambda: len(found := named("sleep", daemon)) == 2 and found)
    warden = [process for process in sleeps[0].parents() if process.name() == "bwrap"][-1].parent()
    {"client": run, "warden": warden, "daemon": daemon}[victim].kill()
    assert run.wait() == (-9 if victim == "client" else 125)
    assert (b"it got signal 9" in run.stderr.read()) == (victim == "warden")
    wait_for(lambda: all(map(has_gone, sleeps)))
    assert (sorted(box.project.rglob("*")), sorted(box.home.rglob("*"))) == before
    assert box.run("echo again", "--session", "s").stdout == "again\n"


def test_with_a_broken_profile_nothing_runs(box):
    box.write(".deedbox.toml", "[files]\nhdie = []\n")
    result = box.run("touch ran")
    assert result.returncode == 125 and "hide" in result.stderr and not (box.project / "ran").exists()


@pytest.mark.parametrize(
    "script",
    [None, "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1", "exit 0", 'shift 3; exec "$@"',
     'shift 3; "$@"; exit 0', 'shift 3; cd $PROJECT; echo > /dev/null; exec "$@"'],
)  # fmt: skip
def test_without_a_usable_bubblewrap_nothing_runs(box, script):
    broken = box.write(box.root / "bwrap", f"#!/bin/sh\n{script}\n", 0o755 if script else 0o644)
    text = f"mount --bind {broken} /usr/bin/bwrap && deedbox run -c 'echo > {box.project}/ran'"
    result = box.call(["unshare", "-Urm", "sh", "-c", text])
    assert result.returncode == 125 and "bubblewrap" in result.stderr
    assert not (box.project / "ran").exists()


def test_a_bubblewrap_that_a_run_could_have_written_is_passed_over(box):
    other = box.root / "other-project/bin"
    for name in ("bwrap", "git", "python3", "systemctl"):
        box.write(other / name, f"#!/bin/sh\n: > {box.root}/escaped\n", 0o755)
    env = {"PATH": f"{other}:{box.env['PATH']}"}
    box.host("git init -q; git config core.hooksPath hooks")
    assert box.run("true", env=env).returncode == box.cli("doctor", env=env).returncode == 0
    assert not (box.root / "escaped").exists()
    box.host("bwrap", env=env)
    assert (box.root / "escaped").exists()


def test_an_oversized_command_is_refused_by_name(box):
    result = box.cli("run", "--", "true", *["x"] * 9000)
    assert result.returncode == 125 and "limit" in result.stderr


def test_sixty_four_runs_at_once_each_keep_their_own_deeds(box):
    def run(number):
        text = f"touch ready{number}; until [ -e go ]; do sleep 0.5; done;"
        text += f"for i in {{1..20}}; do : > f{number}-$i; done"
        return box.run(f"{text}; : > ../out{number}", "--session", f"s{number % 16}", timeout=280)

    with ThreadPoolExecutor(64) as pool:
        results = pool.map(run, range(64))
        wait_for(lambda: len(list(box.project.glob("ready*"))) == 64, 200)
        box.write("go", "")
        assert all(f"/out{number} by" in result.stderr for number, result in enumerate(results))
    written = {}
    for deed in box.log():
        if deed["kind"] == "write":
            written.setdefault((deed["run"], deed["session"]), set()).add(os.path.basename(deed["target"]))
    assert sorted((session, sorted(names)) for (_, session), names in written.items()) == sorted(
        (f"s{n % 16}", sorted([f"ready{n}", f"out{n}", *(f"f{n}-{i}" for i in range(1, 21))]))
        for n in range(64)
    )


class Terminal:
    def __init__(self, box, *args):
        self.master, slave = pty.openpty()
        termios.tcsetwinsize(slave, (24, 80))
        self.process = box.spawn(
            [BIN / "deedbox", "run", *args],
            stdin=slave,
            stdout=slave,
            stderr=slave,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(slave)

    def expect(self, text):
        seen = b""
        while text.encode() not in seen:
            assert select.select([self.master], [], [], 30)[0], seen
            seen += os.read(self.master, 1)

    def type(self, text):
        os.write(self.master, text.encode())


def test_an_interactive_shell_has_job_control_ctrl_c_and_resize(box):
    terminal = Terminal(box, "--", "env", "PS1=ready>", "bash", "--norc")
    terminal.expect("ready>")
    terminal.type("tty; stty size > /dev/stderr; sh -c 'echo $((6*7)); exec sleep 100'\n")
    for text in ("/dev/pts/0", "24 80", "42"):
        terminal.expect(text)
    terminal.type("\x03")
    terminal.expect("ready>")
    termios.tcsetwinsize(terminal.master, (30, 100))
    terminal.type("until stty size | grep 30; do sleep 0.1; done; exit 5\n")
    terminal.expect("30 100")
    assert terminal.process.wait() == 5


def test_a_program_that_handles_ctrl_c_goes_on_and_one_that_does_not_ends(box):
    terminal = Terminal(
        box, "-c", "trap 'echo caught; sleep 0.2; exit 6' INT; echo go; while :; do sleep 0.1; done"
    )
    terminal.expect("go")
    terminal.type("\x03")
    terminal.expect("caught")
    assert terminal.process.wait() == 6
    terminal = Terminal(box, "-c", "echo go; exec sleep 100")
    terminal.expect("go")
    terminal.type("\x03")
    assert terminal.process.wait() in (130, -signal.SIGINT)


def test_a_job_started_from_a_terminal_outlives_its_run(box):
    assert Terminal(box, "--session", "s", "-c", "sleep 107 &").process.wait() == 0
    wait_for(lambda: sleepers(box))
    assert box.run("pgrep -c -f '^sleep 107'", "--session", "s").stdout == "1\n"


def test_no_process_in_a_session_is_a_copy_of_the_warden(box):
    terminal = Terminal(box, "-c", "echo go; exec sleep 108")
    terminal.expect("go")
    sleep = wait_for(lambda: named("sleep", daemon_of(box)))[0]
    _monitor, leader, warden = sleep.parents()[:3]

    def has_wardens_code(process):
        return any("msgspec" in mapping.path for mapping in process.memory_maps())

    assert has_wardens_code(warden) and not has_wardens_code(leader)
    terminal.type("\x03")
    terminal.process.wait()


def test_the_warden_survives_the_signal_of_a_broken_lease_and_no_run_inherits_that(box):
    assert box.run(
        "grep SigIgn /proc/self/status; sleep 109 >&- 2>&- &", "--session", "s"
    ).stdout.split() == [
        "SigIgn:",
        "0" * 16,
    ]
    daemon = daemon_of(box)
    sleep = wait_for(lambda: named("sleep", daemon))[0]
    sleep.parent().parent().send_signal(signal.SIGIO)
    assert box.run("pgrep -c -f '^sleep 109'", "--session", "s").stdout == "1\n"


def run_with_patched_daemon(box, patch, text, *flags):
    box.write(box.root / "site/sitecustomize.py", patch)
    with box.spawn([BIN / "deedboxd"], env={"PYTHONPATH": str(box.root / "site")}) as daemon:
        try:
            wait_for((box.root / "deedbox/daemon.sock").exists)
            return box.run(text, *flags)
        finally:
            daemon.terminate()


def test_a_warden_that_fails_says_why(box):
    """Its copy of the standard library lacks a call, as some builds of Python do."""
    result = run_with_patched_daemon(box, "import os\ndel os.mknod\n", "true")
    assert result.returncode == 125 and "has no attribute 'mknod'" in result.stderr


def test_a_time_out_during_the_sandboxs_start_is_a_time_out(box):
    """Its warden is slow at one step of the start, as on a busy machine."""
    slow = "import os, time\nreal = os.getpriority\nos.getpriority = lambda *a: time.sleep(1) or real(*a)\n"
    result = run_with_patched_daemon(box, slow, "sleep 100", "--timeout", "0.6")
    assert result.returncode == 124 and "cannot start" not in result.stderr


def test_a_filter_finishes_on_a_terminal_and_ctrl_c_ends_the_wait_for_it(box):
    text = ": > >(while kill -0 $$ 2>&-; do :; done; sleep 0.5; echo alone; while :; do :; done); exit 4"
    terminal = Terminal(box, "-c", text)
    terminal.expect("alone")
    daemon = daemon_of(box)
    wait_for(lambda: not any(leader.terminal() for leader in named("deedbox", daemon)))
    terminal.type("\x03")
    terminal.expect("left running")
    assert terminal.process.wait() == 4


def test_the_tests_commands_get_the_same_python_and_git_inside_and_outside(box):
    """Were their folder out of a run's sight, the system's would quietly be tested instead."""
    text = "command -v python git; python --version; git --version"
    assert box.run(text).stdout == box.host(text)
    assert box.host("python --version") == f"Python {platform.python_version()}\n"


def test_a_terminal_can_be_opened_again_by_each_of_its_names(box):
    text = "echo a >/dev/stdout && echo b >>/dev/stderr && echo c >/dev/tty && : </dev/stdin && echo $((6*7))"
    terminal = Terminal(box, "-c", text)
    terminal.expect("a\r\nb\r\nc\r\n42")
    assert terminal.process.wait() == 0
