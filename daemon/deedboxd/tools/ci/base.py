"""Reads profiles out of the base branch's commit, and never from the checkout.

Steps can write git's objects and refs. So a job settles on its commit before its first step, and each
object is checked against its name.
"""

import hashlib
import json
import os
import re
import shlex
from collections.abc import Mapping

from deedboxd.config.layers import MAX_DEPTH, MAX_FILES, Reader
from deedboxd.config.runner_secrets import place
from deedboxd.errors import Refusal
from deedboxd.host import disk
from deedboxd.host.repository import git_output
from deedboxd.policy.layer import parse_layer
from deedboxd.policy.patterns import within
from deedboxd.tools.ci.runners import Base

_HASHES = {40: "sha1", 64: "sha256"}
_TREE_MODE, _FILE_MODES = b"40000", (b"100644", b"100755")


class Commit:
    """The files of one commit, under the paths that they would have in the checkout."""

    def __init__(self, top: str, name: str, repository: str = "") -> None:
        """`repository` has the commit, if the checkout does not."""
        self.top, self.name, self._repository = top, name, repository or top
        self._objects: dict[str, bytes] = {}

    def read(self, path: str) -> bytes | None:
        mode, name = _TREE_MODE, self._object("commit", self.name).split(None, 2)[1].decode()
        for part in os.fsencode(os.path.relpath(path, self.top)).split(b"/"):
            if mode != _TREE_MODE:
                break
            if not (entry := self._entry(name, part)):
                return None
            mode, name = entry
        else:
            if mode in _FILE_MODES:
                return self._object("blob", name)
        raise Refusal(f"{self.label(path)} is not a regular file. Links and submodules are not followed")

    def label(self, path: str) -> str:
        return f"{self.name[:12]}:{os.path.relpath(path, self.top)}"

    def _entry(self, tree: str, wanted: bytes) -> tuple[bytes, str] | None:
        form = re.compile(rb"(\d+) ([^\0]+)\0(.{%d})" % (len(tree) // 2), re.DOTALL)
        entries = form.finditer(self._object("tree", tree))
        return next(((entry[1], entry[3].hex()) for entry in entries if entry[2] == wanted), None)

    def _object(self, kind: str, name: str) -> bytes:
        if name not in self._objects:
            content = git_output(self._repository, "cat-file", kind, name)
            if content is None:
                raise Refusal(
                    f"the checkout lacks the {kind} {name} of the base commit {self.name}. "
                    "Fetch that commit in full, with no --filter"
                )
            header = f"{kind} {len(content)}\0".encode()
            if hashlib.new(_HASHES[len(name)], header + content).hexdigest() != name:
                raise Refusal(f"git's object {name}, of the base commit, was tampered with")
            self._objects[name] = content
        return self._objects[name]


def read_event(env: Mapping[str, str]) -> object:
    if not os.path.isfile(path := place(env, "GITHUB_EVENT_PATH")):
        return None
    try:
        with open(path, encoding="utf-8-sig") as file:
            return json.load(file)
    except (ValueError, RecursionError) as error:
        raise Refusal(f"GITHUB_EVENT_PATH: {path} is not valid JSON: {error}") from None


def find_commit(top: str, base: Base | str, repository: str = "") -> Commit:
    """`base` is what the runner names, or a revision that the caller gave."""
    wanted = [base] if isinstance(base, str) else [base.commit, f"refs/remotes/origin/{base.branch}"]
    for revision in filter(None, wanted):
        query = ("rev-parse", "--verify", "--quiet", "--end-of-options", revision + "^{commit}")
        if "\0" not in revision and (found := git_output(repository or top, *query)):
            return Commit(top, found.decode().strip(), repository)
    if isinstance(base, str):
        raise Refusal(f"--base: the checkout has no commit {base!r}. Fetch it first")
    refspec = shlex.quote(f"+refs/heads/{base.branch}:refs/remotes/origin/{base.branch}")
    raise Refusal(
        f"the profile comes from the branch {base.branch}, which this checkout lacks. "
        f"Before the first step, run: git fetch --depth=1 origin {refspec}"
    )


class CommitReader(Reader):
    """Takes files in the checkout from the commit, and others from the disk."""

    def __init__(self, home: str, commit: Commit) -> None:
        super().__init__(home)
        self._commit = commit

    def add_file(self, path: str, trail: tuple[str, ...] = ()) -> bool:
        if not within(path, self._commit.top):
            return super().add_file(path, trail)
        label = self._commit.label(path)
        if label in trail:
            raise Refusal("profiles extend each other in a cycle: " + " -> ".join((*trail, label)))
        if len(trail) > MAX_DEPTH or len(self.contents) >= MAX_FILES:
            raise Refusal(
                f"{label}: `extends` goes past the limit of {MAX_DEPTH} levels or {MAX_FILES} files"
            )
        if (content := self._commit.read(path)) is None:
            if trail:
                raise Refusal(f"{trail[-1]}: extends: there is no file {label}")
            return False
        if len(content) > disk.MAX_BYTES:
            raise Refusal(f"{label} is larger than the limit of {disk.MAX_BYTES >> 20} MiB")
        self.contents[path] = content
        self._add(label, parse_layer(content, label), os.path.dirname(path), trail)
        return True
