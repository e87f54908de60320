"""Commands that run another command, and how an agent reads past them in text."""

import posixpath
import re
from collections.abc import Iterator

from deedboxd.rules.shell import Word, parse

Words = tuple[Word, ...]

MOST_WRAPPERS = 16
# Each wrapper's options that take a value, and how many operands come before its command.
HARMLESS: dict[str, tuple[str, int]] = {
    "timeout": ("-s --signal -k --kill-after", 1),
    "time": ("-f --format -o --output", 0),
    "nice": ("-n --adjustment", 0),
    "nohup": ("", 0),
    "stdbuf": ("-i -o -e", 0),
    "command": ("", 0),
    "builtin": ("", 0),
    "noglob": ("", 0),
    "xargs": ("-a -d -E -I -L -n -P -s", 0),
}
# Claude Code's allow rules reach through those above, and only its deny and ask rules through these.
_OTHERS: dict[str, tuple[str, int]] = {
    "env": ("-u --unset -C --chdir", 0),
    "exec": ("-a", 0),
    "sudo": ("-u --user -g --group -C -D -h -p -r -t -T -U", 0),
    "doas": ("-u -C", 0),
    "setsid": ("", 0),
    "flock": ("-w --timeout -E --conflict-exit-code", 1),
    "ionice": ("-c --class -n --classdata", 0),
    "taskset": ("", 1),
    "chrt": ("", 1),
    "watch": ("-n --interval", 0),
}
_TAKES_TEXT = {"env": ("-S", "--split-string"), "flock": ("-c", "--command")}
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=")


def argvs_in(text: str) -> Iterator[list[str]]:
    """The unquoted words of each command in shell text, and of what each wrapper in it runs."""
    for command in parse(text).commands:
        for words in layers(command.words):
            yield [word.value for word in words]


def layers(words: Words) -> Iterator[Words]:
    """The command, and then what each wrapper in it runs."""
    for _ in range(MOST_WRAPPERS):
        start = next((i for i, word in enumerate(words) if not _ASSIGNMENT.match(word.value)), len(words))
        if not (words := words[start:]):
            return
        yield words
        name = posixpath.basename(words[0].value)
        words = wrapped(name, words) if name in HARMLESS or name in _OTHERS else ()


def wrapped(name: str, words: Words) -> Words:
    valued, operands = HARMLESS.get(name) or _OTHERS[name]
    index = 1
    while index < len(words):
        word = words[index].value
        if name == "command" and word in ("-v", "-V"):
            return ()
        if word in _TAKES_TEXT.get(name, ()):
            return tuple(Word(part, part) for each in words[index + 1 :] for part in each.value.split())
        if word.startswith("-"):
            index += word in valued.split()
        elif operands:
            operands -= 1
        else:
            break
        index += 1
    return words[index:]
