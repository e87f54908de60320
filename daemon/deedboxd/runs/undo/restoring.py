"""Puts names and files back as they were.

Each step goes through a Recording, as a run's changes do. So whatever it displaces is kept, the undo can be
undone, and after a kill its journal says how far it came. It follows no symlink. The caller holds the
project's lock, and has checked for obstacles.
"""

import itertools
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from deedboxd.host import kernel
from deedboxd.host.disk import upwards
from deedboxd.host.undo import looking
from deedboxd.host.undo.looking import Place, look
from deedboxd.host.undo.recording import Recording
from deedboxd.policy.output_names import is_build_output, is_in_git, looks_built
from deedboxd.policy.patterns import within
from deedboxd.policy.undo import lines
from deedboxd.policy.undo.lines import Kind, State
from deedboxd.policy.undo.patch import SNIFFED_BYTES, is_binary
from deedboxd.policy.undo.replay import File, Kept, Node, Replay


def lost(nodes: list[Node], has: Callable[[Kept], bool]) -> list[Node]:
    """The files whose old content is needed, and is not in the store."""
    found = []
    for node in nodes:
        file = node.file
        if file and not node.made and file.before.is_file and (node.removed or file.written):
            sources = (file.copy,) if file.written else (file.copy, file.link)
            if not any(kept and has(kept) for kept in sources):
                found.append(node)
    return found


