"""Words the line that follows a run which destroyed work that git cannot bring back.

It errs towards silence for what is made again and again, since a line after every build would not be read.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice

from deedbox.api.text import number_of
from deedboxd.errors import Refusal
from deedboxd.host import repository
from deedboxd.host.disk import checkout_of
from deedboxd.host.undo import looking
from deedboxd.host.undo.made import MadeByRuns
from deedboxd.policy.context import Project
from deedboxd.policy.git_index import MAX_INDEX_BYTES, object_id, read_index
from deedboxd.policy.output_names import is_build_output, is_in_git, looks_built
from deedboxd.policy.undo.effects import Effect
from deedboxd.policy.undo.patch import is_binary
from deedboxd.policy.undo.replay import File, Node
from deedboxd.runs.undo.following import Follower

_MAX_READ_BYTES = 4 << 20
# Git is asked about this many files at a time. The first that it lacks ends the search.
_FIRST_BATCH, _BATCH = 10, 500
_WORD = re.compile(rb"[\w\x80-\xff]+")


class LostWork:
    def __init__(self, follower: Follower, project: Project) -> None:
        self._follower, self._record, self._project = follower, follower.record, project
        self._effects = [effect for effect in follower.effects() if effect.old and effect.kind != "moved"]
        self._made = MadeByRuns(self._record.project_folder, project.root)

    def line(self) -> str | None:
        root, parts = self._project.root, []
        unsaved = [effect.path for effect in self._effects if effect.old and self._is_unsaved(effect.old)]
        unsaved = [path.removeprefix(root + "/") for path in unsaved if not is_build_output(path, root)]
        if unsaved:
            files = number_of(len(unsaved), "file")
            parts.append(f"undo cannot bring back {files} that it had no room for, such as {unsaved[0]}")
        path = next(self._repositories(), None) or next(self._files(), None)
        if path:
            name = path.removeprefix(root + "/")
            parts.append(
                f"this run destroyed work that git cannot bring back, such as {name}. "
                f"To restore it, run outside the sandbox: deedbox undo --run {self._record.run}"
            )
        return "; ".join(parts) or None

    def _is_unsaved(self, node: Node) -> bool:
        file = node.file
        if not file or file.before.identity not in self._follower.unsaved or not file.before.size:
            return False
        return file.written or (node.removed and not file.link)

    def _repositories(self) -> Iterator[str]:
        """Those that lost their HEAD, but for a clone that a run had made inside the project."""
        for effect in self._effects:
            file = effect.path.endswith("/.git/HEAD") and effect.kind == "removed" and _file_of(effect)
            if file:
                top = effect.path.removesuffix("/.git/HEAD")
                is_scratch = looks_built(top, self._project.root) or self._made.how(effect.path, file.before)
                if top == self._project.root or not is_scratch:
                    yield top + "/.git"

    def _files(self) -> Iterator[str]:
        suspects = self._suspects()
        batch = list(islice(suspects, _FIRST_BATCH))
        while batch:
            yield from self._unknown_to_git(batch)
            batch = list(islice(suspects, _BATCH))

    def _suspects(self) -> Iterator[tuple[str, bytes | None]]:
        """The paths and old contents that are gone, unless git's index shows that it has them."""
        for effect in self._effects:
            path, file = effect.path, _file_of(effect)
            if not file or is_in_git(path) or looks_built(path, self._project.root):
                continue
            if (path, file.before.size % 2**32, file.before.modified) not in self._staged:
                content = self._content(file, _MAX_READ_BYTES)
                if self._is_destroyed(effect, file, content):
                    yield path, content

    def _content(self, file: File, limit: int) -> bytes | None:
        kept = file.copy or file.link
        return self._record.content(kept.saved) if kept and kept.saved.size <= limit else None

    def _is_destroyed(self, effect: Effect, file: File, old: bytes | None) -> bool:
        """Whether the old content is gone, rather than edited, generated anew, or cleaned up."""
        new, end = effect.new, effect.new and effect.new.end and effect.new.end.state
        if not new or not end or not end.size:
            how = self._made.how(effect.path, file.before)
            # A run's own scratch file is removed by its name.
            is_named = os.path.basename(effect.path) in self._follower.header.command
            return not how or not (how == "generated" or is_named or old is None or is_binary(old))
        content = looking.read(new.path or "", _MAX_READ_BYTES)
        if old is None or content is None or is_binary(old):
            is_gone = 2 * end.size < file.before.size
        elif content.startswith(old):
            is_gone = False
        elif self._follower.is_by_git(new):  # what git overwrites was not edited: it was discarded
            return self._made.how(effect.path, file.before) != "generated"
        else:
            words = Counter(_WORD.findall(old))
            is_gone = 2 * (words - Counter(_WORD.findall(content))).total() > words.total()
        return is_gone and not self._made.how(effect.path, file.before)

    @cached_property
    def _staged(self) -> set[tuple[str, int, int]]:
        """The path, size and time of each file that git's index knew to equal a blob, when the run began."""
        if not self._project.git_dir:
            return set()
        index, root = self._project.git_dir + "/index", self._project.root
        file = next((_file_of(effect) for effect in self._effects if effect.path == index), None)
        content = self._content(file, MAX_INDEX_BYTES) if file else looking.read(index, MAX_INDEX_BYTES)
        entries = read_index(content or b"") or ()
        return {(f"{root}/{os.fsdecode(entry.name)}", entry.size, entry.modified) for entry in entries}

    def _unknown_to_git(self, files: list[tuple[str, bytes | None]]) -> Iterator[str]:
        ids = {
            path: {object_id("blob", old, kind).hex() for kind in ("sha1", "sha256")}
            for path, old in files
            if old
        }
        asked = "".join(f"{each}\n" for both in ids.values() for each in both).encode()
        known: set[str] = set()
        for checkout in {checkout_of(path) for path in ids} - {""}:
            with suppress(Refusal):
                answer = repository.run_git(checkout, "cat-file", "--batch-check", stdin=asked, seconds=5)
                known.update(line.split()[0] for line in answer.decode().splitlines() if " blob " in line)
        yield from (path for path, _ in files if known.isdisjoint(ids.get(path, ())))


def _file_of(effect: Effect) -> File | None:
    """The file, if it had content, and the record keeps it."""
    file = effect.old and effect.old.file
    return file if file and file.before.size and (file.copy or file.link) else None
