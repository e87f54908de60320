"""A minimal gRPC client, for the commands that an agent pays for on every call.

Importing grpcio takes several times as long as a whole sandboxed run. This module speaks just enough
HTTP/2 (RFC 9113), HPACK (RFC 7541) and protobuf for one call a connection, and imports only modules
written in C. It turns HPACK's dynamic table off, and relies on gRPC's server sending the status as
plain literals. A status that it cannot read counts as a failure.
"""

import _socket
import select

from deedbox.api import DaemonGone, DeedboxError

_DATA, _HEADERS, _RST_STREAM, _SETTINGS, _PING, _GOAWAY, _WINDOW_UPDATE, _CONTINUATION = (
    0, 1, 3, 4, 6, 7, 8, 9,
)  # fmt: skip
_END_STREAM, _ACK, _END_HEADERS, _PADDED, _PRIORITY = 0x1, 0x1, 0x4, 0x8, 0x20
_HEADER_TABLE_SIZE, _INITIAL_WINDOW_SIZE, _MAX_FRAME_SIZE = 1, 4, 5
_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_DEFAULT_WINDOW = 65535
_DEFAULT_FRAME = 16384
_WINDOW = 1 << 20
# From 128 KiB on, malloc would map and unmap the buffer at each read.
_READ_BYTES = 120 << 10
_STREAM = 1
_CANCELLED, _UNAVAILABLE = b"1", b"14"
_GARBLED = "the daemon's answer cannot be read. Restart it with: deedbox daemon stop"


def field(number: int, value: bytes | str | int | float) -> bytes:
    """One protobuf field. A message is its fields joined, and a nested message is bytes."""
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value & 0xFFFF_FFFF_FFFF_FFFF)
    if isinstance(value, float):
        import struct

        return _varint(number << 3 | 1) + struct.pack("<d", value)
    if isinstance(value, str):
        value = value.encode(errors="replace")
    return _varint(number << 3 | 2) + _varint(len(value)) + value


class Message:
    """A received protobuf message, read by field number. An absent field reads as empty or zero."""

    def __init__(self, data: bytes) -> None:
        self._numbers: dict[int, int] = {}
        self._blobs: dict[int, list[bytes]] = {}
        at = 0
        while at < len(data):
            key, at = _read_varint(data, at)
            if key & 7 == 0:
                self._numbers[key >> 3], at = _read_varint(data, at)
                continue
            size, at = _read_varint(data, at) if key & 7 == 2 else (8 if key & 7 == 1 else 4, at)
            self._blobs.setdefault(key >> 3, []).append(data[at : at + size])
            at += size

    def __contains__(self, number: int) -> bool:
        return number in self._blobs or number in self._numbers

    def integer(self, number: int) -> int:
        value = self._numbers.get(number, 0)
        return value - (value >> 63 << 64)

    def blobs(self, number: int) -> list[bytes]:
        return self._blobs.get(number, [])

    def blob(self, number: int) -> bytes:
        return self._blobs.get(number, [b""])[-1]

    def text(self, number: int) -> str:
        return self.blob(number).decode(errors="replace")


def unary(socket: _socket.socket, method: str, request: bytes, timeout: float | None = None) -> Message:
    """Calls a method such as "/deedbox.v1.Runs/Status", and closes the socket."""
    return answer_to(Call(socket, method), request, timeout)


def answer_to(call: "Call", request: bytes, timeout: float | None = None) -> Message:
    """The same for a call that was begun earlier."""
    socket = call.socket
    try:
        call.send(request, last=True)
        poll = select.poll()
        replies: list[bytes] = []
        while not call.finished:
            call.grant()
            call.flush()
            poll.register(socket, call.poll_events())
            if not poll.poll(timeout and timeout * 1000):
                raise DaemonGone(f"the daemon did not answer within {timeout:g} seconds")
            replies += call.receive()
    finally:
        socket.close()
    if call.error or not replies:
        raise call.error or DeedboxError("the daemon sent no answer")
    return Message(replies[0])


