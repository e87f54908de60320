"""Lets git finish a checkout, a merge or a rebase that touches guarded files in the work tree.

Git writes such a file into a draft. If the user already has that content, the host gets it. Otherwise a
person is asked, and without a yes the content is held: the host's file stays, git is told that all went
well, and the index gets a mark that keeps later commits from recording the stale file.

Only git is offered this, but the wall does not rest on that, since a run can load its own code into git. It
rests on the content: the host gets only what `History` finds to be the user's, or what a person accepted.
"""

import errno
import os
import posixpath
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from deedboxd.errors import Refusal
from deedboxd.host import disk, kernel
from deedboxd.host.contents import MAX_BYTES, ChangeLock, Content, read_content, status_at, write_content
from deedboxd.host.git_history import History
from deedboxd.host.held import Held
from deedboxd.policy import git
from deedboxd.policy.deeds import ALLOW, Judgement
from deedboxd.policy.file_entries import OWN
from deedboxd.policy.files import FilePolicy
from deedboxd.policy.git_commands import subcommand_of
from deedboxd.policy.patterns import within
from deedboxd.warden.record.lineage import Process
from deedboxd.warden.walls.calls.call_context import CallContext
from deedboxd.warden.walls.calls.listener import Call
from deedboxd.warden.walls.calls.seccomp import DRAFT_DESCRIPTOR
from deedboxd.warden.walls.files.host_files import HostFiles
from deedboxd.warden.walls.files.mount_table import MountTable

_KNOWN = Judgement("allow", note="git brought back what you already had")
_HELD_NOTE = "git went on as if it had succeeded"
# With both bits of the access mode, a descriptor can be examined, but neither read nor written.
_NO_ACCESS = os.O_ACCMODE
# Files are dated by a clock that lags a little.
_CLOCK_SLACK_SECONDS = 0.02


class Wish(NamedTuple):
    """What git is doing to a guarded file."""

    process: Process
    path: str
    # The refusal that any other program would get.
    judgement: Judgement


