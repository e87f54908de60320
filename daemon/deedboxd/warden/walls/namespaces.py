"""A session's namespaces and private files, which its warden makes and owns.

The warden keeps the host's view of files and of the network. Its scratch tmpfs holds what runs share:

    tmp/ var/tmp/ dev/    the session's own
    proc/                 the session's processes, for bubblewrap
    safe-proc/            the same with the kernel's settings read-only, for runs
    masks/                what stands in for hidden files and folders
    stage/                where the parts of a run's root are made

It is all made before the first run, from nothing that a run can have touched. The session's first process
waits on a pipe that only the warden holds, so the kernel kills every run when the warden dies.
"""

import os
import signal
import stat
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import NoReturn, TypeVar

from deedbox.api import SYSTEM_PATH
from deedboxd.errors import Refusal
from deedboxd.host import kernel

T = TypeVar("T")

_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "/proc/self/fd/0",
    "stdout": "/proc/self/fd/1",
    "stderr": "/proc/self/fd/2",
    "ptmx": "pts/ptmx",
}


class Namespaces:
    """Make it while the process has one thread."""

    def __init__(self, scratch: str) -> None:
        self.scratch = scratch
        self.tmp_size: int | None = None
        owned = [name for name in _DEVICES if os.stat("/dev/" + name).st_uid == os.getuid()]
        _enter_user_namespace()
        # A slave sees the disks that the host mounts later.
        kernel.mount("none", "/", kernel.MS_REC | kernel.MS_SLAVE)
        self._make_files(owned)
        self._network_thread = ThreadPoolExecutor(1, "network")
        self.inside(lambda: kernel.unshare(kernel.CLONE_NEWNET))
        self.net = self.inside(lambda: os.open("/proc/thread-self/ns/net", os.O_RDONLY))
        self.holder = kernel.on_own_thread(self._start_holder)
        self.pid = os.open(f"/proc/{self.holder}/ns/pid", os.O_RDONLY)
        self.proc = os.open(scratch + "/proc", os.O_RDONLY)
        self._make_safe_proc()

    def inside(self, work: Callable[[], T]) -> T:
        """Runs the work in the session's network namespace."""
        return self._network_thread.submit(work).result()

    def end(self) -> None:
        """Kills every process of the session."""
        os.kill(self.holder, signal.SIGKILL)

    def _make_files(self, owned: list[str]) -> None:
        kernel.mount("tmpfs", self.scratch, kernel.MS_NOSUID | kernel.MS_NODEV, "mode=700")
        os.chdir(self.scratch)
        for folder in ("tmp", "var/tmp", "dev/shm", "dev/pts", "proc", "safe-proc", "stage", "masks/folder"):
            os.makedirs(folder)
        for folder in ("tmp", "var/tmp", "dev/shm"):
            os.chmod(folder, 0o1777)
        # What is in a masked folder is absent, rather than forbidden, which tools take in their stride.
        os.chmod("masks/folder", 0o111)
        os.mknod("masks/file", stat.S_IFREG)
        for name in _DEVICES:
            os.mknod("dev/" + name, stat.S_IFREG)
            # Its owner could change the host's device. Anyone else can only touch it, as scripts do.
            bind("/dev/" + name, "dev/" + name, kernel.MOUNT_ATTR_RDONLY if name in owned else 0)
        for name, target in _DEVICE_LINKS.items():
            os.symlink(target, "dev/" + name)
        kernel.mount("devpts", "dev/pts", kernel.MS_NOSUID | kernel.MS_NOEXEC, "ptmxmode=666,mode=620")
        os.chdir("/")

    def _start_holder(self) -> int:
        kernel.setns(self.net)
        kernel.unshare(kernel.CLONE_NEWPID)
        # The warden keeps its end open for life, so its death ends the holder, and with it every run.
        lifeline, self.lifeline = os.pipe()
        failure, report = os.pipe()
        pid = os.fork()
        if not pid:
            _hold(self.scratch + "/proc", lifeline, report)
        os.close(lifeline)
        os.close(report)
        with open(failure, "rb") as pipe:
            error = pipe.read()
        if error:
            raise Refusal(os.fsdecode(error))
        return pid

    def _make_safe_proc(self) -> None:
        safe = self.scratch + "/safe-proc"
        bind(self.scratch + "/proc", safe, 0)
        for path in (f"{safe}/{name}" for name in os.listdir(safe)):
            if path == safe + "/sys" or (os.getuid() == 0 and _holds_settings(path)):
                bind(path, path, kernel.MOUNT_ATTR_RDONLY)


def _holds_settings(path: str) -> bool:
    """Whether it is a part of /proc that user 0 could write by ownership alone, with no capability."""
    name, mode = os.path.basename(path), os.lstat(path).st_mode
    if stat.S_ISDIR(mode):
        # Anyone may write to /proc/pressure, to ask for a notification.
        return not name.isdigit() and name not in ("pressure", "sysvipc", "tty")
    return stat.S_ISREG(mode) and bool(mode & stat.S_IWUSR)


def bind(source: str, target: str, attributes: int) -> None:
    ends = [os.open(path, os.O_PATH) for path in (source, target)]
    try:
        ends.append(kernel.clone_tree(ends[0], attributes))
        kernel.move_mount(ends[2], ends[1])
    finally:
        for descriptor in ends:
            os.close(descriptor)


def close_others(*kept: int) -> None:
    """Closes every descriptor of a forked child but these."""
    edges = [-1, *sorted(kept), 2**31 - 1]
    for low, high in pairwise(edges):
        if high > low + 1:
            kernel.close_range(low + 1, high - 1)


def _enter_user_namespace() -> None:
    uid, gid = os.getuid(), os.getgid()
    kernel.unshare(kernel.CLONE_NEWUSER | kernel.CLONE_NEWNS | kernel.CLONE_NEWIPC)
    for name, text in (("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1")):
        with open("/proc/self/" + name, "w") as file:
            file.write(text)


def _hold(proc: str, lifeline: int, report: int) -> NoReturn:
    """Becomes the session's first process: a `cat` that reads the lifeline. An error goes to `report`.

    Runs cannot signal it, since it handles no signal.
    """
    try:
        os.dup2(lifeline, 0)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        close_others(0, 1, report)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel then reaps the orphans
        kernel.mount("proc", proc, kernel.MS_NOSUID | kernel.MS_NODEV | kernel.MS_NOEXEC)
        os.execvpe("cat", ["cat"], {"PATH": SYSTEM_PATH})
    except OSError as error:
        os.write(report, os.fsencode(f"its first process failed: {error}"))
    finally:
        os._exit(0)
