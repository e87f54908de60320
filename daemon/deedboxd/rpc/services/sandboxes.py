"""The Sandboxes service. Every command and every file call is a Run call, and is admitted as one."""

import os
import threading
from collections.abc import Generator, Iterable, Iterator
from itertools import chain

import grpc

from deedbox.api import ERRNO_TRAILER, VERSION
from deedbox.api.text import printable
from deedbox.api.v1 import common_pb2, sandboxes_pb2_grpc
from deedbox.api.v1 import sandboxes_pb2 as api
from deedbox.api.v1.runs_pb2 import Ended, RunEvent, RunRequest, Start
from deedboxd.errors import Refusal
from deedboxd.policy.context import Context
from deedboxd.rpc.services.runs import Runs, when_over
from deedboxd.runs import file_programs, sandboxes
from deedboxd.runs.daemon import Daemon
from deedboxd.runs.sessions import new_sandbox_name
from deedboxd.runs.wire import read_context

# Both streams then fit in the 4 MiB that gRPC clients take by default.
MAX_OUTPUT_BYTES = 1 << 20
_MAX_MESSAGE = 800
_CODES = {
    "ENOENT": grpc.StatusCode.NOT_FOUND,
    **dict.fromkeys(("EACCES", "EPERM", "EROFS"), grpc.StatusCode.PERMISSION_DENIED),
}


class Sandboxes(sandboxes_pb2_grpc.SandboxesServicer):
    def __init__(self, daemon: Daemon, runs: Runs) -> None:
        self._daemon, self._runs = daemon, runs

    def Open(self, request: api.OpenRequest, call: grpc.ServicerContext) -> Iterator[api.Opened]:
        if request.client_version not in ("", VERSION):
            raise Refusal(f"the daemon is version {VERSION}, and the client is {request.client_version[:40]}")
        name, over = new_sandbox_name(), threading.Event()
        whole_name, context = self._admit(name, request.context, call)
        when_over(call, over.set)
        with sandboxes.held_session(self._daemon, whole_name, context) as session:
            session.when_ended = over.set
            root = session.project.workspace or session.project.root
            yield api.Opened(session=name, root=os.fsencode(root))
            if not session.ending:
                over.wait()

    def Execute(self, request: api.ExecuteRequest, call: grpc.ServicerContext) -> api.ExecuteResponse:
        response, told = api.ExecuteResponse(), []
        output = {"stdout": bytearray(), "stderr": bytearray()}
        for event in self._events(request.start, [request.stdin], call):
            match event.WhichOneof("event"):
                case "stdout" | "stderr" as stream:
                    data, room = getattr(event, stream), MAX_OUTPUT_BYTES - len(output[stream])
                    output[stream] += data[:room]
                    response.truncated |= len(data) > room
                case "started":
                    response.started.CopyFrom(event.started)
                case "notice":
                    told.append(event.notice)
                case "ended":
                    response.ended.CopyFrom(event.ended)
        response.ended.notices[:0] = told
        response.stdout, response.stderr = bytes(output["stdout"]), bytes(output["stderr"])
        return response

    def ReadFile(self, request: api.FileRequest, call: grpc.ServicerContext) -> Iterator[api.FileChunk]:
        for data in self._file_run("read", request, [], call, Ended()):
            yield api.FileChunk(data=data)

    def WriteFile(
        self, requests: Iterator[api.WriteFileRequest], call: grpc.ServicerContext
    ) -> api.WriteFileResponse:
        first = next(requests, None)
        if first is None or not first.HasField("file"):
            raise Refusal("the first request of a WriteFile must name the file")
        content, ended = (request.data for request in chain([first], requests)), Ended()
        for _ in self._file_run("write", first.file, content, call, ended):
            pass
        return api.WriteFileResponse(notices=ended.notices)

    def ListFiles(self, request: api.FileRequest, call: grpc.ServicerContext) -> Iterator[api.FileEntries]:
        for entries in file_programs.entries(self._file_run("list", request, [], call, Ended())):
            yield api.FileEntries(entries=entries)

    def _admit(
        self, session: str, context: common_pb2.Context, call: grpc.ServicerContext
    ) -> tuple[str, Context]:
        """The daemon's name for the caller's new session, and where that stands."""
        return session, read_context(context)

    def _events(self, start: Start, stdin: Iterable[bytes], call: grpc.ServicerContext) -> Iterator[RunEvent]:
        requests = chain([RunRequest(start=start)], (RunRequest(stdin=data) for data in stdin))
        for event in self._runs.Run(requests, call):
            if event.ended.error:
                raise Refusal(event.ended.error)
            yield event

    def _file_run(
        self,
        action: str,
        file: api.FileRequest,
        stdin: Iterable[bytes],
        call: grpc.ServicerContext,
        ended: Ended,
    ) -> Generator[bytes, None, None]:
        """Gives the program's output, and fills in `ended`. If the program fails, so does the call."""
        start = Start(
            context=file.context,
            session=file.session,
            argv=file_programs.command(action, file.path),
            umask=file.umask if file.HasField("umask") else None,
        )
        printed, is_over = b"", False
        for event in self._events(start, stdin, call):
            printed = (printed + event.stderr)[-_MAX_MESSAGE:]
            if event.stdout:
                yield event.stdout
            elif event.HasField("ended"):
                ended.CopyFrom(event.ended)
                is_over = True
        if not is_over:
            raise Refusal(f"the call ended before the {action} did")
        if ended.status:
            _fail(call, ended, printed)


def _fail(call: grpc.ServicerContext, ended: Ended, printed: bytes) -> None:
    is_denied = any(deed.decision == "denied" and not deed.probe for deed in ended.findings)
    name = "EACCES" if is_denied else file_programs.error_name(printed)
    lines = [printable(os.fsdecode(printed).strip()), *ended.notices]
    if name:
        call.set_trailing_metadata(((ERRNO_TRAILER, name),))
    message = "\n".join(filter(None, lines))[:_MAX_MESSAGE] or f"it ended with status {ended.status}"
    call.abort(_CODES.get(name or "", grpc.StatusCode.FAILED_PRECONDITION), message)