class Restorer:
    def __init__(self, recording: Recording, replay: Replay, project: str) -> None:
        self._recording, self._replay, self._project = recording, replay, project
        self._record = recording.record
        self._names = (f".deedbox-undo-{self._record.run}-{number}" for number in itertools.count())
        self._parked: dict[Node, str] = {}
        self._placed: dict[File, str] = {}
        self._folders: set[str] = set()
        # Lines that say which new files stand for which old ones.
        self.same: list[bytes] = []

    def restore(self, nodes: list[Node], missing: list[Node]) -> None:
        """Takes away what was made or moved, deepest first, and then fills in the old names from the top."""
        leaving = {node.path or "": node for node in nodes if node.made or node.moved}
        for path in sorted(leaving, reverse=True):
            self._step(path, partial(self._take_away, leaving[path], path))
        skipped = set(missing)
        # The empty folders of a package whose files are gone would pass for the package.
        skips_output = any(is_build_output(node.origin, self._project) for node in missing)
        returning = sorted((node for node in nodes if not node.made), key=lambda node: node.origin)
        for node in returning:
            if node.removed and skips_output and is_build_output(node.origin, self._project):
                skipped.add(node)
            if not (node.removed and node in skipped):
                was_replaced = node.removed and node.slot in leaving
                self._step(node.origin, partial(self._put_back, node, node in skipped, was_replaced))
        for node in reversed(returning):
            if node.file and node.file.before.is_folder and node not in skipped:
                self._step(node.origin, partial(self._set_attributes, node.origin, node.file.before))

    def _step(self, path: str, action: Callable[[], None]) -> None:
        """A run may have made the folders above the path read-only. They are opened up for the step."""
        try:
            action()
        except PermissionError:
            with ExitStack() as stack:
                for folder in reversed(list(upwards(os.path.dirname(path)))[:-1]):
                    needed = stat.S_IRWXU if folder == os.path.dirname(path) else stat.S_IXUSR
                    stack.enter_context(self._opened_up(folder, needed))
                action()

    @contextmanager
    def _opened_up(self, path: str, needed: int) -> Iterator[None]:
        state = look(path)
        if not state or state.mode & needed == needed:
            yield
            return
        with self._inode(path) as inode:
            with self._change("alter", path):
                os.chmod(inode, stat.S_IMODE(state.mode) | needed)
            try:
                yield
            finally:
                # A folder may have been moved or removed meanwhile.
                if (now := look(os.readlink(inode))) and now.identity == state.identity:
                    with self._change("alter", os.readlink(inode)):
                        os.chmod(inode, stat.S_IMODE(state.mode))

    @contextmanager
    def _inode(self, path: str) -> Iterator[str]:
        """A name for the file itself, which nothing can redirect."""
        with kernel.closed_after(kernel.open_real(path)) as descriptor:
            yield f"/proc/self/fd/{descriptor}"

    @contextmanager
    def _change(self, kind: Kind, path: str, destination: str = "") -> Iterator[Place]:
        with Place(path) as place:
            self._recording.before(0, kind, path, destination)
            try:
                yield place
            except BaseException:
                # A write that failed midway has still changed the file.
                self._recording.made() if kind in ("write", "alter") else self._recording.failed()
                raise
            self._recording.made()

    def _take_away(self, node: Node, path: str) -> None:
        if node.made:
            file, now = node.file, look(path)
            if file and now and now.identity == file.before.identity and (file.copy or not file.written):
                self._put_back_content(node, file, path, now, was_replaced=False)  # for its other names
                self._placed.pop(file, None)
            self._remove(path)
        elif look(path):
            # It waits in the nearest folder that stays where it is.
            stays, each = os.path.dirname(path), node.parent
            while each:
                if each.made or each.moved:
                    stays = os.path.dirname(each.path or "")
                each = each.parent
            parked = f"{stays}/{next(self._names)}"
            self._step(parked, partial(self._rename, path, parked))
            self._parked[node] = parked

    def _remove(self, path: str) -> None:
        state = look(path)
        if not state:
            return
        if not state.is_folder:
            with self._change("delete", path) as place:
                os.unlink(place.name, dir_fd=place.folder)
            return
        with self._opened_up(path, stat.S_IRWXU):
            for name in looking.list_folder(path):
                self._remove(f"{path}/{name}")
        with self._change("delete", path) as place:
            os.rmdir(place.name, dir_fd=place.folder)
        self._folders.discard(path)

    def _rename(self, path: str, destination: str) -> None:
        state = look(path)
        # A folder that changes its parent must itself be writable.
        needed = stat.S_IWUSR if state and state.is_folder else 0
        with (
            self._opened_up(path, needed),
            Place(destination) as to,
            self._change("rename", path, destination) as at,
        ):
            os.rename(at.name, to.name, src_dir_fd=at.folder, dst_dir_fd=to.folder)

    def _provide_folder(self, folder: str, mode: int = 0o777) -> None:
        if folder in self._folders or folder == "/":
            return
        state = look(folder)
        if not state or not state.is_folder:
            self._provide_folder(os.path.dirname(folder))
            self._remove(folder)
            with self._change("create", folder) as place:
                os.mkdir(place.name, mode, dir_fd=place.folder)
        self._folders.add(folder)

    def _put_back(self, node: Node, is_lost: bool, was_replaced: bool) -> None:
        assert node.file
        path, before = node.origin, node.file.before
        if node in self._parked:
            self._provide_folder(os.path.dirname(path))
            self._remove(path)
            self._step(self._parked[node], partial(self._rename, self._parked[node], path))
            del self._parked[node]
        if before.is_folder:
            self._provide_folder(path, stat.S_IRWXU)
        elif before.is_file:
            if not is_lost:
                self._put_back_file(node, node.file, was_replaced)
        else:
            if node.removed:
                self._provide_folder(os.path.dirname(path))
                self._remove(path)
                with self._change("create", path) as place:
                    if stat.S_ISLNK(before.mode):
                        os.symlink(before.target, place.name, dir_fd=place.folder)
                    else:
                        os.mknod(place.name, before.mode, dir_fd=place.folder)
            self._set_attributes(path, before)

    def _put_back_file(self, node: Node, file: File, was_replaced: bool) -> None:
        path, now = node.origin, look(node.origin)
        is_gone = node.removed or not now or not now.is_file
        if is_gone and not (file in self._placed or file.copy or file.link):
            return  # the run only moved or altered it, and something else has removed it since
        if is_gone:
            self._provide_folder(os.path.dirname(path))
            self._remove(path)
            now = self._link_back(file, path)
        if file not in self._placed or not now:
            self._put_back_content(node, file, path, now, was_replaced)

    def _put_back_content(
        self, node: Node, file: File, path: str, now: State | None, was_replaced: bool
    ) -> None:
        original = self._replay.original
        if not now or file.written:
            self._write(file, path, now)
        elif not (
            original(now.stamp) == original(file.last or file.before.stamp) or self._is_left(node, now)
        ):
            # Its content is somebody's later work, and so is its time.
            self._set_attributes(path, file.before)
            return
        self._placed[file] = path
        is_fresh = (was_replaced or (file.written and not node.removed)) and self._is_source_text(path)
        self._set_attributes(path, file.before, time.time_ns() if is_fresh else file.before.modified)
        if (now := look(path)) and now.stamp != file.before.stamp:
            self.same.append(lines.frame(lines.Same(now.stamp, file.before.stamp)))

    def _is_left(self, node: Node, now: State) -> bool:
        return not node.removed and self._replay.is_left_as(node, now)

    def _is_source_text(self, path: str) -> bool:
        """Such a file gets a new time, or a build would keep what it made from the undone content."""
        if looks_built(path, self._project) or is_in_git(path):
            return False
        with suppress(OSError), Place(path) as place, open(place.open(), "rb") as content:
            return not is_binary(content.read(SNIFFED_BYTES))
        return False

    def _link_back(self, file: File, path: str) -> State | None:
        """Gives the name to the file's inode again, if there is a way to it."""
        if file in self._placed:
            with Place(path) as to, self._change("link", self._placed[file], path) as at:
                os.link(at.name, to.name, src_dir_fd=at.folder, dst_dir_fd=to.folder, follow_symlinks=False)
        elif file.link and self._record.sibling(file.link.run).has(file.link.saved):
            kept = self._record.sibling(file.link.run).path_of(file.link.saved)
            with Place(path) as to, self._change("relink", kept, path):
                os.link(kept, to.name, dst_dir_fd=to.folder)
        return look(path)

    def _write(self, file: File, path: str, now: State | None) -> None:
        """Replaces the file whole, unless that would cut it off from its other names or from its owner.

        Outside the project a grant may name just the file, so nothing is written beside it.
        """
        assert file.copy
        original = self._replay.original
        if now and file.before.identity in (now.identity, original(now.stamp)[:2]):
            with self._inode(path) as inode:
                found = os.stat(inode)
                is_ours = (found.st_uid, found.st_gid) == (os.getuid(), os.getgid())
                if now.links > 1 or not is_ours or not within(path, self._project):
                    needed = stat.S_IRUSR | stat.S_IWUSR
                    with self._opened_up(path, needed), self._change("write", path):
                        self._fill(os.open(inode, os.O_WRONLY | os.O_TRUNC), file.copy)
                    return
        draft = f"{os.path.dirname(path)}/{next(self._names)}"
        with self._change("create", draft) as place:
            target = os.open(place.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=place.folder)
        try:
            self._fill(target, file.copy)
        except OSError:
            self._remove(draft)
            raise
        self._rename(draft, path)

    def _fill(self, target: int, kept: Kept) -> None:
        record = self._record.sibling(kept.run)
        with open(target, "wb") as file, open(record.path_of(kept.saved), "rb") as source:
            if kept.saved.form == "pack":
                file.write(os.pread(source.fileno(), kept.saved.size, kept.saved.place))
            else:
                looking.copy(source.fileno(), target)

    def _set_attributes(self, path: str, before: State, modified: int | None = None) -> None:
        with Place(path) as place:
            now = place.look()
            if not now or stat.S_IFMT(now.mode) != stat.S_IFMT(before.mode) or stat.S_ISLNK(now.mode):
                return
            present = None if before.xattrs is None else place.with_xattrs(now).xattrs
        if (now.mode, present) == (before.mode, before.xattrs) and modified in (None, now.modified):
            return
        with self._inode(path) as inode, self._change("alter", path):
            if before.xattrs is not None and present != before.xattrs:
                os.chmod(inode, stat.S_IMODE(now.mode) | stat.S_IRUSR | stat.S_IWUSR)
                _set_xattrs(inode, before.xattrs)
            if stat.S_IMODE(os.stat(inode).st_mode) != stat.S_IMODE(before.mode):
                os.chmod(inode, stat.S_IMODE(before.mode))
            if modified is not None:
                # Only its owner can set a file's time.
                with suppress(PermissionError):
                    os.utime(inode, ns=(os.stat(inode).st_atime_ns, modified))


def _set_xattrs(inode: str, wanted: dict[bytes, bytes]) -> None:
    """Labels that the system gives a file, as SELinux does, are left to it."""
    present = {os.fsencode(name) for name in os.listxattr(inode)}
    for name in present | wanted.keys():
        if name.startswith((b"security.", b"trusted.")):
            continue
        if name not in wanted:
            os.removexattr(inode, name)
        elif name.startswith(b"user."):
            os.setxattr(inode, name, wanted[name])
        else:
            # A warden reads another user's id in an access list as no id at all.
            with suppress(OSError):
                os.setxattr(inode, name, wanted[name])
