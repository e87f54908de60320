"""A run that takes the sandbox which was started ahead of time must not be able to tell."""

import os
import shutil
import subprocess
from contextlib import suppress

import pytest

from box import wait_for


def run(box, text, **options):
    return box.run(text, "--session", "s", **options)


def prestarted(box, **options):
    """Runs a command, and returns the number inside the session of the process that waits for the next."""

    def waiting():
        for pid in filter(str.isdigit, os.listdir("/proc")):
            try:
                status, command = (open(f"/proc/{pid}/{name}").read() for name in ("status", "cmdline"))  # noqa: SIM115
                here = os.readlink(f"/proc/{pid}/cwd").startswith(str(box.project))
            except OSError:
                continue
            if here and command.rstrip("\0") == "bwrap":
                return status.partition("NSpid:")[2].partition("\n")[0].split()[-1]
        return None

    def after_a_run():
        """A sandbox that is slow to start is given up, and the next run starts another."""
        assert run(box, "true", **options).returncode == 0
        with suppress(AssertionError):
            return wait_for(waiting, 5)

    return wait_for(after_a_run)


def test_the_next_run_is_the_waiting_process_with_its_own_text_id_and_streams(box):
    pid = prestarted(box)
    result = run(box, "echo $$ $DEEDBOX_RUN é; cat; echo e >&2; ls /proc/$$/fd; exit 3", input="in\n")
    deed = box.log("--last")[0]
    assert (result.returncode, result.stderr) == (3, "e\n")
    assert result.stdout.split() == [pid, deed["run"], "é", "in", "0", "1", "2"]
    assert deed["argv"][1:] == ["-c", deed["command"]]
    prestarted(box)
    assert "bwrap" not in box.cli("session", "list").stdout


def test_a_long_text_another_environment_and_another_folder_start_afresh(box):
    (box.project / "sub").mkdir()
    for text, options, expected in [
        ("echo $$ long" + " " * 20_000, {}, "long"),
        ("echo $$ $A", {"env": {"A": "set"}}, "set"),
        ("echo $$ ${PWD##*/}", {"cwd": box.project / "sub"}, "sub"),
    ]:
        run(box, "true")
        pid = prestarted(box)
        own, word = run(box, text, **options).stdout.split()
        assert own != pid and word == expected


@pytest.mark.parametrize(
    "change",
    [
        "cp key new; mv new key",
        "mv key old; cp old key",
        "rm key; echo SECRET >key",
        "ln key new; rm key; mv new key",
    ],
)
def test_a_hidden_file_that_the_host_replaces_is_masked_again(box, change):
    box.profile('[files]\nhide = ["./key"]\n')
    box.write("key", "SECRET")
    prestarted(box)
    box.host(change)
    assert box.host("stat -c %s key") != "0\n"
    assert run(box, "stat -c %s key").stdout == "0\n"


def test_a_guarded_folder_that_the_host_replaces_is_guarded_again(box):
    box.host("git init -q")
    prestarted(box)
    box.host("mv .git/hooks .git/old; mkdir .git/hooks")
    run(box, "touch .git/hooks/new .git/old/new")
    assert box.host("find .git -name new") == ".git/old/new\n"


def test_a_folder_that_the_host_makes_anew_is_the_one_that_the_run_stands_in(box):
    (folder := box.project / "build").mkdir()
    prestarted(box, cwd=folder)
    shutil.rmtree(folder)
    box.write("build/fresh", "")
    assert run(box, "ls", cwd=folder).stdout == "fresh\n"


def test_a_changed_rule_applies_to_the_waiting_sandbox(box):
    box.claude_rules()
    pid = prestarted(box)
    box.claude_rules(deny=["Bash(touch *)"])
    assert run(box, "echo $$; touch x").stdout == pid + "\n"
    assert not (box.project / "x").exists()


def test_a_job_that_kills_the_waiting_sandbox_does_not_harm_the_next_run(box):
    run(box, "(until [ -e go ]; do sleep 0.05; done; pkill -9 bwrap; touch done) >/dev/null 2>&1 &")
    pid = prestarted(box)
    box.write("go", "")
    wait_for((box.project / "done").exists)
    result = run(box, "echo $$")
    assert result.returncode == 0 and result.stdout.strip() not in ("", pid)


def test_a_disk_that_the_host_mounts_is_seen_and_one_that_it_unmounts_is_let_go(box):
    (box.project / "disk").mkdir()
    script = """
        run() { deedbox run --session s -c "$1"; }
        trap 'deedbox daemon stop >/dev/null' EXIT
        mount --make-rshared /
        run true; mount -t tmpfs "$1" disk; touch disk/file; run 'ls disk'
        sleep 0.5; grep -lsq "$1" /proc/*/mountinfo && umount disk
        for try in $(seq 200); do grep -lsq "$1" /proc/*/mountinfo || { echo free; break; }; sleep 0.05; done
    """
    user = ["--map-root-user"] if os.getuid() else []
    argv = ["unshare", *user, "--mount", "bash", "-c", script, "bash", f"disk-{os.getpid()}"]
    with box.spawn(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as shell:
        assert shell.communicate()[0] == "file\nfree\n"


def test_a_job_that_stops_bubblewrap_hangs_neither_its_run_nor_the_next(box):
    assert run(box, "kill -STOP $PPID; exit 3", timeout=30).returncode == 3
    run(box, "(until [ -s pid ]; do sleep 0.02; done; kill -STOP $(<pid); : >stopped) &")
    box.write("pid", pid := prestarted(box))
    wait_for((box.project / "stopped").exists)
    assert run(box, "echo $$", timeout=30).stdout == pid + "\n"
