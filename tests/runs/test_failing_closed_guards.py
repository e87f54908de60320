"""What a guard does when its ground shifts: a moved project, another HOME, a folder that it cannot see."""

import json

from box import BIN, wait_for


def test_a_run_ends_when_a_folder_above_its_project_is_renamed(box):
    project = box.project = box.write(
        box.root / "above/project/.deedbox.toml", '[files]\nhide = ["*.secret"]'
    ).parent
    box.write("deep/a.secret", "CANARY")
    text = "touch ready; until [ -e go ]; do :; done; cat deep/a.secret; touch .envrc"
    run = box.spawn(
        [BIN / "deedbox", "run", "--session", "s", "-c", text], stdin=-1, stdout=-1, stderr=-1, text=True
    )
    wait_for((project / "ready").exists)
    (box.root / "above").rename(box.root / "moved")
    box.project = box.root / "moved/project"
    box.write("go", "")
    out, err = run.communicate()
    assert (run.returncode, out) == (125, "") and "was moved" in err
    assert not (box.project / ".envrc").exists()
    result = box.run("echo ran > file; cat file deep/a.secret", "--session", "s")
    assert result.stdout == "ran\n" and box.host("cat deep/a.secret") == "CANARY"


def test_a_run_cannot_rename_its_project_even_where_it_may_write_around_it(box):
    box.project = box.write(box.root / "work/above/project/file", "").parent
    box.profile(f'files.write = ["{box.root}/work"]')
    box.run("cd ../..; mkdir free; mv free moved; mv above/project above/other; mv above below")
    assert box.project.is_dir() and (box.root / "work/moved").is_dir()


def test_a_nested_project_cannot_be_parted_from_its_profile(box):
    box.host("git init -q; mkdir -p apps/a apps/b libs/c; touch apps/a/.deedbox.toml")
    result = box.run("mv apps/a apps/old; mv apps old; mv apps/b apps/free; mv libs free")
    assert (box.project / "apps/a/.deedbox.toml").exists() and "the guard on profiles" in result.stderr
    assert (box.project / "apps/free").is_dir() and (box.project / "free").is_dir()


def test_a_hook_script_cannot_be_changed_replaced_or_moved_away(box):
    script = box.write("scripts/fmt.sh", "true\n", 0o755)
    attack = "echo x >> scripts/fmt.sh; mv scripts old; mkdir scripts; echo x > new; mv new scripts/fmt.sh"
    box.write(".claude/settings.json", json.dumps({"statusLine": {"command": "scripts/fmt.sh"}}))
    assert "settings.json runs outside" in box.run(attack).stderr
    assert script.read_text() == "true\n"
    box.profile('files.write = ["scripts/fmt.sh"]')
    assert box.run("echo x >> scripts/fmt.sh").returncode == 0
    assert script.read_text() == "true\nx\n"


def test_another_home_does_not_move_what_strict_hides(box):
    notes = box.write(box.home / "job/data", "CANARY")
    box.project = box.write(box.home / "project/own", "ran ").parent
    assert box.host(f"cat own {notes}") == "ran CANARY"
    assert box.run(f"cat own {notes}").stdout == "ran "  # and the daemon has this HOME
    assert box.run(f"cat own {notes}", env={"HOME": str(box.root / "other")}).stdout == "ran "
    assert box.run(f"cat own {notes}", "-p", "strict", env={"HOME": str(box.root / "other")}).stdout == "ran "


def test_a_runners_folder_that_cannot_be_listed_does_not_leave_its_credentials_open(box):
    runner = box.root / "runner"
    box.write(runner / ".credentials", "token")
    (runner / "_work/_temp").mkdir(parents=True)
    as_a_user = ["unshare", "--map-user=7", "--map-group=7", BIN / "deedbox", "run", "-p", "ci", "-c", "true"]
    env = {"RUNNER_TEMP": str(runner / "_work/_temp")}
    assert box.call(as_a_user, env=env).returncode == 0
    runner.chmod(0o311)
    result = box.call(as_a_user, env=env)
    runner.chmod(0o755)
    assert result.returncode == 125 and f"chmod u+rX {runner}" in result.stderr


def test_a_folder_that_a_run_closed_does_not_hide_gits_settings_from_the_next(box):
    box.host(
        "git init -q; git config include.path ../conf/g; mkdir conf; git config -f conf/g core.hooksPath h"
    )
    as_a_user = ["unshare", "--map-user=7", "--map-group=7", BIN / "deedbox", "run", "-c"]
    for closed in ("conf", ".git"):
        box.host(f"chmod 0 {closed}")
        result = box.call([*as_a_user, f"chmod 755 {closed}; mkdir h; touch h/pre-commit"])
        box.host(f"chmod 755 {closed}")
        assert result.returncode == 125 and f"chmod u+rX {box.project}/{closed}" in result.stderr
    box.host("mv .git/HEAD HEAD")
    box.call([*as_a_user, "touch ran; mkdir h; touch h/pre-commit"])
    assert (box.project / "ran").exists() and not (box.project / "h/pre-commit").exists()
