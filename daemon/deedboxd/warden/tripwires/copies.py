"""Lets git make, and remove, a worktree or a clone inside a project that tracks guarded settings files.

Such a file may only be a copy of the one at the project's top, which no run can change. The sweep holds
it to that.
"""

from itertools import pairwise

from deedboxd.warden.tripwires.sweep import MAX_CONFIG_BYTES, Sweep
from deedboxd.warden.walls.calls.call_context import Scene
from deedboxd.warden.walls.calls.lineage import Process


def may_make(scene: Scene, sweep: Sweep, path: str, process: Process) -> bool:
    content = _original(scene, path) if scene.is_git(process) else None
    if content is not None:
        sweep.expect_copy(path, content)
    return content is not None


def may_remove(scene: Scene, path: str, process: Process) -> bool:
    """An agent may be at work there under these settings, so they go only with their whole worktree."""
    whole = scene.is_git(process) and ("worktree", "remove") in pairwise(process.argv)
    return (whole or scene.made.has(path)) and scene.policy.files.original_of(path) is not None


def _original(scene: Scene, path: str) -> bytes | None:
    original = scene.policy.files.original_of(path)
    if not original or scene.policy.files.may_be_unreadable(original):
        return None
    try:
        return scene.view.read(original, MAX_CONFIG_BYTES)
    except OSError:
        return None
