""".env files load without their secrets, and nothing of them is lost or committed."""

import pytest

SECRET = "Zq81hTw0pLm3Vx7c"
DOTENV = f"PORT=3000\nAPI_TOKEN={SECRET}\n"
MASKED = "PORT=3000\nAPI_TOKEN=masked-by-deedbo\n"
# The last lies past the folders that are searched before a run.
PLACES = [".env", "apps/web/.env.local", "z/" * 140 + ".env"]
EMPTIED = (
    "git init -qb old; git add -A; git commit -qm old; git checkout -qb main; : >.env; git commit -qam 2"
)


def work(box, text, *flags):
    result = box.run("set -e\n" + text, *flags)
    assert (result.returncode, "denied" in result.stderr) == (0, False), result.stderr
    return result.stdout


def test_programs_load_stand_ins_at_any_depth_and_the_run_says_so_once(box):
    for path in (*PLACES, ".env.example"):
        box.write(path, DOTENV)
    box.host("ln -s apps/web/.env.local link")
    result = box.run(f"cat {' '.join(PLACES)} link; node --env-file .env -p process.env.PORT")
    assert result.stdout == MASKED * 4 + "3000\n"
    assert result.stderr.count("deedbox:") == 1
    assert work(box, "cat .env.example") == DOTENV
    box.host(result.stderr[result.stderr.index("deedbox allow") :])
    assert work(box, f"cat {' '.join(PLACES)}") == DOTENV * 3


def test_random_text_is_masked_under_a_plain_name_also_once_it_is_exported(box):
    key = SECRET + "r5NdYb2KeJ8sWfAu"
    env = {"NODE": f"https://node.test/v2/{key}"}
    assert key in box.run("env", env=env).stdout
    box.write(".env", f"NODE={env['NODE']}\n")
    result = box.run("env; cat .env", env=env)
    assert "NODE=https://node.test/v2/masked-by-deedbox-" in result.stdout and key not in result.stdout
    assert "deedbox allow NODE" in box.run("echo $NODE", env=env).stderr
    assert "withheld" in box.cli("why", "$NODE", env=env).stdout
    box.host("deedbox allow NODE")
    assert box.run("echo $NODE; cat .env", env=env).stdout.count(key) == 2


@pytest.mark.parametrize("path", PLACES, ids=["top", "below", "deep"])
def test_a_masked_file_cannot_be_lost_or_read_by_another_name(box, path):
    file = box.write(path, DOTENV)
    tries = [
        "echo A=1 > F",
        "echo A=1 >> F",
        "rm F",
        "sed -i s/3/4/ F",
        "mv F moved",
        "ln F linked",
        "cat <>F",
    ]
    result = box.run("; ".join(tries).replace("F", path) + "; cat moved linked")
    assert (file.read_text(), SECRET in result.stdout) == (DOTENV, False)
    assert "the file is masked" in result.stderr
    box.host(f"deedbox allow ./{path}")
    assert work(box, f"cat {path}; rm {path}") == DOTENV


def test_a_folder_moves_with_its_masked_file(box):
    box.write("apps/web/.env", DOTENV)
    assert work(box, "mv apps/web apps/site; cp apps/site/.env copy; cat copy") == MASKED
    assert "would not be masked there" in box.run("mkdir __pycache__; mv apps __pycache__").stderr
    box.run("mv apps/site apps/web; rm -rf apps/web; mv apps/web apps/site; mv apps node_modules")
    assert (box.project / "apps/site/.env").read_text() == DOTENV


def test_a_runs_own_file_is_left_alone_until_the_user_adds_a_secret(box):
    assert work(box, "echo A_TOKEN=made-1234 > .env; sleep .3; echo B=1 >> .env; cat .env").count("made") == 1
    assert work(box, "sed -i s/B=1/B=2/ .env; cat .env") == "A_TOKEN=made-1234\nB=2\n"
    box.host(f"echo C_TOKEN={SECRET} >> .env")
    assert SECRET not in work(box, "cat .env")


def test_no_trick_with_names_unmasks_a_file(box):
    box.write("b/.env", DOTENV)
    box.write(box.home / ".gradle/gradle.properties", f"ours={SECRET}\nA_TOKEN=abcd1234\n")
    work(box, "mkdir a; exec 3> a/.env; mv a c; mv b a; ln -s ~/.gradle/gradle.properties .env")
    assert SECRET in box.host("cat .env")
    assert SECRET not in work(box, "cat a/.env .env")


