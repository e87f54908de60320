"""Finds the programs in home that the PATH leads to, and the installation around each.

The folder above a `bin` often holds the tool's login too, as ~/.cargo and ~/.fly do. So only its usual parts
are taken, unless it is plainly a toolchain and nothing else.
"""

import os
import re
from collections.abc import Iterator, Mapping

from deedboxd.host import disk
from deedboxd.host.own_paths import OwnPaths, checkout_around, is_program, leaves_a_checkout, names_in
from deedboxd.policy.context import Project
from deedboxd.policy.patterns import within

# Each program that is shown by itself costs a mount.
MAX_SINGLE_PROGRAMS = 64

_PROGRAM_FOLDERS = ("bin", "sbin", "shims", "condabin")
_PARTS = (
    *_PROGRAM_FOLDERS, "lib", "lib32", "lib64", "libexec", "include", "share",
    "boot", "jre", "plugins", "versions", "installs", "toolchains", "pyvenv.cfg",
)  # fmt: skip
# A virtual environment, a conda environment, a JDK, Go, and Maven.
_TOOLCHAIN_MARKS = ("pyvenv.cfg", "conda-meta", "lib/jrt-fs.jar", "pkg/tool", "bin/m2.conf")
_PROJECT_MARKS = (".git", "pyproject.toml", ".env")
# Folders that many programs, or the user, keep their files in.
_SHARED = ("", "/.local", "/.local/share", "/.local/state", "/.config", "/.cache")
_PERSONAL = ("/Desktop", "/Documents", "/Downloads")
_PREFIX_VARIABLES = (
    "VIRTUAL_ENV", "CONDA_PREFIX", "JAVA_HOME", "GOROOT", "MAVEN_HOME", "M2_HOME", "GRADLE_HOME",
)  # fmt: skip
_SHEBANG = re.compile(rb"#![ \t]*(/\S+)(?:\n'''exec' [\"']?(/[^\"'\n]+?)[\"']? \"\$0\")?")


