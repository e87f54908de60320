"""A failed run hears of what it missed, and of the command that gets it."""

import tempfile

import pytest


def lift(box, result):
    assert result.returncode != 0
    assert result.stderr.count("deedbox:") == 1, result.stderr
    box.host(result.stderr[result.stderr.index("deedbox allow") :])


def test_a_file_in_the_hosts_tmp(box):
    with tempfile.NamedTemporaryFile("w", dir="/tmp") as note:
        print("mine", file=note, flush=True)
        box.write("script.py", f"print(open('{note.name}').read(), end='')")
        assert box.run("python3 script.py 2>/dev/null; true").stderr == ""
        assert "deedbox:" not in box.run(f"cat {note.name}-not").stderr
        lift(box, box.run("python3 script.py"))
        assert box.run("python3 script.py").stdout == "mine\n"


@pytest.mark.parametrize("text", ["cd ~/data", "ls $HOME/data", "~/data/tool", "test -e ~/.cache/thing/a"])
def test_what_is_not_opened(box, text):
    box.write(box.home / "data/tool", "#!/bin/sh\n", 0o755)
    box.write(box.home / ".cache/thing/a", "")
    lift(box, box.run(text))
    assert box.run(text).returncode == 0


def test_a_grant_that_does_not_exist_yet_can_be_made_in_home(box):
    (box.home / "a/b").mkdir(parents=True)
    box.profile('files.write = ["~/a/b/out", "~/c/d", "~/file"]')
    result = box.run("set -e; mkdir ~/a/b/out; mkdir -p ~/c/d; echo x | tee ~/a/b/out/1 ~/c/d/2 ~/file")
    assert (result.returncode, result.stderr) == (0, "")
    assert box.host("cat ~/a/b/out/1 ~/c/d/2 ~/file") == "x\n" * 3
    assert box.run("touch ~/other").returncode == 1


def test_no_grant_names_a_temporary_file(box):
    (out := box.root / "out").mkdir()
    box.run(f"mktemp -d -p {out}; mkdir {out}/_tmp_3_13f8b81f; touch {out}/a.91x0Qz.tmp")
    assert {deed["grant"].rstrip('"]').split("/")[-1] for deed in box.log("--last", "--denied")} == {"out"}
