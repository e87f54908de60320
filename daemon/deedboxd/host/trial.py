"""A program that tries the kernel features of a sandbox in turn, and prints the first that fails.

It prints "STEP ERRNO", or nothing. It runs in a process of its own, since the steps cannot be undone.
"""

import ctypes
import os
import struct

CLONE_NEWNS = 0x0002_0000
CLONE_NEWIPC = 0x0800_0000
CLONE_NEWUSER = 0x1000_0000
CLONE_NEWPID = 0x2000_0000
CLONE_NEWNET = 0x4000_0000
MS_NOSUID_NODEV_NOEXEC = 0xE
SYS_SECCOMP = {"x86_64": 317, "aarch64": 277}
SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER = 1, 8
BPF_RET, SECCOMP_RET_ALLOW = 0x06, 0x7FFF_0000

_libc = ctypes.CDLL(None, use_errno=True)


def _require(step: str, result: int) -> None:
    if result < 0:
        print(step, ctypes.get_errno(), flush=True)
        os._exit(0)


def _write(path: bytes, text: str) -> int:
    file = _libc.open(path, os.O_WRONLY)
    return int(file if file < 0 else _libc.write(file, text.encode(), len(text)))


def _listen() -> int:
    """Installs a filter that allows everything, with a listener."""
    code = ctypes.create_string_buffer(struct.pack("HBBI", BPF_RET, 0, 0, SECCOMP_RET_ALLOW))
    program = struct.pack("HP", 1, ctypes.addressof(code))
    number = SYS_SECCOMP[os.uname().machine]
    return int(_libc.syscall(number, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, program))


def main() -> None:
    uid, gid = os.geteuid(), os.getegid()
    _require("user", _libc.unshare(CLONE_NEWUSER))
    _require("ids", _write(b"/proc/self/setgroups", "deny"))
    _require("ids", _write(b"/proc/self/uid_map", f"{uid} {uid} 1"))
    _require("ids", _write(b"/proc/self/gid_map", f"{gid} {gid} 1"))
    for step, flag in (
        ("mnt", CLONE_NEWNS),
        ("ipc", CLONE_NEWIPC),
        ("net", CLONE_NEWNET),
        ("pid", CLONE_NEWPID),
    ):
        _require(step, _libc.unshare(flag))
    _require("mount", _libc.mount(b"tmpfs", b"/dev", b"tmpfs", ctypes.c_ulong(0), None))
    if os.fork():
        os.wait()
        return
    _require("proc", _libc.mount(b"proc", b"/proc", b"proc", ctypes.c_ulong(MS_NOSUID_NODEV_NOEXEC), None))
    _require("user", _libc.unshare(CLONE_NEWUSER))  # bubblewrap's, inside the session's
    _require("listener", _listen())


if __name__ == "__main__":
    main()
