"""Words the `deedbox allow` command that makes a grant.

A run chooses the path or host in it, and a person pastes it into a shell. So each value is one quoted word
that cannot pass for an option, and the command means the same in every folder of the project.
"""

import os
import re
import shlex

from deedboxd.policy.deeds import Deed, Grant
from deedboxd.policy.patterns import from_profile
from deedboxd.policy.signing import is_signing

PATH_KEYS = ("files.show", "files.write", "files.devices", "network.sockets")
# The grants that have a word of their own.
WORDS = {"commands.signing": "signing", "network.logins": "gh"}
# The option that says what a word is, where its form does not.
OPTIONS = {
    "network.allow": "--host",
    "env.pass": "--variable",
    "network.allow_requests": "--request",
    "network.ask": "--ask",
    "rules.log_only": "--log-only",
}
# Without its option, a loopback address would mean a port of this machine.
_NEEDS_NO_OPTION = {
    "network.allow": re.compile(r"(?!127\.|0\.)[a-z0-9*][^/]*[.:][^/]*"),
    "env.pass": re.compile(r"[A-Z_][A-Z0-9_]*"),
}


def allow_command(grant: Grant, root: str, *, names_root: bool = False) -> str:
    """The whole command, for a grant in the project at `root`. It is printable, and on one line."""
    place = f"--root {shell_word(root)} " if names_root else ""
    return "deedbox allow " + place + _arguments(grant, root)


def grant_of(deed: Deed) -> Grant | None:
    """The grant that lifts a denial. A signer that was refused its key needs `signing`, and not the key."""
    return Grant("commands.signing", "") if is_signing(deed) else deed.grant


def _arguments(grant: Grant, root: str) -> str:
    value = str(grant.value)
    if grant.key in WORDS:
        return WORDS[grant.key]
    if grant.key in PATH_KEYS:
        option = "--write " if grant.key == "files.write" else ""
        return option + _path_word(value, root)
    if grant.key == "network.host_ports":
        return f"localhost:{value}"
    if grant.key in _NEEDS_NO_OPTION and _NEEDS_NO_OPTION[grant.key].fullmatch(value):
        return shell_word(value)
    separator = "=" if value.startswith("-") else " "
    return OPTIONS[grant.key] + separator + shell_word(value)


def shell_word(text: str) -> str:
    """The text as one word for bash or zsh. What a terminal cannot show is written as bytes, in $'...'."""
    if text.isprintable():
        return shlex.quote(text)
    return "$'" + "".join(map(_escaped, text)) + "'"


def _escaped(char: str) -> str:
    if char.isprintable() and char not in "\\'!":
        return char
    return "".join(f"\\x{byte:02x}" for byte in os.fsencode(char))


def _path_word(pattern: str, root: str) -> str:
    if pattern == "~":
        return pattern
    if pattern.startswith("~/"):
        return "~/" + shell_word(str(from_profile(pattern, root, "/"))[1:])
    return shell_word(str(from_profile(pattern, root, "/")))
