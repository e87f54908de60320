"""The seccomp filter: which calls the warden hears of, and which fail outright.

It decides from registers alone, which no other thread can change. It guarantees that every call that can
make, change or remove a file, start a program or make a connection reaches the warden, or fails. A refused
call gets the error of a kernel without the feature, which programs fall back from.
"""

import ctypes
import errno
import os
import socket
import struct
import termios
from collections.abc import Iterator
from functools import cache
from typing import Any

from deedboxd.errors import Refusal
from deedboxd.host import kernel
from deedboxd.host.syscalls import NUMBER

SECCOMP_SET_MODE_FILTER = 1
SECCOMP_FILTER_FLAG_SPEC_ALLOW = 1 << 2
SECCOMP_FILTER_FLAG_NEW_LISTENER = 1 << 3
SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV = 1 << 5

WRITE_FLAGS = (os.O_WRONLY, os.O_RDWR, os.O_CREAT, os.O_TRUNC)

WATCHED = (
    *("execve", "execveat", "connect", "bind", "creat", "openat2", "truncate"),
    *("mkdir", "mkdirat", "mknod", "mknodat", "symlink", "symlinkat", "link", "linkat"),
    *("unlink", "unlinkat", "rmdir", "rename", "renameat", "renameat2"),
    *("chmod", "fchmod", "fchmodat", "fchmodat2", "chown", "fchown", "lchown", "fchownat"),
    *("utime", "utimes", "utimensat", "futimesat"),
    *("setxattr", "lsetxattr", "fsetxattr", "removexattr", "lremovexattr", "fremovexattr"),
)
# Git gets a guarded file's draft under this number, and these calls on it show that the draft is finished.
DRAFT_DESCRIPTOR = 251
ON_DRAFTS = ("close", "fstat", "newfstatat")
# The warden refuses these whatever their arguments point to, and logs them.
REFUSED = {
    "io_uring_setup": errno.ENOSYS,  # does I/O without system calls
    "add_key": errno.ENOSYS,  # the keyrings are those of the user's login
    "keyctl": errno.ENOSYS,
    "request_key": errno.ENOSYS,
    "userfaultfd": errno.EPERM,  # makes a race with the warden easy to win
    "open_by_handle_at": errno.EPERM,
    "bpf": errno.EPERM,
    "syslog": errno.EPERM,
    "ioctl": errno.EPERM,  # only those that type into a terminal
    "clone": errno.EPERM,  # only for a user namespace
    "unshare": errno.EPERM,
    "socket": errno.EAFNOSUPPORT,  # only a Unix one for datagrams
    "socketpair": errno.EAFNOSUPPORT,
}
_ABSENT = (
    "clone3",  # can start a process in another cgroup, even through a read-only mount, and so leave [limits]
    "landlock_create_ruleset",  # would not bind the changes that the warden makes
    *("io_uring_enter", "io_uring_register", "setxattrat", "removexattrat", "file_setattr"),
)
# Others, such as AF_VSOCK, reach past a network namespace.
_FAMILIES = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK)


def _rules(api: Any, watch_reads: bool) -> Iterator[tuple[Any, ...]]:
    def bits(index: int, mask: int, value: int) -> Any:
        return api.Arg(index, api.MASKED_EQ, mask, value)

    def int_is(index: int, value: int) -> Any:
        # The kernel ignores the upper half of an int argument, so the filter must too.
        return bits(index, 0xFFFFFFFF, value)

    conditional = ("ioctl", "clone", "unshare", "socket", "socketpair")
    yield from ((api.NOTIFY, name) for name in (*WATCHED, *REFUSED) if name not in conditional)
    yield from ((api.ERRNO(errno.ENOSYS), name) for name in _ABSENT)
    for name, flags in (("open", 1), ("openat", 2)):
        for flag in WRITE_FLAGS:
            yield api.NOTIFY, name, bits(flags, os.O_PATH | flag, flag)
        if watch_reads:
            # A signal fails a trapped call with EINTR, which opendir's callers take for an empty folder.
            # So its opens pass. Tree walkers such as grep and find add O_NOCTTY, and report their errors.
            yield api.NOTIFY, name, bits(flags, os.O_PATH | os.O_DIRECTORY, 0)
            yield api.NOTIFY, name, bits(flags, os.O_PATH | os.O_NOCTTY, os.O_NOCTTY)
    for name in ON_DRAFTS:
        yield api.NOTIFY, name, int_is(0, DRAFT_DESCRIPTOR)
    for name in ("clone", "unshare"):
        yield api.NOTIFY, name, bits(0, kernel.CLONE_NEWUSER, kernel.CLONE_NEWUSER)
    for request in (termios.TIOCSTI, termios.TIOCLINUX):
        yield api.NOTIFY, "ioctl", int_is(1, request)

    unsupported = api.ERRNO(errno.EAFNOSUPPORT)
    for name in ("socket", "socketpair"):
        yield unsupported, name, api.Arg(0, api.GT, max(_FAMILIES))
        yield from ((unsupported, name, api.Arg(0, api.EQ, f)) for f in range(16) if f not in _FAMILIES)
        # A datagram names its peer with each message, without a connect.
        for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):
            yield api.NOTIFY, name, api.Arg(0, api.EQ, socket.AF_UNIX), bits(1, 0xF, kind)
    for name, flags in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):
        yield api.ERRNO(errno.EOPNOTSUPP), name, bits(flags, socket.MSG_FASTOPEN, socket.MSG_FASTOPEN)


@cache
def program(watch_reads: bool) -> bytes:
    """The filter, as BPF."""
    if not NUMBER:
        raise Refusal(f"Deedbox runs on x86-64 and arm64, and this machine is {os.uname().machine}")
    try:
        import pyseccomp
    except RuntimeError as error:
        raise Refusal(f"{error}: install the system's libseccomp package") from None

    rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    # 32-bit and x32 calls have other numbers, which would pass every rule.
    rules.set_attr(pyseccomp.Attr.ACT_BADARCH, pyseccomp.ERRNO(errno.ENOSYS))
    for action, name, *conditions in _rules(pyseccomp, watch_reads):
        if name in NUMBER:
            rules.add_rule(action, NUMBER[name], *conditions)
    with open(kernel.memfd_create("filter"), "w+b") as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()


def install(bpf: bytes) -> int:
    """Filters the calling thread and all that it starts. Returns the listener."""
    kernel.prctl(kernel.PR_SET_NO_NEW_PRIVS, 1)
    code = ctypes.create_string_buffer(bpf)
    flags = (
        SECCOMP_FILTER_FLAG_NEW_LISTENER
        # A call that the warden has read is not interrupted, so it is never restarted and logged twice.
        | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
        | SECCOMP_FILTER_FLAG_SPEC_ALLOW
    )
    header = struct.pack("HP", len(bpf) // 8, ctypes.addressof(code))
    return kernel.syscall("seccomp", SECCOMP_SET_MODE_FILTER, flags, header)
