"""Runs a command with only loopback, in a PID namespace with its own /proc.

The suite restarts itself under this, so a broken guard reaches nothing and no process outlives it.
"""

import ctypes
import os
import signal
import sys

from pyroute2 import IPRoute

MARK = "DEEDBOX_TESTS_ISOLATED"
PR_CAP_AMBIENT, PR_CAP_AMBIENT_CLEAR_ALL = 47, 4


def restart(argv):
    rootless = ["--map-current-user", "--keep-caps"] if os.getuid() else []
    unshare = ["unshare", *rootless, "--net", "--pid", "--kill-child", "--mount-proc"]
    os.execvpe("unshare", [*unshare, sys.executable, __file__, *argv], {**os.environ, MARK: "1"})


def init(argv):
    with IPRoute() as route:
        route.link("set", index=1, state="up")
    with open("/proc/sys/net/ipv4/ip_unprivileged_port_start", "w") as setting:
        setting.write("0")
    ctypes.CDLL(None).prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0)
    # Python, nohup and a shell's background jobs ignore these, and the tests' commands would inherit that.
    usual = [signal.SIGPIPE, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT]
    child = os.posix_spawnp(argv[0], argv, os.environ, setsigdef=usual)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while True:
        pid, status = os.wait()
        if pid == child:
            return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    if MARK not in os.environ:
        restart(sys.argv[1:])
    sys.exit(init(sys.argv[1:]))
