"""deedbox cache: list or clear what runs have written to the package caches and to /var/tmp."""

import argparse
import fcntl
import os
import shutil
import stat
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import unquote

from deedbox.api import DeedboxError
from deedbox.api.folders import Folders
from deedbox.api.text import printable

# Beside these, a project's folder has one for each cache, which is named after its quoted path.
_SIDE_LAYERS, _PROJECT = "layers", "project"
# Each run holds this while it has a process, and each session the side layers that it has mounted.
_RUNS_LOCK = "runs.lock"


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="deedbox cache",
        description="What runs write to a cache or to /var/tmp lies in a layer of their project's. "
        "Your own files there are never changed.",
    )
    actions = parser.add_subparsers(dest="action", metavar="ACTION")
    actions.add_parser("list", help="show each project's layers and their sizes (the default)")
    clear = actions.add_parser("clear", help="remove this project's layers")
    clear.add_argument("--all", action="store_true", help="those of every project")
    return parser


def main(argv: list[str]) -> int:
    arguments = parser().parse_args(argv)
    folders = sorted(Path(Folders().cache, "projects").glob("*"), key=_project_of)
    if arguments.action != "clear":
        lines = [line for folder in folders for line in _describe(folder)]
        print("\n".join(map(printable, lines)) or "No run has written to a cache.")
        return 0
    if not arguments.all:
        around = [folder for folder in folders if Path.cwd().is_relative_to(_project_of(folder))]
        folders = around[-1:]
    print(f"Freed {_in_units(sum(map(_clear, folders)))}.")
    return 0


def _project_of(folder: Path) -> str:
    try:
        return os.readlink(folder / _PROJECT)
    except OSError:
        return f"an unknown project ({folder.name})"


def _layers(folder: Path) -> list[Path]:
    named = (each for each in sorted(folder.iterdir()) if each.name == _SIDE_LAYERS or "%2F" in each.name)
    return [each for each in named if each.is_dir()]


def _describe(folder: Path) -> list[str]:
    lines = []
    for layer in _layers(folder):
        name = "from sessions that ran side by side" if layer.name == _SIDE_LAYERS else unquote(layer.name)
        size = _size(layer)
        if size:
            lines.append(f"  {_in_units(size):>10}  {name}")
    return [_project_of(folder), *lines] if lines else []


def _clear(folder: Path) -> int:
    """Returns the bytes that were freed."""
    with ExitStack() as stack:
        for held in (*folder.glob(_RUNS_LOCK), *(folder / _SIDE_LAYERS).glob("*/*")):
            stack.callback(os.close, lock := os.open(held, os.O_RDONLY))
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise DeedboxError(
                    f"a session is using the caches of {printable(_project_of(folder))}. "
                    "End it first: `deedbox session list` names it"
                ) from None
        freed = 0
        for layer in _layers(folder):
            _open_up(layer)
            freed += _size(layer)
            shutil.rmtree(layer)
    return freed


def _open_up(layer: Path) -> None:
    """Go makes its folders read-only, and an overlay closes its work folder to all."""
    layer.chmod(0o700)
    for _, names, _, parent in os.fwalk(layer):
        for name in names:
            with suppress(OSError):
                folder = os.open(name, os.O_PATH | os.O_NOFOLLOW | os.O_DIRECTORY, dir_fd=parent)
                try:
                    os.chmod(f"/proc/self/fd/{folder}", 0o700)
                finally:
                    os.close(folder)


def _size(layer: Path) -> int:
    total = 0
    for folder, _, names in os.walk(layer):
        for name in names:
            with suppress(OSError):
                status = os.lstat(os.path.join(folder, name))
                total += status.st_size if stat.S_ISREG(status.st_mode) else 0
    return total


def _in_units(size: float) -> str:
    for unit in ("bytes", "KiB", "MiB"):
        if size < 1024:
            return f"{size:.0f} {unit}"
        size /= 1024
    return f"{size:.1f} GiB"
