"""Which git is started outside the sandbox."""

import sys

import pytest

from deedboxd.host import repository


@pytest.mark.parametrize("in_checkout", [False, True])
def test_a_git_beside_deedboxs_python_comes_first_unless_it_is_a_projects(tmp_path, monkeypatch, in_checkout):
    own, git = tmp_path / "own", tmp_path / "other/git"
    own.mkdir()
    git.parent.mkdir()
    git.write_text("#!/bin/sh\necho newer\n")
    git.chmod(0o755)
    (own / "git").symlink_to(git)
    if in_checkout:
        (git.parent / ".git").mkdir()
    monkeypatch.setattr(sys, "executable", str(own / "python"))
    assert repository.run_git("/", "version").startswith(b"git version" if in_checkout else b"newer")