def test_a_session_follows_the_users_edits(box):
    box.write(".env", DOTENV)
    for port in ("1", "2", "3"):
        box.host(f"sed -i s/PORT=.*/PORT={port}/ .env")
        assert work(box, "cat .env", "--session=s") == MASKED.replace("3000", port)


@pytest.mark.parametrize("watch", ["all", "writes"])
def test_git_passes_over_a_file_that_it_does_not_track(box, watch):
    box.write(".deedbox.toml", f'files.watch = "{watch}"')
    box.host("deedbox trust; git init -q; touch a")
    for path in PLACES[:2]:
        box.write(path, DOTENV)
    work(box, "git add -A; git commit -qm a; git stash -u; git clean -fd")
    assert box.run("git add -f .env || git add -f apps").returncode != 0
    assert box.run("cp .env .env.bak; git add -A").returncode != 0
    assert box.host("git ls-files; cat .env") == ".deedbox.toml\na\n" + DOTENV


@pytest.mark.parametrize("path", PLACES[:2])
@pytest.mark.parametrize(
    "before", ["PORT=1\n", DOTENV.replace(SECRET, "Xq81hTw0pLm3Vx7d")], ids=["short", "as long"]
)
def test_git_neither_prints_nor_commits_the_users_change(box, path, before):
    box.write(path, before)
    box.host("git init -q; git add -A; git commit -qm a")
    box.write(path, DOTENV)
    printed = work(box, "git diff; git grep TOKEN; touch b; git add -A; git diff --cached; git commit -am b")
    assert SECRET not in printed
    box.run("env -i HOME=$HOME git commit -am c; git checkout .; git stash")
    assert box.host(f"git show HEAD:{path}; cat {path}") == before + DOTENV
    assert SECRET in box.host("git diff")


def test_a_committed_file_does_not_get_in_gits_way(box):
    box.write(".env", DOTENV)
    box.host(
        "git init -q; git add -A; git commit -qm a; git checkout -qb b; echo B=1 >> .env; git commit -qam b"
    )
    assert work(box, "touch a; git add -A; git reset -q --hard; git status -s; cat .env") == MASKED + "B=1\n"
    work(box, "git checkout -q main")
    assert box.host("git status -s; cat .env") == DOTENV
    assert (
        work(box, "git worktree add -q w b; cat .env w/.env; git worktree remove w") == MASKED * 2 + "B=1\n"
    )


def test_git_and_cp_print_no_committed_secret_and_the_run_says_what_is_left(box):
    box.write(".env", DOTENV, 0o600)
    box.write("old/.env.local", DOTENV)
    box.write(".npmrc", "fund=false\n")
    box.host("git init -q; git add -A; git commit -qm a; git rm -qr old; git commit -qm b")
    commands = [
        "git log -p",
        "git show HEAD~",
        "git diff HEAD~ HEAD",
        "git blame .env",
        "git grep TOKEN HEAD",
    ]
    for command in (*commands, "git show --textconv HEAD:.env", "cp .env /tmp/a; cat /tmp/a"):
        result = box.run(command)
        assert SECRET in box.host(command.replace("/tmp/a", "../a"))
        assert (result.returncode, SECRET in result.stdout) == (0, False), command
        assert "can still dig what is committed out of git" in result.stderr, command
    assert work(box, "git log -p") == box.host("git log -p").replace(SECRET, "masked-by-deedbo")
    result = box.run("git show HEAD:.env; git -C . cat-file -p HEAD~:old/.env.local; git show HEAD:.npmrc")
    assert (result.stdout, result.stderr.count("git would print its secrets")) == ("fund=false\n", 2)
    box.host("deedbox allow ./.env")
    assert work(box, "git show HEAD:.env") == DOTENV
    assert SECRET in work(box, "git log -p .env")


