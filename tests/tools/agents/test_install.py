import json
import sys

import pytest

from deedbox.api.folders import Folders
from deedboxd.policy.context import Context
from deedboxd.tools.agents.install_check import check_wiring
from deedboxd.tools.agents.launchers import Launchers
from tools.agents.payloads import AGENTS, USER_SETTINGS, install, installed_line

THEIRS = {
    "env": {"NAME": "José"},
    "hooks": {
        "PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "mine"}]}],
        "Stop": [],
    },
}


def tree(box):
    found = (path for top in (box.home, box.project) for path in top.rglob("*"))
    return {path: path.is_file() and path.read_bytes() for path in found}


def uninstall(box, agent, *flags):
    result = box.cli("uninstall", agent, *flags)
    assert result.returncode == 0, result.stderr
    return result.stdout


def faults(box):
    rows = check_wiring(Context(str(box.project), str(box.home), box.env), Folders(box.env))
    assert rows
    return "\n".join(detail for _, ok, detail in rows if not ok)


def test_installing_is_repeatable_and_uninstalling_leaves_no_trace(box):
    for agent, scope in ((agent, scope) for agent in AGENTS for scope in ("--user", "--project")):
        before = tree(box)
        assert f"hook {agent}" in install(box, agent, scope)
        installed = tree(box)
        assert installed != before
        assert "Already installed" in install(box, agent, scope)
        assert tree(box) == installed
        uninstall(box, agent, scope)
        assert tree(box) == before


def test_the_fail_closed_keys_are_set_and_codex_users_hear_what_is_left(box):
    shown = {agent: install(box, agent) for agent in ("claude", "codex", "cursor")}
    assert '"onFailure": "block"' in shown["claude"]
    assert '"onFailure": "block"' in shown["codex"]
    assert '"failClosed": true' in shown["cursor"]
    assert "/hooks" in shown["codex"]
    assert "network_access" in shown["codex"]


def test_a_dry_run_shows_the_change_and_makes_none(box):
    before = tree(box)
    assert "+++ " + str(box.home / ".codex/hooks.json") in install(box, "codex", "--dry-run")
    assert tree(box) == before


def test_settings_as_users_save_them_are_merged_and_come_back_byte_for_byte(box):
    pretty = json.dumps(THEIRS, indent=4, ensure_ascii=False)
    for text in (pretty, json.dumps(THEIRS), "\ufeff" + pretty.replace("\n", "\r\n") + "\r\n"):
        path = box.write(box.home / ".claude/settings.json", text)
        install(box, "claude")
        merged = json.loads(path.read_bytes())
        assert merged["env"]["NAME"] == "José"
        assert merged["hooks"]["PreToolUse"][0] == THEIRS["hooks"]["PreToolUse"][0]
        assert len(merged["hooks"]["PreToolUse"]) == 2
        assert path.read_bytes().count(b"\r\n") in (0, path.read_bytes().count(b"\n"))
        install(box, "claude", "--auto-approve")
        assert len(json.loads(path.read_bytes())["hooks"]["PreToolUse"]) == 2
        uninstall(box, "claude")
        assert path.read_bytes() == text.encode()


def test_a_byte_order_mark_that_the_agent_cannot_read_goes_until_uninstall(box):
    path = box.write(box.home / ".codex/hooks.json", "\ufeff{}")
    assert "byte-order mark" in install(box, "codex")
    assert path.read_bytes().startswith(b"{")
    uninstall(box, "codex")
    assert path.read_bytes() == "\ufeff{}".encode()


def test_after_the_users_own_edits_only_ours_is_removed(box):
    text = '{\n  // my theme\n  "theme": "dark", /* soon: */\n  "hooks": {}\n}\n'
    path = box.write(box.home / ".gemini/settings.json", text)
    install(box, "gemini")
    path.write_text(path.read_text().replace("dark", "light"))
    assert "Already installed" in install(box, "gemini")
    uninstall(box, "gemini")
    assert path.read_text() == text.replace("dark", "light")


def test_a_hook_that_the_user_put_beside_ours_stays(box):
    install(box, "claude")
    path = box.home / ".claude/settings.json"
    settings = json.loads(path.read_text())
    settings["hooks"]["SessionStart"][0]["hooks"].append({"type": "command", "command": "mine"})
    path.write_text(json.dumps(settings))
    (box.root / "deedbox/installs.json").unlink()
    uninstall(box, "claude")
    assert json.loads(path.read_text()) == {
        "hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "mine"}]}]}
    }


def test_a_linked_file_stays_linked_and_keeps_its_mode(box):
    real = box.write(box.home / "dotfiles/cursor.json", '{"version": 1}', 0o640)
    link = box.home / ".cursor/hooks.json"
    link.parent.mkdir()
    link.symlink_to(real)
    install(box, "cursor")
    assert "hook cursor" in real.read_text()
    uninstall(box, "cursor")
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (
        True,
        '{"version": 1}',
        0o640,
    )


def test_a_file_that_cannot_be_merged_is_refused_untouched(box):
    for content, cause in {
        b'{"a": 1,}': "line 1",
        b'{"a": 1} // why': "comments",
        b"[]": "JSON object",
        b'{"hooks": []}': "must be an object",
        b'{"hooks": {"PreToolUse": null}}': "must be a list",
        b'{"env": {"CLAUDE_CODE_SHELL_PREFIX": "/mine"}}': "/mine",
        "{}".encode("utf-16"): "UTF-8",
        b"[" * 100_000: "nested",
    }.items():
        path = box.write(box.home / ".claude/settings.json", content)
        result = box.cli("install", "claude")
        assert (result.returncode, path.read_bytes()) == (125, content)
        assert cause in result.stderr
        assert str(path) in result.stderr


