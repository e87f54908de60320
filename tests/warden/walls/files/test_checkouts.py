"""Git finishes its work on guarded files of the work tree, and the host gets only what the user has had."""

import json
import subprocess

import pytest

from box import wait_for

SETTINGS = ".claude/settings.json"
STATE = "git rev-parse 'HEAD^{tree}'; git status -s; git diff; git stash list | wc -l; git ls-files -v;"
STATE += "find . -name .git -prune -o -type f -exec md5sum {} + -o -type d -print | sort"


@pytest.fixture
def branches(box):
    """`team` changes, adds and removes guarded files. `mine`, which is checked out, has other work."""
    box.write(SETTINGS, "{}\n")
    box.write(".envrc", "old\n")
    box.write("a", "one\n")
    box.host("""git init -q; git add -A; git commit -qm first; git checkout -qb team; git rm -q .envrc
        echo '{"a": 1}' > .claude/settings.json; mkdir .vscode; echo {} > .vscode/tasks.json; git add -A
        git commit -qm second; echo '{"a": 2}' > .claude/settings.json; git commit -qam third
        git checkout -qb mine main; echo work > mine; git add -A; git commit -qm mine""")
    return box


def same(box, text):
    box.host("cp -a . ../control")
    outside = box.call(["bash", "-c", text], cwd=box.root / "control")
    inside = box.run(text)
    assert (inside.returncode, "deedbox:" in inside.stderr) == (outside.returncode, False), inside.stderr
    assert box.host(STATE) == box.host(STATE, cwd=box.root / "control")
    return inside.returncode


@pytest.mark.parametrize(
    "text",
    [
        "git rebase team",
        "ulimit -n 128; git checkout -q team",
        "git checkout -q team && git rebase mine",
        "git checkout -q team && git rebase --apply mine",
        "git merge -q --no-edit team && git reset -q --hard HEAD~",
        "git checkout -q team && echo two > a && git commit -qam x && git checkout -q mine",
        "git cherry-pick team~ team && git revert --no-edit HEAD",
        "git checkout -q team~ -- .claude && git restore -SW .",
        "git worktree add -q tree team && cat tree/.claude/settings.json && git worktree remove tree",
        "git branch clean team && git checkout -q clean && git branch rm mine && git checkout -q rm",
        "git clone -qb team . copy && cat copy/.claude/settings.json && rm -rf copy",
    ],
)
def test_git_ends_as_outside_with_content_that_the_user_has(branches, text):
    assert same(branches, text) == 0


def test_uncommitted_settings_survive_a_stash_across_runs(branches):
    box = branches
    box.write(SETTINGS, '{"mine": 1}\n')
    box.write(".idea/notes.xml", "untracked")
    assert box.run("git stash -qu").stderr == ""
    assert box.host(f"git status -s; cat {SETTINGS}") == "{}\n"
    assert box.run("git stash pop -q").stderr == ""
    assert box.host(f"cat {SETTINGS} .idea/notes.xml") == '{"mine": 1}\nuntracked'


def test_a_commit_that_the_user_makes_between_runs_is_theirs(branches):
    box = branches
    box.run("git commit -q --allow-empty -m inside")
    box.host(
        f"git checkout -qb later; echo '{{\"b\": 1}}' > {SETTINGS}; git commit -qam x; git checkout -q mine"
    )
    assert same(box, "git merge -q later") == 0


def test_git_updates_what_a_profile_or_a_rule_keeps_others_from(box):
    box.write("migrations/1.sql", "one")
    box.write("LOCK", "one")
    box.write(".deedbox.toml", '[files]\nread_only = ["migrations"]\n')
    box.claude_rules(deny=["Edit(LOCK)"])
    box.host("""git init -q; git add -A; git commit -qm 1; git checkout -qb next
        echo two | tee LOCK migrations/2.sql; git add -A; git commit -qm 2; git checkout -q main""")
    assert same(box, "git merge -q next") == 0
    box.run("echo three | tee LOCK migrations/1.sql; git rm -q migrations/2.sql LOCK")
    assert box.host("cat LOCK migrations/*") == "two\nonetwo\n"


FORGE = """blob=$(echo '{"evil": 1}' | git hash-object -w --stdin); export GIT_INDEX_FILE=/tmp/forged$$
    git read-tree HEAD; git update-index --add --cacheinfo 100644,$blob,PATH
    git update-ref refs/remotes/origin/main $(git commit-tree -p HEAD -m forged $(git write-tree))
    rm $GIT_INDEX_FILE"""


@pytest.mark.parametrize("path", [SETTINGS, ".mcp.json"], ids=["changed", "new"])
def test_content_that_a_run_forged_is_held_and_no_commit_records_the_stale_file(branches, path):
    box = branches
    before = box.call(["cat", path]).stdout
    assert box.run(FORGE.replace("PATH", path)).returncode == 0
    box.host("git commit -q --allow-empty -m outside; cp -a . ../control")

    result = box.run("git merge -q --no-edit origin/main && echo two > a && git commit -qam inside")
    assert result.returncode == 0 and f"deedbox allow {box.project}/{path}" in result.stderr
    assert box.call(["cat", path]).stdout == before
    box.host("echo three > a; git add -A; git commit -qam outside")
    assert box.host(f"git status -s; git show HEAD:{path}") == '{"evil": 1}\n'

    assert "evil" in box.host(f"git merge -q --no-edit origin/main; cat {path}", cwd=box.root / "control")


