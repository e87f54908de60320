"""Lists a session's live processes and the ports that they listen on, from the host's /proc."""

import os
from collections.abc import Iterator
from contextlib import suppress

from deedbox.api.v1 import runs_pb2
from deedboxd.host import procfs
from deedboxd.host.kernel import closed_after
from deedboxd.protocol import BUBBLEWRAP_TITLE, Ready


def list_processes(warden: Ready) -> Iterator[runs_pb2.Process]:
    """Those of its runs, without Deedbox's own. Nothing if the session has just ended."""
    with closed_after(os.open("/proc", os.O_RDONLY)) as proc, suppress(OSError):
        yield from _of_runs(proc, warden)


def _of_runs(proc: int, warden: Ready) -> Iterator[runs_pb2.Process]:
    ports = procfs.listeners(proc, warden.holder)
    session = os.stat(f"/proc/{warden.holder}/ns/pid").st_ino
    # The holder, terminals' leaders and bubblewrap's monitors stay in the warden's user namespace.
    own = os.stat(f"/proc/{warden.pid}/ns/user").st_ino
    for pid, folder in procfs.members(proc, session, "pid"):
        process = procfs.snapshot(pid, folder)
        if process and procfs.namespace_of(folder, "mnt") and procfs.namespace_of(folder, "user") != own:
            listening = {ports[name] for name in process.reads if ports.get(name)}
            if not _is_prestarted(process):
                yield runs_pb2.Process(pid=pid, argv=process.argv, ports=sorted(listening))


def _is_prestarted(process: procfs.Snapshot) -> bool:
    """Whether it is still bubblewrap, waiting for the session's next command."""
    with suppress(OSError):
        titled = process.argv[0] == BUBBLEWRAP_TITLE
        return titled and os.path.samefile(f"/proc/{process.pid}/exe", f"/proc/{process.parent}/exe")
    return False
