"""Tells a session's own Unix sockets from the host's, by asking its network namespace what is bound.

It trusts only the kernel, and compares inodes and never paths. When it cannot tell, the socket is the host's.
"""

import re
import socket
import struct
from collections.abc import Iterator

from deedboxd.host.sock_diag import TCP_LISTEN, dump, open_diag
from deedboxd.warden.walls.namespaces import Namespaces

UDIAG_SHOW_VFS, UNIX_DIAG_VFS = 0x2, 1

_REQUEST = struct.Struct("BBHIII8x")
_ANSWER_BYTES = 16
_VFS_ATTRIBUTE = struct.Struct("HHII")


def is_bound_in(namespaces: Namespaces, file: int, pid: int) -> bool:
    """Whether a socket of the session listens at this file, which was opened in the process's view."""
    with open(f"/proc/self/fdinfo/{file}") as info, open(f"/proc/{pid}/mountinfo", "rb") as mounts:
        fields = dict(re.findall(r"(\w+):\s+(\d+)", info.read()))
        # stat() gives other numbers than the kernel's own on btrfs and overlayfs.
        mount = re.search(rb"^%b \d+ (\d+):(\d+) " % fields["mnt_id"].encode(), mounts.read(), re.MULTILINE)
    if not mount:
        return False
    wanted = (int(fields["ino"]) & 0xFFFFFFFF, int(mount[1]) << 20 | int(mount[2]))
    with namespaces.inside(open_diag) as diag:
        return wanted in _listening(diag)


def _listening(diag: socket.socket) -> Iterator[tuple[int, int]]:
    """The inode and device of each file at which a socket listens."""
    request = _REQUEST.pack(socket.AF_UNIX, 0, 0, 1 << TCP_LISTEN, 0, UDIAG_SHOW_VFS)
    for answer in dump(diag, request):
        attribute = answer[_ANSWER_BYTES:][: _VFS_ATTRIBUTE.size]
        if len(attribute) == _VFS_ATTRIBUTE.size:
            _, name, inode, device = _VFS_ATTRIBUTE.unpack(attribute)
            if name == UNIX_DIAG_VFS:
                yield inode, device
