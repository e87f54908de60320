"""Words the line that follows a run which destroyed work that git cannot bring back.

It errs towards silence for what is made again and again, since a line after every build would not be read.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

from deedboxd.errors import Refusal
from deedboxd.host import repository
from deedboxd.host.undo import looking
from deedboxd.host.undo.store import MadeByRuns, Record
from deedboxd.policy.context import Project
from deedboxd.policy.undo.effects import Effect
from deedboxd.policy.undo.git_index import read_index
from deedboxd.policy.undo.names import is_build_output, is_in_git, looks_built
from deedboxd.policy.undo.patch import blob_id, is_binary
from deedboxd.policy.undo.replay import File, Node
from deedboxd.runs.undo.following import MAX_INDEX_BYTES

_MAX_READ_BYTES = 4 << 20
# Git is asked about this many files at a time. The first that it lacks ends the search.
_FIRST_BATCH, _BATCH = 10, 500


def destroyed_line(
    record: Record, found: list[Effect], project: Project, is_by_git: Callable[[Node], bool]
) -> str | None:
    parts = []
    path = next(_destroyed(record, found, project, is_by_git), None)
    if path:
        parts.append(
            f"this run destroyed work that git cannot bring back, such as {_short(path, project)}. "
            f"To restore it, run outside the sandbox: deedbox undo --run {record.run}"
        )
    unsaved = [effect.path for effect in found if effect.old and _is_unsaved(effect.old)]
    unsaved = [path for path in unsaved if not is_build_output(path, project.root)]
    if unsaved:
        files = f"{len(unsaved):,} file{'s' * (len(unsaved) > 1)}"
        parts.insert(
            0,
            f"undo cannot bring back {files} that it had no room for, such as {_short(unsaved[0], project)}",
        )
    return "; ".join(parts) or None


def _short(path: str, project: Project) -> str:
    return path.removeprefix(project.root + "/")


def _is_unsaved(node: Node) -> bool:
    file = node.file
    if not file or not file.before.is_file or not file.before.size or file.copy:
        return False
    return file.written or (node.removed and not file.link)


def _destroyed(
    record: Record, found: list[Effect], project: Project, is_by_git: Callable[[Node], bool]
) -> Iterator[str]:
    gone = [effect for effect in found if effect.kind in ("removed", "changed") and _file_of(effect)]
    # A repository that has lost its HEAD is no repository, and brings nothing back.
    repositories = [e.path for e in gone if e.kind == "removed" and e.path.endswith("/.git/HEAD")]
    yield from (
        os.path.dirname(p) for p in repositories if not looks_built(p.rpartition("/.git/")[0], project.root)
    )
    suspects = _suspects(record, gone, project, is_by_git)
    batch = list(islice(suspects, _FIRST_BATCH))
    while batch:
        yield from _unknown_to_git(batch, project)
        batch = list(islice(suspects, _BATCH))


def _suspects(
    record: Record, gone: list[Effect], project: Project, is_by_git: Callable[[Node], bool]
) -> Iterator[tuple[str, bytes | None]]:
    """The paths and old contents that are gone, unless git's index shows that it has them."""
    made, staged = MadeByRuns(record.project_folder), None
    for effect in gone:
        file = _file_of(effect)
        if not file or is_in_git(effect.path) or looks_built(effect.path, project.root):
            continue
        staged = _staged_versions(record, gone, project) if staged is None else staged
        if (effect.path, file.before.size % 2**32, file.before.modified) not in staged:
            content = _content(record, file)
            if _is_destroyed(effect, content, made, is_by_git):
                yield effect.path, content


def _file_of(effect: Effect) -> File | None:
    """The file, if it had content, and the record keeps it."""
    file = effect.old and effect.old.file
    return file if file and file.before.size and (file.copy or file.link) else None


def _content(record: Record, file: File) -> bytes | None:
    kept = file.copy or file.link
    return record.content(kept.saved) if kept and kept.saved.size <= _MAX_READ_BYTES else None


def _is_destroyed(
    effect: Effect, old: bytes | None, made: MadeByRuns, is_by_git: Callable[[Node], bool]
) -> bool:
    """Whether the old content is gone, rather than edited or generated anew."""
    file, end = _file_of(effect), effect.new and effect.new.end and effect.new.end.state
    if not file or not end or not effect.new:
        return True
    new = looking.read(effect.new.path or "", _MAX_READ_BYTES)
    if old is None or new is None or is_binary(old):
        is_gone = 2 * end.size < file.before.size
    elif new.startswith(old):
        is_gone = False
    else:
        lines = Counter(old.splitlines())
        dropped = (lines - Counter(new.splitlines())).total()
        # What git overwrites was not edited: it was discarded.
        if is_by_git(effect.new):
            return True
        is_gone = 2 * dropped > lines.total()
    return is_gone and (not end.size or file.before.stamp not in made)


def _staged_versions(record: Record, found: list[Effect], project: Project) -> set[tuple[str, int, int]]:
    """The path, size and time of each file that git's index knew to equal a blob, when the run began."""
    if not project.git_dir:
        return set()
    index = project.git_dir + "/index"
    file = next((_file_of(effect) for effect in found if effect.path == index), None)
    kept = file and (file.copy or file.link)
    content = record.content(kept.saved) if kept else looking.read(index, MAX_INDEX_BYTES)
    entries = read_index(content or b"") or ()
    return {(f"{project.root}/{os.fsdecode(entry.name)}", entry.size, entry.modified) for entry in entries}


def _unknown_to_git(files: list[tuple[str, bytes | None]], project: Project) -> Iterator[str]:
    known: set[str] = set()
    ids = {
        path: {blob_id(content, kind) for kind in ("sha1", "sha256")} for path, content in files if content
    }
    if project.git_dir and ids:
        with suppress(Refusal):
            asked = "".join(f"{each}\n" for both in ids.values() for each in both).encode()
            answer = repository.run_git(project.root, "cat-file", "--batch-check", stdin=asked, seconds=5)
            known = {line.split()[0] for line in answer.decode().splitlines() if " blob " in line}
    yield from (path for path, _ in files if known.isdisjoint(ids.get(path, ())))
