"""The log and the report, fed by real runs in the sandbox."""

import json


def test_a_real_miss_is_logged_masked_and_reported(box):
    box.claude_rules(deny=["Bash(git push *)"])
    box.write("Makefile", "release:\n\tgit push origin main\n")
    box.host("git init -q")
    box.run("make release API_TOKEN=abc123xyz789")
    text = box.cli("log", "--missed").stdout
    assert "$ make release API_TOKEN=[masked]" in text and "MISSED  git push origin main" in text
    assert "abc123xyz789" not in json.dumps(box.log())
    report = json.loads(box.cli("report", "--json").stdout)
    assert [way["how"] for way in report["misses"][0]["routes"]] == ["a build tool"]
    tree = report["runs"][0]["processes"]
    assert (tree[-1]["action"], tree[-1]["decision"]) == ("git push origin main", "denied")
    assert [line["depth"] for line in tree] == list(range(len(tree)))
    assert box.cli("log", "--verify").returncode == 0


def test_a_name_that_is_not_utf8_is_logged_as_it_is(box):
    box.run(r"touch $'caf\xe9'")
    assert f"{box.project}/caf\udce9" in [line["target"] for line in box.log("--last")]


def test_nothing_runs_while_the_log_is_damaged(box):
    file = box.write(box.root / "deedbox/log.sqlite", b"junk" * 2000)
    file.parent.chmod(0o700)
    result = box.run("touch made")
    assert result.returncode == 125 and "is damaged" in result.stderr
    assert not (box.project / "made").exists()
    box.host(result.stderr[result.stderr.index("mkdir") :])
    assert box.run("touch made").returncode == 0
    assert (box.project / "made").exists()
