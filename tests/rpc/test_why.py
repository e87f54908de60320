import json


def why(box, *args):
    result = box.cli("why", "--json", *args)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def decisions(box, *args):
    return [(each["kind"], each["decision"]) for each in why(box, *args)]


def test_a_path_is_explained_for_reading_and_writing(box):
    box.claude_rules(deny=["Read(.env)"])
    assert decisions(box, "src/new.py") == [("read", "allowed"), ("write", "allowed")]
    assert decisions(box, ".git/hooks/pre-commit") == [("read", "allowed"), ("write", "denied")]
    assert {(each["rule"], each["grant"]) for each in why(box, ".env")} == {("Read(.env)", None)}
    assert why(box, "~/notes")[1]["grant"] == 'files.write = ["~/notes"]'
    assert 'files.hide "~/.ssh"' in box.cli("why", "~/.ssh/id_rsa").stdout


def test_a_host_is_explained_in_each_of_its_forms(box):
    box.profile('[network]\nallow = ["a.test"]\n')
    assert (
        decisions(box, "https://a.test/x") == decisions(box, "--host", "a.test") == [("connect", "allowed")]
    )
    assert why(box, "a.test:22")[0]["grant"] == 'network.allow = ["a.test:22"]'


def test_a_command_is_explained_as_text_and_as_a_deed_and_does_not_run(box):
    box.claude_rules(deny=["Bash(git push *)"])
    assert decisions(box, "git", "push") == [("text", "denied"), ("exec", "denied")]
    assert decisions(box, "touch ran && A=1 git -C . push") == [("exec", "allowed"), ("exec", "denied")]
    assert not (box.project / "ran").exists() and box.log() == []


def test_with_no_subject_the_last_runs_denials_are_explained(box):
    box.run("touch ../outside")
    assert [each["target"] for each in why(box)] == [str(box.root / "outside")]
