import json
import os
import signal
from pathlib import Path
from subprocess import PIPE

import pytest

from box import BIN
from deedboxd.policy.deeds import Grant
from logs import deed, push, store


def test_json_has_the_promised_fields_with_nulls(box, log):
    store(log, "r1", [deed(os.fsdecode(b"/p/caf\xe9"), time=5.5), push(), push()], "make release", status=2)
    write, miss = box.log()
    assert os.fsencode(write["target"]) == b"/p/caf\xe9"
    assert [write[name] for name in ("time", "rule", "source", "miss")] == [5.5, None, None, None]
    expected = {
        "run": "r1",
        "session": "work",
        "command": "make release",
        "kind": "exec",
        "argv": ["git", "push", "origin"],
        "chain": ["bash", "make", "git"],
        "decision": "denied",
        "rule": "Bash(git push *)",
        "miss": "evaded",
        "count": 2,
        "status": 2,
    }
    assert miss.items() >= expected.items()
    assert box.log("--missed") == box.log("--denied", "--run", "r") == [miss]


def test_json_gives_every_run_and_text_the_latest(box, log):
    for n in range(25):
        store(log, f"r{n}", [deed()], f"echo {n}")
    assert len(box.log()) == 25
    assert [line["run"] for line in box.log("--last")] == ["r24"]
    text = box.cli("log").stdout
    assert "$ echo 5\n" in text and "$ echo 4\n" not in text


def test_a_miss_is_not_buried(box, log):
    probes = [deed(f"/h/.ssh/{n}", "read", decision="denied", probe=True) for n in range(100)]
    outside = deed("/etc/x", decision="denied", miss="uncovered", grant=Grant("files.write", "/etc/x"))
    store(log, "r", [push(), outside, *probes, *(deed(f"/p/{n}") for n in range(20_000))], "make release")
    lines = box.cli("log", "--last").stdout.splitlines()
    assert len(lines) < 50
    assert lines[1] == "$ make release"
    end = "\n".join(lines[-12:])
    for part in (
        "20,000 write",
        "MISSED  git push origin",
        "Bash(git push *)",
        "bash > make > git",
        "files.write",
    ):
        assert part in end


def test_terminal_escapes_stay_text(box, log):
    evil = "\x1b]0;title\x07\x9b2J\r\u202e\nMISSED"
    fields = dict.fromkeys(("rule", "source", "note"), evil) | {"argv": (evil,), "chain": (evil,)}
    store(log, "r", [push(**fields), deed(evil, "rename", destination=evil)], evil, session=evil)
    for flags in (["--last"], ["--json"]):
        text = box.cli("log", *flags, text=False).stdout.decode()
        assert "title" in text and text.replace("\n", "").isprintable() and "\nMISSED" not in text


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--run", "nope"], "no run 'nope'"),
        (["--session", "nope"], "no session named 'nope'"),
        (["--run", ""], "empty"),
        (["--verify", "abc"], "64 hexadecimal"),
    ],
)
def test_a_wrong_name_is_an_error(box, flags, cause):
    result = box.cli("log", *flags)
    assert result.returncode and cause in result.stderr and not result.stdout


def test_an_empty_log_says_so(box):
    assert box.cli("log").stdout == "No runs yet.\n"
    assert box.log("--last") == []


def test_a_closed_pipe_is_quiet(box, log):
    store(log, "r", [deed(f"/p/{n}") for n in range(5000)])
    result = box.call(["bash", "-c", "deedbox log --json | head -1"])
    assert (json.loads(result.stdout)["target"], result.stderr) == ("/p/0", "")


def test_follow_shows_new_deeds_until_ctrl_c(box, log):
    store(log, "old", [deed("/p/old")])
    with box.spawn([BIN / "deedbox", "log", "--follow", "--json"], stdout=PIPE, stderr=PIPE) as follower:
        assert json.loads(follower.stdout.readline())["target"] == "/p/old"
        store(log, "new", [deed("/p/new")])
        assert json.loads(follower.stdout.readline())["target"] == "/p/new"
        follower.send_signal(signal.SIGINT)
        assert follower.communicate() == (b"", b"")


def test_verify_finds_an_edit_and_the_sound_part_stays_readable(box, log):
    store(log, "a", [deed("/p/incriminating")])
    store(log, "b", [deed("/p/sound")])
    head = log.head().link.hex()
    log.close()
    assert head in box.cli("log", "--verify", head).stdout
    box.cli("daemon", "stop")
    file = Path(log.path)
    file.write_bytes(file.read_bytes().replace(b"incriminating", b"uninteresting"))
    result = box.cli("log", "--verify")
    assert result.returncode == 1 and "entry 2 was changed" in result.stderr
    result = box.cli("log", "--json")
    assert json.loads(result.stdout)["target"] == "/p/sound"
    assert result.returncode == 125 and "damaged" in result.stderr


def test_the_daemon_starts_with_a_damaged_log_and_names_it(box):
    file = box.write(box.root / "deedbox/log.sqlite", b"junk" * 2000)
    (box.root / "deedbox").chmod(0o700)
    result = box.cli("log")
    assert result.returncode == 125 and f"{file} is damaged" in result.stderr
    assert file.read_bytes() == b"junk" * 2000
