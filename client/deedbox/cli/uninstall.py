"""deedbox uninstall: undo install."""

from deedbox.api.v1 import agents_pb2, agents_pb2_grpc
from deedbox.cli.install import settings_parser, show
from deedbox.connection import caller_context, connect


def main(argv: list[str]) -> int:
    parser = settings_parser(
        "uninstall",
        "Take Deedbox out of an agent's settings and this project's MCP servers, and leave the rest alone.",
    )
    arguments = parser.parse_args(argv)
    request = agents_pb2.UninstallRequest(
        context=caller_context(agent=arguments.agent), project=arguments.project, dry_run=arguments.dry_run
    )
    with connect() as channel:
        changes = agents_pb2_grpc.AgentsStub(channel).Uninstall(request)
    show(changes, arguments, "Uninstalled for", "Not installed for")
    return 0
