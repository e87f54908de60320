import os
import time

import pytest

from deedboxd.errors import Refusal
from deedboxd.host import repository
from deedboxd.host.git_settings import git_settings
from deedboxd.host.project_root import find_project
from deedboxd.policy.context import Context

HOOKS = "[core]\nhooksPath = myhooks\n"


def read(box, **env):
    time.sleep(0.03)  # so that the answer is kept, and the next call has to notice a change
    context = Context(str(box.project), str(box.home), box.env | env)
    return git_settings(find_project(context.cwd, context.home), context)


@pytest.mark.parametrize(
    ("variable", "value", "file"),
    [
        ("XDG_CONFIG_HOME", "xdg", "xdg/git/config"),
        ("GIT_CONFIG_GLOBAL", "global", "global"),
        ("GIT_CONFIG_SYSTEM", "system", "system"),
    ],
)
def test_the_hook_folder_is_the_one_that_git_uses(box, variable, value, file):
    box.host("git init -q")
    env = {variable: str(box.root / value)}
    assert read(box, **env).hook_folders == ()
    box.write(box.root / file, HOOKS)
    assert box.host("git rev-parse --git-path hooks", env=env) == "myhooks\n"
    assert read(box, **env).hook_folders == (f"{box.project}/myhooks",)


def test_an_included_file_may_appear_change_loop_or_wait_for_a_branch(box):
    box.host("git init -q; git config includeIf.onbranch:other.path ../a")
    assert read(box).included_files == (f"{box.project}/a",)
    box.write("a", "[include]\npath = ./a\npath = ~/b\n")
    assert read(box).hook_folders == ()
    box.write(box.home / "b", HOOKS)
    assert read(box).hook_folders == (f"{box.project}/myhooks",)
    box.write(box.home / "b", HOOKS.replace("my", "ur"))
    assert read(box, GIT_CONFIG_GLOBAL=os.devnull).hook_folders == (f"{box.project}/urhooks",)


def test_a_submodule_has_its_own_hook_folder(box):
    box.host(
        "git init -q ../lib; git -C ../lib commit -q --allow-empty -m 1; git init -q;"
        "git -c protocol.file.allow=always submodule -q add ../lib; git -C lib config core.hooksPath h"
    )
    assert read(box).hook_folders == (f"{box.project}/lib/h",)


def test_a_failure_of_git_is_a_refusal_and_is_not_kept(box, monkeypatch):
    box.host("git init -q; git config core.hooksPath once; touch a; git add a; git commit -qm 1")
    commit = box.host("git rev-parse HEAD; mv .git/objects .git/away").strip()
    with pytest.raises(Refusal, match="`git ls-tree` failed"):
        repository.tracked(str(box.project), commit)
    box.host("mv .git/away .git/objects")
    assert repository.tracked(str(box.project), commit) == {f"{box.project}/a"}
    with monkeypatch.context() as patch, pytest.raises(Refusal, match="Install it"):
        patch.setattr(repository, "own_path", lambda: "/nonexistent")
        read(box)
    assert read(box).hook_folders == (f"{box.project}/once",)
    box.write(".git/config", HOOKS + "[broken")
    with pytest.raises(Refusal, match=r"git cannot read .*/\.git/config"):
        read(box)
