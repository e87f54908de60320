"""Sends deeds to an OpenTelemetry receiver, as log records over OTLP/HTTP.

The log is the queue. A cursor on disk moves on only when the receiver has answered for all before it, so
an outage or a restart repeats a few records at most, and `log.record.uid` tells which. A request that the
receiver rejects for its content is not sent again, as OTLP requires. Its deeds stay in the log.
"""

import logging
import os
import ssl
import threading
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import requests
from msgspec import Struct
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.logs import LogRecord, SeverityNumber
from opentelemetry.sdk.logs import ReadableLogRecord
from opentelemetry.sdk.logs.export import LogRecordExportResult
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from deedbox.api import VERSION
from deedboxd.config.daemon_settings import OtlpSettings
from deedboxd.errors import Refusal
from deedboxd.host.state_file import read_state, write_state
from deedboxd.log.chain import Head
from deedboxd.log.entries import clip, is_finding
from deedboxd.log.store import Log
from deedboxd.policy.deeds import Deed, RunRecord

_CURSOR_VERSION = 1
_ENTRIES_PER_ROUND = 200
# Receivers commonly reject requests over 4 MiB.
_REQUEST_BYTES = 1 << 20
_VALUE_CHARS = 4096
_TIMEOUT_SECONDS = 5
# Bad Request, Content Too Large and Unprocessable Content: the same records can never be accepted.
_REJECTIONS = (400, 413, 422)


class _Session(requests.Session):
    """Keeps why the last request failed. The SDK does not say, and takes a redirect for a delivery."""

    fault = ""
    is_rejected = False

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        self.is_rejected = False
        try:
            response = super().send(request, **options)
        except OSError as error:
            cause: BaseException = error
            while cause.__context__:
                cause = cause.__context__
            self.fault = str(cause)
            raise
        self.fault = "" if 200 <= response.status_code < 300 else f"HTTP status {response.status_code}"
        self.is_rejected = response.status_code in _REJECTIONS
        return response


class _Cursor(Struct):
    """The last entry of the log that the receiver has taken."""

    seq: int
    link: str


class Exporter:
    def __init__(self, log: Log, settings: OtlpSettings) -> None:
        self.settings = settings
        self._log = log
        self._cursor_path = os.path.dirname(log.path) + "/otlp-cursor.json"
        url = settings.endpoint.rstrip("/").removesuffix("/v1/logs") + "/v1/logs"
        # Left alone, requests would trust its own list of authorities and not the system's.
        authority = (
            settings.ca_file
            or os.environ.get("OTEL_EXPORTER_OTLP_CERTIFICATE")
            or ssl.get_default_verify_paths().cafile
        )
        self._session = _Session()
        self._sender = OTLPLogExporter(
            url, authority, headers=settings.headers, timeout=_TIMEOUT_SECONDS, session=self._session
        )
        about = {"service.name": "deedbox", "service.version": VERSION, "host.name": os.uname().nodename}
        self._resource = Resource.create(about)
        self._scope = InstrumentationScope("deedbox", VERSION)
        self._cursor = self._read_cursor()
        # How many deeds the receiver has rejected since this exporter began.
        self.rejected = 0

    def send_all(self, stopping: threading.Event) -> None:
        """Sends what the log holds past the cursor. Raises Refusal if the receiver does not take it."""
        while not stopping.is_set() and self._log.head() != self._cursor:
            with self._log.reader() as reader:
                # A log that was replaced is sent from its start.
                after = self._cursor.seq if reader.holds(self._cursor) else 0
                request: list[ReadableLogRecord] = []
                size = 0
                end = reader.head_at(min(after + _ENTRIES_PER_ROUND, reader.head.seq))
                for head, run, deeds in reader.batches(after, end.seq):
                    for index, deed in enumerate(deeds):
                        record = _record(f"{head.link.hex()[:24]}-{index}", run, deed)
                        request.append(ReadableLogRecord(record, self._resource, self._scope))
                        size += len(str(record.attributes).encode())
                        if size > _REQUEST_BYTES:
                            self._send(request)
                            request, size = [], 0
            self._send(request)
            self._save_cursor(end)
            if end == reader.head:
                return

    def close(self) -> None:
        self._sender.shutdown()

    def _send(self, records: list[ReadableLogRecord]) -> None:
        if not records:
            return
        if self._sender.export(records) == LogRecordExportResult.SUCCESS and not self._session.fault:
            return
        host, why = (
            urlsplit(self.settings.endpoint).hostname,
            self._session.fault or "see the daemon's output",
        )
        if not self._session.is_rejected:
            raise Refusal(f"the OTLP receiver at {host} did not take them ({why})")
        self.rejected += len(records)
        logging.warning("the OTLP receiver at %s rejected %d deeds (%s)", host, len(records), why)

    def _read_cursor(self) -> Head:
        try:
            saved = read_state(self._cursor_path, _Cursor, _CURSOR_VERSION, "delete it")
            return Head(saved.seq, bytes.fromhex(saved.link)) if saved else Head()
        except (Refusal, ValueError):
            logging.warning("%s cannot be read, so the whole log is sent again", self._cursor_path)
            return Head()

    def _save_cursor(self, head: Head) -> None:
        self._cursor = head
        write_state(self._cursor_path, _Cursor(head.seq, head.link.hex()), _CURSOR_VERSION)


def _utf8(text: str) -> str:
    return os.fsencode(clip(text, _VALUE_CHARS)).decode(errors="backslashreplace")


def _attributes(run: RunRecord, deed: Deed) -> Iterator[tuple[str, str | int | list[str]]]:
    about_run = {"run": run.id, "session": run.session, "command": run.command, "project": run.project}
    about_run |= {"agent": run.agent or "", "verdict": run.verdict}
    about_deed = {
        name: getattr(deed, name) for name in deed.__struct_fields__ if name not in ("time", "grant")
    }
    for name, value in (about_run | about_deed).items():
        if value and isinstance(value, tuple):
            yield f"deedbox.{name}", _utf8("\0".join(value)).split("\0")
        elif value:
            yield f"deedbox.{name}", _utf8(value) if isinstance(value, str) else value


def _record(uid: str, run: RunRecord, deed: Deed) -> LogRecord:
    severity = SeverityNumber.WARN if is_finding(deed) else SeverityNumber.INFO
    what = " ".join(deed.argv) if deed.kind == "exec" and deed.argv else deed.target
    return LogRecord(
        timestamp=int(deed.time * 1e9),
        event_name="deedbox.deed",
        severity_number=severity,
        severity_text=severity.name,
        body=_utf8(clip(f"{deed.decision} {deed.kind} {what}", 200)),
        attributes={"log.record.uid": uid, **dict(_attributes(run, deed))},
    )
