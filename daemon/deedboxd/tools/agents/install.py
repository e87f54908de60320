"""Installs and uninstalls an agent's hooks, and the wrapper around a project's MCP servers.

A receipt keeps each settings file as it was, so that uninstalling can give back the very bytes. Once the
file has changed in other ways, only what Deedbox added is taken out.
"""

import base64
import hashlib
import os
import sys
import threading
from contextlib import suppress
from itertools import takewhile

from msgspec import Struct

from deedbox.api.folders import Folders
from deedboxd.errors import Refusal
from deedboxd.host import disk
from deedboxd.host.project_root import find_project
from deedboxd.host.state_file import read_state, write_state
from deedboxd.policy.context import Context
from deedboxd.policy.patterns import within
from deedboxd.tools.agents.agent import Agent, Options
from deedboxd.tools.agents.launchers import PACKAGE, Launchers
from deedboxd.tools.agents.mcp_servers import FILES, find_servers, unwrap_servers, wrap_servers
from deedboxd.tools.agents.settings_file import FileEdit, SettingsFile

_VERSION = 1
_lock = threading.Lock()


class Receipt(Struct, frozen=True):
    agent: str
    options: Options
    # The file without Deedbox, in base64, and the hash of the file with it.
    original: str | None
    installed: str
    # The agent's rule file about wrapped commands, which all its installs share.
    rule_file: str | None
    made_folders: tuple[str, ...]

    def original_content(self) -> bytes | None:
        return None if self.original is None else base64.b64decode(self.original)


class _Receipts(Struct):
    files: dict[str, Receipt]


def settings_path(agent: Agent, context: Context, for_project: bool) -> str:
    if not for_project:
        return os.path.normpath(f"{agent.folder(context)}/{agent.user_file}")
    project = find_project(context.cwd, context.home)
    if not project.writable:
        raise Refusal(f"{project.root} is not a project. Go to one, or leave out --project")
    return f"{project.root}/{agent.project_file}"


def install(
    agent: Agent, context: Context, folders: Folders, options: Options, for_project: bool, dry_run: bool
) -> tuple[list[FileEdit], list[str]]:
    """The changes, and what the user should know."""
    launchers, path = Launchers(folders), settings_path(agent, context, for_project)
    _check(agent, options, launchers)
    with _lock:
        receipts, current = load_receipts(folders), disk.read(path)
        earlier = receipts.get(path)
        original = _without_ours(agent, path, current, earlier)
        wired = current
        settings = SettingsFile(agent, path, current)
        drops_bom = settings.has_bom and not agent.reads_bom
        if drops_bom or not settings.is_wired(launchers, options):
            settings = SettingsFile(agent, path, original)
            settings.wire(launchers, options)
            wired = settings.content(with_bom=settings.has_bom and agent.reads_bom)
        changes = [FileEdit(path, current, wired)]
        rules_path = None
        if rules := agent.rule_file(launchers):
            rules_path = os.path.normpath(f"{agent.folder(context)}/{rules[0]}")
            changes.insert(0, FileEdit(rules_path, disk.read(rules_path), os.fsencode(rules[1])))
        if not dry_run:
            launchers.write()
            made = {folder for change in changes for folder in _missing_folders(change.path)}
            made.update(*(r.made_folders for r in receipts.values() if r.agent == agent.name))
            kept = None if original is None else base64.b64encode(original).decode()
            receipts[path] = Receipt(agent.name, options, kept, _hash(wired), rules_path, tuple(sorted(made)))
            _save_receipts(folders, receipts)
            _apply(changes)
    notes = _advice(agent, context, options, path if for_project else None)
    if drops_bom:
        notes.insert(0, f"{agent.title} cannot read a file with a byte-order mark, so that is gone.")
    return _real(changes), notes


def uninstall(
    agent: Agent, context: Context, folders: Folders, for_project: bool, dry_run: bool
) -> tuple[list[FileEdit], list[str]]:
    path = settings_path(agent, context, for_project)
    with _lock:
        receipts, current = load_receipts(folders), disk.read(path)
        receipt = receipts.pop(path, None)
        changes = [FileEdit(path, current, _without_ours(agent, path, current, receipt))]
        others = {file: r for file, r in receipts.items() if r.agent == agent.name and os.path.exists(file)}
        if rules := agent.rule_file(Launchers(folders)):
            rules_path = os.path.normpath(f"{agent.folder(context)}/{rules[0]}")
            if not any(other.rule_file == rules_path for other in others.values()):
                changes.append(FileEdit(rules_path, disk.read(rules_path), None))
        if not dry_run:
            _apply(changes)
            if receipt:
                _save_receipts(folders, receipts)
                for folder in reversed(receipt.made_folders):
                    with suppress(OSError):
                        os.rmdir(folder)
    return _real(changes), [f"Deedbox is still installed in {file}" for file in others]


