"""`deedbox undo` and `deedbox diff`, after real runs."""

import json
import os
import pty
import re
import subprocess

import pytest

from box import BIN, wait_for
from deedbox import Client, DeedboxError
from runs.undo.steps import FIRST_COMMIT, read, refusal, run, runs, undo
from trees import snapshot

SECRET = "ghp_" + "Zz09" * 9


@pytest.fixture
def box(box):
    box.host(FIRST_COMMIT)
    return box


def test_ordinary_accidents_are_undone_to_the_identical_tree(box):
    box.host(
        "echo unsaved >>a; echo mine >notes; ln notes twin; ln -s a link; mkfifo pipe; truncate -s 9M holes"
    )
    os.setxattr(box.project / "notes", "user.colour", b"red")
    before = snapshot(box.project)
    for text in (
        "rm -rf ./* .git; true",
        "git reset -q --hard; git clean -qfdx",
        "git stash -uq; git checkout -qb other; git commit -qm empty --allow-empty; git gc -q",
        "echo >twin; sed -i s/one/two/ a; mv src lib; echo new >lib/f; mkdir -p x/y; chmod 555 x",
        "echo >>holes",
        "python3 -c \"import os; os.removexattr('notes', 'user.colour'); os.fchmod(os.open('a', 0), 0)\"",
        "chmod 0 src/f src; ln a b; echo more >>b; rm b",
    ):
        run(box, text)
        assert snapshot(box.project) != before
        undo(box)
        assert snapshot(box.project) == before, text
    box.host("git fsck")
    assert (box.project / "notes").stat().st_nlink == 2
    assert (box.project / "holes").stat().st_blocks < 100
    assert "no run has changes" in refusal(box)


def test_a_later_edit_stops_an_undo_and_force_keeps_it(box):
    run(box, "echo two >a; mkdir made; rm src/f")
    box.host("echo mine >a; echo also >made/new; echo again >src/f")
    edited = snapshot(box.project)
    assert re.findall(r"^deedbox: +(\S+)$|^  (\S+)$", refusal(box), re.M) == [
        ("", name) for name in ("a", "made/new", "src/f")
    ]
    assert "Would set aside later changes to a, made/new, src/f" in undo(box, "--force", "--dry-run")
    assert snapshot(box.project) == edited
    said = undo(box, "--force")
    assert box.host("git --no-optional-locks status -s") == ""
    undo(box, "--run", re.search(r"To take this back: deedbox undo --run (\w+)", said)[1])
    assert snapshot(box.project) == edited


def test_git_status_neither_counts_as_a_change_nor_blocks_an_undo(box):
    run(box, "echo two >a; git add a")
    index = box.project / ".git/index"
    for status in (lambda: run(box, "git status"), lambda: box.host("git status")):
        box.host("touch -d @$RANDOM src/f")
        stale = index.read_bytes()
        status()
        assert index.read_bytes() != stale
    assert len(runs(box)) == 1
    undo(box)
    assert box.host("git status -s") == ""

    run(box, "echo two >a; git add a")
    box.host("echo new >b; git add b")
    assert ".git/index" in refusal(box)
    # A run that only refreshed the index leaves alone what was staged since.
    box.host("touch -d @1 src/f")
    run(box, "git status; touch c")
    box.host("git rm -q --cached b")
    undo(box)
    assert box.host("git status -s") == "M  a\n?? b\n"


def test_a_build_notices_that_its_source_was_undone(box):
    box.write("Makefile", "copy: a\n\tcp a copy\n")
    run(box, "sed -i s/one/two/ a")
    box.host("make; sleep 0.02")
    undo(box)
    box.host("make")
    assert read(box, "copy") == "one\n"


def test_a_session_is_undone_whole_and_an_edit_between_its_runs_is_noticed(box):
    before = snapshot(box.project)
    run(box, "echo two >a; mv src lib", "--session", "s")
    run(box, "echo three >a; rm lib/f", "--session", "s")
    assert "-one\n+three\n" in box.cli("diff", "--session", "s").stdout
    assert "+two\n" in box.cli("diff", "--run", runs(box)[0][:6]).stdout
    box.cli("daemon", "stop")
    undo(box, "--session")
    assert snapshot(box.project) == before

    run(box, "echo two >a", "--session", "t")
    box.write("a", "by hand\n")
    run(box, "echo three >a", "--session", "t")
    assert "  a\n" in refusal(box, "--session", "t")
    undo(box)
    assert read(box, "a") == "by hand\n"


