"""Matches a command entry, such as `git push --force`, against what a program's arguments mean.

An entry is split into words as a shell would split it:

    git push --force        these operands first, these options anywhere, and anything else besides
    git * main              `*` stands for any text, or for any words
    npm run build $         nothing else besides
    're:^git (push|pull)'   a regular expression, searched for in the command line
    git ! git status        the first, except for the second
    npx tool reset          `tool reset`, by this runner or another, or by none
"""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby

from msgspec import Struct

from deedboxd.errors import Refusal
from deedboxd.policy.arguments import Arguments, Flag, Operand, read_arguments
from deedboxd.policy.programs import Program, Reading, family, names_of, operands, readings, split_dispatched
from deedboxd.policy.runners import command_run_by
from deedboxd.policy.text_patterns import fits, searcher
from deedboxd.policy.tools import FILE_UTILITIES, SHELLS

__all__ = ["CommandPattern", "Program", "names_of", "operands", "parse_command"]

MAX_ENTRY = 100_000
_MOST_WORDS = 64
_OPERATORS = frozenset({"|", "||", "&&", "|&", "&"})
_SYSTEM_FOLDERS = ("/usr/", "/bin/", "/sbin/")
# They change what a program prints, and not what it does.
_COSMETIC = frozenset({"--verbose", "--quiet", "--silent"})
# Their arguments only mention commands. Whatever they go on to run is seen in its turn.
_MENTIONERS = SHELLS | {"echo", "printf", "env", "xargs", "timeout", "nice", "nohup", "grep", "rg"}


class _Words(Struct, frozen=True):
    name: str
    folder: str
    words: tuple[str, ...]
    exact: bool
    # The entry as one piece of text, when it has a wildcard that may reach across words.
    line: str | None

    def matches(self, reading: Reading, cwd: str) -> bool:
        if self.line and self._fits_line(self.line, reading):
            return True
        if not fits(self.name, reading.name) or not self._in_folder(reading.path, cwd):
            return False
        # `git checkout -- *` is about paths, and leaves a change of branch alone.
        if self.words[-1:] == ("--",) and "--" not in reading.args:
            return False
        tool = family(reading.name)
        given = _read(tool, reading.args)
        if tool == "env" and not self.words:
            # Most scripts start through `#!/usr/bin/env`. A rule on `env` is about printing the environment.
            return all("=" in each.text for each in given.operands) and "-S" not in "".join(reading.args)
        wanted = _read_entry(tool, self.words)
        # No further option or file makes `rm -rf /` another command.
        exact = self.exact and not (tool in FILE_UTILITIES and wanted.operands)
        return _covers(wanted, given, exact, cwd)

    def _fits_line(self, line: str, reading: Reading) -> bool:
        if reading.name in _MENTIONERS and reading.name != self.name:
            return False
        return any(
            fits(line, text) or (not self.exact and fits(line + " *", text)) for text in _lines(reading)
        )

    def _in_folder(self, path: str, cwd: str) -> bool:
        if not self.folder:
            return True
        literal = "*" not in self.name
        if self.folder.startswith("/"):
            return (literal and self.folder.endswith("bin")) or fits(posixpath.join(self.folder, "*"), path)
        if self.folder == ".":
            return not path.startswith(_SYSTEM_FOLDERS) if literal else posixpath.dirname(path) == cwd
        # The entry may have been written from any folder above, and the file may be a link to elsewhere.
        linked = literal and posixpath.basename(path) != self.name
        return linked or fits(f"*/{self.folder.replace('../', '')}/*", path)


class _Regex(Struct, frozen=True):
    pattern: str

    def matches(self, reading: Reading, cwd: str) -> bool:
        if reading.name in _MENTIONERS and not re.search(rf"\b{reading.name}\b", self.pattern):
            return False
        return any(map(searcher(self.pattern), _lines(reading)))


