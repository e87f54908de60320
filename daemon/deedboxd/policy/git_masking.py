"""Keeps git from recording a stand-in, and from printing the secret behind it.

A masked file that git does not track is ignored. One that it tracks, and that the user has changed, goes
through a filter which answers with what the index has, so that git finds nothing in it to add or to print.

History is only a tripwire, since any program can read git's objects. Most commands that print it can pass
each version of a file through a converter. That is `cat`, which gets the version masked as it would any file.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Literal

from deedboxd.policy.arguments import read_arguments
from deedboxd.policy.dotenv import real_lines
from deedboxd.policy.secret_files import GLOBS, may_hold_secrets

# For each line with a stand-in, the real lines that it has stood for, in the order in which they were met.
Variants = dict[bytes, list[set[bytes]]]

FILTER = "deedbox-masked"
FILTER_SETTINGS = {
    f"filter.{FILTER}.clean": f"git -c {FILTER}.keep cat-file blob :%f",
    f"filter.{FILTER}.smudge": "cat",
    f"filter.{FILTER}.required": "true",
}
# For git's configuration, and for info/attributes.
CONVERTER_SETTING = f'\n[diff "{FILTER}"]\n\ttextconv = cat\n'
CONVERTER_LINES = "".join(f"\n{glob} diff={FILTER}\n" for glob in GLOBS)
CONVERTER_LINES += "".join(f".env*.{binary} !diff\n" for binary in ("gpg", "age", "enc"))
CONVERTING = ("log", "show", "diff", "blame", "annotate", "whatchanged", "reflog", "range-diff")
# Where git puts a version for its converter, since git 2.36 and before.
_VERSION = re.compile(r"/tmp/(?:.*/)?(?:git-blob-\w{6}/|\w{6}_)([^/]+)")


def way_to_mask(argv: Sequence[str]) -> Literal["convert", "binary", ""]:
    """How git, with these arguments, is kept from printing a secret of its history.

    A command that takes no converter is told that the file is binary. A patch of it can still be applied.
    """
    subcommand = read_arguments("git", argv[1:]).subcommand
    if subcommand in CONVERTING and "--no-textconv" in argv:
        return "binary"
    if subcommand in CONVERTING or (subcommand in ("grep", "cat-file") and "--textconv" in argv):
        return "convert"
    is_plain = subcommand in ("diff-tree", "diff-index", "format-patch")
    return "binary" if is_plain or (subcommand == "stash" and "show" in argv) else ""


def searched_places(argv: Sequence[str]) -> list[str]:
    """The words of a `git grep` that name history, unless they are paths. It takes no converter either."""
    if read_arguments("git", argv[1:]).subcommand != "grep":
        return []
    words = list(takewhile(lambda word: word != "--", argv[argv.index("grep") + 1 :]))
    operands = [word for word in words if not word.startswith("-") and not re.fullmatch(r"\d\d?", word)]
    return operands[1:] + [word for word in words if word == "--cached"]


def named_versions(argv: Sequence[str]) -> list[str]:
    """The words such as HEAD:.env with which git would print a file whole, and through no converter."""
    given = read_arguments("git", argv[1:])
    if given.subcommand not in ("show", "cat-file") or FILTER + ".keep" in argv:
        return []
    if not {"--textconv", "-e", "-s", "-t"}.isdisjoint(argv):
        return []
    words = (operand.text for operand in given.operands if ":" in operand.text)
    return [word for word in words if may_hold_secrets("/" + word.rpartition(":")[2])]


def version_name(path: str) -> str:
    """The name of the file that may hold secrets, if the path is git's temporary copy of a version of one."""
    found = path.startswith("/tmp/") and _VERSION.fullmatch(path)
    return found[1] if found and may_hold_secrets("/" + found[1]) else ""


def told_apart(shown: bytes, real: bytes, variants: Variants) -> bytes:
    """A masked version, with a remark on each stand-in that stood for another secret before.

    Two secrets of one length have the same stand-in, and a diff must still show that the line has changed.
    """
    remarks = {}
    for line, originals in real_lines(shown, real).items():
        known = variants.setdefault(line, [])
        if originals not in known:
            known.append(originals)
        number = known.index(originals)
        remarks[line] = b" # other value %d" % number if number else b""
    return b"\n".join(line + remarks.get(line, b"") for line in shown.split(b"\n"))


def ignore_lines(names: Iterable[str]) -> str:
    """For info/exclude. The names are paths from the checkout's top."""
    return "".join(f"\n{_pattern(name)}\n" for name in names)


def attribute_lines(names: Iterable[str]) -> str:
    """For info/attributes, which outranks a filter of the repository's own, such as git-crypt's."""
    return "".join(f"\n{_pattern(name)} filter={FILTER} -text -ident -diff\n" for name in names)


def binary_lines(names: Iterable[str]) -> str:
    """For info/attributes."""
    return "".join(f"\n{_pattern(name)} -diff\n" for name in names)


def _pattern(name: str) -> str:
    """The two files quote differently, so a character that either would need quoted becomes a wildcard."""
    return "/" + re.sub(r'[\s"\\*?\[]', "?", name)
