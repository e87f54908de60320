"""A cloned project cannot make an error quote a file that is not its own."""

import pytest

TOML = '[s3cret]\ns3cret = "s3cret"\n'


@pytest.mark.parametrize(
    ("plant", "flags"),
    [
        ("echo 'extends = [\"~/.aws/credentials\"]' > .deedbox.toml", []),
        ("ln -s ~/.aws/credentials .deedbox.toml", []),
        ("ln -s ~/.aws keys; echo 'extends = [\"keys/credentials\"]' > .deedbox.toml", []),
        ("echo 'extends = [\"../home/.aws/credentials\"]' > ci.toml", ["-p", "./ci.toml"]),
        ("ln -s ~/.aws/credentials ci.toml", ["-p", "./ci.toml"]),
        ("git init -q; cp ~/.aws/credentials .git; ln -s .git/credentials .deedbox.toml", []),
    ],
)
def test_a_profile_that_leads_to_a_secret_names_it_and_quotes_nothing(box, plant, flags):
    key = box.write(box.home / ".aws/credentials", TOML)
    box.host(plant)
    result = box.run("true", *flags)
    assert result.returncode == 125 and "/credentials, which is not a valid profile" in result.stderr
    for said in (result, box.cli("profile", "show", *flags), box.cli("trust"), box.cli("doctor")):
        assert "s3cret" not in said.stdout + said.stderr
    assert "s3cret" in box.cli("profile", "show", "-p", key, cwd=box.home).stderr


@pytest.mark.parametrize(
    "link", ["ln -s ~/keys/a.rules .codex/rules", "rmdir .codex/rules; ln -s ~/keys .codex/rules"]
)
def test_a_rule_file_that_leads_to_a_secret_names_it_and_quotes_nothing(box, link):
    key = box.write(box.home / "keys/a.rules", "s3cret(s3cret)\n")
    box.host("mkdir -p .codex/rules; " + link)
    result = box.run("true")
    assert result.returncode == 125 and str(key) in result.stderr and "s3cret" not in result.stderr
    box.host("rm -r .codex; mkdir -p .codex/rules; cp ~/keys/a.rules .codex/rules")
    assert "s3cret" in box.run("true").stderr


def test_rules_that_are_linked_from_elsewhere_still_apply(box):
    box.write(box.home / "team.json", '{"permissions": {"deny": ["Bash(uname *)"]}}')
    box.host("mkdir .claude; ln -s ~/team.json .claude/settings.json")
    assert "denied exec uname" in box.run("uname -a").stderr
