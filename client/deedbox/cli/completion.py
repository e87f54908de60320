"""deedbox completion: print a shell's completion script, made from each subcommand's own options."""

import argparse
import importlib
import re
from contextlib import suppress
from typing import cast
from unittest.mock import patch

from deedbox.entry import COMMANDS, module_of

# A line of a hand-written help text, such as "  -p, --profile PROFILE   a built-in profile's name".
_OPTION = re.compile(r"^  (-\w, --[\w-]+|-[\w-]+)(?: (\S+))?  +(.*)", re.MULTILINE)


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="deedbox completion",
        description='Print a completion script. For one shell, use: eval "$(deedbox completion bash)"',
    )
    parser.add_argument("shell", choices=("bash", "zsh"))
    shell = parser.parse_args(argv).shell
    import shtab

    whole = argparse.ArgumentParser(prog="deedbox")
    whole.add_argument("--version", action="version")
    commands = whole.add_subparsers()
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, parents=[_parser_of(name)], add_help=False)
        for action in command._actions:
            if not action.choices:
                vars(action)["complete"] = shtab.FILE
    print(shtab.complete(whole, shell))
    return 0


def _parser_of(name: str) -> argparse.ArgumentParser:
    """A subcommand's parser: the one that answers its --help."""
    module = importlib.import_module(module_of(name))
    if not hasattr(module, "HELP"):
        with (
            patch.object(argparse.ArgumentParser, "print_help", autospec=True) as asked,
            suppress(SystemExit),
        ):
            module.main(["--help"])
        return cast(argparse.ArgumentParser, asked.call_args.args[0])
    # The quick-starting commands do without argparse, so their options are read from their help.
    parser = argparse.ArgumentParser(add_help=False)
    for flags, value, summary in _OPTION.findall(module.HELP):
        action = parser.add_argument(*flags.split(", "), action="append" if value else "count", help=summary)
        action.choices = value.split("|") if "|" in value else None
    return parser
