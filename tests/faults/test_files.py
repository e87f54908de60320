"""Files as people save and name them, through the real command line."""

import json
import tomllib

import pytest

from box import BIN, Box, wait_for

LATIN = "caf\udce9"  # one byte that is not UTF-8
RULES = {
    "claude": (".claude/settings.json", '{"permissions":\n{"deny": ["Bash(./déploie.sh *)"]}}\n'),
    "codex": (".codex/rules/à moi.rules", 'prefix_rule(\n["./déploie.sh"], decision="forbidden")\n'),
    "gemini": (
        ".gemini/policies/à moi.toml",
        '[[rule]]\ntoolName = "ShellTool"\ncommandPrefix = "./déploie.sh"\ndecision = "deny"\npriority = 1\n',
    ),
    "cursor": (".cursor/cli-config.json", '{"permissions":\n{"deny": ["Shell(./déploie.sh)"]}}\n'),
    "antigravity": (
        ".gemini/antigravity-cli/settings.json",
        '{"permissions":\n{"deny": ["command(./déploie.sh)"]}}\n',
    ),
}


def on_windows(text):
    return "\ufeff" + text.replace("\n", "\r\n")


@pytest.fixture
def box(tmp_path):
    """Home, the project and the daemon's folder all lie below one awkward name."""
    box = Box(tmp_path / f"Zoë O'Neil [1] {LATIN}")
    yield box
    box.close()


def test_each_agents_rules_saved_on_windows_stop_the_text_and_the_deed(box):
    box.write("déploie.sh", "#!/bin/sh\necho deployed\n", 0o755)
    assert box.run("sh déploie.sh").stdout == "deployed\n"
    for agent, (name, text) in RULES.items():
        path = box.write(box.home / name, on_windows(text))
        verdict = json.loads(box.cli("check", "--agent", agent, "--json", "./déploie.sh now").stdout)
        assert (verdict["verdict"], verdict["source"]) == ("deny", str(path))
        assert box.run("sh déploie.sh", "--agent", agent).stdout == ""
    assert [deed["miss"] for deed in box.log("--denied")] == ["evaded"] * len(RULES)


def test_profiles_and_settings_saved_on_windows_apply_and_keep_their_form(box):
    box.write(box.root / "de base.toml", on_windows('[files]\nhide = ["clé privée.txt"]\n'))
    box.profile(before := on_windows('# à moi\nextends = ["../de base.toml"]\n'))
    box.write(box.root / "deedbox/daemon.toml", on_windows("[log]\nkeep_days = 9\n"))
    box.write(box.home / ".srt-settings.json", on_windows('{"filesystem":\n{"denyRead": ["é 2"]}}\n'))
    for name in ("clé privée.txt", "é 2", "plain"):
        box.write(name, name)
    assert box.cli("profile", "import", "--write").returncode == 0
    assert box.run("cat clé* é* plain").stdout == "plain"
    added = '\r\n[files]\r\nhide = ["./é 2"]\r\n'
    assert (box.project / ".deedbox.toml").read_bytes().decode() == before + added


@pytest.mark.parametrize("name", [".deedbox.toml", ".claude/settings.json", "../deedbox/daemon.toml"])
def test_utf16_is_refused_by_name(box, name):
    box.cli("daemon", "start")
    box.write(name, "\n".encode("utf-16"))
    result = box.run("true")
    assert result.returncode == 125
    assert "as UTF-8" in result.stderr


def test_a_name_that_is_not_utf8_is_hidden_ruled_and_shown(box):
    box.profile("files.hide = ['*.pem', 'caf\\xe9.key']\n")
    box.claude_rules(deny=["Read(./.env)", "Read(caf?.txt)"])
    names = [f"{LATIN}.pem", f"{LATIN}.key", f"{LATIN}/.env", f"{LATIN}.txt"]
    for name in [*names, "café.key"]:
        box.write(name, name)
    assert box.run("cat caf*.* */.env").stdout == "café.key"
    assert {deed["target"] for deed in box.log("--denied")} == {str(box.project / name) for name in names}
    assert box.cli("check", f"cat {LATIN}.txt").stdout.startswith("deny: Read(caf?.txt)")
    assert "caf\\xe9.key: denied" in box.cli("why", f"{LATIN}.key").stdout
    export = box.cli("log", "--json").stdout
    for argv in (["log"], ["report"], ["report", "-"]):
        assert "/project/caf\\xe9.pem" in box.cli(*argv, input=export).stdout
    for form in ("markdown", "json", "html"):
        assert "e9.pem" in box.cli("report", "--format", form).stdout


