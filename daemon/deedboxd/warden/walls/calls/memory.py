"""Reads a call's arguments from the caller's memory, which /proc/PID/mem refuses for some processes.

Another thread of the caller can rewrite that memory at any time. So a wall reads each argument once, and
acts on its own copy. An address that cannot be read raises OSError, as it would in the kernel.
"""

import ctypes
import errno
import os
import struct
import sys
from collections.abc import Iterator

from deedboxd.host.kernel import Iovec, checked, libc

_PAGE = 4096
MAX_READ_BYTES = 1 << 16
PATH_MAX = 4096
_MAX_ARGUMENT_BYTES = 8 << 20
_USUAL_BYTES = 256
_ENCODING = sys.getfilesystemencoding()
_readv = libc.process_vm_readv
_ONE, _ZERO = ctypes.c_ulong(1), ctypes.c_ulong(0)


class Memory:
    """For one thread's use."""

    def __init__(self) -> None:
        self._buffer = ctypes.create_string_buffer(MAX_READ_BYTES)
        self._view = memoryview(self._buffer).cast("B")
        self._local, self._remote = Iovec(ctypes.addressof(self._buffer), MAX_READ_BYTES), Iovec()

    def read(self, pid: int, address: int, size: int) -> bytes:
        """At most MAX_READ_BYTES."""
        self._remote[0], self._remote[1] = address, size
        count = _readv(pid, self._local, _ONE, self._remote, _ONE, _ZERO)
        if checked(count, "process_vm_readv") < size:
            raise OSError(errno.EFAULT, "process_vm_readv")
        return self._view[:size].tobytes()

    def string(self, pid: int, address: int, limit: int = PATH_MAX) -> bytes:
        """Reads no further than the page that the string ends in, since the next may be unmapped."""
        self._remote[1] = size = min(_USUAL_BYTES, _PAGE - address % _PAGE)
        self._remote[0] = address
        if _readv(pid, self._local, _ONE, self._remote, _ONE, _ZERO) == size:
            self._view[size] = 0
            if len(text := self._buffer.value) < min(size, limit):
                return text
        text = b""
        while len(text) < limit:
            start = address + len(text)
            part, end, _ = self.read(pid, start, _PAGE - start % _PAGE).partition(b"\0")
            text += part
            if end:
                return text
        raise OSError(errno.ENAMETOOLONG if limit == PATH_MAX else errno.E2BIG, "too long")

    def path(self, pid: int, address: int) -> str:
        return self.string(pid, address).decode(_ENCODING, "surrogateescape")

    def pointers(self, pid: int, address: int) -> Iterator[int]:
        """A list that ends with NULL."""
        while address:
            size = max(8, (_PAGE - address % _PAGE) & ~7)
            for (pointer,) in struct.iter_unpack("Q", self.read(pid, address, size)):
                if not pointer:
                    return
                yield pointer
            address += size

    def strings(self, pid: int, address: int) -> tuple[str, ...]:
        """An argv."""
        found: list[str] = []
        room = _MAX_ARGUMENT_BYTES
        for pointer in self.pointers(pid, address):
            text = self.string(pid, pointer, min(room, 32 * _PAGE))
            room -= len(text) + 8
            found.append(os.fsdecode(text))
        return tuple(found)
