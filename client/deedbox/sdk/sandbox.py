"""A sandbox as an object: one folder, one policy and one session, for as long as it is open."""

import builtins
import errno
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, Literal, NamedTuple, Self, TypedDict, Unpack, cast

import grpc

from deedbox.api import ERRNO_TRAILER, VERSION, DeedboxError
from deedbox.api.v1 import common_pb2, sandboxes_pb2, undo_pb2
from deedbox.api.v1.sandboxes_pb2_grpc import SandboxesStub
from deedbox.connection import plain_errors
from deedbox.fast import dial
from deedbox.sdk import shutdown
from deedbox.sdk.client import Client, Place, RunOptions, Word, current_umask, require_known
from deedbox.sdk.remote import Remote
from deedbox.sdk.runs import Result, Run

Content = bytes | str | IO[bytes] | Iterable[bytes]

# A run can make a file of any size at no cost, and must not use up the caller's memory with it.
MAX_READ_BYTES = 1 << 30
_CHUNK_BYTES = 1 << 18


class Entry(NamedTuple):
    """One name in a folder. A link is not followed."""

    name: str
    kind: Literal["file", "folder", "link", "other"]
    size: int
    mode: int
    modified: float


class SandboxOptions(TypedDict, total=False):
    # A profile's tables and keys.
    policy: Mapping[str, object]
    # The variables that runs get, besides HOME, PATH, the user's name, the locale and tools' folders.
    env: Mapping[str, str]
    profile: Word
    remote: Remote
    # Whether a command's `cd` and `export` last into later commands.
    keep_shell: bool


class CommandOptions(TypedDict, total=False):
    cwd: Word
    env: Mapping[str, str]
    timeout: float
    merge_output: bool
    pty: bool | tuple[int, int]


class Sandbox:
    """Runs commands in `root`, which is all that they can change. Threads may share one.

    What Deedbox refuses or fails to do raises DeedboxError, and a file that cannot be had raises OSError.
    With None for a root, it is the current folder's project, under that project's own profile and rules.
    """

    def __init__(self, root: Word | None, **options: Unpack[SandboxOptions]) -> None:
        require_known(options, SandboxOptions.__optional_keys__)
        self._client, self._keeps_shell = Client(options.get("remote")), options.get("keep_shell", False)
        self._place = _place_of(root, options)
        self._is_closed = False
        request = sandboxes_pb2.OpenRequest(context=self._client.context(self._place), client_version=VERSION)
        try:
            with plain_errors():
                # The daemon ends the session with this call, even if this program is killed.
                self._hold = shutdown.streaming(SandboxesStub(self._client.channel()).Open(request))
                opened = next(self._hold)
        except BaseException:
            self._client.close()
            raise
        self.session: str = opened.session
        # As commands see it.
        self.root: str = os.fsdecode(opened.root)
        self._place["cwd"] = self.root

    def run(
        self, command: str | Sequence[Word], *, stdin: bytes = b"", **options: Unpack[CommandOptions]
    ) -> Result:
        """Runs text with bash, or a list as a program and its arguments, and captures the output."""
        return self._client.run(command, stdin=stdin, **self._run_options(command, options))

    def start(self, command: str | Sequence[Word], **options: Unpack[CommandOptions]) -> Run:
        """Like `run`, but returns at once, with stdin open."""
        return self._client.start(command, **self._run_options(command, options))

    def read(self, path: Word, *, limit: int = MAX_READ_BYTES) -> bytes:
        """A file's content, as a command would read it. Raises OSError past `limit` bytes."""
        content = bytearray()
        for chunk in self.read_chunks(path):
            content += chunk
            if len(content) > limit:
                raise OSError(errno.EFBIG, f"the file has more than the limit of {limit:,} bytes", path)
        return bytes(content)

    def read_chunks(self, path: Word) -> Iterator[bytes]:
        """The same, piece by piece, for a file of any size."""
        call = shutdown.streaming(self._stub().ReadFile(self._file(path)))
        try:
            with _file_errors(path):
                yield from (chunk.data for chunk in call)
        finally:
            call.cancel()

    def write(self, path: Word, content: Content) -> builtins.list[str]:
        """Makes or replaces a file, and its folders, as a command would. Returns the notices, if any."""
        file, chunks, failures = self._file(path), _chunks_of(content), builtins.list[Exception]()

        def requests() -> Iterator[sandboxes_pb2.WriteFileRequest]:
            try:
                # Content that cannot be read at all must not empty the file.
                yield sandboxes_pb2.WriteFileRequest(file=file, data=next(chunks, b""))
                yield from (sandboxes_pb2.WriteFileRequest(data=chunk) for chunk in chunks)
            except Exception as error:
                failures.append(error)  # gRPC would only say that there was one
                raise

        call = shutdown.streaming(self._stub().WriteFile.future(requests()))
        try:
            with _file_errors(path):
                return [*call.result().notices]
        except DeedboxError:
            if failures:
                raise failures[0] from None
            raise
        finally:
            call.cancel()

    def list(self, path: Word = ".") -> builtins.list[Entry]:
        """What a folder holds, by name."""
        with _file_errors(path):
            parts = [*shutdown.streaming(self._stub().ListFiles(self._file(path)))]
        return sorted(_entry(entry) for part in parts for entry in part.entries)

    def changes(self) -> builtins.list[undo_pb2.ChangedRun]:
        """This sandbox's runs that changed files, and its undos, oldest first."""
        self._require_open()
        return [run for run in self._client.changes(**self._place) if run.session == self.session]

    def diff(self, run: str = "", *, everything: bool = False) -> bytes:
        """As a patch: what this sandbox's last change was, or one run's, or all that are not undone."""
        last = self._last_change()
        if not run and not last:
            return b""
        if everything:
            return self._client.diff(run, session=self.session, **self._place)
        return self._client.diff(run or last, **self._place)

    def undo(self, run: str = "", *, everything: bool = False, force: bool = False) -> undo_pb2.UndoResponse:
        """Takes those changes back. If a file has changed since, it raises and changes nothing."""
        last = self._last_change()
        if not run and not last:
            raise DeedboxError("no run of this sandbox has changes that can be undone")
        if everything:
            return self._client.undo(run, session=self.session, force=force, **self._place)
        return self._client.undo(run or last, force=force, **self._place)

    def denials(self) -> builtins.list[common_pb2.Deed]:
        """All that this sandbox's commands and file calls were refused, oldest first."""
        self._require_open()
        runs = self._client.log(session=self.session, denied=True)
        return [deed for run in runs for deed in run.deeds if not deed.probe]

    def close(self) -> None:
        """Ends every process, and removes /tmp and the caches. The root's files stay."""
        if self._is_closed:
            return
        self._is_closed = True
        try:
            if self._hold.is_active():
                with suppress(DeedboxError, grpc.RpcError):  # the session has ended already
                    self._client.end_session(self.session)
                    next(self._hold, None)  # the call ends once all is removed
        finally:
            self._client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _require_open(self) -> None:
        if self._is_closed:
            raise DeedboxError("the sandbox is closed")

    def _run_options(self, command: str | Sequence[Word], options: CommandOptions) -> RunOptions:
        require_known(options, CommandOptions.__optional_keys__)
        self._require_open()
        whole = cast(RunOptions, {**options, **self._place, "session": self.session})
        whole["variables"] = {**self._place["variables"], **options.get("env", {})}
        whole["cwd"] = os.path.join(self.root, os.fsdecode(options.get("cwd", "")))
        is_plain_text = isinstance(command, str) and options.keys().isdisjoint(("cwd", "env"))
        whole["keep_shell"] = self._keeps_shell and is_plain_text
        return whole

    def _stub(self) -> SandboxesStub:
        self._require_open()
        return SandboxesStub(self._client.channel())

    def _file(self, path: Word) -> sandboxes_pb2.FileRequest:
        context = self._client.context(self._place)
        return sandboxes_pb2.FileRequest(
            context=context, session=self.session, path=os.fsencode(path), umask=current_umask()
        )

    def _last_change(self) -> str:
        standing = [run.run for run in self.changes() if run.kind != "undo" and not run.undone_by]
        return standing[-1] if standing else ""


