"""Finds a command, a path or a host that a rule was written for. No I/O."""

import posixpath
import re
import shlex
from collections.abc import Iterator

from deedboxd.policy.agent_rules import Rule
from deedboxd.policy.commands import Program, expand_home, operands, parse_command
from deedboxd.policy.patterns import PathPattern, within
from deedboxd.rules.coverage import ANY_NAME

FILLER = "example"
MAX_EXAMPLE_CHARS = 1000

_ANYWHERE = "/" + ANY_NAME
_PROGRAM = re.compile(r"([\w~./${}+-]*/)?\w[\w.+-]{0,100}")
# What stands for each piece of a regular expression, in the order that they are tried.
_REGEX_PIECES = (
    (r'\(\?:"\|\$\)|\(\?[a-z]+\)|\\b|^\^|\$$|\(\^\|[^()]*\)', ""),
    (r"(\\s|\[\[:space:\]\]| )[+*]?", " "),
    (r"(?<!\\)(\.|\\[wSd]|\[[^\]]*\])\*\??", ""),
    (r"(?<!\\)(\.|\\[wS]|\[\^[^\]]*\])\+\??", FILLER),
    (r"(?<!\\)\[\\?(.)[^\]]*\]\+?", r"\1"),
    (r"\\d\+?", "1"),
    *[(r"\([^()]*\)[?*]", ""), (r"\((?:\?:)?([^()|]*)[^()]*\)\+?", r"\1")] * 3,
    (r"(?<!\\)\|.*|(?<!\\)\?", ""),
    (r"\\(.)", r"\1"),
)
_QUOTED = re.compile(r"""'([^'\n]{3,200})'|"([^"\n]{3,200})"|=~ +(.{3,200}?) +\]\]|/(\\b[^/\n]{3,200})/""")


def sample(regex: str) -> str:
    """A text that a simple regular expression is likely to match. Callers check that it does."""
    for piece, text in _REGEX_PIECES:
        regex = re.sub(piece, text, regex)
    return regex.strip()


def words_of(text: str) -> list[str] | None:
    """The words, if the text is one short line that names a program."""
    try:
        words = shlex.split(text) if text.isprintable() and len(text) <= MAX_EXAMPLE_CHARS else []
    except ValueError:
        return None
    return words if words and _PROGRAM.fullmatch(words[0]) else None


def commands_for(rule: Rule, home: str) -> Iterator[list[str]]:
    """Commands that the rule covers, likeliest first."""
    clauses = (shlex.split(entry)[0] for entry in rule.commands)
    samples = [sample(clause[3:]) for clause in clauses if clause.startswith("re:")]
    # `git push*` was written for `git push`, but `cat /etc/*` for a file.
    loose = rf"(?<=[a-zA-Z]){ANY_NAME}|(?<![^ ]){ANY_NAME}(?=[a-zA-Z-])"
    texts = [form for text in rule.examples for form in (re.sub(loose, "", text), text)]
    for text in (*texts, *samples, *(f"{text} {FILLER}" for text in samples)):
        words = words_of(text.replace(ANY_NAME, FILLER)) or []
        for each in filter(None, (_with_a_file(words, home), words)):
            if any(parse_command(entry, home).matches(_program(each, home)) for entry in rule.commands):
                yield each


def _with_a_file(words: list[str], home: str) -> list[str]:
    """Gives a file utility one of the project's files, since scripts may use it freely on absent ones."""
    files = operands(_program(words, home)) if words else None
    if files is None or any(within(path, _ANYWHERE) for path in files.changed):
        return words
    return [*words, FILLER]


def _program(words: list[str], home: str) -> Program:
    called, *arguments = (expand_home(word, home) for word in words)
    path = posixpath.normpath(posixpath.join(_ANYWHERE, called))
    return Program(frozenset({posixpath.basename(called)}), tuple(arguments), called, path, _ANYWHERE)


def commands_in(script: str) -> list[str]:
    """The quoted patterns of a hook script, each as a command that it may be looking for."""
    patterns = ("".join(groups) for groups in _QUOTED.findall(script))
    branches = (each for text in patterns for each in ([text] if "(" in text else re.split(r"\\?\|", text)))
    return [text for text in dict.fromkeys(map(sample, branches)) if words_of(text)]


def path_for(rule: Rule, pattern: PathPattern, root: str, is_folder: bool) -> str | None:
    """A file that the pattern covers, in the project if it can be."""
    glob = re.sub(r"(^|(?<=/))\*\*/", "", pattern.glob)
    glob = re.sub(r"\[[!^][^\]]*\]|(?<!\\)\?", "x", glob)
    glob = re.sub(r"(?<!\\)\[(.)[^\]]*\]", r"\1", glob)
    base = root if pattern.glob.startswith("**/") and within(root, pattern.base) else pattern.base
    for text in (re.sub(r"(?<=[a-zA-Z])\*+$", "", glob), glob):
        name = re.sub(r"\\(.)", r"\1", re.sub(r"(?<!\\)\*+", FILLER, text))
        path = posixpath.normpath(posixpath.join(base, name, FILLER if is_folder else ""))
        usable = path.isprintable() and len(path) <= MAX_EXAMPLE_CHARS and path != "/"
        if usable and pattern.covers(path) and not any(spared.covers(path) for spared in rule.spares):
            return path
    return None


def host_for(domain: str) -> str:
    return re.sub(r"^\*\.", "www.", domain).replace("*", FILLER)
