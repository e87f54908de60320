"""A sandbox session for the OpenAI Agents SDK: `SandboxRunConfig(session=DeedboxSession(sandbox))`."""

import io
from functools import partial
from pathlib import Path
from typing import IO, Literal, cast

from agents.sandbox import Manifest, errors
from agents.sandbox.session.base_sandbox_session import BaseSandboxSession
from agents.sandbox.session.sandbox_session_state import SandboxSessionState
from agents.sandbox.session.workspace_payloads import coerce_write_payload
from agents.sandbox.snapshot import NoopSnapshot
from agents.sandbox.types import ExecResult, User

from deedbox.adapters.bounded import run_bounded
from deedbox.sdk.async_sandbox import AsyncSandbox, on_thread

MAX_OUTPUT_BYTES = 32 << 20


class DeedboxSessionState(SandboxSessionState):  # type: ignore[misc,unused-ignore]
    type: Literal["deedbox"] = "deedbox"


class DeedboxSession(BaseSandboxSession):  # type: ignore[misc,unused-ignore]
    """A command's stderr ends with its denials. The sandbox stays the caller's to close.

    A manifest gives files and variables. Its root is the sandbox's, and it cannot widen the policy.
    """

    def __init__(self, sandbox: AsyncSandbox, manifest: Manifest | None = None) -> None:
        self._sandbox, self._is_started = sandbox, False
        rooted = (manifest or Manifest()).model_copy(update={"root": sandbox.root})
        self.state = DeedboxSessionState(manifest=rooted, snapshot=NoopSnapshot(id=sandbox.session))

    async def running(self) -> bool:
        return self._is_started

    async def _after_start(self) -> None:
        self._is_started = True

    async def _after_shutdown(self) -> None:
        self._is_started = False

    async def _exec_internal(self, *command: str | Path, timeout: float | None = None) -> ExecResult:
        argv, env = [str(word) for word in command], await self.state.manifest.environment.resolve()
        if argv[1:2] == ["-lc"] and len(argv) == 3:
            argv[1] = "-c"  # a login shell would replace the sandbox's PATH with the system's
        run = partial(run_bounded, seconds=timeout, limit=MAX_OUTPUT_BYTES, merge_output=False, env=env)
        done = await on_thread(lambda: run(self._sandbox.sync, argv))
        if done.timed_out:
            raise errors.ExecTimeoutError(command=command, timeout_s=timeout)
        stderr = done.stderr + done.notices.encode()
        return ExecResult(stdout=done.stdout, stderr=stderr, exit_code=done.status)

    async def read(self, path: Path, *, user: str | User | None = None) -> io.IOBase:
        _require_no_user(user)
        try:
            return io.BytesIO(await self._sandbox.read(self.normalize_path(path)))
        except FileNotFoundError as error:
            raise errors.WorkspaceReadNotFoundError(path=path, cause=error) from error
        except OSError as error:
            raise errors.WorkspaceArchiveReadError(path=path, cause=error) from error

    async def write(self, path: Path, data: io.IOBase, *, user: str | User | None = None) -> None:
        _require_no_user(user)
        stream = cast(IO[bytes], coerce_write_payload(path=path, data=data).stream)
        try:
            await self._sandbox.write(self.normalize_path(path, for_write=True), stream)
        except OSError as error:
            raise errors.WorkspaceArchiveWriteError(path=path, cause=error, message=str(error)) from error

    async def persist_workspace(self) -> io.IOBase:
        raise NotImplementedError("a Deedbox session takes no snapshots: its root stays on the disk")

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        raise NotImplementedError("a Deedbox session takes no snapshots: its root stays on the disk")


def _require_no_user(user: str | User | None) -> None:
    if user:
        raise ValueError("a Deedbox sandbox has one user, so leave out `run_as`")
