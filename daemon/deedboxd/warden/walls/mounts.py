"""Carries out a mount plan, in a mount namespace that belongs to the calling thread.

Bubblewrap is then given the finished tree as its root. Its own mounts go by name, which lets an
earlier run's background job swap in a symlink, and it creates what is missing in the user's tree.
These go by descriptor, follow no symlink, and create nothing on the host.
"""

import hashlib
import os
import stat
import struct
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import quote

from deedboxd.errors import Refusal
from deedboxd.host import kernel
from deedboxd.host.kernel import MOUNT_ATTR_NODEV, MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY
from deedboxd.policy.git_tokens import without_tokens
from deedboxd.policy.mount_plan import Mount, enclosing
from deedboxd.policy.patterns import within
from deedboxd.warden.layers.renames import make_renamable

_WRITABLE = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV
_READ_ONLY = _WRITABLE | MOUNT_ATTR_RDONLY
# Mounts whose content is not the user's, so that mount points may be made in them.
_OURS = ("hide", "private", "cache", "device")


def build_root(mounts: Sequence[Mount], scratch: str, caches: str, ready: Mapping[Mount, int]) -> None:
    """Puts the run's root at `scratch`, and the session's /proc in place. `ready` are made already."""
    kernel.mount("tmpfs", scratch + "/stage", kernel.MS_NOSUID | kernel.MS_NODEV, "mode=755")
    by_path = {"/dev": Mount("device", "/dev"), "/proc": Mount("device", "/proc")}
    by_path |= {mount.path: mount for mount in mounts if mount.path not in by_path}
    ordered = sorted(by_path.values(), key=lambda mount: mount.path.split("/"))
    parents = {enclosing(by_path, mount.path).path for mount in ordered}
    sources: dict[Mount, tuple[str, int]] = {}
    trees = dict(ready)

    with ExitStack() as stack:

        def keep(descriptor: int) -> int:
            stack.callback(os.close, descriptor)
            return descriptor

        def copy_sources(own: bool) -> None:
            for mount, (source, attributes) in sources.items():
                if within(source, scratch) == own:
                    with _explained(mount):
                        trees[mount] = keep(_clone(source, attributes))

        for index, mount in enumerate(ordered):
            if mount.kind != "link" and mount not in ready:
                spare = f"{scratch}/stage/{index}"
                sources[mount] = _source(
                    mount, mount.path in parents or mount.growing, scratch, spare, caches
                )
        copy_sources(own=True)
        proc = keep(_clone(scratch + "/proc", 0))
        # Otherwise the copies of the host would hold the session's mounts, and each one slows bubblewrap.
        kernel.detach(scratch)
        copy_sources(own=False)
        root = keep(_clone("/", _READ_ONLY))
        kernel.move_mount(root, keep(os.open(scratch, os.O_PATH)))
        for mount in ordered:
            with _explained(mount):
                if enclosing(by_path, mount.path).kind in _OURS:
                    make_point(root, mount)
                if mount in trees:
                    kernel.move_mount(trees[mount], keep(kernel.open_real(mount.path, root=root)))
        for mount, tree in trees.items():
            if mount.path == "/dev" or (mount.kind == "hide" and mount.path in parents and not mount.growing):
                sealed = struct.pack("4Q", MOUNT_ATTR_RDONLY, 0, 0, 0)
                kernel.syscall("mount_setattr", tree, b"", kernel.AT_EMPTY_PATH, sealed, len(sealed))
        kernel.move_mount(proc, keep(os.open("/proc", os.O_PATH)))


def attach_late(mount: Mount, caches: str, namespace: int, root: int) -> None:
    """Adds a mount to a run that has begun."""

    def attach() -> None:
        with ExitStack() as stack:
            stack.callback(os.close, tree := _clone(*_source(mount, False, "", "", caches)))
            kernel.unshare(kernel.CLONE_FS)
            kernel.setns(namespace)
            stack.callback(os.close, target := kernel.open_real(mount.path, root=root))
            kernel.move_mount(tree, target)

    kernel.on_own_thread(attach)


