"""h11, kept from the one input that takes it quadratic time: a long run of blanks in a bad line."""

import re
from typing import Literal

import h11

MAX_HEAD = 65536
MAX_BLANKS = 256
_AS_BLANKS = bytes.maketrans(b"\t\r\n", b"   ")
_BLANK_LINE = re.compile(rb"\n\r?\n")
_SIZE_LINE = re.compile(rb"\s*+(0+\b)?[^\n]*+\n")


class Connection(h11.Connection):
    def __init__(self, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        super().__init__(role, max_incomplete_event_size=MAX_HEAD)
        self._expects: Literal["size", "data", "trailers"] = "data"

    def next_event(self) -> h11.Event | type[h11.NEED_DATA] | type[h11.PAUSED]:
        if self._expects == "size" and (line := _SIZE_LINE.match(self.trailing_data[0])):
            _check(line[0])
            self._expects = "trailers" if line[1] else "data"
        if self._expects == "trailers" or self.their_state in (h11.IDLE, h11.SEND_RESPONSE):
            _check(_head(self.trailing_data[0]))
        event = super().next_event()
        if isinstance(event, h11.Request | h11.Response):
            self._expects = "size" if b"transfer-encoding" in dict(event.headers) else "data"
        elif isinstance(event, h11.Data | h11.EndOfMessage):
            self._expects = "size" if isinstance(event, h11.Data) and event.chunk_end else "data"
        return event


def _head(pending: bytes) -> bytes:
    end = _BLANK_LINE.search(pending)
    return pending[: end.start()] if end else b""


def _check(lines: bytes) -> None:
    # Folded lines are joined before they are read.
    if len(lines) > MAX_BLANKS and b" " * MAX_BLANKS in lines.translate(_AS_BLANKS):
        raise h11.RemoteProtocolError(f"{MAX_BLANKS} blanks in a row")
