"""deedbox profile: show, check or import a profile."""

import argparse
import json
import os
import sys
from itertools import groupby

from deedbox.api.text import printable
from deedbox.api.v1 import profiles_pb2, profiles_pb2_grpc
from deedbox.connection import caller_context, connect

_WIDEST_COLUMN = 44


def main(argv: list[str]) -> int:
    arguments = _parser().parse_args(argv)
    context = caller_context(getattr(arguments, "profile", None), getattr(arguments, "agent", None))
    with connect() as channel:
        profiles = profiles_pb2_grpc.ProfilesStub(channel)
        if arguments.action == "check":
            return _print_check(profiles.CheckProfile(profiles_pb2.CheckProfileRequest(context=context)))
        if arguments.action == "show":
            reply = profiles.ShowProfile(profiles_pb2.ShowProfileRequest(context=context))
            _print_profile(reply, arguments.json)
        else:
            path = os.fsencode(arguments.file)
            request = profiles_pb2.ImportProfileRequest(context=context, path=path, write=arguments.write)
            print_change(profiles.ImportProfile(request))
    return 0


def print_change(change: profiles_pb2.ProfileChange) -> None:
    """The diff goes to stdout, and everything else to stderr."""
    if change.diff:
        print(change.diff, flush=True)
    path = _shown(change.path)
    if not change.diff:
        outcome = f"There is nothing to add to {path}."
    elif not change.written:
        outcome = "Nothing was written. To make this change, add --write."
    else:
        outcome = f"Wrote {path}." + (" Read it, then run `deedbox trust`." if change.needs_trust else "")
    print(*change.notes, outcome, sep="\n", file=sys.stderr)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="deedbox profile", description="A profile is what the sandbox permits."
    )
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    show, check, bring = (
        actions.add_parser(name, help=summary, description=summary.capitalize() + ".")
        for name, summary in (
            ("show", "list every entry in force, and where it came from"),
            ("check", "find mistakes in the profile (status 125) and in the agents' rules (status 1)"),
            ("import", "carry another sandbox's settings over, and list what does not fit"),
        )
    )
    for action in (show, check):
        action.add_argument("-p", "--profile", help="a built-in profile's name, or a path")
    show.add_argument("--json", action="store_true", help="print one JSON object")
    check.add_argument("--agent", metavar="NAME", help="only this agent's rules")
    bring.add_argument(
        "file",
        nargs="?",
        default="",
        help="sandbox-runtime's settings, or Claude Code's with a sandbox block (default: the usual places)",
    )
    bring.add_argument("--write", action="store_true", help="make the change to .deedbox.toml")
    return parser


def _print_profile(reply: profiles_pb2.ShowProfileResponse, as_json: bool) -> None:
    if as_json:
        settings = []
        for each in reply.settings:
            value, source = json.loads(each.value), os.fsdecode(each.source)
            settings.append({"key": each.key, "name": each.name or None, "value": value, "source": source})
        project = os.fsdecode(reply.project)
        print(json.dumps({"project": project, "trusted": not reply.untrusted, "settings": settings}))
    else:
        print("Project:", _shown(reply.project))
        for key, group in groupby(reply.settings, lambda setting: setting.key):
            print(f"\n{key}")
            for setting in group:
                value = f"{setting.name} = " * bool(setting.name) + str(json.loads(setting.value))
                print(f"  {printable(value):<{_WIDEST_COLUMN}}  {_shown(setting.source)}")
    if reply.untrusted:
        sys.stdout.flush()
        print("deedbox:", reply.untrusted, file=sys.stderr)


def _print_check(reply: profiles_pb2.CheckProfileResponse) -> int:
    print("The profile is valid:", ", ".join(map(_shown, reply.files)) or "only built-in ones apply")
    for source in dict.fromkeys(problem.source for problem in reply.problems):
        print(f"\n{_shown(source)}")
        for problem in (each for each in reply.problems if each.source == source):
            print(f"  {problem.rule}: {problem.message}")
            print(f"    write instead: {problem.fix}" if problem.fix else f"    fix: {problem.advice}")
    return 1 if reply.problems else 0


def _shown(path: bytes) -> str:
    return printable(os.fsdecode(path))
