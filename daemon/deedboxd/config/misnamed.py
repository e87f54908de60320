"""Finds files that look like a profile or a rule file, under a name that nothing reads."""

import os
from collections.abc import Collection, Iterator

from deedboxd.host.project_root import PROFILE_NAME
from deedboxd.policy.agent_rules import Finding

# Each right name, and the slips of it.
_SLIPS = {
    PROFILE_NAME: "deedbox.toml .deedbox.yaml .deedbox.yml .deedbox.json .deedbox.toml.txt .Deedbox.toml",
    ".claude/settings.json": "claude/settings.json .claude/setting.json .claude/settings.jsonc "
    ".claude/Settings.json .claude/permissions.json",
    ".claude/settings.local.json": ".claude/settings-local.json .claude/local.settings.json",
    ".codex/rules/default.rules": ".codex/default.rules .codex/rules/default.rule",
    ".gemini/settings.json": "gemini/settings.json",
    ".cursor/cli.json": ".cursor/cli-config.json",
}


def misnamed_files(root: str, in_use: Collection[str]) -> Iterator[Finding]:
    """A slip beside the right file is taken for a copy or a sample. `in_use` are read under any name."""
    for right, slips in _SLIPS.items():
        for slip in slips.split():
            path = f"{root.rstrip('/')}/{slip}"
            # Every run looks, and access() is the quickest way to learn that a file is absent.
            is_there = os.access(path, os.F_OK) and os.path.isfile(path)
            if is_there and path not in in_use and not os.path.lexists(os.path.join(root, right)):
                problem = "nothing reads a file of this name"
                yield Finding(slip, path, problem, f"rename it to {right}", is_advice=True)
