"""The ways in which an attempt at a change stops short. `FileWall` catches each, with the lock released.

| Raised | Meaning | What follows |
|---|---|---|
| `Again` | It needs the lock exclusively, or must wait | A new attempt, which looks at everything afresh |
| `FinishOutsideLock` | The rest may block | That work, which answers the call |
| `Denied` | The policy says no, or asks | The call fails, or waits for a person |
| `OSError` | The kernel would have failed the call | The call fails with that errno |
| `Refusal` | A guard cannot tell | The call fails, and the cause is logged |
"""

from collections.abc import Callable

from deedboxd.policy.deeds import Kind
from deedboxd.policy.judgement import Judgement


class Again(Exception):
    """The attempt must be made afresh: with the exclusive lock, on its own thread, or after `first`."""

    def __init__(
        self, exclusive: bool = False, on_own_thread: bool = False, first: Callable[[], None] | None = None
    ) -> None:
        self.exclusive, self.on_own_thread, self.first = exclusive, on_own_thread, first


class FinishOutsideLock(Exception):
    """What remains may wait for git or another process. It is done without the lock, and answers."""

    def __init__(self, work: Callable[[], object]) -> None:
        self.work = work


class Denied(Exception):
    """The policy refuses the change, or wants a person asked. `to` is a rename's new name."""

    def __init__(self, kind: Kind, path: str, judgement: Judgement, to: str | None = None) -> None:
        self.kind, self.path, self.judgement, self.to = kind, path, judgement, to
