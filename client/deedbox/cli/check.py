"""deedbox check: what the agents' own rules say of a command's text."""

import argparse
import json
import os

from deedbox.api.text import printable
from deedbox.api.v1 import rules_pb2, rules_pb2_grpc
from deedbox.cli.options import add_copilot_rules, parse_with_command
from deedbox.connection import caller_context, connect

_WITHOUT_A_RULE = {
    "allow": "the agent runs it without a rule",
    "none": "no deny or ask rule fires, and no allow rule covers all of it",
}


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="deedbox check",
        description="Print the verdict that the agent's own rules give on a command's text: deny, ask, allow "
        "or none. Nothing runs, and the status is 0 whatever the verdict.",
    )
    parser.add_argument("text", metavar="TEXT", help="the command, quoted as one argument")
    parser.add_argument(
        "--agent",
        metavar="NAME",
        help="claude, codex, gemini, copilot, cursor or antigravity (default: the strictest of those found)",
    )
    parser.add_argument("--json", action="store_true", help="print verdict, rule and source as JSON")
    add_copilot_rules(parser)
    options = parse_with_command(parser, argv)
    context = caller_context(None, options.agent, options.deny_tool, options.allow_tool)
    request = rules_pb2.CheckTextRequest(context=context, text=os.fsencode(options.text))
    with connect() as channel:
        reply = rules_pb2_grpc.RulesStub(channel).CheckText(request)
    source = os.fsdecode(reply.source)
    if options.json:
        print(json.dumps({"verdict": reply.verdict, "rule": reply.rule or None, "source": source or None}))
    elif reply.rule:
        print(f"{reply.verdict}: {reply.rule} ({printable(source)})")
    else:
        print(f"{reply.verdict}: {_WITHOUT_A_RULE[reply.verdict]}")
    return 0
