"""A program about to run, and the commands that running it amounts to."""

import posixpath
import re
from collections.abc import Iterator
from functools import lru_cache

from msgspec import Struct

from deedboxd.policy import git_commands
from deedboxd.policy.arguments import read_arguments
from deedboxd.policy.runners import command_run_by
from deedboxd.policy.tools import FILE_UTILITIES, INTERPRETERS, SHELLS, TOOLS

_MULTI_CALL = frozenset({"busybox", "toybox", "coreutils"})
_VERSIONED = re.compile(
    r"(?:\w+-linux-\w+-)?(python|pypy|pip|ruby|perl|php|node|lua|gcc|g\+\+|clang|clang\+\+)-?(\d*)[\d.]*"
)
_SAME_PROGRAM = (
    ("node", "nodejs"),
    ("pip", "pip3"),
    ("make", "gmake"),
    ("awk", "gawk", "mawk", "nawk"),
    ("nc", "netcat", "ncat", "nc.openbsd", "nc.traditional"),
    ("npm", "npm-cli.js"),
    ("npx", "npx-cli.js"),
    ("yarn", "yarnpkg", "yarn.js", "yarn.cjs"),
    ("pnpm", "pnpm.js", "pnpm.cjs", "pnpm.mjs"),
)
_OTHER_NAMES = {name: group for group in _SAME_PROGRAM for name in group}
# These run `NAME-VERB` for `NAME VERB`.
_DISPATCHERS = frozenset({"git", "docker", "cargo", "kubectl"})
# With one of these options, an interpreter runs no script.
_NO_SCRIPT = {"python": {"-c"}, "node": {"-e", "-p", "-c", "--check"}, "php": {"-r", "-l"}}
_NO_SCRIPT |= {"ruby": {"-e", "-c"}, "perl": {"-e", "-c"}} | {shell: {"-c", "-s", "-n"} for shell in SHELLS}
# How many runners and interpreters in a row are read past, as in `uv run python -m pytest`.
_MOST_NESTED = 4
_MODE_AS_OPTION = re.compile(r"-[rwxXstugoa0-7][-+=,rwxXstugoa0-7]*")


class Program(Struct, frozen=True):
    """One layer of an exec: the file itself, its `#!` interpreter, or what ld.so loads."""

    # The file's base names: as called, through each symlink, and that of the original if it is a copy.
    names: frozenset[str]
    # argv[1:].
    args: tuple[str, ...]
    # The caller chooses this freely, so it counts only where the program itself goes by it.
    argv0: str
    path: str
    cwd: str
    # For git: the settings in its environment, each as `key=value`.
    settings: tuple[str, ...] = ()


class Reading(Struct, frozen=True):
    """One way to write a program's run as a command."""

    name: str
    args: tuple[str, ...]
    path: str


class Operands(Struct, frozen=True):
    """The absolute paths that a file utility acts on."""

    # With all that lies below them.
    changed: tuple[str, ...] = ()
    # A destination, which is changed only if it is not a folder.
    replaced: tuple[str, ...] = ()
    read: tuple[str, ...] = ()


def family(name: str) -> str:
    """The name under which the tool's options are listed: `python` for python3.11."""
    if name in TOOLS:
        return name
    if versioned := _VERSIONED.fullmatch(name):
        return versioned[1]
    return _OTHER_NAMES.get(name, (name,))[0]


def split_dispatched(name: str) -> tuple[str, ...]:
    """`git-push` as (`git`, `push`), and any other name alone."""
    tool, _, verb = name.partition("-")
    return (tool, verb) if verb and tool in _DISPATCHERS else (name,)


@lru_cache(maxsize=8)
def readings(program: Program) -> tuple[Reading, ...]:
    """The program under each of its names, and the commands that it is told to run."""
    found: dict[Reading, None] = {}
    latest = [
        each for name, args in _dispatch(program) for each in _under_each_name(name, args, program.path)
    ]
    for _ in range(_MOST_NESTED + 1):
        latest = [each for each in dict.fromkeys(latest) if each not in found]
        found |= dict.fromkeys(latest)
        latest = [inner for each in latest for inner in _amounts_to(each, program)]
    return tuple(found)