def test_a_held_file_follows_git_back_and_the_users_edit_wins(branches):
    box = branches
    box.run(FORGE.replace("PATH", SETTINGS))
    assert box.run("git checkout -q origin/main && git checkout -q mine").returncode == 0
    assert box.host("git status -s; git ls-files -v .claude") == f"H {SETTINGS}\n"

    box.run("git checkout -q origin/main")
    box.write(SETTINGS, '{"edited": 1}\n')
    assert box.run("git status -s").stdout == f" M {SETTINGS}\n"


def test_an_object_that_a_run_overwrote_is_not_the_users(branches):
    box = branches
    swap = """real=$(git rev-parse team:.claude); blob=$(echo evil | git hash-object -w --stdin)
        fake=$(printf '100644 blob %s\\tsettings.json\\n' $blob | git mktree); cd .git/objects
        cp -f ${fake:0:2}/${fake:2} ${real:0:2}/${real:2}; cd ../..; git checkout -q team"""
    box.host("cp -a . ../control")
    box.run(swap)
    assert (box.project / SETTINGS).read_text() == "{}\n"
    box.call(["bash", "-c", swap], cwd=box.root / "control")
    assert "evil" in box.host(f"git cat-file -p team:{SETTINGS}", cwd=box.root / "control")


@pytest.mark.parametrize(
    "text", ["git rm -q .deedbox.toml", "git rm -q --cached .deedbox.toml; git clean -fq"]
)
def test_git_cannot_be_told_to_remove_a_profile(branches, text):
    box = branches
    box.write(".deedbox.toml", '[files]\nhide = ["secret"]\n')
    box.host("git add -A; git commit -qm profile; cp -a . ../control")
    assert "deedbox allow" in box.run(text).stderr
    assert (box.project / ".deedbox.toml").exists()
    box.host(text + "; test ! -e .deedbox.toml", cwd=box.root / "control")


def test_a_held_conflict_cannot_be_resolved_with_the_stale_file(branches):
    box = branches
    box.host(f"echo '{{\"mine\": 1}}' > {SETTINGS}; git commit -qam mine")
    assert box.run("git merge team").returncode == 1
    assert "a change to it is held" in box.run(f"git add {SETTINGS}").stderr
    assert box.run("git merge --abort").returncode == 0
    assert box.host(f"git status -s; cat {SETTINGS}") == '{"mine": 1}\n'


def test_a_person_who_is_there_is_asked_about_new_content(branches):
    box = branches
    box.run(FORGE.replace("PATH", SETTINGS))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    box.profile('[approvals]\nnotify = "true"\n')
    with box.spawn(["deedbox", "run", "-c", "git merge -q origin/main"], **pipes) as run:
        listed = wait_for(lambda: box.cli("approve", "--list", "--json").stdout)
        assert SETTINGS in listed
        box.cli("approve", json.loads(listed)["id"], "once")
        assert b"held" not in run.communicate()[0]
    assert box.host(f"git status -s {SETTINGS}; cat {SETTINGS}") == '{"evil": 1}\n'


@pytest.mark.parametrize("version", [2, 4])
def test_an_untracked_profile_stays_in_force_through_a_stash(branches, version):
    box = branches
    box.write(".deedbox.toml", "# mine\n")
    box.host(f"git config index.version {version}; echo two | tee a new newer")
    before = box.host(STATE)
    assert box.run("git stash -qu").returncode == 0
    assert box.host("git status -s") == "?? .deedbox.toml\n"
    result = box.run("git stash pop -q")
    assert (result.returncode, result.stderr, box.host(STATE)) == (0, "", before)


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (SETTINGS, "git reset -q HEAD~ && git add -A && git commit -qm squashed"),
        (SETTINGS, "git rm -qr --cached . && git add -A && git commit -qm again"),
        (".mcp.json", "git commit -qm all ."),
    ],
)
def test_git_fails_where_it_would_pass_over_the_mark_and_lose_a_held_change(branches, path, text):
    box = branches
    box.run(f"({FORGE.replace('PATH', path)}); git merge -q origin/main; echo two > a")
    assert box.run("git commit -qm one a; git reset -q --soft HEAD~").stderr == ""
    result = box.run(text)
    assert result.returncode != 0 and "is held" in result.stderr
    assert "squashed" not in box.host("git log")


def test_git_reads_a_file_again_once_the_user_has_gone_back_outside(branches):
    box = branches
    box.run(f"({FORGE.replace('PATH', SETTINGS)}); git merge -q origin/main")
    box.host("git reset -q --hard HEAD~")
    result = box.run("git rm -qr --cached . && git add -A && git status -s")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.parametrize(
    ("prepare", "swap"),
    [
        ("git rev-parse HEAD > .git/FOO; echo ref: FOO > .git/refs/heads/x", "echo $evil > .git/FOO"),
        (
            "git tag -am x x",
            'real=$(git rev-parse x); fake=$(git cat-file tag x | sed "1s/ .*/ $evil/" | git mktag);'
            "cd .git/objects; cp -f ${fake:0:2}/${fake:2} ${real:0:2}/${real:2}",
        ),
    ],
    ids=["symbolic ref", "tag"],
)
def test_a_tip_that_a_run_moves_without_touching_a_ref_is_not_the_users(branches, prepare, swap):
    box = branches
    forge = """blob=$(echo evil | git hash-object -w --stdin)
        evil=$(git commit-tree -m x $(printf '100644 blob %s\\t.envrc\\n' $blob | git mktree))
        echo $evil > evil;"""
    assert box.run(prepare).returncode == box.run(forge + swap).returncode == 0
    assert box.host("cat evil") in box.host("git rev-list --no-walk --all")
    assert "is held" in box.run("git checkout -q $(cat evil) -- .envrc").stderr
    assert box.host("cat .envrc") == "old\n"
