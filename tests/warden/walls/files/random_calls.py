"""A program that makes a seeded sequence of calls on files, and prints how each ended and what is left.

Run inside and outside the sandbox, in folders that start alike, it must print the same.
"""

import ctypes
import errno
import fcntl
import os
import random
import socket
import stat
import sys

libc = ctypes.CDLL(None, use_errno=True)
seed, count = map(int, sys.argv[1:])
rng = random.Random(seed)
top = os.getcwd()
os.closerange(3, 100)  # noqa: TID251
folders = [os.open(".", os.O_RDONLY)]
files = []
asked = []
NAMES = ["a", "b", "c", "d", "config", "objects"]


def path():
    parts = rng.choices(NAMES, k=rng.choice([1, 1, 1, 2, 2, 3]))
    text = "/".join(parts)
    rare = [
        f"{top}/{text}",
        f"{text}/",
        f"{text}/.",
        f"./{text}",
        f"{text}/../{rng.choice(NAMES)}",
        "",
    ]
    rare += [f"/proc/self/cwd/{text}", f"/dev/fd/{rng.choice(folders)}/{text}", text.replace("/", "//")]
    rare += [f"/dev/fd/{rng.choice(files)}"] if files else []
    chosen = rng.choice(rare) if rng.random() < 0.3 else text
    asked.append(chosen.replace(top, "TOP")[:40])
    return chosen


def at():
    return rng.choice([None, None, *folders, *files[:1]])


def mode():
    return rng.choice([0o777, 0o755, 0o755, 0o700, 0o644, 0o666, 0o4755, 0o1777, 0o500, 0o400, 0])


def open_file():
    flags = rng.choice([os.O_WRONLY, os.O_RDWR, os.O_RDONLY]) | os.O_NONBLOCK
    for flag, chance in [(os.O_CREAT, 0.7), (os.O_EXCL, 0.2), (os.O_TRUNC, 0.3), (os.O_APPEND, 0.2)]:
        flags |= flag * (rng.random() < chance)
    flags |= rng.choice([0, 0, 0, 0, os.O_NOFOLLOW, os.O_TMPFILE])
    flags |= os.O_RDWR * (flags & os.O_TMPFILE == os.O_TMPFILE and not flags & os.O_WRONLY)
    file = os.open(path(), flags, mode(), dir_fd=at())
    (folders if stat.S_ISDIR(os.fstat(file).st_mode) else files).append(file)
    if len(files) > 6:
        os.close(files.pop(0))
    if flags & (os.O_WRONLY | os.O_RDWR) and stat.S_ISREG(os.fstat(file).st_mode):
        os.write(file, b"%d" % rng.randrange(1000))
    return file, fcntl.fcntl(file, fcntl.F_GETFL), os.get_inheritable(file)


def renameat2():
    if libc.renameat2(-100, path().encode(), -100, path().encode(), rng.choice([1, 2, 2, 3])):
        raise OSError(ctypes.get_errno(), "")


def bind():
    with socket.socket(socket.AF_UNIX) as server:
        name = "/".join(rng.choices(NAMES, k=rng.choice([1, 2])))
        server.bind(name)
        return server.getsockname() == name


def some_file():
    return rng.choice([path(), path(), *files[:1]])


def times():
    target = some_file()
    os.utime(target, ns=(5, 1234567891), **({} if isinstance(target, int) else {"follow_symlinks": coin()}))


def coin():
    return rng.random() < 0.5


CALLS = {
    "open": open_file,
    "open again": open_file,
    "mkdir": lambda: os.mkdir(path(), rng.choice([0o777, 0o777, mode()]), dir_fd=at()),
    "mkdir again": lambda: os.mkdir(path()),
    "a long name": lambda: os.mkdir(f"{path()}/{'x' * 256}"),
    "mkfifo": lambda: os.mkfifo(path(), mode(), dir_fd=at()),
    "symlink": lambda: os.symlink(path(), path(), dir_fd=at()),
    "link": lambda: os.link(path(), path(), src_dir_fd=folders[0], follow_symlinks=coin()),
    "unlink": lambda: os.unlink(path(), dir_fd=at()),
    "unlink again": lambda: os.unlink(path()),
    "rmdir": lambda: os.rmdir(path(), dir_fd=at()),
    "rename": lambda: os.rename(path(), path(), src_dir_fd=at(), dst_dir_fd=at()),
    "renameat2": renameat2,
    "truncate": lambda: os.truncate(path(), rng.choice([0, 2, 9, -1])),
    "chmod": lambda: os.chmod(some_file(), rng.choice([0o755, 0o755, mode()])),
    "chown": lambda: os.chown(path(), os.getuid(), -1, follow_symlinks=coin()),
    "utime": times,
    "setxattr": lambda: os.setxattr(some_file(), "user.a", b"v" * rng.randrange(3), rng.randrange(3)),
    "removexattr": lambda: os.removexattr(path(), "user.a", follow_symlinks=coin()),
    "umask": lambda: os.umask(rng.choice([0, 0o022, 0o077, 0o027])),
    "bind": bind,
}


def describe(folder):
    os.chmod(folder, 0o700)
    for name in sorted(os.listdir(folder)):
        here = f"{folder}/{name}"
        status = os.lstat(here)
        facts = [here, oct(status.st_mode), status.st_nlink, status.st_mtime_ns == 1234567891]
        if stat.S_ISLNK(status.st_mode):
            facts.append(os.readlink(here).replace(top, "TOP"))
        elif stat.S_ISREG(status.st_mode):
            os.chmod(here, 0o600)
            with open(here, "rb") as file:
                facts += [file.read(), os.listxattr(here)]
        print(*facts)
        if stat.S_ISDIR(status.st_mode):
            describe(here)


for step in range(count):
    name = rng.choice(list(CALLS))
    asked.clear()
    try:
        print(step, name, CALLS[name]())
    except OSError as error:
        print(step, name, errno.errorcode[error.errno], *asked)
    os.chmod(folders[0], 0o755)
describe(".")
