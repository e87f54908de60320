"""Makes every connect on the caller's behalf, with the address that was checked.

Letting the call go instead would let another thread change the address, or the socket, after the check.
So both are copied once, and nothing else of the caller's is trusted. A Unix socket is reached only if the
session itself listens there, or the profile grants it. TCP and UDP are the gateway's to judge. Each call is
answered once, whatever fails on the way.
"""

import errno
import os
import socket
import stat
import struct
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress

from deedboxd.host.kernel import AT_FDCWD, checked, libc
from deedboxd.policy.deeds import ALLOW, Grant, Judgement
from deedboxd.policy.file_entries import OWN
from deedboxd.warden.record.recorder import Actor
from deedboxd.warden.walls import unix_sockets
from deedboxd.warden.walls.calls import blocking
from deedboxd.warden.walls.calls.call_context import CallContext
from deedboxd.warden.walls.calls.listener import Call, Listener
from deedboxd.warden.walls.calls.lookup import Lookup, descriptor_of
from deedboxd.warden.walls.gateway.gateway import Gateway
from deedboxd.warden.walls.namespaces import Namespaces

MAX_ADDRESS_BYTES = 128
_FAMILY = struct.Struct("H")
# The C library asks here whenever a program first looks up a user, and few machines have it.
_NAME_CACHE = b"/var/run/nscd/socket"
_STILL_CONNECTING = (errno.EINTR, errno.EINPROGRESS, errno.EALREADY, errno.EAGAIN)


class Connects:
    def __init__(self, context: CallContext, gateway: Gateway, namespaces: Namespaces) -> None:
        self._context, self._gateway, self._namespaces = context, gateway, namespaces

    def handle(self, call: Call) -> None:
        context = self._context
        size = call.args[2] & 0xFFFFFFFF
        if not _FAMILY.size <= size <= MAX_ADDRESS_BYTES:
            raise OSError(errno.EINVAL, "bad address length")
        address = context.memory.read(call.pid, call.args[1], size)
        if address[2:].partition(b"\0")[0] == _NAME_CACHE and not os.path.lexists(_NAME_CACHE):
            raise OSError(errno.ENOENT, "no such socket")
        descriptor = descriptor_of(call.pid, call.args[0] & 0x7FFFFFFF)
        try:
            answer = _PendingConnect(context.listener, call, socket.socket(fileno=descriptor), address)
        except OSError:
            os.close(descriptor)
            raise
        try:
            self._judge(call, answer)
        except OSError as error:
            answer(error.errno or errno.EACCES)

    def _judge(self, call: Call, answer: "_PendingConnect") -> None:
        context, address, connection = self._context, answer.address, answer.connection
        actor = Actor(context.recorder, context.lineage.of(call.pid), call.id)
        # If the caller has gone, its number may be another process's, and so may all that was read.
        if not context.listener.is_waiting(call.id):
            raise OSError(errno.ESRCH, "the caller has gone")
        (family,) = _FAMILY.unpack_from(address)
        peer = _peer(family, address)
        if family == socket.AF_UNIX == connection.family and address[2:3] not in (b"", b"\0"):
            self._judge_unix_path(call, actor, os.fsdecode(address[2:].partition(b"\0")[0]), answer)
        elif connection.family in (socket.AF_INET, socket.AF_INET6) and peer:
            self._gateway.connect(actor, connection, peer, answer)
        else:
            # Abstract sockets and netlink belong to the session's network namespace.
            if family == socket.AF_UNIX:
                actor.record("connect", "@" + os.fsdecode(address[3:].rstrip(b"\0")), ALLOW)
            answer(0)

    def _judge_unix_path(self, call: Call, actor: Actor, name: str, answer: "_PendingConnect") -> None:
        """Opens the socket's file once, judges that, and connects through the descriptor."""
        context = self._context
        try:
            with Lookup(context.view, call.pid) as lookup:
                path = lookup.target(AT_FDCWD, name, follow=True).path
        except FileNotFoundError as error:
            path = str(error.filename)
        try:
            file = context.view.open(path)
        except OSError:
            if _is_socket(path):  # on the host, out of sight
                actor.record("connect", path, self._refusal(path))
            raise
        answer.resources.callback(os.close, file)
        status = os.fstat(file)
        if not stat.S_ISSOCK(status.st_mode) and not _is_socket(path):
            answer(errno.ECONNREFUSED)
        elif self._is_granted(status) or unix_sockets.is_bound_in(self._namespaces, file, call.pid):
            actor.record("connect", path, ALLOW)
            answer.address = _FAMILY.pack(socket.AF_UNIX) + b"/proc/self/fd/%d" % file
            answer(0)
        elif context.policy.files.write_entry(path).level in ("private", "cache") or context.made.has(path):
            answer(errno.ECONNREFUSED)  # left behind by a server of the session's that has ended
        else:
            actor.record("connect", path, self._refusal(path))
            answer(errno.EACCES)

    def _is_granted(self, status: os.stat_result) -> bool:
        for path in self._context.launch.sockets:
            with suppress(OSError):
                if os.path.samestat(status, os.lstat(path)):
                    return True
        return False

    def _refusal(self, path: str) -> Judgement:
        files = self._context.policy.files
        hidden = files.hiding(path)
        secret = hidden and hidden.pattern.base not in ("/run", files.home)
        grant = None if secret else Grant("network.sockets", files.spell(path))
        return Judgement("deny", "the host's sockets are closed", OWN, grant=grant)


