"""Reads TOML that may come from a stranger."""

import re
import tomllib
from typing import Any

from deedboxd.policy.patterns import INVISIBLE

_MOST_DOTS = 64
# tomllib takes quadratic time and memory over the parts of one key.
_DEEP_KEY = re.compile(rf"""(?:\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*){{{_MOST_DOTS}}}""")
# By what stands at the fault, then on the next line the parser's message. The file's own text is never shown,
# since `extends` can name a secret.
_HINTS = {
    "[\u2018\u2019\u201c\u201d]": "use straight quotes, not curly ones",
    INVISIBLE: "an invisible character stands there; type that part again",
    "\r.": "its lines end in CR alone; save it with LF or CRLF",
    r".*\nInvalid value": "text goes in quotes",
    r".*\nCannot declare": "put that table's keys under its first heading",
    r".*\n(Unescaped|Invalid hex)": "text with a backslash goes in 'single quotes'",
}


def load_toml(text: str) -> dict[str, Any]:
    """Raises ValueError, or RecursionError for values that are nested too deeply."""
    if _DEEP_KEY.search(text):
        raise ValueError(f"a name has more than the limit of {_MOST_DOTS} dotted parts")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"line (\d+), column (\d+)\)$", str(error))
        rest = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :] if place else ""
        hint = next((hint for start, hint in _HINTS.items() if re.match(start, f"{rest}\n{error}")), "")
        raise ValueError(f"{error}{hint and ': '}{hint}") from None


def toml_or_nothing(text: str) -> dict[str, Any]:
    """For another tool's settings, which name nothing if they are broken."""
    try:
        return load_toml(text)
    except (ValueError, RecursionError):
        return {}


def table_in(document: dict[str, Any], name: str) -> dict[str, Any]:
    """The table of that name. It is empty if there is none, or if the name is something else's."""
    value = document.get(name)
    return value if isinstance(value, dict) else {}
