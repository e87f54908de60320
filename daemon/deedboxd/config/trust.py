"""Records which versions of its profile a person has accepted in each project.

Every accepted version stays trusted, so that switching branches asks nothing. The file lists the latest
under "projects" and the others under "earlier", which a Deedbox that does not know that key ignores.
"""

import os
import threading
from collections.abc import Sequence

import msgspec

from deedboxd.host.project_root import checkout_top
from deedboxd.host.state_file import read_state, write_state
from deedboxd.policy.context import Project

FORMAT_VERSION = 1
MAX_EARLIER = 100

_writing = threading.Lock()


class _Record(msgspec.Struct):
    sha256: str
    # The shared git folder and the project's place in the checkout, which linked worktrees have in common.
    family: list[str] | None = None


class _Store(msgspec.Struct):
    projects: dict[str, _Record]
    # By project, the oldest first.
    earlier: dict[str, list[str]] = {}


def is_trusted(path: str, project: Project, home: str, digest: str) -> bool:
    store = _read(path)
    return any(
        digest == store.projects[root].sha256 or digest in store.earlier.get(root, ())
        for root in _checkouts(store, project, home)
    )


def record_trust(
    path: str, project: Project, home: str, digest: str, *, also: Sequence[str] = (), only: bool = False
) -> None:
    """`also` are of things besides the profile. With `only`, nothing else stays trusted, in any worktree."""
    with _writing:
        store = _read(path)
        for root in _checkouts(store, project, home) if only else ():
            del store.projects[root]
            store.earlier.pop(root, None)
        latest = [store.projects[project.root].sha256] if project.root in store.projects else []
        known = (*store.earlier.get(project.root, ()), *latest)
        earlier = [*(each for each in known if each != digest and each not in also), *also]
        if earlier:
            store.earlier[project.root] = earlier[-MAX_EARLIER:]
        store.projects[project.root] = _Record(digest, _family(project, home))
        write_state(path, store, FORMAT_VERSION)


def _checkouts(store: _Store, project: Project, home: str) -> list[str]:
    """The recorded roots whose trust this project shares: its own, and those of its linked worktrees."""
    family = _family(project, home)
    return [
        root
        for root, record in store.projects.items()
        if root == project.root or (family and record.family == family)
    ]


def _family(project: Project, home: str) -> list[str] | None:
    top = checkout_top(project.root, home)
    if top is None or project.git_common_dir is None:
        return None
    return [project.git_common_dir, os.path.relpath(project.root, top)]


def _read(path: str) -> _Store:
    return read_state(
        path, _Store, FORMAT_VERSION, "delete it, and run `deedbox trust` in each project"
    ) or _Store({})
