"""Reads a project's package scripts, make targets and shell scripts, and says which a rule would stop.

Nothing runs. Each command is judged as the warden would judge it under a tool, on the files as they are now.
"""

import glob
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from deedbox.api.text import printable
from deedbox.api.v1.compare_pb2 import StoppedScript
from deedboxd.config.effective import Effective
from deedboxd.host import disk
from deedboxd.host.inventory import Inventory, read_committed
from deedboxd.host.repository import head_commit
from deedboxd.policy import ordinary
from deedboxd.policy.agent_rules import Verdict
from deedboxd.policy.authors import Authors
from deedboxd.policy.commands import CommandPattern, expand_home
from deedboxd.policy.deeds import Judgement
from deedboxd.policy.loaded_settings import is_settings_file
from deedboxd.policy.masking import Masker, secrets_in
from deedboxd.policy.programs import Program, operands
from deedboxd.rules import shell
from deedboxd.rules.claude.commands import Access, named_files
from deedboxd.rules.tasks import PACKAGE_FILE, package_scripts, recipes
from deedboxd.rules.wrappers import Words, layers
from deedboxd.tools.compare.spellings import BUILT_IN

_MOST_FILES = 500
_MOST_MATCHES = 1000
_SCRIPT_PLACES = ("*", "bin/*", "ci/*", "script/*", "scripts/*", "scripts/*/*", "tools/*", ".husky/*")
_SHELL_SCRIPT = re.compile(r"#!.*\b(ba|da|z|k)?sh\b")


def stopped_scripts(effective: Effective, state: str) -> dict[str, list[StoppedScript]]:
    """By the text of the rule. `state` is Deedbox's state folder."""
    judge = _Judge(effective, state)
    found: dict[str, dict[str, StoppedScript]] = {}
    for name, text in _scripts(effective):
        masker = Masker(secrets_in(text))
        for judgement, command, certain in judge.script(text):
            if judgement.by_agent and judgement.rule and "log_only" not in (judgement.note or ""):
                shown = printable(masker.text(command)[:200])
                stopped = StoppedScript(script=printable(name), command=shown, certain=certain)
                found.setdefault(judgement.rule, {}).setdefault(name, stopped)
    return {rule: list(scripts.values()) for rule, scripts in found.items()}


def _scripts(effective: Effective) -> Iterator[tuple[str, str]]:
    root = effective.project.root
    names = (name for place in _SCRIPT_PLACES for name in sorted(glob.glob(place, root_dir=root)))
    for name in islice(names, _MOST_FILES if effective.project.writable else 0):
        path = os.path.realpath(f"{root}/{name}")
        if not disk.is_projects_own(path, root) or effective.files.judge("read", path).action != "allow":
            continue
        text = disk.peek(path).replace("\r\n", "\n")
        if name == PACKAGE_FILE:
            yield from ((f"npm run {key}", each) for key, each in package_scripts(text).items())
        elif name.lower() in ("makefile", "gnumakefile", "justfile"):
            tool = "just" if name.lower() == "justfile" else "make"
            yield from ((f"{tool} {target}", line) for target, line in recipes(tool, text))
        elif name.endswith(".sh") or name.startswith(".husky/") or _SHELL_SCRIPT.match(text[:200]):
            yield "./" + name, text


class _Judge:
    def __init__(self, effective: Effective, state: str) -> None:
        self._policy, self._root, self._home = effective.policy, effective.project.root, effective.files.home
        committed = read_committed(self._root, head_commit(effective.project), state)
        self._inventory = Inventory(effective.files, committed, Authors())

    def script(self, text: str) -> Iterator[tuple[Judgement, str, bool]]:
        script, cwd = shell.parse(text), self._root
        for command in script.commands:
            for words in layers(command.words):
                if words[0].value == "cd" and len(words) == 2 and words[1].known:
                    cwd = posixpath.normpath(posixpath.join(cwd, words[1].value))
                elif not BUILT_IN.fullmatch(words[0].value):
                    judgement, certain = self._program(words, cwd)
                    yield judgement, command.text, certain
                for access, word in named_files(words):
                    yield from ((each, command.text, True) for each in self._files(access, word, cwd))
        for redirect in script.file_redirects():
            judged = self._files("read" if redirect.operator == "<" else "write", redirect.target, cwd)
            yield from ((each, f"{redirect.operator} {redirect.target.raw}", True) for each in judged)

    def _program(self, words: Words, cwd: str) -> tuple[Judgement, bool]:
        called, *args = (each for word in words for each in self._expanded(word, cwd))
        path = posixpath.join(cwd if "/" in called else "/usr/bin", called)
        program = Program(frozenset({posixpath.basename(called)}), tuple(args), called, path, cwd)
        certain = operands(program) is None or not any(re.search("[$`]", word.raw) for word in words)

        def is_ordinary(layer: Program, pattern: CommandPattern) -> bool:
            return certain and self._inventory.is_ordinary_start(layer, pattern, _resolve)

        return self._policy.commands.judge([program], Verdict(), is_ordinary=is_ordinary), certain

    def _files(self, access: Access, word: shell.Word, cwd: str) -> Iterator[Judgement]:
        for name in self._expanded(word, cwd) if "$" not in word.raw else ():
            path = _resolve(posixpath.join(cwd, name), True)
            reading, ruled = access == "read", self._policy.files.ruling(access, path)
            if not ruled or (reading and is_settings_file(path)):
                continue
            with suppress(OSError):
                if ordinary.is_ordinary_access(self._inventory.facts(path), reading, ()):
                    continue
            yield ruled

    def _expanded(self, word: shell.Word, cwd: str) -> list[str]:
        value = expand_home(word.value.replace("\0", ""), self._home)
        return list(islice(glob.iglob(value, root_dir=cwd), _MOST_MATCHES)) or [value]


def _resolve(path: str, follow: bool) -> str:
    folder, name = posixpath.split(posixpath.normpath(path))
    return os.path.realpath(path) if follow else posixpath.join(os.path.realpath(folder), name)
