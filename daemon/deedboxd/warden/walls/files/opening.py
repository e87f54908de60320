"""Makes an open that could write or make a file, and hands the caller the descriptor.

The open is where a write is judged: what the caller then does with the descriptor is not trapped.
"""

import errno
import os
import stat

from msgspec.structs import replace

from deedboxd.policy.deeds import ALLOW, Judgement
from deedboxd.warden.walls.calls.lookup import Place
from deedboxd.warden.walls.files import as_caller
from deedboxd.warden.walls.files.as_caller import creating, open_place, unprivileged
from deedboxd.warden.walls.files.attempt import Again, Attempt, FinishOutsideLock
from deedboxd.warden.walls.files.requests import Open

WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC


def open_file(attempt: Attempt, request: Open, place: Place, judgement: Judgement | None) -> None:
    flags = request.flags
    if flags & os.O_TMPFILE == os.O_TMPFILE:  # it has no name, until a link is judged
        attempt.require_caller()
        attempt.give(creating(attempt.call.pid, open_place, place, flags, request.mode), flags)
    elif place.slashed and flags & os.O_CREAT:
        raise OSError(errno.EISDIR, "only a folder's path ends with a slash")
    elif not place.found:
        _open_new(attempt, request, place, judgement)
    elif flags & os.O_CREAT and flags & os.O_EXCL:
        raise OSError(errno.EEXIST, "it exists")
    elif flags & os.O_DIRECTORY and not stat.S_ISDIR(place.mode):
        raise OSError(errno.ENOTDIR, "not a folder")
    elif stat.S_ISDIR(place.mode) or stat.S_ISLNK(place.mode):
        raise OSError(errno.EISDIR if stat.S_ISDIR(place.mode) else errno.ELOOP, "it cannot be written")
    else:
        _open_existing(attempt, flags & ~os.O_CREAT, place, judgement)


def create_file(attempt: Attempt, request: Open, place: Place, judgement: Judgement) -> int:
    change, flags = attempt.change("create", place, judgement), request.flags | os.O_EXCL
    try:
        return attempt.make(
            change, lambda: creating(attempt.call.pid, open_place, place, flags, request.mode)
        )
    except FileExistsError:
        raise Again from None  # another run has just made it, and its content must be saved first


def _open_new(attempt: Attempt, request: Open, place: Place, judgement: Judgement | None) -> None:
    flags, lookup = request.flags, attempt.lookup
    if attempt.provide(place, stat.S_IFREG):
        place = lookup.beneath(attempt.context.view.root, place.path)
        os.chmod(f"/proc/self/fd/{lookup.pin(place)}", request.mode & ~as_caller.umask_of(attempt.call.pid))
        attempt.give(open_place(place, flags & ~(os.O_CREAT | os.O_EXCL), 0), flags)
        return
    judgement = judgement or attempt.judge("write", place)
    if judgement.grant and judgement.grant.key == "files.write" and flags & os.O_EXCL and flags & os.O_RDWR:
        # So mkstemp and git's locks open a file. Its name will be another next time, and it will be
        # renamed: only a grant of its folder helps.
        judgement = replace(judgement, grant=attempt.files.judge("delete", place.path).grant)
    attempt.give(create_file(attempt, request, place, judgement), flags)


def _open_existing(attempt: Attempt, flags: int, place: Place, judgement: Judgement | None) -> None:
    call, change = attempt.call, None
    place = as_caller.terminal_for(place, attempt.lookup, call.pid)
    if attempt.is_no_file(place):
        attempt.require_caller()
    elif flags & WRITING:
        place.require_name()
        change = attempt.change("write", place, judgement or attempt.judge("write", place))
    else:
        attempt.require_permitted("read", place.path, attempt.files.judge("read", place.path))
        attempt.require_permitted("read", place.path, attempt.masked(place) or ALLOW)
        attempt.require_caller()
    waits = not flags & os.O_NONBLOCK
    if stat.S_ISFIFO(place.mode) and waits and place.path.startswith("/") and not flags & os.O_RDWR:
        if change:
            attempt.make(change, lambda: None)
        fifo = os.dup(attempt.lookup.pin(place))
        raise FinishOutsideLock(lambda: as_caller.open_fifo(fifo, flags, call, attempt.context.listener))

    def reopen() -> int:
        return unprivileged(open_place, place, flags, 0)

    try:
        attempt.give(attempt.make(change, reopen) if change else reopen(), flags)
    except FileNotFoundError:
        if not place.name or place.path.startswith("/proc/"):
            raise
        raise Again from None
    except BlockingIOError:
        if not waits:
            raise
        raise Again(on_own_thread=True) from None  # somebody has a lease on it, and has been told
