"""Starts bubblewrap, as a child of the calling thread, which has the run's filter already.

It trusts the bubblewrap that the daemon chose, of version 0.6.1 or later. That gives the command a user
namespace of its own and no capability. Further user namespaces are refused by the filter.

Whatever the thread calls here may be trapped, and only another thread of the warden can answer. So nothing
here may make a trapped call while it holds the GIL, as `os.fork`, `os.posix_spawn` and importing an
extension module do. The warden is never forked, which also keeps its secrets out of the session.
"""

import ctypes
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from deedboxd.host import kernel
from deedboxd.host.kernel import libc

POSIX_SPAWN_SETSIGDEF, POSIX_SPAWN_SETSIGMASK = 0x4, 0x8
_OPTIONS_FD, _INFO_FD = 3, 4
_LEADER = (sys.executable, "-IS", str(Path(__file__).parent.with_name("terminal_leader.py")))
# Some interpreters do not start without it.
_LEADER_ENV = [b"%b=%b" % pair for pair in os.environb.items() if pair[0] == b"LD_LIBRARY_PATH"]


def options(root: str, cwd: str, env: Mapping[str, str], terminal: bool) -> list[str]:
    """The environment goes in as options, so that LD_PRELOAD and its like never reach bubblewrap itself."""
    words = ["--unshare-user", "--cap-drop", "ALL", "--dev-bind", root, "/", "--chdir", cwd]
    # Either way the run has no terminal but its own.
    words += ["--info-fd", str(_INFO_FD)] if terminal else ["--new-session"]
    return words + [word for name, value in env.items() for word in ("--setenv", name, value)]


def spawn(bwrap: str, words: Sequence[str], argv: Sequence[str], stdio: Sequence[int], lifeline: int) -> int:
    """Returns a child whose status is the command's. A fourth descriptor is the run's terminal."""
    command = [bwrap, "--args", str(_OPTIONS_FD), "--", *argv]
    with open(kernel.memfd_create("options"), "w+b") as file:
        file.write(b"".join(os.fsencode(word) + b"\0" for word in words))
        file.seek(0)
        descriptors = [*stdio[:3], file.fileno(), *stdio[3:]]
        if len(stdio) == 3:
            return _posix_spawn(command, [], descriptors, lifeline)
        return _posix_spawn([*_LEADER, *command], _LEADER_ENV, descriptors, lifeline)


def _posix_spawn(command: Sequence[str], env: list[bytes], descriptors: Sequence[int], lifeline: int) -> int:
    """The child gets the descriptors in order from 0, and every signal unblocked and at its default."""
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
    envp = (ctypes.c_char_p * (len(env) + 1))(*env)
    pid = ctypes.c_int()
    code = libc.posix_spawn(ctypes.byref(pid), argv[0], actions, attributes, argv, envp)
    libc.posix_spawn_file_actions_destroy(actions)
    if code:
        raise OSError(code, os.strerror(code), command[0])
    return pid.value
