"""Reads and writes small settings files, whose names and contents may come from a stranger."""

import errno
import os
import shlex
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from deedboxd.errors import Refusal
from deedboxd.policy.patterns import within

MAX_BYTES = 1 << 20
_PATH_MAX = 4096
_MAX_LINKS = 40


class FileState(NamedTuple):
    modified_ns: int
    changed_ns: int
    size: int
    inode: int


Stamp = FileState | None
# A link that leads nowhere is there all the same, and reading it says what is wrong.
_UNREADABLE = FileState(0, 0, 0, 0)


def stamp(path: str) -> Stamp:
    """A value that changes when the file does. None if there is no such name."""
    try:
        found = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        return _UNREADABLE
    if stat.S_ISLNK(found.st_mode):
        try:
            found = os.stat(path)
        except OSError:
            return _UNREADABLE
    return FileState(found.st_mtime_ns, found.st_ctime_ns, found.st_size, found.st_ino)


def mode(path: str) -> int:
    """The path's own st_mode, or 0 if a run could not find anything there. Raises Refusal if in doubt."""
    try:
        return os.lstat(path).st_mode
    except OSError as error:
        check_out_of_reach(path, error)
        return 0


def is_readable(path: str) -> bool:
    """Whether this user can read what the path leads to. Raises Refusal where a chmod could change that."""
    if not mode(path):
        return False
    if os.access(path, os.R_OK):
        return True
    real = os.path.realpath(path)
    if mode(real) and not os.path.islink(real):
        check_out_of_reach(real, PermissionError(errno.EACCES, os.strerror(errno.EACCES)))
    return False


def check_out_of_reach(path: str, error: OSError) -> None:
    """Raises Refusal, unless the error means that the path is absent or is closed by another user.

    The user's own mode bits prove nothing: one run can clear them, and the next can set them again.
    """
    if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
        return
    if error.errno == errno.ENAMETOOLONG and len(os.fsencode(path)) < _PATH_MAX:
        return  # no file can have such a name
    fix = ""
    if error.errno == errno.EACCES:
        closed = next(each for each in upwards(os.path.realpath(path)) if os.path.exists(each))
        if os.stat(closed).st_uid != os.getuid():
            return
        fix = f". Run, outside the sandbox: chmod u+rX {shlex.quote(closed)}"
    raise Refusal(f"cannot tell what to protect at {path[:200]}: {error.strerror}{fix}")


def read(path: str, limit: int = MAX_BYTES) -> bytes | None:
    """The file's content, or None if it is absent. A pipe or a device is refused unopened."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise Refusal(f"{path} is not a regular file")
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            content = file.read(limit + 1)
    except (FileNotFoundError, NotADirectoryError):
        if os.path.islink(path):
            raise Refusal(f"{path} is a link to {os.readlink(path)}, which does not exist") from None
        return None
    except OSError as error:
        raise Refusal(f"cannot read {path}: {error.strerror}") from None
    if len(content) > limit:
        raise Refusal(f"{path} is larger than the limit of {limit >> 20} MiB")
    return content


def names_in(folder: str) -> list[str]:
    """The sorted names in a folder, or none if it is absent."""
    try:
        return sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise Refusal(f"cannot list {folder}: {error.strerror}") from None


def peek(path: str) -> str:
    """The text of another tool's file, or nothing if it cannot be had."""
    try:
        return (read(path) or b"").decode("utf-8-sig", "surrogateescape")
    except (Refusal, ValueError):
        return ""


def replace(path: str, content: bytes, mode: int) -> None:
    """Writes the whole file or none of it. An existing file keeps its mode, and a link stays a link."""
    path = os.path.realpath(path)
    with suppress(FileNotFoundError):
        mode = stat.S_IMODE(os.stat(path).st_mode)
    try:
        descriptor, draft = tempfile.mkstemp(dir=os.path.dirname(path), prefix=".deedbox-")
        try:
            with open(descriptor, "wb") as file:
                file.write(content)
                file.flush()
                os.fchmod(descriptor, mode)
                os.fsync(descriptor)
            os.replace(draft, path)
        except OSError:
            os.unlink(draft)
            raise
    except OSError as error:
        raise Refusal(f"cannot write {path}: {error.strerror}") from None


def is_projects_own(real: str, root: str) -> bool:
    """Whether a resolved path could have come with a clone. An error quotes no other file that it names."""
    return within(real, root) and "/.git/" not in real[len(root) :]


def links_on(path: str) -> Iterator[str]:
    """Each symlink that is followed on the way to where an absolute path leads."""
    for _ in range(_MAX_LINKS):
        link = next(filter(os.path.islink, reversed(list(upwards(path)))), None)
        if not link:
            return
        yield link
        path = os.path.normpath(os.path.join(os.path.dirname(link), os.readlink(link)) + path[len(link) :])


def upwards(folder: str) -> Iterator[str]:
    """The folder, then each one above it."""
    yield folder
    while folder != (folder := os.path.dirname(folder)):
        yield folder


def checkout_of(path: str) -> str:
    """The nearest folder above the path that has a `.git`, or nothing."""
    return next((each for each in upwards(os.path.dirname(path)) if os.path.lexists(each + "/.git")), "")
