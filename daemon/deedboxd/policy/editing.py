"""Adds settings to a profile's text, and leaves the rest of it as its author wrote it."""

import difflib
from collections.abc import Iterable
from typing import Any

import tomlkit

from deedboxd.errors import Refusal
from deedboxd.policy.keys import KEYS
from deedboxd.policy.layer import FORMAT_VERSION
from deedboxd.policy.merge import plain_value
from deedboxd.policy.profile import Setting

_BOM = "\ufeff"
_LONG_LINE = 90
# tomlkit takes quadratic time over a run of blank lines.
_MOST_LINES = 20_000


def add_settings(text: str, settings: Iterable[Setting]) -> str:
    """The text of a valid profile, or of none yet, with the settings added."""
    if text.count("\n") > _MOST_LINES:
        raise Refusal(f"the profile has more than the limit of {_MOST_LINES:,} lines: edit it by hand")
    body = text.removeprefix(_BOM).replace("\r\n", "\n") or f"version = {FORMAT_VERSION}\n"
    document: Any = tomlkit.parse(body if body.endswith("\n") else body + "\n")
    for setting in settings:
        name, _, key = setting.key.partition(".")
        if name not in document:
            document[name] = tomlkit.table()
        shape, value = KEYS[setting.key].shape, plain_value(setting)
        if shape == "value":
            document[name][key] = value
            continue
        if key not in document[name]:
            document[name][key] = tomlkit.array() if shape == "list" else tomlkit.inline_table()
        items = document[name][key]
        if shape == "table":
            items[setting.name] = value
        else:
            items.append(value)
            if "\n" not in (line := items.as_string()) and len(line) > _LONG_LINE:
                items.multiline(True)
    changed = tomlkit.dumps(document).replace("\n", "\r\n" if "\r\n" in text else "\n")
    return _BOM + changed if text.startswith(_BOM) else changed


def diff(before: str, after: str, name: str) -> str:
    old, new = (text.removeprefix(_BOM).splitlines() for text in (before, after))
    return "\n".join(difflib.unified_diff(old, new, name if before else "/dev/null", name, lineterm=""))
