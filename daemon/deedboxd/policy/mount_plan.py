"""The mount plan: which mounts turn the file policy into walls. It does no I/O."""

import os
import posixpath
from collections.abc import Mapping
from functools import lru_cache
from typing import Literal
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import replace

from deedboxd.policy.files import FilePolicy
from deedboxd.policy.output_names import kind_of
from deedboxd.policy.patterns import PathPattern, top_level, within

Kind = Literal[
    "read_only", "write", "cache", "private", "hide", "device", "text", "stand_in", "masked", "layer", "link"
]


class Mount(Struct, frozen=True):
    kind: Kind
    path: str
    is_dir: bool = True
    # A text's bytes, a link's target, or the host's folder that holds a layer of git's hooks or a /tmp.
    # A stand-in is a text that the warden can still change.
    content: bytes = b""
    # For a hidden folder: it shows as empty, where others refuse to be listed.
    listable: bool = False
    # For a cache: the folder that takes its writes, among the project's caches.
    layer: str = ""
    # Whether the host's folder shows through that layer.
    warm: bool = False
    # For a hidden folder: whether the warden may still have to make a mount point in it.
    growing: bool = False


class MaskedFile(Struct, frozen=True):
    """A file that was found to hold secrets before the run."""

    path: str
    names: tuple[str, ...]
    mounted: bool
    # How git is kept from it: by ignoring it, or by keeping what the index has.
    git: Literal["", "ignore", "keep"] = ""
    # The top of the checkout that it lies in, if any.
    checkout: str = ""


class Plan(Struct, frozen=True):
    # On top of a read-only root, parents first.
    mounts: tuple[Mount, ...]
    # Writable paths that do not exist yet. Each is made, and mounted, when a run first makes it.
    late: tuple[Mount, ...] = ()
    # The folders that git's core.hooksPath names.
    hook_folders: tuple[str, ...] = ()
    watch_reads: bool = True
    masked: tuple[MaskedFile, ...] = ()
    # Git's configuration files that the run sees without the logins in them.
    without_logins: tuple[str, ...] = ()

    @property
    def writable(self) -> tuple[str, ...]:
        """The host's paths that the run can write in."""
        return tuple(mount.path for mount in (*self.mounts, *self.late) if mount.kind == "write")


def view_of(policy: FilePolicy, path: str, tracked: bool = False) -> Kind:
    """How the path appears inside. Masking a file that git tracks would break git."""
    ruled = not policy.has_exemption_below(path)
    unread, unwritten = (policy.ruling(access, path) if ruled else None for access in ("read", "write"))
    root = policy.project.root
    if policy.stand_in(path) or (within(path, root) and kind_of(path[len(root) :]) != "other"):
        unread = None  # tools may read it as their ordinary work, so the rule is decided for each call
    hidden = policy.hiding(path) or (unread and unread.action == "deny")
    if hidden and not tracked:
        return "hide"
    if own := policy.stand_in(path):
        return own
    level = policy.write_entry(path).level
    return (
        "write"
        if level == "write" and not hidden and not (unwritten and unwritten.action == "deny")
        else "read_only"
    )


def plan_mounts(policy: FilePolicy, present: Mapping[str, bool], tracked: frozenset[str]) -> list[Mount]:
    """`present` maps each existing path that an entry names to whether it is a folder."""
    mounts: dict[str, Mount] = {}
    for path in sorted(present, key=lambda path: path.split("/")):
        kind = view_of(policy, path, path in tracked)
        outer = enclosing(mounts, path)
        if kind == outer.kind and not (kind == "cache" and policy.write_entry(path).pattern.base == path):
            continue
        if kind == "cache":
            mounts |= {each.path: each for each in _cache_mount(policy, path, present[path], outer)}
            continue
        if kind == "hide" and outer.kind in ("cache", "private") and not outer.warm:
            continue  # the host's file is not there to be seen
        if (kind, outer.kind) == ("read_only", "write") and not _holds_project(policy, path):
            continue  # the warden is the wall there, and a mount would keep git from updating the file
        # Tools that walk the project, as pytest does, give up at a folder that they cannot list.
        listable = kind == "hide" and present[path] and outer.kind == "write" and not policy.hiding(path)
        mounts[path] = Mount(kind, path, present[path], listable=listable)
    return list(mounts.values())


