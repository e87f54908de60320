"""Resolves a caller's path as the kernel would for that caller, and keeps hold of where it led.

The warden stands outside the run, so three things mean something else to it: the root, `/proc/self`, and
the links under `/proc/PID`, which it could follow into any process of the session. This module follows
each symlink itself for that reason.

It trusts nothing in the path. It guarantees that a `Place` is an open descriptor in the run's own view,
and that its `path` is the kernel's name for that descriptor. So whatever is judged by the path and then
done through the descriptor is done where it was judged. A path that cannot be named raises OSError.
"""

import errno
import os
import posixpath
import re
import stat
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from deedboxd.host import kernel
from deedboxd.host.kernel import AT_FDCWD
from deedboxd.host.procfs import status_numbers
from deedboxd.warden.walls.calls.view import View

MAX_LINKS = 40
PTS_MAJOR = 136
DOTS = (".", "..")
_FOLDER = os.O_PATH | os.O_DIRECTORY
_DELETED = " (deleted)"
_PROCESS_FOLDER = re.compile(r"/proc/(\d+)(/|$)")
_DESCRIPTOR_LINK = re.compile(r"/proc/(\d+)(?:/task/\d+)?/fd/(0|[1-9]\d{0,8})")


class Place(Struct, frozen=True):
    """A name in an open folder. Without a name, `descriptor` is the file itself."""

    descriptor: int
    name: str
    # Absolute and free of symlinks. A pipe's or a socket's is no path, and does not start with a slash.
    path: str
    # What is there, without following a link. None if nothing is.
    found: os.stat_result | None
    # Its st_mode, or zero.
    mode: int
    # True when the caller's path ended with a slash, which only a folder's may.
    slashed: bool = False
    # True for a file that is still open, but no longer has the name in `path`.
    unlinked: bool = False

    @property
    def spelt(self) -> str:
        """The name as the kernel must be given it, to fail as it would have for the caller."""
        return self.name + "/" if self.slashed else self.name

    def require_name(self) -> None:
        """A removed file that has another name left, such as undo's, is not to be reached through /proc."""
        if self.unlinked:
            raise OSError(errno.ENOENT, "the file was removed", self.path)


def descriptor_of(pid: int, number: int) -> int:
    """A duplicate of a thread's descriptor."""
    return kernel.take_descriptor(status_numbers(pid, "Tgid")[0], number)


