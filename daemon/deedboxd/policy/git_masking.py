"""Keeps git from recording a stand-in, or the secret behind it.

A masked file that git does not track is ignored. One that it tracks, and that the user has changed, goes
through a filter which answers with what the index has, so that git finds nothing in it to add or to print.
"""

import re
from collections.abc import Iterable

FILTER = "deedbox-masked"
_SETTINGS = {f"filter.{FILTER}.clean": "git cat-file blob :%f", f"filter.{FILTER}.smudge": "cat"}
_SETTINGS[f"filter.{FILTER}.required"] = "true"


def define_filter(env: dict[str, str]) -> None:
    count = int(env["GIT_CONFIG_COUNT"]) if env.get("GIT_CONFIG_COUNT", "").isdecimal() else 0
    for number, (key, value) in enumerate(_SETTINGS.items(), count):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    env["GIT_CONFIG_COUNT"] = str(count + len(_SETTINGS))


def ignore_lines(names: Iterable[str]) -> str:
    """For info/exclude. The names are paths from the checkout's top."""
    return "".join(f"\n{_pattern(name)}\n" for name in names)


def attribute_lines(names: Iterable[str]) -> str:
    """For info/attributes, which outranks a filter of the repository's own, such as git-crypt's."""
    return "".join(f"\n{_pattern(name)} filter={FILTER} -text -ident -diff\n" for name in names)


def _pattern(name: str) -> str:
    """The two files quote differently, so a character that either would need quoted becomes a wildcard."""
    return "/" + re.sub(r'[\s"\\*?\[]', "?", name)
