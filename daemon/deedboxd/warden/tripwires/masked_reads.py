"""Answers an open of a file that may hold secrets: with the file, a masked copy, or for git a refusal.

It is a tripwire, but for the files that have a mount. It guarantees that a git which no run has changed reads
no stand-in, except into the filter that throws it away.
"""

import ctypes
import errno
import os
import posixpath
from contextlib import suppress

from deedbox.api.text import first_few
from deedboxd.host import kernel
from deedboxd.policy import dotenv, git_masking
from deedboxd.policy.allow_command import allow_command
from deedboxd.policy.deeds import ALLOW, Grant, Judgement
from deedboxd.policy.secret_files import is_tool_settings, may_hold_secrets
from deedboxd.warden.record.lineage import Process
from deedboxd.warden.tripwires.masked_git import GIT_FILES, MaskedGit, is_converter
from deedboxd.warden.walls.calls.call_context import CallContext
from deedboxd.warden.walls.calls.listener import Call
from deedboxd.warden.walls.calls.masks import COPYING
from deedboxd.warden.walls.calls.seccomp import DRAFT_DESCRIPTOR
from deedboxd.warden.walls.mounts import copy_mode_and_times

# With these, git prints the work tree's file and stores nothing.
_PRINTING = {"grep", "blame", "annotate", "--no-index"}
_STORING = {"add", "commit", "stash", "update-index", "hash-object"}
# The size of a `struct stat`.
_STAT_BYTES = 144 if os.uname().machine == "x86_64" else 128
_MAX_NAMED = 8


class MaskedReads:
    def __init__(self, context: CallContext) -> None:
        self._context, self._masks, self._files = context, context.masks, context.policy.files
        self._git = MaskedGit(context)
        # By thread, the file that its DRAFT_DESCRIPTOR stands for.
        self._compared: dict[int, str] = {}
        # For each file with a login, whether a command named it. Tools read theirs as a matter of course.
        self._logins_read: dict[str, bool] = {}

    def concerns(self, path: str) -> bool:
        """Every read asks this."""
        if may_hold_secrets(path) or path in self._masks.known or path.startswith("/tmp/"):
            return (
                self._masks.covers(path) or path.endswith(GIT_FILES) or bool(git_masking.version_name(path))
            )
        return path.endswith(GIT_FILES)

    def open(self, call: Call, path: str, flags: int) -> None:
        process = self._context.lineage.of(call.pid)
        answer = self._answer(path, process)
        if isinstance(answer, bytes):
            self._give(call, path, answer, flags, process.program in COPYING)
        elif answer is ALLOW:
            self._context.listener.proceed(call)
        else:
            self._context.conclude(call, process, "read", path, answer, errno.EACCES)

    def answers_status(self, call: Call) -> bool:
        """Answers an `fstat` of DRAFT_DESCRIPTOR as for the real file, where that is a masked copy."""
        path = self._compared.pop(call.pid, None)
        if not path or call.name == "close":
            return False
        status, real = ctypes.create_string_buffer(_STAT_BYTES), self._context.view.open(path)
        with kernel.closed_after(real):
            kernel.syscall("fstat", real, ctypes.addressof(status))
        kernel.write_memory(call.pid, call.args[1 if call.name == "fstat" else 2], status.raw)
        self._context.listener.finish(call, 0)
        return True

    def lines(self, failed: bool) -> list[str]:
        """One line on the variables that the run read masked, and one on logins if they may matter."""
        root, reads = self._files.project.root, self._masks.reads
        lines = []
        names = list(dict.fromkeys(name for read in reads.values() for name in read.names))
        if names:  # else only a comment was masked
            paths = [path for path, read in reads.items() if read.names]
            command = allow_command(Grant("env.pass", names[0]), root)
            listed, where = first_few(names, _MAX_NAMED), self._places(paths)
            lines.append(f"masked {listed} in {where}. To give runs a real value: {command}")
        may_lack_login = failed and self._context.recorder.has_called_out
        paths = [path for path, is_named in self._logins_read.items() if is_named or may_lack_login]
        paths += (path for path in self._git.missed_logins() if may_lack_login and path not in paths)
        if paths:
            command = allow_command(Grant("files.show", self._files.spell(paths[0])), root)
            lines.append(
                f"masked the login in {self._places(paths)}. It is only added to downloads. "
                f"To give it to runs: {command}"
            )
        return lines

    def _places(self, paths: list[str]) -> str:
        listed = first_few([path.removeprefix(self._files.project.root + "/") for path in paths], _MAX_NAMED)
        is_in_history = any(map(self._git.is_in_history, paths))
        return listed + (", though a run can still dig what is committed out of git" if is_in_history else "")

    def _answer(self, path: str, process: Process) -> bytes | Judgement:
        """The bytes to hand out in place of the file's, or else a judgement on opening the file itself."""
        is_git = self._context.is_git(process)
        if path.endswith(GIT_FILES):
            if not is_git and path in self._context.launch.plan.without_logins:
                self._note(path, (), process)
            return self._git.own_file(path, process) if is_git else ALLOW
        if not self._masks.covers(path):
            is_version = is_converter(process) and git_masking.version_name(path)
            return self._git.version(path, process) if is_version else ALLOW
        masked = self._masks.shown(path)
        words = set(process.argv)
        if is_git and (words.isdisjoint(_PRINTING) or not words.isdisjoint(_STORING)):
            return self._for_git(path, process, masked is not None)
        if not masked:
            return ALLOW
        self._note(path, masked.names, process)
        return ALLOW if self._masks.is_mount(path) else masked.content

    def _note(self, path: str, names: tuple[str, ...], process: Process) -> None:
        self._masks.note_read(path, names, process)
        if is_tool_settings(path) or path.endswith(GIT_FILES):
            is_named = any(word.endswith(posixpath.basename(path)) for word in process.argv)
            self._logins_read[path] = is_named or self._logins_read.get(path, False)

    def _for_git(self, path: str, process: Process, is_masked: bool) -> Judgement:
        known = self._masks.known.get(path)
        if not is_masked and not dotenv.has_stand_in(self._masks.content(path) or b""):
            return ALLOW
        if known and known.git == "keep" and self._masks.is_mount(path) and _has_filter(process):
            self._masks.note_read(path, known.names, process)
            return ALLOW
        if not self._masks.is_mount(path) and self._masks.is_committed(path):
            return ALLOW
        return self._masks.denial(path, "git would record a stand-in, so leave the file out")

    def _give(self, call: Call, path: str, content: bytes, flags: int, is_compared: bool) -> None:
        """cp skips a file that, by `fstat`, is not the one it examined. So it gets DRAFT_DESCRIPTOR.

        That is the only descriptor whose `fstat` the filter traps.
        """
        with open(kernel.memfd_create("shown"), "w+b", buffering=0) as memory:
            memory.write(content)
            memory.seek(0)
            with suppress(FileNotFoundError):
                copy_mode_and_times(os.lstat(self._context.view.outside(path)), memory.fileno())
            if is_compared:
                self._compared[call.pid] = path
            number = DRAFT_DESCRIPTOR if is_compared else None
            self._context.listener.give_file(call, memory.fileno(), flags, number)


def _has_filter(process: Process) -> bool:
    """Git passes over a filter that is not defined, as after `env -i`."""
    with open(f"/proc/{process.pid}/environ", "rb") as file:
        variables = file.read()
    return git_masking.FILTER.encode() in variables and b"GIT_CONFIG_COUNT=" in variables
