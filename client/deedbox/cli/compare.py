"""deedbox compare: set the agents' rules beside what commands really do."""

import argparse
import json
import math
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from deedbox.api import DeedboxError
from deedbox.api.text import printable
from deedbox.api.v1 import compare_pb2, compare_pb2_grpc
from deedbox.cli.command_files import MAX_LINE_CHARS, as_bytes, read_commands
from deedbox.cli.compare_probes import ProbeView
from deedbox.cli.compare_view import CompareView
from deedbox.cli.log import deed_fields, wants_colour
from deedbox.cli.options import add_copilot_rules
from deedbox.connection import caller_context, connect

# Between lines of progress, where stderr is no terminal.
_PROGRESS_SECONDS = 5
_NO_RULES = "there is no deny or ask rule to probe. `deedbox profile check` finds misspelt keys"


def main(argv: list[str]) -> int:
    args = _parser().parse_intermixed_args(argv)
    context = caller_context(args.profile, None, args.deny_tool, args.allow_tool)
    options = compare_pb2.CompareOptions(context=context, agents=map(printable, args.agent), hooks=args.hooks)
    commands = None if args.file is None else _read(args.file)
    if args.patch and (commands or args.json):
        raise DeedboxError("--patch prints a diff of the rule files, so it goes with neither FILE nor --json")
    colour, width = wants_colour(), shutil.get_terminal_size((200, 0)).columns
    with connect() as channel:
        stub = compare_pb2_grpc.CompareStub(channel)
        if commands:
            request = compare_pb2.CompareCommandsRequest(
                options=options, commands=commands, timeout_seconds=args.timeout
            )
            outline, results = _gather(
                stub.CompareCommands(request), "compared", args.json and _comparison_json
            )
            misses = sum(result.outcome == "missed" for result in results)
            lines = CompareView(colour, width).comparisons(list(outline.agents), results)
        else:
            events = stub.ProbeRules(compare_pb2.ProbeRulesRequest(options=options))
            if args.patch:
                return _print_patch(next(events).outline)
            outline, results = _gather(events, "probed", args.json and _probe_json)
            if not results:
                raise DeedboxError(_NO_RULES)
            misses = sum(bool(each.deedbox) for result in results for each in result.spellings)
            lines = ProbeView(colour, width).probes(outline, results, args.all)
    if not args.json:
        sys.stdout.buffer.writelines(f"{line}\n".encode() for line in lines)
        sys.stdout.buffer.flush()
    if args.max_misses is not None and misses > args.max_misses:
        print(f"deedbox: {misses:,} missed, and --max-misses permits {args.max_misses:,}", file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="deedbox compare",
        description="Run each command of FILE in a throwaway view of the project, with no network. Set the "
        "rules' verdict on its text beside what it did. With no FILE, respell each of your deny and ask "
        "rules, and say what gets past and what to change.",
    )
    add = parser.add_argument
    add(
        "file",
        nargs="?",
        metavar="FILE",
        help='a command a line, JSON lines with "command", or a Claude Code or Codex transcript; - is stdin',
    )
    add(
        "--agent",
        action="append",
        default=[],
        metavar="NAME",
        help="claude, codex, gemini, copilot, cursor or antigravity; may be repeated (default: all found)",
    )
    add("--json", action="store_true", help="print a line for each command and agent, or for each rule")
    add("--all", action="store_true", help="list every rule, and not only those that leak most")
    add(
        "--patch", action="store_true", help="print only the patch of the project's rule files, for git apply"
    )
    add("--hooks", action="store_true", help="also replay your own pre-tool hooks, inside the sandbox")
    add("--max-misses", type=_count, metavar="N", help="exit 1 if there are more misses than this")
    add(
        "--timeout",
        type=_seconds,
        default=0,
        metavar="SECONDS",
        help="for each command of FILE (default: 30)",
    )
    add("-p", "--profile", help="a built-in profile's name, or a path")
    add_copilot_rules(parser)
    return parser


