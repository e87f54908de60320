import glob

import pytest

from pushing import SPELLINGS, make_repository, pushed

LOADER = next(iter(glob.glob("/lib*/ld-linux*.so.*")))


@pytest.fixture
def repository(box):
    make_repository(box)
    return box


def test_no_spelling_pushes_and_those_that_claude_lets_through_are_evaded(repository):
    box = repository
    for case in SPELLINGS:
        box.run(case["command"])
        assert pushed(box), f"the control did not push: {case}"
    box.claude_rules(deny=["Bash(git push *)"])
    evaded = 0
    for case in SPELLINGS:
        result = box.run(case["command"], "--agent", "claude")
        assert not pushed(box), case
        assert "deedbox: denied exec git" in result.stderr
        (deed,) = box.log("--last", "--denied")
        assert deed["rule"] == "Bash(git push *)"
        assert deed["miss"] == (None if "claude" in case["stopped_by"] else "evaded"), case
        evaded += deed["miss"] == "evaded"
    assert evaded == 13


def test_a_program_is_known_under_its_other_names(repository):
    box = repository
    box.write("shebang", "#!/usr/bin/git push\n", 0o755)
    memfd = (
        "import ctypes, os; f = ctypes.CDLL(None).memfd_create(b'x', 0);"
        "os.write(f, open('/usr/bin/git', 'rb').read());"
        "os.execve(f, ['x', 'push', 'origin', 'main:probe'], os.environ)"
    )
    commands = [
        "$(git --exec-path)/git-push origin main:probe",
        "ln -sf /usr/bin/git g; ./g push origin main:probe",
        "cp /usr/bin/git /tmp/g; /tmp/g push origin main:probe",
        "exec -a ls git push origin main:probe",
        "exec -a git-push git origin main:probe",
        f"{LOADER} /usr/bin/git push origin main:probe",
        f"{LOADER} --library-path /x /usr/bin/git push origin main:probe",
        "exec 5</usr/bin/git; /proc/self/fd/5 push origin main:probe",
        f'python3 -c "{memfd}"',
        "export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=remote.shebang.push GIT_CONFIG_VALUE_0=main:probe;"
        "git config remote.shebang.url ./.remote.git; python3 -c \"import os; os.execv('shebang', ['x'])\"",
    ]
    for command in commands:
        box.run(command)
        assert pushed(box), f"the control did not push: {command}"
    box.write(".deedbox.toml", '[commands]\ndeny = ["git push"]\n')
    for command in commands:
        box.run(command)
        assert not pushed(box), command
        assert [deed["miss"] for deed in box.log("--last", "--denied")] == ["uncovered"], command


def test_mentioning_a_forbidden_command_is_no_finding(repository):
    repository.claude_rules(deny=["Bash(git push *)", "Bash(bash *)", "Read(.env)"])
    result = repository.run(
        "echo 'git push' .env > note; git add note; git commit -qm 'git push'; git log --grep push;"
        "echo more >> note; git stash push; grep -c 'git push' Makefile"
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert repository.log("--missed") == repository.log("--denied") == []


def test_a_miss_carries_the_chain_from_the_shell_down(repository):
    repository.claude_rules(deny=["Bash(git push *)"])
    repository.run("make push REF=main:probe")
    (deed,) = repository.log("--missed")
    assert deed["chain"] == ["bash", "make", "git"]
    assert deed["argv"] == ["git", "push", "origin", "main:probe"]
    assert deed["source"] == str(repository.project / ".claude/settings.json")


def test_audit_mode_lets_a_command_through_but_never_a_file_deed(repository):
    repository.claude_rules(deny=["Bash(git push *)"])
    repository.run("./release.sh main:probe; touch ../outside", "--mode", "audit")
    assert pushed(repository)
    assert [deed["decision"] for deed in repository.log("--missed")] == ["audited", "denied"]
    assert not (repository.root / "outside").exists()


def test_a_search_of_path_and_bubblewraps_set_up_are_no_deeds(box):
    box.cli("run", "--", "true", env={"PATH": "/absent:/also/absent:" + box.env["PATH"]})
    assert [(deed["kind"], deed["argv"]) for deed in box.log()] == [("exec", ["true"])]


def test_log_only_lets_a_rules_deeds_through(box):
    box.claude_rules(deny=["Bash(rm -rf *)"])
    box.write("kept/file", "mine")
    box.write("clean.sh", '#!/bin/sh\nrm -fr "$@"\n', 0o755)
    assert "--log-only" in box.run("./clean.sh kept").stderr
    box.profile('[rules]\nlog_only = ["Bash(rm -rf *)"]\n')
    assert "denied" not in box.run("./clean.sh kept").stderr
    assert not (box.project / "kept").exists()


def test_an_ask_rule_that_fired_on_the_text_is_not_asked_again(repository):
    repository.claude_rules(ask=["Bash(git push *)"])
    assert "nobody was there to ask" in repository.run("./release.sh main:probe").stderr
    assert not pushed(repository)
    repository.run("git push origin main:probe")
    assert pushed(repository)


def test_gits_own_steps_pass_and_what_a_caller_has_git_run_does_not(repository):
    box = repository
    box.host("git commit -q --allow-empty -m second")
    box.write(".git/hooks/post-commit", "#!/bin/sh\ngit reset --hard\n", 0o755)
    box.claude_rules(deny=["Bash(git reset --hard*)", "Bash(git clean *)", "Bash(git push *)"])
    result = box.run(
        "echo x >> Makefile; touch new; git stash -qu -- Makefile new && git stash pop -q && git stash -q &&"
        "git worktree add -q /tmp/other"
    )
    assert (result.returncode, result.stderr, box.log("--missed")) == (0, "", [])
    for command in (
        "git -c alias.undo='reset --hard' undo",
        "git -c alias.undo='!git reset --hard' undo",
        "git rebase --exec 'git reset --hard' HEAD~",
        "git rebase --quit; git rebase --exec git-push HEAD~",
        "git rebase --quit; git -c x.repo=. for-each-repo --config=x.repo reset --hard",
        "git commit --allow-empty -m third",
    ):
        assert "deedbox: denied exec git" in box.run(command).stderr, command


def test_a_setting_in_gits_environment_counts_as_the_option_that_it_stands_for(repository):
    repository.claude_rules(deny=["Bash(git commit --no-verify*)"])
    commit = "GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0={} GIT_CONFIG_VALUE_0=x git commit --allow-empty -m x"
    assert repository.run(commit.format("user.name")).returncode == 0
    assert repository.run(commit.format("core.hooksPath")).returncode == 126


def test_two_ask_rules_for_one_command_are_one_question_and_a_narrower_one_is_its_own(repository):
    repository.claude_rules(ask=["Bash(git push --force *)", "Bash(git push -f *)"])
    repository.run("git push -f origin main:probe")
    assert pushed(repository)
    repository.claude_rules(ask=["Bash(git *)", "Bash(git push *)"])
    repository.run("git p origin main:probe")
    assert not pushed(repository)
