"""Masks the secrets in a .env file, and says which files are such.

Loaders disagree on the format, so every line that any of them could take for an assignment is judged as one,
also in a comment or within another value's quotes. Only secret bytes change, and the length stays.
"""

import codecs
import hashlib
import posixpath
import re
from collections.abc import Callable, Collection, Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from deedboxd.policy.random_values import random_parts
from deedboxd.policy.secret_values import is_secret, secret_parts

MAX_BYTES = 1 << 20

_NAME = re.compile(r"\.env([-_. ].+)?|.+\.env(\.local)?|env\.local|\.dev\.vars(\..+)?|\.flaskenv", re.DOTALL)
# What editors and people add to the name of a copy.
_BACKUP = re.compile(r"\A#(?=.*#\Z)|([~#]|\.(bak|backup|old|orig|save))\Z", re.DOTALL)
# Cookiecutter's projects commit their local settings, and keep the others beside those.
_IN_FOLDER = re.compile(r"/\.envs/\.(?!local/)[^/]+/\.[^/]+\Z")
_EXAMPLE = re.compile(
    r"(^|[._-])(examples?|sample|template|tmpl|tpl|dist|defaults|schema)($|[._-](?!local$))", re.I
)
_SOURCE_CODE = re.compile(r"\.([cm]?[jt]sx?|py|rb|go|rs|php|md|gpg|age|enc|swp)$")
DEPENDENCIES = re.compile(r"/(node_modules|site-packages)/")

_ASSIGNMENT = re.compile(
    r"(?:^|(?<=\r))(?:\xef\xbb\xbf)?(?P<comment>[ \t]*+#)?[ \t#]*+"
    r"(?P<shell>(?:export|set|declare -x)[ \t]++)?"
    r"['\"]?(?P<name>[\w.-]++)(?:(?P<json>\":)|['\"]?[ \t]*+(?:=|:(?=[ \t])))[ \t]*+",
    re.MULTILINE | re.ASCII,
)
_QUOTED = re.compile(
    r"""("(?>(?:[^"\\]++|\\.)*)"|'(?>(?:[^'\\]++|\\.)*)'|`[^`]*+`)(?=[ \t]*+([#\r\n]|\Z))""", re.S
)
_JSON_VALUE = re.compile(r'"((?>(?:[^"\\\n]++|\\.)*))"|([^\r\n]*[^\s,{\[])')
# A shell goes on after a backslash. Other loaders do not, so a line that assigns something stays its own.
_LINE = re.compile(r"[^\r\n]*+(?:(?<=\\)\r?\n(?!#|[^\r\n=:]*+(?::|=++[^\r\n]))[^\r\n]++)*")
# A word that the shell's next command or assignment follows, as in `export A=1 B=2; export C=3`.
_SHELL_WORD = re.compile(
    r"""(?P<word>"[^"\\\n]*+"|'[^'\n]*+'|[^\s;"'`\\(]++)"""
    r"(?:(?:;[ \t]*+export[ \t]++|;?[ \t]++)(?P<name>[A-Z_][A-Z0-9_]*+)=|;(?!\S))"
)
_DEFAULT = re.compile(
    r'^(?:\xef\xbb\xbf)?[ \t]*+:[ \t]++"?\$\{(?P<name>\w++):?=(?P<value>[^}\n]*+)\}', re.MULTILINE
)
_INLINE_COMMENT = re.compile(r"(^|[ \t])#")
_REFERENCE = re.compile(r"(Bearer |Basic |[Tt]oken )?((?>(\$\{\w++(:?[-?])?\}[:.]?)+)|\$[A-Z_]++)")
# A shell's way to fetch a secret from elsewhere.
_COMMAND = re.compile(r"\$\([\w./-]++( .*)?\)|`[\w./-]++ .*`")
PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,9}-----(.*?)(?:-----END|\Z)", re.S)
# Tools check these beginnings, which are no secret.
_TOKEN_PREFIX = re.compile(r"(?:gh[pousr]_|github_pat_|glpat-|npm_|pypi-|sk-ant-|sk-|hf_)(?=.{16})|")
_LABEL = "masked-by-deedbox-"
_MAX_PARTS = 16
_UTF_16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


