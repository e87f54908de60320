"""Writes one record: saves what each change would lose, and notes the change before it is made.

Wardens record their runs with it, and the daemon its undos. It trusts its caller to make exactly the change
that it announced, and it follows no symlink. It guarantees that when `before` returns, the journal has the
change, and the record has any content that the change destroys, unless the run made that content itself or
the caller agreed to lose it. From `before` until `made` or `failed` it holds the project's lock, so the times
in all of a project's journals give one order.
"""

import errno
import fcntl
import os
import stat
import threading
import time
from contextlib import suppress
from itertools import takewhile

from msgspec.structs import replace

from deedboxd.host.disk import upwards
from deedboxd.host.kernel import closed_after
from deedboxd.host.undo import looking, store
from deedboxd.host.undo.looking import Place
from deedboxd.host.undo.store import Header, Record
from deedboxd.policy.output_names import is_build_output, looks_built
from deedboxd.policy.undo import lines
from deedboxd.policy.undo.lines import Entry, Identity, Kind, Saved, Shelf, Stamp, State

# Up to this size a copy goes into the pack, which takes a quarter of the time that a file of its own does.
PACKED_BYTES = 256 << 10
_MAX_RESERVE = 1 << 30


class CannotSave(OSError):
    """The change would destroy content that there is no way to keep."""

    def __init__(self, code: int, why: str, path: str, state: State) -> None:
        super().__init__(code, why, path)
        self.state = state


