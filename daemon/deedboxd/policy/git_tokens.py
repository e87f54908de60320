"""Takes the tokens out of a git configuration file, and puts them back once a run has edited the rest.

Each line that held a token has a stand-in, and only that whole line is put back. A run that moves a
stand-in elsewhere changes the real file's settings, which the guard on git's configuration then judges.
"""

import re
from collections import defaultdict, deque

_SECRET_KEY = re.compile(
    rb"(\s*+(?:\[[^\]]*\])?\s*)(extraheader|\w*(password|token)|smtppass)\s*=|(\s*)helper\s*=.*password=(?!\\?\"?\$)",
    re.I,
)
_LOGIN = re.compile(rb"(?<=://)[^/\s:@\"]*:[^/\s\"]*@|(?<=://)(?<!ssh://)[\w-]{20,}@")


def without_tokens(config: bytes) -> bytes:
    return b"\n".join(clean for clean, _ in _pairs(config))


def with_tokens(edited: bytes, original: bytes, seen: bytes = b"") -> bytes:
    """`edited` is a later state of `without_tokens(original)`. A token that was `seen` is not put back."""
    shown = {real for _, real in _pairs(seen)}
    waiting = defaultdict[bytes, deque[bytes]](deque)
    for clean, real in _pairs(original):
        if clean != real and real not in shown:
            waiting[clean].append(real)
    lines: list[bytes] = []
    for line in edited.split(b"\n"):
        continues = lines and lines[-1].rstrip().endswith(b"\\")
        is_stand_in = not continues and waiting.get(line)
        lines.append(waiting[line].popleft() if is_stand_in else line)
    return b"\n".join(lines)


def _pairs(config: bytes) -> list[tuple[bytes, bytes]]:
    """Each line as a run sees it, and as it is. A line that goes on in the next counts as one."""
    pairs = []
    for number, line in enumerate(re.split(rb"(?<!\\)(?<!\\\r)\n", config)):
        if match := _SECRET_KEY.match(line):
            pairs.append(
                (b"%s# a secret that Deedbox hides (%d)" % (match[1] or match[4] or b"", number), line)
            )
        else:
            pairs.append((_LOGIN.sub(b"", line), line))
    return pairs
