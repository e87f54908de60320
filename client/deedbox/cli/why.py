"""deedbox why: why a path, a host or a command is refused."""

import argparse
import json
import os
import shlex

from deedbox.api.text import printable
from deedbox.api.v1 import why_pb2, why_pb2_grpc
from deedbox.cli.options import parse_with_command
from deedbox.connection import caller_context, connect

_FIELDS = ("kind", "target", "decision", "rule", "source", "grant", "allow", "note")


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="deedbox why",
        description="Say what the sandbox would do about a path, a host, a variable or a command, which "
        "rule decides it, and what would allow it. Nothing runs. With no subject, explain the last run's "
        "denials, and list the variables that it did not get.",
    )
    parser.add_argument("-p", "--profile", help="a built-in name or a path")
    parser.add_argument("--agent", metavar="NAME", help="apply only this agent's rules")
    parser.add_argument("--json", action="store_true", help="print a JSON object a line")
    kinds = parser.add_mutually_exclusive_group()
    for kind in ("path", "host", "command"):
        kinds.add_argument(f"--{kind}", dest="kind", action="store_const", const=kind, help=f"it is a {kind}")
    parser.add_argument("subject", nargs="*", metavar="SUBJECT", help="quote a command that has options")
    options = parse_with_command(parser, argv)
    words = options.subject
    request = why_pb2.WhyRequest(
        context=caller_context(options.profile, options.agent),
        subject=os.fsencode(words[0] if len(words) == 1 else shlex.join(words)),
        kind=options.kind,
    )
    with connect() as channel:
        explanations = why_pb2_grpc.ExplanationsStub(channel).Why(request).explanations
    for explanation in explanations:
        fields = {name: os.fsdecode(getattr(explanation, name)) or None for name in _FIELDS}
        print(json.dumps(fields) if options.json else _describe(fields))
    if not explanations and not options.json:
        print("The last run was denied nothing.")
    return 0


def _describe(fields: dict[str, str | None]) -> str:
    details = (f"  {name:7}{fields[name]}" for name in _FIELDS[3:] if fields[name])
    return "\n".join(map(printable, (f"{fields['kind']} {fields['target']}: {fields['decision']}", *details)))
