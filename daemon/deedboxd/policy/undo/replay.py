"""Adds a journal's lines up to their net effect: for each name, where it came from and where it is now.

Names and files are kept apart. A Node is a name, and follows renames of itself and of the folders above it.
A File is an inode as it was first met, which several names may share. The lines of several runs can be
replayed together, in the order of their times.
"""

import os
from collections.abc import Callable, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from deedboxd.policy.output_names import is_git_index
from deedboxd.policy.undo.lines import Entry, Identity, Saved, Seen, Stamp, State

# By so much a file's time can lag behind the clock, as on FAT.
_COARSEST_NANOSECONDS = 2 * 10**9


class Kept(Struct, frozen=True, gc=False):
    """Content, and the run whose record has it."""

    run: str
    saved: Saved


class File(Struct, eq=False):
    before: State
    names: list["Node"]
    # A copy of the first content, and a link to the inode, which later writes through another name change.
    copy: Kept | None = None
    link: Kept | None = None
    written: bool = False
    altered: bool = False
    # Its version when the last of the lines was written.
    last: Stamp | None = None


class Node(Struct, eq=False):
    # Its folder and its name now. The folder is None once it is removed.
    parent: "Node | None"
    name: str
    # The same when it was first met, and the whole path.
    first_parent: "Node | None"
    first_name: str
    origin: str
    children: dict[str, "Node"] | None = None
    # None for a folder that only lies on the way, and for a new file.
    file: File | None = None
    # The path at which that file was found. It differs from the origin if a folder above had been moved.
    found_at: bytes = b""
    made: bool = False
    # True for a folder from which something was removed or moved away.
    lost_a_name: bool = False
    # When it was last changed, and by which of the journal's actors.
    changed_at: int = 0
    changed_by: int = 0
    # The runs that opened it for writing.
    writers: tuple[str, ...] = ()
    # What the run left. None while nobody has looked since its last change.
    end: Seen | None = None
    # True once another run has been at it, so that later looks show that run's work.
    overtaken: bool = False
    # True if something else changed it between two of the lines.
    disturbed: bool = False

    @property
    def path(self) -> str | None:
        """Where it is now. None if it is removed."""
        names, node = [], self
        while node.parent:
            names.append(node.name)
            node = node.parent
        return None if node.first_parent else "/" + "/".join(reversed(names))

    @property
    def slot(self) -> str:
        """Where the place that it came from lies now."""
        node, tail = self, ""
        while node.first_parent:
            tail, node = f"/{node.first_name}{tail}", node.first_parent
            if not node.removed:
                break
        return (node.path or "").rstrip("/") + tail

    @property
    def removed(self) -> bool:
        return self.parent is None and self.first_parent is not None

    @property
    def moved(self) -> bool:
        elsewhere = self.parent is not self.first_parent or self.name != self.first_name
        return elsewhere and not self.removed and not self.made

    def below(self) -> Iterator["Node"]:
        """Itself, and all that is known beneath it."""
        waiting = [self]
        while waiting:
            node = waiting.pop()
            yield node
            waiting += (node.children or {}).values()


