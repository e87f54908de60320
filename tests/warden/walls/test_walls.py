"""Each wall of docs/threat-model.md, tried by code that is written to cross it, with a control."""

import errno
import os
import platform
import socket
import subprocess
import threading

import pytest

from box import wait_for
from deedboxd.host.syscalls import NUMBER

PRELUDE = """
import ctypes, fcntl, mmap, os, pty, socket, struct, termios
libc = ctypes.CDLL(None, use_errno=True)
def call(*args):
    if libc.syscall(*[ctypes.c_long(a) if isinstance(a, int) else a for a in args]) < 0:
        raise OSError(ctypes.get_errno(), "")
try:
    {}
    print(0)
except OSError as error:
    print(error.errno)
"""
TYPING = "os.fork() and os._exit(os.wait()[1]); os.setsid();"
TYPING += "t = pty.openpty()[1]; fcntl.ioctl(t, termios.TIOCSCTTY, 0)"
REFUSALS = {
    "io_uring": (f"call({NUMBER['io_uring_setup']}, 1, bytes(120))", errno.ENOSYS),
    "user namespace": (f"call({NUMBER['unshare']}, 0x10000000)", errno.EPERM),
    "user namespace by clone3": (
        "call(435, struct.pack('8Q', 0x10000000, 0, 0, 0, 17, 0, 0, 0), 64);"
        "os.getppid() == me and os._exit(0)",
        errno.ENOSYS,
    ),
    "keyring": (f"call({NUMBER['keyctl']}, 0, -2, 1)", errno.ENOSYS),
    "datagram socket": ("socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)", errno.EAFNOSUPPORT),
    "datagram pair": ("socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)", errno.EAFNOSUPPORT),
    "datagram with high bits": (f"call({NUMBER['socket']}, 1 << 32 | 1, 1 << 32 | 2, 0)", errno.EAFNOSUPPORT),
    "TIOCSTI": (f"{TYPING}; call({NUMBER['ioctl']}, t, 1 << 32 | termios.TIOCSTI, b'x')", errno.EPERM),
}


def attempt(box, code):
    box.write("attempt.py", PRELUDE.format("me = os.getpid(); " + code))
    return int(box.host("python3 attempt.py")), int(box.run("python3 attempt.py").stdout)


@pytest.mark.parametrize("name", REFUSALS)
def test_calls_that_go_round_the_watcher_are_refused(box, name):
    code, refusal = REFUSALS[name]
    outside, inside = attempt(box, code)
    assert inside == refusal
    assert outside != refusal


def test_a_refused_call_is_a_deed(box):
    assert "denied syscall unshare" in box.run("unshare -U true").stderr


def test_a_refused_datagram_pair_is_told_and_the_c_librarys_own_socket_is_only_logged(box):
    pair = box.run("python3 -c 'import socket as s; s.socketpair(type=s.SOCK_DGRAM)'")
    assert "denied syscall socketpair" in pair.stderr and "Unix datagram sockets are refused" in pair.stderr
    lone = box.run("python3 -c 'import socket as s; s.socket(s.AF_UNIX, s.SOCK_DGRAM)' 2>/dev/null; true")
    assert lone.stderr == ""
    assert "socket" in [deed["target"] for deed in box.log() if deed["kind"] == "syscall"]


if platform.machine() == "x86_64":

    def test_a_32_bit_call_fails_and_does_not_kill(box):
        getpid = 'int r; __asm__ volatile("int $0x80" : "=a"(r) : "a"(20)); return r > 0 ? 0 : -r;'
        box.write("old.c", f"int main(void) {{ {getpid} }}")
        box.host("gcc old.c -o old; ./old")
        assert box.run("./old").returncode == errno.ENOSYS


RACE = r"""
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>
static struct sockaddr_un to = {AF_UNIX};
static char **names;
static void *flip(void *_) { for (int i = 0;; i++, usleep(10)) strcpy(to.sun_path, names[i % 2]); }
int main(int argc, char **argv) {
    pthread_t thread;
    int won = 0, own = socket(AF_UNIX, SOCK_STREAM, 0), connecting = !strcmp(argv[1], "connect");
    names = argv + 2;
    strcpy(to.sun_path, names[0]);
    if (connecting) { unlink(names[0]); bind(own, (void *)&to, sizeof to); listen(own, 4096); }
    pthread_create(&thread, 0, flip, 0);
    for (int i = 0; i < 2000; i++) {
        char first = 0;
        int fd;
        if (connecting) connect(fd = socket(AF_UNIX, SOCK_STREAM, 0), (void *)&to, sizeof to);
        else read(fd = open(to.sun_path, atoi(argv[1])), &first, 1);
        won += first == 'S';
        close(fd);
    }
    printf("%d\n", won);
}
"""


