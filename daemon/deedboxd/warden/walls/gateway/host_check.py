"""Which host a client asks for: the TLS server name, or the Host of each HTTP request.

Servers that share an address tell their sites apart by these, so they must agree with the allowed name.
"""

import re
from collections.abc import Callable

import h11

from deedboxd.warden.walls.gateway.framing import MAX_HEAD, Connection

MAX_HELLO_RECORDS = 256
TLS_HANDSHAKE = b"\x16"
_REQUEST_LINE = re.compile(rb"\sHTTP/\d+\.\d+\s*\Z", re.IGNORECASE)
_TEXT = re.compile(rb"\s*(?:[A-Za-z][A-Za-z_-]{0,63}(?:\s|\Z)|\Z)")
_TARGET = re.compile(rb"\S++\s++(?:/|\w++://)")


class Malformed(Exception):
    """The client began TLS or HTTP, but the host that it asks for cannot be told."""


class Forbidden(Exception):
    """The client asked for another host."""


class Claims:
    """Reads a client's bytes, and gives back those that may be passed on."""

    def __init__(self, check: Callable[[str], bool], *, allow_h2c: bool) -> None:
        # Once true, the rest of the stream is opaque.
        self.done = False
        self._check, self._allow_h2c = check, allow_h2c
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
        if not self._line and (blank := len(data) - len(data.lstrip())):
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
            self.done = not _REQUEST_LINE.search(line[-64:]) or (
                self._allow_h2c and line == b"PRI * HTTP/2.0\r"
            )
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
        self._http = Connection(h11.SERVER)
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
    while len(message) < 4 or len(message) < 4 + int.from_bytes(message[1:4]):
        if (records := records + 1) > MAX_HELLO_RECORDS:
            raise Malformed(f"its TLS hello is in more than {MAX_HELLO_RECORDS} pieces")
        if data[at : at + 1] not in (b"", TLS_HANDSHAKE) or (message and message[0] != 1):
            raise Malformed("its TLS hello is malformed")
        end = at + 5 + int.from_bytes(data[at + 3 : at + 5])
        if end > len(data):
            return None
        message += data[at + 5 : end]
        at = end
    rest = _take(bytes(message[1:]), 3)[0][34:]  # past the version and the random bytes
    for width in (1, 2, 1):  # the session, the ciphers and the compression methods
        _, rest = _take(rest, width)
    extensions, names = _take(rest, 2)[0] if rest else b"", []
    while extensions:
        kind, (body, extensions) = extensions[:2], _take(extensions[2:], 2)
        entries = _take(body, 2)[0] if kind == b"\0\0" else b""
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
