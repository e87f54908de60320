"""The seccomp listener: receives the calls that the filter holds, and answers them.

A call ends in one of three ways: the kernel goes on with it (`proceed`), or it never reaches the kernel and
gets a result (`finish`) or an open file (`give_file`) from the warden. Only the last two can serve a wall.
If the listener closes, every held call fails, and so does every later one.
"""

import errno
import fcntl
import os
import struct
import threading
from contextlib import suppress

from msgspec import Struct

from deedboxd.host.syscalls import NUMBER

SECCOMP_IOCTL_NOTIF_RECV = 0xC0502100
SECCOMP_IOCTL_NOTIF_SEND = 0xC0182101
SECCOMP_IOCTL_NOTIF_ID_VALID = 0x40082102
SECCOMP_IOCTL_NOTIF_ADDFD = 0x40182103
SECCOMP_IOCTL_NOTIF_SET_FLAGS = 0x40082104
SECCOMP_ADDFD_FLAG_SETFD = 1
SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP = 1
SECCOMP_USER_NOTIF_FLAG_CONTINUE = 1

_NOTIFICATION = struct.Struct("QI4xi12x6Q")
_RESPONSE = struct.Struct("QqiI")
_NAMES = {number: name for name, number in NUMBER.items()}


class Call(Struct, frozen=True):
    id: int
    # The calling thread, as the host numbers it.
    pid: int
    name: str
    args: tuple[int, ...]


class Listener:
    """One thread receives. Any may answer, also after the listener is closed.

    Each ioctl is given a bytearray, since Python first tries any other buffer as one, which takes time.
    """

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._closing = threading.Lock()
        with suppress(OSError):  # it needs Linux 6.6, and only makes answers quicker
            fcntl.ioctl(descriptor, SECCOMP_IOCTL_NOTIF_SET_FLAGS, SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)

    def receive(self) -> Call | None:
        """None if the caller was interrupted or killed first."""
        notification = bytearray(_NOTIFICATION.size)
        try:
            fcntl.ioctl(self.descriptor, SECCOMP_IOCTL_NOTIF_RECV, notification)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.EINTR):
                return None
            raise
        fields = _NOTIFICATION.unpack(notification)
        return Call(fields[0], fields[1], _NAMES[fields[2]], fields[3:])

    def proceed(self, call: Call) -> None:
        """The kernel reads the arguments again, so whatever was decided from them is only a tripwire."""
        self._ask(SECCOMP_IOCTL_NOTIF_SEND, _RESPONSE.pack(call.id, 0, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE))

    def finish(self, call: Call, code: int) -> None:
        """Ends the call, unmade, with this errno. Zero is success."""
        self._ask(SECCOMP_IOCTL_NOTIF_SEND, _RESPONSE.pack(call.id, 0, -code, 0))

    def give_descriptor(self, call: Call, descriptor: int, number: int) -> None:
        """Does a dup2 into the waiting caller."""
        request = struct.pack("Q4I", call.id, SECCOMP_ADDFD_FLAG_SETFD, descriptor, number, 0)
        fcntl.ioctl(self.descriptor, SECCOMP_IOCTL_NOTIF_ADDFD, request)

    def give_file(self, call: Call, descriptor: int, flags: int, number: int | None = None) -> None:
        """Ends an open with a copy of the warden's descriptor. Of the open's `flags`, O_CLOEXEC counts.

        The copy gets this number, or else the lowest that is free. Raises OSError if there is none.
        """
        how = 0 if number is None else SECCOMP_ADDFD_FLAG_SETFD
        request = struct.pack("Q4I", call.id, how, descriptor, number or 0, flags & os.O_CLOEXEC)
        # SECCOMP_ADDFD_FLAG_SEND would do both at once, but leave the caller on another processor, with cold
        # caches. Between the two steps only a fatal signal can wake the caller, so the copy is never lost.
        given = self._ask(SECCOMP_IOCTL_NOTIF_ADDFD, request)
        if given is not None:
            self._ask(SECCOMP_IOCTL_NOTIF_SEND, _RESPONSE.pack(call.id, given, 0, 0))

    def is_waiting(self, call_id: int) -> bool:
        return self._ask(SECCOMP_IOCTL_NOTIF_ID_VALID, struct.pack("Q", call_id)) is not None

    def _ask(self, request: int, argument: bytes) -> int | None:
        """The ioctl's result, or None if the caller is gone."""
        with self._closing:
            while self.descriptor >= 0:
                try:
                    return int(fcntl.ioctl(self.descriptor, request, bytearray(argument)))
                except FileNotFoundError:
                    break
                except InterruptedError:
                    continue
        return None

    def close(self) -> None:
        with self._closing:
            os.close(self.descriptor)
            self.descriptor = -1
