"""Makes each kind of change at the places that were found for it, once the attempt has permitted it."""

import errno
import fcntl
import os
import stat

from msgspec.structs import replace

from deedboxd.host import kernel
from deedboxd.host.kernel import AT_FDCWD, AT_SYMLINK_FOLLOW
from deedboxd.policy.deeds import ALLOW, Judgement
from deedboxd.policy.patterns import within
from deedboxd.warden.layers.renames import make_renamable
from deedboxd.warden.walls.calls.lookup import DOTS, Place, descriptor_of
from deedboxd.warden.walls.files import as_caller, moves
from deedboxd.warden.walls.files.as_caller import creating, unprivileged
from deedboxd.warden.walls.files.attempt import Attempt
from deedboxd.warden.walls.files.change import Change, ChangeKind
from deedboxd.warden.walls.files.opening import open_file
from deedboxd.warden.walls.files.requests import (
    RENAME_EXCHANGE,
    RENAME_NOREPLACE,
    Alter,
    Bind,
    Create,
    Delete,
    Link,
    Open,
    Rename,
    Request,
)


def perform(
    attempt: Attempt, request: Request, places: list[Place], judgement: Judgement | None = None
) -> None:
    """A `judgement` overrides the policy's. Only `GitRoutes` and `CheckoutRoutes` give one."""
    match request:
        case Delete():
            _delete(attempt, request, places[0], judgement)
        case Open():
            open_file(attempt, request, places[0], judgement)
        case Create():
            _create(attempt, request, places[0], judgement)
        case Alter():
            _alter(attempt, request, places[0], judgement)
        case Link():
            _link(attempt, places[0], places[1], judgement)
        case Rename():
            _rename(attempt, request, places[0], places[1], judgement)
        case Bind():
            _bind(attempt, request, places[0] if places else None, judgement)


def _delete(attempt: Attempt, request: Delete, place: Place, judgement: Judgement | None) -> None:
    def remove() -> None:
        (os.rmdir if request.is_folder else os.unlink)(place.spelt, dir_fd=place.descriptor)

    if place.name in DOTS:
        unprivileged(remove)  # which always fails
    if request.is_folder != stat.S_ISDIR(place.mode) and not place.slashed:
        raise OSError(errno.ENOTDIR if request.is_folder else errno.EISDIR, "the wrong type of file")
    if place.path.startswith("/proc/"):
        raise OSError(errno.EPERM, "nothing can be removed there")
    judgement = judgement or attempt.judge("delete", place, stat.S_ISLNK(place.mode))
    change = attempt.change("delete", place, judgement)
    if request.is_folder and _is_fixed_in_cache(attempt, place.path):
        _require_emptied(attempt, place.path)
        return  # which is as near to gone as a mount point gets
    if attempt.mounts.at(place.path):
        raise OSError(errno.EBUSY, "something is mounted there")
    attempt.make(change, unprivileged, remove)


def _is_fixed_in_cache(attempt: Attempt, path: str) -> bool:
    """Whether the path is a cache's mount point, or a folder in a cache on the way to a mount."""
    mount = attempt.mounts.around(path)
    if not mount or mount.kind != "cache":
        return False
    return mount.path == path or attempt.mounts.has_any_below(path)


def _require_emptied(attempt: Attempt, folder: str) -> None:
    """Raises unless all that is left in the folder is other emptied caches."""
    for name in os.listdir(attempt.context.view.outside(folder)):
        if not _is_fixed_in_cache(attempt, f"{folder}/{name}"):
            raise OSError(errno.ENOTEMPTY, "the cache is not empty")
        _require_emptied(attempt, f"{folder}/{name}")


def _create(attempt: Attempt, request: Create, place: Place, judgement: Judgement | None) -> None:
    if place.found:
        raise OSError(errno.EEXIST, "it exists")  # as `mkdir -p` expects, even in a read-only folder
    if attempt.provide(place, request.kind):
        return
    is_link = request.kind == stat.S_IFLNK
    change = attempt.change("create", place, judgement or attempt.judge("write", place, is_link))
    if is_link:  # no umask applies to it
        attempt.make(change, unprivileged, request.make, place.descriptor, place.spelt)
    else:
        attempt.make(change, creating, attempt.call.pid, request.make, place.descriptor, place.spelt)


def _alter(attempt: Attempt, request: Alter, place: Place, judgement: Judgement | None) -> None:
    if request.needs_open_file and _is_path_only(attempt, request.name.folder):
        raise OSError(errno.EBADF, "the descriptor was opened with O_PATH")
    pinned = attempt.lookup.pin(place)
    found, path = os.fstat(pinned), f"/proc/self/fd/{pinned}"
    place = replace(place, found=found, mode=found.st_mode)
    if request.size and request.size > found.st_size:
        as_caller.check_file_size(attempt.call.pid, request.size)
    if attempt.is_no_file(place):
        attempt.require_caller()
        unprivileged(request.apply, path)
        return
    judgement = judgement or attempt.judge("write", place)
    if judgement.action == "deny" and _is_idle(attempt, request, place):
        return
    change = attempt.change("alter" if request.size is None else "write", place, judgement)
    if request.size is not None:
        place.require_name()
    attempt.make(change, unprivileged, request.apply, path)


