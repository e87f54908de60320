"""Runs a command that a model chose, within bounds on its time and on the output that is kept."""

import signal
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from deedbox.api import EXIT_TIMEOUT
from deedbox.sdk.sandbox import CommandOptions, Sandbox

DEFAULT_SECONDS = 600


@dataclass(frozen=True)
class Outcome:
    status: int
    stdout: bytes
    stderr: bytes
    # What `deedbox run` would print after the command, such as its denials. Empty, or whole lines.
    notices: str
    timed_out: bool
    truncated: bool


class _Ends:
    """The start and the end of a stream, where a command says what it does and how it failed."""

    def __init__(self, limit: int) -> None:
        self._half, self._kept = limit // 2, bytearray()
        self.left_out = 0

    def add(self, data: bytes) -> None:
        self._kept += data
        excess = max(0, len(self._kept) - 2 * self._half)
        del self._kept[self._half : self._half + excess]
        self.left_out += excess

    def joined(self) -> bytes:
        gap = f"\n[{self.left_out:,} bytes are left out]\n".encode() if self.left_out else b""
        return bytes(self._kept[: self._half] + gap + self._kept[self._half :])


def run_bounded(
    sandbox: Sandbox,
    command: str | Sequence[str],
    *,
    seconds: float | None,
    limit: int,
    merge_output: bool = True,
    env: Mapping[str, str] | None = None,
) -> Outcome:
    """The time is kept here, since a run's own `timeout` would replace the policy's limit."""
    options = CommandOptions(merge_output=merge_output)
    if env:
        options["env"] = env
    streams, late = {"stdout": _Ends(limit), "stderr": _Ends(limit)}, threading.Event()
    with sandbox.start(command, **options) as run:

        def kill() -> None:
            late.set()
            run.send_signal(signal.SIGKILL)

        timer = threading.Timer(min(seconds or DEFAULT_SECONDS, threading.TIMEOUT_MAX), kill)
        timer.daemon = True
        timer.start()
        try:
            run.close_stdin()
            for stream, data in run:
                streams[stream].add(data)
        finally:
            timer.cancel()
        result = run.wait()
    notices = [*result.notices, *([f"the command was ended after {timer.interval:g} s"] * late.is_set())]
    return Outcome(
        status=EXIT_TIMEOUT if late.is_set() else result.status,
        stdout=streams["stdout"].joined(),
        stderr=streams["stderr"].joined(),
        notices="".join(f"deedbox: {line}\n" for line in notices),
        timed_out=late.is_set() or result.limit == "timeout",
        truncated=any(each.left_out for each in streams.values()),
    )


def with_notices(output: bytes, notices: str) -> str:
    text = output.decode(errors="replace")
    gap = "\n" if notices and text and not text.endswith("\n") else ""
    return text + gap + notices
