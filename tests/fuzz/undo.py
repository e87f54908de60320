"""Targets: git's index, which a run can write, and a journal, which a crash can damage."""

import struct
from contextlib import suppress

from deedboxd.policy import git_index
from deedboxd.policy.undo import lines, patch
from fuzz.target import MIB, halves, target

_ENTRY = bytes(60) + b"\0\1a"
_STATE = lines.State(0o100644, 1, 2, 3, 4, 5, 1, 3)


@target(MIB, b"DIRC" + struct.pack(">II", 2, 1) + _ENTRY + bytes(21), b"DIRC\0\0\0\4\0\0\0\0" + bytes(20))
def index(data):
    git_index.staged_digest(data)
    with suppress(ValueError):
        git_index.unmarked(git_index.marked(data, {b"a": b""}, "sha1"), b"a", "sha1")
    with suppress(ValueError):
        git_index.without(data, {b"a": b""}, "sha1")


@target(MIB, lines.frame(lines.Entry(1, 0, "delete", b"/a", _STATE)) + lines.frame(lines.Closed()))
def journal(data):
    list(lines.parse(data))


@target(MIB, b"one\none\ntwo", b"\0\n\1")
def file_patch(data):
    old, new = halves(data)
    sides = (patch.Version("a", 0o100644, side) for side in (old.replace(b" ", b"\n"), new))
    assert bool(patch.file_patch(*sides, True)) == (old.replace(b" ", b"\n") != new)
