"""Notices that a project's folder, or one above it, was renamed, replaced or removed.

A profile and the agents' rules are applied by path. Once the project is elsewhere they would cover nothing,
so whatever was set up for the old path must end.
"""

import os

from deedboxd.policy.context import Project


class ProjectPlace:
    def __init__(self, project: Project) -> None:
        self._root = os.fsencode(project.root)
        self._identity = self._identify()
        self.complaint = f"{project.root} was moved or removed, so its profile and rules no longer cover it"

    def has_moved(self) -> bool:
        """Also true if that cannot be told. It costs one stat."""
        return self._identity is None or self._identify() != self._identity

    def _identify(self) -> tuple[int, int] | None:
        try:
            found = os.lstat(self._root)
        except OSError:
            return None
        return found.st_dev, found.st_ino
