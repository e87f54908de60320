"""Lists a session's live processes and the ports that they listen on, from the host's /proc."""

import os
from collections.abc import Iterator
from contextlib import suppress

import psutil

from deedbox.api.v1 import runs_pb2
from deedboxd.protocol import BUBBLEWRAP_TITLE, Ready

_TCP_LISTEN = "0A"


def list_processes(warden: Ready) -> Iterator[runs_pb2.Process]:
    with suppress(OSError, psutil.Error):
        ports = dict(_listeners(warden.holder))
        own = os.readlink(f"/proc/{warden.pid}/ns/user")
        for process in psutil.Process(warden.pid).children(recursive=True):
            with suppress(OSError, psutil.Error):
                # The holder and bubblewrap's monitors stay in the warden's user namespace.
                if os.readlink(f"/proc/{process.pid}/ns/user") != own and not _is_standing_by(process):
                    listening = sorted({ports[name] for name in _descriptors(process.pid) if name in ports})
                    yield runs_pb2.Process(
                        pid=process.pid, argv=map(os.fsencode, process.cmdline()), ports=listening
                    )


def _is_standing_by(process: psutil.Process) -> bool:
    """Whether it is still bubblewrap, waiting for the session's next command."""
    titled = process.cmdline()[:1] == [BUBBLEWRAP_TITLE.decode()]
    return titled and process.exe() == psutil.Process(process.ppid()).exe()


def _listeners(pid: int) -> Iterator[tuple[str, int]]:
    for table in ("tcp", "tcp6"):
        with suppress(FileNotFoundError), open(f"/proc/{pid}/net/{table}") as lines:
            for fields in map(str.split, lines):
                if fields[3] == _TCP_LISTEN:
                    yield f"socket:[{fields[9]}]", int(fields[1].rpartition(":")[2], 16)


def _descriptors(pid: int) -> Iterator[str]:
    with suppress(OSError):
        for number in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                yield os.readlink(f"/proc/{pid}/fd/{number}")
