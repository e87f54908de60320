"""Keeps a project's held changes: those to guarded files that the host has not received.

| What is held | Inside | Kept as |
|---|---|---|
| Hooks | Work at once | A private copy of the hook folder, called its layer, which runs have mounted |
| Git's settings that can start a program | Work at once | Each key's values, put over the host's file |
| Git's change to a work-tree file | Unseen, as on the host | The content, and a mark in git's index |

The user's own change always wins: once the host's file or setting changes, what was held for it is dropped.
The store lies in Deedbox's state folder. The methods for the daemon take the ChangeLock themselves. Those
for a warden expect it to be held alone.
"""

import os
import posixpath
import re
import shutil
import stat
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from deedboxd.errors import Refusal
from deedboxd.host import disk, kernel, repository
from deedboxd.host.contents import ChangeLock, Content, files_in, read_content, status_at, write_content
from deedboxd.host.project_root import git_folders
from deedboxd.host.state_file import name_for, read_state, write_state
from deedboxd.policy import git, git_index
from deedboxd.policy.mount_plan import Mount, Plan, enclosing

_VERSION = 1
MAX_HOOK_FILES = 1000
MAX_HELD_FILES = 2000
MAX_HELD_SETTINGS = 100


class HeldChange(NamedTuple):
    path: str
    # None where there is no file. A symlink's content is its text.
    old: bytes | None
    new: bytes | None
    # The st_mode that the file would get.
    mode: int


class _File(Struct):
    # Digests of the host's file when the change was held, and of the held content. Empty for no file.
    host: str
    held: str
    mode: int
    # The top of the checkout whose git wrote it.
    checkout: str


class _Setting(Struct):
    host: list[str]
    held: list[str]


class _Index(Struct):
    files: dict[str, _File] = {}
    # By configuration file, and then by key.
    settings: dict[str, dict[str, _Setting]] = {}
    # By hook folder, the stamp that each of the host's files had when it was last copied to the layer.
    layers: dict[str, dict[str, list[int]]] = {}