def test_git_merges_and_stashes_a_committed_file_with_its_real_values(box):
    for name in (".env", ".envrc"):
        box.write(name, DOTENV + "\n\n\n")
    box.host(
        "git init -q; git add -A; git commit -qm a; git checkout -qb b; sed -i '$a B=1' .env*;"
        "git commit -qam b; git checkout -q main; sed -i '1i A=1' .env; git commit -qam c"
    )
    work(box, "git merge -q --no-commit b")
    work(box, "git commit -qm d; git revert -n b; git stash -q; git stash pop -q; git reset -q --hard")
    assert box.host("git status -s; git show HEAD:.env") == f"A=1\n{DOTENV}\n\n\nB=1\n"
    assert SECRET not in work(box, "cat .env .envrc")


def test_every_file_of_a_large_project_has_a_mount_and_nested_repositories_pass_over_theirs(box):
    paths = [f"packages/{number}/a/b/c/.env" for number in range(50)] + ["target/.env", "nested/.env"]
    for path in paths:
        box.write(path, DOTENV)
    box.host("git init -q; git init -q nested; touch nested/a")
    script = "import os, sys; print(sum(os.stat(p).st_dev != os.stat('.').st_dev for p in sys.argv[1:]))"
    assert work(box, f'python -c "{script}" {" ".join(paths)}') == "52\n"
    assert work(box, "cd nested; git add -A; git ls-files") == "a\n"
    box.host("mkdir many; cd many; for n in $(seq 1000); do cp ../target/.env $n.env; done")
    result = box.run("touch ran")
    assert (result.returncode, "past the limit of 1,000" in result.stderr) == (125, True)


def test_a_copy_under_a_masked_name_gets_the_real_values_and_can_be_removed(box):
    other = DOTENV.replace(SECRET, SECRET[::-1])
    box.write(".env", DOTENV, 0o600)
    box.write("a/.env", other)
    box.host("git init -q; echo '.env*' > .gitignore; git add -A; git commit -qm a")
    copying = "cp .env .env.bak; cp -r a b; git worktree add -q w"
    assert box.run(copying).stderr == ""
    assert box.run("cp .env w; echo A=1 >> w/.env").stderr == ""
    assert (
        box.host("cat .env.bak b/.env w/.env; stat -c %a .env.bak") == DOTENV + other + DOTENV + "A=1\n600\n"
    )
    assert work(box, "cat .env.bak b/.env; cp a/.env .env.bak") == MASKED * 2
    assert box.host("cat .env.bak") == other
    box.host("echo MINE=1 >> b/.env")
    work(box, "rm .env.bak; git worktree remove w")
    assert "the file is masked" in box.run("rm b/.env").stderr
    assert box.host("ls -A") == ".env\n.git\n.gitignore\na\nb\n"
    box.host("deedbox undo")
    assert box.host("cat .env.bak") == other


def test_the_run_says_which_copies_hold_stand_ins(box):
    box.write(".env", DOTENV)
    for command, where in [
        ("cp .env saved", "saved"),
        ("tar czf saved.tgz .env", "the copy that tar made"),
        ('python -c \'import shutil; shutil.copy(".env", "other")\'', "other"),
    ]:
        line = box.run(command).stderr.splitlines()[0]
        assert f"stand-ins, and not the real secrets of .env, are in {where}." in line
    # A job that is under way would have no mount on the copy.
    work(box, "sleep 1000 &", "--session=s")
    assert "are in .env.bak." in box.run("cp .env .env.bak").stderr
    assert box.host("cat .env.bak") == MASKED
    box.host(line[line.index("deedbox allow") :])
    assert work(box, "cp .env saved; cat saved") == DOTENV


def test_an_agents_rules_do_not_stop_git_from_printing_history(box):
    box.write(".env", DOTENV)
    box.write(".env.example", "A=1\n")
    box.host("git init -q; git add -A; git commit -qm a; echo B=1 >> .env.example")
    box.claude_rules(deny=["Read(./.env)", "Read(./.env.*)", "Bash(cat *)"])
    printed = work(box, "git diff; git log -p")
    assert ("+B=1" in printed, "+PORT=3000" in printed, SECRET in printed) == (True, True, False)
    assert SECRET not in box.run("git diff --no-index /dev/null .env").stdout


