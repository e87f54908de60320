import json


def test_trust_shows_what_it_trusts_and_succeeds_when_there_is_nothing_to_trust(box):
    assert "nothing to trust" in box.host("deedbox trust")
    box.write(".deedbox.toml", 'files.hide = ["a"]')
    assert "widens nothing" in box.host("deedbox trust")
    box.write(".deedbox.toml", 'files.write = ["../\\u001b[2J"]')
    assert box.cli("profile", "check").returncode == 125
    assert 'files.write = ["../\\u001b[2J"]' in box.host("deedbox trust")
    assert box.cli("profile", "check").returncode == 0


def test_show_names_each_source_even_before_trust(box):
    path = box.write(".deedbox.toml", 'network.publish = [3000]\nfiles.hide = ["\\u001b[2J"]')
    shown = box.cli("profile", "show")
    rows = [line.split(None, 1) for line in shown.stdout.splitlines()]
    assert ["3000", str(path)] in rows
    assert ["~/.ssh", "built-in default"] in rows
    assert "\x1b" not in shown.stdout
    assert "deedbox trust" in shown.stderr
    document = json.loads(box.host("deedbox profile show --json"))
    assert document["trusted"] is False
    assert {"key": "network.publish", "name": None, "value": 3000, "source": str(path)} in document[
        "settings"
    ]


def test_check_names_the_file_the_key_and_the_nearest_name(box):
    path = box.write(".deedbox.toml", "[files]\nhdie = []")
    result = box.cli("profile", "check")
    assert result.returncode == 125
    assert f"{path}: unknown key files.hdie: did you mean files.hide?" in result.stderr


def test_check_lists_a_rule_that_can_never_match_with_its_corrected_form(box):
    box.claude_rules(deny=["Write(./secrets/**)"])
    result = box.cli("profile", "check")
    assert result.returncode == 1
    assert "write instead: Edit(./secrets/**)" in result.stdout


def test_check_offers_a_form_to_write_only_where_there_is_one(box):
    box.claude_rules(deny=["Bash(aws *)", "Read(*.json)"], allow=["Bash(aws s3 ls)"], zzz=[])
    output = box.cli("profile", "check").stdout
    assert "write instead" not in output
    assert (output.count("fix: remove it"), output.count("fix: narrow it")) == (2, 1)


def test_import_writes_only_on_request_and_does_not_trust_what_it_brings(box):
    box.profile("# mine\n")
    sandbox = {"network": {"allowedDomains": ["a.test"]}, "excludedCommands": ["docker"]}
    box.write(".claude/settings.json", "\ufeff" + json.dumps({"sandbox": sandbox}))
    shown = box.cli("profile", "import")
    assert '+allow = ["a.test"]' in shown.stdout
    assert "excludedCommands" in shown.stderr
    assert (box.project / ".deedbox.toml").read_text() == "# mine\n"
    assert "deedbox trust" in box.cli("profile", "import", "--write", ".claude/settings.json").stderr
    assert (box.project / ".deedbox.toml").read_text().startswith("# mine\n")
    assert "a.test" in box.cli("profile", "check").stderr
    assert "nothing to add" in box.cli("profile", "import").stderr


def test_import_names_a_broken_or_missing_file(box):
    box.write("s.json", '{"network": ')
    assert "s.json: not valid JSON" in box.cli("profile", "import", "s.json").stderr
    assert "there is no file" in box.cli("profile", "import", "gone.json").stderr
    assert "found no sandbox settings" in box.cli("profile", "import").stderr
