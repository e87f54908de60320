"""What several subcommands share in reading their arguments."""

import argparse

from deedbox.api.text import printable


def add_copilot_rules(parser: argparse.ArgumentParser) -> None:
    """Copilot keeps its rules on its command line, so Deedbox must be given them too."""
    for kind in ("deny", "allow"):
        summary = f"one of Copilot's {kind} rules, such as 'shell(git push)' (may be repeated)"
        parser.add_argument(f"--{kind}-tool", action="append", default=[], metavar="RULE", help=summary)


def add_root(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--root", metavar="DIR", type=_folder, help="the project is DIR, as for deedbox run")


def _folder(text: str) -> str:
    """An unset variable in a script must not come to mean the current folder."""
    if not text:
        raise argparse.ArgumentTypeError("the folder's name is empty")
    return text


def parse_with_command(parser: argparse.ArgumentParser, argv: list[str]) -> argparse.Namespace:
    """For a subcommand that takes a command's text. Words left over most likely belong to that."""
    options, extra = parser.parse_known_args(argv)
    if extra:
        parser.error(f"unrecognized arguments: {printable(' '.join(extra))}. Put a whole command in quotes")
    return options
