"""Asks a package tool which registry it calls when nothing is configured.

These programs run outside the sandbox, so they start in `/`, and never from a path that a run can write.
"""

import glob
import mmap
import os
import re
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress

from deedboxd.host import disk
from deedboxd.policy import indexes

_TIMEOUT_SECONDS = 15
# A Python without pip still has the wheel that it fills new environments from.
_ASK_PIP = """
import glob, os, sys
sys.path += glob.glob(os.path.dirname(os.__file__) + "/ensurepip/_bundled/pip-*.whl")
sys.path += glob.glob("/usr/share/python-wheels/pip-*.whl")
from pip._internal.models.index import PyPI
print(PyPI.simple_url, "https://" + PyPI.file_storage_domain)
"""
_PLAIN_GO = {"GOTOOLCHAIN": "local", "GOENV": "off"}

Env = dict[str, str]

_answers: dict[object, tuple[str, ...]] = {}


def default_urls(tool: str, env: Env, is_own: Callable[[str], bool]) -> tuple[str, ...]:
    """Nothing if the tool is not installed. An answer is kept until the program changes."""
    name, ask = _TOOLS[tool]
    programs = [shutil.which(name, path=env["PATH"]), sys.executable if tool == "pip" else None]
    for program in programs:
        if program and is_own(program):
            key = (tool, program, disk.stamp(program), env["HOME"])
            if key not in _answers:
                with suppress(OSError, ValueError, subprocess.TimeoutExpired, zipfile.BadZipFile):
                    _answers[key] = tuple(dict.fromkeys(index.url for index in ask(program, env)))
            if answer := _answers.get(key):
                return answer
    return ()


def _output(env: Env, *argv: str) -> str:
    result = subprocess.run(
        argv, cwd="/", env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_SECONDS
    )
    return os.fsdecode(result.stdout).strip()


def _pip(python: str, env: Env) -> Iterator[indexes.Index]:
    return indexes.urls_in(_output(env, python, "-I", "-c", _ASK_PIP))


def _npm(npm: str, env: Env) -> Iterator[indexes.Index]:
    return indexes.urls_in(_output(env, npm, "config", "get", "registry", "--no-update-notifier"))


def _go(go: str, env: Env) -> Iterator[indexes.Index]:
    return indexes.urls_in(_output(env | _PLAIN_GO, go, "env", "GOPROXY"))


def _go_checksums(go: str, env: Env) -> Iterator[indexes.Index]:
    return indexes.go_checksums(_output(env | _PLAIN_GO, go, "env", "GOSUMDB"))


def _cargo(cargo: str, env: Env) -> Iterator[indexes.Index]:
    """Stable cargo has no command that prints its default, so it is read from the program's strings."""
    rustup = os.path.join(os.path.dirname(cargo), "rustup")
    if os.path.exists(rustup) and os.path.samefile(rustup, cargo):
        cargo = _output(env | {"RUSTUP_AUTO_INSTALL": "0"}, rustup, "which", "cargo")
    with open(cargo, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as program:
        found = re.findall(rb"sparse\+(https://index\.[a-z.]+/)", program)
    return indexes.urls_in(b" ".join(found).decode())


def _maven(mvn: str, _: Env) -> Iterator[indexes.Index]:
    """Maven's default is in the POM that every project inherits."""
    installed = os.path.dirname(os.path.dirname(os.path.realpath(mvn)))
    for jar in glob.glob(glob.escape(installed) + "/lib/maven-model-builder*.jar"):
        with zipfile.ZipFile(jar) as archive, suppress(KeyError):
            yield from indexes.maven_xml(archive.read("org/apache/maven/model/pom-4.0.0.xml").decode())


_TOOLS: dict[str, tuple[str, Callable[[str, Env], Iterator[indexes.Index]]]] = {
    "pip": ("python3", _pip),
    "npm": ("npm", _npm),
    "cargo": ("cargo", _cargo),
    "go": ("go", _go),
    "go checksums": ("go", _go_checksums),
    "maven": ("mvn", _maven),
}
