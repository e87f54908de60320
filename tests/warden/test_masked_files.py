""".env files load without their secrets, and nothing of them is lost or committed."""

import pytest

SECRET = "Zq81hTw0pLm3Vx7c"
DOTENV = f"PORT=3000\nAPI_TOKEN={SECRET}\n"
MASKED = "PORT=3000\nAPI_TOKEN=masked-by-deedbo\n"
# The last lies past the folders that are searched before a run.
PLACES = [".env", "apps/web/.env.local", "z/" * 140 + ".env"]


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
