"""Finds a project's MCP servers in an agent's settings, and plans the edits that put them in the sandbox."""

import os
import shutil
from collections.abc import Iterator
from typing import NamedTuple

from deedbox.api import PASSED_PREFIX
from deedboxd.config.agent_home import MAX_BYTES, path_outside
from deedboxd.errors import Refusal
from deedboxd.host import disk
from deedboxd.host.project_root import find_project
from deedboxd.policy import jsonc
from deedboxd.policy.context import Context
from deedboxd.policy.patterns import within
from deedboxd.policy.stored_login import found_at
from deedboxd.policy.toml import load_toml
from deedboxd.tools.agents import mcp_entries
from deedboxd.tools.agents.events import Json
from deedboxd.tools.agents.settings_file import FileEdit

# In the project's root, or in the folder that the agent starts in.
FILES = {
    "claude": (".mcp.json",),
    "codex": (".codex/config.toml",),
    "gemini": (".gemini/settings.json",),
    "copilot": (".mcp.json", ".github/mcp.json"),
    "cursor": (".cursor/mcp.json",),
    "antigravity": (),
}


class Server(NamedTuple):
    """One that the agent starts as a program. `key` leads to its entry, and ends with its name."""

    path: str
    key: tuple[str, ...]
    entry: Json

    @property
    def is_wrapped(self) -> bool:
        return mcp_entries.is_well_formed(self.entry) and mcp_entries.is_wrapped(self.entry)

    @property
    def is_confined(self) -> bool:
        """A variable that was added to the entry since, such as LD_PRELOAD, would act on the wrapper."""
        names = self.entry.get("env", {})
        return self.is_wrapped and all(name.startswith(PASSED_PREFIX) for name in names)


def find_servers(agent: str, context: Context) -> list[Server]:
    """Raises Refusal if one of the files cannot be read."""
    project = find_project(context.cwd, context.home)
    servers = []
    for path, key in dict.fromkeys(_lists(agent, context, project.root)) if project.writable else ():
        try:
            text = _text(path)
            document = load_toml(text) if path.endswith(".toml") else jsonc.load(text.strip() or "{}")
        except (ValueError, RecursionError) as error:
            raise Refusal(f"{path} cannot be parsed ({error}). It was left as it is: fix that") from None
        entries = found_at(document, key)
        for name, entry in entries.items() if isinstance(entries, dict) else ():
            if isinstance(entry, dict) and "command" in entry:
                servers.append(Server(path, (*key, name), entry))
    return servers


def wrap_servers(agent: str, context: Context) -> tuple[list[FileEdit], list[str]]:
    """The changes, and a line for each server."""
    project = find_project(context.cwd, context.home)
    if not project.writable:
        raise Refusal(f"{project.root} is not a project. Go to one, or leave out --mcp")
    if not shutil.which(mcp_entries.PROGRAM, path=context.env.get("PATH", "")):
        raise Refusal("the agent will look for deedbox on the PATH, and it is not there. Add its folder")
    changes, notes = [], []
    for server in find_servers(agent, context):
        # One that is wrapped is wrapped anew, for the variables that were added to it since.
        plain = mcp_entries.unwrapped(server.entry) if server.is_wrapped else server.entry
        if obstacle := _obstacle(plain, project.root):
            notes.append(f"The MCP server {server.key[-1]} cannot be put in the sandbox, since {obstacle}.")
            continue
        changes.append((server, mcp_entries.wrapped(plain, lists_variables=agent == "codex")))
        variables = ", ".join(mcp_entries.variables_of(plain)) or "no variable of its own"
        notes.append(f"The MCP server {server.key[-1]} will run in the sandbox, with {variables}.")
    if changes:
        notes.append("These servers now need deedbox on the PATH, also for whoever shares their file.")
    return _edits(changes), notes or ["This project starts no MCP server for that agent."]


def unwrap_servers(servers: list[Server]) -> list[FileEdit]:
    return _edits([(server, mcp_entries.unwrapped(server.entry)) for server in servers])


def _lists(agent: str, context: Context, root: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each file that may list servers, with the key of the list."""
    for folder in (root, context.cwd):
        for name in FILES[agent]:
            yield f"{folder}/{name}", ("mcp_servers" if agent == "codex" else "mcpServers",)
        if agent == "claude":  # `claude mcp add` puts them here
            yield path_outside(agent, ".claude.json", context), ("projects", folder, "mcpServers")


def _obstacle(entry: Json, root: str) -> str:
    if not mcp_entries.is_well_formed(entry):
        return "its command, args or env is not in the usual form"
    if "envFile" in entry:
        return "its envFile would be loaded outside. Move those variables to env"
    if not within(os.path.realpath(os.path.join(root, str(entry.get("cwd") or "."))), root):
        return "its cwd lies outside the project, and would become writable. Remove that key"
    return ""


def _edits(changes: list[tuple[Server, Json]]) -> list[FileEdit]:
    edits = []
    for path in dict.fromkeys(server.path for server, _ in changes):
        edit = mcp_entries.edit_toml if path.endswith(".toml") else mcp_entries.edit_json
        before, text = disk.read(path, MAX_BYTES) or b"", _text(path)
        byte_order_mark = before.removesuffix(text.encode())
        for server, entry in changes:
            if server.path == path and entry != server.entry:
                text = edit(text, server.key, server.entry, entry)
        edits.append(FileEdit(path, before, byte_order_mark + text.encode()))
    return edits


def _text(path: str) -> str:
    return (disk.read(path, MAX_BYTES) or b"").decode("utf-8-sig")
