"""Tells a tool's ordinary work from the agent's deeds. An agent's rule is about the second alone.

A deed is ordinary work when a tool chose it, and it touches only what tools can make again: output,
dependencies and caches. Tracked files, untracked work and secrets are never that.

`roles` says who chose a deed, and host/inventory.py gathers the facts about a path. Only an agent's rule
gives way: the profile's entries and Deedbox's guards hold for every process.
"""

import posixpath
import re
from collections.abc import Collection, Iterable, Sequence

from msgspec import Struct

from deedboxd.policy import output_names as names
from deedboxd.policy.commands import CommandPattern
from deedboxd.policy.deeds import Judgement
from deedboxd.policy.patterns import within
from deedboxd.policy.programs import Operands, Program, family, operands, readings
from deedboxd.policy.roles import Role
from deedboxd.policy.tools import FILE_UTILITIES, INTERPRETERS, PRINTERS, SHELLS

NOTE = "a tool's ordinary work"
_OPENING = re.compile(r"\bopen\w*\(|\bread(File|_text|_bytes)")
_CARRIERS = {*FILE_UTILITIES, *SHELLS, "tar", "zip", "rsync", "sha256sum", "wc", "cmp"}
_HARMLESS = PRINTERS | INTERPRETERS.keys()


class PathFacts(Struct, frozen=True, kw_only=True):
    # From the project's root, with a leading slash. For a path outside the project, the whole path.
    name: str
    exists: bool = True
    is_folder: bool = False
    in_project: bool = True
    # In the session's own /tmp, or in the project's own copy of a cache.
    scratch: bool = False
    # By the commit that the session began at.
    tracked: bool = False
    ignored: bool = False
    # A tool made it in this session, and nobody else has written to it.
    made_by_tool: bool = False
    # A Read rule covers it, and whether the rule picks it out from the files beside it.
    read_ruled: bool = False
    singled_out: bool = False
    # A Read rule covers the folder that holds this output, so it is about more than output.
    in_private_folder: bool = False


def passed(judgement: Judgement) -> Judgement:
    """What becomes of a rule's judgement on ordinary work. It names the rule, and is no miss."""
    return Judgement("allow", judgement.rule, judgement.source, note=NOTE)


def is_disposable(facts: PathFacts, reading: bool) -> bool:
    """Whether the path is output, a dependency or a cache, for a tool that reads it or changes it."""
    name = facts.name
    if facts.tracked or (facts.in_private_folder and not facts.scratch):
        return False
    if facts.made_by_tool or names.is_in_package(name):
        return True
    generated = names.is_generated(name)
    if names.looks_secret(name) or (facts.exists and facts.singled_out and not generated):
        return False
    if facts.scratch or (facts.in_project and names.is_in_tool_folder(name)):
        return True
    # People ignore their secrets too. What a Read rule covers must also be named as output is.
    may_be_secret = reading or (facts.exists and facts.read_ruled)
    return facts.ignored and (not may_be_secret or generated or names.is_in_output_folder(name))


def is_tools_choice(role: Role, reading: bool, path: str, words: Sequence[str]) -> bool:
    """Whether a process touches the path of its own accord. `words` are its arguments and the text's."""
    if role == "code" and reading:
        parts = set(path.split("/")) - {""}
        name = re.compile(rf"(?<![\w.]){re.escape(posixpath.basename(path))}(?!\w)")  # not `process.env`
        return not any(name.search(word) or word.removeprefix("./").rstrip("/") in parts for word in words)
    # Only the text's own shell can take on a virtual environment.
    return role in ("tool", "runner") or (reading and path.endswith("/bin/activate"))


def reads_for_the_model(role: Role, program: str, name: str, words: Sequence[str]) -> bool:
    """Whether an ignore file binds a read: the agent chose it, to see the file or to put it elsewhere.

    `name` starts at the project's root. Output may be copied and packed, and so may a .env, which is masked.
    """
    if role == "code":
        is_inline = program in INTERPRETERS and not names.is_in_package(name)
        return is_inline and not is_tools_choice(role, True, name, words)
    may_be_carried = names.kind_of(name) != "other" or posixpath.basename(name).startswith(".env")
    return role == "agent" and not (may_be_carried and program in _CARRIERS)


def opens_files_itself(role: Role, argv: Sequence[str]) -> bool:
    """Inline code can compute a file's name. If it opens files, no library is taken to be the reader."""
    return role == "code" and any(_OPENING.search(word) for word in argv[1:])


def is_gits_own(path: str, git_folder: str | None) -> bool:
    """Git's folder is git's to keep, as a lock file is its package manager's."""
    return "/.git/" in path + "/" or (git_folder is not None and within(path, git_folder))


def is_ordinary_access(facts: Iterable[PathFacts], reading: bool, programs: Collection[str]) -> bool:
    """For a path that a tool chose, with the places that it was moved from. `programs` name the process."""

    def is_lock_file(each: PathFacts) -> bool:
        keepers = names.keepers_of(each.name)
        is_open = each.in_project and not each.in_private_folder
        return is_open and bool(keepers) and (reading or not keepers.isdisjoint(programs))

    return all(is_lock_file(each) or is_disposable(each, reading) for each in facts)


def paths_at_stake(program: Program, pattern: CommandPattern) -> Operands | None:
    """What a program that a tool starts would change, or None if a rule on it holds whatever it touches.

    A file utility changes its operands. A program that prints or interprets changes nothing by being
    started, since all that it goes on to do is judged in its turn. That excuses it only from a rule on the
    program as such: `cat` or `sh -c`, and not `cat .env` or `python manage.py flush`.
    """
    files = operands(program)
    if files is not None:
        about_sources = files.read and pattern.only_options is None
        return None if about_sources or any(map(names.looks_secret, files.read)) else files
    tools = {family(name) for name in pattern.programs}
    if pattern.only_options is None or not tools <= _HARMLESS:
        return None
    if not tools <= PRINTERS and not pattern.only_options <= {"-c", "-e"}:
        return None  # such as `bash -i`
    words = [word for way in readings(program) if way.name in PRINTERS for word in way.args]
    edits = any(word.startswith(("-i", "--in-place")) for word in words) and "sed" in program.names
    if edits or "-delete" in words or any(names.looks_secret("/" + word) for word in words):
        return None
    return Operands()


def loses_nothing(tree: Iterable[PathFacts]) -> bool:
    """For the files at and below a file utility's operands. A folder holds nothing but its files."""
    return all(
        not each.exists
        or (each.is_folder and each.in_project and not each.tracked and each.name != "/")
        or is_disposable(each, reading=False)
        for each in tree
    )
