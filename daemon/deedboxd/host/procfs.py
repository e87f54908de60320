"""Finds the processes of a run. They cannot leave its mount namespace, so that marks them."""

import os
from collections.abc import Iterator
from contextlib import suppress

from deedboxd.host import kernel


def members(proc: int, namespace: int) -> Iterator[tuple[int, int]]:
    """Each process in the namespace with this inode, and its /proc folder, open until the next is given."""
    listing = os.open(".", os.O_RDONLY, dir_fd=proc)
    try:
        names = os.listdir(listing)
    finally:
        os.close(listing)
    for name in filter(str.isdigit, names):
        try:
            folder = os.open(name, os.O_RDONLY, dir_fd=proc)
        except OSError:
            continue
        try:
            if _namespace_of(folder) == namespace:
                yield int(name), folder
        finally:
            os.close(folder)


def _namespace_of(folder: int) -> int | None:
    with suppress(OSError):
        return os.stat("ns/mnt", dir_fd=folder).st_ino
    # A process whose first thread has ended shows its namespaces only under the others.
    with suppress(OSError):
        for thread in os.listdir(f"/proc/self/fd/{folder}/task"):
            with suppress(OSError):
                return os.stat(f"task/{thread}/ns/mnt", dir_fd=folder).st_ino
    return None


def signal_all(proc: int, namespace: int, number: int) -> int:
    """Returns how many processes were signalled."""
    count = 0
    for _, folder in members(proc, namespace):
        with suppress(ProcessLookupError):
            kernel.pidfd_send_signal(folder, number)
            count += 1
    return count
