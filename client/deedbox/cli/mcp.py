"""deedbox mcp: give an MCP client a sandboxed shell and files."""

import argparse

from deedbox.api import DeedboxError
from deedbox.cli.options import add_root


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="deedbox mcp",
        description="An MCP server on stdin and stdout, with the tools run, read, write, list and denials.",
    )
    add_root(parser)
    parser.add_argument(
        "-p", "--profile", help="a built-in profile's name, or a path (default: the project's)"
    )
    options = parser.parse_args(argv)
    if options.profile == "":
        parser.error("--profile needs a value")
    try:
        from deedbox.adapters.mcp import serve
    except ImportError as error:
        raise DeedboxError(
            f"{error}. Install the mcp extra: in Deedbox's checkout, pip install '.[mcp]'"
        ) from None
    from deedbox.sdk import Sandbox

    with Sandbox(options.root, profile=options.profile or "", keep_shell=True) as sandbox:
        serve(sandbox)
    return 0
