"""Keeps the log within its age and size.

Past the size cap, these go in turn, until a tenth of the cap is free:

1. the allowed deeds and probes of any run that holds more than its share, a tenth of the cap;
2. oldest first, whole runs that have no finding, and the allowed deeds and probes of the others;
3. the newest findings of any run that holds more than its share, misses last;
4. oldest first, whole runs.

So one noisy run pays for its own noise before any older finding does.
"""

import sqlite3
import time
from collections.abc import Callable, Iterator
from itertools import islice

from msgspec import Struct

from deedboxd.config.daemon_settings import LogSettings
from deedboxd.log import chain, entries

_NO_FINDINGS = (entries.ALLOWED, entries.PROBES)
_FINDINGS = (entries.FORBIDDEN, entries.MISSES)
# Runs wait while a step is applied, so steps are small.
_STEP = 50


class Drop(Struct, frozen=True):
    """Some of a run's entries, or with no seqs the whole run."""

    run: int
    seqs: list[int] = []


def used_bytes(db: sqlite3.Connection) -> int:
    query = (
        "SELECT (page_count - freelist_count) * page_size"
        " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    )
    return int(db.execute(query).fetchall()[0][0])


def steps(db: sqlite3.Connection, limits: LogSettings, live: Callable[[str], bool]) -> Iterator[list[Drop]]:
    """What to drop. Apply each step before asking for the next. A live run is never dropped whole."""
    cutoff = time.time() - limits.keep_days * 86400
    # Runs are in order of time, so the search stops at the first one that is young enough.
    query = "SELECT seq, id FROM runs WHERE seq < coalesce((SELECT min(seq) FROM runs WHERE time >= ?), 9e18)"
    old = db.execute(query, (cutoff,)).fetchall()
    expired = (Drop(run) for run, name in old if not live(name))
    while step := list(islice(expired, _STEP)):
        yield step
    cap = limits.max_megabytes << 20
    if used_bytes(db) <= cap:
        return
    drops = _by_worth(db, cap // 10, live)
    while (excess := used_bytes(db) - cap * 9 // 10) > 0:
        step = []
        for drop, size in islice(drops, _STEP):
            step.append(drop)
            excess -= size
            if excess <= 0:
                break
        if not step:
            return
        yield step


def _by_worth(db: sqlite3.Connection, share: int, live: Callable[[str], bool]) -> Iterator[tuple[Drop, int]]:
    """Everything that can go, the least missed first, with its size. Sizes are read as they are needed."""
    sizes = "SELECT run, sum(length(body)) AS size FROM entries WHERE run GROUP BY run HAVING size > ?"
    parts = "SELECT seq, kind, length(body) FROM entries WHERE run = ? ORDER BY seq DESC"
    gone: set[int] = set()

    def held(run: int) -> list[tuple[int, str, int]]:
        return [part for part in db.execute(parts, (run,)).fetchall() if part[0] not in gone]

    def trim(run: int, kinds: tuple[str, ...], keep: int) -> Iterator[tuple[Drop, int]]:
        found = held(run)
        excess = sum(size for _, _, size in found) - keep
        seqs, freed = [], 0
        for seq, _, size in (part for kind in kinds for part in found if part[1] == kind):
            if freed >= excess:
                break
            seqs.append(seq)
            freed += size
        if seqs:
            gone.update(seqs)
            yield Drop(run, seqs), freed

    def whole(run: int) -> tuple[Drop, int]:
        return Drop(run), sum(size for _, _, size in held(run))

    noisy = [run for run, _ in db.execute(sizes + " ORDER BY size DESC", (share,)).fetchall()]
    for run in noisy:
        yield from trim(run, _NO_FINDINGS, share)
    spared = []
    for run, name in db.execute("SELECT seq, id FROM runs ORDER BY seq").fetchall():
        if live(name) or any(kind in _FINDINGS for _, kind, _ in held(run)):
            spared.append((run, name))
            yield from trim(run, _NO_FINDINGS, 0)
        else:
            yield whole(run)
    for run in noisy:
        yield from trim(run, _FINDINGS, share)
    yield from (whole(run) for run, name in spared if not live(name))


def apply(db: sqlite3.Connection, head: chain.Head, step: list[Drop]) -> chain.Head:
    """Drops entries and says so in the chain, within the caller's transaction."""
    seqs: list[int] = []
    for drop in step:
        if drop.seqs:
            query = "DELETE FROM entries WHERE seq = ? RETURNING deeds"
            deeds = sum(count for seq in drop.seqs for (count,) in db.execute(query, (seq,)).fetchall())
            head = chain.append(db, head, drop.run, entries.DROPPED, deeds, b"{}")
            seqs += drop.seqs
        else:
            rows = db.execute("DELETE FROM entries WHERE run = ? RETURNING seq", (drop.run,))
            seqs += (seq for (seq,) in rows)
            db.execute("DELETE FROM runs WHERE seq = ?", (drop.run,))
    # Nothing before the oldest run needs its link any more.
    (cut,) = db.execute("SELECT coalesce(min(seq) - 1, ?) FROM runs", (head.seq,)).fetchone()
    record = chain.Dropped([seq for seq in seqs if seq > cut])
    for (link,) in db.execute("SELECT link FROM chain WHERE seq = ?", (cut,)).fetchall():
        record = chain.Dropped(record.seqs, cut, link.hex())
        db.execute("DELETE FROM chain WHERE seq <= ?", (cut,))
        db.execute("DELETE FROM entries WHERE seq <= ?", (cut,))
    return chain.append(db, head, 0, entries.DROPPED, 0, entries.encode(record))
