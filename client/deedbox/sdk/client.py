"""The SDK's connection to the daemon."""

import json
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Literal, Self, TypedDict, Unpack

import grpc

from deedbox.api import VERSION
from deedbox.api.folders import Folders
from deedbox.api.v1 import (
    approvals_pb2,
    approvals_pb2_grpc,
    common_pb2,
    log_pb2,
    log_pb2_grpc,
    rules_pb2,
    rules_pb2_grpc,
    runs_pb2,
    runs_pb2_grpc,
    undo_pb2,
    undo_pb2_grpc,
)
from deedbox.connection import connect, plain_errors
from deedbox.fast import autostart, dial, resources
from deedbox.sdk import shutdown
from deedbox.sdk.remote import Remote
from deedbox.sdk.runs import Result, Run

Word = str | bytes | os.PathLike[str]


class Place(TypedDict, total=False):
    """Where a call stands. The folder and the environment default to this process's.

    With a Remote they default to the server's, `cwd` starts at its project, and it names the profiles.
    """

    cwd: Word
    env: Mapping[str, str]
    profile: Word
    agent: str
    # As in the Context message.
    root: Word
    policy: Mapping[str, object]
    variables: Mapping[str, str]
    clean_env: bool


class RunOptions(Place, total=False):
    session: str
    mode: Literal["enforce", "audit"]
    timeout: float
    merge_output: bool
    dry_run: bool
    keep_shell: bool
    # True, or its rows and columns.
    pty: bool | tuple[int, int]


