"""deedbox install: send an agent's commands through Deedbox."""

import argparse

from deedbox.api.v1 import agents_pb2, agents_pb2_grpc
from deedbox.cli.options import add_copilot_rules
from deedbox.connection import caller_context, connect

AGENTS = ("claude", "codex", "gemini", "copilot", "cursor", "antigravity")


def main(argv: list[str]) -> int:
    parser = settings_parser(
        "install",
        "Add Deedbox's hooks to an agent's settings, so that every shell command runs in the sandbox. "
        "Installing again replaces the earlier options.",
    )
    parser.add_argument(
        "--auto-approve",
        nargs="?",
        const="once",
        choices=("once", "session"),
        help="skip the agent's prompt for a sandboxed command that no ask or deny rule matches; "
        "with session, Claude Code also remembers the command for the conversation",
    )
    parser.add_argument(
        "--mcp",
        action="store_true",
        help="also put this project's MCP servers in the sandbox, each with the variables of its entry",
    )
    add_copilot_rules(parser)
    arguments = parser.parse_args(argv)
    request = agents_pb2.InstallRequest(
        context=caller_context(None, arguments.agent, arguments.deny_tool, arguments.allow_tool),
        project=arguments.project,
        dry_run=arguments.dry_run,
        auto_approve=arguments.auto_approve,
        mcp=arguments.mcp,
    )
    with connect() as channel:
        changes = agents_pb2_grpc.AgentsStub(channel).Install(request)
    show(changes, arguments, "Installed for", "Already installed for")
    return 0


def settings_parser(command: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"deedbox {command}", description=description)
    parser.add_argument("agent", choices=AGENTS, metavar="AGENT", help=", ".join(AGENTS))
    scope = parser.add_mutually_exclusive_group()
    scope.add_argument("--user", action="store_true", help="change your own settings (the default)")
    scope.add_argument("--project", action="store_true", help="change this project's settings")
    parser.add_argument("--dry-run", action="store_true", help="show the change without making it")
    return parser


def show(changes: agents_pb2.SettingsChanges, arguments: argparse.Namespace, done: str, same: str) -> None:
    subject = f"{arguments.agent}, in {'this project' if arguments.project else 'your user settings'}"
    if not changes.diff:
        print(f"{same} {subject}. Nothing changed.")
    else:
        print(changes.diff, end="\n\n")
        print("Nothing changed: this was a dry run." if arguments.dry_run else f"{done} {subject}.")
    for note in changes.notes:
        print("-", note)
    if changes.standing:
        print("", *changes.standing, sep="\n")
