"""Checks that what `install` set up is still in force."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from deedbox.api.folders import Folders
from deedboxd.config.effective import load_effective
from deedboxd.config.rule_files import SYSTEM
from deedboxd.errors import Refusal
from deedboxd.host import disk
from deedboxd.host.project_root import find_project
from deedboxd.policy.context import Context
from deedboxd.policy.toml import load_toml
from deedboxd.tools.agents import codex, jsonc
from deedboxd.tools.agents.agent import Agent
from deedboxd.tools.agents.install import Receipt, load_receipts, settings_path
from deedboxd.tools.agents.known import AGENTS
from deedboxd.tools.agents.launchers import Launchers
from deedboxd.tools.agents.settings_file import SettingsFile, value_at

# An administrator's file overrules the others.
_MANAGED = SYSTEM + "/claude-code/managed-settings.json"
# Settings that switch hooks off, as (files, key, value). Later files win.
# A name with a leading dot is in the project, and any other in the agent's folder.
_CLAUDE_FILES = ("settings.json", ".claude/settings.json", ".claude/settings.local.json", _MANAGED)
_COPILOT_FILES = ("settings.json", "config.json", ".github/copilot/settings.json")
_SWITCHES: dict[str, tuple[tuple[str, ...], tuple[str, ...], bool]] = {
    "claude": (_CLAUDE_FILES, ("disableAllHooks",), True),
    "codex": (("config.toml", ".codex/config.toml"), ("features", "hooks"), False),
    "gemini": (("settings.json", ".gemini/settings.json"), ("hooksConfig", "enabled"), False),
    "copilot": (_COPILOT_FILES, ("disableAllHooks",), True),
    "antigravity": (("config/hooks.json", ".agents/hooks.json"), ("deedbox", "enabled"), False),
}


def check_wiring(context: Context, folders: Folders) -> list[tuple[str, bool, str]]:
    """For each install that applies here: the agent, whether all is well, and a detail."""
    receipts = load_receipts(folders)
    in_project = find_project(context.cwd, context.home).writable
    rows = []
    for agent in AGENTS.values():
        for for_project in (False, True) if in_project else (False,):
            path = settings_path(agent, context, for_project)
            receipt = receipts.get(path)
            if not receipt and "/bin/deedbox" not in disk.peek(path):
                continue
            try:
                faults = list(_faults(agent, path, receipt, context, folders, for_project))
            except Refusal as error:
                faults = [str(error)]
            rows += [(agent.name, False, fault) for fault in faults]
            if not faults:
                rows.append((agent.name, True, f"installed in {path}"))
    return rows or [("agents", True, "none sends its commands here yet. Run: deedbox install AGENT")]


def _faults(
    agent: Agent, path: str, receipt: Receipt | None, context: Context, folders: Folders, for_project: bool
) -> Iterator[str]:
    again = f"Run: deedbox install {agent.name}{' --project' if for_project else ''}"
    settings, launchers = SettingsFile(agent, path, disk.read(path)), Launchers(folders)
    readable = agent.reads_bom or not settings.has_bom
    if not (receipt and readable and settings.is_wired(launchers, receipt.options)):
        yield f"the hooks in {path} are not as Deedbox wrote them. {again}"
    elif broken := launchers.stale() + _stale_rules(agent, receipt, launchers):
        yield f"{broken[0]} is missing or out of date. {again}"
    names, key, off = _SWITCHES.get(agent.name, ((), (), False))
    root = find_project(context.cwd, context.home).root
    files = [os.path.join(root if name.startswith(".") else agent.folder(context), name) for name in names]
    documents = {file: _document(file) for file in files}
    for file, document in documents.items():
        if value_at(document, key) is off:
            yield f"{'.'.join(key)} in {file} switches hooks off. Remove it"
    for name, ours in agent.variables(launchers).items():
        file, value = _in_force(documents, "env", name)
        if file and value != ours:
            yield f"{file} sets {name} to another program. Remove that"
    if agent.name == "claude":
        yield from _claude_faults(documents)
    if agent.name == "codex":
        yield from _codex_faults(path, settings, documents)
    try:
        load_effective(replace(context, agent=agent.name), folders)
    except Refusal as error:
        yield f"every tool call is blocked in this project: {' '.join(str(error).split())}"


def _stale_rules(agent: Agent, receipt: Receipt, launchers: Launchers) -> list[str]:
    path, rules = receipt.rule_file, agent.rule_file(launchers)
    return [path] if path and rules and disk.peek(path) != rules[1] else []


def _claude_faults(documents: dict[str, Any]) -> Iterator[str]:
    if value_at(documents[_MANAGED], ("allowManagedHooksOnly",)):
        yield f"allowManagedHooksOnly in {_MANAGED} switches your hooks off. Have them added to that file"
    file, enabled = _in_force(documents, "sandbox", "enabled")
    if enabled and not _in_force(documents, "sandbox", "network", "allowAllUnixSockets")[1]:
        yield (
            f"sandbox.enabled in {file} keeps commands from reaching the Deedbox daemon. "
            "Carry its settings over with `deedbox profile import`, and set it to false"
        )


def _codex_faults(path: str, settings: SettingsFile, documents: dict[str, Any]) -> Iterator[str]:
    """Codex keeps an approval in the user's file, under the hook's place in its list."""
    states = value_at(next(iter(documents.values())), ("hooks", "state"))
    for place in settings.places("PreToolUse"):
        names = (f"{file}:pre_tool_use:{place[0]}:{place[-1]}" for file in (path, os.path.realpath(path)))
        state = next(filter(None, (value_at(states, (name,)) for name in names)), None)
        if not value_at(state, ("trusted_hash",)) or value_at(state, ("enabled",)) is False:
            yield codex.APPROVE_HOOKS
    # Either of these takes the place of the two settings below.
    if any(_in_force(documents, key)[1] for key in ("profile", "default_permissions")):
        return
    mode = _in_force(documents, "sandbox_mode")[1]
    has_network = _in_force(documents, "sandbox_workspace_write", "network_access")[1]
    if mode != "danger-full-access" and not (mode == "workspace-write" and has_network):
        yield codex.OWN_SANDBOX


def _in_force(documents: dict[str, Any], *key: str) -> tuple[str, Any]:
    """The last file that sets a key, and the value."""
    values = ((file, value_at(document, key)) for file, document in reversed(documents.items()))
    return next(((file, value) for file, value in values if value is not None), ("", None))


def _document(path: str) -> Any:
    with suppress(ValueError, RecursionError):
        return (load_toml if path.endswith(".toml") else jsonc.load)(disk.peek(path))
    return None
