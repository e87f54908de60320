"""Carries a run's streams and signals between this process and the daemon.

One poll loop does it all and never blocks on a stream, so that a stalled reader holds back the
run's output but not its signals. The streams' own flags are shared with other processes, and are
never changed.
"""

import _signal  # type: ignore[import-not-found]  # `signal` imports enum
import errno
import os
import select
import stat
import time

from deedbox.api import DaemonGone, DeedboxError
from deedbox.fast.fields import Ended, RunEvent, RunRequest
from deedbox.fast.small_grpc import Call, Message, field

TYPE_CHECKING = False
if TYPE_CHECKING:
    from deedbox.fast.terminal import Terminal

_ENDING_SIGNALS = (_signal.SIGHUP, _signal.SIGINT, _signal.SIGQUIT, _signal.SIGTERM)
_RELAYED_SIGNALS = (*_ENDING_SIGNALS, _signal.SIGUSR1, _signal.SIGUSR2, _signal.SIGALRM)
_STDIN_CREDIT = 1 << 19
_CHUNK = 1 << 16
_BACKLOG = 1 << 18
# After an ending signal, enough is taken in to reach the Ended event behind the output.
_BACKLOG_AFTER_SIGNAL = 1 << 24
_RECHECK_SECONDS = 0.2
_STALL_SECONDS = 1.0


