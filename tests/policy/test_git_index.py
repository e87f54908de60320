"""Git's index is read as git itself lists it."""

import os

import pytest

from deedboxd.policy.git_index import read_index, staged_digest


@pytest.mark.parametrize("hashing", ["sha1", "sha256"])
@pytest.mark.parametrize("version", [2, 3, 4])
def test_entries_are_gits_own_and_only_staging_changes_the_digest(box, hashing, version):
    for name in ("a", "b c", "dir/" + "long" * 60, "dir/sub/\xe9", "z" * 9):
        box.write(name, name)
    box.host(f"git init -q --object-format={hashing}; git add -A; git update-index --index-version {version}")
    if version > 2:
        box.host("git update-index --skip-worktree 'b c'")
    index = box.project / ".git/index"
    first = index.read_bytes()
    listed = [line.split("\t") for line in box.host("git ls-files -sz").split("\0")[:-1]]
    entries = read_index(first)
    assert [os.fsdecode(entry.name) for entry in entries] == [name for _, name in listed]
    for entry, (facts, name) in zip(entries, listed, strict=True):
        assert entry.content.hex().startswith(facts.split()[1])
        assert entry.modified == (box.project / name).stat().st_mtime_ns

    box.host("touch -d @5 a; git status")
    assert index.read_bytes() != first
    assert staged_digest(index.read_bytes()) == staged_digest(first)
    box.host("chmod +x a; git add a")
    assert staged_digest(index.read_bytes()) != staged_digest(first)
