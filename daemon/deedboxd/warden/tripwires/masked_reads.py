"""Decides what a reader of a .env file gets: the file, a masked copy, or for git a refusal.

It is a tripwire, but for the files that have a mount. It guarantees that a git which no run has changed reads
no stand-in, except into the filter that throws it away.
"""

import os
from contextlib import suppress

from deedboxd.host import disk
from deedboxd.host.project_root import checkout_top
from deedboxd.policy import dotenv, git_masking
from deedboxd.policy.allow_command import allow_command
from deedboxd.policy.deeds import Grant
from deedboxd.policy.judgement import ALLOW, Judgement
from deedboxd.warden.record.lineage import Process
from deedboxd.warden.walls.calls.call_context import CallContext

# With these, git prints the work tree's file and stores nothing.
_PRINTING = {"grep", "blame", "annotate", "--no-index"}
_STORING = {"add", "commit", "stash", "update-index", "hash-object"}
_COPYING = ("cp", "install")
_MAX_NAMED = 8


class MaskedReads:
    def __init__(self, context: CallContext) -> None:
        self._context, self._masks, self._files = context, context.masks, context.policy.files
        self._read: dict[str, tuple[str, ...]] = {}
        common = self._files.project.git_common_dir
        in_git = common and any(file.git for file in self._masks.known.values())
        self._git_lists = (f"{common}/info/exclude", f"{common}/info/attributes") if in_git else ()

    def concerns(self, path: str) -> bool:
        return self._masks.covers(path) or path in self._git_lists

    def answer(self, path: str, process: Process) -> bytes | Judgement:
        """The bytes to hand out in place of the file's, or else a judgement on opening the file itself."""
        is_git = self._context.is_git(process)
        if path in self._git_lists:
            return self._git_list(path) if is_git else ALLOW
        masked = self._masks.shown(path)
        words = set(process.argv)
        if is_git and (words.isdisjoint(_PRINTING) or not words.isdisjoint(_STORING)):
            return self._for_git(path, process, masked is not None)
        if not masked:
            return ALLOW
        # cp skips a file that is not the one it examined. What git has committed is no secret from a run.
        if process.program in _COPYING and not self._masks.is_mount(path) and self._masks.is_committed(path):
            return ALLOW
        self._read[path] = masked.names
        return ALLOW if self._masks.is_mount(path) else masked.content

    def lines(self) -> list[str]:
        """One line on all that the run read masked."""
        if not self._read:
            return []
        root = self._files.project.root
        names = list(dict.fromkeys(name for each in self._read.values() for name in each))
        paths = _listed([path.removeprefix(root + "/") for path in self._read])
        if not names:
            return []  # only a comment was masked
        command = allow_command(Grant("env.pass", names[0]), root)
        return [f"masked {_listed(names)} in {paths}. To give runs a real value: {command}"]

    def _for_git(self, path: str, process: Process, is_masked: bool) -> Judgement:
        known = self._masks.known.get(path)
        if not is_masked and not dotenv.has_stand_in(self._masks.content(path) or b""):
            return ALLOW
        if known and known.git == "keep" and self._masks.is_mount(path) and _has_filter(process):
            self._read[path] = known.names
            return ALLOW
        if not self._masks.is_mount(path) and self._masks.is_committed(path):
            return ALLOW
        return self._masks.denial(path, "git would record a stand-in, so list the file in .gitignore")

    def _git_list(self, path: str) -> bytes:
        root = self._files.project.root
        top = checkout_top(root, self._files.home) or root
        kind = "ignore" if path.endswith("/exclude") else "keep"
        names = [os.path.relpath(file.path, top) for file in self._masks.known.values() if file.git == kind]
        lines = git_masking.ignore_lines(names) if kind == "ignore" else git_masking.attribute_lines(names)
        own = b""
        with suppress(OSError):
            own = self._context.view.read(path, disk.MAX_BYTES)
        return own + os.fsencode(lines)


def _has_filter(process: Process) -> bool:
    """Git passes over a filter that is not defined, as after `env -i`."""
    with open(f"/proc/{process.pid}/environ", "rb") as file:
        variables = file.read()
    return git_masking.FILTER.encode() in variables and b"GIT_CONFIG_COUNT=" in variables


def _listed(words: list[str]) -> str:
    more = f" and {len(words) - _MAX_NAMED} more" if len(words) > _MAX_NAMED else ""
    return ", ".join(words[:_MAX_NAMED]) + more
