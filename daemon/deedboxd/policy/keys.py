"""Every key of a profile, and what its values may be. A check raises ValueError with the reason."""

import ipaddress
import math
import re
from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from deedboxd.policy.commands import parse_command
from deedboxd.policy.endpoints import parse_endpoint, parse_host
from deedboxd.policy.patterns import INVISIBLE, from_profile
from deedboxd.policy.requests import parse_request_rule
from deedboxd.policy.signing import signing_key

Scalar = str | int | float
REGISTRY_TOOLS = ("pip", "npm", "cargo", "go", "maven")
WHOLE_AGENTS = ("claude", "codex", "gemini", "copilot")
MAX_TEXT = 4096
_MAX_WILDCARDS = 8

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d) ?"
_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?", re.I)


class Key(Struct, frozen=True):
    """Lists add up, a table's later names replace earlier ones, and a later value replaces an earlier one."""

    shape: Literal["list", "table", "value"]
    check: Callable[[object], Scalar]
    # Whether an item of this list can only take something away.
    narrows: bool = False
    # For a value: the one choice that widens nothing, or whether less is stricter.
    strictest: str | None = None
    is_limit: bool = False


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("it must be text in quotes")
    if "\0" in value:
        raise ValueError("it holds a NUL character")
    if len(value) > MAX_TEXT:
        raise ValueError(f"it is longer than the limit of {MAX_TEXT} characters")
    return value


def filled(value: object) -> str:
    if not (text := _text(value)).strip():
        raise ValueError("it is empty")
    return text


def _visible(value: object) -> str:
    """Text that was copied from a web page can look right, and match nothing."""
    if found := re.search(rf"(?<!\\){INVISIBLE}", text := filled(value)):
        raise ValueError(
            f"it holds the invisible character U+{ord(found[0]):04X}: type it again, or escape it with `\\`"
        )
    return text


def _pattern(value: object) -> str:
    text = _visible(value)
    if text.startswith("!"):
        raise ValueError("`!` is not supported: make an exception with a longer path in `show` or `write`")
    if text != text.strip() and not text.endswith("\\ "):
        raise ValueError("it starts or ends with a space")
    if re.match(r"~[\w.-]+/|\$\{?[A-Z_]+\}?(/|$)", text):
        raise ValueError("variables and other users' homes are not expanded: use `~/` or a full path")
    if re.search(r"\{[^{},]*,[^{}]*\}", text):
        raise ValueError("braces are not expanded: write an entry for each choice")
    if re.fullmatch(r"(Read|Edit|Write)\(.*\)", text):
        raise ValueError("that is an agent's rule: write only what stands in its brackets")
    if re.search(r"(?<!\\), ?[*.~/]", text):
        raise ValueError("give each path its own quotes, or write `\\,` for a comma in a name")
    if re.search(r"\\(?!x[89a-f][0-9a-f])\w", text.replace("\\\\", "")):
        raise ValueError("folders are parted by `/`, and not by a backslash")
    if (len(text) - len(text.rstrip("\\"))) % 2:
        raise ValueError("it ends with a lone backslash")
    if len(re.findall(r"\*+", text)) > _MAX_WILDCARDS:
        raise ValueError(f"it has more than the limit of {_MAX_WILDCARDS} wildcards")
    pattern = from_profile(text, "/", "/")
    if ".." in pattern.glob.split("/"):
        raise ValueError("`..` cannot follow a wildcard")
    try:
        pattern.covers(pattern.base.rstrip("/") + "/x")
    except ValueError as error:
        raise ValueError(f"it is not a valid gitignore pattern: {error}") from None
    return text


def _device(value: object) -> str:
    if not from_profile(text := _pattern(value), "/", "/").base.startswith("/dev") or text[0] != "/":
        raise ValueError("a device is a path under /dev")
    return text


def _choice(*choices: str) -> Callable[[object], str]:
    def check(value: object) -> str:
        if value not in choices:
            raise ValueError("choose from " + ", ".join(f'"{choice}"' for choice in choices))
        return str(value)

    return check


def _port(value: object) -> str:
    if not re.fullmatch(r"[0-9]{1,5}", str(value)) or not 0 < int(str(value)) < 65536:
        raise ValueError("a port is a number from 1 to 65535")
    return str(int(str(value)))


def _address(value: object) -> str:
    return str(ipaddress.ip_address(filled(value)))


def _proxy(value: object) -> str:
    if not re.fullmatch(r"http://[^/\s]+/?", text := filled(value)):
        raise ValueError('a proxy looks like "http://proxy.example.org:3128"')
    return text


def _endpoint(value: object) -> str:
    parse_endpoint(text := filled(value))
    return text


def _request(value: object) -> str:
    parse_request_rule(text := filled(value))
    return text


