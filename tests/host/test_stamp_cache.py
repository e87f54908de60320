"""A kept value goes as soon as a file that was absent appears, also when its folder has long been still."""

import time

import pytest

from box import wait_for
from deedboxd.host import disk
from deedboxd.host.stamp_cache import LONGEST_TICK_NS, StampCache
from deedboxd.host.stat_cache import StatCache

WATCHED = ("top/rules", "top/a/b/rules", "link/rules", "top/file/rules")
CHANGES = {
    "a new file": lambda root: (root / "top/rules").touch(),
    "a file in new folders": lambda root: make(root / "top/a/b/rules"),
    "a link that leads elsewhere": lambda root: relink(root / "link", "other"),
    "a folder in a file's place": lambda root: ((root / "top/file").unlink(), make(root / "top/file/rules")),
    "another folder in its place": lambda root: (
        (root / "top").rename(root / "old"),
        relink(root / "top", "other"),
    ),
}


def make(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()


def relink(path, target):
    path.unlink(missing_ok=True)
    path.symlink_to(target)


@pytest.fixture(scope="module")
def still(tmp_path_factory):
    """A tree for each test. They age together, so that the wait comes once."""
    roots = {name: tmp_path_factory.mktemp("tree") for name in (*CHANGES, "folders first", "linked")}
    for root in roots.values():
        for name in ("top/file", "first/unrelated", "other/rules"):
            make(root / name)
        relink(root / "link", "first")
    made = time.time_ns()
    wait_for(lambda: time.time_ns() > made + LONGEST_TICK_NS)
    return roots


class Watcher:
    def __init__(self, root):
        self.root, self.cache, self.computed = root, StampCache(), 0

    def present(self):
        return self.cache.get("key", self.compute)

    def compute(self, stamps):
        self.computed += 1
        stamps.update((path, disk.stamp(path)) for path in (f"{self.root}/{name}" for name in WATCHED))
        return any(stamps.values())


@pytest.mark.parametrize("change", CHANGES)
def test_an_absent_file_is_noticed_when_it_appears(still, change):
    watcher = Watcher(still[change])
    assert [watcher.present() for _ in range(3)] == [False] * 3 and watcher.computed == 1
    CHANGES[change](still[change])
    assert watcher.present()


def test_a_file_is_noticed_that_comes_after_its_folders(still):
    root = still["folders first"]
    watcher = Watcher(root)
    for folder in ("top", "top/a", "top/a/b"):
        (root / folder).mkdir(exist_ok=True)
        assert [watcher.present() for _ in range(3)] == [False] * 3
    make(root / "top/a/b/rules")
    assert watcher.present()


def test_a_path_under_a_link_is_not_known_absent(still):
    root = still["linked"]
    paths = frozenset([f"{root}/first/absent", f"{root}/link/absent"])
    for _ in range(3):
        (before := StatCache()).find_absent(paths)
    assert before.absent == {f"{root}/first/absent"}
    (root / "first").rename(root / "moved")
    relink(root / "first", "moved")
    (after := StatCache()).find_absent(paths)
    assert after.absent == set() and after.real(f"{root}/first/absent") == f"{root}/moved/absent"
