"""Carries a run's input, output and signals between its gRPC stream and its descriptors."""

import os
import select
import signal
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

import grpc

from deedbox.api.v1.runs_pb2 import RunEvent, RunRequest
from deedboxd.protocol import Signal
from deedboxd.runs.streams import Streams
from deedboxd.runs.tracking import Tracked

# A client that keeps to its credit never fills this. One that does not is made to wait.
MAX_QUEUED_STDIN = 2 << 20
_TAIL_BYTES = 4096
CTRL_C = b"\x03"


class Relay:
    def __init__(self, tracked: Tracked, streams: Streams, output_limit: int | None) -> None:
        self._tracked, self._streams, self._output_limit = tracked, streams, output_limit
        self._room = threading.Condition()
        self._input: deque[memoryview] = deque()
        self._queued = 0
        self._input_ended = False
        self._requests: deque[RunRequest] = deque()
        self._over = False
        self.overflowed = False
        # The end of each output, by its number.
        self.tails = {2: b"", 1: b""}

    def listen(self, requests: Iterator[RunRequest]) -> None:
        """Runs on a thread of its own, so that a signal gets through while the client is slow to read."""
        tracked = self._tracked
        with suppress(grpc.RpcError):
            for request in requests:
                match request.WhichOneof("request"):
                    case "stdin" if request.stdin:
                        if CTRL_C in request.stdin and self._streams.is_unled_terminal():
                            tracked.link.send(Signal(tracked.record.id, signal.SIGINT))
                        with self._room:
                            self._room.wait_for(lambda: self._queued < MAX_QUEUED_STDIN or self._over)
                            self._queued += len(request.stdin)
                            self._input.append(memoryview(request.stdin))
                    case "close_stdin":
                        self._input_ended = True
                    case "signal" if 0 < request.signal < signal.NSIG:
                        tracked.link.send(Signal(tracked.record.id, request.signal))
                    case "resize" | "close_output":
                        self._requests.append(request)
                if self._over:
                    return
                tracked.nudge()
            self._input_ended = True
            tracked.nudge()

    def stop(self) -> None:
        with self._room:
            self._over = True
            self._room.notify_all()
        self._tracked.nudge()

    def events(self) -> Iterator[RunEvent]:
        """Ends when the warden has reported the run's end, and its output so far is sent."""
        tracked, streams = self._tracked, self._streams
        while not tracked.exited and not self._over:
            poll = select.poll()
            poll.register(tracked.wake, select.POLLIN)
            for descriptor in streams.outputs if tracked.started else ():
                poll.register(descriptor, select.POLLIN)
            if self._input and streams.stdin is not None:
                poll.register(streams.stdin, select.POLLOUT)
            for descriptor, _ in poll.poll():
                if descriptor == tracked.wake:
                    os.eventfd_read(descriptor)
                elif descriptor in streams.outputs:
                    yield from self._forward(descriptor, 1)
            yield from self._serve_requests()
        for descriptor in list(streams.outputs) if tracked.started else ():
            yield from self._forward(descriptor, streams.capacity(descriptor))

    def set_up_output(self) -> str:
        """What bubblewrap printed, if the command never started."""
        parts = [self._streams.read(descriptor) or b"" for descriptor in self._streams.outputs]
        return b"".join(parts).decode(errors="replace").strip()

    def _forward(self, descriptor: int, at_least: int) -> Iterator[RunEvent]:
        """Reads until the output runs dry, or has given that many bytes."""
        tracked, number = self._tracked, self._streams.outputs[descriptor]
        while at_least > 0 and (data := self._streams.read(descriptor)) != b"":
            if data is None:
                self._streams.close_output(descriptor)
                return
            at_least -= len(data)
            before, tracked.output_bytes = tracked.output_bytes, tracked.output_bytes + len(data)
            if (limit := self._output_limit) is not None and tracked.output_bytes > limit:
                data = data[: max(0, limit - before)]
                if not self.overflowed:
                    self.overflowed = True
                    tracked.cancel("output")
            if data:
                self.tails[number] = (self.tails[number] + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
                yield RunEvent(stdout=data) if number == 1 else RunEvent(stderr=data)

    def _serve_requests(self) -> Iterator[RunEvent]:
        streams = self._streams
        while self._tracked.notices:
            yield RunEvent(notice=self._tracked.notices.popleft())
        while self._requests:
            request = self._requests.popleft()
            if request.HasField("resize"):
                streams.resize(request.resize)
            for descriptor, number in list(streams.outputs.items()):
                if number == request.close_output and descriptor != streams.terminal:
                    streams.close_output(descriptor)
        ended = self._input_ended
        if taken := self._feed():
            with self._room:
                self._queued -= taken
                self._room.notify_all()
            yield RunEvent(stdin_taken=taken)
        if ended and not self._input:
            streams.close_stdin()

    def _feed(self) -> int:
        taken = 0
        while self._input:
            data, stdin = self._input[0], self._streams.stdin
            try:
                count = len(data) if stdin is None else os.write(stdin, data)
            except BlockingIOError:
                break
            except OSError:
                self._streams.close_stdin()
                continue
            taken += count
            if count < len(data):
                self._input[0] = data[count:]
                break
            self._input.popleft()
        return taken
