"""Wraps the entry of an MCP server in `deedbox mcp-server`, and unwraps it. No I/O.

The wrapped entry names no path of this machine. Its variables get a prefix, since the agent sets them for
the wrapper, which runs outside.
"""

from typing import Any

from deedbox.api import PASSED_PREFIX
from deedboxd.policy import jsonc
from deedboxd.tools.agents.events import Json

PROGRAM, SUBCOMMAND = "deedbox", "mcp-server"
# Codex gives a server only the variables that `env_vars` lists, and the wrapper finds its daemon by these.
_OWN_VARIABLES = ["DEEDBOX_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"]


def is_well_formed(entry: Json) -> bool:
    words, forwarded = entry.get("args", []), entry.get("env_vars", [])
    shaped = (
        isinstance(words, list) and isinstance(forwarded, list) and isinstance(entry.get("env", {}), dict)
    )
    if not shaped or not all(isinstance(word, str) for word in (entry["command"], *words, *forwarded)):
        return False
    return not any(name.startswith("-") for name in variables_of(entry))


def is_wrapped(entry: Json) -> bool:
    words = entry.get("args", [])
    return entry["command"] == PROGRAM and words[:1] == [SUBCOMMAND] and "--" in words[:-1]


def variables_of(entry: Json) -> list[str]:
    """Of an entry that is not wrapped."""
    return list(dict.fromkeys((*entry.get("env", {}), *entry.get("env_vars", []))))


def wrapped(entry: Json, lists_variables: bool) -> Json:
    """`lists_variables` is for an agent that passes on only those in `env_vars`."""
    words = [SUBCOMMAND, *variables_of(entry), "--", entry["command"], *entry.get("args", [])]
    changed = entry | {"command": PROGRAM, "args": words}
    if "env" in entry:
        changed["env"] = {PASSED_PREFIX + name: value for name, value in entry["env"].items()}
    if lists_variables:
        changed["env_vars"] = [*_OWN_VARIABLES, *entry.get("env_vars", [])]
    return changed


def unwrapped(entry: Json) -> Json:
    command, *words = entry["args"][entry["args"].index("--") + 1 :]
    changed = entry | {"command": command, "args": words}
    if "env" in entry:
        changed["env"] = {name.removeprefix(PASSED_PREFIX): value for name, value in entry["env"].items()}
    if entry.get("env_vars", [])[: len(_OWN_VARIABLES)] == _OWN_VARIABLES:
        changed["env_vars"] = entry["env_vars"][len(_OWN_VARIABLES) :]
    if changed.get("env_vars") == []:
        del changed["env_vars"]
    # Wrapping adds its arguments last to an entry that has none. `claude mcp add` writes `[]` before `env`.
    if not words and ("env_vars" in entry or list(entry)[-1] == "args"):
        del changed["args"]
    return changed


def edit_json(text: str, key: jsonc.Path, old: Json, new: Json) -> str:
    """The file's text with the entry changed, and its layout and comments as they were."""
    text = jsonc.put(text, (*key, "command"), new["command"])
    for before, after in zip(old.get("env", {}), new.get("env", {}), strict=True):
        text = jsonc.rename(text, (*key, "env", before), after)
    if "args" not in new:
        return jsonc.remove(text, (*key, "args"))
    if "args" not in old:
        return jsonc.add(text, (*key, "args"), new["args"])
    return jsonc.splice(text, (*key, "args"), *_start_change(old["args"], new["args"]))


def edit_toml(text: str, key: jsonc.Path, old: Json, new: Json) -> str:
    import tomlkit  # slow to load

    document = tomlkit.parse(text)
    table: Any = document
    for name in key:
        table = table[name]
    table["command"] = new["command"]
    for before, after in zip(old.get("env", {}), new.get("env", {}), strict=True):
        table["env"][after] = table["env"].pop(before)
    for name in ("args", "env_vars"):
        if name in new:
            table[name] = new[name]
        elif name in old:
            del table[name]
    return tomlkit.dumps(document)


def _start_change(old: list[str], new: list[str]) -> tuple[int, list[str]]:
    """How many items leave the start of a list, and those that come there."""
    kept = 0
    while kept < min(len(old), len(new)) and old[-1 - kept] == new[-1 - kept]:
        kept += 1
    return len(old) - kept, new[: len(new) - kept]
