"""What a git command amounts to, and which commands git starts as steps of its own."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from deedboxd.policy.arguments import read_arguments
from deedboxd.policy.git_masking import CONVERTING

_PUSHERS = ("send-pack", "http-push")
# A setting, the subcommands in which it does an option's job, and that option.
_SETTINGS_AS_OPTIONS = (
    (r"core\.hookspath(=.*)?", "commit push merge pull rebase am", "--no-verify"),
    (r"remote\..*\.push=\+.*", "push", "--force"),
    (r"remote\..*\.mirror(=(true|yes|on|1))?", "push", "--mirror"),
    (r"clean\.requireforce=(false|no|off|0|)", "clean", "--force"),
    (r"commit\.gpgsign=(false|no|off|0|)", "commit", "--no-gpg-sign"),
)
# These start what a caller chose, such as a hook or `rebase --exec`, only through a shell or as one word.
# An alias cannot take the name of any of them.
_WITH_OWN_STEPS = re.compile(
    r"add|am|bisect(--helper)?|branch|bundle|checkout|cherry-pick|clone|commit|describe|diff|fetch"
    r"|fetch-pack|fsck|gc|ls-remote|maintenance|merge|mv|notes|pull|push|range-diff|rebase|receive-pack"
    r"|remote|remote-https?|repack|reset|restore|revert|rm|send-pack|sparse-checkout|stash|status"
    r"|submodule--helper|switch|upload-pack|worktree"
)
# With these words, a subcommand runs its arguments.
_RUNS_ARGUMENTS = {
    "submodule--helper": {"foreach"},
    "bisect": {"run", "visualize", "view"},
    "bisect--helper": {"run", "--bisect-run", "visualize", "view", "--bisect-visualize"},
}


def equivalents(args: tuple[str, ...], settings: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """Other arguments with which git does the same. `settings` are those from its environment."""
    given = read_arguments("git", args)
    subcommand = given.subcommand
    if subcommand not in args:
        return
    place = args.index(subcommand)
    meant = "push" if subcommand in _PUSHERS else subcommand
    leading = [flag for flag in given.flags if flag.leading and flag.spellings[0] in ("-c", "--config-env")]
    in_force = [*settings, *(flag.value or "" for flag in leading)]
    options = [
        option
        for pattern, subcommands, option in _SETTINGS_AS_OPTIONS
        if meant in subcommands.split() and any(re.fullmatch(pattern, each, re.I | re.S) for each in in_force)
    ]
    if meant == "push" and "--mirror" in (*options, *args):
        options.append("--force")
    if options or meant != subcommand:
        yield (*args[:place], meant, *options, *args[place + 1 :])


def settings_in(environment: Sequence[str]) -> tuple[str, ...]:
    """The settings that git takes from its variables, each as `key=value`."""
    variables = dict(each.partition("=")[::2] for each in environment if each.startswith("GIT_CONFIG_"))
    numbered = [
        f"{key}={variables.get(name.replace('_KEY_', '_VALUE_'), '')}"
        for name, key in variables.items()
        if name.startswith("GIT_CONFIG_KEY_")
    ]
    handed_down = variables.get("GIT_CONFIG_PARAMETERS", "").replace("'", "").split()
    return (*numbered, *handed_down)


def is_own_step(git_argv: Sequence[str], started: Sequence[str]) -> bool:
    """Whether git, run with the first arguments, starts the second of its own accord."""
    outer = subcommand_of(git_argv)
    if outer in CONVERTING and len(started) == 2 and posixpath.basename(started[0]) == "cat":
        return True
    if not _WITH_OWN_STEPS.fullmatch(outer) or len(started) < 2:
        return False
    if not _RUNS_ARGUMENTS.get(outer, set()).isdisjoint(git_argv):
        return False
    program = posixpath.basename(started[0])
    if program in ("ssh", "sh"):  # the way to the other repository
        return "-G" in started or started[-1].startswith(("git-upload-pack '", "git-receive-pack '"))
    if program != "git":
        return False
    # Only a push leads to a push.
    return subcommand_of(started) not in ("push", *_PUSHERS) or outer in (
        "push",
        "remote-http",
        "remote-https",
    )


def subcommand_of(argv: Sequence[str]) -> str:
    called = posixpath.basename(argv[0]) if argv else ""
    if called.startswith("git-"):
        return called.removeprefix("git-")
    return read_arguments("git", argv[1:]).subcommand
