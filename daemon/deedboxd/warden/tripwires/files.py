"""Decides the calls that name files. Mounts stand behind most of these answers; the rest are tripwires."""

import errno
import os
import posixpath
import shlex
import stat
import struct
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

from msgspec.structs import replace

from deedboxd.host import repository
from deedboxd.host.kernel import AT_FDCWD, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW, RESOLVE_IN_ROOT
from deedboxd.policy.deeds import Kind
from deedboxd.policy.files import GIT_GUARD, Access
from deedboxd.policy.judgement import ALLOW, Judgement
from deedboxd.policy.patterns import within
from deedboxd.warden.tripwires import copies
from deedboxd.warden.tripwires.git_config import is_config_update, try_mode, update_config
from deedboxd.warden.tripwires.sweep import Sweep
from deedboxd.warden.walls.calls.call_context import Scene
from deedboxd.warden.walls.calls.listener import Call
from deedboxd.warden.walls.lazy_mounts import LateMounts
from deedboxd.warden.walls.overlay import make_renamable

RENAME_EXCHANGE = 2
# A folder with more files than this is not looked through. Programs answer EXDEV by copying.
MAX_MOVED_FILES = 200_000

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_CHANGING = _WRITING | os.O_CREAT
_FILE_NAMES = (sys.getfilesystemencoding(), sys.getfilesystemencodeerrors())
_TRACKED = "git tracks this file, so `git show` still prints it"


