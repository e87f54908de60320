"""Reads which host a client asks for: the TLS server name, or the Host of each HTTP request.

Servers that share an address tell their sites apart by these, so they must agree with the allowed name.

Trusts: h11, and nothing in the stream.
Guarantees: a TLS hello, or the headers of an HTTP/1 request, pass only once every host in them was accepted,
and what is held meanwhile is bounded. It cannot see inside TLS or cleartext HTTP/2, and other protocols
pass unread.
"""

import re
from collections.abc import Callable
from typing import Literal

import h11

MAX_HELLO_RECORDS = 256
MAX_HEAD = 65536
MAX_BLANKS = 256
_AS_BLANKS = bytes.maketrans(b"\t\r\n", b"   ")
_BLANK_LINE = re.compile(rb"\n\r?\n")
_SIZE_LINE = re.compile(rb"\s*+(0+\b)?[^\n]*+\n")
TLS_HANDSHAKE, _SERVER_NAME = b"\x16", b"\0\0"
_REQUEST_LINE = re.compile(rb"\sHTTP/\d+\.\d+\s*\Z", re.IGNORECASE)
# What could still become a request line: a word, or nothing yet.
_TEXT = re.compile(rb"\s*(?:[A-Za-z][A-Za-z_-]{0,63}(?:\s|\Z)|\Z)")
_TARGET = re.compile(rb"\S++\s++(?:/|\w++://)")


class Malformed(Exception):
    """The client began TLS or HTTP, but the host that it asks for cannot be told."""


class Forbidden(Exception):
    """The client asked for another host."""


class HostCheck:
    """Reads a client's bytes, and gives back those that may be passed on."""

    def __init__(self, check: Callable[[str], bool], *, allow_h2c: bool) -> None:
        # Once true, the rest of the stream is opaque.
        self.done = False
        self._check, self._allow_h2c = check, allow_h2c
        # Each step takes bytes, and returns those to pass on and those that are left for the next step.
        self._step = self._sniff
        self._held = self._line = b""
        self._http: h11.Connection
        self._upgrading = False

    def feed(self, data: bytes) -> bytes:
        passed = []
        while data and not self.done:
            out, data = self._step(data)
            passed.append(out)
        return b"".join([*passed, data])

    def _sniff(self, data: bytes) -> tuple[bytes, bytes]:
        """An unfinished first line names no host yet, and other protocols may wait for its answer."""
        if not self._line and data.startswith(TLS_HANDSHAKE):
            self._step = self._hello
            return b"", data
        blank = 0 if self._line else len(data) - len(data.lstrip())
        if blank:
            return data[:blank], data[blank:]
        part, newline, rest = data.partition(b"\n")
        self._line += part
        if not _TEXT.match(self._line):
            self.done = True
        elif len(self._line) > MAX_HEAD:
            if _TARGET.match(self._line):
                raise Malformed("its request line is too long")
            self.done = True
        elif newline:
            line, self._line = self._line, b""
            is_h2c = self._allow_h2c and line == b"PRI * HTTP/2.0\r"
            self.done = is_h2c or not _REQUEST_LINE.search(line[-64:])
            if not self.done:
                self._begin_request()
                self._http.receive_data(line)
                return part, newline + rest
        return data, b""

    def _hello(self, data: bytes) -> tuple[bytes, bytes]:
        self._held += data
        names = server_names(self._held)
        if names is None:
            return b"", b""
        self._require(names)
        self.done = True
        return self._held, b""

    def _begin_request(self) -> None:
        self._http = HttpParser(h11.SERVER)
        self._step = self._request

    def _request(self, data: bytes) -> tuple[bytes, bytes]:
        self._http.receive_data(data)
        self._held += data
        try:
            while (event := self._http.next_event()) is not h11.NEED_DATA:
                if isinstance(event, h11.Request):
                    self._require(hosts_of(event))
                    self._upgrading = event.method == b"CONNECT" or b"upgrade" in dict(event.headers)
                elif isinstance(event, h11.EndOfMessage):
                    rest = self._http.trailing_data[0]
                    out, self._held = self._held[: len(self._held) - len(rest)], b""
                    self._begin_request()
                    if self._upgrading:
                        self._step = self._sniff
                    return out, rest
        except h11.ProtocolError as error:
            raise Malformed("its HTTP request is malformed") from error
        if self._http.their_state is h11.IDLE:
            return b"", b""
        out, self._held = self._held, b""
        return out, b""

    def _require(self, names: list[str]) -> None:
        if not all(map(self._check, names)):
            raise Forbidden


