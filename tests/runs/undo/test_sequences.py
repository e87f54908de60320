"""Seeded random changes by several runs, partly at the same time, are undone to the identical tree.

The test stands where a warden does: it tells a real Recording of each change, and then really makes it.
SEEDS=3000 gives a longer trial.
"""

import ctypes
import os
import random
import shutil
import subprocess
import tempfile
from contextlib import suppress

import pytest

from deedbox.api.folders import Folders
from deedboxd.config.daemon_settings import UndoSettings
from deedboxd.host import kernel
from deedboxd.host.undo.looking import Place
from deedboxd.host.undo.recording import Recording
from deedboxd.host.undo.store import Header, Record
from deedboxd.log.store import Log
from deedboxd.policy.context import Context, Project
from deedboxd.runs.undo import restoring, undoing
from deedboxd.runs.undo.diffing import Diff
from deedboxd.runs.undo.records import LiveRun, Records
from trees import snapshot

pytestmark = pytest.mark.slow

SEEDS = int(os.environ.get("SEEDS", 30))
NAMES = ["a", "b", "c", "d e", os.fsdecode(b"\xff\n")]
RENAME_EXCHANGE = 2


class World:
    def __init__(self, root, state, seed, hard_links=True):
        print("\nseed", seed, end=": ")
        self.chance, self.project, self.hard_links = random.Random(seed), str(root / "project"), hard_links
        os.makedirs(self.project)
        self.folders = Folders({"DEEDBOX_HOME": str(state)})
        self.folders.create()
        self.context = Context(self.project, str(root / "home"), {})
        self.log = Log(self.folders.log)
        self.records = Records(self.folders.state, UndoSettings, self.log)
        self._runs = 0
        for _ in range(25):
            self.change(None)

    def begin(self, session="s"):
        self._runs += 1
        header = Header(run=f"{self._runs:012x}", session=session, project=self.project, command="test")
        orders = self.records.orders(header, ())
        live = LiveRun(orders, Project(self.project), lambda deeds: None, lambda: None)
        self.records.follow(live)
        return live, Recording(Record(orders.folder), orders.header, orders.room)

    def end(self, run):
        print("end", run[1].record.run[-1], end="; ")
        run[1].close()
        self.records.release(run[0], lambda: True)

    def run(self, changes):
        run = self.begin()
        for _ in range(changes):
            self.change(run)
        self.end(run)

    def undo(self, **wish):
        undone = undoing.undo(self.records, self.folders, self.context, undoing.Wish(**wish))
        print("undid", [past.run[-1] for past in undone.pasts], end="; ")
        assert not undone.lost
        return undone

    def has_changes(self):
        history = self.records.history(undoing.locate(self.records, self.context)[0])
        return any(past.summary.counts for past in history.standing())

    def change(self, run):
        chance, existing = self.chance, [*snapshot(self.project)]
        folders = [path for path in existing if os.path.isdir(path) and not os.path.islink(path)]
        old = chance.choice(existing[1:] or [self.project + "/a"])
        new = f"{chance.choice(folders)}/{chance.choice(NAMES)}"
        other = chance.choice([new, chance.choice(existing[1:] or [new])])
        text = b"".join(b"line %d\n" % chance.randrange(9) for _ in range(chance.choice([0, 1, 5, 30])))
        text += chance.choice(
            [b"", b"", b"no end", b"\0binary", b"\0" + b"large" * 60_000 * (chance.random() < 0.3)]
        )
        mode = chance.choice([0o755, 0o700, 0o750] if old in folders else [0o644, 0o755, 0o600, 0o444])
        names = [
            ctypes.c_int(kernel.AT_FDCWD),
            os.fsencode(old),
            ctypes.c_int(kernel.AT_FDCWD),
            os.fsencode(other),
        ]

        def write(path, flags):
            descriptor = os.open(
                path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK | flags, 0o644
            )
            with open(descriptor, "wb") as file:
                file.write(text)

        def not_on_link(action):
            if os.path.islink(old):
                raise OSError("it would follow the link")
            action()

        choices = [
            *[("create", new, "", lambda: write(new, os.O_TRUNC))] * 4,
            *[("create", new, "", lambda: os.mkdir(new))] * 2,
            *[("delete", old, "", lambda: (os.rmdir if old in folders else os.unlink)(old))] * 3,
            *[("rename", old, other, lambda: os.rename(old, other))] * 3,
            ("create", new, "", lambda: os.symlink(chance.choice(["a", "../b", "/"]), new)),
            ("write", old, "", lambda: write(old, os.O_TRUNC)),
            ("write", old, "", lambda: write(old, os.O_APPEND)),
            ("alter", old, "", lambda: not_on_link(lambda: os.chmod(old, mode))),
            ("alter", old, "", lambda: os.setxattr(old, "user.a", text[:9], follow_symlinks=False)),
            ("alter", old, "", lambda: os.removexattr(old, "user.a", follow_symlinks=False)),
            (
                "exchange",
                old,
                other,
                lambda: kernel.checked(kernel.libc.renameat2(*names, RENAME_EXCHANGE), old),
            ),
            *[("link", old, new, lambda: not_on_link(lambda: os.link(old, new)))] * self.hard_links,
        ]
        kind, path, destination, action = chance.choice(choices)
        if not run:
            with suppress(OSError):
                action()
            return
        run[1].before(0, kind, path, destination)
        try:
            action()
        except OSError:
            run[1].failed()
        else:
            run[1].made()
            print(
                run[1].record.run[-1],
                kind,
                *(ascii(p[len(self.project) :]) for p in (path, destination)),
                end="; ",
            )

    def work_in_parallel(self):
        """Returns the trees that there were whenever no run was live."""
        trees, live = [snapshot(self.project)], []
        for _ in range(50):
            roll = self.chance.random()
            if not live or (roll < 0.08 and len(live) < 3):
                live.append(self.begin())
            elif roll < 0.22:
                self.end(live.pop(self.chance.randrange(len(live))))
                trees += [] if live else [snapshot(self.project)]
            elif roll < 0.3:
                self.chance.choice(live)[0].follower.settle(may_be_open=True)
            else:
                self.change(self.chance.choice(live))
        for run in live:
            self.end(run)
        return [*trees, snapshot(self.project)]


