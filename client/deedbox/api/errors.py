"""The errors that the client raises."""


class DeedboxError(Exception):
    """Deedbox refused or failed. The message names the cause."""


class DaemonGone(DeedboxError):
    """The daemon stopped, died or hung during a call."""

    def __init__(self, message: str = "the daemon stopped before it had answered") -> None:
        super().__init__(message)