def test_a_background_job_is_followed_and_ended_by_its_undo(box):
    job = "exec 3>>src/f; until [ -e go ]; do sleep 0.02; done; rm a; while :; do echo >&3; sleep 0.02; done"
    run(box, f"echo two >b; ({job}) >/dev/null 2>&1 &", "--session", "s")
    box.write("b", "mine\n")
    box.write("go", "")
    wait_for(lambda: read(box, "src/f") != "old\n")
    assert "since:\n  b\nUndo" in box.cli("undo").stderr
    assert "bash" in box.cli("session", "list").stdout
    (box.project / "b").unlink()
    assert "Ended what was still running" in undo(box)
    assert "bash" not in box.cli("session", "list").stdout
    assert box.host("git status -s") == "?? go\n"


def test_a_file_that_is_still_being_written_is_copied_and_one_that_timed_out_is_undone(box):
    with open(box.project / "a", "a", buffering=1) as writer:
        assert box.run("rm a; sleep 60", "--timeout", "3").returncode == 124
        writer.write("after its removal\n")
    undo(box)
    assert read(box, "a") == "one\n"


def test_a_removed_file_cannot_be_spoilt_through_a_descriptor(box):
    box.run("exec 3<a; rm a; echo spoilt >/proc/self/fd/3; ln -L /proc/self/fd/3 b && echo spoilt >b")
    undo(box)
    assert box.host("git status -s") == ""


def test_a_move_or_a_link_to_the_sessions_tmp_ends_as_across_any_two_disks(box):
    text = "mkdir /tmp/d; mv a /tmp/d/a; ln /tmp/d/a b; ln src/f /tmp/d/f; mv /tmp/d/a c"
    assert run(box, text).count("Invalid cross-device link") == 2
    assert read(box, "c") == "one\n"
    undo(box)
    assert box.host("git status -s") == ""


def test_granted_folders_and_files_are_undone_and_nothing_beside_them_is_written(box):
    single, other = box.write(box.root / "out/single", "one"), box.write(box.root / "granted/x", "one")
    box.profile(f'files.write = ["{single}", "{other.parent}"]')
    untouched = single.parent.stat().st_mtime_ns
    run(box, f"echo two >{single}; rm {other}")
    assert "--- a/../out/single" in box.cli("diff").stdout
    undo(box)
    assert (single.read_text(), other.read_text()) == ("one", "one")
    assert single.parent.stat().st_mtime_ns == untouched


def test_an_undo_follows_no_link_and_plants_nothing(box):
    outside = box.write(box.home / "elsewhere/f", "outside")
    run(box, "echo new >src/f")
    run(box, f"rm -r src; ln -s {outside.parent} src")
    undo(box, "--run", runs(box)[0], "--force")
    assert (outside.read_text(), read(box, "src/f")) == ("outside", "old\n")

    box.host("mkdir .claude; echo notes >.claude/notes")
    run(box, "mv .claude plain")
    moved = runs(box)[-1]
    run(box, "mkdir plain/hooks; echo planted >plain/hooks/start")
    assert ".claude/hooks" in refusal(box, "--run", moved, "--force")
    undo(box)
    undo(box, "--run", moved)
    assert os.listdir(box.project / ".claude") == ["notes"]


def test_an_undo_reveals_nothing_hidden_and_displaces_nothing_guarded(box):
    run(box, "mv src lib")
    box.profile('files.hide = ["./lib/key"]')
    box.write("lib/key", "secret")
    assert "where runs can read it" in refusal(box, "--force")
    run(box, "mkdir made")
    box.write("made/.envrc", "mine")
    assert "no run may change it" in refusal(box, "--force")


def test_a_masked_file_is_neither_lost_nor_shown_nor_unmasked(box):
    secret = box.write("deep/.env", f"TOKEN={SECRET}\n")
    before = snapshot(box.project)
    box.run("rm a; cp deep/.env copy; mv deep/.env moved; mv deep other; git clean -qfdx deep other")
    assert SECRET not in box.cli("diff").stdout
    undo(box)
    assert snapshot(box.project) == before

    run(box, "mv a .env")
    box.write(".env", secret.read_text())
    assert "where runs can read it" in refusal(box, "--force")


