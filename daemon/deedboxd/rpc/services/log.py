"""The Log service: read, follow, verify and report."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator

import grpc
from msgspec.structs import replace

from deedbox.api.text import printable
from deedbox.api.v1 import log_pb2, log_pb2_grpc
from deedboxd.errors import Refusal
from deedboxd.host.project_root import find_project
from deedboxd.log import chain
from deedboxd.log.reader import Selection, StoredRun
from deedboxd.log.shipping import Shipping
from deedboxd.runs.daemon import Daemon
from deedboxd.runs.wire import deed_message, read_context
from deedboxd.tools.report.routes import route

_PAGE_BYTES = 256 * 1024


class LogService(log_pb2_grpc.LogServicer):
    def __init__(self, daemon: Daemon, shipping: Shipping) -> None:
        self._shipping = shipping
        self._log, self._records = daemon.log, daemon.records
        self._stopping = daemon.stopping

    def ReadLog(
        self, request: log_pb2.ReadLogRequest, call: grpc.ServicerContext
    ) -> Iterator[log_pb2.ReadLogResponse]:
        selection = replace(self._selection(request.runs), missed=request.missed, denied=request.denied)
        seen = chain.Head()
        if self._shipping.fault:
            yield log_pb2.ReadLogResponse(warning=printable(self._shipping.fault))
        while True:
            mark = self._log.head()
            with self._log.reader() as reader:
                # A session may be followed before its first run.
                if not request.follow or not (seen.seq or selection.session):
                    selection = reader.resolve(selection)
                after = seen.seq if reader.holds(seen) else 0
                bare = not (after or selection.missed or selection.denied)
                yield from pages(reader.runs(selection, after), bare)
                seen = reader.head
            if not request.follow:
                return
            selection = replace(selection, last=0)
            while not self._log.wait(mark, 0.5) and self._log.head() == mark:
                if self._stopping.is_set() or not call.is_active():
                    raise Refusal("the daemon stopped")

    def GetLogHead(self, request: log_pb2.GetLogHeadRequest, _: grpc.ServicerContext) -> log_pb2.LogHead:
        return _head(self._log.head())

    def VerifyLog(
        self, request: log_pb2.VerifyLogRequest, _: grpc.ServicerContext
    ) -> log_pb2.VerifyLogResponse:
        if not re.fullmatch(r"([0-9a-fA-F]{64})?", request.earlier_head):
            raise Refusal(f"a head is 64 hexadecimal digits, not {request.earlier_head[:80]!r}")
        try:
            found = self._log.verify(bytes.fromhex(request.earlier_head) or chain.GENESIS)
        except Refusal as fault:
            return log_pb2.VerifyLogResponse(fault=printable(str(fault)))
        return log_pb2.VerifyLogResponse(
            head=_head(found.head),
            entries=found.entries,
            dropped=found.dropped,
            dropped_findings=found.dropped_findings,
        )

    def MakeReport(
        self, requests: Iterator[log_pb2.MakeReportRequest], _: grpc.ServicerContext
    ) -> Iterator[log_pb2.MakeReportResponse]:
        from deedboxd.tools.report import exports, make

        first = next(requests, None)
        if not first or not first.HasField("options"):
            raise Refusal("a report's first request must hold its options")
        selection = self._selection(first.options.runs)
        runs = make.logged_runs(self._log, self._records, selection)
        if second := next(requests, None):
            merged = exports.merge(_exports(itertools.chain([second], requests)))
            runs = iter(exports.select(merged, selection))
        report = make.make_report(runs, first.options.format, read_context(first.options.context)).encode()
        for start in range(0, len(report), _PAGE_BYTES):
            yield log_pb2.MakeReportResponse(data=report[start : start + _PAGE_BYTES])

    def _selection(self, message: log_pb2.RunSelection) -> Selection:
        return Selection(
            run=message.run or None,
            session=message.session or None,
            project=self._project_at(os.fsdecode(message.project)) if message.project else None,
            last=message.last,
            since=message.since if message.HasField("since") else None,
            until=message.until if message.HasField("until") else None,
        )

    def _project_at(self, folder: str) -> str:
        """The folder itself if it was ever a run's project, or is not here. Else the project around it."""
        if not os.path.isabs(folder) or "\0" in folder:
            raise Refusal("a project is given by its absolute path")
        with self._log.reader() as reader:
            is_known = any(reader.runs(Selection(project=folder, last=1)))
        if is_known or not os.path.isdir(folder):
            return folder
        return find_project(folder, os.path.realpath(os.path.expanduser("~"))).root


def _exports(requests: Iterable[log_pb2.MakeReportRequest]) -> Iterator[tuple[str, Iterator[bytes]]]:
    current = (0, "the export")

    def export(request: log_pb2.MakeReportRequest) -> tuple[int, str]:
        nonlocal current
        if request.HasField("export_name"):
            current = (current[0] + 1, printable(os.fsdecode(request.export_name)))
        return current

    for (_, name), group in itertools.groupby(requests, export):
        yield name, (request.export_data for request in group)


def _head(head: chain.Head) -> log_pb2.LogHead:
    return log_pb2.LogHead(hash=head.link.hex(), length=head.seq)


def _run_message(run: StoredRun) -> log_pb2.LoggedRun:
    record = run.record
    return log_pb2.LoggedRun(
        id=record.id,
        session=record.session,
        time=record.time,
        command=os.fsencode(record.command),
        cwd=os.fsencode(record.cwd),
        project=os.fsencode(record.project),
        agent=record.agent or "",
        verdict=record.verdict,
        rule=printable(record.rule or ""),
        status=run.outcome.status if run.outcome else None,
        dropped=run.dropped,
    )


def _parts(runs: Iterable[StoredRun], bare: bool) -> Iterator[tuple[log_pb2.LoggedRun, int]]:
    """Runs in parts of at most about a page, each with its size. `bare` keeps runs that have no deed."""
    for run in runs:
        part, size, wanted = _run_message(run), 0, bare
        record = replace(run.record, command="")
        for deed in run.deeds:
            if size > _PAGE_BYTES:
                yield part, size
                part, size = _run_message(run), 0
            part.deeds.append(deed_message(record, deed))
            if deed.miss:
                part.deeds[-1].route = route(run.record.command, deed)
            size += part.deeds[-1].ByteSize()
            wanted = True
        if wanted:
            yield part, size + len(part.command) + 100


def pages(runs: Iterable[StoredRun], bare: bool) -> Iterator[log_pb2.ReadLogResponse]:
    host = printable(os.uname().nodename)
    parts: list[log_pb2.LoggedRun] = []
    filled = 0
    try:
        for part, size in _parts(runs, bare):
            parts.append(part)
            if (filled := filled + size) > _PAGE_BYTES:
                yield log_pb2.ReadLogResponse(runs=parts, host=host)
                parts, filled = [], 0
    except Exception:
        yield log_pb2.ReadLogResponse(runs=parts, host=host, caught_up=True)
        raise
    yield log_pb2.ReadLogResponse(runs=parts, host=host, caught_up=True)
