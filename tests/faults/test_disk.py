"""A full disk, on a small tmpfs: the error names it, nothing runs unlogged, and nothing stored is lost."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from box import BIN, Box, wait_for


class SmallDisk(Box):
    """A box whose Deedbox folder lies on a tmpfs, which only its own commands see."""

    def __init__(self, root):
        super().__init__(root)
        (disk := root / "disk").mkdir()
        self.env["DEEDBOX_HOME"] = str(disk / "deedbox")
        rootless = ["--map-current-user", "--keep-caps"] if os.getuid() else []
        script = 'mount -t tmpfs -o size=3m,mode=700 none "$0" && echo && exec cat'
        self._holder = subprocess.Popen(
            ["unshare", *rootless, "--mount", "sh", "-c", script, disk],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline()
        self.disk = Path(f"/proc/{self._holder.pid}/root{disk}")

    def _entering(self, argv, cwd):
        user = ["--user", "--preserve-credentials"] if os.getuid() else []
        return ["nsenter", f"-t{self._holder.pid}", *user, "--mount", "env", "-C", cwd or self.project, *argv]

    def call(self, argv, *, cwd=None, **options):
        return super().call(self._entering(argv, cwd), **options)

    def spawn(self, argv, *, cwd=None, **options):
        return super().spawn(self._entering(argv, cwd), **options)

    def fill(self):
        with open(self.disk / "filler", "ab", buffering=0) as filler, suppress(OSError):
            while True:
                filler.write(bytes(4096))

    def free(self):
        (self.disk / "filler").unlink()

    def close(self):
        self.cli("daemon", "stop")
        self._holder.communicate()


@pytest.fixture
def box(tmp_path):
    box = SmallDisk(tmp_path)
    yield box
    box.close()


def assert_names_the_disk(result):
    assert result.returncode == 125
    assert "disk is full" in result.stderr or "No space left on device" in result.stderr, result.stderr
    assert "Traceback" not in result.stderr


def written(box):
    return {Path(deed["target"]).name for deed in box.log() if deed["kind"] == "write"}


def run_until_refused(box):
    """The log's file has room for a few more runs. Returns the refusal."""
    for number in range(100):
        if (result := box.run(f"touch more-{number}")).returncode:
            return result
    raise AssertionError("no run was refused")


@pytest.mark.parametrize("restarts", [False, True])
def test_runs_are_refused_while_the_log_can_still_be_read(box, restarts):
    assert box.run("touch before").returncode == 0
    stored = box.log()
    if restarts:
        box.cli("daemon", "stop")
    box.fill()
    assert_names_the_disk(run_until_refused(box))
    assert box.log()[: len(stored)] == stored
    box.free()
    assert box.run("touch after").returncode == 0
    assert written(box) >= {"before", "after", *os.listdir(box.project)}
    assert box.cli("log", "--verify").returncode == 0


def test_a_first_start_on_a_full_disk_says_so(box):
    box.fill()
    assert_names_the_disk(box.run("touch ran"))
    assert not os.listdir(box.project)
    box.free()
    assert box.run("touch ran").returncode == 0


WRITES_FOR_EVER = """: >first; echo; until [ -e go ]; do :; done
for ((i = 0; ; i++)); do : >file-$i; sleep 0.01; done"""


def test_a_run_in_flight_is_ended_and_its_last_deeds_are_stored_once_there_is_room(box):
    argv = [BIN / "deedbox", "run", "-c", WRITES_FOR_EVER]
    with box.spawn(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        run.stdout.readline()
        box.fill()
        box.write("go", "")
        errors = run.communicate(timeout=60)[1]
    assert_names_the_disk(subprocess.CompletedProcess(argv, run.returncode, "", errors))
    box.free()
    assert written(box) >= set(os.listdir(box.project)) - {"go"} > set()
    assert {deed["status"] for deed in box.log()} == {125}
    assert box.cli("log", "--verify").returncode == 0


def test_a_background_job_is_ended_too(box):
    assert box.run(f"({WRITES_FOR_EVER}) >/dev/null 2>&1 &", "--session", "s").returncode == 0
    assert "bash" in box.cli("session", "list").stdout
    wait_for((box.project / "first").exists)
    box.fill()
    box.write("go", "")
    wait_for(lambda: "bash" not in box.cli("session", "list").stdout)
    box.free()
    box.cli("daemon", "stop")
    assert written(box) >= set(os.listdir(box.project)) - {"go"} > set()


def test_what_cannot_be_copied_to_a_full_store_is_not_destroyed(box):
    data = box.write("data", content := os.urandom(4 << 20))
    box.write("small", "one")
    result = box.run("rm data; echo >data; rm small")
    assert "the disk is too full for a copy" in result.stderr
    assert data.read_bytes() == content
    assert box.cli("undo").returncode == 0
    assert sorted(os.listdir(box.project)) == ["data", "small"]


def test_trust_that_cannot_be_recorded_leaves_the_earlier_records(box):
    box.profile('network.allow = ["a.test"]\n')
    other = box.write(box.root / "other/.deedbox.toml", 'network.allow = ["b.test"]\n').parent
    box.fill()
    assert_names_the_disk(box.cli("trust", cwd=other))
    box.free()
    assert box.run("true").returncode == 0
    assert "not trusted" in box.run("true", cwd=other).stderr


def test_a_profile_that_cannot_be_rewritten_stays_as_it_was(box):
    profile = box.write(box.disk / "project/.deedbox.toml", before := '# mine\nfiles.hide = ["a"]\n')
    source = box.write(box.home / "srt.json", '{"filesystem": {"denyRead": ["b"]}}')
    box.cli("daemon", "start")
    box.fill()
    assert_names_the_disk(box.cli("profile", "import", source, "--write", cwd=box.root / "disk/project"))
    assert (profile.read_text(), os.listdir(profile.parent)) == (before, [".deedbox.toml"])
