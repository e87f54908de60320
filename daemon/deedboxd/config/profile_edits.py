"""Applies additions to a project's profile, as a diff or for real."""

import os
import threading
from collections.abc import Sequence

from msgspec import Struct

from deedbox.api.folders import Folders
from deedboxd.config import load
from deedboxd.config.trust import is_trusted, record_trust
from deedboxd.errors import Refusal
from deedboxd.host import disk
from deedboxd.host.project_root import PROFILE_NAME
from deedboxd.policy.context import Context, Project
from deedboxd.policy.merge import settle
from deedboxd.policy.profile import Setting

_changing = threading.Lock()


class ProfileEdit(Struct, frozen=True):
    path: str
    # Additions that were left out, since the administrator does not permit them.
    past_ceiling: list[Setting]
    diff: str = ""
    written: bool = False
    needs_trust: bool = False


def change_profile(
    project: Project,
    context: Context,
    folders: Folders,
    additions: Sequence[Setting],
    *,
    write: bool,
    vouch: bool,
) -> ProfileEdit:
    """With `vouch`, the additions need no trust. A profile that waited for trust still waits afterwards."""
    from deedboxd.policy.editing import add_settings, diff  # tomlkit is large, and seldom needed

    with _changing:
        before = load.review_project(project, context, folders)
        present = settle([*before.base.settings, *before.own.settings])
        new = [setting for place, setting in settle(additions).items() if place not in present]
        ceiling = load.read_ceiling(project, context)
        past = [setting for setting in new if not ceiling.permits(setting)]
        if not (new := [setting for setting in new if setting not in past]):
            return ProfileEdit(before.path, past)
        real = os.path.realpath(before.path)
        text = before.own.contents.get(real, b"").decode()
        changed = add_settings(text, new)
        after = load.review_project(project, context, folders, changed.encode())
        if not write:
            return ProfileEdit(before.path, past, diff(text, changed, PROFILE_NAME))
        if not project.writable:
            raise Refusal(f"{project.root} is too wide for a project: run this in the project's own folder")
        was_accepted = not load.needs_trust(before, project, context, folders)
        if real != before.path and not is_trusted(folders.trust, project, context.home, before.own.digest()):
            raise Refusal(f"{before.path} is a link to {real}: run `deedbox trust` before changing it")
        disk.replace(before.path, changed.encode(), 0o644)
        same_includes = after.own.contents | {real: b""} == before.own.contents | {real: b""}
        if was_accepted and same_includes and (vouch or set(after.widened) <= set(before.widened)):
            record_trust(folders.trust, project, context.home, after.own.digest())
        waits = load.needs_trust(after, project, context, folders)
        return ProfileEdit(before.path, past, diff(text, changed, PROFILE_NAME), True, waits)
