"""Finds the command, paths or hosts that a tool call names. No I/O."""

import posixpath
import re
from collections.abc import Iterator
from typing import Literal
from urllib.parse import unquote, urlsplit

from deedboxd.errors import Refusal
from deedboxd.tools.agents.events import Event, Tool

Access = Literal["read", "write", "delete"]

_PATCHED = re.compile(r"^[^\S\n]*\*\*\* (Add File|Update File|Delete File|Move to): ?(.+)$", re.MULTILINE)
_URL = re.compile(r"https?:[^\s<>\"'`]+", re.IGNORECASE)
_SCHEME = re.compile(r"\A(https?):/*", re.IGNORECASE)
_FROM_WILDCARD = re.compile(r"(?<![^/])[^/]*[*?{].*", re.DOTALL)
_UNPASSABLE = re.compile("[\0\ud800-\udfff]")


def command(event: Event, tool: Tool) -> str:
    text = event.arguments.get(tool.keys[0])
    if not isinstance(text, str):
        raise Refusal(f"the call to {event.tool_name} has no text in {tool.keys[0]}")
    return checked(text)


def files(event: Event, tool: Tool, home: str) -> Iterator[tuple[Access, str]]:
    """Absolute paths. Where agents differ on how to read a name, this gives every reading."""
    named: list[tuple[Access, str]]
    if tool.use == "patch":
        named = patched("\n".join(_values(event, tool)))
    elif tool.use in ("write", "delete"):
        named = [("write" if tool.use == "write" else "delete", name) for name in _values(event, tool)]
    else:
        names = _values(event, tool) or ["."]
        named = [("read", _FROM_WILDCARD.sub("", n) if tool.use == "search" else n) for n in names]
    if not named:
        raise Refusal(f"the call to {event.tool_name} names no file in {' or '.join(tool.keys)}")
    for access, name in named:
        plain = name.strip().removeprefix("@")
        if plain.startswith("file://"):
            plain = unquote(plain.removeprefix("file://"))
        if plain == "~" or plain.startswith("~/"):
            plain = home + plain[1:]
        for reading in dict.fromkeys((plain, name)):
            path = posixpath.join(event.cwd, checked(reading))
            # Node drops `link/..` as text, and the kernel follows the link first.
            yield from ((access, each) for each in dict.fromkeys((posixpath.normpath(path), path)))


def patched(patch: str) -> list[tuple[Access, str]]:
    steps = _PATCHED.findall(patch)
    return [("delete" if step == "Delete File" else "write", name.strip()) for step, name in steps]


def with_places(patch: str, places: dict[str, str]) -> str:
    """The patch with another path for each of the names that `patched` finds."""
    return _PATCHED.sub(lambda step: step[0].removesuffix(step[2]) + places[step[2].strip()], patch)


def hosts(event: Event, tool: Tool) -> Iterator[tuple[str, int]]:
    """Each host and port, read as a browser's URL parser would."""
    for key in tool.keys:
        if isinstance(value := event.arguments.get(key), str):
            found = [url.rstrip(".,;:!?)") for url in _URL.findall(value)]
            yield from map(_host, found if key == "prompt" else [value])


def checked(text: str) -> str:
    if found := _UNPASSABLE.search(text):
        raise Refusal(f"the tool call holds {found[0]!a}, which no command or path can")
    return text


def _host(url: str) -> tuple[str, int]:
    text, has_scheme = _SCHEME.subn(r"\1://", re.sub(r"[\t\r\n]", "", url.strip()).replace("\\", "/"))
    try:
        parts = urlsplit(text if has_scheme or "://" in text else "https://" + text)
        host = unquote(parts.hostname or "").encode("idna").decode().lower().rstrip(".")
        if not host:
            raise ValueError("it has no host")
        return host, parts.port or (80 if parts.scheme == "http" else 443)
    except ValueError as error:
        raise Refusal(f"cannot tell the host of {url[:200]!r}: {error}") from None


def _values(event: Event, tool: Tool) -> list[str]:
    given = [value for key in tool.keys if (value := event.arguments.get(key)) is not None]
    values = [item for value in given for item in (value if isinstance(value, list) else [value])]
    if not all(isinstance(value, str) for value in values):
        raise Refusal(f"the call to {event.tool_name} has more than text in {' or '.join(tool.keys)}")
    return values
