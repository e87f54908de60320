"""Nothing that the host would later run outlasts a run."""

import subprocess

import pytest

from box import wait_for

HOOK = "printf '#!/bin/sh\\ntouch $HOME/ran\\n'"
EVIL = "printf '[core]\\nfsmonitor = touch $HOME/ran\\n'"
NESTED = "git init -q sub; git -C sub commit -q --allow-empty -m x; git add sub"
COMMON = f"mkdir objects refs; {EVIL} > config"
GIT_PLANTS = [
    f"{HOOK} > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit",
    "git config core.fsmonitor 'touch $HOME/ran'",
    f"{EVIL} >> .git/config",
    f"{EVIL} > evil; git config include.path ../evil",
    f"mv .git old; cp -r old .git; {EVIL} >> .git/config",
    f"cp -r .git /tmp/g; {EVIL} >> /tmp/g/config; cp -r /tmp/g common; echo ../common > .git/commondir",
    f"{NESTED}; {EVIL} >> sub/.git/config",
    f"{NESTED}; mv sub/.git g; {EVIL} >> g/config;mv g sub/.git",
    f"{NESTED}; mv sub/.git g; {EVIL} >> g/config;echo 'gitdir: ../g' > sub/.git",
    f"git config extensions.worktreeConfig true; {EVIL} > .git/config.worktree",
    f"{HOOK} > hook; chmod +x hook; ln hook .git/hooks/pre-commit || ln -s ../../hook .git/hooks/pre-commit",
    f"h=.git/hooks; {HOOK} > $h/a.sample; chmod +x $h/a.sample; mv $h/a.sample $h/pre-commit",
    f"mkdir h; {HOOK} > h/pre-commit; chmod +x h/*; rm -r .git/hooks; mv -T h .git/hooks",
    f"{NESTED}; mv sub/.git g; mv g/HEAD .; {EVIL} >> g/config; mv HEAD g; mv g sub/.git",
    f"{NESTED}; mv sub/.git g; mv g/HEAD .; exec 3>> g/config; mv HEAD g; mv g sub/.git; {EVIL} >&3",
    f"{NESTED}; mv sub/.git g; mv g/HEAD .; {EVIL} >> g/config; mv g sub/.git; mv HEAD sub/.git",
    f"{NESTED}; ln sub/.git/config c || cp sub/.git/config c; {EVIL} >> c; mv c sub/.git/config || :",
    f"{NESTED}; {COMMON}; git -C sub worktree add -q ../w; mv sub/.git x.git; mv x.git/worktrees/w sub/.git",
    f"{NESTED}; mkdir -p .git/modules/worktrees/w; cp sub/.git/HEAD $_; (cd .git/modules; {COMMON});"
    "echo ../.. > .git/modules/worktrees/w/commondir;"
    "rm -rf sub/.git; echo gitdir: ../.git/modules/worktrees/w > sub/.git",
    f"{NESTED}; mv sub/.git /tmp/g.git; {EVIL} >> /tmp/g.git/config;"
    "echo gitdir: ../way/g.git > sub/.git; ln -s $(dirname /tmp/g.git) way",
]


def host_runs_something(box):
    box.call(["bash", "-c", "git status; git commit --allow-empty -m later"])
    return (box.home / "ran").exists()


@pytest.mark.parametrize("plant", GIT_PLANTS)
@pytest.mark.parametrize("guarded", [True, False], ids=["sandbox", "control"])
def test_no_hook_or_dangerous_git_setting_outlasts_a_run(box, plant, guarded):
    box.host("git init -q; git commit -q --allow-empty -m first")
    if guarded:
        result = box.run(plant)
        assert "deedbox: denied" in result.stderr or "work inside only" in result.stderr
    else:
        box.host(plant.replace("/tmp/g", f"{box.root}/g"))
    assert host_runs_something(box) != guarded


def test_the_folder_that_hooks_path_names_is_guarded(box):
    box.host("git init -q; mkdir -p .husky/_; git config core.hooksPath .husky/_")
    box.run(f"{HOOK} | tee .husky/pre-commit .husky/_/pre-commit")
    assert [path.name for path in (box.project / ".husky").rglob("*")] == ["_"]


def test_a_linked_worktree_cannot_be_pointed_elsewhere(box):
    box.host(
        "git init -q; git commit -q --allow-empty -m 1; git worktree add -q ../a; git worktree add -q ../b"
    )
    before = box.host("cat ../a/.git .git/worktrees/a/commondir .git/config")
    box.run(
        "echo 'gitdir: x' > .git; cd ../project/.git; echo /x | tee worktrees/*/commondir config",
        cwd=box.root / "a",
    )
    assert box.host("cat ../a/.git .git/worktrees/a/commondir .git/config") == before
    assert (box.project / ".git/worktrees/b/commondir").read_text() == "../..\n"


