"""Finds secrets in text, and masks them.

Every pattern is linear: a repeat is bounded, or stops at the character that would start the next
attempt. Arguments are searched as one text, joined by NUL. A `$VARIABLE` or a `$(command)` is never
masked, since it is no secret and may be the very thing that a reader looks for.
"""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from deedboxd.policy.deeds import Deed

MASK = "[masked]"
# A shorter value would be found all over ordinary text.
MIN_KNOWN_LENGTH = 6
_ORDINARY = re.compile(r"(?i)true|false|none|null|default|(en|dis)abled|required|production|development")

_SHAPES = re.compile(
    r"""(?<![A-Za-z0-9])(
        gh[pousr]_[A-Za-z0-9]{20,} | github_pat_\w{20,} | gl(?:pat|rt|dt)-[\w-]{20,}
      | sk-(?:ant|proj|svcacct|or)-[\w-]{16,} | sk-[A-Za-z0-9]{20,} | [sr]k_(?:live|test)_\w{16,}
      | xox[abeprs]-[\w-]{10,} | A[KS]IA[A-Z0-9]{16}\b | AIza[\w-]{35} | ya29\.[\w-]{20,}
      | (?:npm|hf)_[A-Za-z0-9]{30,} | pypi-Ag[\w-]{20,} | dckr_pat_[\w-]{20,} | hvs\.[\w-]{20,}
      | (?<![_-])eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*
    )""",
    re.VERBOSE | re.ASCII,
)
_NAME = r"""(?:
    (?i: pass(?:word|wd|phrase) | secret(?:_key_base)? | token | credentials?
       | (?:api|access|secret|private|signing|encryption|license|account)[_-]?key
       | _(?:pass|pwd|auth) | (?<=[?&])(?:sig|key) | (?<=[?&-])signature )
  | _KEY | _PAT )"""
# A quote with a separator after it closes a word, as in `grep "TOKEN=" .env`, and opens no value.
_QUOTED = r"""'(?![\s;&|)])([^'\0]+)' | \\?"(?![\s;&|)$])((?:[^"`$\\\0]|\$(?!\()|\\[^"\0])+)\\?" """
_VALUE = rf"""(?: {_QUOTED} | ([^\s\0'"`$;&|<>()=\\][^\s\0'"`;&|<>()]*) )"""
_GAP = r"[ \t\0]{1,8}"
_LATER = rf"\b[^\n;|&]{{0,300}}?{_GAP}"
# In each pattern, the one group that took part is the secret.
_PLACES = [
    re.compile(pattern, re.VERBOSE)
    for pattern in (
        rf"{_NAME} = {_VALUE}",
        rf"""{_NAME} \\?["']?[ ]?[:=][ ]? (?:{_QUOTED})""",
        rf"--[\w-]{{0,40}}?{_NAME} (?<!-no-password) (?: \0([^\0-][^\0]*) | [ \t]{{1,8}}(?!-){_VALUE} )",
        rf"aws_secret_access_key {_GAP} {_VALUE}",
        # A whole argument, unless it is a shell's script.
        rf"(?<!-c)(?<!-[a-z]c) \0 [\w.-]{{0,80}}?{_NAME} = ([^\0]+)",
        r"""://[^\s\0/:'"]*: (?!\$)([^\s\0/?'"]+) @""",
        r"://([\w-]{20,})@",
        r"""(?i: authorization | [a-z]-(?:api-?key|token|secret) | \bapi-key ) \\?["']?:[ ]{0,8}\\?["']?
            (?: (?i:bearer|basic|token|digest|negotiate|apikey|bot)[ ]{1,8} )?
            (?!(?i:bearer|basic|token|digest|negotiate|apikey|bot)[ ]) ([^\s\0'"`$;&|\\]+)""",
        r"""\b(?i:cookie):[ ]?([\w.-]{1,80}=[^\n\0'"`$]+)""",
        r"\bBearer[ ]([\w.~+/=-]{16,})",
        rf"""\bcurl{_LATER} (?:-[a-zA-Z]{{0,6}}[uU]|--(?:proxy-)?user) [ =\0]? ["']?[\w.@-]{{0,80}}:
            ([^\s\0'"`$;&|]+)""",
        rf"\b(?:mysql|mysqldump|mysqladmin|mariadb){_LATER} -p {_VALUE}",
        rf"(?: \bsshpass{_GAP} | \b(?:docker|podman){_GAP}login{_LATER} ) -p [ \0]? {_VALUE}",
        r"PRIVATE[ ]KEY----- ( (?: (?:\r?\n|\\n)[ \t]{0,16}[A-Za-z0-9+/=]+ )+ )",
    )
]
# Most text is a plain path, or a command with none of these words, and skips the patterns above.
_SEPARATOR = re.compile(r"[=:\s\0]")
_HINT = re.compile(
    r"pass|secret|token|credential|key|_pwd|auth|sig|_pat|://|cookie|bearer|curl|mysql|mariadb|login"
)


def _spans(text: str) -> Iterator[tuple[int, int]]:
    placed = _SEPARATOR.search(text) and _HINT.search(text.lower())
    for pattern in (_SHAPES, *_PLACES) if placed else (_SHAPES,):
        for match in pattern.finditer(text):
            yield match.span(match.lastindex or 0)


def secrets_in(command: str) -> set[str]:
    """Secrets that a command spells out. Its processes may pass them on with no name beside them."""
    values = (command[start:end] for start, end in _spans(command))
    likely = [value for value in values if re.search(r"\d", value) and not re.search(r"\s", value)]
    return set(likely[:100])


class Masker:
    """Masks known values, and whatever has the shape or the place of a secret."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        self.known = tuple(v for v in known if len(v) >= MIN_KNOWN_LENGTH and not _ORDINARY.fullmatch(v))

    def text(self, text: str) -> str:
        spans = list(_spans(text))
        for value in self.known:
            start = text.find(value)
            while start >= 0:
                spans.append((start, start + len(value)))
                start = text.find(value, start + len(value))
        if not spans:
            return text
        pieces: list[str] = []
        done = 0
        for start, end in sorted(spans):
            if start >= done:
                pieces += text[done:start], MASK
            done = max(done, end)
        return "".join(pieces) + text[done:]

    def argv(self, argv: tuple[str, ...]) -> tuple[str, ...]:
        joined = "\0".join(argv)
        masked = self.text(joined)
        return argv if masked is joined else tuple(masked.split("\0"))

    def deed(self, deed: Deed) -> Deed:
        return self.details(deed, self.argv(deed.argv), self.argv(deed.chain))

    def details(self, deed: Deed, argv: tuple[str, ...], chain: tuple[str, ...]) -> Deed:
        """A masked copy of the deed, given an argv and a chain that are masked already."""
        grant = deed.grant
        return replace(
            deed,
            argv=argv,
            chain=chain,
            target=self.text(deed.target),
            destination=deed.destination and self.text(deed.destination),
            note=deed.note and self.text(deed.note),
            grant=grant if grant and self.text(str(grant.value)) == str(grant.value) else None,
        )
