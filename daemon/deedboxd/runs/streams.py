"""A run's stdin, stdout and stderr: pipes, or a pty of the session's own.

A run never gets a descriptor of its caller's, so it cannot reach the caller's terminal or files through one.
"""

import fcntl
import os
import select
import struct
import termios
import threading
from contextlib import suppress

from deedbox.api.v1 import runs_pb2

TIOCSPTLCK, TIOCGPTPEER = 0x40045431, 0x5441
CHUNK_BYTES = 1 << 16


class Streams:
    def __init__(self, start: runs_pb2.Start, scratch: str) -> None:
        # The run's ends, in the order that Launch takes them.
        self.theirs: list[int] = []
        # Our ends of its output, each with the stream number that it is sent as.
        self.outputs: dict[int, int] = {}
        self.stdin: int | None = None
        self.terminal: int | None = None
        self._is_typed_to = start.terminal.stdin
        try:
            self._open(start, scratch)
        except OSError:
            self.close_theirs()
            self.close(linger=False)
            raise

    def _open(self, start: runs_pb2.Start, scratch: str) -> None:
        wish = start.terminal
        on_terminal = (wish.stdin, wish.stdout, wish.stderr)
        if any(on_terminal):
            self.terminal = os.open(scratch + "/dev/pts/ptmx", os.O_RDWR | os.O_NOCTTY | os.O_NONBLOCK)
            self.outputs[self.terminal] = 1 if wish.stdout else 2
            fcntl.ioctl(self.terminal, TIOCSPTLCK, struct.pack("i", 0))
            self.resize(wish.size)
        for number, is_terminal in enumerate(on_terminal):
            if is_terminal and self.terminal is not None:
                self.theirs.append(_peer(self.terminal))
                self.stdin = os.dup(self.terminal) if number == 0 else self.stdin
            elif number == 2 and start.merge_output:
                self.theirs.append(os.dup(self.theirs[1]))
            else:
                reading, writing = os.pipe()
                self.theirs.append(writing if number else reading)
                os.set_blocking(reading if number else writing, False)
                if number:
                    self.outputs[reading] = number
                else:
                    self.stdin = writing
        if self.terminal is not None:
            self.theirs.append(_peer(self.terminal))

    def resize(self, size: runs_pb2.TerminalSize) -> None:
        if self.terminal is not None:
            termios.tcsetwinsize(self.terminal, (min(size.rows, 0xFFFF), min(size.columns, 0xFFFF)))

    def is_unled_terminal(self) -> bool:
        """Whether stdin is a terminal that makes no signal of Ctrl-C, as once the command has returned."""
        with suppress(OSError):
            return self._is_typed_to and self.terminal is not None and not os.tcgetpgrp(self.terminal)
        return False

    def read(self, descriptor: int) -> bytes | None:
        """What is there now, which may be nothing. None at the end."""
        try:
            return os.read(descriptor, CHUNK_BYTES) or None
        except BlockingIOError:
            return b""
        except OSError:  # a pty ends with EIO
            return None

    def capacity(self, descriptor: int) -> int:
        """The most that an output can hold unread."""
        return 1 << 17 if descriptor == self.terminal else fcntl.fcntl(descriptor, fcntl.F_GETPIPE_SZ)

    def close_stdin(self) -> None:
        if self.stdin is not None:
            os.close(self.stdin)
            self.stdin = None

    def close_output(self, descriptor: int) -> None:
        del self.outputs[descriptor]
        if descriptor != self.terminal:  # closing that would hang up the run
            os.close(descriptor)

    def close_theirs(self) -> None:
        while self.theirs:
            os.close(self.theirs.pop())

    def close(self, linger: bool) -> None:
        """With `linger`, background jobs can go on printing, to nobody."""
        self.close_stdin()
        ours = {*self.outputs, *([] if self.terminal is None else [self.terminal])}
        if linger and ours:
            threading.Thread(target=self._discard, args=[ours], daemon=True).start()
        else:
            for descriptor in ours:
                os.close(descriptor)

    def _discard(self, descriptors: set[int]) -> None:
        poll = select.poll()
        for descriptor in descriptors:
            poll.register(descriptor, select.POLLIN)
        while descriptors:
            for descriptor, _ in poll.poll():
                if self.read(descriptor) is None:
                    poll.unregister(descriptor)
                    descriptors.remove(descriptor)
                    with suppress(OSError):
                        os.close(descriptor)


def _peer(terminal: int) -> int:
    return fcntl.ioctl(terminal, TIOCGPTPEER, os.O_RDWR | os.O_NOCTTY | os.O_CLOEXEC)
