"""Gives the real values to a run's copy of a masked file, and says which of its copies hold stand-ins.

A run copies what it sees, which is stand-ins. When it has ended, a copy whose own name is masked is given the
real values, as it would have had outside. It guarantees that runs then see in the copy just what this one
wrote, and that no run is under way meanwhile: only later ones have a mount on the copy.
"""

import fcntl
import os
from collections.abc import Callable, Iterable
from contextlib import suppress

from deedbox.api.text import first_few
from deedboxd.errors import Refusal
from deedboxd.host.contents import ChangeLock, Content, read_content
from deedboxd.host.masked_files import read_regular
from deedboxd.policy import dotenv
from deedboxd.policy.allow_command import allow_command
from deedboxd.policy.deeds import ALLOW, Grant, Judgement
from deedboxd.policy.secret_files import is_tool_settings
from deedboxd.warden.walls.calls.call_context import CallContext
from deedboxd.warden.walls.calls.lookup import Place
from deedboxd.warden.walls.calls.masks import COPYING, MASKED
from deedboxd.warden.walls.files.attempt import Again, Attempt
from deedboxd.warden.walls.files.host_files import HostFiles
from deedboxd.warden.walls.files.mount_table import MountTable
from deedboxd.warden.walls.files.requests import Delete, Open, Request

_COPYING = {*COPYING, "rsync"}
_PACKING = {"tar", "bsdtar", "zip", "7z", "jar", "cpio", "pax", "gzip", "bzip2", "xz", "zstd", "scp"}
_MAX_NAMED = 3


class MaskedCopies:
    def __init__(self, context: CallContext, mounts: MountTable, host: HostFiles) -> None:
        self._context, self._masks, self._mounts, self._host = context, context.masks, mounts, host
        os.makedirs(context.launch.caches, exist_ok=True)
        # Each of the project's runs holds a shared lock on this for as long as it has a process.
        self._under_way = os.open(context.launch.caches + "/runs.lock", os.O_RDONLY | os.O_CREAT, 0o600)
        fcntl.flock(self._under_way, fcntl.LOCK_SH)
        for path in set(self._masks.store.copies()) - self._masks.known.keys():
            if masked := self._masks.shown(path):  # it was filled while this run was being prepared
                mounts.show(path, masked.content)

    def close(self) -> None:
        os.close(self._under_way)

    def give_way(self, attempt: Attempt, request: Request, places: list[Place], refusal: Judgement) -> None:
        """Lets a run remove or overwrite a copy that a run made. Emptied, it has no mask and no mount."""
        discards = isinstance(request, Delete) or (isinstance(request, Open) and request.flags & os.O_TRUNC)
        if discards and refusal.rule == MASKED and self._masks.store.is_copy(places[0].path):
            attempt.require_exclusive_lock()
            if attempt.files.judge("delete", places[0].path) is ALLOW:
                self._host.replace(attempt.process, places[0].path, Content(places[0].mode, b""))
                raise Again

    def finish(self, is_empty: Callable[[], bool]) -> list[str]:
        """Call it when the command ends. Returns a line if a copy is left with stand-ins."""
        masks = self._masks
        shown: set[bytes] = set()
        for path in masks.reads:
            real = read_regular(path) or b""
            masked = masks.store.masked(real, path)
            shown.update(dotenv.real_lines(masked.content, real) if masked else ())
        copies = self._with_stand_ins(masks.written, shown)
        if is_empty():
            with suppress(OSError, Refusal):  # another run is under way, or the journal takes no more
                self._fill_all(copies)
            fcntl.flock(self._under_way, fcntl.LOCK_UN)
        if not masks.reads:
            return []
        left = self._with_stand_ins((*copies, *masks.others_written), shown)
        for source, read in masks.reads.items():
            copiers = sorted(read.programs & (_COPYING | _PACKING))
            if copiers:
                return [self._line(left, copiers, source)]
        return [self._line(left, [], next(iter(masks.reads)))] if left else []

    def _with_stand_ins(self, paths: Iterable[str], shown: set[bytes]) -> list[str]:
        """A short stand-in has no label, and is known only in a whole line that was `shown` with it."""
        found = []
        for path in dict.fromkeys(paths):
            is_users = self._mounts.is_on_host(path) and "/.git/" not in path
            content = (read_regular(path) or b"") if is_users else b""
            if dotenv.has_stand_in(content) or not shown.isdisjoint(content.split(b"\n")):
                found.append(path)
        return found

    def _fill_all(self, copies: list[str]) -> None:
        """What a copying program has read for these is then nothing to tell of."""
        if not copies:
            return
        fcntl.flock(self._under_way, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with ChangeLock(self._context.launch.state, exclusive=True):
            sources = {self._fill(path) for path in copies}
        reads = self._masks.reads
        for source in reads.keys() & sources if "" not in sources else ():
            reads[source].programs.difference_update(_COPYING)
            if not reads[source].programs:
                del reads[source]

    def _fill(self, path: str) -> str:
        """Returns the file that it is a copy of, or nothing if that is in doubt."""
        masks, copy = self._masks, read_content(path)
        if not copy:
            return ""
        # Two files can look alike once they are masked, so the likeliest sources are tried first.
        for sources in (filter(None, [masks.written[path]]), masks.reads, masks.known):
            fitting = {self._real(path, copy.data, source): source for source in sources}
            fitting.pop(b"", None)
            if len(fitting) > 1:
                break
            for real, source in fitting.items():
                masks.store.note_copy(real, path)
                self._host.replace(self._context.lineage.latest()[0], path, Content(copy.mode, real))
                return source
        return ""

    def _real(self, path: str, copy: bytes, source: str) -> bytes:
        """What the copy would hold had it been made outside. Empty if it is no copy of that source."""
        store, original = self._masks.store, read_regular(source) or b""
        shown = store.masked(original, source)
        # In a tool's settings, an edit could pair a login with another host.
        if not shown or (copy != shown.content and (is_tool_settings(path) or is_tool_settings(source))):
            return b""
        real = dotenv.unmasked(copy, shown.content, original) or b""
        seen_later = store.masked(real, path)
        return real if seen_later and seen_later.content == copy else b""

    def _line(self, copies: list[str], copiers: list[str], source: str) -> str:
        files = self._context.policy.files
        root = files.project.root
        names = first_few([path.removeprefix(root + "/") for path in copies], _MAX_NAMED)
        command = allow_command(Grant("files.show", files.spell(source)), root)
        where = names or f"the copy that {copiers[0]} made"
        return (
            f"stand-ins, and not the real secrets of {source.removeprefix(root + '/')}, are in {where}. "
            f"To let runs copy the real file: {command}"
        )
