"""Keeps an agent's own file tools from the secrets that a run sees masked.

These tools act on the host, where nothing is masked, and a hook cannot change what they return. So a call
that would print or overwrite such a secret is refused, and the model is sent to a shell command.
"""

import os

from deedboxd.config.dotenv_files import find_masked
from deedboxd.config.effective import Effective
from deedboxd.host.masked_files import read_regular
from deedboxd.policy.deeds import Grant, Judgement
from deedboxd.policy.file_entries import OWN
from deedboxd.policy.patterns import within
from deedboxd.tools.agents.events import Event, Tool
from deedboxd.tools.agents.searches import Search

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
    search = Search(event, path)
    for found in find_masked(files, effective.masked, thorough=True):
        if within(found.file.path, path) and search.would_print(found.file.path, found.real):
            below.append(found.file.path)
    return _denial(f"{min(below)} is masked", min(below), note, effective) if below else None


def _is_masked(path: str, effective: Effective) -> bool:
    if path in effective.facts.home.cleaned:
        return not effective.files.is_shown_by_name(path)
    if effective.masked.covers(path):
        return effective.masked.masked(read_regular(path) or b"", path) is not None
    return any(found.file.path == path for found in find_masked(effective.files, effective.masked))


def _denial(rule: str, path: str, note: str, effective: Effective) -> Judgement:
    return Judgement("deny", rule, OWN, grant=Grant("files.show", effective.files.spell(path)), note=note)
