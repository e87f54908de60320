"""The folders that a user gives an agent to work in are writable for its commands."""

import json

import pytest

from deedbox.fast.agent_flags import added_folders
from tools.agents.payloads import start, tool_call

NAMES = ("own", "clones", "later", "flag")


def claude(*folders):
    return json.dumps({"permissions": {"additionalDirectories": folders}})


def writable(box, agent, *flags):
    box.host("cd ~; mkdir -p " + " ".join(NAMES))
    text = f"for name in . {' '.join(NAMES)}; do touch ~/$name/x && echo $name; done"
    return box.run(text, "--agent", agent, *flags).stdout.split()


def test_the_users_settings_count_at_once_and_for_that_agent(box):
    box.write(box.home / ".claude/settings.json", claude("~/own", "~"))
    assert (writable(box, "claude"), writable(box, "codex")) == (["own"], [])
    box.write(
        box.home / ".codex/config.toml", f'[sandbox_workspace_write]\nwritable_roots = ["{box.home}/flag"]'
    )
    box.write(box.home / ".gemini/settings.json", '{"context": {"includeDirectories": ["~/later"]}} // note')
    assert (writable(box, "codex"), writable(box, "gemini")) == (["flag"], ["later"])


@pytest.mark.parametrize("given_by", ["settings", "profile"])
def test_a_link_that_another_projects_run_plants_leads_nowhere(box, given_by):
    diary = box.write(box.home / "Documents/diary", "mine")
    box.host("mkdir -p ~/other/out; ln -s Documents ~/linked")
    if given_by == "settings":
        box.write(box.home / ".claude/settings.json", claude("~/other/out"))
    else:
        box.host("git init -q ~/other")
        box.profile('files.write = ["~/other/out"]\nfiles.show = ["~/other/out"]')
    text = "cat ~/other/out/diary ~/Documents/diary; touch ~/other/out/x ~/Documents/y"
    box.run(text, "--agent", "claude")
    assert (box.home / "other/out/x").exists()
    assert box.run("rm -r out; ln -s ../Documents out", cwd=box.home / "other").returncode == 0
    assert box.run(text, "--agent", "claude").stdout == ""
    assert list(diary.parent.iterdir()) == [diary]
    box.profile('files.write = ["~/linked"]\nfiles.show = ["~/linked"]')
    assert box.run("cat ~/Documents/diary").stdout == "mine"


def test_a_projects_wait_for_trust_which_outlasts_a_switch_of_branch(box):
    box.write(".claude/settings.json", claude("~/clones", "~/.ssh"))
    assert writable(box, "claude") == []
    trusted = box.cli("trust").stdout
    assert "home/clones" in trusted and ".ssh" not in trusted
    assert (writable(box, "claude"), writable(box, "codex")) == (["clones"], [])
    assert writable(box, "claude", "-p", "strict") == []
    box.write(".claude/settings.json", claude("~/later"))
    assert writable(box, "claude") == []
    box.write(".deedbox.toml", '[network]\nallow = ["a.test"]')
    assert "home/later" in box.run("true").stderr
    box.cli("trust")
    box.write(".claude/settings.local.json", claude("~/clones"))
    assert writable(box, "claude") == ["clones", "later"]
    box.write(".claude/settings.local.json", "{}")
    box.cli("trust", "--only")
    box.write(".claude/settings.local.json", claude("~/clones"))
    assert writable(box, "claude") == ["later"]


def test_a_relative_folder_stays_put_when_the_agent_changes_its_own(box):
    agent = box.write(box.root / "copilot", "#!/bin/sh\ndeedbox hook copilot; exit\n", 0o755)
    box.host("mkdir -p ~/own/flag ~/own/deep ~/later")

    def call(folder, added):
        payload = json.dumps(tool_call("copilot", box.home / folder, "shell", "true"))
        assert box.call([agent, "--add-dir", added], input=payload).returncode == 0
        return writable(box, "copilot", "--session", "copilot-c1")

    box.call([agent], input=json.dumps(start("copilot", box.project)))
    assert call("later", "../flag") == call("own/deep", "../flag") == ["flag"]
    assert call("own/deep", "../../clones") == ["clones"]


def test_the_agents_command_line_counts_for_its_conversation_until_it_is_started_without(box):
    agent = box.write(box.root / "codex", "#!/bin/sh\ndeedbox hook codex; exit\n", 0o755)
    payload = json.dumps(start("codex", box.project))
    briefing = box.call([agent, "--add-dir", "../home/flag", "--add-dir", box.home], input=payload).stdout
    assert "home/flag" in briefing
    assert writable(box, "codex", "--session", "codex-c1") == ["flag"]
    assert writable(box, "codex", "--session", "codex-c2") == []
    box.call([agent, "--", "--add-dir", "../home/flag"], input=payload)
    assert writable(box, "codex", "--session", "codex-c1") == []


@pytest.mark.parametrize(
    ("agent", "line", "folders"),
    [
        ("claude", "--add-dir a b -p go --add-dir=c prompt", "a b c"),
        ("codex", "exec --add-dir a prompt --add-dir=b,c", "a b,c"),
        ("gemini", "--include-directories a,b prompt --add-dir c", "a b"),
        ("cursor", "--add-dir a", ""),
    ],
)
def test_each_agents_option_is_read_as_it_reads_it(agent, line, folders):
    assert added_folders(agent, line.split()) == folders.split()
