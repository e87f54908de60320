"""deedbox learn: turn what was refused into a change to the profile."""

import argparse
import os

from deedbox.api.v1 import profiles_pb2, profiles_pb2_grpc
from deedbox.cli.log import add_selectors
from deedbox.cli.profile import print_change
from deedbox.connection import caller_context, connect


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="deedbox learn",
        description="Show the smallest change to .deedbox.toml that permits what this project's runs were "
        "denied, or did in audit mode. Secrets and guarded paths are never proposed.",
    )
    add_selectors(parser)
    parser.add_argument("--write", action="store_true", help="make the change")
    arguments = parser.parse_args(argv)
    if arguments.project:
        os.chdir(arguments.project)
    request = profiles_pb2.LearnProfileRequest(
        context=caller_context(),
        last=arguments.last,
        run=arguments.run,
        session=arguments.session,
        write=arguments.write,
    )
    with connect() as channel:
        print_change(profiles_pb2_grpc.ProfilesStub(channel).LearnProfile(request))
    return 0