def _command(value: object) -> str:
    parse_command(text := _visible(value))
    # Each of these would be taken literally, and so would stop nothing.
    bare = re.sub(r"""\\.|'[^']*'|"[^"]*["]""", "_", text).strip()
    if re.fullmatch(r"\w+\(.*\)", bare):
        raise ValueError('that is an agent\'s rule: write only the command, such as "git push"')
    if bare.endswith(":*") and not bare.startswith("re:"):
        raise ValueError("drop the `:*`, since any arguments may follow; for a real colon, quote that word")
    if ";" in bare and not bare.startswith("re:"):
        raise ValueError("an entry names one program, so give each side of a pipe or list its own")
    if re.match(r"\w+=", bare):
        raise ValueError("start with the program: its variables are not looked at")
    return text


def _hosts(value: object) -> str:
    """A credential's hosts, parted by spaces."""
    if not isinstance(value, list) or not value:
        raise ValueError('it must be a list of hosts, such as ["example.org"]')
    return " ".join(map(_endpoint, value))


def host_name(value: object) -> str:
    if not isinstance(parse_host(text := filled(value)), str):
        raise ValueError("it must be a host's name, with no wildcard or port")
    return text


def variable(value: object) -> str:
    if re.search(r"[=\s]", text := filled(value)):
        raise ValueError("a variable's name holds no `=` and no space")
    return text


def _setting(value: object) -> str:
    return str(value).lower() if isinstance(value, int) else _text(value)


def _positive(value: object, example: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 2**62:
        raise ValueError(f"it must be above zero, and look like {example}")
    return value


def _duration(value: object) -> float:
    if isinstance(value, str) and re.fullmatch(f"(?:{_DURATION_PART})+", value):
        value = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_DURATION_PART, value))
    elif isinstance(value, str) and value.isdecimal():
        value = float(value)
    return _positive(value, '"90s", "30m" or "1h30m"')


def _size(value: object) -> int:
    if isinstance(value, str) and (match := _SIZE.fullmatch(value)):
        value = float(match[1]) * 1024 ** " kmgt".index((match[2] or " ").lower())
    return math.ceil(_positive(value, '"512M" or "4G"'))


def _room(value: object) -> int:
    if (size := _size(value)) < 1 << 20 and str(value).isdecimal():
        raise ValueError(f'a number with no unit is bytes: did you mean "{value}M"?')
    return size


def _count(value: object) -> int:
    return int(_positive(value if isinstance(value, int) else None, "1024, without quotes"))


KEYS = {
    "mode": Key("value", _choice("enforce", "audit"), strictest="enforce"),
    "agents": Key("list", _choice(*WHOLE_AGENTS)),
    "files.write": Key("list", _pattern),
    "files.read_only": Key("list", _pattern, narrows=True),
    "files.hide": Key("list", _pattern, narrows=True),
    "files.show": Key("list", _pattern),
    "files.devices": Key("list", _device),
    "files.caches": Key("list", _pattern),
    "files.warm_caches": Key("list", _pattern),
    "files.watch": Key("value", _choice("all", "writes"), strictest="all"),
    "files.unlisted": Key("value", _choice("deny", "ask"), strictest="deny"),
    "network.allow": Key("list", _endpoint),
    "network.deny": Key("list", _endpoint, narrows=True),
    "network.ask": Key("list", _endpoint, narrows=True),
    "network.unlisted": Key("value", _choice("deny", "ask"), strictest="deny"),
    "network.hosts": Key("table", _address),
    "network.host_ports": Key("list", _port),
    "network.publish": Key("list", _port),
    "network.servers": Key("value", _choice("shared", "private"), strictest="private"),
    "network.sockets": Key("list", _pattern),
    "network.proxy": Key("value", _proxy),
    "network.registries": Key("list", _choice(*REGISTRY_TOOLS)),
    "network.allow_requests": Key("list", _request),
    "network.deny_requests": Key("list", _request, narrows=True),
    "network.credentials": Key("table", _hosts),
    "network.logins": Key("list", _choice("gh")),
    "env.pass": Key("list", variable),
    "env.set": Key("table", _setting),
    "commands.deny": Key("list", _command, narrows=True),
    "commands.ask": Key("list", _command, narrows=True),
    "commands.signing": Key("list", signing_key),
    "rules.log_only": Key("list", filled),
    "limits.timeout": Key("value", _duration, is_limit=True),
    "limits.memory": Key("value", _room, is_limit=True),
    "limits.processes": Key("value", _count, is_limit=True),
    "limits.cpu": Key("value", _duration, is_limit=True),
    "limits.tmp": Key("value", _room, is_limit=True),
    "limits.output": Key("value", _size, is_limit=True),
    "approvals.notify": Key("value", filled),
    "approvals.timeout": Key("value", _duration, is_limit=True),
}
