"""Has git pass over masked files, and print their history without the secrets.

It adds lines to what git reads of its own files, as `policy/git_masking.py` words them. For history this is
only a tripwire: it keeps the usual commands from printing a secret, and git's objects stay readable.
"""

import os
import posixpath
from contextlib import suppress

from msgspec.structs import replace

from deedboxd.host import disk, repository
from deedboxd.host.masked_files import read_regular
from deedboxd.host.project_root import checkout_top
from deedboxd.policy import git_masking
from deedboxd.policy.arguments import read_arguments
from deedboxd.policy.deeds import ALLOW, Judgement
from deedboxd.policy.git_commands import subcommand_of
from deedboxd.policy.patterns import within
from deedboxd.warden.record.lineage import Process
from deedboxd.warden.walls.calls.call_context import CallContext

GIT_FILES = ("/info/exclude", "/info/attributes", "/config")


def is_converter(process: Process) -> bool:
    """Whether it is the `cat` to which git hands a version of a file."""
    return process.chain[-2:] == ("git", "cat")


def refusal_to_print(context: CallContext, git: Process, cwd: str) -> Judgement | None:
    """Why git must not start, if its arguments ask for a version with a secret, as it is."""
    masks, files, root = context.masks, context.policy.files, context.policy.files.project.root
    for version in git_masking.named_versions(git.argv):
        flags = read_arguments("git", git.argv[1:]).flags
        moves = (flag.value or "" for flag in flags if flag.leading and flag.spellings[0] == "-C")
        folder, name = os.path.realpath(os.path.join(cwd, *moves)), version.rpartition(":")[2]
        top = checkout_top(folder, files.home)
        if not top or not (within(top, root) or within(root, top)) or files.hiding(folder):
            continue
        path = posixpath.normpath(posixpath.join(folder if name.startswith(("./", "../")) else top, name))
        content = repository.git_output(folder, "cat-file", "blob", "--end-of-options", version)
        if content is None and masks.covers(path):
            repository.require_readable(folder)
        if content and masks.covers(path) and masks.store.masked(content, path):
            return masks.denial(path, "git would print its secrets. With --textconv it prints stand-ins")
    return None


class MaskedGit:
    def __init__(self, context: CallContext) -> None:
        self._context, self._masks, self._files = context, context.masks, context.policy.files
        # The files of which an earlier version was masked, each with what its masked lines have stood for.
        self._converted: dict[str, git_masking.Variants] = {}

    def is_in_history(self, path: str) -> bool:
        known = self._masks.known.get(path)
        if path in self._converted or not known:
            return path in self._converted or self._masks.is_committed(path)
        return bool(known.checkout) and known.git != "ignore"

    def own_file(self, path: str, git: Process) -> bytes | Judgement:
        """What git gets of a path that ends as one of GIT_FILES does."""
        view, name = self._context.view, posixpath.basename(path)
        lines = self._added_setting(git) if name == "config" else self._added_lines(name, git)
        git_dir = posixpath.dirname(path).removesuffix("/info")
        if not lines or not (view.mode(git_dir + "/HEAD") and view.mode(git_dir + "/objects")):
            return ALLOW
        own = b""
        with suppress(FileNotFoundError):
            own = view.read(path, disk.MAX_BYTES)
        return own + os.fsencode(lines)

    def _added_setting(self, git: Process) -> str:
        """The commands that convert never write their configuration, so the setting is not saved."""
        return git_masking.CONVERTER_SETTING if git_masking.way_to_mask(git.argv) == "convert" else ""

    def _added_lines(self, name: str, git: Process) -> str:
        """Worktrees share these files, so each git is told only of the checkout that it stands in."""
        known = self._masks.known.values()
        top = checkout_top(os.readlink(f"/proc/{git.pid}/cwd"), self._files.home) if known else None
        if name == "exclude":
            return self._exclusions(git, top) if top else ""
        here = {os.path.relpath(file.path, top): file for file in known if file.checkout == top}
        way = git_masking.way_to_mask(git.argv)
        lines = git_masking.attribute_lines(each for each, file in here.items() if file.git == "keep")
        if way == "convert":
            return lines + git_masking.CONVERTER_LINES
        tracked = {each: file for each, file in here.items() if file.git != "ignore"}
        places = (f"{top}/{word}" for word in git_masking.searched_places(git.argv))
        searches_history = not all(os.path.lexists(place) for place in places)
        for file in tracked.values() if searches_history else ():
            self._masks.note_read(file.path, file.names, git)
        return lines + (git_masking.binary_lines(here) if way == "binary" or searches_history else "")

    def _exclusions(self, git: Process, top: str) -> str:
        """The masked files that the checkout does not track. One that this run has made tracks none."""
        paths = [
            file.path
            for file in self._masks.known.values()
            if (file.checkout, file.git) == (top, "ignore")
            or (within(file.path, top) and not within(file.checkout, top))
        ]
        named = set(map(posixpath.basename, git.argv)) if subcommand_of(git.argv) == "add" else set()
        for path in (path for path in paths if posixpath.basename(path) in named):
            # Git's own message blames a .gitignore. As a probe, this is only told if the command fails.
            denial = replace(self._masks.denial(path, "so git is told to ignore it"), probe=True)
            self._context.recorder.record(git, "read", path, denial)
        return git_masking.ignore_lines(os.path.relpath(path, top) for path in paths)

    def version(self, copy: str, converter: Process) -> bytes | Judgement:
        """What the converter gets of git's copy of a version. That has the file's name, in /tmp."""
        name = git_masking.version_name(copy)
        shown = (entry.pattern.base for entry in self._files.entries if entry.level == "show")
        namesakes = [path for path in (*self._masks.known, *shown) if path.endswith("/" + name)]
        path = namesakes[0] if namesakes else f"{self._files.project.root}/{name}"
        real = self._masks.content(copy) or b""
        masked = self._masks.covers(path) and self._masks.store.masked(real, path)
        if not masked:
            return ALLOW
        self._masks.note_read(path, masked.names, converter)
        if path not in self._converted:  # the work tree's file is converted without a remark
            present = read_regular(path) or b""
            seen = self._masks.store.masked(present, path)
            git_masking.told_apart(
                seen.content if seen else b"", present, self._converted.setdefault(path, {})
            )
        return git_masking.told_apart(masked.content, real, self._converted[path])

    def missed_logins(self) -> list[str]:
        """The configuration files that are without their logins, if git has called a server over HTTP."""
        programs = (process.program for process in self._context.lineage.latest())
        has_called = any(program.startswith("git-remote-http") for program in programs)
        return list(self._context.launch.plan.without_logins) if has_called else []
