"""Judges one change to a file, and makes it. This is where a write is decided.

Every method goes the same way: find the place, fail as the kernel would where the change is impossible,
ask the policy about the place's path, tell the journal, and make the call on the place's descriptor. No
call of the caller's is ever let through, so there is nothing for it to race. Whatever stops it is raised.
"""

import errno
import fcntl
import os
import stat
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from deedboxd.host import kernel
from deedboxd.host.kernel import AT_FDCWD, AT_SYMLINK_FOLLOW
from deedboxd.policy.decide import unless_asked
from deedboxd.policy.deeds import Kind
from deedboxd.policy.files import FilePolicy
from deedboxd.policy.judgement import ALLOW, Judgement
from deedboxd.policy.patterns import within
from deedboxd.warden.layers.renames import make_renamable
from deedboxd.warden.record.lineage import Process
from deedboxd.warden.walls.calls.call_context import CallContext
from deedboxd.warden.walls.calls.listener import Call
from deedboxd.warden.walls.calls.lookup import Lookup, Place, descriptor_of
from deedboxd.warden.walls.files import as_caller, moves
from deedboxd.warden.walls.files.as_caller import creating, unprivileged
from deedboxd.warden.walls.files.change import Change, ChangeKind, Journal, LockWatch, ToolWork
from deedboxd.warden.walls.files.drafts import Deliver, Drafts
from deedboxd.warden.walls.files.host_files import journaled
from deedboxd.warden.walls.files.interruptions import Again, Denied, FinishOutsideLock
from deedboxd.warden.walls.files.lazy_mounts import LazyMounts
from deedboxd.warden.walls.files.mount_table import MountTable
from deedboxd.warden.walls.files.requests import (
    RENAME_EXCHANGE,
    RENAME_NOREPLACE,
    Alter,
    Bind,
    Create,
    Delete,
    Link,
    Name,
    Open,
    Rename,
    Request,
)

T = TypeVar("T")

WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_DOTS = (".", "..")


class Manner(NamedTuple):
    """How an attempt is being made."""

    # Whether it holds the ChangeLock exclusively, and whether it has a thread of its own.
    exclusive: bool
    on_own_thread: bool = False
    # What a person has said, by the path that was asked about.
    answers: tuple[tuple[str, Judgement], ...] = ()


class Parts(NamedTuple):
    """What the attempts of one run share."""

    context: CallContext
    journal: Journal
    mounts: MountTable
    lazy: LazyMounts
    tools: ToolWork
    locks: LockWatch


