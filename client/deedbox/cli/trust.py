"""deedbox trust: accept the project's profile as it is now."""

import argparse
import os

from deedbox.api.text import printable
from deedbox.api.v1 import profiles_pb2, profiles_pb2_grpc
from deedbox.connection import caller_context, connect


def parser() -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(
        prog="deedbox trust",
        description="Trust this project's .deedbox.toml and the files that it extends, as they are now, "
        "and the extra folders in its settings for agents. It asks nothing, so read them first.",
    )
    made.add_argument("--only", action="store_true", help="withdraw trust from every earlier version")
    return made


def main(argv: list[str]) -> int:
    request = profiles_pb2.TrustProfileRequest(context=caller_context(), only=parser().parse_args(argv).only)
    with connect() as channel:
        reply = profiles_pb2_grpc.ProfilesStub(channel).TrustProfile(request)
    files = ", ".join(printable(os.fsdecode(path)) for path in reply.files)
    if not files:
        print("This project has no .deedbox.toml, so there is nothing to trust. `deedbox init` writes one.")
    elif reply.widened:
        print(f"Trusted {files}. It widens the sandbox with:", *reply.widened, sep="\n  ")
    else:
        print(f"Trusted {files}. It widens nothing.")
    return 0
