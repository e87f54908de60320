"""Patterns that users write, to be tried on hostile text: regular expressions, and text with `*` in it.

The regular expressions are RE2, as in the agents that have them, and so take linear time whatever they say.
"""

import os
from collections.abc import Callable
from functools import lru_cache

_MOST_CHARACTERS = 16_384


@lru_cache(maxsize=1024)
def searcher(pattern: str) -> Callable[[str], bool]:
    """A test of whether the pattern occurs in a text. Raises ValueError if the pattern cannot be read."""
    import re2

    if len(pattern) > _MOST_CHARACTERS:
        raise ValueError(f"a regular expression is longer than the limit of {_MOST_CHARACTERS:,} characters")
    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    try:
        compiled = re2.compile(pattern.encode(), options)
    except re2.error as error:
        raise ValueError(f"bad regular expression: {os.fsdecode(error.args[0])}") from None
    return lambda text: compiled.search(text.encode(errors="replace")) is not None


def fits(pattern: str, text: str) -> bool:
    """Whether the whole text fits, with `*` for anything. It never backtracks, so nothing makes it slow."""
    if "*" not in pattern:
        return pattern == text
    first, *middle, last = pattern.split("*")
    position, end = len(first), len(text) - len(last)
    if position > end or not text.startswith(first) or not text.endswith(last):
        return False
    for piece in middle:
        position = text.find(piece, position, end)
        if position < 0:
            return False
        position += len(piece)
    return True