class Relay:
    def __init__(self, call: Call, terminal: "Terminal | None") -> None:
        self._call = call
        self._socket = call.socket.fileno()
        self._terminal = terminal
        self._started = False
        self._ended: Message | None = None
        self._stdin_open = True
        self._credit = _STDIN_CREDIT
        self._output: list[tuple[int, memoryview]] = []
        self._backlog = 0
        # A pipe that polls as writable takes this much without blocking. A file takes anything.
        self._write_size = {
            s: 1 << 30 if stat.S_ISREG(os.fstat(s).st_mode) else select.PIPE_BUF for s in (1, 2)
        }
        self._broken: set[int] = set()
        self._ending_signal = 0
        self._last_progress = 0.0

    def until_ended(self, blocked: set[int]) -> Message:
        """Once its handlers stand, only the signals in `blocked` stay blocked."""
        signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        old_wake = _signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        # What the caller ignores, as under nohup, stays ignored.
        old_handlers = {
            number: _signal.signal(number, lambda *_: None)
            for number in (*_RELAYED_SIGNALS, _signal.SIGWINCH, _signal.SIGTSTP, _signal.SIGCONT)
            if _signal.getsignal(number) != _signal.SIG_IGN
        }
        try:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, blocked)
            while self._output or not (self._ended or self._call.finished):
                self._turn(signals)
        finally:
            if self._terminal:
                self._terminal.restore()
            for number, handler in old_handlers.items():
                _signal.signal(number, handler)
            _signal.set_wakeup_fd(old_wake)
            os.close(signals)
            os.close(wake)
        if not self._ended:
            raise self._call.error or DaemonGone()
        return self._ended

    def _turn(self, signals: int) -> None:
        poll = select.poll()
        poll.register(signals, select.POLLIN)
        recheck = bool(self._ending_signal)
        if not (self._ended or self._call.finished):
            if self._backlog < (_BACKLOG_AFTER_SIGNAL if self._ending_signal else _BACKLOG):
                self._call.grant()
            self._call.flush()
            poll.register(self._socket, self._call.poll_events())
            if self._started and self._stdin_open and self._credit > 0:
                if self._may_read():
                    poll.register(0, select.POLLIN)
                else:
                    recheck = True
        if self._output:
            poll.register(self._output[0][0], select.POLLOUT)

        for descriptor, _ in poll.poll(_RECHECK_SECONDS * 1000 if recheck else None):
            if descriptor == signals:
                for number in os.read(signals, 256):
                    self._on_signal(number)
            elif descriptor == self._socket:
                for event in self._call.receive():
                    self._on_event(Message(event))
            elif descriptor == 0:
                self._read_stdin()
            else:
                self._write_output()
        if self._ending_signal and time.monotonic() > self._last_progress + _STALL_SECONDS:
            self._give_up_on_reader()

    def _on_event(self, event: Message) -> None:
        if RunEvent.STDOUT in event:
            self._queue(1, event.blob(RunEvent.STDOUT))
        elif RunEvent.STDERR in event:
            self._queue(2, event.blob(RunEvent.STDERR))
        elif RunEvent.STDIN_TAKEN in event:
            self._credit += event.integer(RunEvent.STDIN_TAKEN)
        elif RunEvent.STARTED in event:
            self._started = True
        elif RunEvent.NOTICE in event:
            self._notify(event.blob(RunEvent.NOTICE))
        elif RunEvent.ENDED in event:
            self._ended = Message(event.blob(RunEvent.ENDED))
            for notice in self._ended.blobs(Ended.NOTICES):
                self._notify(notice)
            if self._ended.integer(Ended.STATUS) != 128 + self._ending_signal:
                self._ending_signal = 0  # the command outlived it, so all of its output is due

    def _on_signal(self, number: int) -> None:
        if number == _signal.SIGTSTP:
            self._suspend()
        elif number in _RELAYED_SIGNALS:
            self._call.send(field(RunRequest.SIGNAL, number))
            if number in _ENDING_SIGNALS:
                self._ending_signal, self._last_progress = number, time.monotonic()
        elif self._terminal:
            self._call.send(field(RunRequest.RESIZE, self._terminal.size()))
            if number == _signal.SIGCONT:
                self._terminal.restore()  # the shell may have set its own mode, so `claim` starts afresh

    def _suspend(self) -> None:
        """Stops the run along with this process, and continues it afterwards."""
        self._call.send(field(RunRequest.SIGNAL, _signal.SIGSTOP))
        self._call.flush()
        if self._terminal:
            self._terminal.restore()
        handler = _signal.signal(_signal.SIGTSTP, _signal.SIG_DFL)
        _signal.raise_signal(_signal.SIGTSTP)
        _signal.signal(_signal.SIGTSTP, handler)
        self._call.send(field(RunRequest.SIGNAL, _signal.SIGCONT))

    def _give_up_on_reader(self) -> None:
        """A signal ends a command that is stuck on a full pipe, so it must end this process too."""
        if self._output and (self._ended or self._call.finished):
            self._drop(self._output[0][0])
            self._last_progress = time.monotonic()
            if self._ended:
                self._ended = Message(field(Ended.STATUS, 128 + self._ending_signal))

    def _may_read(self) -> bool:
        return not self._terminal or self._terminal.claim()

    def _read_stdin(self) -> None:
        if not self._may_read():
            return
        try:
            data = os.read(0, min(_CHUNK, self._credit))
        except BlockingIOError:
            return
        except OSError:
            data = b""  # a terminal that hung up, or nohup's write-only stdin
        self._credit -= len(data)
        self._stdin_open = bool(data)
        self._call.send(field(RunRequest.STDIN, data) if data else field(RunRequest.CLOSE_STDIN, True))

    def _notify(self, notice: bytes) -> None:
        is_raw = self._terminal and self._terminal.is_raw and self._terminal.is_tty[2]
        if 2 not in self._broken:
            line = b"deedbox: " + notice + b"\n"
            self._queue(2, line.replace(b"\n", b"\r\n") if is_raw else line)

    def _queue(self, stream: int, data: bytes) -> None:
        if stream not in self._broken:
            self._output.append((stream, memoryview(data)))
            self._backlog += len(data)

    def _write_output(self) -> None:
        stream, data = self._output[0]
        try:
            written = os.write(stream, data[: self._write_size[stream]])
        except BlockingIOError:
            return
        except OSError as error:
            if not isinstance(error, ConnectionError) and error.errno != errno.EIO:
                raise DeedboxError(f"cannot write the command's output: {error.strerror}") from None
            # The reader has gone. The run learns it as any program does, from its own next write.
            self._broken.add(stream)
            self._drop(stream)
            self._call.send(field(RunRequest.CLOSE_OUTPUT, stream))
            return
        self._backlog -= written
        self._last_progress = time.monotonic()
        if written < len(data):
            self._output[0] = stream, data[written:]
        else:
            del self._output[0]

    def _drop(self, stream: int) -> None:
        self._output = [item for item in self._output if item[0] != stream]
        self._backlog = sum(len(data) for _, data in self._output)
