"""The deedbox command. It imports only the subcommand that was asked for."""

import os
import sys

from deedbox.api import EXIT_FAILED, VERSION, DeedboxError

COMMANDS = {
    "run": "run a command in the sandbox",
    "log": "show what runs did, and what the rules missed",
    "diff": "show what a run changed",
    "undo": "take back what a run changed",
    "check": "give the agents' rules' verdict on a command's text",
    "why": "explain why a path, host or command is refused",
    "allow": "let this project's runs do one more thing",
    "approve": "answer a run that waits for a person",
    "init": "write a profile that fits this project",
    "trust": "accept a project's profile that widens the sandbox",
    "profile": "show, check or import a profile",
    "learn": "suggest a profile from what runs did",
    "compare": "try commands against the agents' rules and the sandbox",
    "report": "write a report of the log",
    "ci": "run a build step, and fail it on a denial or a miss",
    "install": "send an agent's commands through Deedbox",
    "uninstall": "reverse install",
    "hook": "answer an agent's hook (agents call this)",
    "mcp": "give an MCP client a sandboxed shell",
    "mcp-server": "run an MCP server in the sandbox (agents call this)",
    "session": "list or end sessions",
    "cache": "list or clear what runs wrote to package caches",
    "daemon": "start, stop, inspect or install the daemon",
    "doctor": "check that this machine can run the sandbox",
    "completion": "print a completion script for bash or zsh",
}
# Agents call these two for every command, so they lie in the package that starts quickly.
_PER_COMMAND = ("run", "hook")
_EXIT_USAGE = 2
_EXIT_INTERRUPTED = 130
_EXIT_BROKEN_PIPE = 141


def main() -> int:
    name, *argv = sys.argv[1:] or [""]
    if name == "help" and argv:
        name, argv = argv[0], ["--help"]
    try:
        status = _subcommand(name, argv) if name in COMMANDS else _no_subcommand(name)
        if sys.stdout:
            sys.stdout.flush()
        if name in _PER_COMMAND:
            os._exit(status)  # tearing the interpreter down would take a tenth of their time
        return status
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python's last flush fails again
        return _EXIT_BROKEN_PIPE
    except (DeedboxError, OSError) as error:
        if sys.stderr:
            print(f"deedbox: {error}", file=sys.stderr)
        return EXIT_FAILED


def _subcommand(name: str, argv: list[str]) -> int:
    if sys.stdout and sys.stdout.errors == "strict":  # a locale need not have every character of a path
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    return int(__import__(module_of(name), fromlist=["main"]).main(argv))


def module_of(subcommand: str) -> str:
    package = "fast" if subcommand in _PER_COMMAND else "cli"
    return f"deedbox.{package}.{subcommand.replace('-', '_')}"


def _no_subcommand(word: str) -> int:
    if word in ("-h", "--help", "help"):
        print(_help())
        return 0
    if word in ("-V", "--version"):
        print("deedbox", VERSION)
        return 0
    if not word:
        print(_help(), file=sys.stderr)
        return _EXIT_USAGE
    from difflib import get_close_matches

    nearest = get_close_matches(word, COMMANDS, 1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else "See deedbox --help"
    print(f"deedbox: unknown command {word!r}. {hint}", file=sys.stderr)
    return _EXIT_USAGE


def _help() -> str:
    commands = "".join(f"  {name:<12}{summary}\n" for name, summary in COMMANDS.items())
    return (
        "usage: deedbox [--version] COMMAND [ARGUMENTS]\n\n"
        "Runs a coding agent's commands in a sandbox, and logs what its rules missed.\n\n"
        f"commands:\n{commands}\n"
        "Each command explains itself with: deedbox COMMAND --help"
    )