class _PendingConnect:
    """One connect() of a run's, from when it is read until it is answered. It is the gateway's `Answer`."""

    def __init__(self, listener: Listener, call: Call, connection: socket.socket, address: bytes) -> None:
        self._listener, self._call = listener, call
        self.connection, self.address = connection, address
        self.interrupted: Future[None] = Future()
        self.interrupted.set_running_or_notify_cancel()  # so that nobody who waits for it can cancel it
        # What is let go when the call is answered.
        self.resources = ExitStack()
        self.resources.enter_context(connection)
        self._decided = threading.Lock()
        self._may_block = os.get_blocking(connection.fileno()) and connection.type != socket.SOCK_DGRAM
        if self._may_block:
            self.resources.enter_context(blocking.watching(listener, call, self._interrupt))

    def __call__(self, code: int, *, after: Callable[[], None] | None = None) -> None:
        """Fails the call with this errno, or for 0 makes it. Only the first decision counts."""
        if not self._decided.acquire(blocking=False):
            return
        if code or not self._listener.is_waiting(self._call.id):
            self._answer(code or errno.ESRCH, None)
        elif not self._may_block:
            self._answer(self._connect(), after)
        else:
            try:
                blocking.start(self._listener, self._call, lambda: self._answer(self._wait(), after))
            except OSError:
                self._answer(errno.EAGAIN, None)

    def _interrupt(self) -> None:
        if not self.interrupted.done():
            self.interrupted.set_result(None)

    def _connect(self) -> int:
        try:
            checked(libc.connect(self.connection.fileno(), self.address, len(self.address)), "connect")
        except OSError as error:
            return error.errno or errno.EIO
        return 0

    def _wait(self) -> int:
        """A blocking connect. As in the kernel's own, TCP goes on connecting after a signal."""
        if self.interrupted.done():
            os.set_blocking(self.connection.fileno(), False)
            code = self._connect()
            os.set_blocking(self.connection.fileno(), True)
            was_cut_short = code in _STILL_CONNECTING
        else:
            code = self._connect()
            was_cut_short = code == errno.EINTR
        if not was_cut_short:
            return code
        # The kernel never restarts a call that has a time-out.
        has_timeout = any(self.connection.getsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, 16))
        return errno.EINTR if has_timeout else blocking.interrupted(self._call)

    def _answer(self, code: int, after: Callable[[], None] | None) -> None:
        try:
            with self.resources:
                if after:
                    after()
        finally:
            self._listener.finish(self._call, code)


def _is_socket(path: str) -> bool:
    try:
        return stat.S_ISSOCK(os.stat(path).st_mode)
    except OSError:
        return False


def _peer(family: int, address: bytes) -> tuple[str, int] | None:
    port = int.from_bytes(address[2:4])
    if family == socket.AF_INET and len(address) >= 16:
        return socket.inet_ntop(family, address[4:8]), port
    if family == socket.AF_INET6 and len(address) >= 24:
        return socket.inet_ntop(family, address[8:24]), port
    return None
