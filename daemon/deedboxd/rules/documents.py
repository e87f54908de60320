"""Decodes rule files. What cannot be read is refused, since a rule that is skipped protects nothing."""

import difflib
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import Any

from deedboxd.errors import Refusal
from deedboxd.policy.agent_rules import Finding, RuleFile
from deedboxd.policy.toml import load_toml

Table = dict[str, Any]

# An `allow` list has more room: the agent adds to it by itself, and it costs less.
MAX_RULES = 5000
MAX_RULE_CHARS = 4096
_STRING_OR_COMMENT = re.compile(r'("(?>(?:[^"\\\n]++|\\.)*)"?)|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)


def unreadable(file: RuleFile, cause: object) -> Refusal:
    return Refusal(f"cannot read the rules in {file.path}: {cause}")


def read_json(file: RuleFile) -> Table:
    return _read(file, load_json, "JSON")


def read_toml(file: RuleFile) -> Table:
    return _read(file, load_toml, "TOML")


def without_comments(text: str) -> str:
    return _STRING_OR_COMMENT.sub(lambda found: found[1] or " ", text)


def load_json(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        rest = text[error.pos :]
        if rest.startswith(("//", "/*", "#")):
            raise ValueError(f"line {error.lineno} has a comment, which JSON does not permit") from None
        if re.match(r",?\s*[\]}]", rest) and text[: error.pos + 1].rstrip("]} \t\r\n").endswith(","):
            raise ValueError(f"line {error.lineno}: remove the comma before the closing bracket") from None
        raise


def repeated_keys(file: RuleFile) -> list[Finding]:
    """For a file that `read_json` accepts."""
    repeated: list[str] = []

    def note(pairs: list[tuple[str, Any]]) -> None:
        repeated.extend(key for key, count in Counter(key for key, _ in pairs).items() if count > 1)

    with suppress(RecursionError):
        json.loads(file.text.strip() or "{}", object_pairs_hook=note)
    problem = "it stands twice, and only the last one counts"
    keys = ("permissions", "deny", "ask", "allow")
    return [Finding(key, file.path, problem, "join them into one") for key in keys if key in repeated]


def _read(file: RuleFile, loads: Callable[[str], Any], form: str) -> Table:
    try:
        document = loads(file.text) if file.text.strip() else {}
    except ValueError as error:
        raise unreadable(file, f"it is not valid {form}: {error}") from None
    except RecursionError:
        raise unreadable(file, "it is nested too deeply") from None
    if not isinstance(document, dict):
        raise unreadable(file, "it must hold an object")
    return document


def table(file: RuleFile, parent: Table, key: str) -> Table:
    value = parent.get(key)
    if value is not None and not isinstance(value, dict):
        raise unreadable(file, f"`{key}` must be an object")
    return value or {}


def strings(file: RuleFile, parent: Table, key: str) -> list[str]:
    value = parent.get(key)
    if value is not None and not (isinstance(value, list) and all(isinstance(item, str) for item in value)):
        raise unreadable(file, f"`{key}` must be a list of strings")
    return checked(file, key, value or [])


def checked(file: RuleFile, key: str, texts: list[str]) -> list[str]:
    if not all(map(is_passable, texts)):
        raise unreadable(file, f"`{key}` holds a NUL or half a character")
    if len(texts) > (most := MAX_RULES * (4 if key == "allow" else 1)):
        raise unreadable(file, f"`{key}` has more than the limit of {most:,} entries")
    if key != "allow" and any(len(text) > MAX_RULE_CHARS for text in texts):
        raise unreadable(file, f"`{key}` has an entry longer than the limit of {MAX_RULE_CHARS:,} characters")
    return texts


def is_passable(text: str) -> bool:
    """Whether a command or a path could hold the text."""
    return not re.search("[\0\ud800-\udfff]", text)


def split_rule(text: str) -> tuple[str, str | None]:
    """`Tool(content)` as its two parts. The content is None when there are no brackets."""
    found = re.fullmatch(r"([^()]+)\((.*)\)", text.strip(), re.DOTALL)
    return (found[1], found[2]) if found else (text.strip(), None)


def nearest(name: str, known: Collection[str], cutoff: float = 0.6) -> str | None:
    lowered = {each.lower(): each for each in known}
    close = difflib.get_close_matches(name.lower()[:100], lowered, 1, cutoff)
    return lowered[close[0]] if close else None


def unknown_keys(file: RuleFile, found: Table, known: Collection[str], prefix: str = "") -> Iterator[Finding]:
    for key in found:
        if key not in known:
            meant = nearest(key, known)
            problem = "the agent does not know this key, and ignores what it holds"
            yield Finding(
                prefix + key, file.path, problem, prefix + meant if meant else "remove it", not meant
            )
