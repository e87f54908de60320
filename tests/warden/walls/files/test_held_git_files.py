"""Hooks and git settings that a run installs work inside at once, and are held from the host."""

import pytest

from deedboxd.host.held import Held

INSTALL = "printf '#!/bin/sh\\necho hooked; exit 1\\n' > FOLDER/pre-commit; chmod +x FOLDER/pre-commit"
COMMIT = "git commit -q --allow-empty -m x 2>&1"


@pytest.fixture
def repository(box):
    box.host("git init -q; git commit -q --allow-empty -m first")
    return box


def held(box):
    return Held(str(box.root / "deedbox"), str(box.project))


@pytest.mark.parametrize(
    "install",
    [
        INSTALL.replace("FOLDER", ".git/hooks"),
        "git config core.hooksPath .husky/_; mkdir -p .husky/_;" + INSTALL.replace("FOLDER", ".husky/_"),
    ],
    ids=["git's own folder", "a generated folder"],
)
def test_a_hook_works_inside_at_once_and_reaches_the_host_when_it_is_applied(repository, install):
    box = repository
    first = box.run(f"set -e; {install}; {COMMIT}")
    assert first.stdout == "hooked\n" and "deedbox allow" in first.stderr and "denied" not in first.stderr
    later = box.run(COMMIT)
    assert (later.stdout, later.stderr) == ("hooked\n", "")
    assert box.host(COMMIT + "; find . -name pre-commit") == ""

    for change in held(box).changes():
        held(box).apply(change)
    assert box.call(["bash", "-c", COMMIT]).stdout == "hooked\n"
    assert held(box).changes() == []


def test_the_users_own_hook_wins_and_a_run_cannot_remove_it(repository):
    box = repository
    box.run(INSTALL.replace("FOLDER", ".git/hooks"))
    box.host(INSTALL.replace("FOLDER", ".git/hooks").replace("hooked", "mine"))
    assert box.run(COMMIT).stdout == "mine\n"
    assert box.run("rm .git/hooks/pre-commit && " + COMMIT).returncode == 0
    assert box.call(["bash", "-c", COMMIT]).stdout == "mine\n"
    (change,) = held(box).changes()
    held(box).drop(change)
    assert box.run(COMMIT).stdout == "mine\n"


def test_installing_the_hooks_that_the_host_has_holds_nothing(repository):
    install = "git config core.hooksPath .husky/_; mkdir -p .husky/_;" + INSTALL.replace("FOLDER", ".husky/_")
    repository.host(install)
    result = repository.run("set -e;" + install)
    assert (result.returncode, result.stderr) == (0, "")


def test_harmless_settings_reach_the_host_beside_held_ones(repository):
    box = repository
    box.host("git config core.pager less")
    box.run("git config core.editor ed; git config user.name Inside; git config --unset core.pager")
    box.host("git config user.email outside@example.org")
    show = "for key in core.editor core.pager user.name user.email; do echo $(git config --local $key); done"
    assert box.host(show) == "\nless\nInside\noutside@example.org\n"
    assert box.run(show).stdout == "ed\n\nInside\noutside@example.org\n"

    box.run("git config --unset core.editor; git config core.pager less; git remote add origin ../x")
    assert held(box).changes() == [] and box.host("git remote") == "origin\n"


def test_a_repository_with_held_hooks_can_be_copied_moved_and_removed(repository):
    box = repository
    text = "set -e; git init -q sub; git -C sub config core.editor ed;" + INSTALL.replace(
        "FOLDER", "sub/.git/hooks"
    )
    assert box.run(text).returncode == 0
    result = box.run(
        "set -e; cp -a sub copy; mv sub moved; git -C moved config core.editor; rm -rf copy moved"
    )
    assert (result.returncode, result.stdout) == (0, "ed\n"), result.stderr
    assert box.host("ls") == "" and held(box).changes() == []


@pytest.mark.parametrize("guarded", [True, False], ids=["sandbox", "control"])
def test_an_exec_line_that_a_run_leaves_in_a_rebase_runs_only_inside(repository, guarded):
    box = repository
    box.host("for n in 1 2; do echo $n > $n; git add $n; git commit -qm $n; done")
    stop = "git rebase -q --exec false HEAD~2; echo 'x touch ran' > .git/rebase-merge/git-rebase-todo"
    box.run(stop) if guarded else box.call(["bash", "-c", stop])
    box.host("cp -a . ../copy")
    outside = box.call(["git", "rebase", "--continue"], cwd=box.root / "copy")
    assert (box.root / "copy/ran").exists() != guarded
    if guarded:
        assert "deedbox run git rebase --continue" in outside.stderr
        inside = box.run("git rebase --continue")
        assert inside.returncode == 0 and "DEEDBOX" not in inside.stderr and (box.project / "ran").exists()


