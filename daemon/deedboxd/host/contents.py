"""Reads and replaces whole files in folders that runs can change, and keeps runs still meanwhile.

No function here follows a symlink, at the end of a path or on the way, so a run cannot lead one elsewhere.
"""

import errno
import fcntl
import hashlib
import os
import posixpath
import secrets
import stat
from contextlib import AbstractContextManager, suppress
from typing import NamedTuple

from deedboxd.host import kernel

MAX_BYTES = 64 << 20


class Content(NamedTuple):
    """A file's bytes, or a symlink's text, with its st_mode."""

    mode: int
    data: bytes

    @property
    def digest(self) -> str:
        return hashlib.sha256(b"%o " % stat.S_IFMT(self.mode) + self.data).hexdigest()


class ChangeLock:
    """Every warden holds this while it judges and makes a change, since two sessions can share a folder.

    Most changes share it. One that moves a name takes it alone, so that no path is renamed between its
    judgement and its change. Use it in a `with`, or let one thread take and release it until it is closed.
    """

    def __init__(self, state: str, exclusive: bool = False) -> None:
        self._folder, self._exclusive = os.open(state, os.O_RDONLY), exclusive

    def __enter__(self) -> None:
        self.take(self._exclusive)

    def __exit__(self, *_: object) -> None:
        self.release()  # a child that is being started may share the descriptor
        self.close()

    def take(self, exclusive: bool) -> None:
        fcntl.flock(self._folder, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)

    def release(self) -> None:
        fcntl.flock(self._folder, fcntl.LOCK_UN)

    def close(self) -> None:
        os.close(self._folder)


def status_at(path: str) -> os.stat_result | None:
    """None if the path is absent, or has a symlink on the way."""
    try:
        file = kernel.open_real(path, os.O_PATH | os.O_NOFOLLOW)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return None
        raise
    with kernel.closed_after(file):
        return os.fstat(file)


def read_content(path: str) -> Content | None:
    """None if neither a regular file nor a symlink is there."""
    if not status_at(path):
        return None
    with kernel.closed_after(kernel.open_real(path, os.O_PATH | os.O_NOFOLLOW)) as file:
        return content_of(file)


def content_of(descriptor: int) -> Content | None:
    status = os.fstat(descriptor)
    if stat.S_ISLNK(status.st_mode):
        return Content(status.st_mode, os.readlink(b"", dir_fd=descriptor))
    if not stat.S_ISREG(status.st_mode):
        return None
    with open(f"/proc/self/fd/{descriptor}", "rb") as file:
        data = file.read(status.st_size + 1) if status.st_size <= MAX_BYTES else b""
    if status.st_size > MAX_BYTES:
        raise OSError(errno.EFBIG, f"a guarded file may hold at most {MAX_BYTES >> 20} MiB")
    return Content(status.st_mode, data)


def write_content(path: str, content: Content | None) -> None:
    """Replaces the file in one step, or removes it. The caller holds the ChangeLock alone."""
    folder, name = posixpath.split(path)
    if content is None:
        if found := status_at(path):
            with _folder(folder) as parent:
                (os.rmdir if stat.S_ISDIR(found.st_mode) else os.unlink)(name, dir_fd=parent)
        return
    make_folders(folder)
    draft = ".deedbox-" + secrets.token_hex(8)
    with _folder(folder) as parent:
        try:
            if stat.S_ISLNK(content.mode):
                os.symlink(content.data, draft, dir_fd=parent)
            else:
                with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, dir_fd=parent), "wb") as file:
                    os.fchmod(file.fileno(), content.mode & 0o777)
                    file.write(content.data)
            os.rename(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
        except OSError:
            with suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=parent)
            raise


def make_folders(path: str) -> None:
    if not status_at(path):
        make_folders(posixpath.dirname(path))
        with _folder(posixpath.dirname(path)) as parent:
            os.mkdir(posixpath.basename(path), 0o755, dir_fd=parent)


def files_in(folder: str, limit: int) -> dict[str, os.stat_result]:
    """Each file and symlink below a folder, by its path from there."""
    found: dict[str, os.stat_result] = {}
    waiting, seen = [""], 0
    while waiting:
        below = waiting.pop()
        with _folder(f"{folder}/{below}", os.O_RDONLY) as listed, os.scandir(listed) as entries:
            for entry in entries:
                seen += 1
                if seen > limit:
                    raise OSError(errno.EFBIG, f"it holds more than the limit of {limit:,} files", folder)
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(f"{below}{entry.name}/")
                else:
                    found[below + entry.name] = entry.stat(follow_symlinks=False)
    return found


def _folder(path: str, flags: int = os.O_PATH) -> AbstractContextManager[int]:
    return kernel.closed_after(kernel.open_real(path, flags | os.O_DIRECTORY))
