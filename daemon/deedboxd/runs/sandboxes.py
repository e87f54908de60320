"""A sandbox's session, which lasts as long as its caller holds it and then leaves nothing behind."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from deedboxd.config.effective import load_effective
from deedboxd.host.project_root import project_for
from deedboxd.policy.context import Context
from deedboxd.runs.daemon import Daemon
from deedboxd.runs.sessions import Session, wind_down


@contextmanager
def held_session(daemon: Daemon, name: str, context: Context) -> Iterator[Session]:
    """Raises Refusal if no run could start under the context's policy."""
    project = replace(project_for(context), owner=name)
    caches = load_effective(context, daemon.folders, project).caches
    session = daemon.sessions.open(name, project, for_sandbox=True)
    try:
        yield session
    finally:
        wind_down([session])
        session.end("its sandbox was closed")
        session.wait()
        _remove(caches)


def _remove(caches: str) -> None:
    """Go makes its folders read-only, and an overlay closes its work folder. No run is left to move one."""
    for folder, names, _ in os.walk(caches):
        for path in (f"{folder}/{name}" for name in names):
            if not os.path.islink(path):
                os.chmod(path, 0o700)
    shutil.rmtree(caches, ignore_errors=True)