def layer_name(path: str) -> str:
    return quote(os.fsencode(path), safe="")[-200:]


def _cache_mount(policy: FilePolicy, path: str, is_dir: bool, outer: Mount) -> list[Mount]:
    """A warm cache in another writes where that one would, so it loses nothing by turning warm."""
    warm = is_dir and policy.is_warm(path)
    if outer.kind != "cache" or not policy.write_entry(path).warm:
        return [Mount("cache", path, is_dir, layer=layer_name(path), warm=warm)]
    layer = outer.layer + path.removeprefix(outer.path)
    return [Mount("cache", path, layer=layer, warm=True)] if warm and not outer.warm else []


def plan_absent(
    policy: FilePolicy, mounts: list[Mount], absent: list[str]
) -> tuple[list[Mount], list[Mount]]:
    """Mounts for writable paths that do not exist: those that can be made now, and those that must wait."""
    by_path = {mount.path: mount for mount in mounts}
    wanted = [Mount(kind, path) for path in absent if (kind := view_of(policy, path)) in ("write", "cache")]
    caches = [mount.path for mount in wanted if mount.kind == "cache"]
    wanted = [
        Mount("cache", mount.path, layer=layer_name(mount.path)) if mount.kind == "cache" else mount
        for mount in wanted
        if mount.kind != "cache" or not any(mount.path.startswith(other + "/") for other in caches)
    ]
    outer = {mount: enclosing(by_path, mount.path).kind for mount in wanted}
    # Most caches are absent from most homes, and each mount slows every start.
    unlike_host = (mount for mount in wanted if mount.kind == "cache" and outer[mount] in ("hide", "private"))
    now = [mount for mount in unlike_host if not policy.is_only_private(enclosing(by_path, mount.path).path)]
    late = [mount for mount in wanted if mount not in now and outer[mount] in ("read_only", "hide")]
    return now, late


def enclosing(mounts: Mapping[str, Mount], path: str) -> Mount:
    """The nearest mount above the path."""
    while path != (path := posixpath.dirname(path)):
        if path in mounts:
            return mounts[path]
    return Mount("read_only", "/")


def _holds_project(policy: FilePolicy, path: str) -> bool:
    project = policy.project
    return any(folder and within(folder, path) for folder in (project.root, project.git_common_dir))


@lru_cache(maxsize=32)
def sort_patterns(policy: FilePolicy) -> tuple[set[str], tuple[PathPattern, ...], tuple[PathPattern, ...]]:
    """Paths that are named outright, globs that narrow, and globs that widen and so need every match."""
    ruled = [pattern for rule in policy.rules for pattern in (rule.read, rule.write) if pattern]
    patterns = [entry.pattern for entry in policy.entries] + ruled
    widening = tuple(
        entry.pattern
        for entry in policy.entries
        if entry.pattern.glob
        and entry.level in ("write", "show")
        and view_of(policy, entry.pattern.base) in (("hide",) if entry.level == "show" else ("read_only",))
    )
    named = {path for path in map(top_level, patterns) if path} - {"/"}
    return named, tuple(dict.fromkeys(p for p in patterns if not top_level(p))), widening


@lru_cache(maxsize=32)
def make_plan(
    policy: FilePolicy,
    present: frozenset[tuple[str, bool]],
    tracked: frozenset[str],
    absent: frozenset[str],
) -> Plan:
    mounts = plan_mounts(policy, dict(present), tracked)
    wanted = [e.pattern.base for e in policy.entries if e.level in ("write", "cache") and not e.pattern.glob]
    now, late = plan_absent(policy, mounts, [path for path in wanted if path in absent])
    by_path = {mount.path: mount for mount in mounts}
    around = {enclosing(by_path, mount.path) for mount in late}
    mounts = [
        replace(each, growing=True) if each in around and each.kind == "hide" else each for each in mounts
    ]
    return Plan((*mounts, *now), tuple(late))
