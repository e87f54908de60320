"""deedbox undo: take back what a run did to files."""

import argparse
import os
import sys
import time
from collections.abc import Iterator, Mapping

from deedbox.api.text import first_few, number_of, printable, shortened
from deedbox.api.v1 import undo_pb2, undo_pb2_grpc
from deedbox.cli.options import add_root
from deedbox.connection import caller_context, connect

_EXIT_INCOMPLETE = 1
_MAX_SHOWN_PATHS = 20
_MAX_COMMAND_CHARACTERS = 80
# What the undo does about each thing that the run did.
_VERBS = {"added": "remove", "changed": "revert", "moved": "move back", "removed": "restore"}


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="deedbox undo",
        description="Take back what the project's last run did to files. Repeat it to walk further back. "
        "If a file has changed since, nothing is undone. An undo can be undone too, by its id.",
    )
    choice = add_choice(parser)
    choice.add_argument("--list", action="store_true", help="show the runs that can be undone")
    choice.add_argument("--forget", action="store_true", help="free the space that they take, for good")
    parser.add_argument("--dry-run", action="store_true", help="say what it would do, and change nothing")
    parser.add_argument("--force", action="store_true", help="go on over later changes, and keep them aside")
    return parser


def add_choice(parser: argparse.ArgumentParser) -> argparse._MutuallyExclusiveGroup:
    """The flags that choose runs, which `deedbox diff` has too."""
    add_root(parser)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--run", metavar="ID", type=_run_id, help="this run; the start of its id will do")
    choice.add_argument(
        "--session",
        metavar="NAME",
        nargs="?",
        const="",
        type=printable,
        help="all of a session's runs; without a name, the latest session that changed something",
    )
    return choice


def _run_id(text: str) -> str:
    """An unset variable in a script must not come to mean the last run."""
    if not text.strip():
        raise argparse.ArgumentTypeError("the id is empty")
    return printable(text.strip())


def main(argv: list[str]) -> int:
    options = parser().parse_args(argv)
    if (options.list or options.forget) and (options.dry_run or options.force):
        parser().error("--dry-run and --force go with an undo, not with --list or --forget")
    with connect() as channel:
        changes, context = undo_pb2_grpc.ChangesStub(channel), caller_context(root=options.root)
        if options.list:
            runs = changes.ListChanges(undo_pb2.ListChangesRequest(context=context))
            print("\n".join(map(_listed, runs)) or "No run has changes in this project.")
            return 0
        if options.forget:
            gone = changes.ForgetChanges(undo_pb2.ForgetChangesRequest(context=context))
            forgotten = number_of(gone.runs, "run")
            print(f"Forgot the changes of {forgotten}, which took {gone.bytes / 2**20:,.1f} MiB.")
            return 0
        request = undo_pb2.UndoRequest(
            context=context,
            run=options.run,
            session=options.session,
            dry_run=options.dry_run,
            force=options.force,
        )
        response = changes.Undo(request)
    print("\n".join(map(printable, _told(response, options.dry_run))))
    if response.lost_count:
        files = f"{number_of(response.lost_count, 'file')}, such as {os.fsdecode(response.lost[0])}"
        print(
            printable(f"deedbox: the store had no room to keep {files}, so those are not restored"),
            file=sys.stderr,
        )
    return _EXIT_INCOMPLETE if response.lost_count else 0


def _command(run: undo_pb2.ChangedRun) -> str:
    return shortened(os.fsdecode(run.command), _MAX_COMMAND_CHARACTERS)


def _totals(counts: Mapping[str, int]) -> str:
    parts = [f"{counts[kind]:,} {kind}" for kind in _VERBS if counts.get(kind)]
    if counts.get("git"):
        parts.append(f"{counts['git']:,} in .git")
    return ", ".join(parts)


def _listed(run: undo_pb2.ChangedRun) -> str:
    began = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(run.time))
    state = {"done": "", "undone": f"; undone by {run.undone_by}", "background": "; its jobs still run"}
    details = f"{_totals(run.counts)}; session {run.session}{state.get(run.state, '; ' + run.state)}"
    return printable(f"{run.run}  {began}  {_command(run)}") + "\n" + printable(f"{'':14}{details}")


def _told(response: undo_pb2.UndoResponse, dry_run: bool) -> Iterator[str]:
    for run in response.runs:
        yield f"{'Would undo' if dry_run else 'Undid'} {run.run}: {_command(run)}"
    most = len(response.paths) if dry_run else _MAX_SHOWN_PATHS
    for change in response.paths[:most]:
        source = f"{os.fsdecode(change.moved_to)} -> " if change.moved_to else ""
        yield f"  {_VERBS[change.kind]:10}{source}{os.fsdecode(change.path)}"
    in_git = response.counts.get("git", 0)
    if (more := sum(response.counts.values()) - in_git - len(response.paths[:most])) > 0:
        yield f"  and {more:,} more"
    if in_git:
        yield f"  and {number_of(in_git, 'path')} in .git"
    for run_id in response.ended:
        yield f"{'Would end' if dry_run else 'Ended'} what was still running of {run_id}."
    if response.displaced:
        displaced = first_few(list(map(os.fsdecode, response.displaced)), _MAX_SHOWN_PATHS)
        yield f"{'Would set' if dry_run else 'Set'} aside later changes to {displaced}."
    if response.undo:
        yield f"To take this back: deedbox undo --run {response.undo}"
