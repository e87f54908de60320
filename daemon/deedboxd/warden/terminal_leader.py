"""A program that leads a run's terminal, as a login shell would: terminal_leader.py BWRAP ARGUMENT...

When a terminal's session leader exits, the kernel hangs up its foreground group, background jobs and
all. So the leader is this process, and it takes the foreground back first. It exits with the command's
status. Descriptors 0 to 3 are for bubblewrap, and 4 is the terminal.

It lives in the session's PID namespace, so it is a new interpreter that knows none of the warden's
secrets, and never a fork. It trusts only the warden's arguments. It has the run's filter, so it imports
nothing once the command has started.
"""

import ctypes
import fcntl
import json
import os
import signal
import sys
import termios
from contextlib import suppress
from typing import NoReturn

PR_SET_NAME, PR_SET_CHILD_SUBREAPER = 15, 36
EXIT_FAILED = 125
# Bubblewrap gets its --info-fd under the same number.
TERMINAL = 4


def lead(command: list[str]) -> int:
    libc = ctypes.CDLL(None)
    libc.prctl(PR_SET_NAME, b"deedbox")  # so that a run's `pkill python` passes it by
    libc.prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals())
    os.setsid()
    fcntl.ioctl(TERMINAL, termios.TIOCSCTTY, 0)
    info, report = os.pipe()
    monitor = os.fork()
    if not monitor:
        _become_bubblewrap(command, report)
    for descriptor in (0, 1, 2, 3, report):
        os.close(descriptor)
    status = _wait_for_command(monitor, info)
    os.tcsetpgrp(TERMINAL, os.getpid())
    return status


def _become_bubblewrap(command: list[str], report: int) -> NoReturn:
    os.setpgid(0, 0)
    os.tcsetpgrp(TERMINAL, os.getpid())
    os.dup2(report, TERMINAL)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these two
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.execve(command[0], command, {})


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
        code = os.waitstatus_to_exitcode(status)
        return code if code >= 0 else 128 - code


if __name__ == "__main__":
    result = EXIT_FAILED
    try:
        result = lead(sys.argv[1:])
    finally:
        os._exit(result)
