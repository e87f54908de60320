"""Finds what stands in an undo's way, and changes nothing.

A later change is somebody's work, and `--force` sets it aside. A forbidden move is one that the run itself
could not have made, and nothing overrides that.
"""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from deedboxd.errors import Refusal
from deedboxd.host.disk import upwards
from deedboxd.host.undo import looking
from deedboxd.host.undo.store import Record
from deedboxd.policy.files import FilePolicy
from deedboxd.policy.output_names import is_git_index
from deedboxd.policy.secret_files import may_hold_secrets
from deedboxd.policy.undo.lines import State
from deedboxd.policy.undo.replay import Node, Replay
from deedboxd.runs.undo.following import staged_now

_MAX_COMPARED_BYTES = 16 << 20


class Obstacles:
    def __init__(self, replay: Replay, nodes: list[Node], record: Record) -> None:
        """`record` is any of the project's."""
        self._replay, self._nodes, self._record = replay, nodes, record
        self._leaving = {node.path or "": node for node in nodes if node.made or node.moved}
        self._returning = {node.slot: node for node in nodes if node.removed or node.moved}
        self._broken: dict[str, str | None] = {}

    def later_changes(self) -> list[str]:
        """The paths at which the undo would displace something that the runs did not leave there."""
        found = {node.path or node.slot for node in self._nodes if node.disturbed}
        for node in self._nodes:
            # What a run has locked away cannot be checked. The undo keeps it all the same.
            with suppress(PermissionError):
                found.update(self._changes_at(node))
        for slot, node in self._returning.items():
            with suppress(PermissionError):
                found.update(self._changes_in_slot(slot, node))
        return sorted(found)

    def _changes_at(self, node: Node) -> Iterator[str]:
        path, file = node.path, node.file
        if not path:
            if file and file.written and self._link_has_changed(node):
                yield node.slot
            return
        now = looking.look(path)
        if not self._replay.is_left_as(node, now) and not self._is_harmless(node, path, now):
            yield path
        elif node.made and now and now.is_folder:
            inside = (f"{path}/{name}" for name in looking.list_folder(path))
            yield from (each for each in inside if each not in self._leaving)

    def _is_harmless(self, node: Node, path: str, now: State | None) -> bool:
        """Whether what has happened since loses nothing when it is undone."""
        if not now:
            return node.made and path not in self._returning
        if is_git_index(path) and node.end and node.end.staged:
            return node.end.staged == staged_now(path)
        earlier = self._returning.get(path) if node.made else node
        return earlier is not None and self._is_back_already(earlier, path, now)

    def _changes_in_slot(self, slot: str, node: Node) -> Iterator[str]:
        top = node
        while top.first_parent and top.first_parent.removed and top.slot not in self._leaving:
            top = top.first_parent
        if top.slot in self._leaving:
            return
        if broken := self._broken_folder(os.path.dirname(top.slot)):
            yield broken
        elif (now := looking.look(slot)) and not (node.removed and self._is_back_already(node, slot, now)):
            yield slot

    def _broken_folder(self, folder: str) -> str | None:
        """The highest name on the way to a folder that is no longer a folder."""
        if folder not in self._broken:
            self._broken[folder] = None
            for each in upwards(folder):
                if each == "/" or ((now := looking.look(each)) and now.is_folder):
                    break
                self._broken[folder] = each
        return self._broken[folder]

    def _is_back_already(self, node: Node, path: str, now: State) -> bool:
        """Whether somebody has put back what the undo would, as `git restore` does."""
        file = node.file
        if not file or stat.S_IFMT(now.mode) != stat.S_IFMT(file.before.mode):
            return False
        if not now.is_file:
            return now.target == file.before.target and (node.removed or now.mode == file.before.mode)
        kept = file.copy or file.link
        if not kept or not now.size == kept.saved.size <= _MAX_COMPARED_BYTES:
            return False
        return looking.read(path, now.size) == (self._record.sibling(kept.run).content(kept.saved) or b"")

    def _link_has_changed(self, node: Node) -> bool:
        """Whether a removed file, which lives on under another name, was written to there."""
        if not node.file or not node.file.link or not all(name.removed for name in node.file.names):
            return False
        link = self._record.sibling(node.file.link.run).path_of(node.file.link.saved)
        now = looking.look(link)
        original = self._replay.original
        return bool(now and node.file.last and original(now.stamp) != original(node.file.last))

    def require_permitted(self, policy: Callable[[], FilePolicy], displaced: list[str], began: int) -> None:
        """Refuses an undo that would do what no run may. `began` is when the runs made their first change.

        Content that goes back unchanged to the very path where it was found needs no permission.
        """
        own = {node.path for node in self._nodes} | self._returning.keys()
        for top in displaced:
            for path in (top, *(path for path, _, _ in looking.walk(top, began))):
                if path not in own and policy().judge("delete", path).action == "deny":
                    raise Refusal(f"{path} is in the way, and no run may change it. Move it yourself")
        for node in self._nodes:
            for source, destination, state in self._arrivals(node, policy, began):
                judge = policy().judge_link if stat.S_ISLNK(state.mode) else partial(policy().judge, "write")
                arriving = judge(destination)
                if arriving.action == "deny" and (not source or judge(source).action != "deny"):
                    raise Refusal(
                        f"the undo would bring content that a run could have written to {destination}, "
                        f"which {arriving.rule} guards. Look at {source or destination}, and move it yourself"
                    )
            for path in self._revealed(node, policy, began):
                raise Refusal(f"the undo would move {path} to where runs can read it. Move it yourself")

    def _arrivals(
        self, node: Node, policy: Callable[[], FilePolicy], began: int
    ) -> Iterator[tuple[str | None, str, State]]:
        """What would arrive, other than what was there before: from where, if that is known, and to where."""
        file, path = node.file, node.path
        if not file or node.made:
            return
        if not node.moved and os.fsdecode(node.found_at) != node.origin:
            yield os.fsdecode(node.found_at), node.origin, file.before
        if not file.copy and self._link_has_changed(node):
            yield None, node.origin, file.before
        now = looking.look(path) if path and node.moved else None
        if not path or not now:
            return
        if not self._replay.is_same(file.before, now) or os.fsdecode(node.found_at) != node.origin:
            yield path, node.origin, now
        if now.is_folder and self._matters(policy(), path, node.origin):
            for inside, state, is_old in looking.walk(path, began, self._leaving):
                if not is_old:
                    yield inside, node.origin + inside.removeprefix(path), state

    def _revealed(self, node: Node, policy: Callable[[], FilePolicy], began: int) -> Iterator[str]:
        path = node.path
        if not path or not node.moved:
            return
        inside = (
            looking.walk(path, began, self._leaving) if self._matters(policy(), path, node.origin) else ()
        )
        now = looking.look(path)
        is_as_it_was = bool(now and node.file and self._replay.is_same(node.file.before, now))
        for each, is_old in ((path, is_as_it_was), *((name, is_old) for name, _, is_old in inside)):
            ends = each, node.origin + each.removeprefix(path)
            hidden = [policy().judge("read", end).action == "deny" for end in ends]
            unmasks = may_hold_secrets(ends[0]) and not may_hold_secrets(ends[1]) and not is_old
            if (hidden[0] or unmasks) and not hidden[1]:
                yield each

    def _matters(self, policy: FilePolicy, path: str, origin: str) -> bool:
        return policy.move_matters(path, origin) or ".git" in origin or ".git" in path