class Attempt:
    def __init__(self, parts: Parts, call: Call, lookup: Lookup, manner: Manner) -> None:
        self._context, self._journal, self._mounts, self._lazy, self._tools, self._locks = parts
        self._listener = parts.context.listener
        self.call, self.lookup, self._manner = call, lookup, manner
        self._is_answered = False

    @cached_property
    def process(self) -> Process:
        return self._context.lineage.of(self.call.pid)

    @cached_property
    def files(self) -> FilePolicy:
        return self._tools.files_for(self.process)

    def require_no_rule(self, path: str) -> None:
        """Raises if an agent's rule keeps this process from changing the path."""
        self._require_permitted("write", path, self.files.ruling("write", path) or ALLOW)

    def find(self, request: Request) -> list[Place]:
        """The place that is to be changed, after the source if there is one. A bind to no path has none."""
        match request:
            case Open(name, flags):
                return [self._find(name, is_entry=False, creates=bool(flags & os.O_CREAT))]
            case Alter(name):
                return [self._find(name, is_entry=False, creates=False)]
            case Create(name) | Delete(name):
                return [self._find(name, is_entry=True, creates=isinstance(request, Create))]
            case Link(source, name):
                found = self._find(source, is_entry=False, creates=False)
                return [found, self._find(name, is_entry=True, creates=True)]
            case Rename():
                return self._find_ends(request)
            case Bind(name=name):
                if name:
                    self.require_exclusive_lock()  # since the kernel resolves that path again
                return [self._find(name, is_entry=True, creates=True)] if name else []

    def perform(self, request: Request, places: list[Place], judgement: Judgement | None = None) -> None:
        """A `judgement` overrides the policy's. Only `GitRoutes` and `CheckoutRoutes` give one."""
        match request:
            case Open():
                self._open(request, places[0], judgement)
            case Alter():
                self._alter(request, places[0], judgement)
            case Create():
                self._create(request, places[0], judgement)
            case Delete():
                self._delete(request, places[0], judgement)
            case Link():
                self._link(places[0], places[1], judgement)
            case Rename():
                self._rename(request, places[0], places[1], judgement)
            case Bind():
                self._bind(request, places[0] if places else None, judgement)

    def answer(self) -> None:
        """Tells the caller that its call succeeded."""
        if not self._is_answered:
            self._listener.finish(self.call, 0)

    def hand_out(
        self, drafts: Drafts, flags: int, content: bytes, deliver: Deliver, ends_at_fstat: bool = False
    ) -> None:
        """Answers an open with a draft in place of the file."""
        git = self.process.pid if self._context.is_git(self.process) else None
        drafts.hand_out(self.call, flags, content, deliver, git, ends_at_fstat)
        self._is_answered = True

    def require_exclusive_lock(self) -> None:
        """Goes on only if no other change, in any session, is being made."""
        if not self._manner.exclusive:
            raise Again(exclusive=True)

    # Finding, judging and making

    def _find(self, name: Name, is_entry: bool, creates: bool) -> Place:
        """An entry is a name that the call makes or removes, so a link there is never followed."""
        lookup = self.lookup
        if not name.path and not name.may_be_empty:
            raise OSError(errno.ENOENT, "an empty path")
        try:
            if is_entry:
                place = unprivileged(lambda: lookup.entry(name.folder, name.path))
            else:
                place = unprivileged(lambda: lookup.target(name.folder, name.path, name.follow))
        except FileNotFoundError as error:
            self._check_absent(str(error.filename), creates)
            raise
        if self._lazy.catch_up(place.path):
            raise Again
        if not place.found and not creates:
            self._check_absent(place.path, creates)
            raise OSError(errno.ENOENT, "no such file", place.path)
        if place.slashed and not is_entry and place.found and not stat.S_ISDIR(place.mode):
            raise OSError(errno.EISDIR if creates else errno.ENOTDIR, "not a folder", place.path)
        return place

    def _find_ends(self, request: Rename) -> list[Place]:
        """The kernel finds both folders of a rename before it looks for the file."""
        ends = [self._find(each, is_entry=True, creates=True) for each in (request.source, request.name)]
        if len({os.fstat(end.descriptor).st_dev for end in ends}) > 1:
            raise OSError(errno.EXDEV, "they are on two file systems")
        if ends[0].name in _DOTS or (ends[1].name in _DOTS and not request.flags & RENAME_NOREPLACE):
            raise OSError(errno.EBUSY, "a folder cannot be renamed from within")
        if ends[1].name in _DOTS:
            raise OSError(errno.EEXIST, "it exists")
        if not ends[0].found:
            self._check_absent(ends[0].path, creates=False)
            raise OSError(errno.ENOENT, "no such file", ends[0].path)
        return ends

    def _check_absent(self, path: str, creates: bool) -> None:
        """Before ENOENT: tries again if a mount was missing there, and denies a path that is only hidden."""
        if self._lazy.catch_up(path):
            raise Again
        if self._lazy.wants(path, stat.S_IFDIR):
            return  # the caller may make it, and will once it hears that it is absent
        if path.startswith("/") and self.files.hiding(path) and (creates or os.path.lexists(path)):
            self._require_permitted("write", path, self.files.judge("write", path))

    def _judge(self, kind: Kind, place: Place, is_link: bool = False) -> Judgement:
        """A symlink on the way to a guarded path is guarded itself."""
        if is_link and (judgement := self.files.judge_link(place.path)) is not ALLOW:
            return judgement
        judgement = self.files.judge("delete" if kind == "delete" else "write", place.path)
        return judgement if judgement.action == "deny" else self._masked(place) or judgement

    def _masked(self, place: Place) -> Judgement | None:
        """The refusal to change a masked .env file."""
        masks = self._context.masks
        if not stat.S_ISREG(place.mode) or not masks.covers(place.path):
            return None
        return masks.refusal(place.path, self._context.is_git(self.process))

    def _require_permitted(
        self, kind: Kind, path: str, judgement: Judgement, to: str | None = None
    ) -> Judgement:
        """Returns a judgement that permits the change, or else raises."""
        if judgement is ALLOW:
            return judgement
        judgement = unless_asked(judgement, self._context.launch.verdict)
        if judgement.action == "ask":
            judgement = dict(self._manner.answers).get(path, judgement)
        if judgement.action in ("ask", "deny"):
            raise Denied(kind, path, judgement, to)
        return judgement

    def _change(self, kind: ChangeKind, place: Place, judgement: Judgement) -> Change:
        return Change(
            kind, self.process, judgement, place.path, place.found, self._mounts.is_on_host(place.path)
        )

    def _make(self, change: Change, work: Callable[[], T]) -> T:
        in_use = self._locks.refusal(change)
        if in_use:
            kind: Kind = "rename" if change.destination else "delete" if change.kind == "delete" else "write"
            raise Denied(kind, change.path, in_use, change.destination)
        if self._journal.is_slow(change):
            raise Again(on_own_thread=True, first=partial(self._journal.prepare, change, self.call.id))
        self._require_caller()
        result = journaled(self._journal, change, work)
        self._tools.note(change)
        self._locks.made(change)
        if change.kind in ("create", "write", "rename"):
            self._context.masks.note_written(change.destination or change.path)
        made = self._context.made
        if change.kind == "create":
            made.add(change.path)
        elif change.kind == "delete":
            made.removed(change.path)
        elif change.destination:
            made.moved(change.path, change.destination, change.replaced is not None)
        return result

    def _require_caller(self) -> None:
        """Had the caller died, its number might since have led to another process's folders."""
        if not self._listener.is_waiting(self.call.id):
            raise OSError(errno.ESRCH, "the caller has gone")

    def _is_no_file(self, place: Place) -> bool:
        """A pipe, a device, a memfd or a process's entry in /proc holds nothing of the user's."""
        path = place.path
        if place.unlinked and place.found and not place.found.st_nlink:
            return not self.files.is_unreadable(path)
        if path.startswith("/proc/") and path[6].isdigit():
            self.lookup.require_own_process(path)
            return True
        is_device = stat.S_ISCHR(place.mode) or stat.S_ISBLK(place.mode)
        return not path.startswith("/") or (is_device and path.startswith("/dev/"))

    def _provide(self, place: Place, kind: int) -> bool:
        """Makes a granted path or a cache that was absent at launch. False if this is none."""
        if not self._lazy.wants(place.path, kind):
            return False
        self.require_exclusive_lock()
        judgement = self._require_permitted(
            "write", place.path, self.files.ruling("write", place.path) or ALLOW
        )
        change = self._change("create", place, judgement)._replace(on_host=True)
        self._make(change, lambda: self._lazy.provide(place.path, kind))
        return True

    # The calls

    def _open(self, request: Open, place: Place, judgement: Judgement | None) -> None:
        flags, pid = request.flags, self.call.pid
        if flags & os.O_TMPFILE == os.O_TMPFILE:  # it has no name, until a link is judged
            self._require_caller()
            self._give(creating(pid, lambda: as_caller.open_place(place, flags, request.mode)), flags)
        elif place.slashed and flags & os.O_CREAT:
            raise OSError(errno.EISDIR, "only a folder's path ends with a slash")
        elif not place.found:
            self._open_new(request, place, judgement)
        elif flags & os.O_CREAT and flags & os.O_EXCL:
            raise OSError(errno.EEXIST, "it exists")
        elif flags & os.O_DIRECTORY and not stat.S_ISDIR(place.mode):
            raise OSError(errno.ENOTDIR, "not a folder")
        elif stat.S_ISDIR(place.mode) or stat.S_ISLNK(place.mode):
            raise OSError(errno.EISDIR if stat.S_ISDIR(place.mode) else errno.ELOOP, "it cannot be written")
        else:
            self._open_existing(flags & ~os.O_CREAT, place, judgement)

    def _open_new(self, request: Open, place: Place, judgement: Judgement | None) -> None:
        flags = request.flags
        if self._provide(place, stat.S_IFREG):
            place = self.lookup.beneath(self._context.view.root, place.path)
            os.chmod(
                f"/proc/self/fd/{self.lookup.pin(place)}", request.mode & ~as_caller.umask_of(self.call.pid)
            )
            self._give(as_caller.open_place(place, flags & ~(os.O_CREAT | os.O_EXCL), 0), flags)
            return
        judgement = judgement or self._judge("write", place)
        if (
            flags & os.O_EXCL
            and flags & os.O_RDWR
            and judgement.grant
            and judgement.grant.key == "files.write"
        ):
            # So mkstemp and git's locks open a file. Its name will be another next time, and it will be
            # renamed: only a grant of its folder helps.
            judgement = replace(judgement, grant=self.files.judge("delete", place.path).grant)
        self._give(
            self.create_file(request, place, self._require_permitted("write", place.path, judgement)), flags
        )

    def create_file(self, request: Open, place: Place, judgement: Judgement) -> int:
        def create() -> int:
            return as_caller.open_place(place, request.flags | os.O_EXCL, request.mode)

        try:
            return self._make(
                self._change("create", place, judgement), lambda: creating(self.call.pid, create)
            )
        except FileExistsError:
            raise Again from None  # another run has just made it, and its content must be saved first

    def _open_existing(self, flags: int, place: Place, judgement: Judgement | None) -> None:
        place = as_caller.terminal_for(place, self.lookup, self.call.pid)

        def reopen() -> int:
            return unprivileged(lambda: as_caller.open_place(place, flags, 0))

        change = None
        if self._is_no_file(place):
            self._require_caller()
        elif flags & WRITING:
            _require_name(place)
            judgement = self._require_permitted("write", place.path, judgement or self._judge("write", place))
            change = self._change("write", place, judgement)
        else:
            self._require_permitted("read", place.path, self.files.judge("read", place.path))
            self._require_permitted("read", place.path, self._masked(place) or ALLOW)
            self._require_caller()
        waits = not flags & os.O_NONBLOCK
        if stat.S_ISFIFO(place.mode) and waits and place.path.startswith("/") and not flags & os.O_RDWR:
            if change:
                self._make(change, lambda: None)
            fifo = os.dup(self.lookup.pin(place))
            raise FinishOutsideLock(lambda: as_caller.open_fifo(fifo, flags, self.call, self._listener))
        try:
            self._give(self._make(change, reopen) if change else reopen(), flags)
        except FileNotFoundError:
            if not place.name or place.path.startswith("/proc/"):
                raise
            raise Again from None
        except BlockingIOError:
            if not waits:
                raise
            raise Again(on_own_thread=True) from None  # somebody has a lease on it, and has been told

    def _give(self, file: int, flags: int) -> None:
        try:
            self._listener.give_file(self.call, file, flags)
            self._is_answered = True
        finally:
            os.close(file)

    def _create(self, request: Create, place: Place, judgement: Judgement | None) -> None:
        if place.found:
            raise OSError(errno.EEXIST, "it exists")  # as `mkdir -p` expects, even in a read-only folder
        if not self._provide(place, request.kind):
            judgement = judgement or self._judge("write", place, request.kind == stat.S_IFLNK)
            change = self._change("create", place, self._require_permitted("write", place.path, judgement))
            self._make(
                change, lambda: creating(self.call.pid, lambda: request.make(place.descriptor, place.spelt))
            )

    def _alter(self, request: Alter, place: Place, judgement: Judgement | None) -> None:
        if request.needs_open_file and self._is_path_only(request.name.folder):
            raise OSError(errno.EBADF, "the descriptor was opened with O_PATH")
        pinned = self.lookup.pin(place)
        place = place._replace(found=os.fstat(pinned))

        def apply() -> None:
            unprivileged(lambda: request.apply(f"/proc/self/fd/{pinned}"))

        if request.size and place.found and request.size > place.found.st_size:
            as_caller.check_file_size(self.call.pid, request.size)
        if self._is_no_file(place):
            self._require_caller()
            apply()
            return
        judgement = judgement or self._judge("write", place)
        if judgement.action == "deny" and self._is_idle(request, place):
            return
        judgement = self._require_permitted("write", place.path, judgement)
        if request.size is not None:
            _require_name(place)
        self._make(self._change("alter" if request.size is None else "write", place, judgement), apply)

    def _is_path_only(self, number: int) -> bool:
        file = self.lookup.keep(descriptor_of(self.call.pid, number))
        return bool(fcntl.fcntl(file, fcntl.F_GETFL) & os.O_PATH)

    def _is_idle(self, request: Alter, place: Place) -> bool:
        """`chmod -R` over a project may give a guarded file the mode that it has."""
        same = request.mode == stat.S_IMODE(place.mode)
        return same and self._mounts.is_on_host(place.path) and not self.files.is_unreadable(place.path)

    def _delete(self, request: Delete, place: Place, judgement: Judgement | None) -> None:
        def remove() -> None:
            (os.rmdir if request.is_folder else os.unlink)(place.spelt, dir_fd=place.descriptor)

        if place.name in _DOTS:
            unprivileged(remove)  # which always fails
        if request.is_folder != stat.S_ISDIR(place.mode) and not place.slashed:
            raise OSError(errno.ENOTDIR if request.is_folder else errno.EISDIR, "the wrong type of file")
        if place.path.startswith("/proc/"):
            raise OSError(errno.EPERM, "nothing can be removed there")
        judgement = judgement or self._judge("delete", place, stat.S_ISLNK(place.mode))
        judgement = self._require_permitted("delete", place.path, judgement)
        if self._mounts.at(place.path):
            raise OSError(errno.EBUSY, "something is mounted there")
        self._make(self._change("delete", place, judgement), lambda: unprivileged(remove))

    def _link(self, source: Place, place: Place, judgement: Judgement | None) -> None:
        if place.found:
            raise OSError(errno.EEXIST, "it exists")
        pinned = self.lookup.pin(source)
        if not judgement and not self._is_no_file(source):
            _require_name(source)
            if self.files.is_unreadable(source.path):
                self._require_permitted(
                    "read", source.path, self.files.judge("read", source.path), place.path
                )
            if self._judge("write", source) is not ALLOW:
                # A second name would be writable. This is also what the kernel says across a mount.
                raise OSError(errno.EXDEV, "the file is not writable")
        judgement = judgement or self._judge("write", place, stat.S_ISLNK(source.mode))
        other = None if source.unlinked else source.path
        change = self._change("create", place, self._require_permitted("write", place.path, judgement))
        change = change._replace(linked_to=other, on_host=self._are_on_host(other, place.path))
        names = (AT_FDCWD, b"/proc/self/fd/%d" % pinned, place.descriptor, os.fsencode(place.spelt))
        self._make(change, lambda: unprivileged(lambda: kernel.syscall("linkat", *names, AT_SYMLINK_FOLLOW)))

    def _rename(self, request: Rename, source: Place, place: Place, judgement: Judgement | None) -> None:
        exchanges = request.flags & RENAME_EXCHANGE
        names = (source.descriptor, os.fsencode(source.spelt), place.descriptor, os.fsencode(place.spelt))

        def move() -> None:
            if self._context.launch.throwaway or self._mounts.is_warm(source.path):
                make_renamable(self._context.view.root, source.path)
            unprivileged(lambda: kernel.syscall("renameat2", *names, request.flags))

        if place.found and request.flags & RENAME_NOREPLACE:
            raise OSError(errno.EEXIST, "it exists")
        if exchanges and not place.found:
            raise OSError(errno.ENOENT, "there is nothing to exchange it with")
        if not judgement:
            ends = [(source, place), (place, source)] if exchanges else [(source, place)]
            judgement = moves.judge_moves(self.files, self._context.view, ends)
            if judgement.action != "deny":
                judgement = self._masked(source) or self._masked(place) or judgement
        if stat.S_ISDIR(source.mode):
            judgement = self._context.masks.refusal_to_move(source.path, place.path) or judgement
        judgement = self._require_permitted("rename", source.path, judgement, place.path)
        root = self.files.project.root
        if any(self._mounts.at(end.path) or within(root, end.path) for end in (source, place)):
            raise OSError(errno.EBUSY, "something is mounted there")
        folders = [end.path for end in (source, place) if stat.S_ISDIR(end.mode)]
        if any(map(self._mounts.has_any_below, folders)):
            raise OSError(errno.EXDEV, "something is mounted in it")  # which programs answer by copying
        change = self._change("exchange" if exchanges else "rename", source, judgement)
        on_host = self._are_on_host(source.path, place.path)
        self._make(change._replace(destination=place.path, replaced=place.found, on_host=on_host), move)

    def _are_on_host(self, source: str | None, destination: str) -> bool:
        """Where only one end is, they lie on two mounts, and the kernel will refuse the call."""
        return all(self._mounts.is_on_host(end) for end in (source, destination) if end)

    def _bind(self, request: Bind, place: Place | None, judgement: Judgement | None) -> None:
        """Binding a Unix socket to a path makes a file. The warden makes every bind, to keep the address."""
        pid, address, lookup = self.call.pid, request.address, self.lookup
        socket = lookup.keep(descriptor_of(pid, request.socket))
        if not place:
            self._require_caller()
            unprivileged(lambda: as_caller.bind(socket, address))
            return
        if place.found:
            raise OSError(errno.EADDRINUSE, "it exists")
        folder = lookup.current_folder
        if lookup.proc_link or judgement:  # then the path as it was spelt may lead elsewhere
            folder, address = place.descriptor, address[:2] + os.fsencode(place.spelt)
        judgement = self._require_permitted("write", place.path, judgement or self._judge("write", place))
        bind = partial(as_caller.bind_in_view, socket, address, self._context.view.root, folder, pid)
        self._make(self._change("create", place, judgement), bind)


def _require_name(place: Place) -> None:
    """A removed file that lives on under another name, such as undo's, is not to be reached through /proc."""
    if place.unlinked:
        raise OSError(errno.ENOENT, "the file was removed", place.path)
