"""/var/tmp outlasts a session, and belongs to one project."""

import os

from box import paths_under
from deedbox import Sandbox

NOTE = "/var/tmp/note-" + os.urandom(4).hex()


def test_it_lasts_for_the_project_until_it_is_cleared(box):
    assert box.run(f"echo kept > {NOTE}; stat -c %a /var/tmp").stdout == "1777\n"
    box.cli("daemon", "stop")
    assert box.run(f"cat {NOTE}", "-p", "strict").stdout == "kept\n" and not os.path.exists(NOTE)
    other = box.write(box.root / "other/file", "").parent
    assert box.run(f"test -e {NOTE}", cwd=other).returncode == 1
    assert box.run(f"cat {NOTE}; echo dropped > {NOTE}", "--dry-run").stdout == "kept\n"
    assert box.run(f"cat {NOTE}").stdout == "kept\n"
    assert "5 bytes  /var/tmp" in box.cli("cache").stdout
    box.close()
    assert box.cli("cache", "clear").stdout == "Freed 5 bytes.\n"
    assert box.run(f"test ! -e {NOTE} && touch {NOTE}").returncode == 0
    assert box.run(f"test -e {NOTE}").returncode == 0


def test_a_sandbox_has_its_own(box, monkeypatch):
    box.run(f"touch {NOTE}")
    for name, value in box.env.items():
        monkeypatch.setenv(name, value)
    with Sandbox(box.project) as sandbox:
        assert sandbox.run(f"test ! -e {NOTE} && echo x > {NOTE}-2").status == 0
    assert os.path.basename(NOTE) + "-2" not in [path.name for path in paths_under(box.root)]


def test_another_sessions_lock_there_holds_while_its_owner_lives(box):
    box.run("sleep 300 &>/dev/null & echo $! > /var/tmp/db.pid", "--session", "one")
    assert "whose owner is alive" in box.run("rm /var/tmp/db.pid").stderr
    box.cli("session", "end", "one")
    assert box.run("rm /var/tmp/db.pid").returncode == 0


def test_a_ci_job_neither_sees_the_projects_nor_leaves_its_own(box):
    box.run(f"touch {NOTE}")
    assert box.cli("ci", "-c", f"test ! -e {NOTE} && touch {NOTE}-2").returncode == 0
    assert os.path.basename(NOTE) + "-2" not in [path.name for path in paths_under(box.root)]