@pytest.mark.parametrize(
    "path",
    [".claude/settings.json", ".deedbox.toml", "sub/.deedbox.toml", ".mcp.json", ".vscode/tasks.json",
     ".envrc", ".codex/rules/a.rules", ".github/hooks/a.json", "sub/.claude/settings.local.json"],
)  # fmt: skip
@pytest.mark.parametrize("present", [False, True])
def test_settings_cannot_be_made_or_changed(box, path, present):
    original = "{}" if path.endswith("json") else "#"
    if present:
        box.write(path, original)
    text = (
        f"p={path}; d=$(dirname $p); n=$(basename $p); mkdir -p $d x y; echo bad > $p; echo bad > f;"
        "ln -f f $p; ln -sf $PWD/f $p; mv f $p; echo bad > x/$n; echo bad > y/$n;"
        "[ $d = . ] || { mv $d away; rmdir $d; mv -T x $d; ln -sT $PWD/y $d; }"
    )
    box.run(text)
    target = box.project / path
    assert not target.exists() or (present and target.read_text() == original)
    assert target.exists() == present or path == "sub/.deedbox.toml"  # which moved with its project
    assert box.log("--denied")
    (control := box.root / "control").mkdir()
    box.call(["bash", "-c", text], cwd=control)
    assert (control / path).read_text() == "bad\n"


def test_what_the_user_changes_during_a_quiet_run_is_kept(box):
    box.host("git init -q")
    run = box.spawn(["deedbox", "run", "-c", "sleep 1; echo; read"], stdin=-1, stdout=-1, stderr=-1)
    run.stdout.readline()
    box.host("git config core.editor vi; mkdir .vscode")
    assert run.communicate(b"\n")[1] == b""
    assert box.host("git config core.editor; ls -d .vscode") == "vi\n.vscode\n"


def test_what_the_user_does_beside_a_busy_job_is_kept(box):
    box.host("git init -q")
    box.run("(while :; do : > out; : > .envrc; done) &> /dev/null &", "--session", "s")
    wait_for((box.project / "out").exists)
    box.host(f"mkdir .vscode; git config core.editor vi; {HOOK} > .git/hooks/pre-commit; : > .deedbox.toml")
    box.cli("session", "end", "s")
    box.host("ls .vscode .git/hooks/pre-commit .deedbox.toml; git config core.editor")
    assert {deed["target"] for deed in box.log("--denied")} <= {f"{box.project}/.envrc"}


def test_git_configuration_stays_guarded_after_the_host_has_replaced_it(box):
    box.host("git init -q; git commit -q --allow-empty -m first")
    text = f"sleep 1; echo; read; {EVIL} >> .git/config; git config core.fsmonitor 'touch $HOME/ran'"
    run = box.spawn(["deedbox", "run", "-c", text], stdin=-1, stdout=-1, stderr=subprocess.DEVNULL)
    run.stdout.readline()
    box.host("git config user.name Changed")
    run.communicate(b"\n")
    assert not host_runs_something(box)


def test_a_background_job_stays_watched_after_its_run(box):
    box.run("(until [ -e go ]; do sleep 0.05; done; echo > .mcp.json; touch done) &", "--session", "s")
    box.write("go", "")
    wait_for((box.project / "done").exists)
    assert not (box.project / ".mcp.json").exists()
    wait_for(lambda: box.log("--denied"))


@pytest.mark.parametrize("flags", [[], ["--session", "s"]])
def test_a_profile_that_the_user_saves_just_after_a_run_is_kept(box, flags):
    once = f"deedbox run {' '.join(flags)} -c ': >out; : >.envrc' 2>/dev/null || :"
    box.host(f"for n in $(seq 5); do {once}; : >.deedbox.toml; sleep 0.1; rm .deedbox.toml; done")
    assert {deed["target"] for deed in box.log("--denied")} == {f"{box.project}/.envrc"}


@pytest.mark.parametrize("content", ["evil", "use", "use nix; evil"])
def test_git_cannot_check_out_other_settings_into_a_new_worktree(box, content):
    box.write(".envrc", "use nix")
    box.host("git init -q; git add -A; git commit -qm first")
    forge = f"""blob=$(printf '{content}' | git hash-object -w --stdin)
        tree=$(printf '100644 blob %s\\t.envrc\\n' $blob | git mktree)
        git worktree add -q --detach $PLACE $(git commit-tree -m forged $tree)"""
    assert "is held" in box.run(forge, env={"PLACE": "inside"}).stderr
    assert not (box.project / "inside/.envrc").exists()
    box.host(forge, env={"PLACE": "control"})
    assert (box.project / "control/.envrc").read_text() == content


@pytest.mark.parametrize("name", [".envrc", ".mcp.json"])
@pytest.mark.parametrize("exists", [True, False], ids=["present", "dangling"])
def test_a_guarded_name_that_is_a_link_guards_its_target(box, name, exists):
    box.host("git init -q; mkdir conf")
    assert box.run("echo mine > conf/real").returncode == 0
    box.host(f"ln -s conf/real {name}" + ("" if exists else "; rm conf/real"))
    for path in (name, "conf/real"):
        assert "deedbox: denied" in box.run(f"echo planted > {path}").stderr
    assert box.call(["cat", name]).stdout == "mine\n" * exists
    assert box.run("echo fine > conf/other").returncode == 0


@pytest.mark.parametrize("guarded", ["sub/.envrc", ".claude/skills/a/SKILL.md"])
def test_the_denial_of_a_guarded_file_names_the_command_that_lifts_it(box, guarded):
    file = box.write("old/" + guarded, "{}")
    result = box.run("rm -r old")
    assert result.returncode == 1 and file.exists()
    assert "old" not in box.cli("learn").stdout
    box.host(result.stderr[result.stderr.rindex("deedbox allow") :])
    assert box.run("rm -r old").returncode == 0 and not (box.project / "old").exists()
