"""Sends each change that concerns a git folder the way that `GitFiles` has for it.

Whatever could give a guarded file a second name, or bring one in unseen, is refused here: a link, an
exchange, a folder moved in whole. Some of those get EXDEV, which programs answer by copying, file by file.

| A path that | Is |
|---|---|
| has a `role` | A file whose content is judged: a configuration, a pointer, a to-do list |
| `steers` git | A ref, or the state of an unfinished command. `History` must know that a run touches it |
| has a `hook_folder` | A hook, which goes to the private layer |
| `leads_to_layer` | A hook folder, or a folder on the way to one. It may be made, empty |
| `is_dispensable` | A sample in a hook folder that has nothing else |
| `_is_delicate` | Any of these, or a git folder: nothing may arrive there unseen |
"""

import errno
import os
import posixpath
import re
import stat

from deedboxd.host.contents import ChangeLock, Content, content_of, status_at
from deedboxd.policy.deeds import ALLOW
from deedboxd.policy.patterns import within
from deedboxd.warden.walls.calls.call_context import CallContext
from deedboxd.warden.walls.calls.listener import Call
from deedboxd.warden.walls.calls.lookup import Place
from deedboxd.warden.walls.files.attempt import Attempt
from deedboxd.warden.walls.files.changing import perform
from deedboxd.warden.walls.files.checkouts import Checkouts
from deedboxd.warden.walls.files.drafts import Drafts
from deedboxd.warden.walls.files.git_files import ALLOWED_IN_LAYER, MARKS, GitFiles, Refused
from deedboxd.warden.walls.files.host_files import HostFiles
from deedboxd.warden.walls.files.mount_table import MountTable
from deedboxd.warden.walls.files.moves import names_below
from deedboxd.warden.walls.files.opening import WRITING, create_file
from deedboxd.warden.walls.files.requests import (
    RENAME_EXCHANGE,
    RENAME_NOREPLACE,
    Alter,
    Create,
    Delete,
    Link,
    Open,
    Rename,
    Request,
)