class Replay:
    def __init__(
        self,
        original: Callable[[Stamp], Stamp] = lambda stamp: stamp,
        lives: Mapping[str, tuple[int, int]] | None = None,
    ) -> None:
        """`original` gives the version that a file stands for, if an undo brought it back.

        `lives` has the first and the last moment of each run.
        """
        self.original, self._lives = original, lives or {}
        self._root = Node(None, "", None, "", "")
        self._files: dict[Identity, File] = {}
        self._run, self._time, self._actor = "", 0, 0
        # The last folder that was looked up, since changes come in runs.
        self._recent: tuple[bytes, Node] | None = None
        self._vacated: dict[tuple[Node | None, str], Node] = {}
        # Every name that was changed, in order. Those that were made and removed again are left out.
        self.touched: dict[Node, None] = {}
        # Those whose end is not known yet, or may still change.
        self.unsettled: dict[Node, None] = {}

    def apply(self, run: str, entry: Entry) -> None:
        self._run, self._time, self._actor = run, entry.time, entry.actor
        kept = Kept(run, entry.saved) if entry.saved else None
        if entry.kind == "create":
            self._create(entry.path).writers = (run,)
        if not entry.found:
            return
        if entry.kind == "relink":
            # The file may have other names, which the undo may go on to change through this one.
            node, file = self._create(entry.destination), self._file(entry.found)
            node.file = None if file.names else file
            file.names.append(node)
            return
        node = self._meet(entry.path, entry.found)
        if entry.kind == "write" and run not in node.writers:
            node.writers += (run,)
        if entry.kind == "link":
            self._file(entry.found).names += node, self._create(entry.destination)
        elif entry.kind == "delete":
            self._remove(node, entry.found, kept)
        elif entry.kind in ("write", "alter"):
            self._change(entry.found, kept, entry.kind == "write")
        elif entry.kind == "exchange" and entry.replaced:
            other, place = self._meet(entry.destination, entry.replaced), (node.parent, node.name)
            self._detach(node)
            self._detach(other)
            self._attach(node, *self._place(entry.destination))
            self._attach(other, place[0] or self._root, place[1])
        else:
            if entry.replaced:
                self._remove(self._meet(entry.destination, entry.replaced), entry.replaced, kept)
            self._detach(node)
            self._attach(node, *self._place(entry.destination))

    def see(self, seen: Seen) -> None:
        if node := self.find(seen.path):
            self.settle(node, seen)

    def settle(self, node: Node, seen: Seen) -> None:
        if node in self.unsettled and not node.overtaken:
            node.end = seen
            if not seen.is_open:
                del self.unsettled[node]

    def overtake(self, entry: Entry) -> list[str]:
        """Notes another run's change. Returns the paths at which it builds on the lines so far."""
        if not entry.found and entry.kind != "create":
            return []
        ends = [(entry.path, entry.found)]
        if entry.destination:
            ends.append((entry.destination, entry.replaced))
        crossed = []
        for path, found in ends:
            node, file = self.find(path), found and self._files.get(found.identity)
            met = [node] if node else []
            if file and file.before.is_file:
                met += file.names
            for each in met:
                if each in self.unsettled and not each.overtaken:
                    each.end, each.overtaken = Seen(entry.time, path, found), True
            if node and entry.kind in ("rename", "exchange", "delete"):
                met += node.below()
                for each in met:
                    each.overtaken = True
            if any(each in self.touched or each.lost_a_name for each in met) or self._lies_in_changed_place(
                path
            ):
                crossed.append(os.fsdecode(path))
        return crossed

    def is_written_on(self, seen: Seen) -> bool:
        """Whether another run's look shows that it wrote to a file after the lines had left that open."""
        node = self.find(seen.path)
        if not node or not node.end or not node.end.is_open or node.overtaken or not seen.state:
            return False
        return not self.is_same(node.end.state, seen.state)

    def find(self, path: bytes) -> Node | None:
        node: Node | None = self._root
        for name in os.fsdecode(path).split("/")[1:]:
            node = node.children.get(name) if node and node.children else None
        return node

    def changed(self) -> list[Node]:
        """The names that are not as they were."""
        return [node for node in self.touched if not _is_as_before(node)]

    def is_left_as(self, node: Node, now: State | None) -> bool:
        """Whether this is what the lines left at the node's path. Where that is unknown, anything is."""
        if not node.end:
            return True
        if not now:
            return not node.end.state
        return self.is_same(node.end.state, now) or self._was_written_in_time(node, now)

    def _was_written_in_time(self, node: Node, now: State) -> bool:
        """A run that has a file open goes on writing to it, unseen, after another run has moved it."""
        end = node.end
        if not end or not end.is_open or not end.state or end.state.mode != now.mode:
            return False
        inode, born, _, modified = self.original(now.stamp)
        last = max((self._lives[run][1] for run in node.writers if run in self._lives), default=0)
        is_same_file = (inode, born) == self.original(end.state.stamp)[:2]
        return is_same_file and end.time - _COARSEST_NANOSECONDS <= modified <= last

    def _is_disturbed(self, node: Node, found: State) -> bool:
        """Whether something else has changed it since the last look."""
        if not node.end or self.is_left_as(node, found):
            return False
        began, _ = self._lives.get(self._run, (0, 0))
        # What this run saw open is expected to change while it goes on.
        return not (node.end.is_open and node.end.time >= began)

    def is_same(self, left: State | None, found: State) -> bool:
        if not left or (left.mode, left.target) != (found.mode, found.target):
            return False
        return not found.is_file or self.original(left.stamp) == self.original(found.stamp)

    def _lies_in_changed_place(self, path: bytes) -> bool:
        """Whether the path is, or lies under, a name that was made, moved there, or given up."""
        folder = self._root
        for name in os.fsdecode(path).split("/")[1:]:
            node = (folder.children or {}).get(name)
            if not node:
                return (folder, name) in self._vacated
            if node.made or node.moved:
                return True
            folder = node
        return False

    def _place(self, path: bytes) -> tuple[Node, str]:
        """The path's folder, and its last name."""
        above, _, name = path.rpartition(b"/")
        if not self._recent or self._recent[0] != above:
            folder = self._root
            for part in os.fsdecode(above).split("/")[1:]:
                folder = (folder.children or {}).get(part) or self._add(folder, part)
            self._recent = above, folder
        return self._recent[1], os.fsdecode(name)

    def _add(self, folder: Node, name: str) -> Node:
        node = Node(None, name, folder, name, f"{folder.origin}/{name}")
        self._attach(node, folder, name)
        return node

    def _attach(self, node: Node, folder: Node, name: str) -> None:
        if folder.children is None:
            folder.children = {}
        if vanished := folder.children.get(name):
            self._drop(vanished)
            node.disturbed = True
        folder.children[name] = node
        node.parent, node.name = folder, name

    def _detach(self, node: Node) -> None:
        if node.parent and node.parent.children:
            del node.parent.children[node.name]
            if not node.made and not node.moved:
                node.parent.lost_a_name = True
                self._vacated.setdefault((node.parent, node.name), node)
        if self._recent and (node.children is not None or node is self._recent[1]):
            self._recent = None
        node.parent = None

    def _drop(self, node: Node) -> None:
        for each in list(node.below()) if node.children else (node,):
            self._detach(each)
            self.unsettled.pop(each, None)
            if each.made:
                self.touched.pop(each, None)

    def _touch(self, node: Node) -> None:
        self.touched[node] = self.unsettled[node] = None
        node.end, node.overtaken = None, False
        node.changed_at, node.changed_by = self._time, self._actor

    def _create(self, path: bytes) -> Node:
        node = self._add(*self._place(path))
        node.made = True
        self._touch(node)
        return node

    def _meet(self, path: bytes, found: State) -> Node:
        """The node of a name that a line found in this state."""
        folder, name = self._place(path)
        node = (folder.children or {}).get(name)
        if not node:
            node = self._add(folder, name)
            if earlier := self._vacated.get((folder, name)):
                # Something else filled a name that the lines had given up. Its first holder gets it back.
                node.made = earlier.disturbed = True
        elif self._is_disturbed(node, found):
            node.disturbed |= not is_git_index(os.fsdecode(path))
        known = node.file
        if not node.made and not (known and (known.before.identity == found.identity or known.copy)):
            node.file, node.found_at = self._file(found), path
            node.file.names.append(node)
        self._touch(node)
        return node

    def _file(self, found: State) -> File:
        file = self._files.get(found.identity)
        if not file or (found.is_folder and file.names):
            file = self._files[found.identity] = File(found, [])
        return file

    def _keep(self, found: State, kept: Kept | None) -> File | None:
        file = self._files.get(found.identity)
        if not file:
            return None
        if kept and not file.copy and not file.link and not file.written:
            # The content that there is, which is not the first if something else wrote in between.
            file.before = replace(file.before, size=found.size, modified=found.modified)
        if kept and kept.saved.form == "link":
            file.link = file.link or kept
        elif kept:
            file.copy = file.copy or kept
        if file.before.xattrs is None and found.xattrs is not None:
            file.before = replace(file.before, xattrs=found.xattrs)
        file.last = found.stamp
        return file

    def _change(self, found: State, kept: Kept | None, writes: bool) -> None:
        if file := self._keep(found, kept):
            file.written |= writes
            file.altered |= not writes
            for name in file.names:
                if not name.removed:
                    self._touch(name)

    def _remove(self, node: Node, found: State, kept: Kept | None) -> None:
        file = self._keep(found, kept)
        if file and (found.is_folder or found.links == 1) and not file.link:
            del self._files[found.identity]
        self._drop(node)


def _is_as_before(node: Node) -> bool:
    if node.made or node.removed or node.moved or not node.file:
        return not node.made and not node.file
    file, before, end = node.file, node.file.before, node.end and node.end.state
    if not file.written and not file.altered:
        return True
    if not end or end.mode != before.mode or end.target != before.target:
        return False
    if file.altered and end.xattrs != before.xattrs:
        return False
    if not before.is_file:
        return True
    # A file can be rewritten and given its old time, which only the inode's own time shows.
    return end.stamp == before.stamp and (not file.written or end.changed == before.changed)
