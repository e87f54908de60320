"""deedbox diff: what a run changed, as a patch."""

import argparse
import os
import sys
from collections.abc import Iterable, Iterator

from deedbox.api.text import printable
from deedbox.api.v1 import undo_pb2, undo_pb2_grpc
from deedbox.cli.log import wants_colour
from deedbox.cli.undo import add_choice
from deedbox.connection import caller_context, connect

_BOLD = "1"
_STYLES = {"+": "32", "-": "31", "@": "36"}


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="deedbox diff",
        description="Show what the project's last run changed. In a pipe it is a patch for `git apply`. "
        "Hidden and masked files, and git's own folders, are left out.",
    )
    add_choice(parser)
    parser.add_argument("--all", action="store_true", help="include build output, such as node_modules")
    return parser


def main(argv: list[str]) -> int:
    options, is_terminal = parser().parse_args(argv), sys.stdout.isatty()
    request = undo_pb2.DiffRequest(
        context=caller_context(root=options.root),
        run=options.run,
        session=options.session,
        all=options.all,
        omit_binary=is_terminal,
    )
    notes: list[str] = []

    def parts(responses: Iterable[undo_pb2.DiffResponse]) -> Iterator[bytes]:
        for response in responses:
            notes.extend(response.notes)
            yield response.patch

    with connect() as channel:
        patch = parts(undo_pb2_grpc.ChangesStub(channel).Diff(request))
        if is_terminal:
            sys.stdout.writelines(_for_terminal(patch, wants_colour()))
        else:
            sys.stdout.buffer.writelines(patch)
    sys.stdout.flush()
    for note in notes:
        print("deedbox:", note, file=sys.stderr)
    return 0


def _for_terminal(parts: Iterable[bytes], colour: bool) -> Iterator[str]:
    """A file's content is hostile text, so its control characters are written as escapes."""
    rest, in_header = b"", False
    for part in parts:
        *lines, rest = (rest + part).split(b"\n")
        for line in map(os.fsdecode, lines):
            in_header = line.startswith("diff ") or (in_header and not line.startswith("@@"))
            style = _BOLD if in_header else _STYLES.get(line[:1])
            text = "\t".join(map(printable, line.split("\t")))
            yield f"\x1b[{style}m{text}\x1b[0m\n" if colour and style else text + "\n"
