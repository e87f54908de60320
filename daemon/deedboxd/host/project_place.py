"""Notices that a project's folder, or one above it, was renamed, replaced or removed.

A profile and the agents' rules are applied by path. Once the project is elsewhere they would cover nothing,
so whatever was set up for the old path must end.
"""

import os
from contextlib import suppress

from deedboxd.policy.context import Project


class ProjectPlace:
    def __init__(self, project: Project) -> None:
        self._root = os.fsencode(project.root)
        self._found: os.stat_result | None = None
        with suppress(OSError):
            self._found = os.lstat(self._root)
        self.complaint = f"{project.root} was moved or removed, so its profile and rules no longer cover it"

    def has_moved(self) -> bool:
        """Also true if that cannot be told. It costs one stat."""
        try:
            now, then = os.lstat(self._root), self._found
        except OSError:
            return True
        return then is None or now.st_ino != then.st_ino or now.st_dev != then.st_dev