class FileCalls:
    def __init__(self, scene: Scene, sweep: Sweep) -> None:
        self._scene, self._sweep = scene, sweep
        self._files, self._view, self._listener = scene.policy.files, scene.view, scene.listener
        self._late = LateMounts(scene.launch, scene.view)

    def handlers(self) -> dict[str, Callable[[Call], None]]:
        """Each number is the place of a path among the arguments. In an *at call its folder precedes it."""
        following = ("truncate", "chmod", "chown", "utime", "utimes", "setxattr", "removexattr")
        return {
            "open": lambda call: self._open(call, 0, call.args[1]),
            "openat": self._openat,
            "openat2": self._openat2,
            "creat": lambda call: self._open(call, 0, os.O_WRONLY | os.O_CREAT),
            **dict.fromkeys(following, partial(self._alter, 0, True)),
            **dict.fromkeys(("lchown", "lsetxattr", "lremovexattr"), partial(self._alter, 0, False)),
            **dict.fromkeys(("fchmodat", "futimesat"), partial(self._alter, 1, True)),
            **dict.fromkeys(("fchmodat2", "utimensat"), partial(self._alter_by_flags, 3)),
            "fchownat": partial(self._alter_by_flags, 4),
            "mkdir": partial(self._create, 0, stat.S_IFDIR),
            "mkdirat": partial(self._create, 1, stat.S_IFDIR),
            "mknod": partial(self._create, 0, stat.S_IFREG),
            "mknodat": partial(self._create, 1, stat.S_IFREG),
            "symlink": lambda call: self._create(1, stat.S_IFLNK, call, at=False),
            "symlinkat": partial(self._create, 2, stat.S_IFLNK),
            **dict.fromkeys(("unlink", "rmdir"), partial(self._delete, 0)),
            "unlinkat": partial(self._delete, 1),
            **dict.fromkeys(("link", "linkat"), self._link),
            **dict.fromkeys(("rename", "renameat", "renameat2"), self._rename),
        }

    def _path(self, call: Call, place: int, follow: bool, at: bool = True) -> str:
        name = os.fsdecode(self._scene.memory.string(call.pid, call.args[place]))
        folder = call.args[place - 1] if place and at else AT_FDCWD
        if not name and (not at or call.name not in ("linkat", "fchownat", "fchmodat2", "utimensat")):
            raise OSError(errno.ENOENT, "an empty path")
        return self._view.locate(call.pid, folder, name, follow)

    def _openat(self, call: Call) -> None:
        """Most calls are of this kind and only read, so those take the shortest way."""
        _, pid, _, (folder, address, flags, _, _, _) = call
        if flags & _CHANGING or not (name := self._scene.memory.string(pid, address)):
            self._open(call, 1, flags)
            return
        path = self._view.locate(pid, folder, name.decode(*_FILE_NAMES), not flags & os.O_NOFOLLOW)
        if self._files.may_be_unreadable(path):
            self._read(call, path)
        else:
            self._listener.proceed(call)

    def _open(self, call: Call, place: int, flags: int) -> None:
        exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        path = self._path(call, place, not flags & os.O_NOFOLLOW and not exclusive)
        if not flags & _CHANGING:
            self._read(call, path)
            return
        mode = self._view.mode(path)
        if flags & os.O_TMPFILE == os.O_TMPFILE or stat.S_ISDIR(mode) or (mode and exclusive):
            self._pass(call)
        elif mode and (not flags & _WRITING or (flags & os.O_RDWR and self._unreadable(path))):
            self._sweep.note_activity()
            self._read(call, path)
        else:
            draft = bool(exclusive and flags & os.O_RDWR)  # as mkstemp and git's locks are opened
            self._change(call, "write", path, mode, stat.S_IFREG if flags & os.O_CREAT else 0, draft)

    def _openat2(self, call: Call) -> None:
        flags, _, resolve = struct.unpack("3Q", self._scene.memory.read(call.pid, call.args[2], 24))
        if resolve & RESOLVE_IN_ROOT:
            self._listener.finish(call, errno.ENOSYS)  # it gives paths another meaning
        elif flags & os.O_PATH:
            self._pass(call)  # the flags are in memory, and may yet change
        else:
            self._sweep.note_activity()
            self._open(call, 1, flags)

    def _unreadable(self, path: str) -> bool:
        return self._files.may_be_unreadable(path) and self._files.judge("read", path).action == "deny"

    def _read(self, call: Call, path: str) -> None:
        if not self._files.may_be_unreadable(path) or (judgement := self._files.judge("read", path)) is ALLOW:
            self._listener.proceed(call)
            return
        mode = self._view.mode(path)
        if not (mode or os.path.lexists(path)) or (stat.S_ISDIR(mode) and self._is_scaffold(path)):
            self._listener.proceed(call)
            return
        process = self._scene.lineage.of(call.pid)
        if self._is_tracked(path):
            if self._scene.is_git(process):
                self._listener.proceed(call)
                return
            judgement = replace(judgement, note=_TRACKED)
        elif stat.S_ISDIR(mode) and self._scene.is_git(process):
            judgement = replace(judgement, probe=True)  # it lists every folder, looking for new files
        self._scene.conclude(call, process, "read", path, judgement, errno.EACCES if mode else errno.ENOENT)

    def _is_scaffold(self, folder: str) -> bool:
        """A hidden folder with something shown in it lists only that."""
        mounts = self._scene.launch.plan.mounts
        masked = any(mount.kind == "hide" and within(folder, mount.path) for mount in mounts)
        return masked and (folder == "/run" or any(mount.path.startswith(folder + "/") for mount in mounts))

    def _is_tracked(self, path: str) -> bool:
        root = self._files.project.root
        return within(path, root) and path in repository.tracked(root, self._scene.launch.commit)

    def _alter(self, place: int, follow: bool, call: Call) -> None:
        path = self._path(call, place, follow)
        self._change(call, "write", path, self._view.mode(path), 0)

    def _alter_by_flags(self, flags: int, call: Call) -> None:
        self._alter(1, not call.args[flags] & AT_SYMLINK_NOFOLLOW, call)

    def _create(self, place: int, kind: int, call: Call, at: bool = True) -> None:
        path = self._path(call, place, False, at)
        if self._view.mode(path):
            self._pass(call)  # it fails, as `mkdir -p` expects
        else:
            self._change(call, "write", path, 0, kind)

    def _delete(self, place: int, call: Call) -> None:
        path = self._path(call, place, False)
        self._change(call, "delete", path, self._view.mode(path), 0)

    def _pass(self, call: Call) -> None:
        self._sweep.note_activity()
        self._listener.proceed(call)

    def _change(
        self, call: Call, access: Access, path: str, mode: int, creates: int, draft: bool = False
    ) -> None:
        """`mode` is that of the present file, and `creates` the type of file that the call would make."""
        if _is_device(path, mode):
            self._pass(call)
            return
        hidden_there = not mode and self._files.hiding(path) and (creates or os.path.lexists(path))
        is_link = creates == stat.S_IFLNK
        judgement = self._files.judge_link(path) if is_link else self._files.judge(access, path)
        if draft and judgement.grant and judgement.grant.key == "files.write":
            # Its name will be another next time, and it will be renamed: only its folder's grant helps.
            judgement = replace(judgement, grant=self._files.judge("delete", path).grant)
        if judgement.rule == GIT_GUARD and self._starts_repository(call, path, mode, creates):
            judgement = ALLOW
        elif judgement.rule == GIT_GUARD and mode and self._tries_mode(call, path):
            self._scene.recorder.record(self._scene.lineage.of(call.pid), "write", path, ALLOW)
            self._listener.finish(call, 0)
            return
        if judgement is not ALLOW and self._is_copy(call, access, path, mode, creates):
            judgement = ALLOW
        if self._late.wanted(path, creates):
            self._sweep.note_activity()
            if self._late.provide(path, creates):
                self._scene.recorder.record(self._scene.lineage.of(call.pid), "write", path, ALLOW)
                self._listener.finish(call, 0)
                return
        if not mode and not hidden_there and not (creates and self._view.mode(posixpath.dirname(path))):
            self._pass(call)  # it fails, since the file or its folder is absent
            return

        def before(_: Judgement) -> None:
            self._sweep.note_change(path)
            if access == "delete":
                self._scene.made.removed(path)
            elif not mode:
                self._scene.made.add(path)

        self._conclude(call, access, path, judgement, before)

    def _starts_repository(self, call: Call, path: str, mode: int, creates: int) -> bool:
        """Git makes a new repository's config, and tries its mode. The sweep checks what it holds."""
        trying = "chmod" in call.name if mode else creates == stat.S_IFREG
        return trying and path.endswith("/config") and self._files.placing(path).level == "write"

    def _is_copy(self, call: Call, access: Access, path: str, mode: int, creates: int) -> bool:
        process = self._scene.lineage.of(call.pid)
        if access == "delete":
            return copies.may_remove(self._scene, path, process)
        opens_anew = not mode and creates == stat.S_IFREG and call.name.startswith("open")
        return opens_anew and copies.may_make(self._scene, self._sweep, path, process)

    def _tries_mode(self, call: Call, path: str) -> bool:
        return "chmod" in call.name and try_mode(
            self._files, path, call.args[1 if call.name == "chmod" else 2]
        )

    def _conclude(
        self,
        call: Call,
        kind: Kind,
        path: str,
        judgement: Judgement,
        before: Callable[[Judgement], None],
        destination: str | None = None,
    ) -> None:
        process = self._scene.lineage.of(call.pid)
        code = errno.EROFS
        if judgement.action in ("deny", "ask"):
            self._sweep.note_refusal(destination or path)
            code = errno.EACCES if self._unreadable(path) else code
            if self._scene.is_git(process) and self._is_tracked(path):
                repair = f"Outside the sandbox, run: git restore -- {shlex.quote(path)}"
                note = f"it keeps its old content, which a commit would record. {repair}"
                judgement = replace(judgement, note=note)
        self._scene.conclude(call, process, kind, path, judgement, code, before, destination=destination)

    def _ends(self, call: Call, follow: bool) -> tuple[str, str]:
        if call.name in ("link", "rename"):
            return self._path(call, 0, follow), self._path(call, 1, False, at=False)
        return self._path(call, 1, follow), self._path(call, 3, False)

    def _link(self, call: Call) -> None:
        source, name = self._ends(call, call.name == "linkat" and bool(call.args[4] & AT_SYMLINK_FOLLOW))
        mode = self._view.mode(source)
        if mode and self._unreadable(source):
            judgement = self._files.judge("read", source)
            self._conclude(call, "read", source, judgement, lambda _: None, name)
        elif mode and not source.startswith("/proc/") and self._files.judge("write", source) is not ALLOW:
            # A second name would be writable. This is also what the kernel says across a mount.
            self._listener.finish(call, errno.EXDEV)
        elif self._view.mode(name):
            self._pass(call)
        else:
            self._change(call, "write", name, 0, stat.S_IFLNK if stat.S_ISLNK(mode) else stat.S_IFREG)

    def _rename(self, call: Call) -> None:
        source, destination = self._ends(call, False)
        if not self._view.mode(source) or not self._view.mode(posixpath.dirname(destination)):
            self._pass(call)
            return
        judgement = self._judge_move(source, destination)
        if call.name == "renameat2" and call.args[4] & RENAME_EXCHANGE:
            judgement = self._judge_move(destination, source) if judgement is ALLOW else judgement
            self._sweep.note_change(source)
        elif judgement.rule == GIT_GUARD and is_config_update(self._files, source, destination):
            judgement = update_config(self._view, self._scene.launch, source, destination)
            self._scene.recorder.record(self._scene.lineage.of(call.pid), "write", destination, judgement)
            self._listener.finish(call, 0 if judgement is ALLOW else errno.EROFS)
            return
        replaces = bool(self._view.mode(destination))

        def before(_: Judgement) -> None:
            if self._scene.launch.throwaway:
                make_renamable(self._view.root, source)
            self._sweep.note_move(source, destination)
            self._scene.made.moved(source, destination, replaces)

        self._conclude(call, "rename", source, judgement, before, destination)

    def _judge_move(self, source: str, destination: str) -> Judgement:
        """The strictest judgement on any file that leaves or arrives."""
        moves = [(source, destination, stat.S_ISLNK(mode := self._view.mode(source)))]
        if stat.S_ISDIR(mode) and self._files.move_matters(source, destination):
            inside = list(islice(self._tree(source, ""), MAX_MOVED_FILES + 1))
            if len(inside) > MAX_MOVED_FILES:
                raise OSError(errno.EXDEV, "too large to look through")
            moves += ((source + name, destination + name, is_link) for name, is_link in inside)
        found = ALLOW
        for old, new, is_link in moves:
            arriving = self._files.judge_link(new) if is_link else self._files.judge("write", new)
            for judgement in (self._files.judge("delete", old), arriving):
                if judgement.action == "deny":
                    return judgement
                found = judgement if found is ALLOW or judgement.action == "ask" else found
        return found

    def _tree(self, top: str, below: str) -> Iterator[tuple[str, bool]]:
        waiting = [below]
        while waiting:
            folder = waiting.pop()
            with os.scandir(self._view.outside(top + folder)) as entries:
                for entry in entries:
                    yield f"{folder}/{entry.name}", entry.is_symlink()
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(f"{folder}/{entry.name}")


def _is_device(path: str, mode: int) -> bool:
    """Writing to a device, or to a process's own files in /proc, changes no file."""
    if path.startswith("/proc/"):
        return path[6].isdigit()
    return path.startswith("/dev/") and (stat.S_ISCHR(mode) or stat.S_ISBLK(mode))
