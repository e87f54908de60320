"""How a throwaway view differs from the files that it covers."""

import filecmp
import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from deedboxd.protocol import Difference


class Layer(NamedTuple):
    path: str
    original: str
    # An overlay's upper layer, which holds every name that may have changed. None for a copy.
    upper: str | None


def changes_in(layer: Layer, skipped: str) -> Iterator[Difference]:
    waiting = [("", True)]
    while waiting:
        name, had_parent = waiting.pop()
        old_path, path = layer.original + name, layer.path + name
        if path == skipped:
            continue
        old, new = _status(old_path, not name) if had_parent else None, _status(path, False)
        was_folder, is_folder = (bool(each and stat.S_ISDIR(each.st_mode)) for each in (old, new))
        if old and (not new or was_folder != is_folder):
            if stat.S_IFMT(old.st_mode) in (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK):
                yield Difference(path + "/" * was_folder, "removed")
            old = None
        if new and is_folder:
            names = _names(path)
            if not old and not names:
                yield Difference(path + "/", "added")
            elif old:
                if old.st_mode != new.st_mode:
                    yield Difference(path + "/", "changed")
                names = (_names(layer.upper + name) if layer.upper else names) | (_names(old_path) - names)
            waiting += ((f"{name}/{each}", bool(old)) for each in names)
        elif new and not old:
            yield Difference(path, "added")
        elif new and old and not _same(old_path, old, path, new):
            yield Difference(path, "changed")


def _status(path: str, follow: bool) -> os.stat_result | None:
    try:
        return os.stat(path, follow_symlinks=follow)
    except OSError:
        return None


def _names(folder: str) -> set[str]:
    try:
        return set(os.listdir(folder))
    except OSError:
        return set()


def _same(old_path: str, old: os.stat_result, path: str, new: os.stat_result) -> bool:
    """A new time alone is no change."""
    if old.st_mode != new.st_mode:
        return False
    try:
        if stat.S_ISLNK(new.st_mode):
            return os.readlink(old_path) == os.readlink(path)
        return not stat.S_ISREG(new.st_mode) or filecmp.cmp(old_path, path, shallow=False)
    except OSError:
        return False
