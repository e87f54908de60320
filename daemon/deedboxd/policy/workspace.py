"""Keeps a workspace's runs from seeing what surrounds it: the application, and the other workspaces.

The folders that lead to it are private, as home is. So whatever a profile shows or lets runs write stays so.
"""

import posixpath
from collections.abc import Iterable, Iterator

from deedboxd.policy.file_entries import FOUND_RANK, PRIVATE_FOLDERS, FileEntry
from deedboxd.policy.patterns import PathPattern, within

AROUND_ROOT = "what surrounds the root is private"

# These hold the system's own files and programs too.
_SHARED = {
    *("/etc", "/opt", "/dev", "/run", "/nix", "/var", "/var/lib", "/home", *PRIVATE_FOLDERS),
    *("/usr", "/usr/lib", "/usr/share", "/usr/local", "/usr/local/lib", "/usr/local/share"),
}


def entries_around(workspace: str, home: str, programs: Iterable[str]) -> Iterator[FileEntry]:
    """The folders of programs stay visible, each with the installation that its `bin` is part of."""
    top = _outermost(workspace)
    if not top or (home != "/" and within(workspace, home)):
        return
    yield FileEntry("hide", PathPattern(top), FOUND_RANK, AROUND_ROOT)
    for folder in map(posixpath.normpath, programs):
        places = [posixpath.dirname(folder), folder] if folder.endswith("/bin") else [folder]
        apart = [place for place in places if not within(workspace, place) and not within(home, place)]
        if apart and within(folder, top) and not within(folder, workspace) and not within(folder, home):
            yield FileEntry("show", PathPattern(apart[0]), FOUND_RANK, "the PATH leads there")


def _outermost(workspace: str) -> str | None:
    """The first folder on the way to the workspace that is not the system's."""
    folder = ""
    for name in workspace.split("/")[1:-1]:
        folder += "/" + name
        if folder not in _SHARED:
            return folder
    return None