def install_servers(agent: Agent, context: Context, dry_run: bool) -> tuple[list[FileEdit], list[str]]:
    """Puts this project's MCP servers in the sandbox."""
    with _lock:
        changes, notes = wrap_servers(agent.name, context)
        if not dry_run:
            _apply(changes)
    return _real(changes), notes


def uninstall_servers(
    agent: Agent, context: Context, folders: Folders, dry_run: bool
) -> tuple[list[FileEdit], list[str]]:
    """Takes them out again, but for those in a file that another installed agent reads too."""
    with _lock:
        others = {receipt.agent for receipt in load_receipts(folders).values()} - {agent.name}
        shared = tuple(f"/{name}" for other in others for name in FILES[other])
        try:
            servers = [server for server in find_servers(agent.name, context) if server.is_wrapped]
        except Refusal as refusal:
            return [], [f"The project's MCP servers were not looked at: {refusal}"]
        kept = [server for server in servers if server.path.endswith(shared)]
        changes = unwrap_servers([server for server in servers if server not in kept])
        if not dry_run:
            _apply(changes)
    return changes, [
        f"The MCP server {each.key[-1]} stays in the sandbox, for another agent." for each in kept
    ]


def load_receipts(folders: Folders) -> dict[str, Receipt]:
    """By the settings file's path."""
    found = read_state(folders.state + "/installs.json", _Receipts, _VERSION, "remove it, and try again")
    return found.files if found else {}


def _save_receipts(folders: Folders, receipts: dict[str, Receipt]) -> None:
    write_state(folders.state + "/installs.json", _Receipts(receipts), _VERSION)


def _check(agent: Agent, options: Options, launchers: Launchers) -> None:
    if (options.deny_tools or options.allow_tools) and agent.name != "copilot":
        raise Refusal(
            f"--deny-tool and --allow-tool are Copilot's rules. {agent.title} keeps its own in files"
        )
    if options.auto_approve and options.auto_approve not in agent.approves:
        raise Refusal(f"{agent.title} has no way to do --auto-approve={options.auto_approve}")
    if not launchers.folder.isprintable() or (agent.variables(launchers) and " -" in launchers.folder):
        raise Refusal(
            f"{agent.title} cannot start a program in {launchers.folder!r}, for the characters in that path. "
            "Set DEEDBOX_HOME to a plainer one"
        )


def _without_ours(agent: Agent, path: str, content: bytes | None, receipt: Receipt | None) -> bytes | None:
    if content is None:
        return None
    if receipt and receipt.installed == _hash(content):
        return receipt.original_content()
    settings = SettingsFile(agent, path, content)
    if not settings.has_ours():
        return content
    original = receipt.original_content() if receipt else None
    settings.unwire(SettingsFile(agent, path, original).document())
    if original is None and settings.is_bare() and not os.path.islink(path):
        return None
    return settings.content(with_bom=settings.has_bom)


def _advice(agent: Agent, context: Context, options: Options, project_file: str | None) -> list[str]:
    notes = agent.advice(options)
    if project_file:
        notes.append(f"{project_file} now names paths of this machine: keep that out of git.")
    project = find_project(context.cwd, context.home)
    if project.writable and any(within(path, project.root) for path in (PACKAGE, sys.executable)):
        notes.append(
            f"Deedbox itself lies in {project.root}, so runs there cannot install packages beside it. "
            "Install it elsewhere, for example with pipx."
        )
    return notes


def _missing_folders(path: str) -> list[str]:
    return list(takewhile(lambda folder: not os.path.lexists(folder), disk.upwards(os.path.dirname(path))))


def _real(changes: list[FileEdit]) -> list[FileEdit]:
    return [change for change in changes if change.before != change.after]


def _apply(changes: list[FileEdit]) -> None:
    for change in _real(changes):
        try:
            if change.after is None:
                os.unlink(change.path)
            else:
                os.makedirs(os.path.dirname(change.path), exist_ok=True)
                disk.replace(change.path, change.after, 0o600)
        except OSError as error:
            raise Refusal(f"cannot change {change.path}: {error.strerror}") from None


def _hash(content: bytes | None) -> str:
    return hashlib.sha256(content or b"").hexdigest()