@pytest.fixture
def worlds(tmp_path):
    """Each odd seed has its store on another file system, where two names of a file cannot be told apart."""
    elsewhere = tempfile.mkdtemp(dir="/dev/shm")
    assert os.stat(elsewhere).st_dev != os.stat(tmp_path).st_dev

    def each(count=SEEDS, hard_links=True):
        for seed in range(int(os.environ.get("FIRST_SEED", 0)), count):
            state = f"{elsewhere}/{seed}" if seed % 2 else tmp_path / f"{seed}/state"
            world = World(tmp_path / str(seed), state, seed, hard_links and not seed % 2)
            yield world
            for folder in (state, tmp_path / str(seed)):
                shutil.rmtree(folder)

    yield each
    shutil.rmtree(elsewhere)


def last_diff(world):
    history = world.records.history(undoing.locate(world.records, world.context)[0])
    files = undoing.policy_of([history.last()], world.context, world.folders)
    return Diff(history, [history.last()], files, everything=False, with_binary=True)


def test_repeated_undos_pass_through_every_earlier_tree(worlds):
    for world in worlds():
        trees = world.work_in_parallel()
        passed = [trees[-1]]
        while world.has_changes():
            world.undo()
            passed.append(snapshot(world.project))
        assert passed[-1] == trees[0]
        assert all(tree in passed for tree in trees)


def test_a_session_is_undone_at_once_and_that_can_be_undone_and_undone_again(worlds):
    for world in worlds():
        trees = world.work_in_parallel()
        undo = world.undo(session="s")
        assert snapshot(world.project) == trees[0]
        if undo.effects:
            world.undo(run=undo.run)
            assert snapshot(world.project) == trees[-1]
            world.undo()
            assert snapshot(world.project) == trees[0]


def test_a_forced_undo_keeps_whatever_it_displaces(worlds):
    for world in worlds(hard_links=False):
        world.run(25)
        for _ in range(6):
            world.change(None)
        edited = snapshot(world.project)
        undo = undoing.undo(world.records, world.folders, world.context, undoing.Wish(force=True))
        if snapshot(world.project) != edited:
            world.undo(run=undo.run)
        assert snapshot(world.project) == edited


def test_a_write_that_ends_just_as_its_file_is_removed_is_kept(tmp_path, monkeypatch):
    world = World(tmp_path, tmp_path / "state", 0)
    path, may_be_written = tmp_path / "project/late", Place.may_be_written
    writer, run = path.open("w"), world.begin()

    def after_the_writer(place):
        with writer:
            writer.write("last words\n")
        return may_be_written(place)

    with monkeypatch.context() as patch:
        patch.setattr(Place, "may_be_written", after_the_writer)
        run[1].before(0, "delete", str(path))
    path.unlink()
    run[1].made()
    world.end(run)
    assert b"-last words\n" in b"".join(last_diff(world).patches())
    world.undo()
    assert path.read_text() == "last words\n"


def test_an_undo_that_is_killed_at_any_step_is_finished_by_the_next(worlds):
    for world in worlds():
        before = snapshot(world.project)
        world.run(25)
        for _ in range(2):
            undo_until_killed(world, world.chance.randrange(40))
        if world.has_changes():
            world.undo()
        assert snapshot(world.project) == before


def undo_until_killed(world, steps):
    """A child dies just after a line is written, or just after its change is made."""
    with world.records.turn:
        child = os.fork()
    if child:
        assert os.waitpid(child, 0)[1] == 0
        return
    left = iter(range(steps))

    def dying(method):
        def call(*args):
            method(*args)
            if next(left, None) is None:
                os._exit(0)

        return call

    restoring.Recording.before, restoring.Recording.made = dying(Recording.before), dying(Recording.made)
    try:
        if world.has_changes():
            world.undo()
        os._exit(0)
    finally:
        os._exit(1)


def test_the_diff_turns_a_copy_of_the_old_tree_into_the_new_one(worlds):
    def as_git_sees(top):
        files = ((path, state) for path, state in snapshot(top).items() if state[1] is not None)
        return {path.removeprefix(top): (state[0] & 0o170100, state[1]) for path, state in files}

    for world in worlds(hard_links=False):
        copy = world.project + "-copy"
        shutil.copytree(world.project, copy, symlinks=True)
        # A patch knows no folders, and git does not put a file in place of one with empty ones in it.
        subprocess.run(["find", copy, "-mindepth", "1", "-type", "d", "-empty", "-delete"], check=True)
        world.run(12)
        while not world.has_changes():
            world.run(12)
        after = as_git_sees(world.project)
        diff = last_diff(world)
        patch = b"".join(diff.patches())
        done = subprocess.run(["git", "apply", "--allow-empty"], input=patch, cwd=copy, capture_output=True)
        assert done.returncode == 0, done.stderr
        assert (as_git_sees(copy), diff.notes()) == (after, [])
