"""Finds the places that a request names, with the caller's permissions, and fails where the kernel would.

It decides nothing about a place that exists. A path that is absent only because it is hidden is denied.
"""

import errno
import os
import stat

from deedboxd.warden.walls.calls.lookup import DOTS, Place
from deedboxd.warden.walls.files.as_caller import unprivileged
from deedboxd.warden.walls.files.attempt import Again, Attempt
from deedboxd.warden.walls.files.requests import (
    RENAME_NOREPLACE,
    Alter,
    Bind,
    Create,
    Delete,
    Link,
    Name,
    Open,
    Rename,
    Request,
)


def find(attempt: Attempt, request: Request) -> list[Place]:
    """The place that is to be changed, after the source if there is one. A bind to no path has none."""
    match request:
        case Delete():
            return [_place(attempt, request.name, is_entry=True, creates=False)]
        case Open():
            return [_place(attempt, request.name, is_entry=False, creates=bool(request.flags & os.O_CREAT))]
        case Create():
            return [_place(attempt, request.name, is_entry=True, creates=True)]
        case Alter():
            return [_place(attempt, request.name, is_entry=False, creates=False)]
        case Link():
            source = _place(attempt, request.source, is_entry=False, creates=False)
            return [source, _place(attempt, request.name, is_entry=True, creates=True)]
        case Rename():
            return _ends(attempt, request)
        case Bind():
            if not request.name:
                return []
            attempt.require_exclusive_lock()  # since the kernel resolves that path again
            return [_place(attempt, request.name, is_entry=True, creates=True)]


def _place(attempt: Attempt, name: Name, is_entry: bool, creates: bool) -> Place:
    """An entry is a name that the call makes or removes, so a link there is never followed."""
    if not name.path and not name.may_be_empty:
        raise OSError(errno.ENOENT, "an empty path")
    try:
        if is_entry:
            place = unprivileged(attempt.lookup.entry, name.folder, name.path)
        else:
            place = unprivileged(attempt.lookup.target, name.folder, name.path, name.follow)
    except FileNotFoundError as error:
        _check_absent(attempt, str(error.filename), creates)
        raise
    if attempt.lazy.catch_up(place.path):
        raise Again
    if not place.found and not creates:
        _check_absent(attempt, place.path, creates)
        raise OSError(errno.ENOENT, "no such file", place.path)
    if place.slashed and not is_entry and place.found and not stat.S_ISDIR(place.mode):
        raise OSError(errno.EISDIR if creates else errno.ENOTDIR, "not a folder", place.path)
    return place


def _ends(attempt: Attempt, request: Rename) -> list[Place]:
    """The kernel finds both folders of a rename before it looks for the file."""
    ends = [_place(attempt, each, is_entry=True, creates=True) for each in (request.source, request.name)]
    if len({os.fstat(end.descriptor).st_dev for end in ends}) > 1:
        raise OSError(errno.EXDEV, "they are on two file systems")
    if ends[0].name in DOTS or (ends[1].name in DOTS and not request.flags & RENAME_NOREPLACE):
        raise OSError(errno.EBUSY, "a folder cannot be renamed from within")
    if ends[1].name in DOTS:
        raise OSError(errno.EEXIST, "it exists")
    if not ends[0].found:
        _check_absent(attempt, ends[0].path, creates=False)
        raise OSError(errno.ENOENT, "no such file", ends[0].path)
    return ends


def _check_absent(attempt: Attempt, path: str, creates: bool) -> None:
    """Before ENOENT: tries again if a mount was missing there, and denies a path that is only hidden."""
    if attempt.lazy.catch_up(path):
        raise Again
    if attempt.lazy.wants(path, stat.S_IFDIR):
        return  # the caller may make it, and will once it hears that it is absent
    if path.startswith("/") and attempt.files.hiding(path) and (creates or os.path.lexists(path)):
        attempt.require_permitted("write", path, attempt.files.judge("write", path))
