import json
import os
import sys
import time

import pytest

from deedboxd.config.effective import load_effective
from deedboxd.errors import Refusal
from deedboxd.policy.context import Project
from scratch_user import standing, trust


def files(box, **where):
    time.sleep(0.03)  # so that the answer is kept, and the next call has to notice a change
    _, context, folders = standing(box, **where)
    return load_effective(context, folders).files


def writable(box, *names):
    policy = files(box)
    return [name for name in names if policy.judge("write", str(box.project / name)).action == "allow"]


def hook(command):
    return json.dumps({"hooks": {"Stop": [{"hooks": [{"type": "command", "command": command}]}]}})


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (".claude/settings.json", hook('"$CLAUDE_PROJECT_DIR"/tools/a.py src/b.py')),
        (".claude/settings.local.json", '{"statusLine": {"command": "uv run tools/a.py src/b.py"}}'),
        ("../home/.claude/settings.json", hook("cd tools && python3 a.py")),
        (".mcp.json", '{"mcpServers": {"m": {"command": "python3", "args": ["tools/a.py", "src/b.py"]}}}'),
        (".mcp.json", '<<<<<<< ours\n{"mcpServers": {"m": {"command": "./tools/a.py"}}}'),
        (".gemini/settings.json", '{// mine\n"mcpServers": {"m": {"command": "./a.py", "cwd": "tools"}}}'),
        (".codex/config.toml", 'notify = ["python3", "tools/a.py"]'),
        (".github/hooks/h.json", '{"hooks": {"preToolUse": [{"bash": "./tools/a.py"}]}}'),
        (".git/hooks/pre-commit", '#!/bin/sh\n"$(git rev-parse --show-toplevel)/tools/a.py" src/b.py'),
        ("../home/.gitconfig", '[filter "f"]\nclean = python3 tools/a.py %f'),
        ("../home/.gitconfig", "[alias]\nx = !tools/a.py src/b.py\ny = log src/b.py"),
    ],
)
def test_the_script_that_a_setting_runs_is_guarded_and_its_arguments_are_not(box, path, text):
    box.host("git init -q")
    assert writable(box, "tools/a.py", "src/b.py") == ["tools/a.py", "src/b.py"]
    box.write(path, text)
    assert writable(box, "tools/a.py", "src/b.py") == ["src/b.py"]


def test_links_and_shell_scripts_are_followed_but_not_into_dependencies(box):
    box.host("git init -q; ln -s ../../tools/hook .git/hooks/pre-push")
    box.write("tools/lib.sh", "")
    box.write("tools/hook", '#!/bin/sh\n. "$(dirname "$0")/lib.sh"; node_modules/.bin/lint')
    names = ("tools/hook", "tools/lib.sh", "tools/last", "node_modules/.bin/lint")
    assert writable(box, *names) == ["tools/last", "node_modules/.bin/lint"]
    box.write("tools/lib.sh", "tools/last; sh tools/lib.sh")
    assert writable(box, *names) == ["node_modules/.bin/lint"]


def test_agents_files_are_guarded_at_any_depth_and_a_worktree_stays_writable(box):
    guarded = (".github/mcp.json", ".github/lsp.json", ".github/extensions/x/extension.mjs", "a/.gemini/.env")
    guarded += ("a/b/.claude/skills/x/SKILL.md", ".claude/worktrees/w/.claude/agents/a.md")
    free = [
        ".claude/worktrees/w/src/a.py",
        ".github/workflows/ci.yml",
        ".env",
        "node_modules/p/.claude/skills/x",
    ]
    assert writable(box, *guarded, *free) == free


def test_a_write_grant_opens_the_guarded_path_that_it_names_or_is_refused(box):
    box.write(".claude/settings.json", hook("tools/a.sh"))
    names = (".vscode/tasks.json", "tools/a.sh", ".claude/skills/x", "pkg/.envrc", ".github/hooks/h.json")
    for granted, opened in [
        ('"./tools", "./pkg", "./.github"', 0),
        ('"./.vscode", "tools/a.sh", "./.claude"', 3),
    ]:
        box.write(".deedbox.toml", f"files.write = [{granted}]")
        trust(box)
        assert writable(box, *names) == list(names[:opened])
    box.host("git init -q")
    for path in ("./.git/hooks", "./.claude/settings.json", ".deedbox.toml"):
        box.write(".deedbox.toml", f'files.write = ["{path}"]')
        trust(box)
        with pytest.raises(Refusal, match="can have no effect"):
            files(box)


def test_deedbox_cannot_be_rewritten_from_the_project_that_holds_it(box):
    _, context, folders = standing(box)
    root = os.path.dirname(os.path.realpath(sys.prefix))
    policy = load_effective(context, folders, Project(root)).files
    assert "Deedbox's own" in policy.judge("write", os.path.realpath(sys.prefix) + "/lib/x.pth").rule
    assert policy.judge("write", root + "/x.pth").action == "allow"