class GitRoutes:
    def __init__(
        self,
        context: CallContext,
        mounts: MountTable,
        host: HostFiles,
        git_files: GitFiles,
        checkouts: Checkouts,
        drafts: Drafts,
    ) -> None:
        self._context, self._mounts, self._host = context, mounts, host
        self._git_files, self._checkouts, self._drafts = git_files, checkouts, drafts

    def route(self, attempt: Attempt, request: Request, places: list[Place]) -> None:
        """`places` ends with the place that is changed. A link's or a rename's source comes before it."""
        git_files, place = self._git_files, places[-1]
        own, history = self._context.policy.files.project.git_common_dir, self._checkouts.history
        paths = [each.path for each in places if own and within(each.path, own)]
        if history and any(git_files.steers(path) or path == f"{own}/config" for path in paths):
            history.begin()  # the configuration says in which format the refs are
        folders = [git_files.hook_folder(each.path) for each in places]
        if any(folders) or git_files.role(place.path) or git_files.leads_to_layer(place.path):
            for each in places:
                attempt.require_no_rule(each.path)
        if isinstance(request, Delete) and own and git_files.is_dispensable(place.path):
            perform(attempt, request, places, ALLOW)
            return
        if any(folders) and not self._removes_nested_hook(request, place):
            attempt.require_exclusive_lock()
            self._in_layer(attempt, request, places, folders)
            return
        self._check_arrival(attempt, request, places)
        if isinstance(request, Delete):
            self._delete(attempt, request, place)
        elif isinstance(request, Create) and request.kind == stat.S_IFDIR:
            perform(attempt, request, places, ALLOW if git_files.leads_to_layer(place.path) else None)
        elif git_files.role(place.path) and not any(stat.S_ISDIR(each.mode) for each in places):
            attempt.require_exclusive_lock()
            self._judged_by_content(attempt, request, places)
        else:
            if isinstance(request, Rename):
                refusal = attempt.context.masks.refusal_to_stage(attempt.process, places[0].path, place.path)
                attempt.require_permitted("write", place.path, refusal or ALLOW)
                self._checkouts.prepare_index(attempt.process, places[0].path, place.path)
            elif place.name.startswith("next-index-"):
                self._checkouts.check_partial_commit(posixpath.dirname(place.path))
            perform(attempt, request, places)

    def _removes_nested_hook(self, request: Request, place: Place) -> bool:
        """`rm -r` of a clone must remove it from the host."""
        on_host = self._mounts.is_on_host(place.path)
        return isinstance(request, Delete) and on_host and self._git_files.is_nested(place.path)

    def _in_layer(
        self, attempt: Attempt, request: Request, places: list[Place], folders: list[str | None]
    ) -> None:
        folder = folders[-1]
        if not folder or any(each != folder for each in folders):
            raise OSError(errno.EXDEV, "the hooks are on a mount of their own")
        if isinstance(request, Rename) and any(stat.S_ISDIR(each.mode) for each in places):
            raise OSError(errno.EXDEV, "what is in it must be judged file by file")
        layer = attempt.lookup.keep(self._git_files.open_layer(folder))
        again = [attempt.lookup.beneath(layer, each.path.removeprefix(folder + "/")) for each in places]
        if not again[-1].found and not isinstance(request, Rename):
            self._git_files.require_room(folder)
        perform(attempt, request, again, ALLOWED_IN_LAYER)

    def _check_arrival(self, attempt: Attempt, request: Request, places: list[Place]) -> None:
        git_files, source, place = self._git_files, places[0], places[-1]
        if isinstance(request, Alter | Delete) or (place.found and not isinstance(request, Rename)):
            return
        if isinstance(request, Rename) and request.flags & RENAME_EXCHANGE:
            if any(self._is_delicate(each.path) for each in places):
                raise OSError(errno.EINVAL, "git's files cannot be exchanged")
            return
        if place.name in MARKS:
            attempt.require_exclusive_lock()
            git_files.check_new_repository(place.path)
        if isinstance(request, Link) and (git_files.role(source.path) or git_files.steers(source.path)):
            raise OSError(errno.EXDEV, "a second name would not be guarded")
        if isinstance(request, Rename) and self._holds_worktree(source):
            raise OSError(errno.EXDEV, "a worktree's commondir would lead elsewhere from there")
        if not self._is_delicate(place.path):
            return
        kind = request.kind if isinstance(request, Create) else stat.S_IFMT(source.mode)
        # A new repository tries whether the disk has symlinks, with one that leads nowhere.
        is_trial = (
            isinstance(request, Create) and request.text == "testing" and not git_files.role(place.path)
        )
        if kind == stat.S_IFLNK and not (is_trial and re.fullmatch(r"t\w{6}", place.name)):
            raise Refused("git would follow a symlink there to files that are not guarded")
        if isinstance(request, Link) or (isinstance(request, Rename) and not self._may_arrive(source, place)):
            raise OSError(errno.EXDEV, "what arrives there must be judged file by file")

    def _may_arrive(self, source: Place, place: Place) -> bool:
        """Whether it may be moved to a delicate place as it is."""
        git_files = self._git_files
        if not stat.S_ISDIR(source.mode):  # a file with a role is copied, and not moved
            return (
                bool(git_files.role(place.path))
                or not git_files.steers(place.path)
                or _has_one_name(source.path)
            )
        if place.name in ("refs", "reftable") and git_files.steers(
            place.path
        ):  # as `git refs migrate` moves them
            below = names_below(source.path)
            is_only_refs = not git_files.is_named_like_git_dir(place.path)
            return is_only_refs and all(_has_one_name(source.path + name) for name, _ in below)
        return git_files.is_named_like_git_dir(source.path) and place.path.endswith(".git")

    def _holds_worktree(self, place: Place) -> bool:
        is_gits = stat.S_ISDIR(place.mode) and self._is_delicate(place.path)
        return is_gits and any(name.endswith("/commondir") for name, _ in names_below(place.path))

    def _is_delicate(self, path: str) -> bool:
        git_files = self._git_files
        in_git_dir = (
            git_files.is_named_like_git_dir(path) or path.endswith(".git/modules") or git_files.steers(path)
        )
        return self._mounts.is_on_host(path) and bool(
            in_git_dir or git_files.role(path) or git_files.takes_layer(path)
        )

    def _delete(self, attempt: Attempt, request: Delete, place: Place) -> None:
        mount = self._mounts.at(place.path)
        if place.name in ("config", ".git") and request.is_folder == stat.S_ISDIR(place.mode):
            attempt.require_exclusive_lock()
            if self._git_files.feigns_removal(attempt.process, place.path):
                return
        if not mount or mount.kind not in ("layer", "stand_in") or request.is_folder != mount.is_dir:
            perform(attempt, request, [place])
        elif (
            self._git_files.is_nested(place.path)
            and self._context.policy.files.judge("delete", place.path) is ALLOW
        ):
            attempt.require_exclusive_lock()
            self._git_files.remove_point(attempt.process, place.path)
        elif not self._git_files.is_generated(place.path):
            perform(attempt, request, [place])
        elif os.listdir(self._context.view.outside(place.path)):
            raise OSError(errno.ENOTEMPTY, "the layer is not empty")
        # Else it is empty inside, which is as near to gone as a mount point gets. The host keeps its hooks.

    def _judged_by_content(self, attempt: Attempt, request: Request, places: list[Place]) -> None:
        source, place = places[0], places[-1]
        match request:
            case Open(flags=flags) if not place.found or (flags & WRITING and stat.S_ISREG(place.mode)):
                if place.found and flags & os.O_CREAT and flags & os.O_EXCL:
                    raise OSError(errno.EEXIST, "it exists")
                self._open_draft(attempt, request, place)
            case Rename(flags=flags):
                if place.found and flags & RENAME_NOREPLACE:
                    raise OSError(errno.EEXIST, "it exists")
                content = content_of(attempt.lookup.pin(source))
                if not content or attempt.files.judge("delete", source.path) is not ALLOW:
                    raise OSError(errno.EXDEV, "it can only be copied there")
                if source.path != place.path:
                    self._git_files.deliver(attempt.process, place.path, content)
                    perform(attempt, Delete(request.source, False), [source])
            case Alter(mode=mode, size=None) if mode is None or _is_safe_mode(place.mode, mode):
                perform(attempt, request, places, ALLOW)  # git tries the x bit, to see if the disk has one
            case Open():
                perform(attempt, request, places)
            case _ if place.found and not isinstance(request, Alter):
                raise OSError(errno.EEXIST, "it exists")
            case _:
                raise Refused("it can only be written whole")

    def _open_draft(self, attempt: Attempt, request: Open, place: Place) -> None:
        """An empty file stands on the host until the draft is finished."""
        process, path = attempt.process, place.path
        self._git_files.check_place(path)
        if not place.found:
            os.close(create_file(attempt, request, place, ALLOW))

        def deliver(data: bytes, call: Call | None) -> None:
            with ChangeLock(self._context.launch.state, exclusive=True):
                found = status_at(path)
                try:
                    if found:
                        self._git_files.deliver(process, path, Content(found.st_mode, data))
                except Refused as refused:
                    self._context.recorder.record(process, "write", path, refused.judgement)
                    if not place.found:
                        self._host.remove(process, path)
            if call:
                self._context.listener.proceed(call)

        content = b"" if request.flags & os.O_TRUNC else self._git_files.seen(path)
        attempt.hand_out(self._drafts, request.flags, content, deliver)


def _has_one_name(path: str) -> bool:
    """False for a symlink or a hard link, through which a later run could move a ref unnoticed."""
    found = os.lstat(path)
    return stat.S_ISDIR(found.st_mode) or (stat.S_ISREG(found.st_mode) and found.st_nlink == 1)


def _is_safe_mode(old: int, new: int) -> bool:
    """Whether git can still read the file, and others may write to it just as before."""
    others_write = stat.S_IWGRP | stat.S_IWOTH
    return bool(new & stat.S_IRUSR) and (new & others_write) == (old & others_write)
