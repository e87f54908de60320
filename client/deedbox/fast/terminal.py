"""The caller's terminal: which streams are on it, raw mode, and when it may be read."""

import os
import termios

from deedbox.fast import more_fields
from deedbox.fast.small_grpc import field

_INPUT_FLAGS, _OUTPUT_FLAGS, _LOCAL_FLAGS, _CHARACTERS = 0, 1, 3, 6


class Terminal:
    """Keys go to the run's pty only when both stdin and stdout are the terminal.

    In a pipeline another program, such as less, may want the terminal. It is then left in its mode,
    and read only while it is in line mode, which such programs leave.
    """

    def __init__(self, is_tty: list[bool]) -> None:
        self.is_tty = is_tty
        self.interactive = is_tty[0] and is_tty[1]
        self._saved: list[int | list[bytes | int]] | None = None

    def message(self) -> bytes:
        """An encoded Terminal message."""
        return (
            field(more_fields.Terminal.SIZE, self.size())
            + field(more_fields.Terminal.STDIN, self.interactive)
            + field(more_fields.Terminal.STDOUT, self.is_tty[1])
            + field(more_fields.Terminal.STDERR, self.is_tty[2])
        )

    def size(self) -> bytes:
        """An encoded TerminalSize message."""
        try:
            columns, rows = os.get_terminal_size(1 if self.is_tty[1] else 2)
        except OSError:
            return b""
        return field(more_fields.TerminalSize.ROWS, rows) + field(more_fields.TerminalSize.COLUMNS, columns)

    @property
    def is_raw(self) -> bool:
        return self._saved is not None

    def claim(self) -> bool:
        """Whether stdin may be read now. An interactive run puts the terminal in raw mode here."""
        if not self.is_tty[0]:
            return True
        if not _in_foreground():
            return False
        try:
            if not self.interactive:
                return bool(termios.tcgetattr(0)[_LOCAL_FLAGS] & termios.ICANON)
            if self._saved is None:
                self._make_raw()
        except termios.error:
            pass  # it has hung up, which a read will report
        return True

    def restore(self) -> None:
        saved, self._saved = self._saved, None
        if saved is not None and _in_foreground():
            try:  # noqa: SIM105 (contextlib is slow to import)
                termios.tcsetattr(0, termios.TCSANOW, saved)
            except termios.error:
                pass

    def _make_raw(self) -> None:
        self._saved = termios.tcgetattr(0)
        mode = termios.tcgetattr(0)
        mode[_INPUT_FLAGS] &= ~(
            termios.BRKINT | termios.ICRNL | termios.IGNCR | termios.INLCR | termios.ISTRIP | termios.IXON
        )
        mode[_OUTPUT_FLAGS] &= ~termios.OPOST
        mode[_LOCAL_FLAGS] &= ~(
            termios.ECHO | termios.ECHONL | termios.ICANON | termios.IEXTEN | termios.ISIG
        )
        mode[_CHARACTERS][termios.VMIN], mode[_CHARACTERS][termios.VTIME] = 1, 0
        termios.tcsetattr(0, termios.TCSANOW, mode)


def _in_foreground() -> bool:
    """A background process that reads its terminal, or sets its mode, is stopped."""
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return True  # job control applies only to the controlling terminal
