"""deedbox why: why a path, a host or a command is refused."""

import argparse
import json
import os
import shlex
from collections.abc import Iterator

from deedbox import inside
from deedbox.api.subjects import absolute, kinds_of
from deedbox.api.text import printable
from deedbox.api.v1 import why_pb2, why_pb2_grpc
from deedbox.api.v1.common_pb2 import Context
from deedbox.api.v1.inquiries_pb2 import Inquiry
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
    subject = words[0] if len(words) == 1 else shlex.join(words)
    if inside.is_in_agents_shell():
        if options.profile or options.agent:
            parser.error("inside the sandbox the session's own policy answers, so leave out -p and --agent")
        explanations = list(_from_inside(subject, options.kind or ""))
    else:
        context = caller_context(options.profile, options.agent)
        request = why_pb2.WhyRequest(context=context, subject=os.fsencode(subject), kind=options.kind)
        with connect() as channel:
            explanations = list(why_pb2_grpc.ExplanationsStub(channel).Why(request).explanations)
    for explanation in explanations:
        fields = {name: os.fsdecode(getattr(explanation, name)) or None for name in _FIELDS}
        print(json.dumps(fields) if options.json else _describe(fields))
    if not explanations and not options.json:
        print("The last run was denied nothing.")
    return 0


def _from_inside(subject: str, given: str) -> Iterator[why_pb2.Explanation]:
    """The daemon follows no link for a run, so a path is resolved here, as the run sees it."""
    cwd, home = os.getcwd(), os.path.expanduser("~")
    for kind in [given] if given or not subject else kinds_of(subject, cwd, home):
        text = os.path.realpath(absolute(subject, cwd, home)) if subject and kind == "path" else subject
        request = why_pb2.WhyRequest(
            context=Context(cwd=os.fsencode(cwd)), subject=os.fsencode(text), kind=kind
        )
        yield from inside.ask(Inquiry(why=request)).why.explanations


def _describe(fields: dict[str, str | None]) -> str:
    details = (f"  {name:7}{fields[name]}" for name in _FIELDS[3:] if fields[name])
    return "\n".join(map(printable, (f"{fields['kind']} {fields['target']}: {fields['decision']}", *details)))