@pytest.mark.parametrize(
    "stage",
    [
        "git diff main old | git apply --cached",
        "git diff main old | git -c core.splitIndex=true apply --cached",
        "git diff main old > /tmp/patch; git apply --index /tmp/patch",
        "b=$(git cat-file --textconv old:.env | git hash-object -w --stdin)\n"
        "git update-index --cacheinfo 100644,$b,.env",
    ],
)
def test_a_stand_in_cannot_be_staged_from_a_patch_or_a_blob(box, stage):
    box.write(".env", DOTENV)
    box.host(EMPTIED)
    result = box.run(stage)
    assert result.returncode and "git would record a stand-in in .env" in result.stderr
    assert box.host("git show :.env") == ""
    box.host("git checkout -q .; " + result.stderr[result.stderr.rindex("deedbox allow /") :])
    work(box, stage)
    assert box.host("git show :.env") == DOTENV


# No git knows this extension. `newer` stands for one that does, by using a copy of the folder without it.
TOO_NEW = """cp -r .git readable; mv readable .git
git config core.repositoryFormatVersion 1; git config extensions.future true
echo 'ref: refs/heads/.invalid' > .git/HEAD"""
NEWER = 'newer() { GIT_INDEX_FILE=$PWD/.git/index git --git-dir=.git/readable "$@"; }\n'


@pytest.mark.parametrize(
    "index", ["", "mv .git/index .git/kept; ln -s kept .git/index"], ids=["file", "link"]
)
def test_a_tracked_secret_stops_runs_where_the_hosts_git_cannot_read_the_repository(box, index):
    box.write(".env", DOTENV)
    box.host(f"git init -q; git add -A; git commit -qm one; {index}")
    assert work(box, "cat .env") == MASKED
    box.host(TOO_NEW)
    result = box.run("cat .env")
    assert (result.returncode, result.stdout) == (125, "") and "Link a newer git" in result.stderr


def test_such_a_repository_is_refused_only_what_no_guard_can_judge(box):
    box.write(".env", DOTENV)
    box.host("git init -q; git add -A; git commit -qm one; git rm -q --cached .env; echo a > a")
    box.host(TOO_NEW)
    assert work(box, NEWER + "cat .env; newer update-index --add a") == MASKED
    stage = (
        "b=$(cat .env | newer hash-object -w --stdin); newer update-index --add --cacheinfo 100644,$b,.env"
    )
    for text in ("newer show HEAD:.env", stage):
        result = box.run(NEWER + text)
        assert result.returncode and "Link a newer git" in result.stderr and SECRET not in result.stdout
    assert box.host(NEWER + "newer ls-files") == "a\n"
    assert box.host(NEWER + f"newer show HEAD:.env; {stage}; newer ls-files") == DOTENV + ".env\na\n"


def test_a_patch_that_holds_no_stand_in_is_staged(box):
    box.write(".env", "PORT=3000\n")
    box.host(EMPTIED)
    work(box, "git diff main old | git apply --cached")
    assert box.host("git show :.env") == "PORT=3000\n"


def test_a_changed_secret_shows_in_a_diff_though_its_stand_in_is_the_same(box):
    box.write(".env", DOTENV)
    box.host("git init -q; git add -A; git commit -qm old; sed -i s/Zq81/Aa00/ .env; git commit -qam new")
    for text in ("git diff --exit-code HEAD~", "git diff --exit-code HEAD~ HEAD"):
        result = box.run(text)
        assert (
            result.returncode == 1 and "+API_TOKEN=masked-" in result.stdout and "hTw0" not in result.stdout
        )
    assert "hTw0" not in work(box, "git log -p --no-textconv")
    assert "hTw0" in box.host("git log -p --no-textconv")


def test_a_repository_that_a_run_makes_passes_over_the_masked_file(box):
    box.write(".env", DOTENV)
    assert work(box, "touch a; git init -q; git add .; git commit -qm first; git ls-files") == "a\n"


def test_an_edited_copy_gets_a_short_secret_too(box):
    box.write(".env", "PORT=1\nDB_PASSWORD=root1\n")
    work(box, "cp .env .env.local; sed -i s/PORT=1/PORT=2/ .env.local")
    assert box.host("cat .env.local") == "PORT=2\nDB_PASSWORD=root1\n"


def test_git_add_of_an_untracked_masked_file_says_why_it_fails(box):
    box.write(".env", DOTENV)
    box.host("git init -q")
    result = box.run("git add .env")
    assert result.returncode == 1 and "git is told to ignore it" in result.stderr
    box.host(result.stderr[result.stderr.index("deedbox allow") :])
    assert work(box, "git add .env; git show :.env") == DOTENV
