"""Keeps a run from taking over a lock or pid file whose owner is alive, but out of its sight.

A program that finds such a file asks the kernel whether the process in it lives. In a session's PID
namespace the answer is no, so PostgreSQL, for one, would start a second time on the same data. The warden
sees the host's processes, and refuses to remove or overwrite the file for as long as its owner lives.

A number that a run wrote counts in its session's PID namespace. So each lock that a run writes gets a note
in Deedbox's state folder, which no run can reach. This guards against a program's honest mistake: a lock is
known by its name and its form, and a run that means harm can ruin the data without touching the lock.
"""

import fcntl
import os
import re
import stat
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from deedboxd.host import procfs
from deedboxd.host.kernel import stat_fields
from deedboxd.policy.deeds import Judgement
from deedboxd.policy.file_entries import LASTING_TMP, OWN
from deedboxd.policy.patterns import within
from deedboxd.warden.walls.calls.call_context import CallContext
from deedboxd.warden.walls.files.change import Change

MAX_LOCK_BYTES = 4096
# How long after it opened a lock a run is taken to be the one that wrote it.
_WRITING_SECONDS = 5
# Files' times and processes' come from different clocks.
_CLOCK_SLACK_SECONDS = 0.5
_FLOCK = struct.Struct("hhqqi4x")

# Such as postmaster.pid, .X0-lock, lock.json, SingletonLock and Emacs's .#notes.
_LOCK_NAME = re.compile(
    r"(?i:(?:\A|[._-])(?:pid|lock|lck)(?:file)?(?:\.json|\.txt|\.info|\.\d+)?\Z)|Lock\Z|\A\.#"
)
_FIRST_WORD = re.compile(rb"\A[ \t]*-?(\d{1,7})(?![\w.-])")
_PID_KEY = re.compile(rb"""(?:\A|[\s{,])["']?pid["']?\s*[:=]\s*["']?(\d{1,7})\b""", re.IGNORECASE)
# Such as 123, host-123, 127.0.0.1:+123, and user@host.123:BOOT_TIME.
_LINK_TARGET = re.compile(rb"\A(?:[^/]*[-+:.@])?(\d{1,7})(?::\d{9,})?\Z")


def owner_named_by(content: bytes, is_link: bool) -> int | None:
    """The process number in a lock's content, or in its target if it is a symlink."""
    found = _LINK_TARGET.match(content) if is_link else _FIRST_WORD.match(content) or _PID_KEY.search(content)
    return int(found[1]) if found else None


class _Note(msgspec.Struct):
    """Says that a session wrote a file. It is named by the file's device and inode."""

    # The session's warden, and when that started.
    warden: int
    started: int
    # If the file was changed later than this, somebody else has written it since.
    until: float
    format: int = 1


