"""Keeps an agent's own file tools from the secrets that a run sees masked.

These tools act on the host, where nothing is masked, and a hook cannot change what they return. So a call
that would print or overwrite such a secret is refused, and the model is sent to a shell command.
"""

import os
import re
from fnmatch import fnmatchcase

from deedboxd.config.dotenv_files import find_masked, is_ignored
from deedboxd.config.effective import Effective
from deedboxd.host.masked_files import read_regular
from deedboxd.policy.deeds import Grant
from deedboxd.policy.file_entries import OWN
from deedboxd.policy.judgement import Judgement
from deedboxd.policy.patterns import within
from deedboxd.policy.regex import searcher
from deedboxd.tools.agents.events import Event, Tool

_PATTERN_KEYS = ("pattern", "Query", "query")
_FILTER_KEYS = ("glob", "include", "include_pattern", "Includes")
_USE_A_SHELL = "a shell command shows it without its secrets"


def masked_refusal(event: Event, tool: Tool, path: str, effective: Effective) -> Judgement | None:
    files = effective.files
    if _is_masked(path, effective):
        note = _USE_A_SHELL if tool.use in ("read", "search") else "a change would lose its secrets"
        return _denial("the file is masked", path, note, effective)
    if files.stand_in(path) == "cache" and not files.is_warm(path) and os.path.exists(path):
        return _denial("the host's cache may hold logins", path, "runs have a copy of their own", effective)
    if tool.use != "search":
        return None
    note = "the search would print its secrets, so leave the file out, or search with a shell command"
    below = [
        each for each in effective.facts.home.cleaned if within(each, path) and _is_masked(each, effective)
    ]
    for found in find_masked(files, effective.masked, thorough=True):
        if within(found.file.path, path) and _would_print(event, found.file.path, found.real):
            below.append(found.file.path)
    return _denial(f"{min(below)} is masked", min(below), note, effective) if below else None


def _is_masked(path: str, effective: Effective) -> bool:
    if path in effective.facts.home.cleaned:
        return not effective.files.is_shown_by_name(path)
    if effective.masked.covers(path):
        return effective.masked.masked(read_regular(path) or b"") is not None
    return any(found.file.path == path for found in find_masked(effective.files, effective.masked))


def _denial(rule: str, path: str, note: str, effective: Effective) -> Judgement:
    return Judgement("deny", rule, OWN, grant=Grant("files.show", effective.files.spell(path)), note=note)


def _would_print(event: Event, path: str, content: bytes) -> bool:
    """Searches skip what git ignores, unless a filter names it. Any match counts, for the lines around it."""
    arguments = event.arguments
    globs = [
        word for key in _FILTER_KEYS for word in re.findall(r"[^\s,'\"\[\]]+", str(arguments.get(key, "")))
    ]
    wanted = [glob for glob in globs if not glob.startswith("!")]
    if any(_fits(glob[1:], path) for glob in globs if glob.startswith("!") and "{" not in glob):
        return False
    if wanted and not any(_fits(glob, path) for glob in wanted):
        return False
    if not wanted and not arguments.get("no_ignore") and is_ignored(path):
        return False
    pattern = next((arguments[key] for key in _PATTERN_KEYS if isinstance(arguments.get(key), str)), "")
    text = content.decode(errors="replace")
    try:
        return pattern.lower() in text.lower() or searcher("(?ims)" + pattern)(text)
    except ValueError:
        return True


def _fits(glob: str, path: str) -> bool:
    """A choice in braces is taken for anything, if one of its words occurs in the name."""
    name, last = os.path.basename(path), glob.rpartition("/")[2]
    if "{" in glob or "}" in glob:
        return any(word in name for word in re.findall(r"\w+", last))
    return fnmatchcase(name, last)
