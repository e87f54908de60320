"""The folder behind a job's own home, RUNNER_TEMP and layers, and how to find a step's files from outside."""

import os
import posixpath
import shutil
import stat
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from deedboxd.config.job_places import is_copied
from deedboxd.host import disk, own_paths
from deedboxd.policy.files import FilePolicy
from deedboxd.policy.git_tokens import without_tokens
from deedboxd.policy.mount_plan import Mount, enclosing
from deedboxd.policy.patterns import within

_MAX_LINKS = 40


def make_job_folder(jobs_folder: str) -> str:
    os.makedirs(jobs_folder, exist_ok=True)
    folder = os.path.realpath(tempfile.mkdtemp(dir=jobs_folder))
    for name in ("home", "temp", "around"):
        os.mkdir(f"{folder}/{name}")
    return folder


def remove_tree(folder: str) -> None:
    """Also where a tool has left folders read-only, as Go does."""
    with suppress(RecursionError):
        for _, names, _, descriptor in os.fwalk(folder) if os.path.isdir(folder) else ():
            for name in names:
                with suppress(OSError, ValueError):  # the latter for a link
                    os.chmod(name, 0o700, dir_fd=descriptor, follow_symlinks=False)
        shutil.rmtree(folder, ignore_errors=True)


def with_settings_copied(
    planned: tuple[Mount, ...], policy: FilePolicy, job_folder: str
) -> tuple[Mount, ...]:
    """Starts the job's home with the tools' settings, as a step may see them, so that steps can edit them."""
    mounts = {mount.path: mount for mount in planned}
    home = mounts.get(policy.home)
    if not home or home.kind != "private" or not home.content:
        return planned
    # Once a step has run, a path in that home could lead anywhere.
    is_first_step = not os.path.exists(job_folder + "/begun")
    Path(job_folder, "begun").touch()
    shown = {entry.pattern.base for entry in policy.entries if is_copied(entry, policy.home)}
    cleaned = {path for path, mount in mounts.items() if mount.kind in ("text", "stand_in")}
    for path in shown | cleaned:
        if enclosing(mounts, path) is not home or policy.judge("read", path).action != "allow":
            continue
        if path not in cleaned and path in mounts:
            continue
        content = mounts.pop(path).content if path in cleaned else os.fsencode(disk.peek(path))
        if is_first_step:
            copy = Path(os.fsdecode(home.content) + path.removeprefix(policy.home))
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
    return tuple(mounts.values())


def without_checkout_token(
    planned: tuple[Mount, ...], caches: str, checkout_files: Sequence[str]
) -> tuple[Mount, ...]:
    """Covers the token of a checkout that ran in the sandbox, in git's held settings and in its files."""
    view = StepView(planned, caches, "")
    mounts = [
        replace(mount, content=without_tokens(mount.content)) if mount.kind == "stand_in" else mount
        for mount in planned
    ]
    mounts += (Mount("text", path, False) for path in checkout_files if os.path.isfile(view.on_host(path)))
    return tuple(mounts)


class StepView:
    """Finds on the host what a step has at a path. Symlinks are followed as they would be inside."""

    def __init__(self, mounts: Sequence[Mount], caches: str, scratch: str) -> None:
        self.mounts = {mount.path: mount for mount in mounts}
        self._caches, self._scratch = caches, scratch

    def resolve(self, path: str) -> str:
        """The path inside, free of symlinks."""
        done, waiting, links = "/", path.split("/")[::-1], 0
        while waiting and links <= _MAX_LINKS:
            step = posixpath.normpath(posixpath.join(done, waiting.pop()))
            try:
                target = os.readlink(self._first(step))
            except (OSError, ValueError):
                done = step
            else:
                done, links = "/" if target.startswith("/") else done, links + 1
                waiting += target.split("/")[::-1]
        return done

    def on_host(self, path: str) -> str:
        """Empty if the step has nothing there."""
        return self._first(self.resolve(path))

    def written_folder(self, path: str) -> str:
        """Where the files are that steps put in a resolved folder. Empty if they cannot write it."""
        mount = self._mount_at(path)
        return next(self._places(path)) if mount.kind in ("private", "cache", "write") else ""

    def names_in(self, path: str) -> set[str]:
        return {name for folder in self._places(self.resolve(path)) for name in own_paths.names_in(folder)}

    def is_program(self, path: str) -> bool:
        with suppress(OSError):
            mode = os.lstat(self.on_host(path)).st_mode
            return stat.S_ISREG(mode) and bool(mode & 0o111)
        return False

    def _mount_at(self, path: str) -> Mount:
        return self.mounts.get(path) or enclosing(self.mounts, path)

    def _first(self, path: str) -> str:
        return next(filter(os.path.lexists, self._places(path)), "")

    def _places(self, path: str) -> Iterator[str]:
        """The folders or files behind a resolved path, the uppermost first."""
        mount = self._mount_at(path)
        rest = path.removeprefix(mount.path)
        if mount.kind == "private":
            yield (os.fsdecode(mount.content) or self._scratch + mount.path) + rest
        elif mount.kind == "cache":
            yield f"{self._caches}/{mount.layer}{rest}"
            yield from [path] if mount.warm else []
        elif mount.kind in ("write", "read_only") and not within(path, "/proc"):
            yield path