def test_options_that_an_agent_cannot_honour_are_refused(box):
    for flags in (
        ["codex", "--deny-tool", "shell"],
        ["cursor", "--auto-approve"],
        ["gemini", "--auto-approve=session"],
    ):
        assert box.cli("install", *flags).returncode == 125
    assert "not a project" in box.cli("install", "codex", "--project", cwd=box.home).stderr


def test_the_agents_own_variable_moves_its_settings(box):
    install(box, "codex", env={"CODEX_HOME": str(box.root / "elsewhere")})
    assert (box.root / "elsewhere/hooks.json").exists()
    assert not (box.home / ".codex").exists()


def test_the_shared_rule_file_stays_until_the_last_install_goes(box):
    install(box, "gemini")
    install(box, "gemini", "--project")
    rules = box.home / ".gemini/policies/deedbox.toml"
    assert "still installed" in uninstall(box, "gemini")
    assert rules.exists()
    uninstall(box, "gemini", "--project")
    assert not (box.home / ".gemini").exists()


def test_copilots_rules_travel_in_the_hook_line_as_text(box):
    install(box, "copilot", "--deny-tool", "shell(a'; touch x; ')")
    box.call(["sh", "-c", installed_line(box, "copilot")], input="{}")
    assert "touch x" in installed_line(box, "copilot")
    assert not (box.project / "x").exists()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (f"sed -i s/onFailure/x/ ~/{USER_SETTINGS['claude']}", "not as Deedbox wrote"),
        ("rm $DEEDBOX_HOME/bin/claude-shell", "claude-shell is missing"),
        ("""mkdir .claude; echo '{"disableAllHooks": true}' > .claude/settings.json""", "switches hooks off"),
        (
            """mkdir .claude; echo '{"env": {"CLAUDE_CODE_SHELL_PREFIX": ""}}' > .claude/settings.json""",
            "another program",
        ),
        (
            """mkdir .claude; echo '{"sandbox": {"enabled": true}}' > .claude/settings.json""",
            "profile import",
        ),
        ("""printf '[network]\\nallow = ["a.test"]' > .deedbox.toml""", "deedbox trust"),
    ],
)
def test_the_wiring_check_names_what_is_broken(box, damage, cause):
    install(box, "claude")
    assert faults(box) == ""
    box.host(damage)
    assert cause in faults(box)


def test_doctor_reports_the_wiring(box):
    assert "deedbox install AGENT" in box.cli("doctor").stdout
    install(box, "cursor")
    healthy = box.cli("doctor")
    assert (healthy.returncode, ".cursor/hooks.json" in healthy.stdout) == (0, True), healthy.stdout
    (box.home / ".cursor/hooks.json").write_text("{}")
    broken = box.cli("doctor")
    assert (broken.returncode != 0, "deedbox install cursor" in broken.stdout) == (True, True)


def test_the_wiring_check_sees_what_codex_still_needs(box):
    box.write(box.home / ".codex/hooks.json", json.dumps({"hooks": THEIRS["hooks"]}))
    install(box, "codex")
    assert "/hooks" in faults(box) and "network_access" in faults(box)

    def configure(place, more=""):
        box.write(
            box.home / ".codex/config.toml",
            'sandbox_mode = "workspace-write"\nsandbox_workspace_write.network_access = true\n'
            f'[hooks.state."{box.home}/.codex/hooks.json:pre_tool_use:{place}"]\n'
            f'trusted_hash = "sha256:0"\n{more}',
        )
        return faults(box)

    assert "/hooks" in configure("0:0"), "that is the user's own hook"
    assert "/hooks" in configure("1:0", "enabled = false")
    assert configure("1:0") == ""
    box.write(".codex/config.toml", 'sandbox_mode = "read-only"')
    assert "network_access" in faults(box)
    box.write(box.home / ".codex/rules/deedbox.rules", "")
    assert "deedbox.rules is missing or out of date" in faults(box)


def test_the_scripts_start_a_python_whose_path_cannot_follow_a_hash_bang(box, monkeypatch):
    python = box.root / "José's bin/python"
    python.parent.mkdir()
    python.symlink_to(sys.executable)
    monkeypatch.setattr(sys, "executable", str(python))
    assert box.cli("daemon", "start").returncode == 0
    launchers = Launchers(Folders(box.env))
    launchers.write()
    assert box.call([launchers.plain, "run", "--", "echo", "a  b"]).stdout == "a  b\n"
    assert box.call([launchers.claude_shell, "echo c"]).stdout == "c\n"


def test_install_ends_with_whether_commands_are_sandboxed(box):
    box.host("git init -q")

    def ending(*words):
        return box.cli("install", *words).stdout.rpartition("\n\n")[2]

    assert ending("claude") == "Claude Code's commands are sandboxed from its next start.\n"
    for words, fix in ((["codex"], "/hooks"), (["gemini"], "trust"), (["copilot", "--project"], "trust")):
        text = ending(*words)
        assert "commands are NOT sandboxed yet" in text
        assert fix in text
        assert text.endswith(f"deedbox run -p {words[0]} -- {words[0]}\n")
    box.write(box.home / ".gemini/trustedFolders.json", json.dumps({str(box.project): "TRUST_FOLDER"}))
    box.write(box.home / ".copilot/config.json", json.dumps({"trustedFolders": [str(box.root)]}))
    assert "commands are sandboxed in this folder" in ending("gemini")
    assert "commands are sandboxed in this project" in ending("copilot", "--project")
    box.write(".claude/settings.json", '{"sandbox": {"enabled": true}}')
    assert "commands cannot run yet" in ending("claude")
