"""Finds, by their names, the files in a project that may hold secrets.

The topmost folders are examined at every start. To examine all folders of a large project takes longer than a
start, so that is repeated only as often as keeps it to a hundredth of the time, or when a file that it found
has changed or moved. Until then, a new file further down is masked by the tripwire alone.
"""

import os
import time
from collections import deque
from functools import partial
from typing import NamedTuple

from deedboxd.errors import Refusal
from deedboxd.host import disk
from deedboxd.host.stamp_cache import StampCache, Stamps
from deedboxd.policy.files import FilePolicy
from deedboxd.policy.patterns import within
from deedboxd.policy.secret_files import may_hold_secrets

TOPMOST_FOLDERS = 128
MAX_FOLDERS = 200_000
_LARGE_FOLDER_BYTES = 1 << 16
_SKIPPED = {"node_modules", "site-packages", "__pycache__", ".git"}
_PAUSE_FACTOR = 100
_LONGEST_PAUSE_SECONDS = 60
_MAX_PROJECTS = 32


class _Listing(NamedTuple):
    folders: tuple[str, ...]
    files: tuple[str, ...]


class _WholeSearch(NamedTuple):
    found: Stamps
    # When to repeat it, by the monotonic clock.
    due: float


_listings: StampCache[_Listing] = StampCache(limit=MAX_FOLDERS)
_topmost: StampCache[tuple[list[str], bool]] = StampCache()
_whole: dict[FilePolicy, _WholeSearch] = {}


def is_searched(folder: str, root: str) -> bool:
    return within(folder, root) and _SKIPPED.isdisjoint(folder.removeprefix(root).split("/"))


def search(files: FilePolicy, thorough: bool) -> list[str]:
    """The files, with each nested repository's configuration. `thorough` examines every folder now."""
    names, is_whole = _topmost.get(files, partial(_walk, files, TOPMOST_FOLDERS))
    if is_whole:
        return names
    last = _whole.get(files)
    is_fresh = last and not thorough and time.monotonic() < last.due
    if not last or not is_fresh or any(disk.stamp(name) != stamp for name, stamp in last.found.items()):
        if len(_whole) >= _MAX_PROJECTS:
            _whole.clear()
        last = _whole[files] = _search_whole(files)
    return list(dict.fromkeys((*names, *last.found)))


def _search_whole(files: FilePolicy) -> _WholeSearch:
    began = time.thread_time()
    names, is_whole = _walk(files, MAX_FOLDERS, {})
    if not is_whole:
        raise Refusal(
            f"{files.project.root} has more than the limit of {MAX_FOLDERS:,} folders in which to look for "
            "secrets. Put the largest under files.hide in a profile, or run in a part of it with --root"
        )
    pause = min(_PAUSE_FACTOR * (time.thread_time() - began), _LONGEST_PAUSE_SECONDS)
    return _WholeSearch({name: disk.stamp(name) for name in names}, time.monotonic() + pause)


def _walk(files: FilePolicy, limit: int, stamps: Stamps) -> tuple[list[str], bool]:
    """Goes level by level. Returns what it found, and whether it has seen every folder."""
    names: list[str] = []
    waiting, is_whole = deque([files.project.root]), True
    while waiting and len(stamps) < limit:
        folder = waiting.popleft()
        if files.hiding(folder) and not files.shows_below(folder):
            continue
        stamps[folder] = stamp = disk.stamp(folder) if limit == TOPMOST_FOLDERS else None
        if len(stamps) > 1 and stamp and stamp.size > _LARGE_FOLDER_BYTES:
            is_whole = False  # it may change with every run, and is slow to list
            continue
        listing = _listings.get(folder, partial(_list, folder))
        names += listing.files
        waiting += listing.folders
    return names, is_whole and not waiting


def _list(folder: str, stamps: Stamps) -> _Listing:
    stamps[folder] = disk.stamp(folder)
    folders, names = [], []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    names += [entry.path] if may_hold_secrets(entry.path) else []
                elif entry.name == ".git":
                    names.append(entry.path + "/config")
                elif entry.name not in _SKIPPED:
                    folders.append(entry.path)
    except OSError:
        return _Listing((), ())
    return _Listing(tuple(sorted(folders)), tuple(sorted(names)))
