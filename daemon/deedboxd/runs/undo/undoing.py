"""One undo, from the choice of runs to its own record."""

import os
import secrets
import sys
import time
from collections.abc import Callable
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from deedbox.api.folders import Folders
from deedbox.api.text import printable
from deedboxd.config.effective import load_effective
from deedboxd.config.grants import as_setting
from deedboxd.errors import Refusal
from deedboxd.host.contents import ChangeLock
from deedboxd.host.disk import upwards
from deedboxd.host.project_root import find_project
from deedboxd.host.undo import store
from deedboxd.host.undo.recording import Recording
from deedboxd.host.undo.store import Header, Record
from deedboxd.policy.context import Context, Project
from deedboxd.policy.deeds import Grant
from deedboxd.policy.files import FilePolicy
from deedboxd.policy.output_names import is_git_index
from deedboxd.policy.patterns import within
from deedboxd.policy.undo.effects import Effect, effects
from deedboxd.policy.undo.replay import Node, Replay
from deedboxd.runs.undo import tidying
from deedboxd.runs.undo.following import Follower
from deedboxd.runs.undo.history import History, Past
from deedboxd.runs.undo.obstacles import Obstacles
from deedboxd.runs.undo.records import Records
from deedboxd.runs.undo.restoring import Restorer, lost

# A command's exit is reported a moment before its run is released.
_RELEASE_SECONDS = 0.5
_ENDING_SECONDS = 15
_MAX_NAMED = 10


class Wish(Struct, frozen=True):
    """What to undo. With neither a run nor a session, the project's last run."""

    run: str = ""
    # Empty for the session of the last run that changed something.
    session: str | None = None
    dry_run: bool = False
    force: bool = False


class Undone(Struct):
    """What an undo did, or in a dry run would do."""

    project: str
    pasts: list[Past]
    effects: list[Effect]
    # Where it displaces later changes, and the files whose old content is not in the store.
    displaced: list[str]
    lost: list[str]
    # The runs whose processes it ends.
    ended: list[str] = []
    # Its own record's name.
    run: str = ""


def locate(records: Records, context: Context, run: str = "", session: str | None = None) -> tuple[str, str]:
    """The project's folder in the store, and the whole id if the start of one was given."""
    if run:
        found = [record for record in store.all_records(records.root) if record.run.startswith(run)]
        if not found:
            raise Refusal(f"run {run} changed nothing, or is no longer kept. See: deedbox undo --list")
        if len(found) > 1:
            raise Refusal(f"several runs start with '{run}', such as {found[0].run}: give more of it")
        return found[0].project_folder, found[0].run
    if context.project:
        return store.project_folder(records.root, context.project.root), ""
    project = find_project(context.cwd, context.home)
    # A run that removed `.git` has changed which folder counts as the project.
    above = [each for each in upwards(context.cwd) if not within(context.home, each)]
    roots = [project.root, *(each for each in above if not project.git_dir or within(each, project.root))]
    folders = [store.project_folder(records.root, root) for root in roots]
    if session:
        headers = ((record, record.header()) for record in store.all_records(records.root))
        theirs = [record.project_folder for record, header in headers if header and header.session == session]
        folders = [folder for folder in folders if folder in theirs] + theirs + folders
    return next((folder for folder in folders if store.records(folder)), folders[0]), ""


def policy_of(chosen: list[Past], caller: Context, folders: Folders) -> FilePolicy:
    """Today's limits on files, under the last run's profile and the grants that were made for once."""
    header = chosen[-1].header
    project = find_project(header.project, caller.home)
    if header.is_workspace:
        project = Project(header.project, workspace=header.project)
    if caller.project and caller.project.root == header.project:
        project = caller.project
    vouched = (*caller.vouched, *map(as_setting, _granted(chosen)))
    context = replace(caller, agent=header.agent, vouched=vouched)
    if not caller.profile:
        context = replace(context, cwd=header.cwd or header.project, profile=header.profile)
    return load_effective(
        context, folders, project if project.root == header.project else Project(header.project)
    ).files


def _granted(chosen: list[Past]) -> tuple[Grant, ...]:
    return tuple(dict.fromkeys(grant for past in chosen for grant in past.header.granted))


def undo(records: Records, folders: Folders, context: Context, wish: Wish) -> Undone:
    """Raises Refusal, with nothing changed, if something is in the way."""
    folder, run = locate(records, context, wish.run, wish.session)
    wish = replace(wish, run=run)
    with records.turn:
        history, chosen = _choose(records, folder, wish)
        policy = cache(lambda: policy_of(chosen, context, folders))
        live = [past.run for past in chosen if past.live]
        if wish.dry_run or live:
            preview = replace(_plan(history, chosen, wish, policy)[0], ended=live)
            if wish.dry_run:
                return preview
            _end_runs(records, live)
            history, runs = records.history(folder), {past.run for past in chosen}
            chosen = [past for past in history.all if past.run in runs]
            if not chosen:
                return preview
        with ChangeLock(records.state_folder, exclusive=True), store.locked(folder):
            undone, replay, nodes, missing = _plan(history, chosen, wish, policy)
            undone.run, undone.ended = _restore(records, chosen, replay, nodes, missing), live
        return undone


