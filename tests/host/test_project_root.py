import os

import pytest

from deedboxd.host.project_root import find_project
from deedboxd.policy.context import Project

REPOSITORY = "git init -q . && git commit -q --allow-empty -m first"


def found(box, folder):
    return find_project(str(box.project / folder), str(box.home))


def as_git_says(box, folder):
    ask = "git rev-parse --path-format=absolute --show-toplevel --git-dir --git-common-dir"
    top, own, common = box.host(ask, cwd=box.project / folder).splitlines()
    return Project(top, True, own, common)


def test_a_plain_folder_is_its_own_project(box):
    assert found(box, "") == Project(str(box.project))


def test_a_repository_is_found_from_below(box):
    box.host(REPOSITORY + "; mkdir -p a/b")
    assert found(box, "a/b") == as_git_says(box, "a/b")


def test_a_profile_nested_in_a_repository_keeps_the_repositorys_git_folder(box):
    box.host(REPOSITORY + "; mkdir -p a/b; touch a/.deedbox.toml")
    git = str(box.project / ".git")
    assert found(box, "a/b") == Project(str(box.project / "a"), True, git, git)


@pytest.mark.parametrize("place", ["../é tree", "trees/inside"])
def test_a_linked_worktree_is_a_project_of_its_own(box, place):
    box.host(f"{REPOSITORY}; touch .deedbox.toml; git worktree add -q --detach '{place}'")
    folder = os.path.normpath(box.project / place)
    assert found(box, folder) == as_git_says(box, folder)


@pytest.mark.parametrize("then", ["true", "git -C 'my lib' sparse-checkout set x"])
def test_a_submodule_has_its_git_folder_in_the_parent(box, then):
    box.host(f"mkdir ../lib; (cd ../lib; {REPOSITORY}); {REPOSITORY}")
    box.host(f"git -c protocol.file.allow=always submodule -q add ../lib 'my lib'; {then}")
    assert found(box, "my lib") == as_git_says(box, "my lib")


@pytest.mark.parametrize(
    "plant",
    [
        "echo gitdir: ../other/.git > .git",
        "echo gitdir: ../other/.git/worktrees/tree > .git",
        "ln -s ../other/.git .git",
        "ln -s ../tree/.git .git",
        "mkdir g; echo gitdir: g > .git; echo ../../other/.git > g/commondir; echo $PWD/.git > g/gitdir",
        r"printf 'gitdir: a\0b' > .git",
        "mkfifo .git",
    ],
)
def test_a_pointer_to_another_checkouts_git_folder_is_not_believed(box, plant):
    box.host(f"mkdir ../other; (cd ../other; {REPOSITORY}; git worktree add -q ../tree); {plant}")
    assert found(box, "") == Project(str(box.project))


def test_a_commondir_planted_in_an_ordinary_repository_is_not_believed(box):
    box.host(
        f"mkdir ../other; (cd ../other; {REPOSITORY}); {REPOSITORY}; echo ../../other/.git > .git/commondir"
    )
    assert found(box, "").git_common_dir == str(box.project / ".git")


def test_home_and_what_lies_above_it_are_not_writable_unasked(box):
    for folder in (box.home, box.root, "/"):
        assert found(box, folder) == Project(str(folder), writable=False)


def test_a_dotfiles_repository_does_not_make_home_a_project(box):
    box.host(REPOSITORY + "; mkdir notes own; touch own/.deedbox.toml", cwd=box.home)
    assert found(box, box.home) == Project(str(box.home), writable=False)
    assert found(box, box.home / "notes") == Project(str(box.home / "notes"))
    assert found(box, box.home / "own") == Project(str(box.home / "own"))


def test_a_profile_at_home_takes_home_but_not_the_repositories_in_it(box):
    box.host(f"touch .deedbox.toml; mkdir notes code; cd code; {REPOSITORY}", cwd=box.home)
    assert found(box, box.home / "notes") == Project(str(box.home))
    assert found(box, box.home / "code").root == str(box.home / "code")


def test_a_profile_in_a_shared_folder_does_not_take_the_folders_below(box):
    box.host("mkdir mine; touch .deedbox.toml")
    assert found(box, "mine").root == str(box.project)
    box.project.chmod(0o1777)
    assert found(box, "mine").root == str(box.project / "mine")
