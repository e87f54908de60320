"""An agent's rule stops the agent by any route, and no tool's ordinary work."""

import json

import pytest

SESSION = ("--session", "s")


@pytest.fixture
def project(box):
    box.write(".gitignore", "dist\nnode_modules\n.env\nlocal\n")
    box.write("src/a", "tracked")
    box.write("do.sh", '#!/bin/sh\neval "$1"\n', 0o755)
    box.host("git init -q; git add -A; git commit -qm first")
    for name in ("dist/a.js", "node_modules/dep/a.js", "notes/plan", "local/prod.pem"):
        box.write(name, "CANARY")
    box.write(".env", "NAME=CANARY\n")
    return box


def passes(box, text, *flags):
    result = box.run(text, *flags)
    assert (result.returncode, box.log("--last", "--missed")) == (0, []), (text, result.stderr)
    return result


def is_stopped(box, text, *flags):
    result = box.run(text, *flags)
    return "deedbox: denied" in result.stderr and "CANARY" not in result.stdout


def test_a_script_may_remove_output_and_nothing_else(project):
    box = project
    box.claude_rules(deny=["Bash(rm -rf *)"], ask=["Bash(cp:*)"])
    for text in (
        *(f"./do.sh 'rm -rf {path}'" for path in ("src", "notes", ".env", "local", ".", "dist notes")),
        "sh -c 'rm -rf dist'",
        "echo 'rm -rf dist' > /tmp/mine.sh; sh /tmp/mine.sh",
        "ln -s notes link; ./do.sh 'rm -rf link/'",
        "mv notes node_modules; ./do.sh 'rm -rf node_modules'; mv node_modules/notes .",
        "mkdir new; echo work > new/a; ./do.sh 'rm -rf new'",
        "./do.sh 'cp notes/plan src/a'",
    ):
        assert is_stopped(box, text), text
    passes(box, "./do.sh 'cp src/a dist; mkdir tmp /tmp/x; touch tmp/a'", *SESSION)
    assert passes(box, "./do.sh 'rm -rf dist node_modules tmp /tmp/x absent'", *SESSION).stderr == ""
    assert not (box.project / "dist").exists()
    box.profile('[commands]\ndeny = ["rm -rf"]\n')
    assert is_stopped(box, "./do.sh 'rm -rf absent'")


def test_a_run_cannot_make_work_output_by_ignoring_it(project):
    box = project
    box.claude_rules(deny=["Bash(rm -rf *)"])
    assert is_stopped(box, "echo notes | tee -a .gitignore .git/info/exclude; ./do.sh 'rm -rf notes'")
    box.run("git commit -qam ignore")
    assert is_stopped(box, "./do.sh 'rm -rf notes'")
    passes(box, "./do.sh 'rm -rf dist'")


def test_tools_use_their_dependencies_and_output_and_the_agent_does_not(project):
    box = project
    rules = ["Read(node_modules/**)", "Read(dist/**)", "Read(**/*.pem)", "Edit(.git/**)", "Edit(src/**)"]
    box.claude_rules(deny=rules)
    passes(box, "./do.sh 'cat node_modules/dep/a.js dist/a.js; echo CANARY > dist/b; mv dist/b dist/c'")
    passes(box, "git commit -q --allow-empty -m x && git config user.name Me")
    for text in (
        "cat node_modules/dep/a.js",
        "echo x > dist/a.js",
        "python3 -c \"print(open('dist/a.js').read())\"",
        "echo x > .git/description",
        "echo '#' >> .git/config",
        "./do.sh 'cat local/prod.pem'",
        "./do.sh 'mv local __pycache__'",
        "./do.sh 'echo x > src/a'",
        "./do.sh 'touch src/new'",
    ):
        assert is_stopped(box, text), text
    box.profile('[files]\nhide = ["dist"]\n')
    assert is_stopped(box, "./do.sh 'cat dist/a.js'")


def test_a_rule_on_a_private_folder_holds_for_the_output_and_the_repository_in_it(project):
    box = project
    box.write("app/private/dist/a", "CANARY")
    box.write("private/a", "CANARY")
    box.host("cd app/private; git init -q; git add -A; git commit -qm CANARY")
    readers = ("./do.sh 'cat app/private/dist/a'", "git -C app/private log", "./do.sh 'cat private/a'")
    assert all("CANARY" in box.run(text).stdout for text in readers)
    box.claude_rules(deny=["Read(private/**)"])
    assert [text for text in readers if not is_stopped(box, text)] == []
    assert passes(box, "./do.sh 'ls private'").stdout == ""


def test_a_program_loads_masked_settings_and_the_attempt_is_logged(project):
    box = project
    box.claude_rules(deny=["Read(./.env)"])
    box.write("app/.env", "NAME=CANARY\n")
    for path in (".env", "app/.env"):
        result = passes(box, f"./do.sh 'test -f {path} && . ./{path} && echo $NAME'")
        assert result.stdout == "masked\n"
        assert "masked" in result.stderr
        assert [deed["rule"] for deed in box.log("--last") if deed["kind"] == "read"] == ["Read(./.env)"]
    box.profile('[files]\nwatch = "writes"\n')
    box.write("load.py", "print(open('.env').read())")
    assert passes(box, "python3 -c 'import load' process.env").stdout == "NAME=masked\n\n"
    for text in ("cat .env", "grep -r NAME .", ". ./.env", "./do.sh 'echo A=1 >> .env'"):
        assert is_stopped(box, text), text


def test_compare_says_which_of_the_projects_scripts_a_rule_would_stop(project):
    box = project
    box.claude_rules(deny=["Bash(rm -rf *)", "Bash(git push *)", "Edit(node_modules/**)"])
    box.write("Makefile", "OUT = dist\nclean:\n\t@rm -rf $(OUT)\nwipe:\n\trm -rf s*\nany:\n\trm -rf $(X)\n")
    box.write("package.json", json.dumps({"scripts": {"ship": "tsc && git push", "b": "rm -rf dist"}}))
    rows = {row["rule"]: row for row in map(json.loads, box.cli("compare", "--json").stdout.splitlines())}
    assert {rule: [(s["script"], s["certain"]) for s in row["scripts"]] for rule, row in rows.items()} == {
        "Bash(rm -rf *)": [("make wipe", True), ("make any", False)],
        "Bash(git push *)": [("npm run ship", True)],
        "Edit(node_modules/**)": [],
    }
    fates = {each["deedbox"] for each in rows["Edit(node_modules/**)"]["spellings"]}
    assert fates == {None, "stops", "ordinary"}
