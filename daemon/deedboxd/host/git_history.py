"""Tells whether the user already had a file's content, or a run brought it.

A run can forge commits and move any ref, also for a later run to use. So a ledger notes, in order, which
tips the refs had while no run was moving them (the user's), and which ones runs left behind. Content belongs
to whoever had it first. A run can also overwrite git's objects, so each one is checked against its name.
Whatever cannot be read, or lies past the limit, counts as not the user's.
"""

import fcntl
import hashlib
import io
import os
import re
import subprocess
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, cast

from msgspec import Struct

from deedboxd.errors import Refusal
from deedboxd.host import disk, repository
from deedboxd.host.state_file import name_for, read_state, write_state
from deedboxd.policy.git_index import blob_ids, object_id

_VERSION = 1
MAX_COMMITS = 20_000
_MAX_OBJECT_BYTES = 16 << 20
_MAX_REMEMBERED = 1000
_MAX_SECONDS = 30
_OBJECT_NAME = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")
_FILE_MODES = (b"100644", b"100755")


class _Tips(Struct):
    by_run: bool
    commits: list[str]


class _Ledger(Struct):
    tips: list[_Tips] = []
    # True from a run's first change to a ref until its tips are noted. A killed warden leaves it true.
    runs_at_work: bool = False
    # A digest of each name and content that a guarded file had when git replaced it.
    replaced: list[str] = []