class Checkouts:
    def __init__(self, context: CallContext, mounts: MountTable, host: HostFiles, held: Held) -> None:
        self._context, self._files = context, context.policy.files
        self._mounts, self._host, self._held = mounts, host, held
        common = self._files.project.git_common_dir
        self.history = History(context.launch.state, common) if common else None
        # Git replaces a file by removing it and making it again, so a removal waits for what follows.
        self.removals: dict[str, Wish] = {}
        self.held_removals: set[str] = set()
        self.has_held = False
        # Git must not read these, since it would record their old content.
        self.stale = held.stale_files()

    @cached_property
    def _own_top(self) -> str:
        return disk.checkout_of(self._files.project.root + "/.")

    def serves(self, process: Process, path: str, judgement: Judgement) -> bool:
        """Whether a refused change is git's own work on a file of a work tree."""
        own = self._files.project.git_common_dir
        in_git_dir = "/.git/" in path + "/" or bool(own and within(path, own))
        usable = self._mounts.is_on_host(path) and not self._mounts.at(path) and not in_git_dir
        usable = usable and not self._context.masks.refusal(path, by_git=True)
        return (
            judgement.action == "deny"
            and usable
            and self._context.is_git(process)
            and bool(disk.checkout_of(path))
        )

    def is_runs_own(self, path: str, judgement: Judgement) -> bool:
        """Whether a guarded file is in a clone or a worktree that the session made, and may remove again."""
        built_in = (judgement.source or "").startswith(OWN) and self._mounts.is_on_host(path)
        return (
            built_in
            and not self._context.masks.refusal(path, by_git=True)
            and self._context.made.has(path)
            and self._context.made.has(_outside_guard(self._files, path))
        )

    def keeps_folder(self, folder: str) -> bool:
        """Whether git has emptied the folder, but for files whose removal is held."""
        return any(path.startswith(folder + "/") for path in self.held_removals)

    def remove(self, wish: Wish) -> None:
        self.removals[wish.path] = wish
        if git.only_removes(wish.process.argv):  # nothing follows, perhaps not even a new index
            self.settle_removals(wish.path)

    def settle_removals(self, folder: str = "/") -> None:
        """Makes, or holds, the removals at or below this path that no new file has followed."""
        for path in [path for path in list(self.removals) if within(path, folder)]:
            wish = self.removals.pop(path)
            permitted = self._may_remove(wish)
            with ChangeLock(self._context.launch.state, exclusive=True):
                if permitted:
                    self._accept(wish, None, _KNOWN)
                else:
                    self._hold(wish, None)
                    self.held_removals.add(path)

    def write(self, wish: Wish, content: Content, call: Call | None, later: Callable[..., None]) -> None:
        """Takes the new content, and then answers git's call. `later` runs work on another thread."""
        if len(content.data) > MAX_BYTES:
            raise OSError(errno.EFBIG, "too large for a guarded file")

        def conclude(answer: Judgement) -> None:
            with ChangeLock(self._context.launch.state, exclusive=True):
                if answer.action == "allow":
                    self._accept(wish, content, answer)
                else:
                    self._hold(wish, content)
            if answer.action != "allow":
                _let_age(wish.path)
            if call:
                self._answer(call, wish.path)

        if self._is_known(wish.path, content):
            conclude(_KNOWN)
        elif call:
            note = "git brings content that you have not had"
            rule = f"{wish.judgement.rule} ({note})"
            question = replace(wish.judgement, action="ask", rule=rule, grant=None, note=None)
            self._context.recorder.settle(
                wish.process,
                "write",
                wish.path,
                question,
                lambda answer: later(call, conclude, answer),
                call.id,
            )
        else:
            conclude(wish.judgement)

    def prepare_index(self, process: Process, draft: str, path: str) -> None:
        """Call it with the ChangeLock held alone, before git's `draft` is renamed to `path`."""
        git_dir, name = posixpath.split(path)
        unstashes = name.startswith("index.stash.") and subcommand_of(process.argv) == "read-tree"
        index = read_content(draft) if (name == "index" or unstashes) and self._held.has_files() else None
        if index:
            with _reading_index():
                edited = (self._held.unstashed if unstashes else self._held.marked)(git_dir, index.data)
            if edited != index.data:
                write_content(draft, Content(index.mode, edited))

    def check_partial_commit(self, git_dir: str) -> None:
        """`git commit PATH` ignores the marks, and would record a held new file as removed."""
        if self._held.has_files():
            with _reading_index():
                self._held.require_kept(git_dir)

    def _answer(self, call: Call, path: str) -> None:
        """Git notes the inode and times of what it wrote, and would take a difference for the user's edit."""
        found = status_at(path)
        if call.name.endswith(("fstat", "fstatat")) and found and stat.S_ISREG(found.st_mode):
            with kernel.closed_after(kernel.open_real(path, _NO_ACCESS | os.O_NONBLOCK)) as file:
                self._context.listener.give_descriptor(call, file, DRAFT_DESCRIPTOR)
        if call.name.startswith("symlink"):
            self._context.listener.finish(call, 0)
        else:
            self._context.listener.proceed(call)

    def _accept(self, wish: Wish, content: Content | None, judgement: Judgement) -> None:
        old, name = read_content(wish.path), self._name(wish.path)
        if old and name and self.history and stat.S_ISREG(old.mode):
            self.history.remember(name, old.data)
        if content:
            self._host.replace(wish.process, wish.path, content, judgement)
        else:
            self._host.remove(wish.process, wish.path, judgement)
        self._held.release(wish.path)
        self.stale.discard(wish.path)
        self.held_removals.discard(wish.path)

    def _hold(self, wish: Wish, content: Content | None) -> None:
        self._held.hold_file(wish.path, content, disk.checkout_of(wish.path))
        self.held_removals.discard(wish.path)
        self.has_held = True
        if content and status_at(wish.path):
            self.stale.add(wish.path)
        refusal = replace(wish.judgement, note=_HELD_NOTE, grant=None)
        self._context.recorder.record(wish.process, "write" if content else "delete", wish.path, refusal)

    def _name(self, path: str) -> str | None:
        """The file's path in its checkout. A clone or a worktree may have what the project's own has had."""
        name, own = posixpath.relpath(path, disk.checkout_of(path)), self._own_top
        # A run could write, and the user then commit, a namesake that is not guarded.
        return name if own and self._files.judge("write", f"{own}/{name}") is not ALLOW else None

    def _is_known(self, path: str, content: Content) -> bool:
        name = self._name(path)
        present = [path, f"{self._own_top}/{name}"] if name else [path]
        if stat.S_ISLNK(content.mode):  # its target would not be guarded until the next run
            present, name = [path], None
        for each in present:
            old = read_content(each)
            if old and old.digest == content.digest:
                return True
        return bool(name and self.history and self.history.user_has(name, content.data))

    def _may_remove(self, wish: Wish) -> bool:
        """Removing a settings file can remove deny rules. So it goes only as the user's history has it go."""
        old, name = read_content(wish.path), self._name(wish.path)
        argv, is_built_in = wish.process.argv, (wish.judgement.source or "").startswith(OWN)
        if not old or (is_built_in and git.only_starts_programs(wish.path)):
            return True
        folder, root = _outside_guard(self._files, wish.path), self._files.project.root
        if folder.startswith(root + "/") and is_built_in and ("worktree", "remove") in pairwise(argv):
            return True
        if not name or not self.history or git.only_removes(argv) or subcommand_of(argv) == "apply":
            return False
        return self.history.user_has(name, old.data) and self.history.user_has(name, None)


def _let_age(path: str) -> None:
    """Git doubts a file that changed in the second in which it writes its index, and would find it stale."""
    found = status_at(path)
    rest = int(found.st_mtime) + 1 + _CLOCK_SLACK_SECONDS - time.time() if found else 0
    if 0 < rest < 2:
        time.sleep(rest)


@contextmanager
def _reading_index() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise Refusal(f"cannot find the held files in git's index: {error}") from None


def _outside_guard(files: FilePolicy, path: str) -> str:
    """The nearest folder above the path that is not guarded, nor an agent's own."""
    folders = disk.upwards(posixpath.dirname(path))
    return next((folder for folder in folders if files.judge_link(folder) is ALLOW), "/")