class Call:
    """One call that never blocks. Its owner repeats: `grant`, `flush`, poll, `receive`."""

    def __init__(self, socket: _socket.socket, method: str) -> None:
        socket.setblocking(False)
        self.finished = False
        self.error: DeedboxError | None = None
        self.socket = socket
        self._unframed = bytearray()  # requests that wait for the server's window
        self._half_close = False
        self._incoming = bytearray()
        self._body = bytearray()
        self._header_block = b""
        self._is_trailer = False
        self._ungranted = 0
        self._initial_window = _DEFAULT_WINDOW
        self._windows = [_DEFAULT_WINDOW, _DEFAULT_WINDOW]  # the connection's, then the stream's
        settings = {_HEADER_TABLE_SIZE: 0, _INITIAL_WINDOW_SIZE: _WINDOW, _MAX_FRAME_SIZE: _WINDOW}
        headers = {
            ":method": "POST",
            ":scheme": "http",
            ":path": method,
            ":authority": "localhost",
            "content-type": "application/grpc",
            "te": "trailers",
        }
        self._outgoing = bytearray(_PREFACE)
        self._frame(_SETTINGS, 0, 0, b"".join(k.to_bytes(2) + v.to_bytes(4) for k, v in settings.items()))
        self._frame(_WINDOW_UPDATE, 0, 0, (_WINDOW - _DEFAULT_WINDOW).to_bytes(4))
        block = "".join(f"\0{len(name):c}{name}{len(value):c}{value}" for name, value in headers.items())
        self._frame(_HEADERS, _END_HEADERS, _STREAM, block.encode())
        self.flush()  # the server sets the call up while its owner loads and encodes the rest

    def send(self, message: bytes, last: bool = False) -> None:
        self._unframed += b"\0" + len(message).to_bytes(4) + message
        self._half_close = last

    def grant(self) -> None:
        """Lets the server send more. An owner that is behind with what it received holds this back."""
        if self._ungranted >= _WINDOW // 4:
            for stream in (0, _STREAM):
                self._frame(_WINDOW_UPDATE, 0, stream, self._ungranted.to_bytes(4))
            self._ungranted = 0

    def flush(self) -> None:
        """Sends what the server's windows and the socket have room for."""
        while (size := min(len(self._unframed), _DEFAULT_FRAME, *self._windows)) > 0:
            last = self._half_close and size == len(self._unframed)
            self._frame(_DATA, _END_STREAM if last else 0, _STREAM, self._unframed[:size])
            del self._unframed[:size]
            self._windows = [window - size for window in self._windows]
        try:
            if self._outgoing:
                del self._outgoing[: self.socket.send(self._outgoing, _socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self._outgoing.clear()  # `receive` tells why

    def poll_events(self) -> int:
        return select.POLLIN | (select.POLLOUT if self._outgoing else 0)

    def receive(self) -> list[bytes]:
        """The messages that have arrived whole. After the last, `finished` and perhaps `error` are set."""
        try:
            data = self.socket.recv(_READ_BYTES)
        except BlockingIOError:
            return []
        except ConnectionError:
            data = b""
        if not data:
            self._finish(DaemonGone())
        frames = self._incoming
        frames += data
        try:
            while len(frames) >= (end := 9 + int.from_bytes(frames[:3])):
                self._on_frame(frames[3], frames[4], int.from_bytes(frames[5:9]) & 0x7FFF_FFFF, frames[9:end])
                del frames[:end]
        except IndexError:
            self._finish(DeedboxError(_GARBLED))
        messages = []
        while len(self._body) >= (end := 5 + int.from_bytes(self._body[1:5])):
            messages.append(bytes(self._body[5:end]))
            del self._body[:end]
        return messages

    def _frame(self, kind: int, flags: int, stream: int, payload: bytes | bytearray) -> None:
        self._outgoing += len(payload).to_bytes(3) + bytes((kind, flags)) + stream.to_bytes(4) + payload

    def _on_frame(self, kind: int, flags: int, stream: int, payload: bytearray) -> None:
        if kind == _DATA:
            self._ungranted += len(payload)
            self._body += _unpadded(flags, payload)
        elif kind in (_HEADERS, _CONTINUATION):
            if kind == _HEADERS:
                self._header_block, self._is_trailer = b"", bool(flags & _END_STREAM)
                payload = _unpadded(flags, payload)[5 if flags & _PRIORITY else 0 :]
            self._header_block += payload
            if flags & _END_HEADERS and self._is_trailer and not self.finished:
                self._finish(_status_error(_literal_headers(self._header_block)))
        elif kind == _WINDOW_UPDATE:
            self._windows[stream] += int.from_bytes(payload) & 0x7FFF_FFFF
        elif kind == _SETTINGS and not flags & _ACK:
            for at in range(0, len(payload), 6):
                if int.from_bytes(payload[at : at + 2]) == _INITIAL_WINDOW_SIZE:
                    size = int.from_bytes(payload[at + 2 : at + 6])
                    self._windows[_STREAM] += size - self._initial_window
                    self._initial_window = size
            self._frame(_SETTINGS, _ACK, 0, b"")
        elif kind == _PING and not flags & _ACK:
            self._frame(_PING, _ACK, 0, payload)
        elif kind == _RST_STREAM or (kind == _GOAWAY and int.from_bytes(payload[:4]) < _STREAM):
            # After a GOAWAY that names this stream or a later one, the call goes on to its end.
            self._finish(DaemonGone())

    def _finish(self, error: DeedboxError | None) -> None:
        if not self.finished:
            self.finished, self.error = True, error


def _unpadded(flags: int, payload: bytearray) -> bytearray:
    return payload[1 : len(payload) - payload[0]] if flags & _PADDED else payload


def _literal_headers(block: bytes) -> dict[bytes, bytes]:
    """The headers that are spelled out. The static table holds none of gRPC's."""
    headers = {}
    at = 0
    while at < len(block):
        first = block[at]
        mask = 0x7F if first & 0x80 else 0x3F if first & 0x40 else 0x1F if first & 0x20 else 0x0F
        index, at = _hpack_integer(block, at, mask)
        if mask in (0x3F, 0x0F):
            name, at = (b"", at) if index else _hpack_string(block, at)
            headers[name], at = _hpack_string(block, at)
    return headers


def _hpack_integer(block: bytes, at: int, mask: int) -> tuple[int, int]:
    if block[at] & mask < mask:
        return block[at] & mask, at + 1
    rest, at = _read_varint(block, at + 1)
    return mask + rest, at


def _hpack_string(block: bytes, at: int) -> tuple[bytes, int]:
    size, start = _hpack_integer(block, at, 0x7F)
    is_huffman = block[at] & 0x80
    return b"" if is_huffman else block[start : start + size], start + size


def _status_error(trailers: dict[bytes, bytes]) -> DeedboxError | None:
    status = trailers.get(b"grpc-status")
    if status == b"0":
        return None
    if status in (_CANCELLED, _UNAVAILABLE):
        return DaemonGone()
    from urllib.parse import unquote

    return DeedboxError(unquote(trailers.get(b"grpc-message", b"")) or "the daemon failed, and gave no cause")


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    for byte in data[at : at + 10]:
        value |= (byte & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if byte < 0x80:
            return value, at
    raise DeedboxError(_GARBLED)