def _source(mount: Mount, has_children: bool, scratch: str, spare: str, caches: str) -> tuple[str, int]:
    """What to mount, and how. `spare` is a path that is free for anything that must be made."""
    match mount.kind:
        case "device":
            own = {"/dev": scratch + "/dev", "/proc": scratch + "/safe-proc"}.get(mount.path)
            return own or mount.path, MOUNT_ATTR_NOSUID | (0 if own else MOUNT_ATTR_RDONLY)
        case "private" if mount.content:
            # A dry run's view of the caches is empty where it can have no overlay.
            make_point(None, Mount("private", folder := os.fsdecode(mount.content)))
            return folder, _WRITABLE
        case "private":
            return scratch + (mount.path if os.path.isdir(scratch + mount.path) else "/var/tmp"), _WRITABLE
        case "cache":
            return make_layer(caches, mount.layer), _WRITABLE
        case "hide" if has_children:
            os.mkdir(spare)
            return spare, _WRITABLE  # until its mount points are made
        case "hide" if mount.listable:
            os.mkdir(spare)
            return spare, _READ_ONLY
        case "hide":
            return f"{scratch}/masks/{'folder' if mount.is_dir else 'file'}", _READ_ONLY
        case "stand_in":
            return write_stand_in(caches, mount.path, mount.content), _WRITABLE  # as far as the warden lets
        case "layer":
            return os.fsdecode(mount.content), _WRITABLE
        case "text" | "masked":
            mode = 0o755 if mount.content.startswith(b"#!") else 0o644
            with open(os.open(spare, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
                file.write(mount.content)
            if mount.kind == "masked":
                with suppress(FileNotFoundError):
                    copy_mode_and_times(os.lstat(mount.path), spare)
            return spare, _READ_ONLY
    return mount.path, _WRITABLE if mount.kind == "write" else _READ_ONLY


def copy_mode_and_times(real: os.stat_result, shown: str | int) -> None:
    """So that a copy of a private file is private too, and make finds nothing new in it."""
    os.chmod(shown, real.st_mode & 0o777)
    os.utime(shown, ns=(real.st_atime_ns, real.st_mtime_ns))


def write_stand_in(caches: str, path: str, content: bytes) -> str:
    """Writes in place, so that runs which have the file mounted see the change."""
    os.makedirs(caches, exist_ok=True)
    # A copy with tokens is another file, or a run that is shown none would get them from a later one.
    tokens = sorted(set(content.split(b"\n")) - set(without_tokens(content).split(b"\n")))
    mark = hashlib.sha256(b"\n".join(tokens)).hexdigest()[:32]
    copy = f"{caches}/stand-in-{mark}-{quote(os.fsencode(path), safe='')[-200:]}"
    with open(os.open(copy, os.O_WRONLY | os.O_CREAT, 0o644), "wb") as file:
        file.write(content)
        file.truncate()
    return copy


def _clone(path: str, attributes: int) -> int:
    source = kernel.open_real(path)
    try:
        return kernel.clone_tree(source, attributes)
    finally:
        os.close(source)


def make_point(root: int | None, mount: Mount) -> None:
    """Makes the mount's path and its parents where they are missing, without following a symlink."""
    folder, name = os.path.split(mount.path)
    try:
        parent = kernel.open_real(folder, root=root)
    except FileNotFoundError:
        make_point(root, Mount("write", folder))
        parent = kernel.open_real(folder, root=root)
    try:
        with suppress(FileExistsError):
            if mount.kind == "link":
                _make_link(parent, name, mount.content)
            elif mount.is_dir:
                os.mkdir(name, 0o755, dir_fd=parent)
            else:
                os.mknod(name, 0o644, dir_fd=parent)
    finally:
        os.close(parent)


def _make_link(parent: int, name: str, target: bytes) -> None:
    """A cache's layer outlasts the run, and may hold what stood there before the host made this link."""
    with suppress(FileExistsError):
        os.symlink(target, name, dir_fd=parent)
        return
    with suppress(FileNotFoundError):  # another run may be doing the same
        if not stat.S_ISLNK(os.lstat(name, dir_fd=parent).st_mode):
            make_renamable(parent, "/" + name)  # a dry run has the layer under an overlay
            os.rename(name, f"{name}.{time.time_ns()}", src_dir_fd=parent, dst_dir_fd=parent)
        elif os.readlink(os.fsencode(name), dir_fd=parent) != target:
            os.unlink(name, dir_fd=parent)
    os.symlink(target, name, dir_fd=parent)


def make_layer(caches: str, layer: str) -> str:
    """The path of a cache's layer, made if need be. A link on the way, below `caches`, is removed."""
    path = f"{caches}/{layer}"
    with suppress(OSError):
        os.close(kernel.open_real(path))
        return path
    folder = caches
    for name in layer.split("/"):
        with suppress(FileNotFoundError), ExitStack() as stack:
            stack.callback(os.close, parent := kernel.open_real(folder))
            if stat.S_ISLNK(os.lstat(name, dir_fd=parent).st_mode):
                os.unlink(name, dir_fd=parent)
        folder += "/" + name
    make_point(None, Mount("cache", path))
    return path


@contextmanager
def _explained(mount: Mount) -> Iterator[None]:
    """Skips a mount whose file has just gone, and turns any other failure into a refusal."""
    try:
        yield
    except OSError as error:
        if not isinstance(error, FileNotFoundError) or mount.kind not in (
            "hide",
            "read_only",
            "write",
            "masked",
        ):
            raise Refusal(f"cannot mount {mount.path} in the sandbox: {error.strerror}") from None
