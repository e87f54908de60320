"""Guards the files of a git folder through which git, on the host, would start a program.

| File | What a run's change does |
|---|---|
| A hook | Goes to the project's private layer. It works inside at once, and is held from the host. |
| `config` | Harmless settings reach the host. The others work inside at once, and are held. |
| A `.git` file, `commondir` | Reaches the host if it points to a git folder that is guarded too. |
| A rebase's to-do list | Reaches the host, with each `exec` line made to fail outside the sandbox. |

That holds for every repository that runs can write, whether it is named like one or only has git's three
marks. Nothing here depends on which program asks. A run never gets a descriptor for writing to one of these
files on the host. Every method that changes something expects the ChangeLock to be held alone.
"""

import errno
import os
import posixpath
import re
import stat
from contextlib import suppress
from typing import Literal

from deedboxd.host import kernel, repository
from deedboxd.host.contents import Content, files_in, read_content, status_at
from deedboxd.host.held import MAX_HOOK_FILES, Held
from deedboxd.host.project_root import checkout_top
from deedboxd.policy import git
from deedboxd.policy.deeds import ALLOW, Judgement
from deedboxd.policy.file_entries import OWN
from deedboxd.policy.files import GIT_GUARD
from deedboxd.policy.git_tokens import with_tokens
from deedboxd.policy.ordinary import is_gits_own
from deedboxd.policy.patterns import within
from deedboxd.warden.record.lineage import Process
from deedboxd.warden.walls.calls.call_context import CallContext
from deedboxd.warden.walls.files.host_files import HostFiles
from deedboxd.warden.walls.files.mount_table import MountTable

Role = Literal["config", "pointer", "common", "todo", "strategy"]

MAX_CONFIG_BYTES = 1 << 20
# A folder with all three is a repository to git.
MARKS = ("HEAD", "objects", "refs")
ALLOWED_IN_LAYER = Judgement(
    "allow", GIT_GUARD, OWN, note="held: it works inside, and the host has not received it"
)
_EMPTIED = Judgement("deny", GIT_GUARD, OWN, note="it was emptied instead, to mark the project's root")
_ROLES: dict[str, Role] = {
    "config": "config",
    "config.worktree": "config",
    "commondir": "common",
    "rebase-merge/git-rebase-todo": "todo",
    "rebase-merge/strategy": "strategy",
    "sequencer/opts": "strategy",
}
_NAMED = re.compile(rf"(.*)/({'|'.join(map(re.escape, _ROLES))})\Z", re.DOTALL)
# Every path that this module has a say in holds one of these, unless core.hooksPath names its folder.
_NEAR_GIT = re.compile(r"\.git(/|\Z)|/(hooks|HEAD|objects|refs|config|commondir|rebase-merge|sequencer)\b")


class Refused(Exception):
    """The guard will not take this change. The message says why."""

    @property
    def judgement(self) -> Judgement:
        return Judgement("deny", GIT_GUARD, OWN, note=str(self))


