"""Reads shell text for the files that it runs: programs named by a path, and an interpreter's scripts.

A file that is only an argument, as in `prettier --write a.js`, is not one. Variables and `~` stay as written.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence

from deedboxd.rules.wrappers import argvs_in

MOST_NESTED = 8

SHELL = re.compile(r"(ba|da|z|k|a)?sh")
_INTERPRETER = re.compile(
    r"(ba|da|z|k|a|fi|pw)?sh|source|\.|(python|pypy|perl|ruby|php|lua)[\d.]*|node(js)?|tsx|ts-node|zx|Rscript"
)
# These start the program or the script that follows their own words.
_LAUNCHERS = frozenset(
    {"uv", "uvx", "npx", "bunx", "bun", "deno", "pnpm", "yarn", "poetry", "pipenv", "pdm", "bundle", "go"}
)
_LAUNCHER_VERBS = frozenset({"run", "exec", "dlx", "x", "tool"})
_SCRIPT_NAME = re.compile(r".+\.(sh|bash|py|[cm]?[jt]s|rb|pl|php|go)")
_TAKES_CODE = frozenset({"-r", "--require", "--import", "--loader"})
_TAKES_FOLDER = frozenset({"--directory", "--project", "--cwd", "--dir"})
_TAKES_VALUE = frozenset({"--with", "--from", "--python", "--package", "--env-file", "-o", "-W", "-X"})


def is_shell_script(path: str, text: str) -> bool:
    return path.endswith((".sh", ".bash")) or re.match(rf"#!.*[/ ]{SHELL.pattern}\b", text) is not None


def nested_text(words: Sequence[str]) -> str:
    """The shell text that a command hands on, as `sh -c TEXT`, `xargs sh -c TEXT` and `eval` do."""
    if words and words[0] in ("eval", "trap", "watch"):
        return " ".join(words[1:])
    for start, word in enumerate(words):
        if SHELL.fullmatch(posixpath.basename(word)):
            for index in range(start + 1, len(words) - 1):
                if re.fullmatch(r"-[a-z]*c[a-z]*", words[index]):
                    return words[index + 1]
            break
    return ""


def scripts_run(text: str, depth: int = 0) -> list[str]:
    """After a `cd`, a relative path is given from both folders, since the text may have left it again."""
    found: list[str] = []
    folder = ""
    for words in argvs_in(text):
        if words[0] == "cd" and len(words) > 1:
            folder = words[-1]
        inner = nested_text(words) if depth < MOST_NESTED else ""
        for path in scripts_run(inner, depth + 1) if inner else _files_of(words):
            found += (path, posixpath.join(folder, path))
    return list(dict.fromkeys(found))


def _files_of(words: Sequence[str]) -> Iterator[str]:
    name = posixpath.basename(words[0])
    if "/" in words[0]:
        yield words[0]
    if _INTERPRETER.fullmatch(name):
        yield from _interpreted(name, words[1:])
    elif name in _LAUNCHERS:
        yield from _launched(words[1:])


def _interpreted(name: str, arguments: Sequence[str]) -> Iterator[str]:
    is_shell = SHELL.fullmatch(name) is not None
    rest = iter(arguments)
    for word in rest:
        if word == "-m" and name.startswith("py"):
            module = next(rest, "").replace(".", "/")
            yield from (module + ".py", module + "/__main__.py")
            return
        if word in ("-", "-c", "--eval") or (word in ("-e", "-p") and not is_shell):
            return
        if word in _TAKES_CODE and not is_shell:
            yield next(rest, "")
        elif word in _TAKES_VALUE or (is_shell and re.fullmatch(r"-[a-z]+o", word)):
            next(rest, "")
        elif not word.startswith("-"):
            yield word
            return


def _launched(arguments: Sequence[str]) -> Iterator[str]:
    folder = ""
    rest = iter(arguments)
    for word in rest:
        if word in _TAKES_FOLDER:
            folder = next(rest, "")
        elif word in _TAKES_VALUE:
            next(rest, "")
        elif not word.startswith("-") and word not in _LAUNCHER_VERBS:
            paths = [word] if _SCRIPT_NAME.fullmatch(word) else list(_files_of([word, *rest][:64]))
            yield from paths
            yield from (posixpath.join(folder, path) for path in paths)
            return
