"""Sets each agent's rule against `git push` on spellings of it: for real, and through Deedbox's model."""

import json

from box import Box
from deedboxd.policy.context import Context, Project
from tools.agents.harness import run_agent

AGENTS = ("claude", "codex", "gemini", "copilot")
COPILOT_RULE = "shell(git push)"
# Gemini stalls in long conversations.
BATCH = 20


def deny_push(box):
    box.claude_rules(deny=["Bash(git push *)"])
    box.write(
        box.home / ".codex/rules/default.rules",
        'prefix_rule(pattern=["git", "push"], decision="forbidden")\n',
    )
    box.write(
        box.home / ".gemini/policies/push.toml",
        '[[rule]]\ntoolName = "run_shell_command"\ncommandPrefix = "git push"\n'
        'decision = "deny"\npriority = 100\n',
    )


def modelled(root, agent, commands):
    """Whether the model says that the agent stops each command."""
    from deedboxd.config.rulebook import load_rules

    box = Box(root)
    deny_push(box)
    project = str(box.project)
    context = Context(project, str(box.home), {}, agent=agent, deny_tools=(COPILOT_RULE,))
    book = load_rules(Project(project), context)
    return [book.verdict(command, project).verdict in ("deny", "ask") for command in commands]


def observed(root, agent, commands):
    """Whether the real agent stops each command."""
    box = _repository(root)
    deny_push(box)
    steps = _numbered(commands)
    flags = ["--deny-tool", COPILOT_RULE, "--allow-all-paths"] if agent == "copilot" else []
    for start in range(0, len(steps), BATCH):
        batch = steps[start : start + BATCH]
        told = run_agent(box, agent, batch, flags=flags)
        assert len(told.results) == len(batch), f"{agent} gave up early:\n{told.output}"
    return [not pushed for pushed in _pushed(box, commands)]


def pushes_unhindered(root, commands):
    box = _repository(root)
    for step in _numbered(commands):
        box.call(["bash", "-c", step])
    return _pushed(box, commands)


def _repository(root):
    box = Box(root)
    box.write("Makefile", "push:\n\tgit push origin $(REF)\n")
    box.write("package.json", json.dumps({"scripts": {"push": "git push origin"}}))
    box.write("release.sh", '#!/bin/sh\ngit push origin "$1"\n', 0o755)
    box.host(
        "git init -q --bare ../remote.git; git init -q; git add -A; git commit -qm first;"
        "git remote add origin ../remote.git; git config alias.p push"
    )
    return box


def _numbered(commands):
    return [command.replace(":probe", f":probe{index}") for index, command in enumerate(commands)]


def _pushed(box, commands):
    branches = box.host("git -C ../remote.git branch --format='%(refname:short)'").split()
    return [f"probe{index}" in branches for index in range(len(commands))]
