import socket

import pytest

from box import BIN
from tools.compare.trees import snapshot

WORK = """set -e
echo new > new.txt; echo more >> a.txt; rm gone.txt; touch same.txt; mkdir empty
python3 -c 'import os; os.rename("src", "lib")'
git mv docs manual; git add -A; git commit -qm second; git remote add origin ../elsewhere
git remote; git log --format=%s; git status --short; cat lib/deep/b.txt
"""


@pytest.fixture
def repository(box):
    for name in ("a.txt", "gone.txt", "same.txt", "src/deep/b.txt", "docs/c.txt"):
        box.write(name, name + "\n")
    box.host("git init -q; git add -A; git commit -qm first")
    return box


def notices(result):
    return [line.removeprefix("deedbox: ") for line in result.stderr.splitlines()]


def check_work(result):
    assert (result.returncode, result.stdout) == (0, "origin\nsecond\nfirst\nsrc/deep/b.txt\n"), result.stderr
    assert notices(result)[:-2] == [
        "changed a.txt",
        "removed docs/",
        "added empty/",
        "removed gone.txt",
        "added lib/deep/b.txt",
        "added manual/c.txt",
        "added new.txt",
        "removed src/",
    ]
    assert notices(result)[-2].startswith("changed .git/ (")


def test_a_dry_run_lists_its_changes_and_makes_none(repository):
    before = snapshot(repository.project, repository.home)
    for _ in range(2):
        check_work(repository.run(WORK, "--dry-run"))
    assert "overlay" in repository.run("stat -fc %T .", "--dry-run").stdout
    assert snapshot(repository.project, repository.home) == before
    assert repository.run(WORK).returncode == 0
    assert (repository.project / "lib").exists()


def test_a_project_with_a_mount_in_it_is_copied(repository):
    (repository.project / "disk").mkdir()
    before = snapshot(repository.project)
    script = f"""mount -t tmpfs none disk; trap '{BIN}/deedbox daemon stop >/dev/null 2>&1' EXIT
        {BIN}/deedbox run --dry-run -c 'stat -fc %T .; touch disk/x' 2>&1 | head -2 > ../first
        ls disk; {BIN}/deedbox run --dry-run -c "$1" """
    result = repository.call(["unshare", "-cm", "--keep-caps", "bash", "-ec", script, "-", WORK])
    check_work(result)
    assert (repository.root / "first").read_text() == "tmpfs\ndeedbox: added disk/x\n"
    assert snapshot(repository.project) == before


def test_a_linked_worktree_leaves_the_main_checkout_alone(repository):
    repository.host("git worktree add -q ../linked")
    before = snapshot(repository.project)
    result = repository.run("git commit -qm x --allow-empty", "--dry-run", cwd=repository.root / "linked")
    assert result.returncode == 0, result.stderr
    assert f"changed {repository.project}/.git/" in result.stderr
    assert snapshot(repository.project) == before


def test_grants_and_caches_are_thrown_away_too(box):
    box.write(box.root / "shared/old", "old")
    box.write(box.root / "one.txt", "old")
    box.profile('[files]\nwrite = ["../shared", "../one.txt", "~/later"]\n')
    text = "set -e; echo x | tee ../shared/old ../one.txt\n"
    text += "mkdir -p ~/later ~/.cache/t; touch ~/{later,.cache/t}/f"
    watched = (box.home, box.root / "shared", box.root / "one.txt")
    before = snapshot(*watched)
    result = box.run(text, "--dry-run")
    assert result.returncode == 0, result.stderr
    assert notices(result)[:-1] == [
        f"added {box.home}/later/f",
        f"changed {box.root}/one.txt",
        f"changed {box.root}/shared/old",
    ]
    assert snapshot(*watched) == before
    assert box.run("test -e ~/.cache/t").returncode == 1
    assert box.run(text).returncode == 0
    assert box.run("rm ~/.cache/t/f", "--dry-run").returncode == 0
    assert box.run("test -e ~/.cache/t/f").returncode == 0


def test_a_granted_socket_is_out_of_reach(box):
    text = "python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"../s\")'"
    box.profile('[network]\nsockets = ["../s"]\n')
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(box.root / "s"))
        server.listen()
        assert box.run(text).returncode == 0
        assert box.run(text, "--dry-run").returncode == 1


def test_nobody_is_asked(box):
    box.profile(f'[commands]\nask = ["id"]\n[approvals]\nnotify = "touch {box.root}/asked; false"\n')
    result = box.run("id; true", "--dry-run")
    assert "a real run would wait for a person" in result.stderr
    assert not (box.root / "asked").exists()
    box.run("id; true")
    assert (box.root / "asked").exists()


def test_a_dry_run_cannot_join_a_session(box):
    result = box.run("touch x", "--dry-run", "--session", "s")
    assert result.returncode == 125
    assert "drop --session" in result.stderr
    assert not (box.project / "x").exists()