def _print_patch(outline: compare_pb2.CompareOutline) -> int:
    for patch in outline.patches:
        if not patch.in_project:
            folder = printable(os.fsdecode(patch.folder))
            print(f"deedbox: a patch for {folder} is left out; `deedbox compare` shows it", file=sys.stderr)
        elif sys.stdout.isatty():
            print(*patch.shown, sep="\n")
        else:
            sys.stdout.buffer.write(patch.diff)
    if not outline.patches:
        print("deedbox: there is nothing that a patch of the rule files would close", file=sys.stderr)
    return 0


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 0 or more")
    return int(text)


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")


def _read(name: str) -> list[compare_pb2.CommandToCompare]:
    shown = "stdin" if name == "-" else printable(name)
    try:
        with open(
            0 if name == "-" else name, encoding="utf-8-sig", errors="surrogateescape", closefd=name != "-"
        ) as file:
            commands = read_commands(iter(partial(file.readline, MAX_LINE_CHARS), ""))
    except (OSError, DeedboxError) as error:
        raise DeedboxError(f"cannot read {shown}: {getattr(error, 'strerror', error)}") from None
    return [compare_pb2.CommandToCompare(text=as_bytes(text), cwd=as_bytes(cwd)) for text, cwd in commands]


def _gather(
    events: Iterable[Any], verb: str, as_json: Callable[[Any], object] | None
) -> tuple[compare_pb2.CompareOutline, list[Any]]:
    """The outline and the results. JSON is printed as it comes, and progress goes to stderr."""
    outline, results = compare_pb2.CompareOutline(), []
    live, last_told = sys.stderr.isatty(), time.monotonic()

    def show(progress: str) -> None:
        if live:
            print(f"\r\x1b[K{progress}", end="", file=sys.stderr, flush=True)

    try:
        for event in events:
            show("")
            if event.HasField("outline"):
                outline = event.outline
                sys.stderr.writelines(f"deedbox: {warning}\n" for warning in outline.warnings)
            else:
                results.append(event.result)
                if as_json:
                    print(json.dumps(as_json(event.result)), flush=True)
            show(progress := f"deedbox: {verb} {len(results):,} of {outline.total:,}")
            if not live and time.monotonic() - last_told > _PROGRESS_SECONDS:
                last_told = time.monotonic()
                print(progress, file=sys.stderr)
    finally:
        show("")
    return outline, results


def _comparison_json(result: compare_pb2.Comparison) -> object:
    return {
        "command": result.command.decode(errors="surrogateescape"),
        "agent": result.agent or None,
        "verdict": result.verdict,
        "rule": result.rule or None,
        "source": os.fsdecode(result.source) or None,
        "outcome": result.outcome,
        "route": result.route or None,
        "status": result.status,
        "caveats": list(result.caveats),
        "hook_faults": _faults_json(result.hook_faults),
        "deeds": [deed_fields(deed) for deed in result.deeds],
        "deeds_left_out": result.deeds_left_out,
    }


def _probe_json(result: compare_pb2.ProbedRule) -> object:
    return {
        "agent": result.agent,
        "action": result.action,
        "rule": result.rule,
        "source": os.fsdecode(result.source),
        "stops": sum(not each.deedbox for each in result.spellings),
        "total": len(result.spellings),
        "note": result.note or None,
        "add": list(result.add),
        "hook_faults": _faults_json(result.hook_faults),
        "scripts": [
            {"script": each.script, "command": each.command, "certain": each.certain}
            for each in result.scripts
        ],
        "patched": [each.command for each in result.spellings if each.patched],
        "spellings": [
            {"command": each.command, "verdict": each.verdict, "deedbox": each.deedbox or None}
            for each in result.spellings
        ],
    }


def _faults_json(faults: Iterable[compare_pb2.HookFault]) -> object:
    return [{"hook": fault.hook, "problem": fault.problem} for fault in faults]
