"""Makes and removes names in the session's own /tmp by a short way, since test suites do little else.

Nothing there is the user's, so nothing is saved or logged. It takes only a path with no symlink, `.` or `..`
in it, which is then the place's real name, and only one that the policy allows outright. As everywhere, the
warden makes the change itself, under the ChangeLock. Whatever fails is left, unmade, to the long way.
"""

import os
import re

from deedboxd.host import kernel
from deedboxd.policy.deeds import ALLOW
from deedboxd.warden.walls.calls.listener import Call
from deedboxd.warden.walls.calls.lookup import Place
from deedboxd.warden.walls.files.as_caller import creating, open_place, unprivileged
from deedboxd.warden.walls.files.attempt import Parts
from deedboxd.warden.walls.files.change import Change
from deedboxd.warden.walls.files.requests import Create, Delete, Name, Open, Request

# The kernel's name for a folder that was removed ends in " (deleted)".
_PLAIN_PATH = re.compile(r"/tmp(/(?!\.\.?(/|\Z))[^/]++(?<! \(deleted\)))+")
_SIMPLE = (Create, Delete, Open)


def change_own_tmp(parts: Parts, call: Call, request: Request) -> bool:
    """False if the call is not answered, and nothing has changed."""
    if not isinstance(request, _SIMPLE) or (isinstance(request, Open) and not request.flags & os.O_CREAT):
        return False
    context = parts.context
    try:
        path = _whole_path(context.view.proc, call.pid, request.name)
        if not _is_free(parts, path) or not context.listener.is_waiting(call.id):
            return False
        if isinstance(request, Delete) or (isinstance(request, Create) and request.text):
            file = unprivileged(_make, context.view.root, path, request)  # no umask applies
        else:
            file = creating(call.pid, _make, context.view.root, path, request)
    except OSError:
        return False
    (context.made.removed if isinstance(request, Delete) else context.made.add)(path)
    if not isinstance(request, Open):
        context.listener.finish(call, 0)
        return True
    try:
        # It may be a script, whose author matters when it is run.
        parts.tools.note(Change("create", context.lineage.of(call.pid), ALLOW, path, None, on_host=False))
        context.listener.give_file(call, file, request.flags)
    finally:
        os.close(file)
    return True


def _whole_path(proc: int, pid: int, name: Name) -> str:
    if name.path.startswith("/"):
        return name.path
    link = f"{pid}/cwd" if name.folder == kernel.AT_FDCWD else f"{pid}/fd/{name.folder}"
    return f"{os.readlink(link, dir_fd=proc)}/{name.path}"


def _is_free(parts: Parts, path: str) -> bool:
    mount = _PLAIN_PATH.fullmatch(path) and parts.mounts.around(path)
    if not mount or mount.path != "/tmp" or mount.kind != "private" or parts.lazy.concerns(path):
        return False
    return parts.context.policy.files.judge("write", path) is ALLOW


def _make(root: int, path: str, request: Create | Delete | Open) -> int:
    """Returns the new file's descriptor, for an open."""
    if isinstance(request, Open):
        return open_place(Place(root, path, path, None, 0), request.flags | os.O_EXCL, request.mode)
    parent, _, name = path.rpartition("/")
    folder = kernel.open_real(parent, os.O_PATH | os.O_DIRECTORY, root=root)
    try:
        if isinstance(request, Create):
            request.make(folder, name)
        else:
            (os.rmdir if request.is_folder else os.unlink)(name, dir_fd=folder)
        return -1
    finally:
        os.close(folder)