class Client:
    """Talks to the user's daemon, which it starts when none runs, or to a Remote. Threads may share one.

    Whatever Deedbox refuses or fails to do raises DeedboxError. A command that fails does not.
    """

    def __init__(self, remote: Remote | None = None) -> None:
        self._remote = remote
        self._folders = Folders()
        self._lock = threading.Lock()
        self._open = ExitStack()
        self._channel: grpc.Channel | None = None
        self._daemon: tuple[int, int] | None = None
        shutdown.clients.add(self)

    def run(
        self, command: str | Sequence[Word], *, stdin: bytes = b"", **options: Unpack[RunOptions]
    ) -> Result:
        """Runs text with bash, or a list as a program and its arguments, and captures the output."""
        with Run(self, self._start_message(command, options), stdin) as run:
            return run.wait()

    def start(self, command: str | Sequence[Word], **options: Unpack[RunOptions]) -> Run:
        """Like `run`, but returns at once, with stdin open."""
        return Run(self, self._start_message(command, options), None)

    def check(self, text: str, **place: Unpack[Place]) -> rules_pb2.CheckTextResponse:
        """The agents' rules' verdict on the text. Nothing runs."""
        require_known(place, Place.__optional_keys__)
        request = rules_pb2.CheckTextRequest(context=self.context(place), text=os.fsencode(text))
        with plain_errors():
            return rules_pb2_grpc.RulesStub(self.channel()).CheckText(request)

    def log(
        self,
        *,
        run: str = "",
        session: str = "",
        last: int = 0,
        missed: bool = False,
        denied: bool = False,
        follow: bool = False,
    ) -> Iterator[log_pb2.LoggedRun]:
        """Runs with their deeds, oldest first. A run with many deeds comes as several with one id."""
        selection = log_pb2.RunSelection(run=run, session=session, last=last)
        request = log_pb2.ReadLogRequest(runs=selection, missed=missed, denied=denied, follow=follow)
        with plain_errors():
            for response in shutdown.streaming(log_pb2_grpc.LogStub(self.channel()).ReadLog(request)):
                yield from response.runs

    def changes(self, **place: Unpack[Place]) -> list[undo_pb2.ChangedRun]:
        """The project's runs and undos whose changes are kept, oldest first."""
        require_known(place, Place.__optional_keys__)
        request = undo_pb2.ListChangesRequest(context=self.context(place))
        with plain_errors():
            return list(undo_pb2_grpc.ChangesStub(self.channel()).ListChanges(request))

    def diff(
        self, run: str = "", *, session: str | None = None, all: bool = False, **place: Unpack[Place]
    ) -> bytes:
        """What a run or a session changed, as a patch. With neither, the project's last run that did."""
        require_known(place, Place.__optional_keys__)
        request = undo_pb2.DiffRequest(context=self.context(place), run=run, session=session, all=all)
        with plain_errors():
            return b"".join(part.patch for part in undo_pb2_grpc.ChangesStub(self.channel()).Diff(request))

    def undo(
        self,
        run: str = "",
        *,
        session: str | None = None,
        dry_run: bool = False,
        force: bool = False,
        **place: Unpack[Place],
    ) -> undo_pb2.UndoResponse:
        """Takes those changes back. If a file has changed since, it raises and changes nothing."""
        require_known(place, Place.__optional_keys__)
        request = undo_pb2.UndoRequest(
            context=self.context(place), run=run, session=session, dry_run=dry_run, force=force
        )
        with plain_errors():
            return undo_pb2_grpc.ChangesStub(self.channel()).Undo(request)

    def sessions(self) -> list[runs_pb2.Session]:
        with plain_errors():
            stub = runs_pb2_grpc.RunsStub(self.channel())
            return list(stub.ListSessions(runs_pb2.ListSessionsRequest()).sessions)

    def end_session(self, name: str) -> None:
        with plain_errors():
            runs_pb2_grpc.RunsStub(self.channel()).EndSession(runs_pb2.EndSessionRequest(name=name))

    def approvals(self) -> list[approvals_pb2.Approval]:
        """The deeds that wait for a person. They wait only while somebody watches: see `watch_approvals`."""
        with plain_errors():
            stub = approvals_pb2_grpc.ApprovalsStub(self.channel())
            return list(stub.ListApprovals(approvals_pb2.ListApprovalsRequest()).approvals)

    @contextmanager
    def watch_approvals(self) -> Iterator[Iterator[approvals_pb2.Approval]]:
        """Within the block there is somebody to ask. It gives each deed as it begins to wait."""
        stub = approvals_pb2_grpc.ApprovalsStub(self.channel())
        call = shutdown.streaming(stub.WatchApprovals(approvals_pb2.WatchApprovalsRequest()))

        def waiting() -> Iterator[approvals_pb2.Approval]:
            with plain_errors():
                try:
                    yield from call
                except grpc.RpcError:
                    if call.code() != grpc.StatusCode.CANCELLED:
                        raise

        try:
            call.initial_metadata()
            yield waiting()
        finally:
            call.cancel()

    def answer(self, approval: str, answer: Literal["once", "session", "always", "no"]) -> None:
        """Answers the approval with this id. `session` covers its rule until the session ends.

        `always` does that too, and stores the grant as `deedbox allow` would.
        """
        request = approvals_pb2.AnswerApprovalRequest(id=approval, answer=answer)
        with plain_errors():
            approvals_pb2_grpc.ApprovalsStub(self.channel()).AnswerApproval(request)

    def channel(self) -> grpc.Channel:
        """A channel to the present daemon, for any stub in deedbox.api.v1."""
        if self._remote:
            with self._lock:
                channel = self._channel = self._channel or self._open.enter_context(self._remote.open())
            self._remote.require_answer(channel)
            return channel
        with self._lock:
            if not self._channel or not self._daemon or self._daemon != self._identify_daemon():
                self._open.close()
                resources.fit_to_run(self._folders, dial.dial(self._folders)).close()
                self._channel = self._open.enter_context(connect(self._folders))
                self._daemon = self._identify_daemon()
            return self._channel

    def context(self, place: Place) -> common_pb2.Context:
        """The place as a message, for such a stub's requests."""
        env, cwd = place.get("env"), os.fsencode(place.get("cwd") or "")
        root, profile = os.fsencode(place.get("root", "")), os.fsdecode(place.get("profile") or "")
        if "root" in place and not root:
            raise ValueError("the root is empty")
        if not self._remote:
            root, profile = (os.path.abspath(root), dial.from_here(profile)) if root else (root, profile)
            cwd = os.path.abspath(cwd or root or dial.current_folder())
        return common_pb2.Context(
            cwd=cwd,
            env=dial.environment() if env is None and not self._remote else _entries(env or {}),
            profile=os.fsencode(profile),
            agent=place.get("agent", ""),
            root=root,
            policy=json.dumps(place["policy"], default=_as_json) if place.get("policy") else "",
            variables=_entries(place.get("variables", {})),
            clean_env=place.get("clean_env", False),
        )

    def close(self) -> None:
        """Ends this client's unfinished runs. The daemon and named sessions stay."""
        with self._lock:
            self._channel = None
            self._open.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _detach(self) -> ExitStack:
        """Gives up the connection without closing it. In a forked child it is the parent's."""
        inherited, self._open, self._channel, self._lock = self._open, ExitStack(), None, threading.Lock()
        return inherited

    def _start_message(self, command: str | Sequence[Word], options: RunOptions) -> runs_pb2.Start:
        context = self.context(options)
        require_known(options, RunOptions.__optional_keys__)
        if not isinstance(command, str) and not command:
            raise ValueError("the list of arguments is empty")
        start = runs_pb2.Start(
            context=context,
            text=os.fsencode(command) if isinstance(command, str) else b"",
            argv=() if isinstance(command, str) else map(os.fsencode, command),
            session=options.get("session", ""),
            mode=options.get("mode", ""),
            timeout_seconds=options.get("timeout", 0),
            merge_output=options.get("merge_output", False),
            dry_run=options.get("dry_run", False),
            keep_shell=options.get("keep_shell", False),
            terminal=_terminal(options.get("pty", False)),
            umask=current_umask(),
            client_version=VERSION,
        )
        if not self._remote:
            start.resources.ParseFromString(resources.message())
        return start

    def _identify_daemon(self) -> tuple[int, int] | None:
        try:
            socket = os.stat(self._folders.socket_link)
        except FileNotFoundError:
            return None
        # Not ctime: a starting daemon sets the socket's mode when a client may have connected already.
        return (socket.st_ino, socket.st_mtime_ns) if autostart.is_locked(self._folders) else None


def _terminal(pty: bool | tuple[int, int]) -> runs_pb2.Terminal | None:
    if not pty:
        return None
    rows, columns = (24, 80) if pty is True else pty
    size = runs_pb2.TerminalSize(rows=rows, columns=columns)
    return runs_pb2.Terminal(size=size, stdin=True, stdout=True, stderr=True)


def _entries(variables: Mapping[str, str]) -> list[bytes]:
    return [os.fsencode(f"{name}={value}") for name, value in variables.items()]


def _as_json(value: object) -> object:
    """For what JSON has no form of its own."""
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a policy holds tables, lists, text and numbers, and no {type(value).__name__}")


def require_known(options: Mapping[str, object], known: frozenset[str]) -> None:
    """A misspelt `profile` must not quietly run the command under another one."""
    if unknown := options.keys() - known:
        raise TypeError(f"unknown option {min(unknown)!r}: choose from {', '.join(sorted(known))}")


def current_umask() -> int:
    """os.umask can only read the mask by changing it, which would race with other threads."""
    with open("/proc/self/status", "rb", buffering=0) as status:
        return int(status.read(256).partition(b"\nUmask:")[2].split()[0], 8)
