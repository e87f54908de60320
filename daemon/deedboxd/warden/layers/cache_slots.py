"""Shares a project's cache among its sessions, so that no two write to one layer.

A session takes the project's main layer if it is free, and otherwise a side layer. It sees the others below
its own. Whoever next takes the main layer moves the free side layers into it. No symlink in a layer is
followed, and the host's own cache is never handed to this module.
"""

import fcntl
import os
import shutil
import stat
from contextlib import ExitStack, suppress

FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def closing(stack: ExitStack, descriptor: int) -> int:
    stack.callback(os.close, descriptor)
    return descriptor


def is_side(name: str) -> bool:
    return name.isdecimal() and name != "0"


def open_upper(slot: str) -> int:
    os.makedirs(slot + "-upper", exist_ok=True)
    return os.open(slot + "-upper", FOLDER)


def _lock(slot: str) -> int | None:
    """None if a session has the slot."""
    os.makedirs(slot, exist_ok=True)
    lock = os.open(slot, FOLDER)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        return None
    return lock


def take_slot(slots: str, first: int) -> tuple[str, int]:
    """The first free slot, and its lock. A slot is an overlay's work folder. The main layer has slot 0."""
    number = first
    while (lock := _lock(f"{slots}/{number}")) is None:
        number += 1
    return f"{slots}/{number}", lock


def fold(side: str, main: int) -> bool:
    """Moves a side layer's files into the main one. False if it is in use, or if some are left."""
    lock = _lock(side)
    if lock is None:
        return False
    with suppress(OSError, RecursionError), ExitStack() as stack:
        stack.callback(os.close, lock)
        _merge(closing(stack, open_upper(side)), main)
        return True
    return False


def _merge(source: int, target: int) -> None:
    """Where both have a name, the later change wins."""
    for name in os.listdir(source):
        new = os.lstat(name, dir_fd=source)
        try:
            old = os.lstat(name, dir_fd=target)
        except FileNotFoundError:
            os.rename(name, name, src_dir_fd=source, dst_dir_fd=target)
            continue
        if stat.S_ISDIR(new.st_mode) and stat.S_ISDIR(old.st_mode) and _merge_folders(name, source, target):
            os.rmdir(name, dir_fd=source)
        elif new.st_ctime_ns < old.st_ctime_ns:
            _remove(name, source, new)
        else:
            _remove(name, target, old)
            os.rename(name, name, src_dir_fd=source, dst_dir_fd=target)


def _merge_folders(name: str, source: int, target: int) -> bool:
    """False for a folder that was removed and made anew, which takes the place of the other."""
    with ExitStack() as stack:
        new, old = (closing(stack, os.open(name, FOLDER, dir_fd=each)) for each in (source, target))
        if "user.overlay.opaque" in os.listxattr(new) and "user.overlay.opaque" not in os.listxattr(old):
            return False
        _merge(new, old)
    return True


def _remove(name: str, folder: int, status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        shutil.rmtree(name, dir_fd=folder)
    else:
        os.unlink(name, dir_fd=folder)
