import pytest

from box import wait_for
from processes import sleepers

HOG = """import time
held = [(bytes([n]) * 10_000_000, time.sleep(0.02)) for n in range(40)]
time.sleep(60)"""
BURN = "import time\nwhile time.process_time() < 0.6: pass"
STORM = "import subprocess; [p.wait() for p in [subprocess.Popen(['sleep', '60']) for _ in range(200)]]"


@pytest.mark.parametrize(
    ("key", "value", "text"),
    [
        ("processes", 30, "for i in {1..200}; do sleep 60 & done; wait"),
        ("processes", 30, f'python3 -c "{STORM}"'),
        ("memory", '"100M"', f'python3 -c "{HOG}"'),
        ("cpu", 1, "timeout 200 sh -c 'while :; do :; done'"),
        ("cpu", 1, "for i in {1..20}; do (python3 -c '" + BURN + "' &) | cat; done"),
        ("output", '"1M"', "yes"),
        ("output", '"1K"', "head -c 5000 /dev/zero"),
        ("tmp", '"1M"', "head -c 5000000 /dev/zero > /tmp/big"),
    ],
)  # fmt: skip
def test_a_run_ends_at_its_limit_while_another_session_keeps_working(box, key, value, text):
    limited = box.write("../limited.toml", f"[limits]\n{key} = {value}\n")
    other = box.spawn(["deedbox", "run", "--session", "other", "--", "cat"], stdin=-1, stdout=-1)
    result = box.run(text, "-p", limited, "--session", "s")
    assert result.returncode == (1 if key == "tmp" else 137)
    assert f"its limit, {key} = " in result.stderr and "It used" in result.stderr
    assert len(result.stdout) <= 1 << 20
    assert sleepers(box) == []
    assert other.communicate(b"alive")[0] == b"alive"
    assert box.run("rm -f /tmp/big; echo fine", "-p", limited, "--session", "s").stdout == "fine\n"


def test_work_within_the_limits_is_left_alone(box):
    box.write(".deedbox.toml", '[limits]\nmemory = "150M"\nprocesses = 30\ncpu = 60\ntmp = "10M"\n')
    shared = "import os, time; held = b'x' * 60_000_000; [os.fork() for _ in range(3)]; time.sleep(1)"
    result = box.run(f'python3 -c "{shared}"; head -c 5000000 /dev/zero > /tmp/big; exit 3')
    assert (result.returncode, result.stderr) == (3, "")


def test_doctor_says_that_limits_are_polled_without_a_cgroup(box):
    assert "limits: memory and processes are polled" in box.cli("doctor").stdout


def test_session_list_shows_live_processes_and_their_listeners(box):
    serve = "import socket, time; s = socket.create_server(('::1', 8123), family=10); time.sleep(60)"
    box.run(f'python3 -c "{serve}" & sleep 63 &', "--session", "web")
    wait_for(lambda: "(listens on 8123)" in box.cli("session", "list").stdout and sleepers(box))
    title, *processes = box.cli("session", "list").stdout.splitlines()
    assert title.startswith(f"web  {box.project}")
    assert {(line.split()[1], "listens" in line) for line in processes} == {
        ("python3", True),
        ("sleep", False),
    }
    box.run("pkill python3; pkill sleep", "--session", "web")
    wait_for(lambda: len(box.cli("session", "list").stdout.splitlines()) == 1)
