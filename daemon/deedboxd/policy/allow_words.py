"""Reads a word that a person gave to `deedbox allow` as a path, a host, a port or a variable."""

import re
from collections.abc import Container
from typing import Literal
from urllib.parse import urlsplit

from deedboxd.errors import Refusal
from deedboxd.policy.allow_command import shell_word
from deedboxd.policy.deeds import Grant
from deedboxd.policy.endpoints import WEB_PORTS, is_loopback, parse_endpoint, parse_host, split_port

Reading = Literal["path", "host", "variable"]

_URL = re.compile(r"[A-Za-z][\w+.-]*://")
_ADDRESS_RANGE = re.compile(r"([0-9]+(\.[0-9]+){3}|\[?[0-9a-fA-F]*:[0-9a-fA-F:]+\]?)/[0-9]+(:.*)?")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SCHEME_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443, "ssh": 22, "git": 9418}


def reading_of(word: str, is_on_disk: bool, variables: Container[str]) -> Reading:
    """What the word is. Refuses one that could be two things, and says how to spell each."""
    if not word.strip():
        raise Refusal("an empty word is no host, path or variable")
    if _URL.match(word):
        return "host"
    if word.startswith(("/", ".", "~")):
        return "path"
    if word.isdecimal() and not is_on_disk:
        raise Refusal(f"for a port on this machine, write: deedbox allow localhost:{word}")
    name, equals, _ = word.partition("=")
    if equals and _VARIABLE.fullmatch(name) and not is_on_disk:
        raise Refusal(f"give only the name, and runs get its value from your shell: deedbox allow {name}")
    readings = _readings(word, is_on_disk, variables)
    if len(readings) == 1:
        return readings[0]
    spellings = {
        "path": shell_word("./" + word),
        "host": "--host=" + shell_word(word.partition("/")[0]),
        "variable": "--variable=" + shell_word(word),
    }
    choices = (f"  the {reading}: deedbox allow {spellings[reading]}" for reading in readings)
    raise Refusal("\n".join((f"{shell_word(word)} could mean more than one thing. Say which:", *choices)))


def _readings(word: str, is_on_disk: bool, variables: Container[str]) -> list[Reading]:
    on_disk: list[Reading] = ["path"] if is_on_disk else []
    if _ADDRESS_RANGE.fullmatch(word):
        return [*on_disk, "host"]
    if "/" in word:
        starts_like_host = "." in word.partition("/")[0]
        return ["path", "host"] if starts_like_host and not is_on_disk else ["path"]
    if _VARIABLE.fullmatch(word) and (word.isupper() or word in variables):
        return [*on_disk, "variable"]
    if word == "localhost" or re.search(r"[.:*]", word):
        return [*on_disk, "host"]
    if is_on_disk:
        return on_disk
    return ["path", "host", "variable"] if _VARIABLE.fullmatch(word) else ["path", "host"]


def host_grant(word: str, *, as_address: bool = False) -> Grant:
    """The grant for a host, with or without a port, or for the host of a URL.

    A loopback address means a port of this machine. With `as_address`, it is where an allowed name may lead.
    """
    is_url = _URL.match(word)
    name, port = _url_parts(word) if is_url else split_port(word.strip())
    host = parse_host(name)
    if host is not None and is_loopback(host) and (isinstance(host, str) or not as_address):
        if not port:
            raise Refusal("name the port on this machine, as in: deedbox allow localhost:5432")
        return Grant("network.host_ports", port)
    name = str(host or name.lower())
    entry = f"[{name}]" if ":" in name and "/" not in name else name
    if port is not None and not (is_url and int(port) in WEB_PORTS):
        entry += ":" + port
    parse_endpoint(entry)
    return Grant("network.allow", entry)


def _url_parts(word: str) -> tuple[str, str]:
    try:
        url = urlsplit(word)
        port = url.port or _SCHEME_PORTS.get(url.scheme)
    except ValueError as error:
        raise Refusal(f"that URL cannot be read: {error}") from None
    if not url.hostname or not port:
        raise Refusal("that URL does not say which host and port it means. Write them as HOST:PORT")
    return url.hostname, str(port)
