"""The source's regular expressions mean the same on every Python that Deedbox supports."""

import re

from box import REPOSITORY


def test_no_group_has_a_possessive_quantifier():
    """Before 3.11.5, Python ends such a match in the wrong place (gh-100061). Write `(?>(?:...)*)`."""
    possessive = re.compile(r"\)(?:[*+?]|\{[\d,]*\})\+")
    files = [path for folder in ("client", "daemon") for path in (REPOSITORY / folder).rglob("*.py")]
    assert files and [path.name for path in files if possessive.search(path.read_text())] == []
