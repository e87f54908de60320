"""deedbox report: what the rules missed, and what runs did, over a run, a session or a period."""

import argparse
import os
import re
import sys
import time
from collections.abc import Iterator
from datetime import datetime

from deedbox.api import DeedboxError
from deedbox.api.text import printable
from deedbox.api.v1 import log_pb2, log_pb2_grpc
from deedbox.cli.log import add_selectors, selected_runs
from deedbox.connection import caller_context, connect

_FORMATS = {".txt": "text", ".md": "markdown", ".json": "json", ".html": "html"}
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_PIECE_BYTES = 1 << 20


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="deedbox report",
        description="Report the misses by rule and by how they got past, then rule hits, unused rules, a "
        "timeline, process trees, files changed and hosts reached. With no option it covers the whole log.",
    )
    parser.add_argument(
        "exports",
        nargs="*",
        metavar="FILE",
        help="merge these outputs of `deedbox log --json` and report them, not the log; - is stdin",
    )
    add_selectors(parser)
    when = "an age (30m, 12h, 7d) or a local time (2026-01-31, 2026-01-31T09:00)"
    parser.add_argument("--since", metavar="WHEN", type=_moment, help=f"only runs from then on: {when}")
    parser.add_argument("--until", metavar="WHEN", type=_moment, help="only runs that began before then")
    parser.add_argument(
        "--format", choices=_FORMATS.values(), help="by default, as -o's ending says, or text"
    )
    parser.add_argument("--json", dest="format", action="store_const", const="json", help="--format json")
    parser.add_argument("-o", "--output", metavar="FILE", help="write the report there, not to stdout")
    args = parser.parse_intermixed_args(argv)
    runs = selected_runs(args)
    runs.MergeFrom(log_pb2.RunSelection(since=args.since, until=args.until))
    ending = os.path.splitext(args.output or "")[1].lower()
    form = args.format or _FORMATS.get(".html" if ending == ".htm" else ending, "text")
    if args.output and os.path.realpath(args.output) in map(os.path.realpath, args.exports):
        parser.error(f"{printable(args.output)} is one of the exports, and would be overwritten")
    report = _make(log_pb2.ReportOptions(context=caller_context(), runs=runs, format=form), args.exports)
    if args.output in (None, "-"):
        sys.stdout.buffer.writelines(report)
    else:
        try:
            with open(args.output, "wb") as file:
                file.writelines(report)
        except OSError as error:
            raise DeedboxError(f"cannot write {printable(args.output)}: {error.strerror}") from None
    return 0


def _moment(text: str) -> float:
    if age := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])", text.strip()):
        return time.time() - float(age[1]) * _SECONDS[age[2]]
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not an age like 7d or a date like 2026-01-31"
        ) from None


def _make(options: log_pb2.ReportOptions, exports: list[str]) -> list[bytes]:
    # gRPC draws requests on a thread of its own, so a failure to read is carried out by hand.
    failures: list[str] = []

    def requests() -> Iterator[log_pb2.MakeReportRequest]:
        yield log_pb2.MakeReportRequest(options=options)
        for name in exports:
            try:
                with open(0 if name == "-" else name, "rb", buffering=0, closefd=name != "-") as file:
                    yield log_pb2.MakeReportRequest(export_name=os.fsencode("stdin" if name == "-" else name))
                    while piece := file.read(_PIECE_BYTES):
                        yield log_pb2.MakeReportRequest(export_data=piece)
            except OSError as error:
                failures.append(f"cannot read {printable(name)}: {error.strerror}")
                return

    with connect() as channel:
        try:
            return [reply.data for reply in log_pb2_grpc.LogStub(channel).MakeReport(requests())]
        finally:
            if failures:
                raise DeedboxError(failures[0])
