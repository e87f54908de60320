"""Runs commands in throwaway views, and hands back what they did. Nothing is logged."""

import fcntl
import operator
import os
import secrets
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from deedbox.api.folders import Folders
from deedboxd.errors import Refusal
from deedboxd.host.diagnosis import explain_failure
from deedboxd.policy.deeds import Deed, Outcome
from deedboxd.protocol import Deeds, Exited, Launch, Link, Released, Throwaway
from deedboxd.runs.orders import RunSpec, ThrowawaySpec, find_bubblewrap, make_launch
from deedboxd.runs.wardens import Wardens

T = TypeVar("T")

# Each view may hold a copy of the project in memory.
MAX_WORKERS = 4
# For each of: the deeds that a rule or the profile names, and the other execs, and all the rest.
MAX_DEEDS = 500
_KEPT_OUTPUT_BYTES = 1 << 18


class DryResult(Struct, frozen=True):
    launch: Launch
    outcome: Outcome
    deeds: list[Deed]
    left_out: int
    # The end of each.
    stdout: str
    stderr: str


class ThrowawayView:
    """One throwaway view. It covers what its first launch may write, and later launches share that."""

    def __init__(self, link: Link, scratch: str, folders: Folders) -> None:
        self._link, self._scratch, self._folders = link, scratch, folders
        self._covered: Throwaway | None = None

    def run(self, spec: RunSpec, stdin: bytes = b"") -> DryResult:
        spec = replace(spec, throwaway=ThrowawaySpec(self._scratch, shared=self._covered))
        launch = make_launch(secrets.token_hex(6), spec, self._folders, find_bubblewrap(spec.effective.files))
        self._covered = launch.throwaway
        (out, their_out), (err, their_err) = os.pipe(), os.pipe()
        theirs = [_pipe_holding(stdin), their_out, their_err]
        self._link.send(launch, theirs)
        for descriptor in theirs:
            os.close(descriptor)
        with ThreadPoolExecutor(2) as readers:
            printed = readers.map(_drain, (out, err))
            exited, deeds, left_out = self._follow()
            stdout, stderr = printed
        if exited.error:
            error = f"{exited.error}: {stderr.strip()}" if stderr.strip() else exited.error
            raise Refusal(explain_failure(error) if exited.no_sandbox else error)
        return DryResult(launch, exited.outcome, deeds, left_out, stdout, stderr)

    def _follow(self) -> tuple[Exited, list[Deed], int]:
        exited, left_out = None, 0
        groups: dict[str, dict[object, Deed]] = {"named": {}, "exec": {}, "other": {}}
        while message := self._link.receive()[0]:
            if isinstance(message, Released) and exited:
                kept = (deed for group in groups.values() for deed in group.values())
                return exited, sorted(kept, key=lambda deed: deed.time), left_out
            exited = message if isinstance(message, Exited) else exited
            for deed in message.deeds if isinstance(message, Deeds) else ():
                named = (deed.rule or deed.decision != "allowed") and not deed.probe
                group = groups["named" if named else "exec" if deed.kind == "exec" else "other"]
                key = deed.identity()
                if key in group:
                    group[key].count += deed.count
                elif len(group) < MAX_DEEDS:
                    group[key] = deed
                else:
                    left_out += 1
        raise Refusal("the sandbox ended before the command did, so the comparison is incomplete")


class DryRunner:
    """Makes the throwaway views of one request. Stopping it ends whatever runs in them."""

    def __init__(self, wardens: Wardens, folders: Folders) -> None:
        self._wardens, self.folders = wardens, folders
        self._lock = threading.Lock()
        self._links: set[Link] = set()
        self._stopped = False

    @contextmanager
    def view(self) -> Iterator[ThrowawayView]:
        link, _ = self._wardens.take()
        try:
            with self._lock:
                if self._stopped:
                    raise Refusal("the comparison was stopped")
                self._links.add(link)
            self._wardens.prepare()
            yield ThrowawayView(link, self._wardens.scratch, self.folders)
        finally:
            with self._lock:
                self._links.discard(link)
            link.hang_up()
            link.close()

    def each(self, jobs: Iterable[Callable[[], T]]) -> Iterator[T]:
        """The results in order, worked out in parallel."""
        pool = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), MAX_WORKERS), "compare")
        try:
            yield from pool.map(operator.call, jobs)
        finally:
            self.stop()
            pool.shutdown(cancel_futures=True)

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            for link in self._links:
                link.hang_up()


def _pipe_holding(content: bytes) -> int:
    reading, writing = os.pipe()
    try:
        if len(content) > fcntl.fcntl(writing, fcntl.F_GETPIPE_SZ):
            fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, len(content))
        os.write(writing, content)
    except OSError:
        os.close(reading)
        raise
    finally:
        os.close(writing)
    return reading


def _drain(descriptor: int) -> str:
    kept = b""
    with open(descriptor, "rb", buffering=0) as pipe, suppress(OSError):
        while piece := pipe.read(_KEPT_OUTPUT_BYTES):
            kept = (kept + piece)[-_KEPT_OUTPUT_BYTES:]
    return kept.decode(errors="replace")
