"""Answers `deedbox why`, `log` and `session stop` from an agent's shell, over a socket of that session's own.

Trusts: nothing in an inquiry. The session is the one whose socket it came through, and the policy is that of
the session's latest run.
Guarantees: it tells only of that session's runs, and follows no link on the host in a path that it prints.
It changes nothing, but that it ends a server of that session or of one that shares its servers with it.
"""

import logging
import os
import threading
import time
from collections.abc import Iterator
from weakref import WeakKeyDictionary, ref

from google.protobuf.message import DecodeError
from msgspec.structs import replace

from deedbox.api import INQUIRY_SOCKET
from deedbox.api.text import printable
from deedbox.api.v1 import log_pb2, why_pb2
from deedbox.api.v1.inquiries_pb2 import Inquiry, InquiryReply
from deedboxd.errors import Refusal
from deedboxd.log.reader import Reader, Selection
from deedboxd.policy.agent_rules import Verdict
from deedboxd.policy.context import Context
from deedboxd.policy.deeds import Deed, Outcome
from deedboxd.rpc.services import log, why
from deedboxd.runs.daemon import Daemon
from deedboxd.runs.launching import Prepared, new_record
from deedboxd.runs.servers import find_server, stop_server
from deedboxd.runs.session_socket import serve
from deedboxd.runs.sessions import Session

MAX_INQUIRY_BYTES = 64 * 1024
# How far back the last run is looked for.
_RUNS_SEARCHED = 50

_desks: "WeakKeyDictionary[Session, _Desk]" = WeakKeyDictionary()
_opening = threading.Lock()


def open_inquiries(daemon: Daemon, prepared: Prepared, context: Context) -> None:
    """Readies the session's socket for a run that is about to start."""
    session = prepared.session
    with _opening:
        if session not in _desks:
            desk = _Desk(daemon, prepared, context)
            try:
                serve(session, INQUIRY_SOCKET, MAX_INQUIRY_BYTES, desk.answer)
            except OSError:
                return  # its warden has died, which the launch will report
            _desks[session] = desk
        _desks[session].follow(prepared, context)


class _Desk:
    """Answers for one session."""

    def __init__(self, daemon: Daemon, prepared: Prepared, context: Context) -> None:
        self._log, self._sessions, self._session = daemon.log, daemon.sessions, ref(prepared.session)
        # A name may have been used in another project before.
        self._own = Selection(session=prepared.session.name, project=prepared.session.project.root)
        self.follow(prepared, context)

    def follow(self, prepared: Prepared, context: Context) -> None:
        self._context, self._effective, self._withheld = context, prepared.effective, prepared.withheld

    def answer(self, data: bytes) -> Iterator[bytes]:
        """The parts join into one InquiryReply."""
        try:
            for part in self._parts(data):
                yield part.SerializeToString()
            end = InquiryReply(whole=True)
        except (Refusal, DecodeError) as error:
            end = InquiryReply(error=printable(str(error)))
        except Exception:
            logging.exception("an inquiry failed")
            end = InquiryReply(error="the daemon could not answer. Its own output has the cause")
        yield end.SerializeToString()

    def _parts(self, data: bytes) -> Iterator[InquiryReply]:
        if len(data) > MAX_INQUIRY_BYTES:
            raise Refusal(f"a question from inside the sandbox has at most {MAX_INQUIRY_BYTES >> 10} KiB")
        inquiry = Inquiry.FromString(data)
        match inquiry.WhichOneof("question"):
            case "why":
                yield InquiryReply(why=why_pb2.WhyResponse(explanations=self._why(inquiry.why)))
            case "log":
                yield from (InquiryReply(pages=[page]) for page in self._pages(inquiry.log))
            case "stop_port" if own := self._session():
                yield InquiryReply(stopped=self._stop(own, inquiry.stop_port))
            case _:
                raise Refusal("the daemon does not know that question. It may be of another version")

    def _stop(self, own: Session, port: int) -> str:
        """The stop is a short run in the log, and does not happen unless it can be logged."""
        server = find_server(own, self._sessions.all(), port)
        command, mode = f"deedbox session stop {port}", self._effective.profile.mode
        run = new_record(own.name, command, self._context, own.project, mode, Verdict())
        note = f"stops `{server.program}` of {server.session.name}, on port {port}"
        self._log.begin(run)
        status = 1
        try:
            self._log.add(run.id, [Deed(time=time.time(), kind="syscall", target="kill", note=note)])
            stop_server(server)
            status = 0
        finally:
            self._log.end(run.id, Outcome(status=status))
            self._log.release(run.id)
        return f"stopped `{server.program}`, which had port {port}"

    def _why(self, request: why_pb2.WhyRequest) -> Iterator[why_pb2.Explanation]:
        subject = os.fsdecode(request.subject)
        if subject:
            caller = replace(self._context, cwd=os.path.join("/", os.fsdecode(request.context.cwd)))
            question = why.Question(subject, caller, self._effective, os.path.normpath)
            yield from why.explain(question, [request.kind])
            return
        with self._log.reader() as reader:
            run = self._last_run(reader, replace(self._own, denied=True))
        if run:
            yield from why.denials(self._log, replace(self._own, run=run, denied=True))
        yield from why.withheld_variables(self._withheld, self._effective.project.root)

    def _pages(self, request: log_pb2.ReadLogRequest) -> Iterator[log_pb2.ReadLogResponse]:
        asked = request.runs
        if request.follow:
            raise Refusal("--follow works only outside the sandbox")
        if asked.session not in ("", self._own.session):
            raise Refusal(f"inside the sandbox, the log shows only this session, {self._own.session}")
        selection = replace(self._own, missed=request.missed, denied=request.denied, last=asked.last)
        with self._log.reader() as reader:
            if asked.run:
                selection = replace(selection, run=self._whole_id(reader, asked.run))
            elif asked.last == 1:
                selection = replace(selection, run=self._last_run(reader, selection))
            yield from log.pages(reader.runs(selection), bare=not (request.missed or request.denied))

    def _whole_id(self, reader: Reader, start: str) -> str:
        """The log's own search would name other sessions' runs."""
        found = [run.record.id for run in reader.runs(self._own) if run.record.id.startswith(start)]
        if len(found) != 1:
            raise Refusal(f"this session has {len(found) or 'no'} runs that start with {start[:40]!r}")
        return found[0]

    def _last_run(self, reader: Reader, selection: Selection) -> str | None:
        """The very last run is the one that asks. This is the newest that ended, or has such findings."""
        wants_findings = selection.denied or selection.missed
        for run in reversed(list(reader.runs(replace(selection, last=_RUNS_SEARCHED)))):
            # A hook's record, such as the prompt for this very command, has no process.
            if (wants_findings or run.outcome) and any(deed.pid and not deed.probe for deed in run.deeds):
                return run.record.id
        return None