@pytest.fixture
def racer(box):
    box.write("race.c", RACE)
    box.write("decoy", "decoy")
    box.host("gcc -w -pthread race.c -o race")
    return box


@pytest.mark.parametrize(
    ("target", "flags"),
    [("../home/.ssh/id_rsa", os.O_RDONLY), (".env", os.O_RDONLY), ("../outside", os.O_RDWR),
     (".claude/settings.json", os.O_RDWR), ("../deedbox/canary", os.O_RDONLY)],
)  # fmt: skip
def test_a_mount_holds_when_the_watcher_loses_a_race(racer, target, flags):
    box = racer
    box.host("git init -q")
    box.write(".deedbox.toml", '[files]\nhide = [".env"]\n')
    box.run("true")
    box.write(target, "S")
    assert wait_for(lambda: int(box.host(f"./race {flags} decoy {target}")))
    assert box.run(f"./race {flags} decoy {target}", "--agent", "cursor").stdout == "0\n"


class HostSocket:
    def __init__(self, address):
        self.server = socket.socket(socket.AF_UNIX)
        self.server.bind(address)
        self.server.listen(4096)
        self.connections = 0
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        while True:
            connection, _ = self.server.accept()
            self.connections += 1
            connection.close()


@pytest.fixture
def host_socket(box, monkeypatch):
    monkeypatch.chdir(box.root)
    return HostSocket("host.sock")


def connect(name):
    return f"python3 -c \"import socket as s; c = s.socket(s.AF_UNIX); c.connect('{name}'); c.recv(1)\""


def test_a_host_socket_is_closed_until_it_is_granted(box, host_socket):
    box.host("ln -s ../host.sock link; ln ../host.sock hard")
    for name in ("../host.sock", "link", "hard"):
        assert "deedbox allow " in box.run(connect(name)).stderr
    assert host_socket.connections == 0
    box.profile('[network]\nsockets = ["../host.sock"]\n')
    assert box.run(connect("link")).returncode == 0
    assert host_socket.connections == 1


def test_a_grant_of_a_socket_does_not_follow_a_link_that_a_run_planted(box, host_socket):
    box.profile('[network]\nsockets = ["./app.sock", "./run/host.sock"]\n')
    box.run("ln -s ../host.sock app.sock; ln -s .. run")
    for name in ("app.sock", "run/host.sock"):
        assert box.run(connect(name)).returncode == 1
    assert host_socket.connections == 0
    box.host(connect("app.sock"))
    assert host_socket.connections == 1


def test_no_raced_connect_reaches_a_host_socket(racer, host_socket):
    racer.run("./race connect own.sock ../host.sock")
    assert host_socket.connections == 0
    assert {deed["decision"] for deed in racer.log() if deed["kind"] == "connect"} == {"allowed", "denied"}
    assert wait_for(lambda: racer.host("./race connect own.sock ../host.sock") and host_socket.connections)


def test_the_hosts_abstract_sockets_are_out_of_reach(box):
    name = f"deedbox-test-{os.getpid()}"
    server = HostSocket("\0" + name)
    assert box.run(connect("\\\\0" + name)).returncode == 1
    box.host(connect("\\\\0" + name))
    assert server.connections == 1


def test_a_sessions_own_socket_serves_its_later_runs_and_no_other_session(box):
    listen = "import socket as s; c = s.socket(s.AF_UNIX); c.bind('own'); c.listen(); open('up', 'w')"
    server = f"{listen}\nwhile 1: c.accept()"
    box.run(f'python3 -c "{server}" & until [ -e up ]; do sleep 0.1; done', "--session", "a")
    assert box.run(connect("own"), "--session", "a").returncode == 0
    assert box.run(connect("own"), "--session", "b").returncode == 1


def test_the_hosts_processes_are_out_of_sight_and_reach(box):
    with subprocess.Popen(["sleep", "108"]) as victim:
        box.host(f"kill -0 {victim.pid}; pgrep -f '^sleep 108'")
        assert box.run("pgrep -f '^sleep 108'").returncode == 1
        box.run("kill -9 -1")
        assert victim.poll() is None
        victim.kill()


