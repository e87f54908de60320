"""Makes every connect on the caller's behalf, with the address that was checked.

Letting the call go instead would let another thread change the address, or the socket, after the check.
"""

import ctypes
import errno
import fcntl
import os
import socket
import stat
import struct
import threading
from collections.abc import Callable
from contextlib import suppress

from deedboxd.host.kernel import AT_FDCWD, libc
from deedboxd.policy.deeds import Grant
from deedboxd.policy.file_entries import OWN
from deedboxd.policy.judgement import ALLOW, Judgement
from deedboxd.warden.walls import unix_sockets
from deedboxd.warden.walls.calls.call_context import Scene
from deedboxd.warden.walls.calls.listener import Call
from deedboxd.warden.walls.calls.recorder import Acting
from deedboxd.warden.walls.calls.view import descriptor_of
from deedboxd.warden.walls.gateway.gateway import Gateway
from deedboxd.warden.walls.namespaces import Namespaces

MAX_ADDRESS_BYTES = 128
MAX_BLOCKED_CONNECTS = 1024
_FAMILY = struct.Struct("H")
_blocked = threading.BoundedSemaphore(MAX_BLOCKED_CONNECTS)


class Connects:
    def __init__(self, scene: Scene, gateway: Gateway, namespaces: Namespaces) -> None:
        self._scene, self._gateway, self._namespaces = scene, gateway, namespaces

    def handle(self, call: Call) -> None:
        scene = self._scene
        size = call.args[2] & 0xFFFFFFFF
        if not _FAMILY.size <= size <= MAX_ADDRESS_BYTES:
            raise OSError(errno.EINVAL, "bad address length")
        address = scene.memory.read(call.pid, call.args[1], size)
        descriptor = descriptor_of(call.pid, call.args[0] & 0x7FFFFFFF)
        try:
            connection = socket.socket(fileno=descriptor)
        except OSError:
            os.close(descriptor)
            raise
        actor = Acting(scene.recorder, scene.lineage.of(call.pid), call.id)

        def proceed(code: int, to: bytes = address, after: Callable[[], None] | None = None) -> None:
            self._connect(call, connection, to, code, after)

        (family,) = _FAMILY.unpack_from(address)
        if family == socket.AF_UNIX == connection.family and address[2:3] not in (b"", b"\0"):
            self._to_path(call, actor, os.fsdecode(address[2:].partition(b"\0")[0]), proceed)
        elif connection.family in (socket.AF_INET, socket.AF_INET6) and (peer := _peer(family, address)):
            self._gateway.connect(actor, connection, peer, proceed)
        else:
            # Abstract sockets and netlink belong to the session's network namespace.
            if family == socket.AF_UNIX:
                actor.record("connect", "@" + os.fsdecode(address[3:].rstrip(b"\0")), ALLOW)
            proceed(0)

    def _to_path(self, call: Call, actor: Acting, name: str, proceed: Callable[..., None]) -> None:
        scene = self._scene
        path = scene.view.resolve(call.pid, scene.view.absolute(call.pid, AT_FDCWD, name))
        try:
            file = scene.view.open(path)
        except OSError as error:
            if _is_socket(path):  # on the host, out of sight
                actor.record("connect", path, self._refusal(path))
            proceed(error.errno)
            return
        status = os.fstat(file)
        if not stat.S_ISSOCK(status.st_mode) and not _is_socket(path):
            code = errno.ECONNREFUSED
        elif self._is_granted(status) or unix_sockets.is_bound_in(self._namespaces, file, call.pid):
            actor.record("connect", path, ALLOW)
            to = _FAMILY.pack(socket.AF_UNIX) + b"/proc/self/fd/%d" % file
            proceed(0, to, lambda: os.close(file))
            return
        elif scene.policy.files.placing(path).level in ("private", "cache") or scene.made.has(path):
            code = errno.ECONNREFUSED  # left behind by a server of the session's that has ended
        else:
            actor.record("connect", path, self._refusal(path))
            code = errno.EACCES
        os.close(file)
        proceed(code)

    def _is_granted(self, status: os.stat_result) -> bool:
        for path in self._scene.launch.sockets:
            with suppress(OSError):
                if os.path.samestat(status, os.lstat(path)):
                    return True
        return False

    def _refusal(self, path: str) -> Judgement:
        files = self._scene.policy.files
        hidden = files.hiding(path)
        secret = hidden and hidden.pattern.base not in ("/run", files.home)
        grant = None if secret else Grant("network.sockets", files.spell(path))
        return Judgement("deny", "the host's sockets are closed", OWN, grant=grant)

    def _connect(
        self, call: Call, connection: socket.socket, to: bytes, code: int, after: Callable[[], None] | None
    ) -> None:
        def connect(code: int) -> None:
            if not code and libc.connect(connection.fileno(), to, len(to)) < 0:
                code = ctypes.get_errno()
            if after:
                after()
            connection.close()
            self._scene.listener.finish(call, code)

        def wait() -> None:
            connect(0)
            _blocked.release()

        blocking = not fcntl.fcntl(connection, fcntl.F_GETFL) & os.O_NONBLOCK
        if code or not blocking or connection.type == socket.SOCK_DGRAM:
            connect(code)
        elif _blocked.acquire(blocking=False):
            threading.Thread(target=wait, daemon=True).start()
        else:
            connect(errno.EAGAIN)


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