@pytest.mark.parametrize("name", [LATIN, "a\xa0b,.c [1]"], ids=ascii)
def test_the_grant_for_an_awkward_name_is_toml_that_works(box, name):
    target = box.write(box.home / name, "")
    assert box.run('echo new >> ~/"$NAME"', env={"NAME": name}).returncode == 1
    (denied,) = box.log("--denied")
    assert box.cli("learn", "--write").returncode == 0
    learned = tomllib.loads((box.project / ".deedbox.toml").read_text())
    assert learned["files"] == tomllib.loads(denied["grant"])["files"]
    assert box.run('echo new >> ~/"$NAME"', env={"NAME": name}).returncode == 0
    assert target.read_text() == "new\n"


def test_accents_match_and_print_in_a_locale_without_them(box):
    box.write(".deedbox.toml", 'files.hide = ["clé"]\n')
    box.write("clé", "secret")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0"}
    with box.spawn([BIN / "deedboxd"], env=ascii_only):
        try:
            wait_for((box.root / "deedbox/daemon.sock").exists)
            assert box.run("cat cl*").stdout == ""
            assert "cl\\xe9: denied" in box.cli("why", "clé", env={"PYTHONIOENCODING": "ascii"}).stdout
        finally:
            box.cli("daemon", "stop")


def test_why_tells_a_path_with_spaces_from_a_command(box):
    box.write("my notes/run.sh", "")
    box.write("run.sh", "")
    subjects = ["~/new folder/a", "my notes/new.txt", "./run.sh a/b", "cat my/notes", "/bin/ls -l"]
    firsts = [box.cli("why", subject).stdout.split()[0] for subject in subjects]
    assert firsts == ["read", "read", "exec", "exec", "exec"]


def test_a_gitignore_line_that_would_protect_nothing_is_refused(box):
    box.write("shop-keys/a", "secret")
    box.write(".deedbox.toml", 'files.hide = ["/shop-keys"]\n')
    result = box.run("cat shop-keys/a")
    assert (result.returncode, result.stdout) == (125, "")
    assert 'write "./shop-keys"; to keep it, "//shop-keys"' in result.stderr
    for spelling, printed in (("./shop-keys", ""), ("//shop-keys", "secret")):
        box.write(".deedbox.toml", f'files.hide = ["{spelling}"]\n')
        assert box.run("cat shop-keys/a; echo .").stdout == printed + ".\n"


def test_slips_in_a_rule_file_are_named(box):
    for text, said in (
        ('{"permissions": {"deny": ["Bash(rm *)",\n]}}', "remove the comma"),
        ('{\n// mine\n"permissions": {}}', "line 2 has a comment"),
        ('{"permissions": {"deny": ["Bash(rm *)"], "deny": []}}', "deny: it stands twice"),
    ):
        box.write(".claude/settings.json", text)
        result = box.cli("profile", "check")
        assert result.returncode
        assert said in result.stdout + result.stderr


def test_a_rule_with_a_no_break_space_still_stops_the_deed(box):
    box.claude_rules(deny=["Bash(git\xa0status *)"])
    box.run("git status")
    assert [deed["argv"] for deed in box.log("--missed")] == [["git", "status"]]


def test_rules_for_names_that_git_also_uses_leave_git_working(box):
    box.host("git init -q; git commit -q --allow-empty -m first")
    box.claude_rules(deny=["Edit(*.lock)", "Read(config/**)", "Read(logs/**)", "Read(**/*token*)"])
    result = box.run("git switch -qc fix-token && touch a && git add a && git commit -qm a && git reflog -1")
    assert (result.returncode, result.stderr) == (0, "")
    assert box.cli("profile", "check").returncode == 0
    assert box.run("touch Cargo.lock; touch ./Cargo.lock").returncode == 1
    assert box.cli("log", "--last").stdout.count("Cargo.lock  (2 times)") == 1
    box.claude_rules(deny=["Read(**/.git/logs/**)"])
    assert box.run("cat .git/logs/HEAD").stdout == ""