class Held:
    def __init__(self, state: str, root: str) -> None:
        """`state` is Deedbox's state folder, and `root` the project's."""
        self._state = state
        self._folder = f"{os.path.realpath(state)}/held/{name_for(root)}"
        self._path = self._folder + "/index.json"

    # For the daemon.

    def added_to(self, plan: Plan) -> Plan:
        """The plan with the layers and the held settings, wherever the run could write to the host's."""
        if not os.path.exists(self._path):
            return plan
        with ChangeLock(self._state, exclusive=True):
            index = self._follow_host()
        planned = {mount.path: mount for mount in plan.mounts}
        added = [self.layer_mount(folder) for folder in index.layers if folder not in planned]
        for config in index.settings:
            shown = planned.get(config, Mount("stand_in", config, False, _bytes_at(config)))
            if shown.kind == "stand_in":
                added.append(replace(shown, content=self.with_settings(config, shown.content)))
        usable = {mount.path: mount for mount in added if enclosing(planned, mount.path).kind == "write"}
        return replace(plan, mounts=tuple((planned | usable).values()))

    def changes(self) -> list[HeldChange]:
        if not os.path.exists(self._path):
            return []
        with ChangeLock(self._state, exclusive=True):
            return sorted(self._changes(self._follow_host()), key=lambda change: change.path)

    def layered_folders(self) -> list[str]:
        return list(self._read().layers)

    def apply(self, change: HeldChange) -> None:
        """Gives the host just this change, if it is still what is held."""
        with ChangeLock(self._state, exclusive=True):
            self._require(change)
            write_content(change.path, None if change.new is None else Content(change.mode, change.new))
            self.release(change.path)
            self._follow_host()

    def drop(self, change: HeldChange) -> None:
        with ChangeLock(self._state, exclusive=True):
            self._require(change)
            for folder in self._read().layers:
                if change.path.startswith(folder + "/"):
                    copy = self._layer(folder) + change.path.removeprefix(folder)
                    write_content(copy, read_content(change.path))
            self.release(change.path)

    # For a warden.

    def layer_mount(self, folder: str) -> Mount:
        return Mount("layer", folder, content=os.fsencode(self._layer(folder)))

    def add_layer(self, folder: str) -> None:
        index = self._read()
        if folder not in index.layers:
            shutil.rmtree(self._layer(folder), ignore_errors=True)
            os.makedirs(self._layer(folder))
            index.layers[folder] = self._copy_to_layer(folder, {})
            self._write(index)

    def hold_settings(self, config: str, host: git.Values, wanted: git.Values) -> None:
        """Holds each wanted key whose values are not the host's, and lets go of the others."""
        index = self._read()
        settings = index.settings.pop(config, {})
        settings |= {key: _Setting(list(host.get(key, ())), list(values)) for key, values in wanted.items()}
        differing = {key: setting for key, setting in settings.items() if setting.held != setting.host}
        if differing:
            index.settings[config] = differing
        self._write(index)

    def settings(self, config: str) -> git.Values:
        return {key: tuple(setting.held) for key, setting in self._read().settings.get(config, {}).items()}

    def with_settings(self, config: str, text: bytes) -> bytes:
        """A configuration's text as runs see it."""
        return self.edited(text, self.settings(config))

    def edited(self, text: bytes, settings: git.Values) -> bytes:
        return _edited_config(self._state, text, tuple(settings.items())) if settings else text

    def hold_file(self, path: str, content: Content | None, checkout: str) -> None:
        """No content means that git removed the file."""
        index, host = self._read(), read_content(path)
        if len(index.files) >= MAX_HELD_FILES:
            raise Refusal(f"{MAX_HELD_FILES:,} files are held, which is the limit. See: deedbox allow --list")
        if content:
            write_content(
                f"{self._folder}/files/{content.digest}", Content(stat.S_IFREG | 0o600, content.data)
            )
        index.files[path] = _File(_digest(host), _digest(content), content.mode if content else 0, checkout)
        self._write(index)

    def has_files(self) -> bool:
        return bool(self._read().files)

    def stale_files(self) -> set[str]:
        """The work-tree files with other content held, that nobody has written since."""
        stale = set()
        for path, file in self._read().files.items():
            found, held = status_at(path), status_at(f"{self._folder}/files/{file.held}")
            if file.held and found and held and found.st_mtime_ns <= held.st_mtime_ns:
                stale.add(path)
        return stale

    def marked(self, git_dir: str, index: bytes) -> bytes:
        """An index of this git folder, with a mark on each entry that stands for a held file."""
        held = {name: self._content(file) or b"" for name, file in self._in(git_dir).items() if file.held}
        return git_index.marked(index, held, _algorithm(git_dir)) if held else index

    def unstashed(self, git_dir: str, index: bytes) -> bytes:
        """An index of a stash's untracked files, without those that never left. They are held no longer."""
        removed = {name: _path_of(name, file) for name, file in self._in(git_dir).items() if not file.held}
        algorithm = _algorithm(git_dir)
        rest = git_index.without(index, {name: _bytes_at(path) for name, path in removed.items()}, algorithm)
        for name in git_index.names(index, algorithm) - git_index.names(rest, algorithm):
            self.release(removed[name])
        return rest

    def require_kept(self, git_dir: str) -> None:
        """Refuses if the index that git has prepared lacks a held file, which git found to be absent."""
        held = {name: _path_of(name, file) for name, file in self._in(git_dir).items() if file.held}
        indexes = (_bytes_at(f"{git_dir}/{name}") for name in ("index", "index.lock"))
        old, new = (git_index.names(index, _algorithm(git_dir)) if index else set() for index in indexes)
        for name in held.keys() & old - new:
            raise Refusal(f"the commit would remove {held[name]}, which is held. Leave out the paths")

    def _in(self, git_dir: str) -> dict[bytes, _File]:
        """The held files of one checkout, by their names in its index."""
        return {
            _name_in(file.checkout, path): file
            for path, file in self._read().files.items()
            if git_folders(file.checkout)[0] == git_dir
        }

    def release(self, path: str) -> None:
        """Forgets what is held for a file or a hook folder."""
        index = self._read()
        if path in index.files or path in index.settings or path in index.layers:
            if path in index.files:
                _unmark(path, index.files.pop(path).checkout)
            index.settings.pop(path, None)
            index.layers.pop(path, None)
            self._write(index)

    # The store itself.

    def _read(self) -> _Index:
        return (
            read_state(self._path, _Index, _VERSION, "delete its folder, which drops what is held")
            or _Index()
        )

    def _write(self, index: _Index) -> None:
        if not (index.files or index.settings or index.layers):
            shutil.rmtree(self._folder, ignore_errors=True)
            return
        write_state(self._path, index, _VERSION)
        for digest in set(disk.names_in(self._folder + "/files")) - {f.held for f in index.files.values()}:
            os.unlink(f"{self._folder}/files/{digest}")

    def _layer(self, folder: str) -> str:
        return f"{self._folder}/layers/{name_for(folder)}"

    def _content(self, file: _File) -> bytes | None:
        return _bytes_at(f"{self._folder}/files/{file.held}") if file.held else None

    def _require(self, change: HeldChange) -> None:
        index = self._follow_host()
        if change not in self._changes(index):
            raise Refusal(f"what is held for {change.path} has changed meanwhile. Look at it again")
        if change.path in index.files and not _unmark(change.path, index.files[change.path].checkout):
            raise Refusal(
                f"a git is at work in {index.files[change.path].checkout}. Try again when it has ended"
            )

    def _changes(self, index: _Index) -> Iterator[HeldChange]:
        for path, file in index.files.items():
            host = read_content(path)
            yield HeldChange(path, host.data if host else None, self._content(file), file.mode)
        for config in index.settings:
            if host := read_content(config):
                yield HeldChange(config, host.data, self.with_settings(config, host.data), host.mode)
        for folder, copied in index.layers.items():
            layer = self._layer(folder)
            for name in {*copied, *files_in(layer, MAX_HOOK_FILES)}:
                old, new = read_content(f"{folder}/{name}"), read_content(f"{layer}/{name}")
                if old != new and not name.endswith(".sample"):
                    old_data, new_data = old.data if old else None, new.data if new else None
                    yield HeldChange(f"{folder}/{name}", old_data, new_data, new.mode if new else 0)

    def _follow_host(self) -> _Index:
        """Drops what the host has changed since it was held, and brings the layers up to date."""
        before, index = self._read(), _Index()
        for path, file in before.files.items():
            stands = os.path.lexists(file.checkout + "/.git") and _digest(read_content(path)) == file.host
            if stands or not _unmark(path, file.checkout):
                index.files[path] = file
        for config, settings in before.settings.items():
            host = git.values_of(repository.parse_config(_bytes_at(config)) or ())
            kept = {key: each for key, each in settings.items() if each.host == list(host.get(key, ()))}
            if kept and status_at(config):
                index.settings[config] = kept
        for folder, copied in before.layers.items():
            found = status_at(folder)
            if found and stat.S_ISDIR(found.st_mode):
                index.layers[folder] = self._copy_to_layer(folder, copied)
        if index != before:
            self._write(index)
        return index

    def _copy_to_layer(self, folder: str, copied: Mapping[str, list[int]]) -> dict[str, list[int]]:
        """Copies each of the host's hooks that has changed since it was last copied. Returns their stamps."""
        stamps = {
            name: [status.st_ino, status.st_ctime_ns, status.st_size]
            for name, status in files_in(folder, MAX_HOOK_FILES).items()
        }
        for name in {*stamps, *copied}:
            if stamps.get(name) != copied.get(name):
                try:
                    write_content(f"{self._layer(folder)}/{name}", read_content(f"{folder}/{name}"))
                except OSError as error:
                    raise Refusal(
                        f"cannot show {folder}/{name} to runs: {error.strerror}. "
                        f"Delete {self._folder}, which drops what is held for this project"
                    ) from None
        return stamps