class Masked(NamedTuple):
    content: bytes
    # The variables that have a stand-in. It can be empty although a comment was masked.
    names: tuple[str, ...]


class _Value(NamedTuple):
    name: str
    start: int
    end: int
    commented: bool
    # For a key in JSON: the variable whose value that is.
    owner: str = ""


def is_dotenv(path: str) -> bool:
    """Whether the name is that of a .env file with real values: no example, and none that a package ships."""
    name = _BACKUP.sub("", posixpath.basename(path))
    if not (_NAME.fullmatch(name) or _IN_FOLDER.search(path)):
        return False
    return not (_EXAMPLE.search(name) or _SOURCE_CODE.search(name) or DEPENDENCIES.search(path))


def stand_in(length: int) -> str:
    """It needs no quoting in a URL or a shell."""
    return _LABEL.ljust(length, "x")[:length] if length >= len("masked") else "x" * length


def has_stand_in(content: bytes) -> bool:
    """Whether it is a copy of a masked file, or was made from one."""
    if b"masked-" not in content:
        return False
    whole = (value for value in values(content).values() if len(value) > len("masked"))
    return _LABEL.encode() in content or any(value == stand_in(len(value)) for value in whole)


def unmasked(copy: bytes, shown: bytes, real: bytes) -> bytes | None:
    """An edited copy of a masked file, with the real line for each masked one. None if that is in doubt."""
    if copy == shown:
        return real
    originals = real_lines(shown, real)
    choices = [originals.get(line, {line}) for line in copy.split(b"\n")]
    result = b"\n".join(map(min, choices))
    is_whole = result != copy and not has_stand_in(result) and all(len(each) == 1 for each in choices)
    return result if is_whole else None


def real_lines(shown: bytes, real: bytes) -> dict[bytes, set[bytes]]:
    """What each line with a stand-in stands for. The real value may have line breaks, but is no longer."""
    found: dict[bytes, set[bytes]] = {}
    for line in re.finditer(rb".+", shown):
        found.setdefault(line[0], set()).add(real[line.start() : line.end()])
    return {line: originals for line, originals in found.items() if originals != {line}}


def credential_stand_in(name: str, real: str) -> str:
    """What the gateway swaps for the real value. It is the same in every session, so a saved one works."""
    prefix: str = _TOKEN_PREFIX.findall(real)[0]
    return (prefix + hashlib.shake_128(name.encode()).hexdigest(len(real)))[: len(real)]


def mask(
    content: bytes, passed: Collection[str] = (), credentials: Collection[str] = (), every_value: bool = False
) -> Masked:
    """The file with a stand-in for each secret, or for every value.

    Names that fit a pattern in `passed` stay real. Those in `credentials` get the gateway's stand-in.
    """
    text, encode = _decode(content)
    result = list(text)
    names: dict[str, None] = {}
    assigned = list(_values(text))

    for key in PRIVATE_KEY.finditer(text):
        result[key.start(1) : key.end(1)] = re.sub(r"[A-Za-z0-9+/](?<!\\n)", "x", key[1])
    ends = {value.start: value.end for value in assigned}
    for start, end in _stretches_between(text, ends):
        _mask_parts(result, text, "", start, end)
    for name, start, end, commented, owner in assigned:
        value, variable = text[start:end], owner or name
        if owner and owner in credentials:
            continue
        if name in credentials and not commented:
            result[start:end] = credential_stand_in(name, value)
        elif not commented and any(fnmatchcase(variable, pattern) for pattern in passed):
            result[start:end] = value
        elif every_value:
            result[start:end] = stand_in(len(value))
        elif not _REFERENCE.fullmatch(value):
            _mask_parts(result, text, "" if _COMMAND.fullmatch(value) else name, start, end)
        if not commented and "".join(result[start:end]) != value and _is_variable(name, value):
            names[variable] = None
    masked = "".join(result)
    return Masked(content if masked == text else encode(masked), tuple(names))