class History:
    """For one run. Call `begin` before it changes a ref, and `end` once it has no process left."""

    def __init__(self, state: str, git_dir: str) -> None:
        self._git_dir = git_dir
        self._folder = f"{state}/history/{name_for(git_dir)}"
        # Each run that is at work holds a shared lock on this.
        self._presence: IO[bytes] | None = None

    @property
    def is_at_work(self) -> bool:
        return self._presence is not None

    def begin(self) -> None:
        if not self._presence:
            with self._editing() as ledger:
                self._note_tips(ledger)
                ledger.runs_at_work = True
                self._presence = open(self._folder + "/at-work", "ab")  # noqa: SIM115
                fcntl.flock(self._presence, fcntl.LOCK_SH)

    def end(self) -> None:
        if self._presence:
            with self._editing() as ledger, self._presence as presence:
                fcntl.flock(presence, fcntl.LOCK_UN)
                if self._note_tips(ledger):
                    with suppress(BlockingIOError):
                        fcntl.flock(presence, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        ledger.runs_at_work = False
                        fcntl.flock(presence, fcntl.LOCK_UN)
            self._presence = None

    def remember(self, name: str, data: bytes) -> None:
        """Notes content that the user's guarded file holds now, so that git may bring it back."""
        with self._editing() as ledger:
            ledger.replaced = [*ledger.replaced[-_MAX_REMEMBERED:], _digest(name, data)]

    def user_has(self, name: str, data: bytes | None) -> bool:
        """Whether this path in the checkout has held these bytes. None asks if it was absent."""
        self.begin()
        ledger = self._read()
        if data is not None and _digest(name, data) in ledger.replaced:
            return True
        argv, env = repository.command("/", "--git-dir", self._git_dir, "cat-file", "--batch")
        pipe = subprocess.PIPE
        with subprocess.Popen(
            argv, bufsize=0, env=env, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
        ) as git:
            # A run can put a FIFO in an object's place, on which git would wait for ever.
            limit = threading.Timer(_MAX_SECONDS, git.kill)
            limit.start()
            try:
                return _Search(git, name, data).user_had_it_first(ledger.tips)
            except (BrokenPipeError, EOFError):
                return False
            finally:
                limit.cancel()
                git.kill()

    def _read(self) -> _Ledger:
        return read_state(self._folder + "/ledger.json", _Ledger, _VERSION, "delete it") or _Ledger()

    @contextmanager
    def _editing(self) -> Iterator[_Ledger]:
        os.makedirs(self._folder, 0o700, exist_ok=True)
        with open(self._folder + "/turn", "ab") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            try:
                ledger = self._read()
                yield ledger
                write_state(self._folder + "/ledger.json", ledger, _VERSION)
            finally:
                fcntl.flock(turn, fcntl.LOCK_UN)

    def _note_tips(self, ledger: _Ledger) -> bool:
        """False if git cannot list them. Then those that appear later still count as a run's."""
        try:
            reached, named = set(self._git("rev-list", "--no-walk", "--all").split()), self._named_by_refs()
        except Refusal:
            return False
        # Where a symbolic ref or a tag leads can change while no ref does, so neither speaks for the user.
        found = reached | named if ledger.runs_at_work else reached & named
        new = found - {commit for tips in ledger.tips for commit in tips.commits}
        if new:
            ledger.tips.append(_Tips(ledger.runs_at_work, sorted(new)))
        return True

    def _named_by_refs(self) -> set[str]:
        """The objects whose names stand in a ref itself, or in a detached HEAD."""
        values = self._git("for-each-ref", "--format=%(symref)%(objectname)").split()
        worktrees = self._git_dir + "/worktrees"
        folders = (self._git_dir, *(f"{worktrees}/{name}" for name in disk.names_in(worktrees)))
        values += (disk.peek(folder + "/HEAD").strip() for folder in folders)
        return set(filter(_OBJECT_NAME.fullmatch, values))

    def _git(self, *args: str) -> str:
        return os.fsdecode(repository.run_git("/", "--git-dir", self._git_dir, *args))


def _digest(name: str, data: bytes) -> str:
    return hashlib.sha256(os.fsencode(name) + b"\0" + data).hexdigest()


class _Search:
    """Looks through commits for one state of one file."""

    def __init__(self, git: "subprocess.Popen[bytes]", name: str, data: bytes | None) -> None:
        assert git.stdin and git.stdout
        self._requests, self._answers = git.stdin, io.BufferedReader(cast(io.RawIOBase, git.stdout))
        self._names, self._data = os.fsencode(name).split(b"/"), data
        self._verdicts: dict[tuple[str, int], bool] = {}

    def user_had_it_first(self, ledger: list[_Tips]) -> bool:
        seen: set[str] = set()
        for tips in ledger:
            waiting = deque(commit for commit in tips.commits if commit not in seen)
            seen.update(waiting)
            while waiting:
                header = self._read(waiting.popleft(), "commit").partition(b"\n\n")[0]
                fields = [line.decode("latin-1").partition(" ")[::2] for line in header.split(b"\n")]
                if fields[0][0] == "tree" and self._has_it(fields[0][1], 0):
                    return not tips.by_run
                # What lies behind a run's tip is not the user's by that way, but may be by an earlier one.
                if not tips.by_run and len(seen) < MAX_COMMITS:
                    parents = [value for key, value in fields if key == "parent" and value not in seen]
                    seen.update(parents)
                    waiting += parents
        return False

    def _has_it(self, tree: str, depth: int) -> bool:
        if (tree, depth) not in self._verdicts:
            self._verdicts[tree, depth] = self._look_in(tree, depth)
        return self._verdicts[tree, depth]

    def _look_in(self, tree: str, depth: int) -> bool:
        listing = self._read(tree, "tree")
        mode, entry = _entry_in(listing, self._names[depth], len(tree) // 2)
        if not mode:
            return self._data is None and object_id("tree", listing, _algorithm(tree)).hex() == tree
        if depth + 1 < len(self._names):
            return mode == b"40000" and self._has_it(entry.hex(), depth + 1)
        return (
            self._data is not None and mode in _FILE_MODES and entry in blob_ids(self._data, _algorithm(tree))
        )

    def _read(self, name: str, kind: str) -> bytes:
        """The object's content, or nothing if it is missing or is not what its name says."""
        self._requests.write(name.encode("latin-1") + b"\n")
        answer = self._answers.readline()
        if answer.endswith(b" missing\n"):
            return b""
        size = answer.rpartition(b" ")[2].strip()
        if not size.isdigit() or int(size) > _MAX_OBJECT_BYTES:
            raise EOFError
        data = self._answers.read(int(size) + 1)[:-1]
        return data if object_id(kind, data, _algorithm(name)).hex() == name else b""


def _algorithm(name: str) -> str:
    return "sha1" if len(name) == 40 else "sha256"


def _entry_in(tree: bytes, name: bytes, id_bytes: int) -> tuple[bytes, bytes]:
    """The mode and object of a name in a tree, both empty if it has none."""
    start = 0
    while (end := tree.find(b"\0", start)) > 0:
        mode, _, found = tree[start:end].partition(b" ")
        start = end + 1 + id_bytes
        if found == name:
            return mode, tree[end + 1 : start]
    return b"", b""
