"""Reads .gitignore files, and says which paths they ignore."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from deedboxd.policy.globs import translate


class _Line(NamedTuple):
    regex: re.Pattern[str]
    ignores: bool
    only_folders: bool


class Ignores:
    """Paths start at the project's root, and have no leading slash."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        """`texts` has each file's text under its folder, which is "" or ends with a slash."""
        self._lines = {folder: list(_parse(text)) for folder, text in texts.items()}

    def covers(self, path: str, is_folder: bool) -> bool:
        """As in git, nothing can be taken back out of an ignored folder."""
        folders = [""]
        *parents, name = path.split("/")
        for parent in parents:
            if self._names(folders, folders[-1] + parent, True):
                return True
            folders.append(f"{folders[-1]}{parent}/")
        return self._names(folders, folders[-1] + name, is_folder)

    def _names(self, folders: list[str], path: str, is_folder: bool) -> bool:
        """The last line that fits decides, and a deeper file comes later."""
        for folder in reversed(folders):
            for line in reversed(self._lines.get(folder, ())):
                if (is_folder or not line.only_folders) and line.regex.fullmatch(path[len(folder) :]):
                    return line.ignores
        return False


def _parse(text: str) -> Iterator[_Line]:
    for raw in text.removeprefix("\ufeff").split("\n"):
        line = raw.removesuffix("\r")
        trimmed = line.rstrip(" ")
        line = trimmed + " " if trimmed.endswith("\\") and trimmed != line else trimmed
        pattern = line.removeprefix("!")
        glob = pattern.removesuffix("/")
        if line.startswith("#") or not glob:
            continue
        glob = glob.removeprefix("/") if "/" in glob else "**/" + glob
        if "" in glob.split("/"):
            continue
        glob = re.sub(r"(?<![^/])\*{3,}(?![^/])", "**", glob)
        try:
            regex = re.compile(translate(glob + "/*" if glob.split("/")[-1] == "**" else glob), re.DOTALL)
        except ValueError:
            continue  # git matches nothing with such a line
        yield _Line(regex, ignores=pattern == line, only_folders=pattern.endswith("/"))