def _place_of(root: Word | None, options: SandboxOptions) -> Place:
    """It keeps its meaning if this program later changes its folder or its variables."""
    place = Place(variables=dict(options.get("env") or {}), policy=options.get("policy") or {})
    profile, is_local = os.fsdecode(options.get("profile") or ""), not options.get("remote")
    place["profile"] = dial.from_here(profile) if is_local else profile
    entries = (os.fsdecode(entry).partition("=") for entry in dial.environment()) if is_local else ()
    place["env"] = {name: value for name, _, value in entries}
    if root is not None:
        place["root"] = os.path.realpath(root) if is_local and root else root
        place["clean_env"] = True
    return place


def _chunks_of(content: Content) -> Iterator[bytes]:
    pieces: Iterable[bytes | bytearray | memoryview]
    if isinstance(content, str):
        pieces = [content.encode()]
    elif isinstance(content, bytes | bytearray | memoryview):
        pieces = [content]
    elif hasattr(content, "read"):
        pieces = iter(partial(content.read, _CHUNK_BYTES), b"")
    else:
        pieces = content
    for piece in pieces:
        view = memoryview(piece).cast("B")
        yield from (bytes(view[i : i + _CHUNK_BYTES]) for i in range(0, len(view), _CHUNK_BYTES))


def _entry(message: sandboxes_pb2.FileEntry) -> Entry:
    kind = cast(Literal["file", "folder", "link", "other"], message.kind)
    return Entry(os.fsdecode(message.name), kind, message.size, message.mode, message.modified)


@contextmanager
def _file_errors(path: Word) -> Iterator[None]:
    """Turns the system's refusal into the OSError that `open` would raise."""
    with plain_errors():
        try:
            yield
        except grpc.FutureCancelledError:
            raise DeedboxError("the call was cancelled") from None
        except grpc.RpcError as error:
            name = dict(cast(Iterable[tuple[str, str]], error.trailing_metadata() or ())).get(ERRNO_TRAILER)
            if not name:
                raise
            raise OSError(getattr(errno, name), error.details(), os.fsdecode(path)) from None
