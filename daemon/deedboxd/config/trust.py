"""Records which profile a person has reviewed in each project.

A project has one record, so trusting a new profile withdraws trust from the old one.
"""

import json
import os
import threading

import msgspec

from deedboxd.errors import Refusal
from deedboxd.host import disk
from deedboxd.host.project_root import checkout_top
from deedboxd.policy.context import Project

FORMAT_VERSION = 1

_writing = threading.Lock()


class _Record(msgspec.Struct):
    sha256: str
    # The shared git folder and the project's place in the checkout, which linked worktrees have in common.
    family: list[str] | None = None


def is_trusted(store: str, project: Project, home: str, digest: str) -> bool:
    family = _family(project, home)
    return any(
        record.sha256 == digest and (root == project.root or (family and record.family == family))
        for root, record in _read(store).items()
    )


def record_trust(store: str, project: Project, home: str, digest: str) -> None:
    with _writing:
        records = _read(store) | {project.root: _Record(digest, _family(project, home))}
        projects = {root: msgspec.structs.asdict(record) for root, record in records.items()}
        disk.replace(store, json.dumps({"version": FORMAT_VERSION, "projects": projects}).encode(), 0o600)


def _family(project: Project, home: str) -> list[str] | None:
    top = checkout_top(project.root, home)
    if top is None or project.git_common_dir is None:
        return None
    return [project.git_common_dir, os.path.relpath(project.root, top)]


def _read(store: str) -> dict[str, _Record]:
    try:
        with open(store, "rb") as file:
            document = json.load(file)
        if document["version"] != FORMAT_VERSION:
            raise Refusal(f"{store} comes from a newer Deedbox: upgrade, or delete it and trust again")
        return {root: _Record(**record) for root, record in document["projects"].items()}
    except FileNotFoundError:
        return {}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Refusal(f"{store} is damaged: delete it, and run `deedbox trust` in each project") from None