class Lookup:
    """The lookups of one call. Leaving it closes every descriptor that it opened."""

    def __init__(self, view: View, pid: int) -> None:
        self._view, self._root, self._pid = view, view.root, pid
        self._current_folder: int | None = None
        self._opened: list[int] = []
        self._links = 0
        # The last link under /proc that was followed. Where those lead changes without any trapped call.
        self.proc_link = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for descriptor in self._opened:
            os.close(descriptor)

    def keep(self, descriptor: int) -> int:
        """Closes the descriptor along with the lookup's own."""
        self._opened.append(descriptor)
        return descriptor

    def entry(self, folder: int, path: str) -> Place:
        """The name that a call makes, removes or renames. `folder` is the caller's, as an *at call has it."""
        self._links = 0
        return self._entry(self.start(folder, path), path)

    def target(self, folder: int, path: str, follow: bool) -> Place:
        """The file that a call opens or alters. An empty path means the descriptor `folder` itself."""
        self._links = 0
        start = self.start(folder, path)
        return self._target(start, path, follow) if path else self._file(start)

    def beneath(self, folder: int, path: str) -> Place:
        """The name at a path that holds no symlink, taken from one of the warden's own descriptors."""
        parent, name = posixpath.split(path)
        return self._named(self.keep(kernel.open_real(parent or ".", _FOLDER, root=folder)), name)

    def start(self, folder: int, path: str) -> int:
        """The warden's descriptor for where the caller's path begins."""
        if path.startswith("/"):
            return self._root
        if folder == AT_FDCWD:
            return self.current_folder()
        try:
            return self.keep(os.open(f"{self._pid}/fd/{folder}", os.O_PATH, dir_fd=self._view.proc))
        except (PermissionError, FileNotFoundError):  # a process that is not dumpable hides its fd folder
            return self.keep(descriptor_of(self._pid, folder))

    def current_folder(self) -> int:
        """It is opened once, so that all of a call's paths start in the same one."""
        if self._current_folder is None:
            self._current_folder = self.keep(os.open(f"{self._pid}/cwd", os.O_PATH, dir_fd=self._view.proc))
        return self._current_folder

    def pin(self, place: Place) -> int:
        """A descriptor of the file itself, which no later change of its name can swap."""
        if not place.name:
            return place.descriptor
        return self.keep(os.open(place.name, os.O_PATH | os.O_NOFOLLOW, dir_fd=place.descriptor))

    def require_own_process(self, path: str) -> None:
        """The kernel would let the warden into any process of the session, and lets a run into its own."""
        process = _PROCESS_FOLDER.match(path)
        if process and os.stat(f"proc/{process[1]}/ns/mnt", dir_fd=self._root).st_ino != self._view.identity:
            raise OSError(errno.EACCES, "the process is not one of this run's", path)

    def _entry(self, start: int, path: str) -> Place:
        bare = path.rstrip("/") or "/."
        parent, slash, name = bare.rpartition("/")
        try:
            folder = self._folder(start, parent + slash) if slash else start
        except FileNotFoundError as error:
            error.filename = f"{error.filename}/{name}"
            raise
        return self._named(folder, name, bare != path)

    def _named(self, folder: int, name: str, slashed: bool = False) -> Place:
        path = f"{self._view.name_of(folder).rstrip('/')}/{name}"
        try:
            found = os.stat(name, dir_fd=folder, follow_symlinks=False)
        except FileNotFoundError:
            found = None
        except PermissionError:
            if self._own_descriptor(path) is None:
                raise
            found = os.lstat("/proc/self")  # any symlink, since that is all that is known of it
        return Place(folder, name, path, found, found.st_mode if found else 0, slashed)

    def _target(self, start: int, path: str, follow: bool) -> Place:
        place = self._entry(start, path)
        if place.name in DOTS:
            return self._file(self._step(place.descriptor, place.name))
        if stat.S_ISLNK(place.mode) and (follow or place.slashed):
            followed = self._follow(place)
            return replace(followed, slashed=followed.slashed or place.slashed)
        return place

    def _follow(self, link: Place) -> Place:
        self._links += 1
        if self._links > MAX_LINKS:
            raise OSError(errno.ELOOP, "too many links", link.path)
        if _PROCESS_FOLDER.match(link.path):
            return self._file(self._jump(link))
        if link.path == "/proc/self":
            text = self._own_number()
        elif link.path == "/proc/thread-self":
            text = f"{self._own_number()}/task/{status_numbers(self._pid, 'NSpid')[-1]}"
        else:
            text = os.readlink(link.name, dir_fd=link.descriptor)
        return self._target(self._root if text.startswith("/") else link.descriptor, text, True)

    def _jump(self, link: Place) -> int:
        """A link in a process's folder leads to a file that is open there, whatever its text says."""
        self.proc_link = link.path
        number = self._own_descriptor(link.path)
        if number is None:
            self.require_own_process(link.path)
            return self.keep(os.open(link.name, os.O_PATH, dir_fd=link.descriptor))
        try:
            return self.start(number, "")
        except OSError:
            raise OSError(errno.ENOENT, "no such descriptor", link.path) from None

    def _own_descriptor(self, path: str) -> int | None:
        link = _DESCRIPTOR_LINK.fullmatch(path)
        return int(link[2]) if link and link[1] == self._own_number() else None

    def _own_number(self) -> str:
        """The caller's process id, as it is inside."""
        return str(status_numbers(self._pid, "NStgid")[-1])

    def _file(self, descriptor: int) -> Place:
        path, found = self._view.name_of(descriptor), os.fstat(descriptor)
        if stat.S_ISCHR(found.st_mode) and os.major(found.st_rdev) == PTS_MAJOR:
            path = f"/dev/pts/{os.minor(found.st_rdev)}"  # the daemon opened it, by a path of its own
        if path.endswith(_DELETED) and not (found.st_nlink and self._is_at(path, found)):
            return Place(descriptor, "", path.removesuffix(_DELETED), found, found.st_mode, unlinked=True)
        return Place(descriptor, "", path, found, found.st_mode)

    def _is_at(self, path: str, found: os.stat_result) -> bool:
        try:
            return os.path.samestat(found, os.stat(path[1:], dir_fd=self._root, follow_symlinks=False))
        except (FileNotFoundError, NotADirectoryError):
            return False

    def _folder(self, start: int, path: str) -> int:
        """A FileNotFoundError from here names the path that the folder would have."""
        names = path.split("/")
        if ".." not in names:
            try:
                return self.keep(kernel.open_real(path, _FOLDER, root=start))
            except OSError as error:
                if error.errno == errno.ENOENT:
                    error.filename = posixpath.normpath(
                        f"{self._view.name_of(start).rstrip('/')}/{path.lstrip('/')}"
                    )
                if error.errno != errno.ELOOP:
                    raise
        for index, name in enumerate(names):
            try:
                start = self._step(start, name) if name else start
            except FileNotFoundError as error:
                error.filename = posixpath.normpath("/".join([error.filename or "", *names[index + 1 :]]))
                raise
        return start

    def _step(self, folder: int, name: str) -> int:
        """Enters one folder."""
        if name == ".." and self._view.name_of(folder) == "/":
            name = "."
        if name in DOTS:
            return self.keep(os.open(name, _FOLDER, dir_fd=folder))
        place = self._target(folder, name, True)
        if not place.found:
            raise OSError(errno.ENOENT, "no such folder", place.path)
        if not stat.S_ISDIR(place.mode):
            raise OSError(errno.ENOTDIR, "not a folder", place.path)
        return self.pin(place)