class Recording:
    """Any thread may call it. The thread that calls `before` must then call `made` or `failed`."""

    def __init__(self, record: Record, header: Header, room: int, *, has_lock: bool = False) -> None:
        """`room` is how many bytes of content it may keep. `has_lock` says that the caller holds the lock."""
        self.record, self._header, self._room = record, header, room
        os.makedirs(record.folder, 0o700)
        try:
            record.write_json("header", header)
            self._journal = os.open(record.folder + "/journal", os.O_WRONLY | os.O_CREAT, 0o600)
        except OSError:
            record.remove()
            raise
        # Held until the writer is gone, so that a new daemon knows when the journal is whole.
        fcntl.flock(self._journal, fcntl.LOCK_EX)
        self._project_lock = store.open_lock(record.project_folder) if header.saves and not has_lock else None
        self._turn, self._counting = threading.Lock(), threading.Lock()
        self.length = 0
        self._actors = self._files = self._time = self._used = 0
        self._shelves: dict[Shelf, int] = {}
        self._packs: dict[Shelf, tuple[int, int]] = {}
        # The run's own files, with the places where it put them. In another place, one is somebody's work.
        self._made: dict[Identity, set[tuple[int, bytes]]] = {}
        self._copied: set[Identity] = set()
        self._linked: set[Identity] = set()
        self._ahead: dict[Stamp, Saved] = {}
        # The change in progress, its place, and its line's offset.
        self._place: Place | None = None
        self._entry: Entry | None = None
        self._entry_at = 0
        # Files whose content the caller has agreed to lose.
        self.expendable: set[Identity] = set()

    def add_actor(self, actor: lines.Actor) -> int:
        with self._turn:
            self._append(actor)
            self._actors += 1
            return self._actors - 1

    def note(
        self, actor: int, kind: Kind, path: str, destination: str, shown: tuple[bytes, bytes] | None
    ) -> None:
        """Writes down a change for the log alone. Neither `made` nor `failed` follows."""
        kind = "write" if kind == "create" else kind
        with self._turn:
            entry = Entry(self._now(), actor, kind, os.fsencode(path), None, os.fsencode(destination))
            entry.shown = shown
            self._append(entry)

    def needs_time(self, path: str, removes: bool, size: int) -> bool:
        """Whether saving a file of that size takes a large copy, or would fail for want of room."""
        if size <= PACKED_BYTES and not self._is_short_of_room(size):
            return False
        with Place(path) as place:
            state = place.look()
            if not state or not self._would_lose(place, state, removes):
                return False
            if self._is_short_of_room(state.used):
                return not is_build_output(path, self._header.project)
            return not self._can_link(place, removes)

    def save_ahead(self, path: str, removes: bool) -> None:
        """Makes the large copy that `before` would need, while other changes go on."""
        with Place(path) as place:
            state = place.look()
            if state and self._would_lose(place, state, removes):
                self._require_room(path, state)
                if state.size > PACKED_BYTES and not self._can_link(place, removes):
                    self._ahead[state.stamp] = self._save(place, path, state, may_link=False)

    def before(
        self,
        actor: int,
        kind: Kind,
        path: str,
        destination: str = "",
        shown: tuple[bytes, bytes] | None = None,
    ) -> None:
        self._turn.acquire()
        try:
            if self._project_lock is not None:
                fcntl.flock(self._project_lock, fcntl.LOCK_EX)
            entry = self._entry = Entry(0, actor, kind, os.fsencode(path), shown=shown)
            try:
                self._look_at_source(entry, path)
            except FileNotFoundError:
                if kind != "create":
                    raise
                self._note_missing_folders(actor, path)
            if destination:
                self._look_at_destination(entry, destination)
            entry.unsaved = bool(entry.victim and entry.victim.identity in self.expendable)
            entry.time, self._entry_at = self._now(), self.length
            self._append(entry)
        except BaseException:
            self._discard_saved()
            self._end_turn()
            raise

    def made(self) -> None:
        entry = self._entry
        assert entry
        try:
            victim = entry.victim
            if victim and entry.saved:
                (self._linked if entry.saved.form == "link" else self._copied).add(victim.identity)
            with suppress(OSError):
                self._note_own(entry)
            if victim and entry.kind in ("delete", "rename") and victim.links == 1:
                self._made.pop(victim.identity, None)
                self._copied.discard(victim.identity)
        finally:
            self._end_turn()

    def _note_own(self, entry: Entry) -> None:
        if entry.kind == "create":
            place = self._place = self._place or Place(os.fsdecode(entry.path))
            state = place.look()
            if state and state.is_file and state.links == 1:
                self._made[state.identity] = {place.identity}
        elif entry.destination and entry.found and self._place and self._is_own(entry.found, self._place):
            with Place(os.fsdecode(entry.destination)) as place:
                self._made[entry.found.identity].add(place.identity)

    def failed(self) -> None:
        try:
            os.pwrite(self._journal, lines.FAILED, self._entry_at + lines.STATE_OFFSET)
            self._discard_saved()
        finally:
            self._end_turn()

    def close(self) -> None:
        with self._turn:
            with suppress(OSError):
                self._append(lines.Closed())
            packs = (descriptor for descriptor, _ in self._packs.values())
            for descriptor in (self._journal, self._project_lock, *self._shelves.values(), *packs):
                if descriptor is not None:
                    os.close(descriptor)
            self._journal, self._project_lock, self._shelves, self._packs = -1, None, {}, {}

    def _now(self) -> int:
        self._time = max(time.time_ns(), self._time + 1)
        return self._time

    def _append(self, line: lines.Line) -> None:
        data = lines.frame(line)
        store.write_at(self._journal, data, self.length)
        self.length += len(data)

    def _end_turn(self) -> None:
        if self._place:
            self._place.close()
        self._entry = self._place = None
        if self._project_lock is not None:
            fcntl.flock(self._project_lock, fcntl.LOCK_UN)
        self._turn.release()

    def _discard_saved(self) -> None:
        """A link that stayed would show in the file's link count."""
        if self._entry and (saved := self._entry.saved) and saved.form != "pack":
            with suppress(OSError):
                os.unlink(self.record.path_of(saved))

    def _note_missing_folders(self, actor: int, path: str) -> None:
        """A file that the warden delivers, or a granted folder, is made along with the folders above it."""
        missing = takewhile(
            lambda folder: folder != "/" and not looking.look(folder), upwards(os.path.dirname(path))
        )
        for folder in reversed(list(missing)):
            self._append(Entry(self._now(), actor, "create", os.fsencode(folder)))

    def _look_at_source(self, entry: Entry, path: str) -> None:
        """The path is looked at anew, since another run may have changed it before the lock was taken."""
        place = self._place = Place(path)
        found = place.look()
        if entry.kind in ("create", "write"):
            entry.kind = "write" if found else "create"
        if not found or (entry.kind == "write" and not found.is_file):
            return
        if entry.kind in ("write", "delete"):
            found, entry.saved = self._preserve(place, path, found, removes=entry.kind == "delete")
        elif entry.kind == "alter" and not self._is_own(found, place):
            found = place.with_xattrs(found)
        entry.found = found

    def _look_at_destination(self, entry: Entry, destination: str) -> None:
        entry.destination = os.fsencode(destination)
        if entry.kind in ("link", "relink") or not entry.found:
            return
        with Place(destination) as place:
            replaced = place.look()
            if replaced and replaced.identity == entry.found.identity:
                entry.found = None  # a rename between two names of one file does nothing
            elif replaced and entry.kind == "rename":
                entry.replaced, entry.saved = self._preserve(place, destination, replaced, removes=True)
            else:
                entry.replaced = replaced

    def _is_own(self, state: State, place: Place) -> bool:
        return state.identity in self._made and place.identity in self._made[state.identity]

    def _would_lose(self, place: Place, state: State, removes: bool) -> bool:
        identity = state.identity
        if not state.is_file or self._is_own(state, place) or identity in self.expendable:
            return False
        return identity not in self._copied and not (removes and identity in self._linked)

    def _preserve(self, place: Place, path: str, state: State, removes: bool) -> tuple[State, Saved | None]:
        saved = None
        if self._would_lose(place, state, removes):
            saved = self._ahead.pop(state.stamp, None) or self._save(place, path, state, may_link=removes)
        elif removes and state.links > 1 and state.identity in self._copied:
            # Its other names must get the old content back too, and this link is the way to them.
            saved = self._link(place, self._shelf_for(path), state)
        if saved and saved.form == "link" and (now := place.look()) and now.stamp != state.stamp:
            # Its last writer finished after the first look, and before the check for writers.
            state, saved = replace(state, size=now.size, modified=now.modified), replace(saved, size=now.size)
        needs_xattrs = saved.form != "link" if saved else stat.S_ISDIR(state.mode)
        return place.with_xattrs(state) if needs_xattrs else state, saved

    def _shelf_for(self, path: str) -> Shelf:
        return "output" if looks_built(path, self._header.project) else "source"

    def _can_link(self, place: Place, removes: bool) -> bool:
        same_disk = os.fstat(place.folder).st_dev == os.fstat(self._journal).st_dev
        return removes and same_disk and not place.may_be_written()

    def _is_short_of_room(self, size: int) -> bool:
        return self._used + size > self._room

    def _require_room(self, path: str, state: State) -> None:
        # Build output may take only the first half, so that it leaves room for source.
        crowds_source = 2 * (self._used + state.used) > self._room and is_build_output(
            path, self._header.project
        )
        if crowds_source or self._is_short_of_room(state.used):
            raise CannotSave(errno.EDQUOT, "the run has used up undo's room", path, state)

    def _save(self, place: Place, path: str, state: State, may_link: bool) -> Saved:
        self._require_room(path, state)
        shelf = self._shelf_for(path)
        try:
            saved = self._link(place, shelf, state) if may_link and not place.may_be_written() else None
            saved = saved or self._copy(place, shelf, state)
        except OSError as error:
            raise CannotSave(error.errno or errno.EIO, error.strerror or "", path, state) from None
        self._used += state.used
        return saved

    def _shelf(self, shelf: Shelf) -> int:
        with self._counting:
            if shelf not in self._shelves:
                os.makedirs(f"{self.record.folder}/{shelf}", 0o700, exist_ok=True)
                self._shelves[shelf] = os.open(f"{self.record.folder}/{shelf}", os.O_PATH)
            return self._shelves[shelf]

    def _next_number(self) -> int:
        with self._counting:
            self._files += 1
            return self._files

    def _link(self, place: Place, shelf: Shelf, state: State) -> Saved | None:
        """None if the store is on another file system, or the file takes no more links."""
        number, folder = self._next_number(), self._shelf(shelf)
        try:
            os.link(
                place.name,
                b"link-%d" % number,
                src_dir_fd=place.folder,
                dst_dir_fd=folder,
                follow_symlinks=False,
            )
        except OSError:
            return None
        return Saved(shelf, "link", number, state.size)

    def _copy(self, place: Place, shelf: Shelf, state: State) -> Saved:
        with closed_after(place.open()) as source:
            if state.size > PACKED_BYTES:
                return self._copy_apart(source, shelf, state)
            with open(source, "rb", buffering=0, closefd=False) as file:
                data = file.readall()
        if shelf not in self._packs:
            self._packs[shelf] = (
                os.open("pack", os.O_WRONLY | os.O_CREAT, 0o600, dir_fd=self._shelf(shelf)),
                0,
            )
        pack, end = self._packs[shelf]
        store.write_at(pack, data, end)
        self._packs[shelf] = pack, end + len(data)
        return Saved(shelf, "pack", end, len(data))

    def _copy_apart(self, source: int, shelf: Shelf, state: State) -> Saved:
        folder = self._shelf(shelf)
        if state.used > spare_bytes(self.record.folder):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        number = self._next_number()
        target = os.open(f"copy-{number}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
        try:
            return Saved(shelf, "copy", number, looking.copy(source, target))
        except OSError:
            os.unlink(f"copy-{number}", dir_fd=folder)
            raise
        finally:
            os.close(target)


def spare_bytes(folder: str) -> int:
    """What undo may take of the disk: all but its last 5%, or its last GiB. Negative past that."""
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize - min(disk.f_blocks * disk.f_frsize // 20, _MAX_RESERVE)
