"""A run in progress, and its result."""

import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, Self

import grpc

from deedbox.api import VERSION, DaemonGone, DeedboxError
from deedbox.api.v1 import common_pb2, runs_pb2, runs_pb2_grpc
from deedbox.connection import plain_errors
from deedbox.sdk.shutdown import streaming

_STDIN_CREDIT = 1 << 19
_CHUNK = 1 << 16


class Output(NamedTuple):
    stream: Literal["stdout", "stderr"]
    data: bytes


@dataclass(frozen=True)
class Result:
    """`status` is the command's: 128+N after signal N, and 124 on time-out."""

    run: str
    session: str
    status: int
    # The output that iteration had not already taken.
    stdout: bytes
    stderr: bytes
    # The denied and audited deeds, and the lines that `deedbox run` would print about them.
    findings: list[common_pb2.Deed]
    notices: list[str]
    # The [limits] key that ended the run, or "".
    limit: str
    usage: runs_pb2.Usage


class _Client(Protocol):
    """What a run needs of the client that started it. `_channel` is None once that is closed."""

    _channel: grpc.Channel | None

    def channel(self) -> grpc.Channel: ...


class Run:
    """Iterate for the output as it comes, and `wait` for the result. Leaving a `with` block ends the run.

    One thread may read while others write, signal or cancel.
    """

    def __init__(self, client: _Client, start: runs_pb2.Start, stdin: bytes | None) -> None:
        self._client = client  # its channel closes when it is collected
        self._requests = _Requests(start)
        if stdin is not None:
            self.write(stdin)
            self.close_stdin()
        self._events = streaming(runs_pb2_grpc.RunsStub(client.channel()).Run(iter(self._requests)))
        if not self._events.add_callback(self._requests.finish):
            self._requests.finish()
        self._started = runs_pb2.Started()
        self._ended: runs_pb2.Ended | None = None
        self._notices: list[str] = []
        self._cancelled = False

    def write(self, data: bytes) -> None:
        """Queues input, and never blocks. It is passed on while the run is iterated or waited for."""
        self._requests.write(data)

    def close_stdin(self) -> None:
        self._requests.close_stdin()

    def send_signal(self, number: int) -> None:
        """Signals the run's foreground process group, ahead of any queued input."""
        self._requests.urge(runs_pb2.RunRequest(signal=number))

    def resize(self, rows: int, columns: int) -> None:
        """Changes the size of the run's pty."""
        self._requests.urge(runs_pb2.RunRequest(resize=runs_pb2.TerminalSize(rows=rows, columns=columns)))

    def cancel(self) -> None:
        """Ends the run, with no result."""
        self._cancelled = True
        self._events.cancel()

    def __iter__(self) -> Iterator[Output]:
        while not self._ended:
            event = self._next_event()
            match event.WhichOneof("event"):
                case "stdout":
                    yield Output("stdout", event.stdout)
                case "stderr":
                    yield Output("stderr", event.stderr)
                case "stdin_taken":
                    self._requests.credit(event.stdin_taken)
                case "started":
                    self._started = event.started
                case "notice":
                    self._notices.append(event.notice)
                case "ended":
                    self._ended = event.ended
                    self._requests.finish()
        if version := self._ended.other_version:
            raise DeedboxError(f"the daemon is version {version}, and this client is {VERSION}")
        if self._ended.error:
            raise DeedboxError(self._ended.error)

    def wait(self) -> Result:
        """Closes stdin after the queued input, and collects the remaining output."""
        self.close_stdin()
        output = list(self)
        assert self._ended
        return Result(
            run=self._started.run,
            session=self._started.session,
            status=self._ended.status,
            stdout=b"".join(data for stream, data in output if stream == "stdout"),
            stderr=b"".join(data for stream, data in output if stream == "stderr"),
            findings=list(self._ended.findings),
            notices=[*self._notices, *self._ended.notices],
            limit=self._ended.limit,
            usage=self._ended.usage,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._ended:
            self.cancel()

    def _next_event(self) -> runs_pb2.RunEvent:
        try:
            with plain_errors():
                if event := next(self._events, None):
                    return event
            raise DaemonGone
        except DaemonGone:
            if self._cancelled:
                raise DeedboxError("the run was cancelled") from None
            if not self._client._channel:
                raise DeedboxError("the client was closed before the run had ended") from None
            raise


class _Requests:
    """The stream to the daemon. Input waits here for credit, so that signals never queue behind it."""

    def __init__(self, start: runs_pb2.Start) -> None:
        self._changed = threading.Condition()
        self._urgent = deque([runs_pb2.RunRequest(start=start)])
        self._input: deque[runs_pb2.RunRequest] = deque()
        self._credit = _STDIN_CREDIT
        self._stdin_closed = False
        self._finished = False

    def write(self, data: bytes) -> None:
        with self._changed:
            if self._stdin_closed:
                raise ValueError("the run's stdin is closed")
            self._input += (
                runs_pb2.RunRequest(stdin=data[i : i + _CHUNK]) for i in range(0, len(data), _CHUNK)
            )
            self._changed.notify()

    def close_stdin(self) -> None:
        with self._changed:
            if not self._stdin_closed:
                self._stdin_closed = True
                self._input.append(runs_pb2.RunRequest(close_stdin=True))
                self._changed.notify()

    def urge(self, request: runs_pb2.RunRequest) -> None:
        with self._changed:
            self._urgent.append(request)
            self._changed.notify()

    def credit(self, size: int) -> None:
        with self._changed:
            self._credit += size
            self._changed.notify()

    def finish(self) -> None:
        with self._changed:
            self._finished = True
            self._changed.notify()

    def __iter__(self) -> Iterator[runs_pb2.RunRequest]:
        while True:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._finished or self._urgent or (self._input and self._credit > 0)
                )
                if self._finished:
                    return
                request = (self._urgent or self._input).popleft()
                self._credit -= len(request.stdin)
            yield request
