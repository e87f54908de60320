"""Hands each of a run's calls to the code that decides it. A call that cannot be read fails."""

import errno
import os
from collections.abc import Callable
from contextlib import suppress

from deedboxd.policy.file_entries import OWN
from deedboxd.policy.judgement import Judgement
from deedboxd.warden.tripwires.execs import Execs
from deedboxd.warden.tripwires.files import FileCalls
from deedboxd.warden.walls.calls.actor import Actor
from deedboxd.warden.walls.calls.call_context import Scene
from deedboxd.warden.walls.calls.listener import Call
from deedboxd.warden.walls.calls.recorder import Acting
from deedboxd.warden.walls.calls.seccomp import REFUSED
from deedboxd.warden.walls.connects import Connects

_WHY_REFUSED = {
    "ioctl": "typing into a terminal is refused",
    "clone": "nested user namespaces are refused",
    "unshare": "nested user namespaces are refused",
}


class Watcher:
    def __init__(self, scene: Scene, files: FileCalls, execs: Execs, connects: Connects) -> None:
        self._scene = scene
        self.execs = execs
        self._handlers: dict[str, Callable[[Call], None]] = {
            **files.handlers(),
            **dict.fromkeys(REFUSED, self._refuse),
            "execve": execs.handle,
            "execveat": execs.handle,
            "connect": connects.handle,
        }

    def handle(self, call: Call) -> None:
        try:
            self._handlers[call.name](call)
        except OSError as error:
            self._scene.listener.finish(call, error.errno or errno.EACCES)

    def _refuse(self, call: Call) -> None:
        scene = self._scene
        judgement = Judgement("deny", _WHY_REFUSED.get(call.name, "this system call is refused"), OWN)
        scene.conclude(call, scene.lineage.of(call.pid), "syscall", call.name, judgement, REFUSED[call.name])

    def holder_of(self, socket_inode: int) -> Actor | None:
        """The process of this run that has the socket open."""
        scene, wanted = self._scene, f"socket:[{socket_inode}]"
        for pid in sorted(map(int, filter(str.isdigit, os.listdir("/proc"))), reverse=True):
            with suppress(OSError):
                if os.stat(f"/proc/{pid}/ns/mnt").st_ino != scene.view.identity:
                    continue
                for number in os.listdir(f"/proc/{pid}/fd"):
                    with suppress(OSError):
                        if os.readlink(f"/proc/{pid}/fd/{number}") == wanted:
                            return Acting(scene.recorder, scene.lineage.of(pid))
        return None
