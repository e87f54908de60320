"""Finds the paths that a command, a script or an error message names."""

import posixpath
import re

_PATH = re.compile(
    r"""(?<![\w/.:-])(?:~|\$HOME"?|\$\{HOME\}"?|\.\.)?/[^\s'"`;|&<>(),:\[\]\x1b\u2018\u2019]+"""
)
_RELATIVE_PATH = re.compile(r"(?<![\w/.~$-])[\w.][\w./@+-]*+")
_HOME = re.compile(r'^(~|\$\{?HOME\}?"?)')
_MAX_PATHS = 2000


def paths_in(text: str, cwd: str, home: str) -> list[str]:
    """Absolute paths, with their symlinks still in them. The text may also be one path, with spaces."""
    whole = [text] if text.startswith(("/", "../")) and "\n" not in text else []
    words = (*whole, *_PATH.findall(text)[:_MAX_PATHS])
    return [posixpath.normpath(posixpath.join(cwd, _HOME.sub(lambda _: home, word))) for word in words]


def relative_paths_in(text: str, cwd: str) -> list[str]:
    """The words that could name something from `cwd`, made absolute."""
    words = list(dict.fromkeys(_RELATIVE_PATH.findall(text)))[:_MAX_PATHS]
    return [posixpath.normpath(posixpath.join(cwd, word)) for word in words]
