"""deedbox run without a terminal: its flags, streams and signals."""

import array
import fcntl
import os
import random
import signal
import subprocess
import termios
from subprocess import PIPE

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from box import BIN, Box, wait_for
from deedbox.api import DeedboxError
from deedbox.fast.run import parse, seconds


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    """One daemon serves the whole module."""
    box = Box(tmp_path_factory.mktemp("run"))
    yield box
    box.close()


def begin(box, text, **options):
    """Starts a run, and waits for its first line."""
    client = box.spawn([BIN / "deedbox", "run", "-c", text], stdout=PIPE, **{"stdin": PIPE} | options)
    assert client.stdout.readline() == b"ready\n"
    return client


def sleeper(duration):
    """It sees the processes of tests that run beside this one, so each duration is used once."""
    found = [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", duration]]
    return found[0] if found else None


def is_full(pipe):
    unread = array.array("i", [0])
    fcntl.ioctl(pipe, termios.FIONREAD, unread)
    return unread[0] > 40_000


def test_flags_take_their_usual_forms():
    assert parse(["-pstrict", "--session=s", "--deny-tool", "a", "--deny-tool=b", "-c", "--x"]) == (
        {"--profile": ["strict"], "--session": ["s"], "--deny-tool": ["a", "b"], "-c": ["--x"]},
        [],
    )
    assert parse(["--dry-run", "ls", "-c", "--"]) == ({"--dry-run": [""]}, ["ls", "-c", "--"])
    assert parse(["-c", ""]) == ({"-c": [""]}, [])
    assert [seconds(text) for text in ("30", "0.5", "90s", "10m", "2h")] == [30, 0.5, 90, 600, 7200]


@given(st.lists(st.text(), min_size=1))
def test_words_after_two_dashes_are_never_flags(words):
    assert parse(["--", *words]) == ({}, words)


@given(st.lists(st.sampled_from(["-c", "-p", "--", "--mode", "-", "", "--dry-run=1", "x"]) | st.text()))
def test_any_arguments_give_one_command_or_a_usage_error(words):
    try:
        flags, command = parse(words)
    except DeedboxError as error:
        assert "deedbox run --help" in str(error)
    else:
        assert "--help" in flags or ("-c" in flags) != bool(command)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give one command"),
        (["-c", "touch", "ran"], "give one command"),
        (["-c"], "-c needs a value"),
        (["-p", "", "-c", "touch ran"], "-p needs a value"),
        (["--sesion", "s", "-c", "touch ran"], "did you mean --session?"),
        (["--mode", "off", "-c", "touch ran"], "enforce or audit"),
        (["--agent", "nobody", "-c", "touch ran"], "unknown agent"),
        *((["--timeout", t, "-c", "touch ran"], "--timeout takes") for t in ("0", "-1", "nan", "inf", "1x")),
    ],
)
def test_a_usage_error_runs_nothing_and_exits_125(box, arguments, message):
    result = box.cli("run", *arguments)
    assert result.returncode == 125
    assert message in result.stderr
    assert not (box.project / "ran").exists()


def test_status_and_both_streams_pass(box):
    result = box.run("echo out; echo err >&2; exit 7")
    assert (result.returncode, result.stdout, result.stderr) == (7, "out\n", "err\n")
    assert box.run("kill -9 $$").returncode == 137
    assert box.run("sleep 30", "--timeout", "0.2s").returncode == 124
    assert box.run("").returncode == 0


def test_arguments_and_variables_that_are_not_utf8_pass(box):
    result = box.cli("run", "--", "printf", "%s|", b"caf\xe9", "", "a b", text=False)
    assert result.stdout == b"caf\xe9||a b|"
    assert (
        box.cli("run", "-c", 'printf %s "$WORD"', env={"WORD": "caf\udce9"}, text=False).stdout == b"caf\xe9"
    )


def test_the_locale_that_python_adds_does_not_reach_the_run(box):
    assert box.run("echo ${LC_CTYPE-unset}", env={"LANG": "C"}).stdout == "unset\n"
    assert box.run("echo $LC_CTYPE", env={"LANG": "C", "LC_CTYPE": "C.UTF-8"}).stdout == "C.UTF-8\n"


def test_eight_mebibytes_pass_unchanged_through_pipes_and_files(box):
    data = random.Random(0).randbytes(8 << 20)
    assert box.cli("run", "-c", "cat", input=data, text=False).stdout == data
    box.write("in", data)
    box.host("deedbox run -c cat <in >out")
    assert (box.project / "out").read_bytes() == data


@pytest.mark.parametrize("redirection", ["<&-", "</dev/null", "0>/dev/null"])
def test_an_unreadable_stdin_is_an_empty_one(box, redirection):
    assert box.host(f"deedbox run -c 'wc -c' {redirection}") == "0\n"


def test_closed_output_streams_do_no_harm(box):
    assert box.host("deedbox run -c 'echo a; echo b >&2; exit 3' >&- 2>&- || echo $?") == "3\n"
    assert box.host("deedbox run --wrong 2>&- || echo $?") == "125\n"


