"""deedbox log: what runs did, and what the rules missed."""

import argparse
import json
import os
import sys
from collections.abc import Iterator

from deedbox import inside
from deedbox.api import EXPORT_VERSION
from deedbox.api.text import printable
from deedbox.api.v1 import common_pb2, log_pb2, log_pb2_grpc
from deedbox.api.v1.inquiries_pb2 import Inquiry
from deedbox.cli.log_view import LogView
from deedbox.connection import connect

_LATEST_RUNS = 20


def add_selectors(parser: argparse.ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--last", action="store_true", help="only the run that began last")
    group.add_argument("--run", metavar="ID", type=_name, help="only this run; the start of its id is enough")
    group.add_argument("--session", metavar="NAME", type=_name, help="only this session's runs")
    parser.add_argument(
        "--project",
        metavar="DIR",
        nargs="?",
        const=".",
        type=_project,
        help="only the runs of the project at DIR (default: the one that you stand in)",
    )


def selected_runs(args: argparse.Namespace) -> log_pb2.RunSelection:
    return log_pb2.RunSelection(run=args.run, session=args.session, last=int(args.last), project=args.project)


def _project(text: str) -> bytes:
    if not text or os.path.isfile(text):
        raise argparse.ArgumentTypeError(f"{text!r} is no folder; for this project, write --project .")
    return os.fsencode(os.path.realpath(text))


def _name(text: str) -> str:
    """An empty name is most likely an unset variable, and must not select everything."""
    if not text:
        raise argparse.ArgumentTypeError("it is empty")
    return printable(text)


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="deedbox log",
        description="Show what runs did, and what the rules missed. "
        f"With no option it shows the latest {_LATEST_RUNS} runs.",
    )
    add_selectors(parser)
    parser.add_argument("--missed", action="store_true", help="only forbidden deeds that got past the rules")
    parser.add_argument("--denied", action="store_true", help="only deeds that were stopped")
    parser.add_argument("-f", "--follow", action="store_true", help="go on showing deeds as they happen")
    parser.add_argument("--json", action="store_true", help="print every selected deed, one a line")
    parser.add_argument(
        "--verify",
        nargs="?",
        const=True,
        metavar="HEAD",
        help="check the whole log's hash chain, and that it passes through HEAD; exit 1 if not",
    )
    args = parser.parse_args(argv)
    narrowed = args.last or args.run or args.session or args.missed or args.denied
    if args.verify is not None and (narrowed or args.follow or args.project):
        parser.error("--verify checks the whole log, so it goes only with --json")
    if args.verify == "":
        parser.error("the HEAD after --verify is empty")
    request = log_pb2.ReadLogRequest(
        runs=selected_runs(args), missed=args.missed, denied=args.denied, follow=args.follow
    )
    if not narrowed and not args.json:
        request.runs.last = _LATEST_RUNS
    if args.verify:
        head = "" if args.verify is True else printable(args.verify.strip())
        with connect() as channel:
            verdict = log_pb2_grpc.LogStub(channel).VerifyLog(log_pb2.VerifyLogRequest(earlier_head=head))
        return _show_verdict(verdict, args.json)
    lines = _json_page if args.json else LogView(request, wants_colour()).page
    for page in _pages(request):
        if page.warning:
            print(f"deedbox: {page.warning}", file=sys.stderr)
        sys.stdout.buffer.writelines(f"{line}\n".encode() for line in lines(page))
        sys.stdout.buffer.flush()
    return 0


def _pages(request: log_pb2.ReadLogRequest) -> Iterator[log_pb2.ReadLogResponse]:
    if inside.is_in_agents_shell():
        yield from inside.ask(Inquiry(log=request)).pages
    else:
        with connect() as channel:
            yield from log_pb2_grpc.LogStub(channel).ReadLog(request)


def wants_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _show_verdict(reply: log_pb2.VerifyLogResponse, as_json: bool) -> int:
    if as_json:
        counts = {name: getattr(reply, name) for name in ("entries", "dropped", "dropped_findings")}
        print(json.dumps({"fault": reply.fault or None, "head": reply.head.hash or None, **counts}))
    elif reply.fault:
        print(f"deedbox: {reply.fault}", file=sys.stderr)
    else:
        print(f"The log is intact: {reply.entries:,} entries.\nhead {reply.head.hash}")
        if reply.dropped:
            print(f"Its limits dropped {reply.dropped:,} more, {reply.dropped_findings:,} with findings.")
    return 1 if reply.fault else 0


def _json_page(page: log_pb2.ReadLogResponse) -> Iterator[str]:
    for run in page.runs:
        yield from _json_lines(run, page.host)


def _json_lines(run: log_pb2.LoggedRun, host: str) -> Iterator[str]:
    command = os.fsdecode(run.command)
    about_run = {
        "host": host,
        "project": os.fsdecode(run.project),
        "cwd": os.fsdecode(run.cwd),
        "agent": run.agent or None,
        "verdict": run.verdict,
        "verdict_rule": run.rule or None,
        "status": run.status if run.HasField("status") else None,
        "version": EXPORT_VERSION,
    }
    for deed in run.deeds:
        start = {"time": deed.time, "run": run.id, "session": run.session, "command": command}
        yield json.dumps(start | deed_fields(deed) | {"route": deed.route or None} | about_run)


def deed_fields(deed: common_pb2.Deed) -> dict[str, object]:
    return {
        "time": deed.time,
        "kind": deed.kind,
        "target": os.fsdecode(deed.target),
        "argv": [os.fsdecode(word) for word in deed.argv],
        "pid": deed.pid,
        "ppid": deed.ppid,
        "chain": [os.fsdecode(program) for program in deed.chain],
        "decision": deed.decision,
        "rule": deed.rule or None,
        "source": os.fsdecode(deed.source) or None,
        "miss": deed.miss or None,
        "count": deed.count,
        "grant": deed.grant or None,
        "note": deed.note or None,
        "destination": os.fsdecode(deed.destination) or None,
        "sent": deed.sent,
        "received": deed.received,
        "probe": deed.probe,
    }
