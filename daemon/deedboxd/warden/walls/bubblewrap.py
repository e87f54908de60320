"""Starts bubblewrap, as a child of the calling thread."""

import ctypes
import fcntl
import json
import os
import signal
import termios
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

from deedbox.api import EXIT_FAILED
from deedboxd.host import kernel
from deedboxd.host.kernel import libc
from deedboxd.warden.walls.namespaces import close_others

POSIX_SPAWN_SETPGROUP, POSIX_SPAWN_SETSIGDEF, POSIX_SPAWN_SETSIGMASK = 0x2, 0x4, 0x8
_OPTIONS_FD, _INFO_FD = 3, 4


def options(root: str, cwd: str, env: Mapping[str, str], terminal: bool) -> list[str]:
    """The environment goes in as options, so that LD_PRELOAD and its like never reach bubblewrap itself."""
    words = [
        "--unshare-user",
        "--disable-userns",
        "--cap-drop",
        "ALL",
        "--dev-bind",
        root,
        "/",
        "--chdir",
        cwd,
    ]
    # Either way the run has no terminal but its own.
    words += ["--info-fd", str(_INFO_FD)] if terminal else ["--new-session"]
    return words + [word for name, value in env.items() for word in ("--setenv", name, value)]


def spawn(bwrap: str, words: Sequence[str], argv: Sequence[str], stdio: Sequence[int], lifeline: int) -> int:
    """Returns a child whose status is the command's. A fourth descriptor is the run's terminal."""
    command = [bwrap, "--args", str(_OPTIONS_FD), "--", *argv]
    with open(kernel.memfd_create("options"), "w+b") as file:
        file.write(b"".join(os.fsencode(word) + b"\0" for word in words))
        file.seek(0)
        descriptors = [*stdio[:3], file.fileno()]
        if len(stdio) == 3:
            return _posix_spawn(command, descriptors, lifeline)
        if not (pid := os.fork()):
            _lead_terminal(command, descriptors, stdio[3])
        return pid


def status_of(wait_status: int) -> int:
    code = os.waitstatus_to_exitcode(wait_status)
    return code if code >= 0 else 128 - code


def _posix_spawn(command: Sequence[str], descriptors: Sequence[int], lifeline: int) -> int:
    """os.posix_spawn holds the GIL through the exec, which the watcher's thread has to answer."""
    actions, attributes, signals = (ctypes.create_string_buffer(512) for _ in range(3))
    libc.posix_spawn_file_actions_init(actions)
    # If the warden dies before it answers the exec, the child must not be what keeps the session alive.
    libc.posix_spawn_file_actions_addclose(actions, lifeline)
    for number, descriptor in enumerate(descriptors):
        libc.posix_spawn_file_actions_adddup2(actions, descriptor, number)
    libc.posix_spawnattr_init(attributes)
    libc.posix_spawnattr_setsigmask(attributes, signals)
    ctypes.memset(signals, 0xFF, len(signals))  # sigfillset would leave glibc's own two ignored
    libc.posix_spawnattr_setsigdefault(attributes, signals)
    libc.posix_spawnattr_setflags(attributes, POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK)
    argv = (ctypes.c_char_p * (len(command) + 1))(*map(os.fsencode, command))
    pid = ctypes.c_int()
    code = libc.posix_spawn(ctypes.byref(pid), argv[0], actions, attributes, argv, (ctypes.c_char_p * 1)())
    libc.posix_spawn_file_actions_destroy(actions)
    if code:
        raise OSError(code, os.strerror(code), command[0])
    return pid.value


def _lead_terminal(command: Sequence[str], descriptors: Sequence[int], terminal: int) -> NoReturn:
    """Does for the command what a login shell would.

    When a terminal's session leader exits, the kernel hangs up its foreground group, background jobs
    and all. So the leader is this process, and it takes the foreground back first.
    """
    status = EXIT_FAILED
    try:
        close_others(*descriptors, terminal)
        kernel.prctl(kernel.PR_SET_NAME, b"deedbox")
        kernel.prctl(kernel.PR_SET_CHILD_SUBREAPER, 1)
        signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals())
        os.setsid()
        fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
        info, report = os.pipe()
        if not (monitor := os.fork()):
            _become_foreground(command, [*descriptors, report], terminal)
        close_others(terminal, info)
        status = _wait_for_command(monitor, info)
        os.tcsetpgrp(terminal, os.getpid())
    finally:
        os._exit(status)


def _become_foreground(command: Sequence[str], descriptors: Sequence[int], terminal: int) -> NoReturn:
    os.setpgid(0, 0)
    os.tcsetpgrp(terminal, os.getpid())
    for number, descriptor in enumerate(
        [fcntl.fcntl(each, fcntl.F_DUPFD_CLOEXEC, 16) for each in descriptors]
    ):
        os.dup2(descriptor, number)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.execve(command[0], list(command), {})


def _wait_for_command(monitor: int, info: int) -> int:
    """Ctrl-C kills bubblewrap's monitor even if the command survives it, and the command is then ours."""
    awaited, status = monitor, 0
    while True:
        with suppress(ChildProcessError, ValueError):
            _, status = os.waitpid(awaited, os.WUNTRACED)
            if os.WIFSTOPPED(status):
                os.killpg(monitor, signal.SIGCONT)  # there is no shell here for Ctrl-Z to return to
                continue
            if awaited == monitor and os.WIFSIGNALED(status):
                awaited = json.loads(os.read(info, 4096))["child-pid"]
                continue
        return status_of(status)