class Locks:
    """One for each run. Any of its threads may call it."""

    def __init__(self, context: CallContext) -> None:
        self._view, self._files = context.view, context.policy.files
        self._folder = Path(context.launch.state, "locks")
        # The note of each lock that this run has written, by the lock's path.
        self._written: dict[str, Path] = {}

    def refusal(self, change: Change) -> Judgement | None:
        """Why the change must not be made, if it would take away a lock that is in use."""
        if change.kind in ("create", "alter"):
            return None
        for path, found in ((change.path, change.found), (change.destination, change.replaced)):
            if not path or not found or not self._is_lock(path):
                continue
            owner = self._owner(path, found)
            # The kernel's own locks work across namespaces, and a program must open the file to ask for one.
            if owner and not (change.kind == "write" and _is_locked_by_kernel(self._view.outside(path))):
                note = f"it belongs to {owner}. To go on, stop that process where it was started"
                return Judgement("deny", "a lock whose owner is alive cannot be taken over", OWN, note=note)
        return None

    def made(self, change: Change) -> None:
        """Notes that the session has written a lock, or forgets one that is gone."""
        if change.kind in ("delete", "rename"):
            self._forget(change.path)
        path = change.destination or change.path
        if change.kind in ("delete", "alter") or not self._is_lock(path):
            return
        if change.kind == "write" and change.found and self._owner(path, change.found):
            return  # it was opened only to ask for the kernel's lock
        with suppress(OSError):  # without a note, the number is read as one of the host's
            note = self._note_for(os.lstat(self._view.outside(path)))
            self._forget(path)
            self._folder.mkdir(exist_ok=True)
            _write_note(note, time.time() + _WRITING_SECONDS)
            self._written[path] = note

    def settle(self, is_empty: Callable[[], bool]) -> None:
        """Once the run has no process left, only the locks that it left behind keep their notes."""
        if not self._written or not is_empty():
            return
        for path, note in list(self._written.items()):
            with suppress(OSError):
                found = os.lstat(self._view.outside(path))
                if self._note_for(found) == note and _is_ours(_read_note(note)) and self._number(path, found):
                    _write_note(note, found.st_mtime)
                    del self._written[path]
                    self._drop_notes_of_earlier_boots()
            self._forget(path)

    def _is_lock(self, path: str) -> bool:
        folder, _, name = path.rpartition("/")
        is_named = folder.endswith("/pids") or bool(_LOCK_NAME.search(name))
        # No other session sees a private folder, but for this one.
        return is_named and (within(path, LASTING_TMP) or self._files.write_entry(path).level != "private")

    def _number(self, path: str, found: os.stat_result) -> int | None:
        """The process number in the lock. What the warden cannot read, no program inside took for stale."""
        with suppress(OSError):
            if stat.S_ISLNK(found.st_mode):
                return owner_named_by(os.fsencode(os.readlink(self._view.outside(path))), is_link=True)
            if stat.S_ISREG(found.st_mode) and found.st_size <= MAX_LOCK_BYTES:
                return owner_named_by(self._view.read(path, MAX_LOCK_BYTES), is_link=False)
        return None

    def _owner(self, path: str, found: os.stat_result) -> str | None:
        """Describes the lock's owner, if that is alive and outside this session."""
        number = self._number(path, found)
        if not number:
            return None
        note = _read_note(self._note_for(found))
        if not note or found.st_mtime > note.until:
            pid, where = number, "outside the sandbox"
        elif _is_ours(note) or _started(note.warden) != note.started:
            return None
        else:
            pid, where = _in_session(note.warden, number), "in another session (deedbox session list)"
        name = _name_if_writer(pid, found)
        return f"{name}, process {pid}, which runs {where}" if name else None

    def _note_for(self, found: os.stat_result) -> Path:
        return self._folder / f"{found.st_dev}-{found.st_ino}"

    def _forget(self, path: str) -> None:
        note = self._written.pop(path, None)
        if note and _is_ours(_read_note(note)):
            note.unlink(missing_ok=True)

    def _drop_notes_of_earlier_boots(self) -> None:
        for note in self._folder.iterdir():
            if note.stat().st_mtime < _boot_time():
                note.unlink()


def _write_note(path: Path, until: float) -> None:
    path.write_bytes(msgspec.json.encode(_Note(os.getpid(), _started(os.getpid()), until)))


def _read_note(path: Path) -> _Note | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_Note)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def _is_ours(note: _Note | None) -> bool:
    return note is not None and (note.warden, note.started) == (os.getpid(), _started(os.getpid()))


def _started(pid: int) -> int:
    """When a process started, in clock ticks since the boot. -1 if there is none."""
    try:
        return int(stat_fields(pid)[22])
    except (FileNotFoundError, ProcessLookupError):
        return -1


def _boot_time() -> float:
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)


def _name_if_writer(pid: int, lock: os.stat_result) -> str | None:
    """The name of a live process that can have written the lock. Its arguments may be secret."""
    try:
        status = procfs.status_of(f"/proc/{pid}/status")
    except (FileNotFoundError, ProcessLookupError):
        return None
    # A container's server is its process 1. Zombies and the kernel's threads have no memory.
    is_program = pid != 1 and "VmSize" in status and int(status["Tgid"]) == pid
    is_same_user = lock.st_uid == 0 or str(lock.st_uid) in status["Uid"].split()
    started = _boot_time() + _started(pid) / os.sysconf("SC_CLK_TCK")
    is_older = started < lock.st_mtime + _CLOCK_SLACK_SECONDS
    return status["Name"] if is_program and is_same_user and is_older else None


def _in_session(warden: int, number: int) -> int:
    """The host's number for the process that has this one in a warden's session. 0 if none has."""
    statuses = procfs.statuses()
    for pid, status in statuses.items():
        if status["NSpid"].split()[1:2] == [str(number)]:
            ancestor = pid
            while ancestor in statuses and ancestor != warden:
                ancestor = int(statuses[ancestor]["PPid"])
            if ancestor == warden:
                return pid
    return 0


def _is_locked_by_kernel(path: str) -> bool:
    """Whether somebody holds a lock of flock's or fcntl's on the file."""
    file = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        holder = fcntl.fcntl(file, fcntl.F_OFD_GETLK, _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0))
        return bool(_FLOCK.unpack(holder)[0] != fcntl.F_UNLCK)
    except BlockingIOError:
        return True
    finally:
        os.close(file)
