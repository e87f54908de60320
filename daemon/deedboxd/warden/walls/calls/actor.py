"""What the gateway may know of, and do about, the process behind a network call."""

from collections.abc import Callable
from typing import Protocol

from deedboxd.policy.deeds import Kind
from deedboxd.policy.judgement import Judgement


class Actor(Protocol):
    """A process of a run, as it was at its call. Its methods may be called from any thread."""

    @property
    def run(self) -> str:
        """The run's id."""

    @property
    def argv(self) -> tuple[str, ...]:
        """The process's arguments."""

    def record(
        self,
        kind: Kind,
        target: str,
        judgement: Judgement,
        *,
        count: int = 1,
        sent: int = 0,
        received: int = 0,
    ) -> None:
        """Logs a deed. An `ask` must be settled first."""

    def settle(
        self, kind: Kind, target: str, judgement: Judgement, then: Callable[[Judgement], None]
    ) -> None:
        """Turns an `ask` into an allow or a deny, which may take a person minutes. Does not block."""
