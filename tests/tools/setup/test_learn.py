COMMENTED = '# Our sandbox\n[env]\nset = { OUT = "out" }  # where results go\n'


def profile_text(box):
    return (box.project / ".deedbox.toml").read_text()


def test_a_build_that_was_audited_and_learned_passes_in_enforce_mode(box):
    box.profile(COMMENTED)
    (box.home / "out").mkdir()
    build = "echo hello > ~/$OUT/result"
    assert box.run(build, "--mode", "audit").returncode == 1
    assert '+write = ["~/out/result"]' in box.cli("learn").stdout
    assert profile_text(box) == COMMENTED
    assert box.cli("learn", "--write").returncode == 0
    assert profile_text(box).startswith(COMMENTED)
    result = box.run(build)
    assert (result.returncode, result.stderr) == (0, "")
    assert (box.home / "out/result").read_text() == "hello\n"
    assert box.log("--last", "--denied") == []
    assert "nothing to add" in box.cli("learn").stderr


def test_secrets_and_guarded_paths_are_listed_and_not_proposed(box):
    box.write(box.home / ".ssh/id_test", "made up")
    box.host("git init -q")
    box.run("cat ~/.ssh/id_test; echo x >> ~/.bashrc; echo x > .git/commondir; echo x > .envrc")
    result = box.cli("learn", "--write")
    assert all(name in result.stderr for name in ("id_test", ".bashrc", "commondir", ".envrc"))
    assert not (box.project / ".deedbox.toml").exists()


def test_learning_does_not_trust_an_edit_that_nobody_reviewed(box):
    box.run("mkdir ~/out")
    box.write(".deedbox.toml", 'files.show = ["~/.ssh"]\n')
    assert "deedbox trust" in box.cli("learn", "--write").stderr
    assert "~/out" in profile_text(box)
    assert box.run("true").returncode == 125


def test_only_the_selected_runs_of_this_project_count(box):
    box.run("mkdir ~/first", "--session", "one")
    box.run("mkdir ~/second")
    box.run("mkdir ~/elsewhere", cwd=box.write(box.root / "other/file", "").parent)

    def learned(*flags):
        diff = box.cli("learn", *flags).stdout
        return [name for name in ("first", "second", "elsewhere") if name in diff]

    assert learned() == ["first", "second"]
    assert learned("--last") == ["second"]
    assert learned("--session", "one") == ["first"]


def test_a_rule_is_never_switched_off_but_the_way_to_do_it_is_named(box):
    box.claude_rules(deny=["Bash(id *)"])
    box.run("sh -c 'id -u'", "--mode", "audit")
    result = box.cli("learn", "--write")
    assert 'exec id -u (Bash(id *)). If that is meant to pass, add "Bash(id *)" to' in result.stderr
    assert not (box.project / ".deedbox.toml").exists()


def test_an_empty_session_name_does_not_select_every_run(box):
    box.run("mkdir ~/out")
    assert box.cli("learn", "--write", "--session", "").returncode == 2
    assert not (box.project / ".deedbox.toml").exists()


def test_it_learns_for_the_project_that_is_named(box):
    other = box.write(box.root / "other/file", "").parent
    box.run("echo x > ~/made", cwd=other)
    assert box.cli("learn", "--project", str(other), "--write").returncode == 0
    assert "~/made" in (other / ".deedbox.toml").read_text()
    assert not (box.project / ".deedbox.toml").exists()
