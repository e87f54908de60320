"""The mount plan: which mounts turn the file policy into walls. It does no I/O."""

import posixpath
from collections.abc import Mapping
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from deedboxd.policy.files import FilePolicy
from deedboxd.policy.output_names import kind_of
from deedboxd.policy.patterns import PathPattern, top_level, within

Kind = Literal[
    "read_only", "write", "cache", "private", "hide", "device", "text", "stand_in", "layer", "link"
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


class Plan(Struct, frozen=True):
    # On top of a read-only root, parents first.
    mounts: tuple[Mount, ...]
    # Writable paths that do not exist yet. Each is made, and mounted, when a run first makes it.
    late: tuple[Mount, ...] = ()
    # The folders that git's core.hooksPath names.
    hook_folders: tuple[str, ...] = ()
    watch_reads: bool = True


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
    level = policy.placing(path).level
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
        if kind == outer.kind and not (kind == "cache" and policy.placing(path).pattern.base == path):
            continue
        if kind == "hide" and outer.kind in ("cache", "private"):
            continue  # the host's file is not there to be seen
        if (kind, outer.kind) == ("read_only", "write") and not _holds_project(policy, path):
            continue  # the warden is the wall there, and a mount would keep git from updating the file
        # Tools that walk the project, as pytest does, give up at a folder that they cannot list.
        listable = kind == "hide" and present[path] and outer.kind == "write" and not policy.hiding(path)
        mounts[path] = Mount(kind, path, present[path], listable=listable)
    return list(mounts.values())


def plan_absent(
    policy: FilePolicy, mounts: list[Mount], absent: list[str]
) -> tuple[list[Mount], list[Mount]]:
    """Mounts for writable paths that do not exist: those that can be made now, and those that must wait."""
    by_path = {mount.path: mount for mount in mounts}
    wanted = [Mount(kind, path) for path in absent if (kind := view_of(policy, path)) in ("write", "cache")]
    outer = {mount: enclosing(by_path, mount.path).kind for mount in wanted}
    now = [mount for mount in wanted if mount.kind == "cache" and outer[mount] in ("hide", "private")]
    return now, [mount for mount in wanted if outer[mount] == "read_only"]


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
    return Plan((*mounts, *now), tuple(late))