class CommandPattern(Struct, frozen=True):
    # The programs that it names. Unless this is empty, it matches only where `names_of` gives one of them.
    programs: frozenset[str]
    # The command as written, and then without its runner.
    clauses: tuple[_Words | _Regex, ...]
    exceptions: tuple[_Words | _Regex, ...]

    @property
    def only_options(self) -> frozenset[str] | None:
        """The options that it names, if it names nothing that the program is used on. Otherwise None."""
        clause = self.clauses[0]
        if not self.programs or not isinstance(clause, _Words):
            return None
        wanted = _read_entry(family(clause.name), clause.words)
        if wanted.operands or any(flag.value is not None for flag in wanted.flags):
            return None
        return frozenset(flag.spellings[0] for flag in wanted.flags)

    def includes(self, other: "CommandPattern") -> bool:
        """Whether it covers the other's own command, as `git push -f` covers `git push --force`."""
        clause = other.clauses[0]
        if not isinstance(clause, _Words):
            return False
        return self.matches(Program(frozenset({clause.name}), clause.words, clause.name, "", "/"))

    def matches(self, program: Program) -> bool:
        ways = readings(program)
        if not any(clause.matches(way, program.cwd) for clause in self.clauses for way in ways):
            return False
        return not any(clause.matches(way, program.cwd) for clause in self.exceptions for way in ways)


@lru_cache(maxsize=4096)
def parse_command(entry: str, home: str | None = None) -> CommandPattern:
    """Given a home folder, it stands for `~` and `$HOME` at the start of a word."""
    if len(entry) > MAX_ENTRY:
        raise Refusal(f"a command entry has {len(entry):,} characters; the limit is {MAX_ENTRY:,}")
    try:
        words = shlex.split(entry)
        groups = [list(group) for is_mark, group in groupby(words, "!".__eq__) if not is_mark]
        if not groups or words[0] == "!":
            raise ValueError("it names no program")
        clauses = _parse_clauses(groups[0], home)
        # An exception loses its runner only if the command does.
        exceptions = [each for group in groups[1:] for each in _parse_clauses(group, home)[: len(clauses)]]
    except ValueError as error:
        raise Refusal(f"cannot read the command {entry!r}: {error}") from None
    names = [clause.name if isinstance(clause, _Words) else "*" for clause in clauses]
    programs = frozenset(() if "*" in "".join(names) else names)
    return CommandPattern(programs, tuple(clauses), tuple(exceptions))


def without_runner(words: Sequence[str]) -> Sequence[str]:
    """The command that `npx ...` or `python -m ...` starts, if the words name one. Otherwise nothing."""
    tool = family(posixpath.basename(words[0]))
    is_module = tool == "python" and list(words[1:2]) == ["-m"]
    inner = words[2:] if is_module else command_run_by(tool, words[1:]) or ()
    return inner if inner and re.fullmatch(r"(\./)?\w[\w./+-]*(?<!/)\*?", inner[0]) else ()


def _parse_clauses(words: list[str], home: str | None) -> list[_Words | _Regex]:
    return [_parse_clause(list(each), home) for each in (words, without_runner(words)) if each]


def expand_home(word: str, home: str) -> str:
    return re.sub(r"^(~|\$HOME|\$\{HOME\})(?=[/*]|$)", lambda _: home, word)


def _parse_clause(words: list[str], home: str | None) -> _Words | _Regex:
    if words[0].startswith("re:"):
        if len(words) > 1:
            raise ValueError("put quotes round a regular expression that holds spaces")
        pattern = words[0].removeprefix("re:")
        searcher(pattern)
        return _Regex(pattern)
    if len(words) > _MOST_WORDS:
        raise ValueError(f"it has more than the limit of {_MOST_WORDS} words")
    if not _OPERATORS.isdisjoint(words):
        raise ValueError("an entry names one program, so give each side of a pipe or list its own")
    exact = words[-1] == "$"
    words = [expand_home(word, home) if home else word for word in words[: -1 if exact else None]]
    while len(words) > 1 and words[-1] == "*":
        words, exact = words[:-1], False
    folder, name = posixpath.split(words[0] if words else "")
    if not name:
        raise ValueError("it names no program")
    exact = exact and not words[-1].endswith("*")
    line = " ".join([name, *words[1:]])
    name, *verb = split_dispatched(name)
    return _Words(
        name=name,
        folder=folder and posixpath.normpath(folder),
        words=(*verb, *words[1:]),
        exact=exact,
        line=line if "*" in line and not folder else None,
    )


_read = lru_cache(maxsize=8)(read_arguments)
_read_entry = lru_cache(maxsize=4096)(read_arguments)


