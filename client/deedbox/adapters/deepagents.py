"""A sandbox backend for LangChain's deepagents: `create_deep_agent(backend=DeedboxBackend(sandbox))`."""

import errno
import os

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse, ReadResult
from deepagents.backends.sandbox import BaseSandbox

from deedbox.adapters.bounded import run_bounded, with_notices
from deedbox.sdk.async_sandbox import on_thread
from deedbox.sdk.sandbox import Sandbox

# The library's file tools send whole images through a command's output.
MAX_OUTPUT_BYTES = 32 << 20
_ERRORS = {errno.ENOENT: "file_not_found", errno.EACCES: "permission_denied", errno.EISDIR: "is_directory"}
_FILE_TOOLS = ("ls", "read", "write", "edit", "grep", "glob", "delete")


class _Backend(BaseSandbox):  # type: ignore[misc,unused-ignore]
    def __init__(self, sandbox: Sandbox, shows_notices: bool) -> None:
        self._sandbox, self._shows_notices = sandbox, shows_notices

    @property
    def id(self) -> str:
        return self._sandbox.session

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        done = run_bounded(self._sandbox, command, seconds=timeout, limit=MAX_OUTPUT_BYTES)
        output = with_notices(done.stdout, done.notices if self._shows_notices else "")
        return ExecuteResponse(output=output, exit_code=done.status, truncated=done.truncated)

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return await on_thread(lambda: self.execute(command, timeout=timeout))

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        """The library goes by a file's size, and would tell the model that a hidden file is empty."""
        try:
            self._sandbox.read(file_path, limit=0)
        except PermissionError as error:
            return ReadResult(error=f"File '{file_path}': {error.strerror}")
        except OSError:
            pass  # the library has its own words for these
        return super().read(file_path, offset, limit)

    async def aread(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        return await on_thread(lambda: self.read(file_path, offset, limit))

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        if not os.path.isabs(path):
            return FileUploadResponse(path=path, error="invalid_path")
        try:
            self._sandbox.write(path, content)
        except OSError as error:
            return FileUploadResponse(path=path, error=_name_of(error))
        return FileUploadResponse(path=path)

    def _download(self, path: str) -> FileDownloadResponse:
        if not os.path.isabs(path):
            return FileDownloadResponse(path=path, error="invalid_path")
        try:
            return FileDownloadResponse(path=path, content=self._sandbox.read(path))
        except OSError as error:
            return FileDownloadResponse(path=path, error=_name_of(error))


class DeedboxBackend(_Backend):
    """A command's output ends with its denials. The sandbox stays the caller's to close."""

    def __init__(self, sandbox: Sandbox) -> None:
        super().__init__(sandbox, shows_notices=True)
        # The library's file tools run commands too, and parse all that those print.
        quiet = _Backend(sandbox, shows_notices=False)
        for name in (*_FILE_TOOLS, *("a" + name for name in _FILE_TOOLS)):
            setattr(self, name, getattr(quiet, name))


def _name_of(error: OSError) -> str:
    return _ERRORS.get(error.errno or 0, str(error))