def test_a_package_may_be_named_commondir_until_its_folder_would_be_a_repository(box):
    result = box.run("mkdir a b && ln -s ../b a/commondir && echo /x > b/commondir")
    assert (result.returncode, result.stderr) == (0, "")
    assert "has a commondir" in box.run("echo > b/HEAD").stderr
    assert box.host("ls b; echo > b/HEAD") == "commondir\n"


def test_a_folder_of_refs_can_be_moved_in_unless_a_ref_has_a_second_name(repository):
    box = repository
    move = "python3 -c 'import os, sys; os.rename(*sys.argv[1:])'"
    assert box.run(f"cp -r .git/refs new && rm -r .git/refs && {move} new .git/refs").returncode == 0
    text = f"git rev-parse HEAD > a; ln -f a b; {move} a .git/refs/heads/linked"
    assert "cross-device" in box.run(text).stderr
    box.host(text)


def test_read_only_in_a_profile_also_stops_harmless_settings(repository):
    box = repository
    assert box.run("git config user.name Before").returncode == 0
    box.profile('[files]\nread_only = [".git/config"]\n')
    assert box.run("git config user.name After").returncode != 0
    assert box.host("git config user.name") == "Before\n"


def test_a_worktree_or_a_clone_that_has_the_projects_profile_can_be_moved(repository):
    box = repository
    box.write(".deedbox.toml", "# shared\n")
    box.host("git add -A; git commit -qm profile; git worktree add -q w; git clone -q . c")
    result = box.run("git worktree move w w2 && mv c c2")
    assert (result.returncode, result.stderr) == (0, "")


def test_a_linked_worktree_gets_its_submodules(repository):
    box = repository
    box.host("git clone -q . ../lib; git worktree add -q ../w")
    add = f"git -c protocol.file.allow=always submodule -q add {box.root}/lib lib && git -C lib log --oneline"
    assert box.run(add, cwd=box.root / "w").returncode == 0
    assert box.host("git -C ../w/lib log --format=%s") == "first\n"


def test_a_repository_can_be_started_afresh_unless_the_user_has_hooks_or_settings_in_it(repository):
    box = repository
    box.host("git remote add origin ../template")
    result = box.run("rm -rf .git && git init -q && git commit -q --allow-empty -m anew")
    assert result.returncode == 0 and "emptied instead" in result.stderr
    assert box.host("git remote; git log --format=%s") == "anew\n"
    box.host("git config core.editor ed;" + INSTALL.replace("FOLDER", ".git/hooks"))
    assert box.run("rm -rf .git").returncode == 1
    box.host("grep editor .git/config; ls .git/hooks/pre-commit")


def test_naming_a_folder_for_hooks_neither_makes_a_guarded_path_nor_uncovers_a_hidden_one(repository):
    box = repository
    box.write("_/key", "CANARY")
    box.profile('[files]\nhide = ["_/key"]\n')
    text = "for f in .mcp.json/_ _; do git config core.hooksPath $f; mkdir -p $f; touch $f/x; done"
    assert box.run(text + "; stat -c %s _/key").stdout == "0\n"
    assert not (box.project / ".mcp.json").exists() and (box.project / "_/x").exists()
    assert box.host(text + "; stat -c %s _/key; ls .mcp.json") == "6\n_\n"


def test_a_full_hook_folder_takes_no_more_files_and_can_still_be_listed(repository):
    box = repository
    assert "at most 1,000 files" in box.run("cd .git/hooks; touch $(seq 1000)").stderr
    assert 900 < len(held(box).changes()) <= 1000


def test_hooks_that_a_run_commits_are_on_the_host_but_not_in_force_there(repository):
    box = repository
    install = "git config core.hooksPath .githooks; mkdir .githooks;" + INSTALL.replace("FOLDER", ".githooks")
    assert box.run(f"{install}; git add -A; git commit -qnm hooks; {COMMIT}").stdout == "hooked\n"
    assert box.host(f"git status -s; {COMMIT}; ls .githooks") == "pre-commit\n"