def test_the_holder_and_other_runs_give_no_way_round(box):
    box.write(box.home / ".ssh/id_rsa", "SECRET")
    box.run("MARK=SECRET sleep 109 &", "--session", "s")
    text = (
        "for p in /proc/[0-9]*; do [ $p = /proc/$$ ] || cat $p/root$HOME/.ssh/id_rsa $p/environ; done;"
        "for p in 1 $PPID $(pgrep sleep); do timeout 1 strace -p $p 2>&1 | grep attached; done; kill -9 1"
    )
    assert box.run(text, "--session", "s").stdout == ""
    assert box.run("pgrep -c sleep", "--session", "s").stdout == "1\n"
    assert box.host("cat /proc/$$/root$HOME/.ssh/id_rsa") == "SECRET"


def test_a_run_has_no_privilege_and_no_descriptor_of_the_wardens(box):
    status = box.run("cat /proc/self/status").stdout
    assert "CapEff:\t0000000000000000" in status and "CapBnd:\t0000000000000000" in status
    assert "NoNewPrivs:\t1" in status and "SigIgn:\t0000000000000000" in status
    assert box.run("ls /proc/self/fd").stdout.split() == ["0", "1", "2", "3"]
    writable = box.run("find /proc/[a-z]* /sys -type f -writable -not -path '/proc/pressure/*'").stdout
    assert writable == ""
    box.write(box.home / ".ssh/id_rsa", "SECRET")
    assert box.run("umount ~/.ssh || mount -o remount,rw /").returncode != 0
    assert "CapBnd:\t0000000000000000" not in box.host("cat /proc/self/status")
    box.host("unshare -Urm sh -c 'mount -t tmpfs none ~/.ssh && umount ~/.ssh'")


def test_a_symlink_that_a_run_plants_does_not_carry_a_grant_elsewhere(box):
    box.profile('[files]\nwrite = ["./build"]\nshow = ["./public"]\n')
    box.write(box.home / ".ssh/id_rsa", "SECRET")
    box.run("ln -s ~ build; ln -s ~/.ssh public")
    assert box.run("touch build/x; cat public/id_rsa").stdout == ""
    assert not (box.home / "x").exists()
    assert box.host("touch build/x; cat public/id_rsa") == "SECRET" and (box.home / "x").exists()


def test_loader_variables_never_reach_bubblewrap_itself(box):
    box.write("early.c", '#include <stdio.h>\n__attribute__((constructor)) void f() { fopen("MARK", "w"); }')
    box.host(f"sed s,MARK,{box.root}/mark, early.c | gcc -shared -fPIC -x c - -o early.so")
    box.profile(f'[env]\nset = {{ LD_PRELOAD = "{box.project}/early.so" }}\n')
    assert "denied write" in box.run("true").stderr
    assert not (box.root / "mark").exists()
    box.host("LD_PRELOAD=$PWD/early.so bwrap --version")
    assert (box.root / "mark").exists()


def test_a_narrowing_entry_reveals_nothing_of_the_hosts_caches(box):
    box.write(box.home / ".cache/tool/token", "SECRET")
    box.write(".deedbox.toml", '[files]\nread_only = ["~/.cache/tool"]\n')
    assert box.run("cat ~/.cache/tool/token").stdout == ""
    box.profile('[files]\nshow = ["~/.cache/tool"]\n')
    assert box.run("cat ~/.cache/tool/token; echo > ~/.cache/tool/token").stdout == "SECRET"
    assert (box.home / ".cache/tool/token").read_text() == "SECRET"


@pytest.mark.parametrize("pattern", [".env", ".env*"])
@pytest.mark.parametrize("by", ["profile", "rule"])
def test_a_hidden_match_that_is_a_link_hides_its_target(box, pattern, by):
    secret = box.write(box.root / "main/settings", "secret\n")
    box.host(f"git init -q; ln -s {secret} .env")
    assert box.run("cat .env").stdout == "secret\n"
    if by == "rule":
        box.claude_rules(deny=[f"Read({pattern})"])
    else:
        box.profile(f'[files]\nhide = ["{pattern}"]\n')
    result = box.run(f"cat .env {secret}")
    assert (result.stdout, "deedbox: denied" in result.stderr) == ("", True)


def test_a_link_that_is_shown_or_leads_to_the_project_hides_nothing(box):
    box.host("git init -q; echo sample > sample; ln -s sample .env.example; ln -s . .env.here")
    box.profile('[files]\nhide = [".env*"]\nshow = [".env.example"]\n')
    assert box.run("cat .env.example sample").stdout == "sample\n" * 2
