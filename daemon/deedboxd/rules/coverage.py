"""Turns what a rule says of text into what it covers among deeds.

A blanket rule, such as `Bash` or `Read(**)`, switches one of the agent's tools off. Applied to deeds it would
fail every run, so it covers none.
"""

import posixpath
import re
import shlex
from collections.abc import Iterable

from msgspec.structs import replace

from deedboxd.errors import Refusal
from deedboxd.policy.agent_rules import Place, Rule
from deedboxd.policy.commands import MAX_ENTRY, Program, expand_home, parse_command
from deedboxd.policy.patterns import PathPattern, under, valid

# A word that only a wildcard would match.
ANY_NAME = "qzxjv"
_ANY_PROGRAM = Program(frozenset({ANY_NAME}), (ANY_NAME,), ANY_NAME, "/usr/bin/" + ANY_NAME, "/")
_QUOTED = re.compile(r"""\\.|'[^']*'|"[^"]*["]""")
_SHELL_SYNTAX = re.compile(r"[|&;<>`]|\$\(")


def entry(words: Iterable[str], place: Place, exact: bool = False) -> str:
    """The words as a profile's [commands] entry."""
    return shlex.join(expand_home(word, place.home) for word in words) + (" $" if exact else "")


def entries_for_text(text: str, place: Place, exact: bool = False) -> tuple[str, ...]:
    """The entry for shell text with wildcards, if that text is one command."""
    if len(text) > MAX_ENTRY:
        return ()
    try:
        # A no-break space comes with text that was copied from a web page.
        words = shlex.split(text.replace("\xa0", " "))
    except ValueError:
        return ()
    # An exec shows no assignments or operators, and without them the rule would cover more than it says.
    if not words or "=" in words[0] or _SHELL_SYNTAX.search(_QUOTED.sub("", text)):
        return ()
    return usable([entry(words, place, exact)])


def examples(prefix: str) -> tuple[str, ...]:
    text = prefix.strip().replace("*", ANY_NAME)
    return (text, f"{text} {ANY_NAME}")


def usable(entries: Iterable[str]) -> tuple[str, ...]:
    """The entries that name a command, and not every command."""
    kept = []
    for each in entries:
        try:
            if not parse_command(each).matches(_ANY_PROGRAM):
                kept.append(each)
        except Refusal:
            continue
    return tuple(kept)


def anchored(base: str, glob: str) -> PathPattern:
    return valid(under(base, glob))


def sparing_git(rule: Rule, git_dir: str | None) -> Rule:
    """`Edit(*.lock)` and `Read(config/**)` are not about git's own files, and would break every commit."""
    pattern = rule.read or rule.write
    if not git_dir or not pattern or not pattern.glob.startswith("**/"):
        return rule
    if pattern.covers(git_dir) or ".git" in str(pattern).split("/"):
        return rule
    return replace(rule, spares=(*rule.spares, PathPattern(git_dir)))


def unless_blanket(pattern: PathPattern, place: Place) -> PathPattern | None:
    return None if pattern.covers(posixpath.join(place.root, ANY_NAME)) else pattern


def workspace_path(glob: str, place: Place) -> PathPattern | None:
    """A glob that starts at the project's root, unless it is absolute or starts at home."""
    if glob.startswith("~/"):
        return unless_blanket(anchored(place.home, glob[1:]), place)
    return unless_blanket(anchored("/" if glob.startswith("/") else place.root, glob), place)


def host_unless_blanket(domain: str) -> str | None:
    host = domain.strip().lower().rstrip(".")
    return host if host.strip("*.") else None
