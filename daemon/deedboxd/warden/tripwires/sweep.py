"""Finds what a run planted past the tripwires, moves it aside, and reports it.

A change that `blame` does not lay to the run is the user's own, and is kept. Nothing is deleted.
"""

import os
import posixpath
import shutil
import stat
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

from msgspec import Struct

from deedboxd.host import disk, kernel, repository
from deedboxd.policy import git
from deedboxd.policy.file_entries import OWN
from deedboxd.policy.files import GIT_GUARD, FilePolicy
from deedboxd.policy.judgement import Judgement
from deedboxd.policy.patterns import within
from deedboxd.warden.tripwires.blame import Blame
from deedboxd.warden.walls.calls.lineage import Process
from deedboxd.warden.walls.calls.recorder import Recorder

T = TypeVar("T")

MAX_CONFIG_BYTES = 1 << 20
_GIT_NAMES = ("HEAD", "objects", "refs", "hooks", "commondir", *git.CONFIG_NAMES)


class _Repository(Struct, frozen=True):
    """What can start programs in a git folder."""

    hooks: dict[str, object] = {}
    configs: dict[str, bytes] = {}
    common: str = ""


class Sweep:
    def __init__(self, files: FilePolicy, loose: Iterable[str], quarantine: str, recorder: Recorder) -> None:
        self._files, self._quarantine, self._recorder = files, quarantine, recorder
        self._lock = threading.RLock()
        self._blame = Blame(time.time())
        self._loose = {path: _signature(path) for path in loose}
        self._repositories = {folder: _examine(folder) for folder in repository.git_dirs(files.project)}
        self._guarded = frozenset(self._repositories)
        self._pointers: dict[str, str] = {}
        self._copies: dict[str, bytes] = {}

    def note_activity(self) -> None:
        if self._blame.is_stale(time.time()):
            self._look()
        self._blame.note_call(time.time())

    def note_refusal(self, path: str) -> None:
        if git.is_control_file(path) or any(within(path, loose) for loose in self._loose):
            self._blame.note_refusal()

    def note_change(self, path: str) -> None:
        """Call it before the change, so that a repository which it may touch is seen as it was."""
        self.note_activity()
        folder, _, name = path.rpartition("/")
        in_hooks = folder.endswith("/hooks")
        if not (name in _GIT_NAMES or name.endswith(".git") or in_hooks):
            return
        if self._files.placing(folder).level != "write":
            return
        with self._lock:
            if name == ".git":
                self._pointers.setdefault(path, _pointer(path))
            folder = path if name.endswith(".git") else posixpath.dirname(folder) if in_hooks else folder
            if folder not in self._repositories:
                self._repositories[folder] = _examine(folder)

    def expect_copy(self, path: str, content: bytes) -> None:
        """The run is about to make a guarded file, which may hold only this."""
        self._copies[path] = content

    def note_move(self, source: str, destination: str) -> None:
        self.note_change(destination)
        if not os.path.isdir(source):
            return
        with self._lock:
            if destination in self._repositories:
                self._repositories[destination] = _examine(source)
            _carry(self._repositories, source, destination)
            _carry(self._pointers, source, destination)

    def check(self) -> None:
        self._check_copies(whole=False)
        if self._pointers or not self._blame.is_quiet:
            self._look()

    def conclude(self, is_empty: Callable[[], bool]) -> None:
        """The check at a command's end. If it left no process, what changes from now on is the user's."""
        at_rest = not self._blame.is_quiet and is_empty()
        self.check()
        self._check_copies(whole=True)
        if at_rest:
            self._blame.note_rest()
            self._copies.clear()

    def _check_copies(self, whole: bool) -> None:
        """Unless `whole`, one may be half written."""
        for path, content in list(self._copies.items()):
            found = _content(path)
            if os.path.lexists(path) and found != content and (whole or not content.startswith(found)):
                self._move_aside(path, "it may only be a copy of the one at the project's top", content)

    def _look(self) -> None:
        with self._lock:
            began = time.time()
            for path, before in self._loose.items():
                if _signature(path) != before:
                    if self._is_suspect(path):
                        self._put_back(path, before)
                    self._loose[path] = _signature(path)
            for path, target in self._pointers.items():
                if (now := _pointer(path)) not in ("", target) and not self._is_guarded_git_dir(now):
                    self._move_aside(path, "it pointed git at a folder that is not guarded")
            for folder, known in self._repositories.items():
                if (found := _examine(folder)) != known:
                    self._clean(folder, known, found)
                    self._repositories[folder] = _examine(folder)
            self._blame.checked(began)

    def _is_suspect(self, path: str, guarded: bool = True) -> bool:
        """A file that was not guarded from the start may have been written through an open descriptor."""
        changed = None
        with suppress(OSError):
            changed = os.lstat(path).st_ctime if guarded else None
        return self._blame.is_suspect(changed, time.time())

    def _is_guarded_git_dir(self, folder: str) -> bool:
        return git.is_named_like_git_dir(folder) and self._files.placing(folder).level not in (
            "private",
            "cache",
        )

    def _put_back(self, path: str, before: object) -> None:
        if os.path.lexists(path):
            # If a parent became a symlink, that is what was planted.
            parents = [parent for parent in disk.upwards(path) if os.path.islink(parent)]
            self._move_aside(parents[-1] if parents else path, "a run may not make it")
        if isinstance(before, str):
            with suppress(OSError):
                os.symlink(before, path)

    def _clean(self, folder: str, known: _Repository, found: _Repository) -> None:
        def undo(name: str, why: str, restored: bytes = b"") -> None:
            if self._is_suspect(path := f"{folder}/{name}", folder in self._guarded):
                self._move_aside(path, why, restored)

        for name, signature in found.hooks.items():
            if known.hooks.get(name) != signature:
                undo(name, "a run may not add or change a hook")
        for name, content in found.configs.items():
            old = known.configs.get(name, b"")
            if content != old and (problem := config_problem(old, content, folder)):
                undo(name, problem, old)
        # Only a linked worktree has a commondir, and it names the repository two folders up.
        expected = folder.rpartition("/worktrees/")[0]
        if found.common not in ("", known.common, expected):
            undo("commondir", "it pointed git at other hooks and settings")

    def _move_aside(self, path: str, why: str, restored: bytes = b"") -> None:
        folder, name = posixpath.split(path)
        try:
            os.makedirs(self._quarantine, 0o700, exist_ok=True)
            kept = f"{tempfile.mkdtemp(prefix='', dir=self._quarantine)}/{name}"
            parent = kernel.open_real(folder)
            try:
                source = f"/proc/self/fd/{parent}/{name}"
                if restored and stat.S_ISREG(os.lstat(source).st_mode):
                    shutil.copyfile(source, kept, follow_symlinks=False)
                else:
                    shutil.move(source, kept)
            finally:
                os.close(parent)
            if restored:
                write_in_place(path, restored)
            note = f"{why}; it was moved aside to {kept}"
        except OSError as error:
            note = f"{why}; it could NOT be moved aside ({error.strerror}), so remove it before you go on"
        entry = self._files.placing(path)
        rule = entry.rule if entry.level == "read_only" else GIT_GUARD
        self._recorder.record(Process(0, 0), "write", path, Judgement("deny", rule, OWN, note=note))