def _choose(records: Records, folder: str, wish: Wish) -> tuple[History, list[Past]]:
    for run in list(records.live.values()):
        if run.exited and run.follower.record.project_folder == folder and run.follower.has_changes:
            grace = max(0, run.exited + _RELEASE_SECONDS - time.monotonic())
            if run.emptied.wait(grace):
                run.released.wait()
    history = records.history(folder)
    if wish.run:
        chosen = history.choose_run(wish.run)
    elif wish.session is not None:
        chosen = history.choose_session(wish.session or history.last().header.session)
    else:
        chosen = history.choose_last()
    for past in chosen:
        live = records.live.get(past.run)
        if live and not live.exited and not wish.force:
            raise Refusal(
                f"run {past.run} is still going: {past.header.command[:100]}\n"
                "Wait for it, or end it and undo it with --force"
            )
    return history, chosen


def _end_runs(records: Records, runs: list[str]) -> None:
    """Their background jobs would go on changing files, from a state that is no longer there."""
    for live in filter(None, map(records.live.get, runs)):
        live.end()
        if not live.emptied.wait(_ENDING_SECONDS):
            raise Refusal(
                f"run {live.follower.record.run} has processes that do not end, so nothing was undone"
            )
        live.released.wait()


def _plan(
    history: History, chosen: list[Past], wish: Wish, policy: Callable[[], FilePolicy]
) -> tuple[Undone, Replay, list[Node], list[Node]]:
    replay, record = history.replay(chosen)[0], chosen[0].record
    nodes = replay.changed()
    displaced = Obstacles(replay, nodes, record).later_changes()
    shown = nodes
    if not any(past.summary.stages for past in chosen):
        # The runs only refreshed git's index. What has been staged since stays staged.
        restaged = {path for path in displaced if is_git_index(path)}
        displaced = [path for path in displaced if path not in restaged]
        nodes = [node for node in nodes if node.origin not in restaged and node.path not in restaged]
        shown = [node for node in nodes if not is_git_index(node.path or node.origin)]
    if displaced and not wish.force:
        raise Refusal(_later_changes_text(displaced, chosen[0].header.project))
    try:
        Obstacles(replay, nodes, record).require_permitted(policy, displaced, chosen[0].summary.first)
    except OSError as error:
        raise Refusal(f"cannot check {error.filename}: {error.strerror}. Nothing was undone") from None
    missing = lost(nodes, lambda kept: record.sibling(kept.run).has(kept.saved))
    pasts = [past for past in chosen if past.summary.counts and not past.summary.interrupted]
    undone = Undone(chosen[0].header.project, pasts, effects(shown), displaced, [n.origin for n in missing])
    return undone, replay, nodes, missing


def _later_changes_text(paths: list[str], project: str) -> str:
    lines = [f"nothing was undone, because {'these have' if len(paths) > 1 else 'this has'} changed since:"]
    lines += (f"  {printable(path.removeprefix(project + '/'))[:150]}" for path in paths[:_MAX_NAMED])
    if len(paths) > _MAX_NAMED:
        lines.append(f"  and {len(paths) - _MAX_NAMED:,} more")
    return "\n".join([*lines, "Undo the later runs first, or add --force, which keeps what it displaces"])


def _restore(
    records: Records, chosen: list[Past], replay: Replay, nodes: list[Node], missing: list[Node]
) -> str:
    """Returns the undo's own id. Writing its summary is what marks the runs as undone."""
    whole = [past for past in chosen if not past.summary.interrupted] or chosen
    last = whole[-1].header
    header = replace(
        last,
        run=secrets.token_hex(6),
        kind="redo" if last.kind == "undo" else "undo",
        command=f"deedbox undo --run {last.run}" + (f" (and {len(whole) - 1} more)" if whole[1:] else ""),
        undoes=tuple(past.run for past in chosen),
        granted=_granted(chosen),
    )
    record = chosen[0].record.sibling(header.run)
    try:
        recording = Recording(record, header, sys.maxsize, has_lock=True)
    except OSError as error:
        raise Refusal(
            f"nothing was undone, since {records.root} cannot be written: {error.strerror}"
        ) from None
    restorer, finished = Restorer(recording, replay, header.project), False
    try:
        # An undo with nothing left to do needs a line too, by which it has a time.
        recording.note(0, "alter", header.project, "", None)
        restorer.restore(nodes, missing)
        record.append("ends", b"".join(restorer.same))
        finished = True
    except OSError as error:
        raise Refusal(
            f"the undo stopped midway, at {os.fsdecode(error.filename or header.project)}: {error.strerror}. "
            "Nothing is lost. Mend that, and give the same command again to finish it"
        ) from None
    finally:
        recording.close()
        _close(records, record, header, finished)
    for past in chosen:
        if not past.summary.interrupted:
            tidying.drop_links(past.record)
    return header.run


def _close(records: Records, record: Record, header: Header, finished: bool) -> None:
    follower = Follower(record, header, lambda _: None, has_lock=True)
    follower.settle(may_be_open=False)
    try:
        records.close(follower, keeps_idle=True, interrupted=not finished)
    except OSError as error:
        if finished:
            raise Refusal(
                f"the files are restored, but the undo could not be noted: {error.strerror}"
            ) from None
