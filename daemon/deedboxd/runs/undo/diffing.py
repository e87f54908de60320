"""What a run changed, as a patch.

The store keeps only what changes destroyed. So a file's new content comes from the project, while it is still
as the run left it, or from the record of whatever replaced it.
"""

import os
import stat
from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from deedbox.api.text import number_of
from deedboxd.host.undo import looking
from deedboxd.policy import dotenv, secret_files
from deedboxd.policy.files import FilePolicy
from deedboxd.policy.output_names import is_build_output, is_in_git
from deedboxd.policy.undo.effects import Effect, effects
from deedboxd.policy.undo.lines import Stamp, State
from deedboxd.policy.undo.patch import Version, file_patch
from deedboxd.policy.undo.replay import Kept, Node
from deedboxd.runs.undo.history import History, Past

MAX_FILE_BYTES = 16 << 20
_MAX_NAMED = 20
_ORDER = {"removed": 0, "moved": 1, "changed": 2, "added": 2}

_IN_GIT = "in git's own folders"
_BUILT = "of build output, which --all shows"
_SECRET = "it is hidden or masked"
_LARGE = f"it is larger than {MAX_FILE_BYTES >> 20} MiB"
_GONE = "that version is no longer there"


class _LeftOut(Exception):
    """Says why."""