def config_problem(old: bytes, new: bytes, git_dir: str) -> str | None:
    if len(new) > MAX_CONFIG_BYTES:
        return f"the configuration is larger than {MAX_CONFIG_BYTES >> 20} MiB"
    if (after := repository.parse_config(new)) is None:
        return "git cannot read the new configuration"
    key = git.risky_change(repository.parse_config(old) or (), after, git_dir)
    return key and f"the setting {key} is not known to be harmless"


def write_in_place(path: str, content: bytes) -> None:
    """Keeps the file's inode, on which the mounts of other runs stand."""
    with open(kernel.open_real(path, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK, mode=0o644), "wb") as file:
        file.write(content)
        file.truncate()


def _carry(known: dict[str, T], source: str, destination: str) -> None:
    """The rename may yet fail, so both names stay."""
    for path in [path for path in known if (path + "/").startswith(source + "/")]:
        known[destination + path[len(source) :]] = known[path]


def _signature(path: str) -> object:
    """None if absent, a symlink's target, or else what changes with a file."""
    if not os.access(path, os.F_OK, follow_symlinks=False):
        return None
    try:
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            return os.readlink(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns


def _pointer(path: str) -> str:
    """The git folder that a `.git` file or symlink names."""
    if os.path.islink(path) and os.path.isdir(path):
        return os.path.realpath(path)
    return _named_in(path, "gitdir: ")


def _named_in(path: str, prefix: str = "") -> str:
    name = os.fsdecode(_content(path)).removeprefix(prefix).rstrip("\r\n").partition("\0")[0]
    return name and os.path.realpath(posixpath.join(posixpath.dirname(path), name))


def _content(path: str) -> bytes:
    if not os.access(path, os.F_OK):
        return b""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return file.read(MAX_CONFIG_BYTES + 1) or b""
    except OSError:
        return b""


def _examine(folder: str) -> _Repository:
    has = [
        os.access(f"{folder}/{name}", os.F_OK, follow_symlinks=False)
        for name in ("HEAD", "objects", "commondir")
    ]
    if not (has[0] and any(has[1:])) and not (git.is_named_like_git_dir(folder) and os.path.isdir(folder)):
        return _Repository()
    names = ["hooks"]
    if not os.path.islink(folder + "/hooks"):
        try:
            names = [
                f"hooks/{name}" for name in os.listdir(folder + "/hooks") if not name.endswith(".sample")
            ]
        except OSError:
            names = []
    return _Repository(
        {name: _signature(f"{folder}/{name}") for name in names},
        {name: _content(f"{folder}/{name}") for name in git.CONFIG_NAMES},
        _named_in(folder + "/commondir"),
    )
