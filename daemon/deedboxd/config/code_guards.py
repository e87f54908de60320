"""Read-only entries for code that runs outside the sandbox: named scripts, and Deedbox's own installation."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

import deedbox.api
import deedboxd
from deedboxd.errors import Refusal
from deedboxd.policy.context import Project
from deedboxd.policy.file_entries import GUARD_RANK, FileEntry, guard
from deedboxd.policy.patterns import PathPattern, top_level, within

_OWN_CODE = "Deedbox's own installation (install it outside the project, for example with pipx)"


def code_guards(project: Project, scripts: Mapping[str, str], writable: Sequence[str]) -> Iterator[FileEntry]:
    """Only for paths in the `writable` folders, since all others are read-only already."""
    for path, named_by in scripts.items():
        if any(within(path, folder) for folder in writable):
            rule = f"the guard on a script that {named_by} runs outside the sandbox"
            yield FileEntry("read_only", PathPattern(path), len(path), rule, runs_outside=True)
    for path in _own_installation():
        if any(within(path, folder) for folder in writable) and not within(project.root, path):
            yield guard("read_only", path, _OWN_CODE)


def check_write_grants(entries: Sequence[FileEntry]) -> None:
    """Refuses a `files.write` that would be accepted and do nothing."""
    for grant in (entry for entry in entries if entry.level == "write" and not entry.built_in):
        place = top_level(grant.pattern) or grant.pattern.base
        for entry in entries:
            if entry.rank == GUARD_RANK and entry.pattern.covers(place):
                raise Refusal(
                    f"{grant.rule} ({grant.source}) can have no effect: {place} is under {entry.rule}, "
                    "which nothing lifts. Remove that entry, and change the file outside the sandbox"
                )


@cache
def _own_installation() -> tuple[str, ...]:
    packages = (deedboxd.__path__[0], os.path.dirname(deedbox.api.__path__[0]))
    # Python runs the .pth files of every package in its environment.
    python = (f"{prefix}/{name}" for prefix in (sys.prefix, sys.base_prefix) for name in ("bin", "lib"))
    return tuple(dict.fromkeys(map(os.path.realpath, (*packages, *python, sys.prefix + "/pyvenv.cfg"))))