class Diff:
    def __init__(
        self, history: History, chosen: list[Past], files: FilePolicy, *, everything: bool, with_binary: bool
    ) -> None:
        self._history, self._chosen, self._files = history, chosen, files
        self._everything, self._with_binary = everything, with_binary
        self._project = chosen[0].header.project
        self._nodes = history.replay(chosen)[0].changed()
        self._changed = set(self._nodes)
        self._left_out: list[tuple[str, str]] = []

    def patches(self) -> Iterator[bytes]:
        # What takes a name must come after what gives it up.
        for effect in sorted(effects(self._nodes), key=lambda effect: _ORDER[effect.kind]):
            try:
                self._require_shown(effect.path, (effect.new and effect.new.path) or effect.path)
                yield from self._patches_of(effect)
            except _LeftOut as why:
                if not _is_folder(effect):
                    self._left_out.append((effect.path, str(why)))

    def notes(self) -> list[str]:
        """What the patches leave out."""
        counts = Counter(why for _, why in self._left_out if why in (_IN_GIT, _BUILT))
        named = [
            f"{self._short(path)} is left out: {why}" for path, why in self._left_out if why not in counts
        ]
        if len(named) > _MAX_NAMED:
            named[_MAX_NAMED:] = [f"and {len(named) - _MAX_NAMED:,} more are left out"]
        return named + [f"left out: {number_of(count, 'file')} {why}" for why, count in counts.items()]

    def _short(self, path: str) -> str:
        return os.path.relpath(path, self._project)

    def _require_shown(self, *paths: str) -> None:
        if any(map(is_in_git, paths)):
            raise _LeftOut(_IN_GIT)
        if not self._everything and all(is_build_output(path, self._project) for path in paths):
            raise _LeftOut(_BUILT)
        if any(
            dotenv.is_dotenv(path) or self._files.judge("read", path).action in ("deny", "ask")
            for path in paths
        ):
            raise _LeftOut(_SECRET)

    def _patches_of(self, effect: Effect) -> Iterator[bytes]:
        old, new = effect.old, effect.new
        file = old and old.file
        if new and new.moved and file and file.before.is_folder:
            yield from self._moved_with(new)
        elif old is new and new and file and not file.written and not new.made:
            # Its content is as it was, and need not be there to say so.
            end = (new.end and new.end.state) or file.before
            if _is_shown(end):
                yield self._rename(effect.path, file.before.mode, new.path or "", end.mode)
        else:
            before = self._version(effect.path, file.before, old) if old and file else None
            after = self._version(new.path or "", self._end_of(new), None) if new else None
            if any(side and _holds_secret(side) for side in (before, after)):
                raise _LeftOut(_SECRET)
            if before or after:
                yield file_patch(before, after, self._with_binary)

    def _rename(self, path: str, mode: int, new_path: str, new_mode: int) -> bytes:
        sides = Version(self._short(path), mode, b""), Version(self._short(new_path), new_mode, b"")
        return file_patch(*sides, self._with_binary)

    def _moved_with(self, folder: Node) -> Iterator[bytes]:
        """A patch knows no folders, so each file that the folder took along is a rename."""
        top, ended = folder.path or "", max(past.summary.last for past in self._chosen)
        state = looking.look(top)
        if not state or not state.is_folder:
            self._left_out.append((folder.origin, f"it was moved to {self._short(top)}, which is gone"))
            return
        own = [node for node in folder.below() if node in self._changed]
        changed = {node.path for node in own}
        moved_apart = {node.path for node in own if node.made or node.moved}
        for path, state, _ in looking.walk(top, ended, moved_apart):
            origin = folder.origin + path.removeprefix(top)
            if path not in changed and _is_shown(state) and state.born <= ended:
                try:
                    self._require_shown(origin, path)
                    yield self._rename(origin, state.mode, path, state.mode)
                except _LeftOut as why:
                    self._left_out.append((origin, str(why)))

    def _end_of(self, node: Node) -> State:
        if not node.end or not node.end.state:
            raise _LeftOut(_GONE)
        return node.end.state

    def _version(self, path: str, state: State, node: Node | None) -> Version | None:
        if not _is_shown(state):
            return None
        if state.size > MAX_FILE_BYTES:
            raise _LeftOut(_LARGE)
        if node and node.file:
            self._require_shown(os.fsdecode(node.found_at), *(name.origin for name in node.file.names))
        content = (
            self._content(path, state, node.file.copy if node and node.file else None)
            if state.is_file
            else state.target
        )
        return Version(self._short(path), state.mode, content)

    def _content(self, path: str, state: State, copy: Kept | None) -> bytes:
        original, record = self._history.original, self._chosen[0].record
        content = record.sibling(copy.run).content(copy.saved) if copy else None
        if content is not None:
            return content
        if not state.size:
            return b""
        wanted = original(state.stamp)
        if (content := self._read_if_same(path, wanted)) is not None:
            return content
        for kept in self._kept.get(wanted, ()):
            holder = record.sibling(kept.run)
            if kept.saved.form == "link":  # a write through another name changes a link
                content = self._read_if_same(holder.path_of(kept.saved), wanted)
            else:
                content = holder.content(kept.saved)
            if content is not None:
                return content
        raise _LeftOut(_GONE)

    def _read_if_same(self, path: str, wanted: Stamp) -> bytes | None:
        """The look comes last, so that it also covers a file that was swapped while it was read."""
        content = looking.read(path, MAX_FILE_BYTES)
        now = content is not None and looking.look(path)
        return content if now and self._history.original(now.stamp) == wanted else None

    @cached_property
    def _kept(self) -> dict[Stamp, list[Kept]]:
        """Every version that this record or a later one keeps."""
        began = self._chosen[0].summary.first
        versions: dict[Stamp, list[Kept]] = {}
        for past, entry in self._history.entries(p for p in self._history.all if p.summary.last >= began):
            if entry.victim and entry.saved:
                stamp = self._history.original(entry.victim.stamp)
                versions.setdefault(stamp, []).append(Kept(past.run, entry.saved))
        return versions


def _is_shown(state: State) -> bool:
    return state.is_file or stat.S_ISLNK(state.mode)


def _is_folder(effect: Effect) -> bool:
    if effect.old and effect.old.file:
        return effect.old.file.before.is_folder
    state = effect.new and effect.new.end and effect.new.end.state
    return bool(state and state.is_folder)


def _holds_secret(version: Version) -> bool:
    """A tool's settings are worth a look, so they are left out only where they have a login."""
    if not secret_files.may_hold_secrets("/" + version.path):
        return False
    return (
        secret_files.mask(os.path.basename(version.path), version.content, (), ()).content != version.content
    )
