"""A connect that the warden makes must end as the caller's own would."""

import socket
import sys

import pytest

from box import wait_for
from processes import daemon_of

# Fills the backlog of a server that never accepts, then connects through libc, which does not try again.
BLOCKED = """
import ctypes, errno, os, signal, socket, struct, sys, threading, time
kind, restarts = sys.argv[1], sys.argv[2] == "restart"
family = socket.AF_UNIX if kind == "unix" else socket.AF_INET
server = socket.socket(family)
server.bind(f"s{os.getpid()}" if kind == "unix" else ("127.0.0.1", 0))
server.listen(0)
first = socket.socket(family)
first.connect(name := server.getsockname())
to = name.encode() if kind == "unix" else name[1].to_bytes(2) + socket.inet_aton(name[0]) + bytes(8)
to = struct.pack("H", family) + to

# The handler proper writes to the pipe. Only then does the server make room.
heard, tell = os.pipe2(0)
os.set_blocking(tell, False)
signal.set_wakeup_fd(tell)
signal.signal(signal.SIGALRM, lambda *_: None)
signal.siginterrupt(signal.SIGALRM, not restarts)
threading.Thread(target=lambda: (os.read(heard, 1), restarts and server.accept()), daemon=True).start()
signal.setitimer(signal.ITIMER_REAL, 0.5)
second = socket.socket(family)
failed = ctypes.CDLL(None, use_errno=True).connect(second.fileno(), to, len(to))
print(errno.errorcode[ctypes.get_errno()] if failed else "connected")
"""


@pytest.mark.parametrize("kind", ["tcp", "unix"])
def test_a_handled_signal_ends_or_restarts_a_blocking_connect(box, kind):
    box.write("blocked.py", BLOCKED)
    text = f"{sys.executable} blocked.py {kind} interrupt; {sys.executable} blocked.py {kind} restart"
    assert box.run(text, "--timeout", "60").stdout == box.host(text) == "EINTR\nconnected\n"


def test_a_handled_signal_ends_a_connect_that_the_gateway_is_still_dialling(box):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as server, socket.socket() as first:
        first.connect(server.getsockname())
        port = server.getsockname()[1]
        box.profile(f"[network]\nhost_ports = [{port}]\n")
        box.write(
            "dial.pl",
            "use Socket; socket S, AF_INET, SOCK_STREAM, 0; $SIG{ALRM} = sub {}; alarm 1;"
            f' print connect(S, pack_sockaddr_in({port}, inet_aton "127.0.0.1")) ? "connected" : $!',
        )
        assert box.run("perl dial.pl").stdout == box.host("perl dial.pl") == "Interrupted system call"


def test_failed_and_abandoned_connects_leave_the_warden_no_descriptor(box):
    box.write("blocked.py", BLOCKED.replace("0.5)", "0.5); signal.signal(signal.SIGALRM, signal.SIG_DFL)"))
    box.write(
        "fail.py",
        "import os, socket\nos.path.lexists('loop') or os.symlink('loop', 'loop')\n"
        "for name in ('loop', 'absent', 'fail.py') * 20:\n"
        "    print(socket.socket(socket.AF_UNIX).connect_ex(name))",
    )
    python = sys.executable

    def run(script):
        return box.cli("run", "--session", "s", "--", python, *script.split())

    assert run("fail.py").stdout == box.host(f"{python} fail.py")

    def descriptors():
        wardens = [warden for zygote in daemon_of(box).children() for warden in zygote.children()]
        return max(warden.num_fds() for warden in wardens)

    before = descriptors()
    run("fail.py")
    assert run("blocked.py unix interrupt").returncode == 128 + 14
    wait_for(lambda: descriptors() <= before)


def test_a_connect_is_answered_when_the_gateways_task_fails(box):
    """The warden's copy of asyncio lacks a function, so the task fails in a way that nobody expects."""
    text = "import sys\nif 'deedboxd.warden.zygote' in sys.orig_argv:\n    import asyncio; del asyncio.wait\n"
    box.write(box.root / "site/sitecustomize.py", text)
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        box.spawn([sys.executable, "-m", "deedboxd"], env={"PYTHONPATH": str(box.root / "site")}) as daemon,
    ):
        wait_for((box.root / "deedbox/daemon.sock").exists)
        port = server.getsockname()[1]
        box.profile(f"[network]\nhost_ports = [{port}]\n")
        box.host(f": </dev/tcp/127.0.0.1/{port}")
        result = box.run(f": </dev/tcp/127.0.0.1/{port}", "--timeout", "30")
        daemon.terminate()
    assert result.returncode == 1 and "connection abort" in result.stderr
