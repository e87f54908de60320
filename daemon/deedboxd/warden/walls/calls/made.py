"""Remembers the files that a session made, which its scripts may clean up freely."""

import posixpath

from deedboxd.host.disk import upwards

MAX_REMEMBERED = 100_000


class Made:
    """A folder stands for all that is in it. Past the limit, new files count as the user's."""

    def __init__(self) -> None:
        self._paths: set[str] = set()
        # The user's files that were moved into a folder of the session's.
        self._adopted: set[str] = set()
        self._above_adopted: set[str] = set()

    def add(self, path: str) -> None:
        if len(self._paths) < MAX_REMEMBERED and not self._in_made(path):
            self._paths.add(path)

    def moved(self, source: str, destination: str, replaces: bool) -> None:
        if not self.has(source) or (replaces and not self.has(destination)):
            self._paths.discard(destination)
            if self._in_made(destination):
                self._adopted.add(destination)
                self._above_adopted.update(upwards(posixpath.dirname(destination)))
        else:
            self.add(destination)
        self._paths.discard(source)

    def removed(self, path: str) -> None:
        self._paths.discard(path)

    def has(self, path: str) -> bool:
        if not self._in_made(path) or path in self._above_adopted:
            return False
        return not self._adopted or self._adopted.isdisjoint(upwards(path))

    def _in_made(self, path: str) -> bool:
        while path not in self._paths:
            path = path.rpartition("/")[0]
            if not path:
                return False
        return True
