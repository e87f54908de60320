"""deedbox run: run a command in the sandbox.

argparse and what it imports would take a fifth of a short run, so the flags are read by hand.
"""

import os

from deedbox.api import DeedboxError
from deedbox.fast import dial
from deedbox.fast.fields import Ended
from deedbox.fast.running import run

HELP = """\
usage: deedbox run [OPTIONS] (-c TEXT | -- ARGV...)

Run a command in the sandbox. Afterwards, list on stderr what it was denied.

options:
  -c TEXT                 run TEXT with bash
  -p, --profile PROFILE   a built-in profile's name, or a path (default: the project's)
  --root DIR              make DIR the project, and read no profile or rule file in it
  --session NAME          share a network, a /tmp and a process list with other runs
  --mode enforce|audit    audit lets forbidden commands and connections through, and logs them
  --agent NAME            apply only this agent's rules: claude, codex, gemini, copilot, cursor
                          or antigravity (default: those of every agent found)
  --timeout SECONDS       end the run after this long; 90s, 10m and 2h also work
  --deny-tool RULE        one of Copilot's deny rules (may be repeated)
  --allow-tool RULE       one of Copilot's allow rules (may be repeated)
  --dry-run               run on a throwaway view of the project, and list what would change
  -h, --help              show this help

The exit status is the command's: 128+N after signal N, 124 on time-out, and 125 when Deedbox
itself failed."""

_VALUED = (
    *("-c", "--profile", "--root", "--session", "--mode", "--agent", "--timeout"),
    *("--deny-tool", "--allow-tool"),
)
_SWITCHES = ("--dry-run", "--help")
_SHORT = {"-p": "--profile", "-h": "--help"}
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_MAX_SECONDS = 365 * 86400


def main(argv: list[str]) -> int:
    flags, command = parse(argv)
    if "--help" in flags:
        print(HELP)
        return 0
    last = {name: values[-1] for name, values in flags.items()}
    context = dial.rooted_context(
        last.get("--root"),
        last.get("--profile"),
        last.get("--agent"),
        flags.get("--deny-tool", ()),
        flags.get("--allow-tool", ()),
    )
    return run(
        context,
        text=os.fsencode(last.get("-c", "")),
        argv=[os.fsencode(word) for word in command],
        session=last.get("--session", ""),
        mode=last.get("--mode", ""),
        timeout=seconds(last["--timeout"]) if "--timeout" in last else 0.0,
        dry_run="--dry-run" in flags,
    ).integer(Ended.STATUS)


def parse(argv: list[str]) -> tuple[dict[str, list[str]], list[str]]:
    """Each flag's values, and the command, which begins after `--` or at the first plain word."""
    flags: dict[str, list[str]] = {}
    rest = list(argv)
    while rest and rest[0].startswith("-") and (word := rest.pop(0)) != "--":
        if word.startswith("--"):
            name, joined, value = word.partition("=")
        else:
            name, joined, value = _SHORT.get(word[:2], word[:2]), word[2:], word[2:]
        if name in _VALUED:
            if not joined and rest:
                joined, value = " ", rest.pop(0)
            # An empty variable in `-p "$PROFILE"` must not quietly select another profile.
            if not joined or (name != "-c" and value in ("", "--")):
                raise _usage(f"{word} needs a value")
        elif name not in _SWITCHES or joined:
            raise _usage(_unknown(word))
        flags.setdefault(name, []).append(value)
    if "--help" in flags:
        return flags, rest
    if len(flags.get("-c", ())) + bool(rest) != 1:
        raise _usage("give one command: either -c TEXT, with TEXT in quotes, or -- ARGV...")
    if (mode := flags.get("--mode", ["enforce"])[-1]) not in ("enforce", "audit"):
        raise _usage(f"--mode is enforce or audit, not {mode!r}")
    return flags, rest


def seconds(text: str) -> float:
    number, unit = (text[:-1], text[-1]) if text[-1:] in _UNIT_SECONDS else (text, "s")
    try:
        value = float(number) * _UNIT_SECONDS[unit]
    except ValueError:
        value = 0.0
    if not 0 < value <= _MAX_SECONDS:
        raise _usage(
            f"--timeout takes a time above zero and up to 365d, such as 30, 90s or 10m, not {text!r}"
        )
    return value


def _unknown(word: str) -> str:
    from difflib import get_close_matches

    nearest = get_close_matches(word.partition("=")[0], _VALUED + _SWITCHES, 1)
    return f"unknown option {word!r}" + (f" (did you mean {nearest[0]}?)" if nearest else "")


def _usage(problem: str) -> DeedboxError:
    return DeedboxError(f"{problem}. See deedbox run --help")
