import json

SECRET = {"DEPLOY_TOKEN": "made-up-value"}


def test_a_command_never_runs_with_a_withheld_variable_silently_empty(box):
    kept = box.write("data/other/a", "1")
    box.write("clean.sh", "rm -rf data/$DEPLOY_TOKEN\n")
    for argv in (
        ["-c", "rm -rf data/$DEPLOY_TOKEN"],
        ["--", "sh", "-c", "rm -rf data/$DEPLOY_TOKEN"],
        ["-c", "sh clean.sh"],
    ):
        result = box.cli("run", *argv, env=SECRET)
        assert result.returncode == 125 and "deedbox allow DEPLOY_TOKEN" in result.stderr
        assert kept.exists()
    assert box.run("DEPLOY_TOKEN=; echo a$DEPLOY_TOKEN", env=SECRET).stdout == "a\n"
    box.profile('env.pass = ["DEPLOY_TOKEN"]')
    result = box.run("sh clean.sh; echo $DEPLOY_TOKEN", env=SECRET)
    assert (result.stdout, result.stderr, kept.exists()) == ("made-up-value\n", "", True)


def test_nor_does_a_make_target_or_a_package_script(box):
    kept = box.write("data/other/a", "1")
    box.write(
        "Makefile",
        ".PHONY: all\nall: fine wipe\nfine:\n\t@echo fine\nwipe:\n\trm -rf data/$(DEPLOY_TOKEN)\n",
    )
    scripts = {
        "test": "echo fine",
        "prebuild": "cd . && make -j 2 wipe",
        "clean": "rm -rf data/$DEPLOY_TOKEN",
    }
    box.write("package.json", json.dumps({"scripts": scripts}))
    for text in ("make", "cd data && make -C .. wipe", "npm run build", "yarn clean"):
        result = box.run(text, env=SECRET)
        assert result.returncode == 125 and "deedbox allow DEPLOY_TOKEN" in result.stderr, text
        assert kept.exists()
    result = box.run("make fine", env=SECRET)
    assert (result.stdout, result.stderr) == ("fine\n", "")
    box.write("optional.mk", "a:\nifdef DEPLOY_TOKEN\n\techo $(DEPLOY_TOKEN)\nendif\n")
    result = box.run("make -f optional.mk", env=SECRET)
    assert result.returncode == 0 and "DEPLOY_TOKEN was withheld" in result.stderr
    assert box.run("make wipe").returncode == 0 and not kept.exists()


def test_a_run_that_may_have_missed_a_variable_is_told_and_why_lists_it(box):
    box.write("optional", '#!/bin/sh\nif [ -n "$DEPLOY_TOKEN" ]; then echo $DEPLOY_TOKEN; fi\n', 0o755)
    result = box.run("./optional", env=SECRET)
    assert (result.returncode, result.stdout) == (0, "")
    assert "DEPLOY_TOKEN was withheld" in result.stderr
    assert box.run("true", env=SECRET).stderr == box.run("false").stderr == ""
    told = [box.run("false", "--session", "s", env=SECRET).stderr for _ in range(2)]
    assert "deedbox allow DEPLOY_TOKEN" in told[0] and not told[1]
    for subject in ([], ["DEPLOY_TOKEN"], ["echo $DEPLOY_TOKEN"]):
        answer = box.cli("why", *subject, env=SECRET).stdout
        assert "variable DEPLOY_TOKEN: denied" in answer and "made-up" not in answer
    box.run("true")
    assert "DEPLOY_TOKEN" not in box.cli("why").stdout