class GitFiles:
    def __init__(self, context: CallContext, mounts: MountTable, host: HostFiles, held: Held) -> None:
        self._context, own = context, context.policy.files.project.git_common_dir
        # In a git folder, an agent's rule depends on the process. `GitRoutes` asks about it first.
        self._files = context.policy.files.excusing(lambda _, path: is_gits_own(path, own))
        self._mounts, self._host, self._held = mounts, host, held
        self._own = self._files.project.git_common_dir or ""
        self._layers = mounts.of_kind("layer")
        self._hook_folders = list(context.launch.plan.hook_folders)
        for config in mounts.of_kind("stand_in"):
            self._note_hook_folders(held.settings(config).get("core.hookspath", ()), config)
        # Whether the run has changed something that may now be held.
        self.has_held = False

    def concerns(self, path: str) -> bool:
        """Rules out most paths quickly."""
        if _NEAR_GIT.search(path) or path.startswith(self._own or "\0"):
            return True
        folders = self._hook_folders
        return bool(folders) and any(within(path, each) or within(each, path) for each in folders)

    def steers(self, path: str) -> bool:
        return git.steers_git(self._as_named(path))

    def is_named_like_git_dir(self, path: str) -> bool:
        return git.is_named_like_git_dir(self._as_named(path))

    def is_git_dir(self, folder: str) -> bool:
        return self.is_named_like_git_dir(folder) or all(status_at(f"{folder}/{name}") for name in MARKS)

    def _as_named(self, path: str) -> str:
        """The project's own git folder counts as one whatever it is called."""
        return "/.git" + path.removeprefix(self._own) if self._own and within(path, self._own) else path

    def _is_open(self, path: str, git_dir: str) -> bool:
        """Whether only this guard stands between the run and the path."""
        files = self._files
        by_user = (entry for entry in files.entries if entry.level == "read_only" and not entry.built_in)
        limited = (
            files.hiding(path)
            or files.ruling("write", path)
            or any(entry.pattern.covers(path) and not entry.pattern.covers(git_dir) for entry in by_user)
        )
        return (
            not limited and self._mounts.is_on_host(git_dir) and files.write_entry(git_dir).level == "write"
        )

    # Hooks

    def hook_folder(self, path: str) -> str | None:
        """The folder whose layer takes a change to this path, if one does."""
        for folder in self._layers:
            if path.startswith(folder + "/"):
                return folder if self._is_open(path, self._anchor(folder)) else None
        candidates = [folder for folder in self._hook_folders if path.startswith(folder + "/")]
        candidates += (path[: found.end()] for found in re.finditer("/hooks(?=/)", path))
        for folder in () if path.endswith(".sample") and self.is_nested(path) else candidates:
            if self.takes_layer(folder) and self._is_open(path, self._anchor(folder)):
                return folder
        return None

    def takes_layer(self, folder: str) -> bool:
        """A folder that git tracks has none, since checkouts must update the host's."""
        if folder.endswith("/hooks") and self.is_git_dir(posixpath.dirname(folder)):
            return True
        root = self._files.project.root
        if folder not in self._hook_folders or not within(folder, root):
            return False
        return folder not in repository.tracked(root, self._context.launch.commit, (folder,))

    def leads_to_layer(self, path: str) -> bool:
        """Whether the path is a hook folder that takes a layer, or lies on the way to one."""
        ahead = [folder for folder in self._hook_folders if within(folder, path)]
        ahead += [path] if path.endswith("/hooks") else []
        return any(self.takes_layer(folder) and self._is_open(path, self._anchor(folder)) for folder in ahead)

    def _anchor(self, folder: str) -> str:
        """What must be writable for a hook folder to be."""
        return self._files.project.root if folder in self._hook_folders else posixpath.dirname(folder)

    def is_generated(self, folder: str) -> bool:
        """Whether it is a hook folder that a tool fills, such as Husky's, and not git's own."""
        return folder in self._hook_folders

    def is_nested(self, path: str) -> bool:
        """Whether a hook or setting is that of another repository than the project's, such as a clone."""
        own = (self._own, *self._hook_folders)
        return not any(folder and within(path, folder) for folder in own)

    def open_layer(self, folder: str) -> int:
        """A descriptor of the folder's layer in the run's view, where this mounts it if need be."""
        self._held.add_layer(folder)
        mount = self._held.layer_mount(folder)
        source = os.fsdecode(mount.content)
        if not self._mounts.shows(folder, source):
            self._mounts.attach(mount)
        if folder not in self._layers:
            self._layers.append(folder)
        self.has_held = True
        descriptor = self._context.view.open(folder)
        if not os.path.samestat(os.fstat(descriptor), os.stat(source)):
            os.close(descriptor)
            raise OSError(errno.ESTALE, "the host has just replaced the folder", folder)
        return descriptor

    def require_room(self, folder: str) -> None:
        """Refuses one more file in a layer that is full."""
        try:
            files_in(os.fsdecode(self._held.layer_mount(folder).content), MAX_HOOK_FILES - 1)
        except OSError as error:
            if error.errno != errno.EFBIG:
                raise
            raise Refused(f"a hook folder may hold at most {MAX_HOOK_FILES:,} files") from None

    def is_dispensable(self, path: str) -> bool:
        """Whether it is in the project's own hook folder, and that has only what `git init` put there."""
        hooks = self._own + "/hooks"
        is_hosts = within(path, hooks) and self._mounts.is_on_host(path)
        return is_hosts and self._is_open(path, self._own) and _has_only_samples(hooks)

    def feigns_removal(self, process: Process, path: str) -> bool:
        """For `rm -r .git`. The folder stays with an empty `config`, which marks the project's root."""
        config = self._own + "/config"
        if path not in (config, self._own) or not self._is_open(config, self._own):
            return False
        if path == self._own:
            return os.listdir(self._own) == ["config"] and not self.seen(config)
        if self._mounts.at(config) or not _is_harmless_config(config):
            return False
        self._host.rewrite(process, config, b"")
        self._context.recorder.record(process, "delete", config, _EMPTIED)
        return True

    def remove_point(self, process: Process, path: str) -> None:
        """Removes a nested repository's `config` or `hooks`, on which a private copy is mounted."""
        found = status_at(path)
        if found and stat.S_ISDIR(found.st_mode):
            if os.listdir(self._context.view.outside(path)):
                raise OSError(errno.ENOTEMPTY, "the layer is not empty", path)
            for name in files_in(path, MAX_HOOK_FILES):
                self._host.remove(process, f"{path}/{name}")
        self._host.remove(process, path)
        self._held.release(path)
        self._mounts.forget(path)
        self._layers = [folder for folder in self._layers if folder != path]

    # Files whose content is judged

    def role(self, path: str) -> Role | None:
        """None for any other file, and for one that the profile or a rule protects as well."""
        if path.endswith("/.git"):
            return (
                "pointer"
                if self._mounts.is_on_host(path) and self._files.judge("write", path) is ALLOW
                else None
            )
        named = _NAMED.match(path)
        if not named or not self._is_open(path, named[1]):
            return None
        role = _ROLES[named[2]]
        if role == "common":  # it stands in for every mark but HEAD
            counts = self.is_named_like_git_dir(named[1]) or status_at(named[1] + "/HEAD")
            return role if counts and self._files.judge("write", path) is ALLOW else None
        return role if self.is_git_dir(named[1]) else None

    def seen(self, path: str) -> bytes:
        """The file as the run sees it."""
        data = self._context.view.read(path, MAX_CONFIG_BYTES + 1) if self._context.view.mode(path) else b""
        return git.todo_for_run(data) if self.role(path) == "todo" else data

    def check_place(self, path: str) -> None:
        """Only a linked worktree has a commondir, and even an empty one stops git."""
        if self.role(path) == "common" and not self._is_linked(posixpath.dirname(path)):
            raise Refused("it would point git at other hooks and settings")

    def _is_linked(self, folder: str) -> bool:
        """Whether the folder lies where a git folder keeps one of its linked worktrees."""
        above = posixpath.dirname(folder)
        return above.endswith("/worktrees") and self.is_named_like_git_dir(posixpath.dirname(above))

    def deliver(self, process: Process, path: str, content: Content) -> None:
        """Gives the host what it may have of a file that the run has written."""
        role, data = self.role(path), content.data
        found = status_at(path)
        self.check_place(path)
        if not role or not stat.S_ISREG(content.mode) or (found and not stat.S_ISREG(found.st_mode)):
            raise Refused("it must be a regular file")
        if role == "config":
            self._deliver_config(process, path, content)
            return
        if role == "todo":
            data = git.todo_for_host(data)
        elif role == "strategy" and b"/" in data:
            raise Refused("a merge strategy with a slash in its name would start a program of the project's")
        elif role == "common" and data.rstrip(b"\n") != b"../..":
            raise Refused("it would point git at other hooks and settings")
        elif role == "pointer" and data.startswith(b"gitdir:"):  # git takes any other for no pointer at all
            self._check_pointer(path, os.fsdecode(data).removeprefix("gitdir: ").rstrip("\r\n"))
        self._host.replace(process, path, Content(content.mode, data))

    def _check_pointer(self, path: str, text: str) -> None:
        """The way to the git folder must lead through no folder that a run could later swap for a symlink."""
        files, named = self._files, posixpath.join(posixpath.dirname(path), text)
        target = posixpath.normpath(named)
        # From a linked worktree, git reaches a submodule's folder by way of the main checkout.
        is_above = not within(self._own, files.project.root) and within(target, self._own or "\0")
        is_direct = git.is_direct_way(self._as_named(target if is_above else text), files.project.root)
        is_hosts = files.write_entry(target).level in ("write", "read_only") and not files.hiding(target)
        if not (is_direct and is_hosts and os.path.realpath(named) == target):
            raise Refused(
                "it would point git at a folder that is not guarded, or that a run could swap. For a "
                "worktree of a nested repository, start the run in that repository"
            )

    def _deliver_config(self, process: Process, path: str, content: Content) -> None:
        git_dir, stored = self._as_named(posixpath.dirname(path)), read_content(path)
        host, seen = stored.data if stored else b"", self.seen(path)

        def real(text: bytes) -> bytes:
            return with_tokens(text, host, seen)

        before, after = _settings_in(host), _settings_in(real(content.data))
        was_seen = (repository.parse_config(real(seen)) or ()) if seen != host else before
        harmless, risky = git.changed_keys(was_seen, after, git_dir)
        held_before = self._held.settings(path)
        risky = {**risky, **{key: values for key, values in harmless.items() if key in held_before}}
        new = real(content.data)
        if git.risky_change(before, after, git_dir):
            new = self._held.edited(
                host, {key: values for key, values in harmless.items() if key not in risky}
            )
            if git.risky_change(before, _settings_in(new), git_dir):
                raise Refused("the harmless settings cannot be told from the others")
        if not stored:
            self._host.replace(process, path, Content(content.mode, new))
        elif new != host:
            self._host.rewrite(process, path, new)
        if risky or held_before:
            self._held.hold_settings(path, git.values_of(_settings_in(new)), risky)
        if risky:
            self.has_held = True
            self._context.recorder.record(process, "write", path, ALLOWED_IN_LAYER)
            self._note_hook_folders(risky.get("core.hookspath", ()), path)
        if new != content.data or self._mounts.at(path):
            self._mounts.show(path, content.data)

    def _note_hook_folders(self, values: tuple[str, ...], config: str) -> None:
        top = checkout_top(self._files.project.root, self._files.home)
        if top and not self.is_nested(config):
            self._hook_folders += filter(self._may_hold_hooks, git.hook_folders_in(top, values))

    def _may_hold_hooks(self, folder: str) -> bool:
        """Whether a folder that only a run has named takes a layer, which makes and copies the host's.

        Tools generate theirs as `_`. Any other may be committed, and then the host must have its files.
        """
        files = self._files
        is_writable = files.judge("write", folder) is ALLOW or files.write_entry(folder).rule == GIT_GUARD
        return folder.endswith("/_") and is_writable and not self._mounts.has_any_below(folder)

    def check_new_repository(self, mark: str) -> None:
        """A folder that is about to get git's last mark must hold nothing that the guard would have held."""
        folder = posixpath.dirname(mark)
        if not self._mounts.is_on_host(mark) or self.is_git_dir(folder):
            return
        if mark.endswith("/HEAD") and status_at(folder + "/commondir"):
            raise Refused("it would make a repository of a folder that has a commondir")
        if not all(status_at(f"{folder}/{name}") for name in MARKS if f"{folder}/{name}" != mark):
            return
        if status_at(folder + "/hooks") and not _has_only_samples(folder + "/hooks"):
            raise Refused("it would make a repository of a folder that has hooks")
        for name in (*git.CONFIG_NAMES, "commondir", "rebase-merge"):
            if status_at(f"{folder}/{name}") and not _is_harmless_config(f"{folder}/{name}"):
                raise Refused(
                    f"it would make a repository of a folder whose {name} is not known to be harmless"
                )


def _settings_in(text: bytes) -> tuple[git.KeyValue, ...]:
    if len(text) > MAX_CONFIG_BYTES:
        raise Refused(f"the configuration is larger than the limit of {MAX_CONFIG_BYTES >> 20} MiB")
    settings = repository.parse_config(text)
    if settings is None:
        raise Refused("git cannot read the configuration")
    return settings


def _has_only_samples(hooks: str) -> bool:
    found = status_at(hooks)
    if not found or not stat.S_ISDIR(found.st_mode):
        return False
    return all(name.endswith(".sample") for name in files_in(hooks, MAX_HOOK_FILES))


def _is_harmless_config(path: str) -> bool:
    """It must also have no other name and no writer, through which it could still be changed."""
    with suppress(OSError, Refused), open(kernel.open_real(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode) and status.st_nlink == 1 and not kernel.has_writer(file.fileno()):
            settings = _settings_in(file.read(MAX_CONFIG_BYTES + 1))
            return posixpath.basename(path) in git.CONFIG_NAMES and not git.risky_change((), settings, "")
    return False
