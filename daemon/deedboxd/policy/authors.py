"""Remembers who made each of a session's new files, and where a moved file came from. No I/O."""

import posixpath
from collections.abc import Iterator

from deedboxd.policy.patterns import within

MAX_REMEMBERED = 100_000


class Authors:
    """Past the limit, a tool's new files count as the user's."""

    def __init__(self) -> None:
        # For each file that a tool made, the run in which a tool last wrote it.
        self._tools: dict[str, str] = {}
        self._agents: set[str] = set()
        self._ended: dict[str, float] = {}
        self._moved_from: dict[str, str] = {}

    def written(self, path: str, run: str, *, by_tool: bool, is_new: bool) -> None:
        if not by_tool:
            self._tools.pop(path, None)
            if len(self._agents) < MAX_REMEMBERED:
                self._agents.add(path)
        elif path in self._tools or (is_new and len(self._tools) < MAX_REMEMBERED):
            self._tools[path] = run
            self._agents.discard(path)

    def moved(self, source: str, destination: str, *, replaces: bool) -> None:
        """A file stays what it was, unless it takes the place of one that is not a tool's."""
        if source in self._tools and (not replaces or destination in self._tools):
            self._tools[destination] = self._tools[source]
        else:
            self._tools.pop(destination, None)
        if source in self._agents:
            self._agents.add(destination)
        self._moved_from[destination] = next(self.origins(source), source)
        self._moved_from.pop(source, None)

    def removed(self, path: str) -> None:
        self._tools.pop(path, None)
        self._agents.discard(path)
        self._moved_from.pop(path, None)

    def run_ended(self, run: str, time: float) -> None:
        self._ended[run] = time

    def is_tools(self, path: str, modified: float) -> bool:
        """A file that changed after its run had ended was edited outside, by a person or an agent."""
        run = self._tools.get(path)
        return run is not None and modified <= self._ended.get(run, modified)

    def is_agents(self, path: str) -> bool:
        return path in self._agents

    def moved_below(self, folder: str) -> list[str]:
        return [path for path in list(self._moved_from) if path != folder and within(path, folder)]

    def origins(self, path: str) -> Iterator[str]:
        """Where the path was before it, or a folder above it, was moved."""
        moved = path
        while self._moved_from and moved != "/":
            origin = self._moved_from.get(moved)
            if origin:
                yield origin + path[len(moved) :]
            moved = posixpath.dirname(moved)