def hosts_of(request: h11.Request) -> list[str]:
    """Every host that a request names."""
    headers = dict(request.headers)
    if b"content-length" in headers and b"transfer-encoding" in headers:
        raise Malformed("its HTTP request has two lengths")
    hosts = [headers[b"host"]] if b"host" in headers else []
    if not request.target.startswith((b"/", b"*")):
        hosts.append(request.target.split(b"://", 1)[-1].partition(b"/")[0])
    return [host.decode("latin-1") for host in hosts]


def server_names(data: bytes) -> list[str] | None:
    """The names in a TLS ClientHello, which may span records. None until it is whole."""
    if len(data) > MAX_HEAD * 2:
        raise Malformed("its TLS hello is too long")
    message, at, records = bytearray(), 0, 0
    # A record has a 5-byte header that ends in its length. The message has a 4-byte one.
    while len(message) < 4 or len(message) < 4 + int.from_bytes(message[1:4]):
        records += 1
        if records > MAX_HELLO_RECORDS:
            raise Malformed(f"its TLS hello is in more than {MAX_HELLO_RECORDS} pieces")
        if data[at : at + 1] not in (b"", TLS_HANDSHAKE) or (message and message[0] != 1):
            raise Malformed("its TLS hello is malformed")
        end = at + 5 + int.from_bytes(data[at + 3 : at + 5])
        if end > len(data):
            return None
        message += data[at + 5 : end]
        at = end
    return _names_in_hello(bytes(message))


def _names_in_hello(message: bytes) -> list[str]:
    """Reads the server_name extension (RFC 6066) of a whole ClientHello (RFC 8446, section 4.1.2)."""
    hello, _ = _take(message[1:], 3)
    rest = hello[34:]  # past the version and the random bytes
    for width in (1, 2, 1):  # the session, the ciphers and the compression methods
        _, rest = _take(rest, width)
    extensions = _take(rest, 2)[0] if rest else b""
    names = []
    while extensions:
        kind = extensions[:2]
        body, extensions = _take(extensions[2:], 2)
        entries = _take(body, 2)[0] if kind == _SERVER_NAME else b""
        while entries:
            name, entries = _take(entries[1:], 2)
            names.append(name.decode("latin-1"))
    return names


def _take(data: bytes, width: int) -> tuple[bytes, bytes]:
    """A field that follows its length, and what comes after it."""
    end = width + int.from_bytes(data[:width])
    if end > len(data):
        raise Malformed("its TLS hello is malformed")
    return data[width:end], data[end:]


class HttpParser(h11.Connection):
    """h11, kept from the one input that takes it quadratic time: a long run of blanks in a bad line."""

    def __init__(self, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        super().__init__(role, max_incomplete_event_size=MAX_HEAD)
        # Where a chunked body stands, which h11 does not tell.
        self._expects: Literal["size", "data", "trailers"] = "data"

    def next_event(self) -> h11.Event | type[h11.NEED_DATA] | type[h11.PAUSED]:
        if self._expects == "size" and (line := _SIZE_LINE.match(self.trailing_data[0])):
            _refuse_long_blanks(line[0])
            self._expects = "trailers" if line[1] else "data"
        if self._expects == "trailers" or self.their_state in (h11.IDLE, h11.SEND_RESPONSE):
            _refuse_long_blanks(_head(self.trailing_data[0]))
        event = super().next_event()
        if isinstance(event, h11.Request | h11.Response):
            self._expects = "size" if b"transfer-encoding" in dict(event.headers) else "data"
        elif isinstance(event, h11.Data | h11.EndOfMessage):
            self._expects = "size" if isinstance(event, h11.Data) and event.chunk_end else "data"
        return event


def _head(pending: bytes) -> bytes:
    end = _BLANK_LINE.search(pending)
    return pending[: end.start()] if end else b""


def _refuse_long_blanks(lines: bytes) -> None:
    # Folded lines are joined before they are read.
    if len(lines) > MAX_BLANKS and b" " * MAX_BLANKS in lines.translate(_AS_BLANKS):
        raise h11.RemoteProtocolError(f"{MAX_BLANKS} blanks in a row")
