"""An agent whose shell is zsh gets zsh in the sandbox."""

import shutil

from tools.agents.harness import run_agent
from tools.agents.payloads import install

ZSH = {"SHELL": shutil.which("zsh")}


def test_only_a_conversation_of_an_agent_that_uses_the_users_shell_gets_it(box):
    def is_zsh(agent, session):
        return box.run("echo $ZSH_NAME", "--agent", agent, "--session", session, env=ZSH).stdout == "zsh\n"

    assert is_zsh("claude", "claude-c1") and is_zsh("cursor", "cursor-c1")
    assert not is_zsh("gemini", "gemini-c1") and not is_zsh("claude", "by-hand")


def test_claude_code_has_its_snapshot_and_a_rule_on_zsh_stops_only_another(box):
    box.write(box.home / ".zshenv", "export EARLY=early\n")
    box.write(box.home / ".zshrc", "alias hi='echo hello'\nloud() { print ${(U)1} }\n")
    box.write("sub/file", "")
    box.claude_rules(deny=["Bash(zsh *)"])
    install(box, "claude")
    steps = ["hi; loud $EARLY; cd sub", "cat =(pwd); false", "sh -c 'zsh -c true'"]
    first, second, third = run_agent(box, "claude", steps, env=ZSH).results
    assert first.split() == ["hello", "EARLY"]
    assert f"{box.project}/sub" in second and "zshenv" not in second
    assert "denied exec zsh -c true" in third
