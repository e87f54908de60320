"""Reads the tasks of a Makefile, a justfile or a package.json, and which of them shell text starts. No I/O.

This is a plain reading: includes, pattern rules and computed variables are not followed.
"""

import json
import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from deedboxd.rules.wrappers import argvs_in

PACKAGE_FILE = "package.json"
_FILES = {
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), (PACKAGE_FILE,)),
    "make": ("GNUmakefile", "makefile", "Makefile"),
    "just": ("justfile", "Justfile"),
}
_TAKES_FOLDER = ("-C", "--directory", "--prefix", "--cwd", "--dir")
_HEADING = re.compile(r"([\w./%-]++)[^=:]*+:(?!=)([^;#=]*)")
_PLAIN_VARIABLE = re.compile(r"^(\w++)[ \t]*+[:?]?=[ \t]*+([^$#\n]*+)$", re.MULTILINE)
_CONDITION_OR_SETTING = re.compile(r"^ *+if(?:n?def|n?eq)\b(.*)|^(?:export +)?(\w++) *+[:?+]?=", re.MULTILINE)


class Task(NamedTuple):
    tool: str
    # The file that may define it, relative to where the text starts.
    file: str
    # Empty for the file's first.
    name: str


def tasks_run(text: str) -> Iterator[Task]:
    folder = ""
    for program, *arguments in argvs_in(text):
        tool = posixpath.basename(program)
        if tool == "cd" and arguments:
            folder = arguments[-1]
        elif tool in _FILES:
            yield from _tasks_in(tool, arguments, folder)


def _tasks_in(tool: str, arguments: Sequence[str], folder: str) -> Iterator[Task]:
    files, names = _FILES[tool], []
    rest = iter(arguments)
    for word in rest:
        if word in _TAKES_FOLDER:
            folder = posixpath.join(folder, next(rest, ""))
        elif word == "-f" and tool == "make":
            files = (next(rest, ""),)
        elif not (word.startswith("-") or word.isdigit() or "=" in word or word in ("run", "run-script")):
            names.append(word)
    if files == (PACKAGE_FILE,):
        names = [when + name for name in names[:1] for when in ("pre", "", "post")]
    for name in names or [""]:
        yield from (Task(tool, posixpath.join(folder, file), name) for file in files)


def text_of(task: Task, definitions: str) -> str:
    """The task as shell text, in which it starts those that it depends on."""
    return _texts(task.tool, posixpath.basename(task.file), definitions).get(task.name, "")


@lru_cache(maxsize=4)
def _texts(tool: str, file: str, definitions: str) -> dict[str, str]:
    if _FILES[tool] == (PACKAGE_FILE,):
        return package_scripts(definitions)
    start = f"make -f {shlex.quote(file)}" if tool == "make" else tool
    lines = defaultdict[str, list[str]](list)
    for heading in filter(None, map(_HEADING.match, _lines(definitions))):
        needed = re.findall(r"[\w./-]+", heading[2])
        lines[heading[1]] += [" ".join([start, *needed])] if needed else []
    for target, line in recipes(tool, definitions):
        lines[target].append(line)
    lines[""] = next((each for target, each in lines.items() if not target.startswith(".")), [])
    return {target: "\n".join(each) for target, each in lines.items()}


def package_scripts(text: str) -> dict[str, str]:
    """Nothing for a file that npm could not read either."""
    try:
        scripts = json.loads(text.removeprefix("\ufeff")).get("scripts", {})
        return {name: script for name, script in scripts.items() if isinstance(script, str)}
    except (ValueError, AttributeError, RecursionError):
        return {}


def recipes(tool: str, text: str) -> Iterator[tuple[str, str]]:
    """Each target with each of its lines, which has a shell of its own.

    A variable with a plain value is filled in. One that the file tests or sets otherwise reads `${NAME:-}`.
    """
    lines = _lines(text)
    joined = "\n".join(lines)
    provided_for = re.findall(r"\w+", " ".join(map("".join, _CONDITION_OR_SETTING.findall(joined))))
    values = {name: f"${{{name}:-}}" for name in provided_for}
    values |= {"RM": "rm -f", "MAKE": "make"} | dict(_PLAIN_VARIABLE.findall(joined))
    target = ""
    for line in lines:
        if heading := _HEADING.match(line):
            target = heading[1]
        elif target and line.startswith("\t" if tool == "make" else ("\t", " ")):
            filled = re.sub(r"\$[({](\w+)[)}]", lambda name: values.get(name[1], "$" + name[1])[:1000], line)
            yield target, filled.lstrip("\t @+-").replace("$$", "$")


def _lines(text: str) -> list[str]:
    return text.replace("\r\n", "\n").replace("\\\n", " ").split("\n")
