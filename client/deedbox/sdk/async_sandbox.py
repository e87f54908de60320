"""`Sandbox` for asyncio. Each call is the same call on a thread, and cancelling its task cancels it."""

import asyncio
import builtins
import threading
from collections.abc import AsyncIterator, Callable, Generator, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, Self, TypeVar, Unpack

from deedbox.api import DeedboxError
from deedbox.api.v1 import common_pb2, undo_pb2
from deedbox.sdk.client import Word
from deedbox.sdk.runs import Output, Result, Run
from deedbox.sdk.sandbox import MAX_READ_BYTES, CommandOptions, Content, Entry, Sandbox, SandboxOptions
from deedbox.sdk.shutdown import Calls

T = TypeVar("T")


async def on_thread(action: Callable[[], T], calls: Calls | None = None) -> T:
    """asyncio's own pool has few threads, and one sandbox's long command would hold up another's."""
    own_calls, future = calls or Calls(), Future[T]()

    def work() -> None:
        if future.set_running_or_notify_cancel():
            try:
                with own_calls:
                    future.set_result(action())
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        own_calls.cancel()
        raise


async def _each(items: Iterator[T], calls: Calls) -> AsyncIterator[T]:
    while True:
        item = await on_thread(partial(next, items, None), calls)
        if item is None:
            return
        yield item


class AsyncRun:
    """A `Run` with `async for` and `await wait()`. Cancelling a task that waits for either ends it."""

    def __init__(self, run: Run, calls: Calls) -> None:
        self._run, self._calls = run, calls
        # None of these blocks.
        self.write, self.close_stdin, self.resize = run.write, run.close_stdin, run.resize
        self.send_signal, self.cancel = run.send_signal, run.cancel

    def __aiter__(self) -> AsyncIterator[Output]:
        return _each(iter(self._run), self._calls)

    async def wait(self) -> Result:
        return await on_thread(self._run.wait, self._calls)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._run.__exit__()


class AsyncSandbox:
    """Open it with `async with`, or with `await`. Its methods are those of `Sandbox`."""

    def __init__(self, root: Word | None, **options: Unpack[SandboxOptions]) -> None:
        self._open = partial(Sandbox, root, **options)
        self._opened: Sandbox | None = None

    @property
    def sync(self) -> Sandbox:
        """The same sandbox, for code that may block."""
        if not self._opened:
            raise DeedboxError("the sandbox is not open yet: use `async with`, or await it")
        return self._opened

    @property
    def root(self) -> str:
        return self.sync.root

    @property
    def session(self) -> str:
        return self.sync.session

    async def run(
        self, command: str | Sequence[Word], *, stdin: bytes = b"", **options: Unpack[CommandOptions]
    ) -> Result:
        return await on_thread(lambda: self.sync.run(command, stdin=stdin, **options))

    async def start(self, command: str | Sequence[Word], **options: Unpack[CommandOptions]) -> AsyncRun:
        calls = Calls()
        return AsyncRun(await on_thread(lambda: self.sync.start(command, **options), calls), calls)

    async def read(self, path: Word, *, limit: int = MAX_READ_BYTES) -> bytes:
        return await on_thread(lambda: self.sync.read(path, limit=limit))

    def read_chunks(self, path: Word) -> AsyncIterator[bytes]:
        return _each(self.sync.read_chunks(path), Calls())

    async def write(self, path: Word, content: Content) -> builtins.list[str]:
        return await on_thread(lambda: self.sync.write(path, content))

    async def list(self, path: Word = ".") -> builtins.list[Entry]:
        return await on_thread(lambda: self.sync.list(path))

    async def changes(self) -> builtins.list[undo_pb2.ChangedRun]:
        return await on_thread(self.sync.changes)

    async def diff(self, run: str = "", *, everything: bool = False) -> bytes:
        return await on_thread(lambda: self.sync.diff(run, everything=everything))

    async def undo(
        self, run: str = "", *, everything: bool = False, force: bool = False
    ) -> undo_pb2.UndoResponse:
        return await on_thread(lambda: self.sync.undo(run, everything=everything, force=force))

    async def denials(self) -> builtins.list[common_pb2.Deed]:
        return await on_thread(self.sync.denials)

    async def close(self) -> None:
        """It goes on to its end even if the task is cancelled."""
        if self._opened:
            await asyncio.shield(on_thread(self._opened.close))

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        self._opened = self._opened or await on_thread(self._open)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
