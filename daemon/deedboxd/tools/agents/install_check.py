"""Checks that what `install` set up is still in force."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec.structs import replace

from deedbox.api.folders import Folders
from deedboxd.config.effective import load_effective
from deedboxd.config.rule_files import SYSTEM
from deedboxd.errors import Refusal
from deedboxd.host import disk
from deedboxd.host.project_root import find_project
from deedboxd.policy import jsonc
from deedboxd.policy.context import Context
from deedboxd.policy.keys import WHOLE_AGENTS
from deedboxd.policy.patterns import within
from deedboxd.policy.toml import load_toml
from deedboxd.tools.agents import codex
from deedboxd.tools.agents.agent import Agent
from deedboxd.tools.agents.install import Receipt, load_receipts, settings_path
from deedboxd.tools.agents.known import AGENTS
from deedboxd.tools.agents.launchers import Launchers
from deedboxd.tools.agents.mcp_servers import find_servers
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


class Fault(NamedTuple):
    text: str
    # Otherwise it keeps commands from running at all.
    lets_out: bool = True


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
                faults = [
                    fault.text for fault in _faults(agent, path, receipt, context, folders, for_project)
                ]
            except Refusal as error:
                faults = [str(error)]
            rows += [(agent.name, False, fault) for fault in faults]
            if not faults:
                rows.append((agent.name, True, f"installed in {path}"))
    return rows or [("agents", True, "none sends its commands here yet. Run: deedbox install AGENT")]


def standing(agent: Agent, context: Context, folders: Folders, for_project: bool) -> list[str]:
    """The lines that end `install`: whether commands are now sandboxed here, and if not, what to do."""
    path = settings_path(agent, context, for_project)
    faults = list(_faults(agent, path, load_receipts(folders).get(path), context, folders, for_project))
    if not _runs_hooks_here(agent, context, for_project):
        faults.append(
            Fault(f"It runs no hooks in an untrusted folder. Start it in {context.cwd}, and trust that.")
        )
    lines = _servers_outside(agent, context)
    if not faults:
        where = " in this project" if for_project else " in this folder" if agent.name == "gemini" else ""
        if agent.name not in WHOLE_AGENTS:
            lines.append(f"Deedbox was never run with the real {agent.title}, so check with: deedbox log")
        return [*lines, f"{agent.title}'s commands are sandboxed{where} from its next start."]
    state = "are NOT sandboxed yet" if any(fault.lets_out for fault in faults) else "cannot run yet"
    lines += [f"{agent.title}'s commands {state}:", *(f"- {fault.text}" for fault in faults)]
    if agent.name in WHOLE_AGENTS and any(fault.lets_out for fault in faults):
        lines.append(
            f"Or run the whole agent inside, with no hooks: deedbox run -p {agent.name} -- {agent.name}"
        )
    return lines


def _servers_outside(agent: Agent, context: Context) -> list[str]:
    try:
        names = [server.key[-1] for server in find_servers(agent.name, context) if not server.is_confined]
    except Refusal:
        return []  # the agent cannot read the file either
    fix = f"deedbox install {agent.name} --mcp"
    return [f"These MCP servers of the project run outside: {', '.join(names)}. See: {fix}"] if names else []


def _runs_hooks_here(agent: Agent, context: Context, for_project: bool) -> bool:
    """Gemini and Copilot also work in a folder that is not trusted. The others ask for trust first."""
    folder = agent.folder(context)
    if agent.name == "copilot" and for_project:
        trusted = value_at(_document(folder + "/config.json"), ("trustedFolders",))
        return isinstance(trusted, list) and any(
            within(context.cwd, os.path.realpath(str(each))) for each in trusted
        )
    if agent.name != "gemini":
        return True
    if context.env.get("GEMINI_CLI_TRUST_WORKSPACE") in ("true", "false"):
        return context.env["GEMINI_CLI_TRUST_WORKSPACE"] == "true"
    if value_at(_document(folder + "/settings.json"), ("security", "folderTrust", "enabled")) is False:
        return True
    levels = _document(context.env.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or folder + "/trustedFolders.json")
    # The longest entry that covers the folder decides.
    for path in sorted(levels if isinstance(levels, dict) else (), key=len, reverse=True):
        covered = os.path.dirname(path) if levels[path] == "TRUST_PARENT" else path
        if within(context.cwd, os.path.realpath(covered)):
            return levels[path] in ("TRUST_FOLDER", "TRUST_PARENT")
    return False


def _faults(
    agent: Agent, path: str, receipt: Receipt | None, context: Context, folders: Folders, for_project: bool
) -> Iterator[Fault]:
    again = f"Run: deedbox install {agent.name}{' --project' if for_project else ''}"
    settings, launchers = SettingsFile(agent, path, disk.read(path)), Launchers(folders)
    readable = agent.reads_bom or not settings.has_bom
    if not (receipt and readable and settings.is_wired(launchers, receipt.options)):
        yield Fault(f"the hooks in {path} are not as Deedbox wrote them. {again}")
    elif broken := launchers.stale() + _stale_rules(agent, receipt, launchers):
        yield Fault(f"{broken[0]} is missing or out of date. {again}")
    names, key, off = _SWITCHES.get(agent.name, ((), (), False))
    root = find_project(context.cwd, context.home).root
    files = [os.path.join(root if name.startswith(".") else agent.folder(context), name) for name in names]
    documents = {file: _document(file) for file in files}
    for file, document in documents.items():
        if value_at(document, key) is off:
            yield Fault(f"{'.'.join(key)} in {file} switches hooks off. Remove it")
    for name, ours in agent.variables(launchers).items():
        file, value = _in_force(documents, "env", name)
        if file and value != ours:
            yield Fault(f"{file} sets {name} to another program. Remove that")
    if agent.name == "claude":
        yield from _claude_faults(documents)
    if agent.name == "codex":
        yield from _codex_faults(path, settings, documents)
    try:
        load_effective(replace(context, agent=agent.name), folders)
    except Refusal as error:
        yield Fault(
            f"every tool call is blocked in this project: {' '.join(str(error).split())}", lets_out=False
        )


def _stale_rules(agent: Agent, receipt: Receipt, launchers: Launchers) -> list[str]:
    path, rules = receipt.rule_file, agent.rule_file(launchers)
    return [path] if path and rules and disk.peek(path) != rules[1] else []


def _claude_faults(documents: dict[str, Any]) -> Iterator[Fault]:
    if value_at(documents[_MANAGED], ("allowManagedHooksOnly",)):
        yield Fault(
            f"allowManagedHooksOnly in {_MANAGED} switches your hooks off. Have them added to that file"
        )
    file, enabled = _in_force(documents, "sandbox", "enabled")
    if enabled and not _in_force(documents, "sandbox", "network", "allowAllUnixSockets")[1]:
        yield Fault(
            f"sandbox.enabled in {file} keeps commands from reaching the Deedbox daemon. "
            "Carry its settings over with `deedbox profile import`, and set it to false",
            lets_out=False,
        )


def _codex_faults(path: str, settings: SettingsFile, documents: dict[str, Any]) -> Iterator[Fault]:
    """Codex keeps an approval in the user's file, under the hook's place in its list."""
    states = value_at(next(iter(documents.values())), ("hooks", "state"))
    for place in settings.places("PreToolUse"):
        names = (f"{file}:pre_tool_use:{place[0]}:{place[-1]}" for file in (path, os.path.realpath(path)))
        state = next(filter(None, (value_at(states, (name,)) for name in names)), None)
        if not value_at(state, ("trusted_hash",)) or value_at(state, ("enabled",)) is False:
            yield Fault(codex.APPROVE_HOOKS)
    # Either of these takes the place of the two settings below.
    if any(_in_force(documents, key)[1] for key in ("profile", "default_permissions")):
        return
    mode = _in_force(documents, "sandbox_mode")[1]
    has_network = _in_force(documents, "sandbox_workspace_write", "network_access")[1]
    if mode != "danger-full-access" and not (mode == "workspace-write" and has_network):
        yield Fault(codex.OWN_SANDBOX, lets_out=False)


def _in_force(documents: dict[str, Any], *key: str) -> tuple[str, Any]:
    """The last file that sets a key, and the value."""
    values = ((file, value_at(document, key)) for file, document in reversed(documents.items()))
    return next(((file, value) for file, value in values if value is not None), ("", None))


def _document(path: str) -> Any:
    with suppress(ValueError, RecursionError):
        return (load_toml if path.endswith(".toml") else jsonc.load)(disk.peek(path))
    return None