@lru_cache(maxsize=8)
def _lines(reading: Reading) -> tuple[str, ...]:
    """The command as text: whole, and without the options that come before its subcommand."""
    starts = {0}
    given = _read(family(reading.name), reading.args)
    if given.tool.subcommands and given.subcommand in reading.args:
        starts.add(reading.args.index(given.subcommand))
    lines = [" ".join((reading.name, *reading.args[start:])) for start in starts]
    if reading.name == "git":
        # `git push *--force*` is also about `git push -f`.
        long_options = [flag.spellings[-1] for flag in given.flags if not flag.leading]
        lines.append(" ".join(["git", *(each.text for each in given.operands), *long_options]))
    return tuple(lines)


def _covers(wanted: Arguments, given: Arguments, exact: bool, cwd: str) -> bool:
    flags = [*given.flags, *(_with_value(each) for each in given.operands if each.after)]
    if not all(flag.doubtful or _has_flag(flag, flags, given) for flag in wanted.flags):
        return False
    words = [
        each.text for each in wanted.meant if not (each.after and _has_flag(_with_value(each), flags, given))
    ]
    if exact and "*" not in words:
        # Options before a subcommand say where and how to run, and leave the command what it is.
        has_subcommand = bool(words) and "" not in given.tool.lists
        extra = (flag for flag in given.flags if not (flag.doubtful or (flag.leading and has_subcommand)))
        known = _COSMETIC | {spelling for flag in wanted.flags for spelling in flag.spellings}
        if any(known.isdisjoint(flag.spellings) for flag in extra):
            return False
    return any(_has_operands(words, each, given, exact, cwd) for each in {given.meant, given.operands})


def _with_value(operand: Operand) -> Flag:
    assert operand.after
    return Flag(operand.after.spellings, operand.text, operand.after.leading)


def _has_flag(wanted: Flag, flags: list[Flag], given: Arguments) -> bool:
    name = wanted.spellings[0]
    for flag in flags:
        if given.tool.scoped and flag.leading != wanted.leading:
            continue
        if wanted.value not in (None, "*") and not fits(wanted.value or "", flag.value or ""):
            continue
        if any(fits(name, spelling) for spelling in flag.spellings):
            return True
        if given.tool.abbreviates and _is_short_for(flag, name, given):
            return True
    return False


def _is_short_for(flag: Flag, name: str, given: Arguments) -> bool:
    spelling = flag.spellings[0]
    listed = spelling in given.tool.options or spelling in given.tool.subcommands.get(given.subcommand, {})
    return not listed and spelling.startswith("--") and name.startswith(spelling)


def _has_operands(
    words: list[str], found: Sequence[Operand], given: Arguments, exact: bool, cwd: str
) -> bool:
    """Walks the operands once, keeping every count of words that they may have matched so far."""
    lists = given.tool.lists
    list_from = 0 if "" in lists else 1 if given.subcommand in lists else len(words) + 1
    pushing = given.subcommand == "push"
    states = _past_stars({0}, words)
    for operand in found:
        if not states or (len(words) in states and not exact):
            break
        following = set()
        for state in states:
            word = words[state] if state < len(words) else None
            if word == "*" or operand.after or (state >= list_from and not exact):
                following.add(state)
            if word is not None and any(_same(word, text, cwd) for text in _forms(operand.text, pushing)):
                following.add(state + 1)
        states = _past_stars(following, words)
    return len(words) in states


def _past_stars(states: set[int], words: list[str]) -> set[int]:
    for state in range(len(words)):
        if state in states and words[state] == "*":
            states.add(state + 1)
    return states


def _forms(text: str, pushing: bool) -> Iterator[str]:
    yield text
    if pushing:
        # `+HEAD:refs/heads/main` pushes to main.
        yield text.rpartition(":")[2].removeprefix("+").removeprefix("refs/heads/")


def _same(word: str, text: str, cwd: str) -> bool:
    """Whether the operand is the word, or another way to write the same path."""
    if fits(word, text):
        return True
    if not word or not text or ("/" not in word and "/" not in text):
        return False
    if "*" in word:
        # `/*` is about absolute paths as they are typed, and `./*` is not about every file.
        return not word.startswith(".") and fits(word, posixpath.normpath(text))
    return posixpath.normpath(posixpath.join(cwd, word)) == posixpath.normpath(posixpath.join(cwd, text))
