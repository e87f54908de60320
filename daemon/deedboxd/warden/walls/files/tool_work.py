"""What the file wall is told of tools' ordinary work, by the tripwire that knows of it.

The wall trusts it with the agents' rules exclusive: the policy that it gives has every entry and guard.
"""

from typing import Protocol

from deedboxd.policy.files import FilePolicy
from deedboxd.warden.walls.calls.lineage import Process
from deedboxd.warden.walls.files.change import Change


class ToolWork(Protocol):
    def files_for(self, process: Process) -> FilePolicy:
        """The file policy, less the agents' rules wherever the process does its ordinary work."""

    def note(self, change: Change) -> None:
        """Hears of each change once it is made."""
