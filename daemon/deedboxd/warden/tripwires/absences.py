"""Explains a failed run that looked for something which the host has and the sandbox has not.

Nothing is refused here: the file is simply not there. Opens are seen as they happen. A `stat`, a `cd` or the
listing of a folder is not, so the paths in the commands' own words stand in for those.
"""

import os
from collections.abc import Iterator

from deedboxd.host.own_paths import absent_part, has_link
from deedboxd.policy.deeds import Grant, Judgement
from deedboxd.policy.file_entries import OWN
from deedboxd.policy.path_words import paths_in, relative_paths_in
from deedboxd.warden.record.lineage import Process
from deedboxd.warden.walls.calls.call_context import CallContext

# The latest are kept, since they are the likeliest cause.
MAX_REMEMBERED = 256
MAX_EXPLAINED = 3
_MAX_WORDS = 2000

_RULES = {
    "private": "it exists on the host, but this folder is the session's own",
    "cache": "it exists on the host, but this cache is the project's own",
}


class Absences:
    def __init__(self, context: CallContext) -> None:
        self._context, self._files = context, context.policy.files
        mounts = context.launch.plan.mounts
        # The folders whose content is not the host's.
        self._folders = tuple(m.path + "/" for m in mounts if m.kind in _RULES and not m.warm)
        # The host's folders that have none of those in them. A project under /tmp is one.
        written = (m.path + "/" for m in mounts if m.kind == "write")
        self._hosts = tuple(top for top in written if not any(own.startswith(top) for own in self._folders))
        self._missed: dict[str, Process] = {}
        self._denied: set[str] = set()

    def note_open(self, path: str, pid: int) -> None:
        if path.startswith(self._hosts) or not path.startswith(self._folders):
            return
        if os.access(path, os.F_OK) and not self._context.view.mode(path):
            self._missed[path] = self._context.lineage.of(pid)
            if len(self._missed) > MAX_REMEMBERED:
                del self._missed[next(iter(self._missed))]

    def note_denial(self, path: str) -> None:
        if len(self._denied) < MAX_REMEMBERED:
            self._denied.add(path)

    def explain(self) -> None:
        """Logs each absence as a denial. One that no command names is only a probe."""
        named = dict(self._named())
        explained = 0
        for path, process in (*named.items(), *reversed(self._missed.items())):
            names = (path, os.path.realpath(path)) if os.access(path, os.F_OK) else (path,)
            is_told = any(each.startswith(names) for each in self._denied)
            judgement = None if is_told else self._judge(path, is_probe=path not in named)
            if judgement and explained < MAX_EXPLAINED:
                self._context.recorder.record(self._missed.get(path, process), "read", path, judgement)
                self._denied.update(names)
                explained += 1

    def _named(self) -> Iterator[tuple[str, Process]]:
        launch, home = self._context.launch, self._files.home
        words = [(word, each) for each in self._context.lineage.latest() for word in each.argv[:64]]
        for word, process in words[-_MAX_WORDS:]:
            # These lead out of the project only through a link.
            linked = filter(has_link, relative_paths_in(word, launch.cwd))
            yield from ((path, process) for path in (*paths_in(word, launch.cwd, home), *linked))

    def _is_inside(self, path: str) -> bool:
        return os.path.lexists(self._context.view.outside(path))

    def _judge(self, path: str, is_probe: bool) -> Judgement | None:
        real = os.access(path, os.F_OK) and absent_part(path, self._is_inside)
        if not real or self._is_inside(real):
            return None
        if self._files.hiding(real):
            found = self._files.judge("read", real)
            return Judgement("deny", found.rule, found.source, grant=found.grant, probe=is_probe)
        place = self._files.stand_in(real)
        if not place or self._files.is_warm(real) or self._context.made.has(real):
            return None
        grant = Grant("files.show", self._files.spell(real))
        return Judgement("deny", _RULES[place], OWN, grant=grant, probe=is_probe)