def test_one_line_follows_destroyed_work_and_none_follows_ordinary_work(box):
    box.host("seq 20 >long; git add long; git commit -qm long; echo 21 >>long; mkdir build; echo x >build/x")
    for text in (
        "rm src/f",
        "sed -i s/7/seven/ long",
        "echo 22 >>long",
        "rm -r build",
        "date >out",
        "seq 2 >out",
    ):
        assert run(box, text) == "", text
    box.write("Makefile", "listing:\n\tls >listing\n")
    box.write("dense.json", '{"a": 1, "b": [2, 3]}')
    run(box, "make; echo x >scratch.py; git clone -q . copy; mkdir draft; echo words >draft/text")
    assert run(box, "rm -rf list* scratch.py copy; python3 -m json.tool dense.json >x; mv x dense.json") == ""
    assert "such as draft/text. " in run(box, "rm -r draft")
    box.write("notes", "mine\n")
    for text, name in (("git checkout -q long", "long"), ("echo >notes", "notes"), ("rm .git/HEAD", ".git")):
        (line,) = run(box, text).splitlines()
        assert f"such as {name}. " in line
        assert line.endswith(f"deedbox undo --run {runs(box)[-1]}")


def test_a_diff_is_a_patch_that_leaves_out_secrets(box):
    box.host(f"echo KEY={SECRET} >key; printf 'a\\0b' >image; cp -a . ../copy")
    run(
        box,
        f"echo two >a; echo \\$'\\e[2J' >'new one'; mv src lib; echo >>image; rm key; echo T={SECRET} >.env",
    )
    box.write(".deedbox.toml", 'files.hide = ["./key"]')
    result = box.cli("diff")
    assert SECRET not in result.stdout
    assert re.findall(r"(\S+) is left out: it is hidden or masked", result.stderr) == ["key", ".env"]
    box.host("git apply", cwd=box.root / "copy", input=result.stdout)
    box.host("diff -r -x .git -x key -x .env -x .deedbox.toml . ../copy")

    box.write("a", "by hand\n")
    result = box.cli("diff")
    assert "by hand" not in result.stdout
    assert "a is left out" in result.stderr


def test_a_diff_on_a_terminal_is_coloured_and_inert(box):
    run(box, r"printf 'two\033[2J\n' >a")
    ours, theirs = pty.openpty()
    assert box.spawn([BIN / "deedbox", "diff"], stdout=theirs).wait() == 0
    assert b"\x1b[32m+two\\x1b[2J\x1b[0m" in os.read(ours, 4096)


def test_the_report_shows_each_runs_changes(box):
    run(box, f"echo two >a; mv src lib; touch {SECRET} gone; rm gone")
    run(box, "ls")
    first, second = json.loads(box.cli("report", "--json").stdout)["runs"]
    assert first["changes"]["paths"] == [["changed", "a"], ["added", "[masked]"], ["moved", "src -> lib"]]
    assert second["changes"] is None
    assert "Changes: 1 added, 1 changed, 1 moved\n    changed a\n" in box.cli("report").stdout


def test_the_sdk_lists_shows_and_undoes(box, monkeypatch):
    for name, value in box.env.items():
        monkeypatch.setenv(name, value)
    with Client() as client:
        result = client.run("echo two >a", cwd=box.project, env=box.env)
        place = {"cwd": box.project / "src", "env": box.env}
        (changed,) = client.changes(**place)
        assert (changed.run, dict(changed.counts)) == (result.run, {"changed": 1})
        assert b"-one\n+two\n" in client.diff(**place)
        assert [path.path for path in client.undo(result.run, **place).paths] == [b"a"]
        assert b"-one\n+two\n" in client.diff(result.run, **place)
        with pytest.raises(DeedboxError, match="undone already"):
            client.undo(result.run, **place)
    assert read(box, "a") == "one\n"


def test_what_is_too_large_is_refused_or_asked_about_unless_it_can_be_made_again(box):
    box.write(box.root / "deedbox/daemon.toml", "undo.max_megabytes = 2")
    (box.root / "deedbox").chmod(0o700)
    for name in ("data", "node_modules/x/big"):
        box.write(name, bytes(3 << 20))
    result = box.run("rm data; echo >data")
    assert result.returncode == 1
    assert "undo.max_megabytes" in result.stderr
    assert (box.project / "data").stat().st_size == 3 << 20

    run(box, "head -c 3M /dev/zero >download")
    said = run(box, "rm -r download node_modules a")
    assert "cannot bring back 1 file" in said
    result = box.cli("undo")
    assert (result.returncode, read(box, "a")) == (1, "one\n")
    assert "2 files" in result.stderr
    assert not (box.project / "node_modules").exists()

    with box.spawn([BIN / "deedbox", "approve"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as person:
        person.stdin.write(b"y\n")
        person.stdin.flush()
        wait_for(lambda: box.run("rm data").returncode == 0)
        person.kill()