def test_non_blocking_streams_lose_nothing(box):
    (stdin, feed), (drain, stdout) = os.pipe(), os.pipe()
    for descriptor in (stdin, stdout):
        os.set_blocking(descriptor, False)
    argv = [BIN / "deedbox", "run", "-c", "head -c 999999 /dev/zero; cat"]
    with box.spawn(argv, stdin=stdin, stdout=stdout), open(drain, "rb") as output:
        os.close(stdout)
        wait_for(lambda: is_full(drain))
        os.write(feed, b"late")
        os.close(feed)
        assert output.read() == bytes(999999) + b"late"
    assert not os.get_blocking(stdin)
    os.close(stdin)


def test_input_is_streamed_and_an_open_stdin_does_not_delay_the_end(box):
    with begin(box, "echo ready; read line; echo got $line") as client:
        os.write(client.stdin.fileno(), b"this\n")
        assert client.stdout.read() == b"got this\n"
        assert client.wait() == 0


def test_streams_that_are_one_file_keep_their_order(box):
    output = box.host("deedbox run -c 'for i in {1..500}; do echo $i; echo $i >&2; done' 2>&1")
    assert output.split() == [str(number // 2) for number in range(2, 1002)]


def test_the_umask_is_the_callers(box):
    assert box.host("umask 027; deedbox run -c umask; umask 0; deedbox run -c umask") == "0027\n0000\n"


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "QUIT", "USR1"])
def test_a_signal_reaches_the_command(box, name):
    with begin(box, f"trap 'echo caught; exit 9' {name}; echo ready; while :; do sleep 0.05; done") as client:
        client.send_signal(signal.Signals["SIG" + name])
        assert (client.stdout.read(), client.wait()) == (b"caught\n", 9)


def test_a_signal_overtakes_input_that_nobody_reads(box):
    with (
        open("/dev/zero") as endless,
        begin(box, "sleep 0.5; echo ready; sleep 100", stdin=endless) as client,
    ):
        client.terminate()
        assert client.wait(30) == 143


def test_a_signal_ends_a_run_whose_reader_is_stuck(box):
    with begin(box, "echo ready; yes") as client:
        wait_for(lambda: is_full(client.stdout))
        client.terminate()
        assert client.wait(30) == 143


def test_ctrl_z_stops_the_command_too(box):
    with begin(box, "echo ready; sleep 731", process_group=0) as client:
        processes = [wait_for(lambda: sleeper("731")), psutil.Process(client.pid)]
        client.send_signal(signal.SIGTSTP)
        wait_for(lambda: all(process.status() == psutil.STATUS_STOPPED for process in processes))
        client.send_signal(signal.SIGCONT)
        wait_for(lambda: processes[0].status() != psutil.STATUS_STOPPED)
        client.terminate()
        assert client.wait(30) == 143


@pytest.mark.parametrize("text", ["yes", "yes; echo went on >&2", "trap '' PIPE; yes 2>/dev/null"])
def test_a_reader_that_leaves_has_the_effect_that_it_has_outside(box, text):
    def outcome(*runner):
        result = box.call(["bash", "-o", "pipefail", "-c", '"$@" | head -1', "-", *runner, "-c", text])
        return result.returncode, result.stdout, result.stderr

    assert outcome("deedbox", "run") == outcome("bash")


def test_output_that_cannot_be_stored_is_an_error(box):
    result = box.call(["bash", "-c", "deedbox run -c 'echo lost' >/dev/full"])
    assert result.returncode == 125
    assert "No space left" in result.stderr


def test_a_killed_client_takes_its_run_along(box):
    with begin(box, "echo ready; sleep 732") as client:
        wait_for(lambda: sleeper("732"))
        client.kill()
    wait_for(lambda: not sleeper("732"))


def test_a_killed_daemon_gives_125_and_the_next_command_works(box):
    with begin(box, "echo ready; sleep 100", stderr=subprocess.PIPE) as client:
        os.kill(int(box.host("deedbox daemon status | sed -n 's/.*pid://p'")), signal.SIGKILL)
        assert client.wait(30) == 125
        assert client.stderr.read() == b"deedbox: the daemon stopped or died, which ended the command\n"
    assert box.run("echo again").stdout == "again\n"


def test_a_removed_current_folder_is_named(box):
    result = box.call(["bash", "-c", "mkdir gone; cd gone; rmdir ../gone; deedbox run -c true"])
    assert result.returncode == 125
    assert "current folder no longer exists" in result.stderr


def test_sessions_are_listed_with_their_processes_and_ended(box):
    assert box.run("sleep 733 &", "--session", "work").returncode == 0
    listing = wait_for(lambda: "  sleep 733" in (text := box.cli("session", "list").stdout) and text)
    assert f"work  {box.project}" in listing
    assert box.cli("session", "end", "work").returncode == 0
    wait_for(lambda: not sleeper("733"))
    again = box.cli("session", "end", "work")
    assert again.returncode == 125
    assert "work" in again.stderr
