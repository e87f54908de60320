"""Follows paths on the host, but never through a place that a run can have written.

What is shown of home is found by following the PATH, symlinks and settings. A link or a file that a run or a
clone made could lead that search to anything, so such a path leads nowhere here.
"""

import os
import stat
from collections.abc import Callable, Iterable

from deedboxd.host import disk
from deedboxd.host.opened_folders import OpenedFolders
from deedboxd.host.stamp_cache import Stamps
from deedboxd.policy.patterns import within

_MAX_LINKS = 40


class OwnPaths:
    def __init__(self, is_writable: Callable[[str], bool], opened: OpenedFolders, stamps: Stamps) -> None:
        """`is_writable` is about this project's runs. All that an answer depends on is added to `stamps`."""
        self.is_writable, self.opened, self.stamps = is_writable, opened, stamps
        # The symlinks that were followed, each with where it ends.
        self.links: dict[str, str] = {}
        # What this search has found to exist, to be no link, and to be out of runs' reach.
        self._plain: set[str] = set()

    def resolve(self, path: str, stamped: bool = True) -> str | None:
        """The real path. None if it is absent, or if it or a link on the way is within runs' reach."""
        if not os.path.isabs(path) or "\0" in path:
            return None
        waiting, current = path.split("/")[::-1], ""
        links: list[str] = []
        while waiting:
            name = waiting.pop()
            if name in ("", ".", ".."):
                current = current.rpartition("/")[0] if name == ".." else current
                continue
            step = f"{current}/{name}"
            if step in self._plain:
                current = step
                continue
            if self.is_writable(step):
                current = step
                break
            try:
                is_link = stat.S_ISLNK(os.lstat(step).st_mode)
                target = os.readlink(step) if is_link else ""
            except OSError:
                self.watch(step)
                return None
            if not is_link:
                self._plain.add(step)
                current = step
                continue
            links.append(step)
            if len(links) > _MAX_LINKS or self.opened.may_lead_astray(step):
                self.watch(step)
                return None
            current = "" if target.startswith("/") else current
            waiting += target.split("/")[::-1]
        # A link into the project is kept: inside, it leads to no more than the run sees anyway.
        self.links.update((link, os.path.realpath(link)) for link in links)
        if self.is_writable(current or "/"):
            return None
        if stamped:
            self.watch(path)
        return current or "/"

    def watch(self, path: str) -> None:
        self.stamps[path] = disk.stamp(path)


def names_in(folder: str) -> list[str]:
    """Nothing for a folder that cannot be listed, so that less is shown."""
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):  # the latter for a NUL
        return []


def is_program(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def has_link(path: str) -> bool:
    """Whether the path exists, and leads through a symlink."""
    return os.access(path, os.F_OK) and os.path.realpath(path) != path


def absent_part(path: str, is_inside: Callable[[str], bool]) -> str | None:
    """The real path that must be shown for a run to find this one of the host's. None if nothing lacks.

    `is_inside` is asked of each link on the way, and of the end. A virtual environment only works whole, and
    its `python` is a link to a program that is mostly there already.
    """
    real = os.path.realpath(path)
    absent = next((step for step in (*disk.links_on(path), real) if not is_inside(step)), None)
    if not absent:
        return None
    for folder in (*disk.upwards(absent), *disk.upwards(real)):
        if os.path.isfile(folder + "/pyvenv.cfg") and not is_inside(folder):
            return folder
    folder = os.path.dirname(absent)
    return folder if is_inside(real) and not is_inside(folder) else real


def leaves_a_checkout(links: Iterable[str], real: str, home: str) -> bool:
    """Whether one of the links on the way to `real` can be a clone's, and does not stay in its checkout."""
    checkouts = filter(None, (checkout_around(os.path.dirname(link), home) for link in links))
    return not all(within(real, top) for top in checkouts)


def checkout_around(folder: str, home: str) -> str | None:
    """The nearest checkout or project that holds the folder. Home, and what lies above it, count as none."""
    for each in disk.upwards(folder):
        if within(home, each):
            break
        if os.path.lexists(each + "/.git") or os.path.lexists(each + "/.deedbox.toml"):
            return each
    return None