def _is_path_only(attempt: Attempt, number: int) -> bool:
    file = attempt.lookup.keep(descriptor_of(attempt.call.pid, number))
    return bool(fcntl.fcntl(file, fcntl.F_GETFL) & os.O_PATH)


def _is_idle(attempt: Attempt, request: Alter, place: Place) -> bool:
    """`chmod -R` over a project may give a guarded file the mode that it has."""
    same = request.mode == stat.S_IMODE(place.mode)
    return same and attempt.mounts.is_on_host(place.path) and not attempt.files.is_unreadable(place.path)


def _link(attempt: Attempt, source: Place, place: Place, judgement: Judgement | None) -> None:
    if place.found:
        raise OSError(errno.EEXIST, "it exists")
    pinned, files = attempt.lookup.pin(source), attempt.files
    if not judgement and not attempt.is_no_file(source):
        source.require_name()
        if files.is_unreadable(source.path):
            attempt.require_permitted("read", source.path, files.judge("read", source.path), place.path)
        if attempt.judge("write", source) is not ALLOW:
            # A second name would be writable. This is also what the kernel says across a mount.
            raise OSError(errno.EXDEV, "the file is not writable")
    judgement = judgement or attempt.judge("write", place, stat.S_ISLNK(source.mode))
    other = None if source.unlinked else source.path
    change = attempt.change("create", place, judgement)
    change = replace(change, linked_to=other, on_host=_are_on_host(attempt, other, place.path))
    names = (AT_FDCWD, b"/proc/self/fd/%d" % pinned, place.descriptor, os.fsencode(place.spelt))
    attempt.make(change, unprivileged, kernel.syscall, "linkat", *names, AT_SYMLINK_FOLLOW)


def _rename(
    attempt: Attempt, request: Rename, source: Place, place: Place, judgement: Judgement | None
) -> None:
    context, mounts, exchanges = attempt.context, attempt.mounts, request.flags & RENAME_EXCHANGE
    names = (source.descriptor, os.fsencode(source.spelt), place.descriptor, os.fsencode(place.spelt))

    def move() -> None:
        if context.launch.throwaway or mounts.is_warm(source.path):
            make_renamable(context.view.root, source.path)
        unprivileged(kernel.syscall, "renameat2", *names, request.flags)

    if place.found and request.flags & RENAME_NOREPLACE:
        raise OSError(errno.EEXIST, "it exists")
    if exchanges and not place.found:
        raise OSError(errno.ENOENT, "there is nothing to exchange it with")
    if not judgement:
        ends = [(source, place), (place, source)] if exchanges else [(source, place)]
        judgement = moves.judge_moves(attempt.files, context.view, ends)
        if judgement.action != "deny":
            judgement = attempt.masked(source) or attempt.masked(place) or judgement
    if stat.S_ISDIR(source.mode):
        judgement = context.masks.refusal_to_move(source.path, place.path) or judgement
    judgement = attempt.require_permitted("rename", source.path, judgement, place.path)
    if any(mounts.at(end.path) or within(attempt.files.project.root, end.path) for end in (source, place)):
        raise OSError(errno.EBUSY, "something is mounted there")
    if any(mounts.has_any_below(end.path) for end in (source, place) if stat.S_ISDIR(end.mode)):
        raise OSError(errno.EXDEV, "something is mounted in it")  # which programs answer by copying
    kind: ChangeKind = "exchange" if exchanges else "rename"
    on_host = _are_on_host(attempt, source.path, place.path)
    change = Change(kind, attempt.process, judgement, source.path, source.found, on_host)
    attempt.make(replace(change, destination=place.path, replaced=place.found), move)


def _are_on_host(attempt: Attempt, source: str | None, destination: str) -> bool:
    """Where only one end is, they lie on two mounts, and the kernel will refuse the call."""
    return all(attempt.mounts.is_on_host(end) for end in (source, destination) if end)


def _bind(attempt: Attempt, request: Bind, place: Place | None, judgement: Judgement | None) -> None:
    """Binding a Unix socket to a path makes a file. The warden makes every bind, to keep the address."""
    pid, address, lookup = attempt.call.pid, request.address, attempt.lookup
    socket = lookup.keep(descriptor_of(pid, request.socket))
    if not place:
        attempt.require_caller()
        unprivileged(as_caller.bind, socket, address)
        return
    if place.found:
        raise OSError(errno.EADDRINUSE, "it exists")
    folder = lookup.current_folder()
    if lookup.proc_link or judgement:  # then the path as it was spelt may lead elsewhere
        folder, address = place.descriptor, address[:2] + os.fsencode(place.spelt)
    change = attempt.change("create", place, judgement or attempt.judge("write", place))
    attempt.make(change, as_caller.bind_in_view, socket, address, attempt.context.view.root, folder, pid)