def _digest(content: Content | None) -> str:
    return content.digest if content else ""


def _bytes_at(path: str) -> bytes:
    content = read_content(path)
    return content.data if content else b""


def _name_in(checkout: str, path: str) -> bytes:
    return os.fsencode(posixpath.relpath(path, checkout))


def _path_of(name: bytes, file: _File) -> str:
    return f"{file.checkout}/{os.fsdecode(name)}"


def _algorithm(git_dir: str) -> str:
    config = disk.peek(git_dir.partition("/worktrees/")[0] + "/config")
    return "sha256" if re.search(r"(?im)^\s*objectformat\s*=\s*sha256", config) else "sha1"


def _unmark(path: str, checkout: str) -> bool:
    """Lets git look at the file again. False if that must wait, since a git is at work on the index."""
    git_dir = git_folders(checkout)[0] if os.path.lexists(checkout + "/.git") else None
    if not git_dir or not status_at(git_dir + "/index"):
        return True
    try:
        os.close(kernel.open_real(git_dir + "/index.lock", os.O_CREAT | os.O_EXCL, mode=0o644))
    except FileExistsError:
        return False
    try:
        with suppress(ValueError):  # git cannot read that index either
            if index := read_content(git_dir + "/index"):
                edited = git_index.unmarked(index.data, _name_in(checkout, path), _algorithm(git_dir))
                write_content(git_dir + "/index", Content(index.mode, edited))
    finally:
        write_content(git_dir + "/index.lock", None)
    return True


@lru_cache(maxsize=32)
def _edited_config(scratch: str, text: bytes, settings: tuple[tuple[str, tuple[str, ...]], ...]) -> bytes:
    """A configuration in which git itself has given each of these keys just these values."""
    if len(settings) > MAX_HELD_SETTINGS:
        raise Refusal(f"more than the limit of {MAX_HELD_SETTINGS} of git's settings would be held")
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        copy = Path(folder, "config")
        copy.write_bytes(text)
        for key, values in settings:
            # This fails where the key is absent.
            repository.git_output("/", "config", "--file", str(copy), "--unset-all", "--", key)
            for value in values:
                repository.run_git("/", "config", "--file", str(copy), "--add", "--", key, value)
        return copy.read_bytes()