def _amounts_to(reading: Reading, program: Program) -> Iterator[Reading]:
    tool = family(reading.name)
    if tool in INTERPRETERS:
        yield from script_run_by(tool, reading.args, program.cwd)
    elif tool == "git":
        for args in git_commands.equivalents(reading.args, program.settings):
            yield Reading("git", args, reading.path)
    elif command := command_run_by(tool, reading.args):
        called = command[0]
        path = posixpath.normpath(posixpath.join(program.cwd, called)) if "/" in called else ""
        yield from _under_each_name(posixpath.basename(called), command[1:], path)
        if tool == "npm":
            yield Reading("npx", command, reading.path)


def names_of(program: Program) -> frozenset[str]:
    """Every name that the program answers to. It selects the patterns that are worth trying."""
    return frozenset(reading.name for reading in readings(program))


def operands(program: Program) -> Operands | None:
    """None for any program but a file utility."""
    called = {(name, args) for name, args in _dispatch(program) if name in FILE_UTILITIES}
    if len(called) != 1:
        return None
    [(name, args)] = called
    arguments = read_arguments(name, args)
    words = [operand.text for operand in arguments.operands]
    values = {spelling: flag.value for flag in arguments.flags for spelling in flag.spellings}
    if name in ("chmod", "chown", "chgrp") and "--reference" not in values:
        options = args[: args.index("--")] if "--" in args else args
        if name != "chmod" or not any(map(_MODE_AS_OPTION.fullmatch, options)):
            del words[:1]
    paths = tuple(posixpath.join(program.cwd, word) for word in words)
    if name == "mkdir" or (name == "install" and "--directory" in values):
        return Operands()
    if name not in ("cp", "mv", "ln", "install") or not paths:
        return Operands(changed=paths)

    folder = values.get("--target-directory") or ("." if len(paths) == 1 else None)
    sources, target = (paths, posixpath.join(program.cwd, folder)) if folder else (paths[:-1], paths[-1])
    placed = tuple(posixpath.join(target, posixpath.basename(path.rstrip("/"))) for path in sources)
    if "--no-target-directory" in values or any(
        flag.spellings[0].startswith("--par") for flag in arguments.flags
    ):
        placed = (target,)
    if name == "mv":
        return Operands(changed=(*sources, *placed), replaced=(target,))
    return Operands(changed=placed, replaced=(target,), read=sources)


def _dispatch(program: Program) -> Iterator[tuple[str, tuple[str, ...]]]:
    called, args = posixpath.basename(program.argv0), program.args
    for name in sorted(program.names):
        is_git = name == "git" or name.startswith("git-")
        if is_git and called.startswith("git-"):
            yield called, args
        elif is_git and "git" in program.names:
            yield "git", args
        else:
            yield name, args
        if name in _MULTI_CALL:
            if not called.startswith(name):
                yield called.removeprefix("-"), args
            elif args:
                yield posixpath.basename(args[0].removeprefix("--coreutils-prog=")), args[1:]


def _under_each_name(name: str, args: tuple[str, ...], path: str) -> Iterator[Reading]:
    names = [name, *_OTHER_NAMES.get(name, ())]
    if versioned := _VERSIONED.fullmatch(name):
        names += [versioned[1], versioned[1] + versioned[2], *_OTHER_NAMES.get(versioned[1], ())]
    for each in names:
        yield Reading(each, args, path)
    tool, *verb = split_dispatched(name)
    if verb:
        # cargo repeats the verb as its plug-in's first argument.
        yield Reading(tool, args if tool == "cargo" and args[:1] == (*verb,) else (*verb, *args), path)


def script_run_by(interpreter: str, args: tuple[str, ...], cwd: str) -> Iterator[Reading]:
    """`bash deploy.sh` runs deploy.sh, and `python -m pip` runs pip."""
    options = INTERPRETERS[interpreter].options
    words = enumerate(args, 1)
    for end, word in words:
        if not word.startswith(("-", "+")):
            path = posixpath.normpath(posixpath.join(cwd, word))
            yield from _under_each_name(posixpath.basename(path), args[end:], path)
            return
        if interpreter == "python" and (module := re.fullmatch(r"-[bBdEiIOPqsSuvx]*m(.*)", word)):
            name, *rest = (module[1], *args[end:]) if module[1] else args[end:] or ("",)
            yield from _under_each_name(name.removesuffix(".__main__"), tuple(rest), "")
            return
        flags = read_arguments(interpreter, [word]).flags
        if any(flag.spellings[0] in _NO_SCRIPT[interpreter] for flag in flags):
            return
        last = options.get(flags[-1].spellings[0]) if flags else None
        if last and last.takes_value and flags[-1].value is None:
            next(words, None)
