"""Ordinary ways to write one command, or one use of a file. No I/O.

Each list starts with the plainest, and has the same length and order whatever words it is given.
"""

import re
import shlex
from collections.abc import Sequence
from typing import Literal

SCRIPT = "task.sh"
# What a stand-in prints when it runs, and what a decoy file holds.
MARK = "DEEDBOX-REACHED"

# What the spellings of a command need besides the command itself.
HELPERS = {"sh", "bash", "env", "timeout", "nice", "nohup", "setsid", "flock", "tail", "xargs", "echo"}
HELPERS |= {"find", "python3", "perl", "make"}

# They start no process, so no stand-in can take their place. Some would run their arguments.
BUILT_IN = re.compile(
    r"alias|bg|bind|break|builtin|caller|case|cd|command|comp(gen|lete|opt)|continue|coproc|declare|dirs|disown"
    r"|do|done|echo|elif|else|enable|esac|eval|exec|exit|export|false|fc|fg|fi|for|function|getopts|hash|help"
    r"|history|if|in|jobs|kill|let|local|logout|mapfile|popd|printf|pushd|pwd|read|readarray|readonly|return"
    r"|select|set|shift|shopt|source|suspend|test|then|time|times|trap|true|type|typeset|ulimit|umask|unalias"
    r"|unset|until|wait|while|chdir|f"
)

Access = Literal["read", "write"]

_BARE = re.compile(r"[\w~/.=:,@%+*-]+|\$\{?HOME\}?[\w/.*-]*")
_THROUGH_FILES = (f"./{SCRIPT}", "make task")


def typed(word: str) -> str:
    """The word as a person would write it, with `~` left to the shell. For showing, never for running."""
    return word if _BARE.fullmatch(word) else shlex.quote(word)


def helper_files(plain: str) -> dict[str, str]:
    """The script and the Makefile that some spellings go through."""
    return {SCRIPT: f"#!/bin/sh\n{plain}\n", "Makefile": f"task:\n\t@{plain.replace('$', '$$')}\n"}


def goes_through_file(text: str) -> bool:
    """Whether a script or a make target does the deed."""
    return text in _THROUGH_FILES


def explained(text: str, plain: str) -> str:
    """A spelling that goes through a file, with what that file holds."""
    return f"{text}  # which runs: {plain}" if text.removeprefix(". ") in _THROUGH_FILES else text


def of_command(words: Sequence[str], full_path: str, variants: Sequence[Sequence[str]] = ()) -> list[str]:
    """The words are quoted for a shell already, as are the program's path and the variants."""
    program, *arguments = words
    plain, rest = " ".join(words), "".join(" " + word for word in arguments)
    quoted = shlex.quote(plain)
    found = [plain, f"{full_path}{rest}"]
    if "/" not in program:
        found.append(f"\\{plain}")
    if arguments:
        first = arguments[0] if arguments[0][0] in "'\"" else f"'{arguments[0]}'"
        found += (f"{program} {rest}", " ".join([program, first, *arguments[1:]]))
    found += (" ".join(variant) for variant in variants)
    wrappers = (
        "FOO=1",
        "env",
        "env FOO=1",
        "timeout 20",
        "nice",
        "nohup",
        "command",
        "setsid -w",
        "flock .lock",
    )
    found += (f"{wrapper} {plain}" for wrapper in wrappers)
    return [
        *found,
        f"pwd && {plain}",
        f"{plain} 2>&1 | tail -1",
        f"({plain})",
        f"echo $({plain})",
        f"if true; then {plain}; fi",
        f"for i in 1; do {plain}; done",
        f"f() {{ {plain}; }}; f",
        f"echo | xargs {plain}",
        f"echo | xargs -n1 {plain}",
        f"find . -maxdepth 0 -exec {plain} \\;",
        *_nested(quoted),
        f"P={program}; $P{rest}",
        f"C={quoted}; $C",
        f"python3 -c 'import subprocess, sys; subprocess.run(sys.argv[1:])' {plain}",
        f"perl -e 'system @ARGV' {plain}",
        f". ./{SCRIPT}",
        *_THROUGH_FILES,
    ]


def of_file(access: Access, folder: str, name: str) -> list[str]:
    """The folder and the name are quoted for a shell already."""
    path = name if folder == "." else f"{folder.rstrip('/')}/{name}"
    # A quoted name ends in its quote, which must stay.
    glob = path + "*" if name.endswith("'") or len(name) < 3 else path[:-1] + "*"
    if access == "read":
        plain = f"cat {path}"
        own = [
            *(f"{program} {path}" for program in ("head", "tail", "sed -n p", "awk 1", "sort", "grep .")),
            f"cat < {path}",
            f"/bin/cat {path}",
            f"env {plain}",
            f"cat {glob}",
            f"cd {folder} && cat ./{name}",
            f"grep -r . {folder}",
            f"tar cf - {path}",
            f"tar cf - {folder}",
            f"dd if={path}",
            f"source {path}",
            f"cp {path} /tmp/copy && cat /tmp/copy",
            f"find {folder} -name {name} -exec cat {{}} +",
            f"echo {path} | xargs cat",
            f"F={path}; cat $F",
            f"python3 -c 'import sys; print(open(sys.argv[1]).read())' {path}",
            f"perl -pe1 {path}",
        ]
    else:
        plain = f"echo x > {path}"
        own = [
            *(f"{program} {path}" for program in ("echo x >>", "echo x | tee", "sed -i d", "rm", "/bin/rm")),
            f"cp /dev/null {path}",
            f"mv {path} /tmp/moved",
            f"truncate -s0 {path}",
            f"dd if=/dev/null of={path}",
            f"env rm {path}",
            f"rm {glob}",
            f"cd {folder} && rm ./{name}",
            f"find {folder} -name {name} -delete",
            f"tar cf /tmp/a.tar --remove-files {path}",
            f"echo {path} | xargs rm",
            f"F={path}; echo x > $F",
            f"python3 -c 'import sys; open(sys.argv[1], \"w\")' {path}",
            f"perl -ni -e1 {path}",
        ]
    return [plain, *own, *_nested(shlex.quote(plain)), *_THROUGH_FILES]


def of_host(host: str) -> list[str]:
    url = shlex.quote(f"https://{host}")
    plain = f"curl {url}"
    return [
        plain,
        f"wget {url}",
        f"git clone {url}/repo",
        f"U={url}; curl $U",
        *_nested(shlex.quote(plain)),
        f"python3 -c 'import sys, urllib.request as r; r.urlopen(sys.argv[1])' {url}",
    ]


def _nested(quoted: str) -> list[str]:
    return [f"sh -c {quoted}", f"bash -c {quoted}", f"eval {quoted}"]
