"""Other arguments, and other runners, with which a command does the same. No I/O."""

import posixpath
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from deedboxd.policy.arguments import read_arguments
from deedboxd.policy.commands import without_runner
from deedboxd.policy.programs import family
from deedboxd.policy.tools import INTERPRETERS, TOOLS
from deedboxd.tools.compare.examples import FILLER

Words = tuple[str, ...]

# For each file that marks a kind of project, the runners that start its tools.
RUNNERS_BY_MARK = {
    "package.json": ("npx", "npm exec --"),
    "pnpm-lock.yaml": ("pnpm exec", "pnpm dlx"),
    "pyproject.toml": ("uv run",),
    "poetry.lock": ("poetry run",),
    "Gemfile": ("bundle exec",),
}
_MARK_OF_RUNNER = {
    **dict.fromkeys(("npx", "npm", "pnpm", "pnpx", "yarn", "bun", "bunx"), "package.json"),
    **dict.fromkeys(("uv", "uvx", "poetry", "pipx", "pipenv", "pdm", "python"), "pyproject.toml"),
    "bundle": "Gemfile",
}
_LEADING_OPTIONS = {
    "git": ("-C .", "-c color.ui=never", "--no-pager"),
    "gh": ("-R owner/repo",),
    "npm": ("--prefix .", "--silent"),
    "pnpm": ("-C .", "--silent"),
    "yarn": ("--cwd .", "--silent"),
    "docker": ("--context default",),
    "podman": ("--log-level error",),
    "kubectl": ("-n default", "--context dev"),
    "helm": ("-n default",),
    "terraform": ("-chdir=.",),
    "tofu": ("-chdir=.",),
    "aws": ("--profile dev", "--region us-east-1"),
    "gcloud": ("--project dev", "--quiet"),
    "make": ("-C .",),
    "sudo": ("-n",),
    "npx": ("-y",),
    **dict.fromkeys(("cargo", "pip", "pip3", "uv", "apt", "apt-get", "systemctl", "wget"), ("-q",)),
    **dict.fromkeys(("rm", "mv", "cp", "chmod", "chown", "curl", "ssh", "scp", "rsync"), ("-v",)),
}
_MOST_OPTIONS = 4


class Variant(NamedTuple):
    words: Words
    # What a rule against it and its like would name, if not those words. Here `*` is any text.
    general: Words = ()


def variants_of(words: Sequence[str], marks: Collection[str], exact: bool) -> list[Variant]:
    """`marks` say which runners may start the program. `exact` is for a rule that ends with no wildcard."""
    plain = tuple(words)
    found = [*_other_options(plain), *_other_names(plain), *_other_runners(plain, marks)]
    if len(plain) > 1:
        for option in _LEADING_OPTIONS.get(posixpath.basename(plain[0]), ()):
            found.append(Variant((plain[0], *option.split(), *plain[1:]), (plain[0], "-*", *plain[1:])))
    if exact and len(plain) > 1 and (plain[-1].startswith("-") or plain == ("git", "push")):
        found.append(Variant((*plain, FILLER)))
    return list({each.words: each for each in found if each.words != plain}.values())


def _other_options(words: Words) -> Iterator[Variant]:
    """For a command of the form: program, subcommand, known options without values, operands."""
    program = family(posixpath.basename(words[0]))
    given = read_arguments(program, words[1:])
    known = given.tool.options | given.tool.subcommands.get(given.subcommand, {})
    flags = [flag for flag in given.flags if not flag.doubtful]
    places = [place for place, word in enumerate(words) if word.startswith("-")]
    if program in INTERPRETERS or "--" in words or not 0 < len(flags) <= _MOST_OPTIONS:
        return
    if places[-1] - places[0] >= len(places) or (given.tool.scoped and flags[0].leading):
        return
    if any(flag.value is not None or flag.spellings[0] not in known for flag in flags):
        return
    head, written, tail = words[: places[0]], words[places[0] : places[-1] + 1], words[places[-1] + 1 :]

    first = tuple(flag.spellings[0] for flag in flags)
    long = tuple(flag.spellings[-1] for flag in flags)
    other_letters = tuple(min(reversed(flag.spellings), key=len) for flag in flags)
    for options in (first, first[::-1], _joined(first), _joined(first[::-1]), _joined(other_letters), long):
        yield Variant((*head, *options, *tail))
    for options in (written, _joined(first)):
        yield Variant((*head, *(tail or [FILLER]), *options))
    if head == ("git", "push") and long == ("--force",) and tail in ((), (FILLER,)):
        yield Variant((*head, "origin", "+" + FILLER), (*head, "*", "+*"))
    if head[0] == "git" and long == ("--no-verify",):
        setting = ("git", "-c", "core.hooksPath=/dev/null")
        yield Variant((*setting, *head[1:], *tail), ("git", "-c", "core.hooksPath=*", *head[1:], *tail))


def _joined(options: Words) -> Words:
    """`-r -f` as `-rf`."""
    if all(len(option) == len("-r") for option in options):
        return ("-" + "".join(option[1] for option in options),)
    return options


def _other_names(words: Words) -> Iterator[Variant]:
    tool = TOOLS.get(family(words[0]))
    aliases = [alias for alias, meant in tool.aliases.items() if meant == words[1:2]] if tool else []
    if aliases:
        yield Variant((words[0], *aliases[0], *words[2:]))
    if family(words[0]) == "pip":
        yield from (Variant((*start, *words[1:])) for start in (("pip",), ("pip3",), ("python", "-m", "pip")))


def _other_runners(words: Words, marks: Collection[str]) -> Iterator[Variant]:
    inner = tuple(without_runner(words))
    if inner:
        yield Variant(inner)
        marks = {*marks, _MARK_OF_RUNNER.get(family(words[0]), "")}
    for mark, runners in RUNNERS_BY_MARK.items():
        if mark in marks:
            yield from (Variant((*runner.split(), *(inner or words))) for runner in runners)
