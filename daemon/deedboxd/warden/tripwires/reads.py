"""Decides an open for reading, from the path that the call gives.

It is a tripwire: a permitted call is let through, and the kernel then reads the path again. The wall behind
it is the mount that covers a hidden path. A path that cannot be resolved fails the call.
"""

import errno
import os
import stat
from functools import lru_cache

from msgspec.structs import replace

from deedboxd.host import kernel, repository
from deedboxd.policy.benign_denials import is_routine, is_settings_lookup
from deedboxd.policy.deeds import ALLOW, Judgement
from deedboxd.policy.file_entries import OWN, PRIVATE_HOME
from deedboxd.policy.files import OUTSIDE, FilePolicy
from deedboxd.policy.loaded_settings import masked_read
from deedboxd.policy.patterns import within
from deedboxd.warden.record.lineage import Process
from deedboxd.warden.tripwires.absences import Absences
from deedboxd.warden.tripwires.masked_git import is_converter
from deedboxd.warden.tripwires.masked_reads import MaskedReads
from deedboxd.warden.tripwires.ordinary_work import OrdinaryWork
from deedboxd.warden.tripwires.paths import Paths
from deedboxd.warden.walls.calls.call_context import CallContext
from deedboxd.warden.walls.calls.listener import Call
from deedboxd.warden.walls.files.wall import FileWall

MAX_HARMLESS = 4096
_TRACKED = "git tracks this file, so `git show` still prints it"
_TODO = "/git-rebase-todo"
_STALE = Judgement(
    "deny", "a change to it is held", OWN, note="git would record the old content. See: deedbox allow --list"
)


@lru_cache(maxsize=1)
def _harmless_under(files: FilePolicy) -> set[str]:
    """The system's files, such as libraries and headers, that the session's runs have read under a policy."""
    return set()


class Reads:
    def __init__(self, context: CallContext, wall: FileWall, ordinary: OrdinaryWork) -> None:
        self._context, self._wall, self._ordinary = context, wall, ordinary
        self._files, self._view, self._listener = context.policy.files, context.view, context.listener
        self._paths, self._stale = Paths(context.view), wall.checkouts.stale
        self._harmless = _harmless_under(self._files)
        self._in_project = self._files.project.root + "/"
        self.masked, self._absences = MaskedReads(context), Absences(context)

    def open(self, call: Call, folder: int, address: int, flags: int) -> None:
        """Most of a run's calls come here and are harmless, so those take the shortest way."""
        name = self._context.memory.path(call.pid, address)
        if name in self._harmless:
            self._listener.proceed(call)
            return
        if not name:
            raise OSError(errno.ENOENT, "an empty path")
        path = self._paths.locate(call.pid, folder, name, not flags & os.O_NOFOLLOW)
        is_in_project = path.startswith(self._in_project)
        if not is_in_project:  # it may be in the project's new place
            self._context.place.require_unmoved()
        files = self._files
        may_be_refused = files.may_be_unreadable(path) or (
            files.ignore_files and self._is_ignored(call, path)
        )
        if may_be_refused or path.endswith(_TODO) or path in self._stale:
            self._decide(call, path, flags)
        elif self.masked.concerns(path):
            self.masked.open(call, path, flags)
        else:
            self._absences.note_open(path, call.pid)
            if path == name and not (is_in_project or flags & os.O_NOFOLLOW):
                self._remember(path)
            self._listener.proceed(call)

    def _remember(self, path: str) -> None:
        """A path with no symlink, of which no run can change any part, stays as harmless as it is now."""
        is_fixed = not path.startswith(("/proc/", "/dev/")) and self._files.write_entry(path) is OUTSIDE
        if is_fixed and len(self._harmless) < MAX_HARMLESS:
            self._harmless.add(path)

    def finish(self, failed: bool) -> list[str]:
        """Call it when the command ends. Returns lines that say what the run read masked."""
        self._context.masks.settle()
        if failed:
            self._absences.explain()
        return self.masked.lines(failed)

    def _is_ignored(self, call: Call, path: str) -> bool:
        return self._ordinary.ignoring(self._context.lineage.of(call.pid), path) is not None

    def _decide(self, call: Call, path: str, flags: int) -> None:
        context = self._context
        process = context.lineage.of(call.pid)
        judgement = self._ordinary.files_for(process).judge("read", path)
        if judgement is ALLOW:
            judgement = self._ordinary.ignoring(process, path) or ALLOW
        if judgement is ALLOW and path in self._stale and context.is_git(process):
            judgement = _STALE
        mode = self._view.mode(path)
        if judgement is ALLOW and stat.S_ISREG(mode) and self._wall.git.role(path) == "todo":
            self._give(call, self._wall.git.seen(path), flags)
            return
        if judgement is ALLOW and self.masked.concerns(path):
            self.masked.open(call, path, flags)
            return
        absent = not mode and not os.path.lexists(path)
        if judgement is ALLOW or absent or (stat.S_ISDIR(mode) and self._is_scaffold(path)):
            self._listener.proceed(call)
            return
        if (masked := self._ordinary.masked_settings(process, path, judgement)) is not None:
            context.recorder.record(process, "read", path, masked_read(judgement))
            self._give(call, masked, flags)
            return
        if judgement.action == "deny" and is_routine("read", path, process.program, process.argv):
            judgement = replace(judgement, probe=True)
        if judgement.rule == PRIVATE_HOME and is_settings_lookup(path, process.argv):
            judgement = replace(judgement, probe=True)
        self._absences.note_denial(path)
        if judgement is not _STALE and self._is_tracked(path):
            if context.is_git(process) and "--no-index" not in process.argv:
                self._listener.proceed(call)
                return
            if is_converter(process):
                self.masked.open(call, path, flags)
                return
            judgement = replace(judgement, note=_TRACKED)
        elif stat.S_ISDIR(mode) and context.is_git(process):
            judgement = replace(judgement, probe=True)  # it lists every folder, looking for new files
        if judgement.action != "deny" and self.masked.concerns(path):
            self._masked_once_settled(call, process, path, judgement, flags)
            return
        context.conclude(call, process, "read", path, judgement, errno.EACCES if mode else errno.ENOENT)

    def _masked_once_settled(
        self, call: Call, process: Process, path: str, judgement: Judgement, flags: int
    ) -> None:
        """A rule that only logs, or a person's yes, opens the file, and its secrets stay masked."""

        def then(settled: Judgement) -> None:
            self._context.recorder.record(process, "read", path, settled)
            if settled.action == "deny":
                self._listener.finish(call, errno.EACCES)
            else:
                self._wall.fail_on_error(call, self.masked.open, call, path, flags)

        self._context.recorder.settle(process, "read", path, judgement, then, call.id)

    def _give(self, call: Call, content: bytes, flags: int) -> None:
        """Answers the open with these bytes in place of the file's."""
        with open(kernel.memfd_create("shown"), "w+b", buffering=0) as memory:
            memory.write(content)
            memory.seek(0)
            self._listener.give_file(call, memory.fileno(), flags)

    def _is_scaffold(self, folder: str) -> bool:
        """A hidden folder with something shown in it lists only that."""
        mounts = (*self._context.launch.plan.mounts, *self._context.launch.plan.late)
        masked = any(mount.kind == "hide" and within(folder, mount.path) for mount in mounts)
        return masked and (folder == "/run" or any(mount.path.startswith(folder + "/") for mount in mounts))

    def _is_tracked(self, path: str) -> bool:
        root = self._files.project.root
        return within(path, root) and path in repository.tracked(root, self._context.launch.commit)