class Installations:
    def __init__(self, paths: OwnPaths, home: str) -> None:
        self._paths, self._home = paths, home
        self._seen: set[str] = set()
        self._singles = 0
        # Real paths in home.
        self.found: set[str] = set()

    def add_from(self, env: Mapping[str, str]) -> None:
        prefixes = (env[name] + "/bin" for name in _PREFIX_VARIABLES if name in env)
        for folder in (*env.get("PATH", "").split(":"), *prefixes):
            self.add_folder(folder)

    def add_interpreters(self, project: Project) -> None:
        """A run can point the project's environment anywhere, so only a Python's own files are taken."""
        for name in (".venv", "venv", "env"):
            link = f"{project.root}/{name}/bin/python"
            self._paths.watch(link)
            real = os.path.realpath(link)
            prefix = os.path.dirname(os.path.dirname(real))
            if not re.search(r"/bin/(python|pypy)[\d.t]*$", real) or not within(real, self._home):
                continue
            libraries = (f"{prefix}/lib/{each}" for each in names_in(prefix + "/lib"))
            if not any(os.path.isfile(library + "/os.py") for library in libraries):
                continue
            for path in (*_hops(link), real):
                self._paths.resolve(path)
            self.found.update(filter(None, (self._real(f"{prefix}/{p}") for p in ("bin", "lib", "include"))))

    def add_folder(self, named: str) -> None:
        """A folder of programs."""
        folder = self._resolve(named)
        if not folder or folder in self._seen:
            return
        self._seen.add(folder)
        in_home = within(folder, self._home)
        if in_home and os.path.basename(folder) in _PROGRAM_FOLDERS:
            self._add_prefix(os.path.dirname(folder))
        elif in_home and self._holds_only_programs(folder):
            self.found.add(folder)
        # Whoever works in a checkout can plant a link there, and that may have been a run.
        if in_home and checkout_around(folder, self._home):
            self._add_singles(folder)
            return
        for name in names_in(folder) if in_home else _links_into(folder, self._home):
            self._add_program(f"{folder}/{name}")

    def _resolve(self, named: str, stamped: bool = True) -> str | None:
        real = self._paths.resolve(named, stamped)
        if real and within(real, self._home) and leaves_a_checkout(disk.links_on(named), real, self._home):
            return None
        return real

    def _add_singles(self, folder: str) -> None:
        for name in names_in(folder):
            if not os.path.islink(path := f"{folder}/{name}") and is_program(path):
                self._add_single(path)

    def _add_single(self, path: str) -> None:
        if self._singles < MAX_SINGLE_PROGRAMS and self.found.isdisjoint(disk.upwards(path)):
            self._singles += 1
            self.found.add(path)

    def _add_program(self, named: str) -> None:
        path = is_program(named) and self._resolve(named, stamped=False)
        if not path or path in self._seen or not within(path, self._home):
            return
        self._seen.add(path)
        folder = os.path.dirname(path)
        if "/node_modules/" in path:
            self.found.add(path[: path.index("/node_modules/")] + "/node_modules")
        elif os.path.basename(folder) in _PROGRAM_FOLDERS:
            self.add_folder(folder)
        elif self._is_unpacked_release(folder, os.path.basename(named)):
            self.found.add(folder)
        self._add_single(path)
        if not checkout_around(folder, self._home) and not self._paths.opened.may_be_runs_work(path):
            for interpreter in _interpreters(path):
                # A virtual environment's python is a link, and both of its ends are needed.
                if within(interpreter, self._home) and is_program(interpreter):
                    self.add_folder(os.path.dirname(interpreter))

    def _add_prefix(self, prefix: str) -> None:
        if self._is_toolchain(prefix):
            self.found.add(prefix)
            return
        parts: tuple[str, ...] = _PARTS
        if prefix == self._home + "/.local":
            parts = ("bin", "sbin", "lib", "lib64", "libexec", "include")
        elif self._is_shared(prefix) or _is_project(prefix):
            parts = _PROGRAM_FOLDERS
        for part in parts:
            path = f"{prefix}/{part}"
            if not os.path.islink(path) and os.path.exists(path) and not self._paths.is_writable(path):
                self.found.add(path)

    def _is_toolchain(self, prefix: str) -> bool:
        if self._is_shared(prefix) or _is_project(prefix):
            return False
        return any(os.path.exists(f"{prefix}/{mark}") for mark in _TOOLCHAIN_MARKS)

    def _is_unpacked_release(self, folder: str, program: str) -> bool:
        """Such as ~/opt/zig-0.14, which is named for its program or its version."""
        name = os.path.basename(folder).lower()
        named = program.lower() in name or re.search(r"\d\.\d", name)
        return bool(named) and self._holds_only_programs(folder) and not checkout_around(folder, self._home)

    def _holds_only_programs(self, folder: str) -> bool:
        """Not a project, a folder of projects, or a place where a tool keeps its settings."""
        parent = os.path.dirname(folder).removeprefix(self._home)
        is_settings = parent == "/.config" or (not parent and os.path.basename(folder).startswith("."))
        if is_settings or self._is_shared(folder) or _is_project(folder):
            return False
        children = (f"{folder}/{name}" for name in names_in(folder))
        return not any(_is_project(child) or self._paths.is_writable(child) for child in children)

    def _is_shared(self, folder: str) -> bool:
        return not within(folder, self._home) or folder.removeprefix(self._home) in (*_SHARED, *_PERSONAL)

    def _real(self, path: str) -> str | None:
        """The path, if it exists and holds no symlink."""
        return path if os.path.realpath(path) == path and self._paths.resolve(path) else None


def _links_into(folder: str, home: str) -> list[str]:
    """The names of the folder's symlinks that mention home. /usr/bin is large, so no file gets a stat."""
    try:
        with os.scandir(folder) as entries:
            return sorted(each.name for each in entries if each.is_symlink() and home in os.readlink(each))
    except OSError:
        return []


def _is_project(folder: str) -> bool:
    return any(os.path.lexists(f"{folder}/{mark}") for mark in _PROJECT_MARKS)


def _interpreters(script: str) -> Iterator[str]:
    """What a script's first line names. pip writes a second line where the path is long."""
    try:
        with open(os.open(script, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            shebang = _SHEBANG.match(file.read(1024))
    except OSError:
        return
    if shebang:
        yield from map(os.fsdecode, filter(None, shebang.groups()))


def _hops(link: str) -> Iterator[str]:
    """Each path that a chain of symlinks names."""
    for _ in range(8):
        if not os.path.islink(link):
            return
        link = os.path.join(os.path.dirname(link), os.readlink(link))
        yield link