def values(content: bytes) -> dict[str, str]:
    """What the file assigns, with quotes taken off and nothing expanded."""
    text, _ = _decode(content)
    assigned = (value for value in _values(text) if not (value.commented or value.owner))
    return {value.name: text[value.start : value.end] for value in assigned}


def _decode(content: bytes) -> tuple[str, Callable[[str], bytes]]:
    """Text with a character for each byte, and the way back. Windows' tools may save UTF-16."""
    encoding = _UTF_16.get(content[:2])
    if not encoding:
        return content.decode("latin-1"), lambda new: new.encode("latin-1")
    even = len(content) // 2 * 2
    text = content[2:even].decode(encoding, "surrogatepass")
    return text, lambda new: content[:2] + new.encode(encoding, "surrogatepass") + content[even:]


def _values(text: str) -> Iterator[_Value]:
    outer = _Value("", 0, 0, False)
    for head in _ASSIGNMENT.finditer(text):
        name, start, commented = head["name"], head.end(), bool(head["comment"])
        if head["json"] and start < outer.end:
            member = _JSON_VALUE.match(text, start, outer.end)
            if member:
                yield _Value(name, *member.span(member.lastindex or 0), commented, outer.name)
            continue
        while name and head["shell"] and (word := _SHELL_WORD.match(text, start)):
            quotes = int(word["word"][0] in "\"'")
            yield _Value(name, start + quotes, word.end("word") - quotes, commented)
            name, start = word["name"], word.end()
        if name:
            value = _Value(name, *_extent(text, start, commented, bool(head["shell"])), commented)
            outer = value if value.end > outer.end else outer
            yield value
    for default in _DEFAULT.finditer(text):
        yield _Value(default["name"], *default.span("value"), False)


def _extent(text: str, start: int, commented: bool, is_shells: bool) -> tuple[int, int]:
    """Where the last value of a line lies, without its quotes or a comment."""
    line = _LINE.match(text, start)
    assert line
    quoted = _QUOTED.match(text, start, line.end() if commented else len(text))
    if quoted and not (is_shells and _COMMAND.fullmatch(quoted[1])):
        return start + 1, quoted.end(1) - 1
    # In `PASSWORD=#abc` a shell sees no comment.
    comment = _INLINE_COMMENT.search(line[0], 0 if text[start - 1] in " \t" else 1)
    value = line[0][: comment.start()] if comment else line[0]
    return start, start + len(value.rstrip(" \t"))


def _stretches_between(text: str, ends: dict[int, int]) -> Iterator[tuple[int, int]]:
    """The words that lie in no value. `ends` gives each value's end by its start."""
    position = 0
    for start, end in (*sorted(ends.items()), (len(text), len(text))):
        for word in re.finditer(r"[^ \t\r\n]{12,}", text[position:start]):
            yield position + word.start(), position + word.end()
        position = max(position, end)


def _mask_parts(result: list[str], text: str, name: str, start: int, end: int) -> None:
    """A URL keeps all but its password, so that programs can still parse it."""
    value = text[start:end]
    found_parts = [*secret_parts(name, value)] if is_secret(name, value) else []
    found_parts += random_parts(name, value) if name else ()
    parts = [part for part in found_parts if part in value and not _REFERENCE.fullmatch(part)]
    if value in parts or len(parts) > _MAX_PARTS:
        result[start:end] = stand_in(len(value))
        return
    for part in parts:
        # In postgres://postgres:postgres@host, only the last is the password.
        as_password = f":{part}@"
        only_there = as_password in value and len(part) < len(_LABEL)
        for found in re.finditer(re.escape(as_password if only_there else part), value):
            place = start + found.start() + only_there
            result[place : place + len(part)] = stand_in(len(part))


def _is_variable(name: str, value: str) -> bool:
    """The last line of a key in base64 looks like an assignment, and its `name` must not be printed."""
    return bool(value.strip("=")) and len(name) <= 100
