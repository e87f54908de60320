"""What a program gets when it loads a settings file that an agent's Read rule covers.

The text is built afresh from the lines that are understood, so nothing else in the file can show.
"""

import os
import posixpath
import re

from deedboxd.policy import dotenv
from deedboxd.policy.deeds import Judgement
from deedboxd.policy.secret_values import is_secret

MASKED_NOTE = "it got a masked copy"

# A program breaks if these are masked, and they hide nothing unless the name says so.
_SWITCH = re.compile(r"\d{1,5}|true|false|development|production|test|localhost|127\.0\.0\.1", re.IGNORECASE)
_SECRET_NAME = re.compile(r"auth|pass|pwd|pin|token|secret|key|cert|cred|header|otp", re.IGNORECASE)
# Sections, and lines of `key = value`. Their values say where to fetch from, so most must stay.
_TOOL_SETTINGS = (".npmrc", ".yarnrc", ".yarnrc.yml", "pip.conf", ".gitconfig")
_SECTION = re.compile(r'\[[\w.-]+( "[^"@]*")?\]\s*')
_SETTING = re.compile(r"\s*([\w@:/.-]+?)(?:\s*=|:\s| )\s*(\S.*)")


def is_settings_file(path: str) -> bool:
    name = posixpath.basename(path)
    return dotenv.is_dotenv(path) or name.startswith(".env.") or name in _TOOL_SETTINGS


def masked_read(refusal: Judgement) -> Judgement:
    """The real content was denied, as a probe is, so the read is logged and is no miss."""
    return Judgement("deny", refusal.rule, refusal.source, note=MASKED_NOTE, probe=True)


def masked(path: str, content: bytes) -> bytes:
    if posixpath.basename(path) in _TOOL_SETTINGS:
        lines = list(filter(_is_harmless, os.fsdecode(content).splitlines()))
        return os.fsencode("".join(line + "\n" for line in lines))
    values = dotenv.values(content)
    names = dotenv.mask(content, every_value=True).names
    lines = [f"{name}={_stand_in(name, values[name])}\n" for name in names if name in values]
    return "".join(lines).encode()


def _stand_in(name: str, value: str) -> str:
    is_switch = _SWITCH.fullmatch(value) and not _SECRET_NAME.search(name)
    return value if is_switch else dotenv.stand_in(len(value))


def _is_harmless(line: str) -> bool:
    setting = _SETTING.fullmatch(line)
    if not setting:
        return _SECTION.fullmatch(line) is not None
    key, value = setting.groups()
    return not (_SECRET_NAME.search(key) or is_secret(key, value) or re.search("://[^/]*@", line))
