"""Says which of a project's files may hold secrets, and masks the logins in its tools' settings.

There are two kinds. In a .env file or direnv's .envrc, any variable may be a secret. In a tool's settings
only a login is, and the rest must stay as it is for the tool to work. In both, the length stays.
"""

import base64
import os
import posixpath
import re
from collections.abc import Collection

from deedboxd.policy import dotenv
from deedboxd.policy.dotenv import Masked, stand_in
from deedboxd.policy.secret_values import TOKEN_SHAPES

SETTINGS_NAMES = (
    *(".npmrc", ".yarnrc", ".yarnrc.yml", "bunfig.toml"),
    *(".pypirc", "pip.conf", "pip.ini", "uv.toml", ".netrc", ".git-credentials"),
)
# Every name of either kind fits one of these, and so do some others.
GLOBS = (
    *(".env*", "*.env", "*.env.*", "*.env~", "env.local*", ".dev.vars*", ".flaskenv*", "*#", ".envs/*/*"),
    *SETTINGS_NAMES,
)

# In each pattern, the last group that took part is the secret.
_QUOTED = r""" "([^"\n]*+)" | '([^'\n]*+)' """
_KEY = r"""(?<![\w-]) (?:_authToken|_auth|_password|npmAuthToken|npmAuthIdent|password|token) ["']?"""
_UNQUOTED = r"(\S++ (?>(?:[ \t]++[^\s#;]\S*+)*))"
_SETTING = re.compile(
    rf"{_KEY} (?: [ \t]*+[=:][ \t]*+ (?:{_QUOTED} | {_UNQUOTED}) | [ \t]++ (?:{_QUOTED}) )", re.VERBOSE
)
_IN_NETRC = re.compile(rf"(?<!\S) password \s++ (?:{_QUOTED} | (\S++))", re.VERBOSE)
_IN_URL = re.compile(r"""https?://(?:[^/\s:@"']*+:([^/\s"']+)|([\w-]{20,}+))@""")
_TOKEN = re.compile(TOKEN_SHAPES)
_VARIABLE = re.compile(r"\$\{|\A\$[A-Z_][A-Z0-9_]*\Z")
_SHORTEST_TOKEN = 12


def may_hold_secrets(path: str) -> bool:
    """Whether the path, by its name, is a file of either kind. Every read asks this."""
    if path.endswith(SETTINGS_NAMES):
        return is_tool_settings(path)
    name = path.rpartition("/")[2]
    return ("env" in name or ".vars" in name or "/.envs/" in path) and dotenv.is_dotenv(
        path.replace("/.envrc", "/.env")
    )


def is_tool_settings(path: str) -> bool:
    return posixpath.basename(path) in SETTINGS_NAMES and not dotenv.DEPENDENCIES.search(path)


def mask(name: str, content: bytes, passed: Collection[str], credentials: Collection[str]) -> Masked:
    """A file of this name, with stand-ins. The last two are as for `dotenv.mask`."""
    if name not in SETTINGS_NAMES:
        return dotenv.mask(content, passed, credentials)
    text = content.decode("latin-1")
    for pattern in (_TOKEN, dotenv.PRIVATE_KEY, _IN_URL, _IN_NETRC if name == ".netrc" else _SETTING):
        text = pattern.sub(_with_stand_in, text)
    return Masked(text.encode("latin-1"), ())


def _with_stand_in(found: re.Match[str]) -> str:
    """Spares a variable's name, and prose such as `# token: see the wiki`."""
    group = found.lastindex or 0
    secret, start = found[group], found.start(group) - found.start()
    line = found.string[max(0, found.start() - 200) : found.start()].rpartition("\n")[2]
    is_prose = line.lstrip().startswith(("#", ";")) and (" " in secret or len(secret) < _SHORTEST_TOKEN)
    if is_prose or _VARIABLE.search(secret):
        return found[0]
    shown = stand_in(len(secret))
    if re.match(r"_password|_auth\b", found[0]):  # these are decoded, the second as user:password
        shown = os.fsdecode(base64.b64encode(b"x:" + shown.encode()))[: len(secret)]
    return found[0][:start] + shown + found[0][start + len(secret) :]
