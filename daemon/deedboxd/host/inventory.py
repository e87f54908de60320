"""Gathers the facts by which policy/ordinary.py tells output from work.

What is tracked and what is ignored come from the commit that the session began at, never from the work
tree, the index or git's settings, all of which a run can write. A run can also commit a .gitignore for a
later session to find. So each such edit is noted, and a file that is older than an edit must also be
ignored by the commit from before it.
"""

import os
import posixpath
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache

from msgspec import Struct

from deedboxd.errors import Refusal
from deedboxd.host import disk, repository
from deedboxd.host.state_file import name_for
from deedboxd.policy.authors import Authors
from deedboxd.policy.commands import CommandPattern
from deedboxd.policy.files import FilePolicy
from deedboxd.policy.ignores import Ignores
from deedboxd.policy.ordinary import PathFacts, loses_nothing, paths_at_stake
from deedboxd.policy.output_names import holder_of, is_dependency
from deedboxd.policy.patterns import within
from deedboxd.policy.programs import Operands, Program

# A folder with more than this, dependencies aside, counts as work.
MAX_WALKED = 200_000
_MAX_EDITS = 32
# Each line of the record is this word, a time and a commit.
_EDIT_FORMAT = "1"

# Frees a path of symlinks, with or without the one that it ends in.
Resolve = Callable[[str, bool], str]


class Committed(Struct, frozen=True):
    tracked: frozenset[str]
    # A file that was last modified before the time must be ignored by these.
    ignores: tuple[tuple[float, Ignores], ...]


def read_committed(root: str, commit: str, state: str) -> Committed | None:
    """Asks git, which may take long. None if git fails, and then no file of the project is output."""
    edits = [line.split() for line in disk.peek(_edits_file(root, state)).splitlines()]
    try:
        earlier = {each[2]: float(each[1]) for each in edits if each[0] == _EDIT_FORMAT}
        times = {**earlier, commit: float("inf")}
        tracked = repository.tracked(root, commit)
        names = tuple(sorted(path[len(root) + 1 :] for path in tracked if path.endswith("/.gitignore")))
        return Committed(tracked, tuple((when, _ignores(root, at, names)) for at, when in times.items()))
    except (Refusal, ValueError, IndexError):
        return None


def note_ignore_edit(root: str, commit: str, state: str) -> None:
    """Records that a run, in a session that began at the commit, changes a .gitignore now."""
    edits_file = _edits_file(root, state)
    kept = [line for line in disk.peek(edits_file).splitlines() if not line.endswith(" " + commit)]
    lines = [*kept[-_MAX_EDITS:], f"{_EDIT_FORMAT} {time.time()} {commit}"]
    disk.replace(edits_file, "\n".join(lines).encode(), 0o600)


def _edits_file(root: str, state: str) -> str:
    """`state` is Deedbox's state folder, which no run can reach."""
    return f"{state}/ignore-edits-{name_for(root)}"


@lru_cache(maxsize=2 * _MAX_EDITS)
def _ignores(root: str, commit: str, names: tuple[str, ...]) -> Ignores:
    names = tuple(name for name in names if "\n" not in name)
    asked = os.fsencode("".join(f"{commit}:./{name}\n" for name in names))
    rest = repository.run_git(root, "cat-file", "--batch", stdin=asked) if names else b""
    texts = {}
    for name in names:
        header, _, rest = rest.partition(b"\n")
        if not header.endswith(b" missing"):
            size = int(header.split()[2])
            texts[name.removesuffix(".gitignore")] = os.fsdecode(rest[:size])
            rest = rest[size + 1 :]
    return Ignores(texts)


class Inventory:
    def __init__(
        self, files: FilePolicy, committed: Committed | None, authors: Authors, view: str = ""
    ) -> None:
        """`view` is what a path must be prefixed with to reach the files as a run sees them."""
        self._files, self._committed, self._authors, self._view = files, committed, authors, view
        self._root = files.project.root

    def facts(self, path: str) -> list[PathFacts]:
        """Of a resolved path, and of each place that it was moved from."""
        status = None
        with suppress(FileNotFoundError, NotADirectoryError):
            status = os.lstat(self._view + path)
        own = self._facts(path, status)
        origins = () if own.made_by_tool and not own.is_folder else self._authors.origins(path)
        return [own, *(self._facts(origin, status) for origin in origins if status)]

    def is_ordinary_start(self, program: Program, pattern: CommandPattern, resolve: Resolve) -> bool:
        """Whether a tool may start the program, although the pattern of an agent's rule matches it."""
        operands = paths_at_stake(program, pattern)
        try:
            return operands is not None and loses_nothing(self._at_stake(operands, resolve))
        except OSError:
            return False

    def _at_stake(self, operands: Operands, resolve: Resolve) -> Iterator[PathFacts]:
        """What a file utility may change. It may or may not follow an operand that is a link."""
        for operand in (*operands.changed, *operands.replaced):
            for path in {resolve(operand, False), resolve(operand, True)}:
                if operand in operands.changed or not os.path.isdir(self._view + resolve(operand, True)):
                    yield from self._tree(path)

    def _tree(self, top: str) -> Iterator[PathFacts]:
        """The facts of a path and of all below it. A dependency's folder stands for what it holds."""
        waiting = [top]
        for _ in range(MAX_WALKED):
            if not waiting:
                return
            path = waiting.pop()
            found = self.facts(path)
            yield from found
            if found[0].is_folder and all(is_dependency(each.name) for each in found):
                waiting += self._authors.moved_below(path)
            elif found[0].is_folder:
                waiting += (posixpath.join(path, name) for name in os.listdir(self._view + path))
        yield PathFacts(name="/", tracked=True)

    def _facts(self, path: str, status: os.stat_result | None) -> PathFacts:
        files, committed = self._files, self._committed
        in_project = files.project.writable and within(path, self._root)
        name = (path[len(self._root) :] or "/") if in_project else path
        is_folder = status is not None and stat.S_ISDIR(status.st_mode)
        modified = status.st_mtime if status else time.time()
        ignored = False
        if in_project and committed:
            # An absent path may be about to become a folder.
            as_folder = is_folder or not status
            applying = [ignores for until, ignores in committed.ignores if modified < until]
            ignored = all(ignores.covers(name[1:], as_folder) for ignores in applying)
        reads = [rule.read for rule in files.rules if rule.read] if files.ruling("read", path) else []
        covering = [pattern for pattern in reads if pattern.covers(path)]
        beside = posixpath.dirname(path) + "/\0"
        holder = (self._root if in_project else "") + holder_of(name)
        return PathFacts(
            name=name,
            exists=status is not None,
            is_folder=is_folder,
            in_project=in_project,
            scratch=files.write_entry(path).level in ("private", "cache"),
            tracked=in_project and (not committed or path in committed.tracked),
            ignored=ignored,
            made_by_tool=self._authors.is_tools(path, modified),
            read_ruled=bool(covering),
            in_private_folder=any(pattern.covers(holder) for pattern in covering),
            singled_out=not is_folder and not all(pattern.covers(beside) for pattern in covering),
        )
