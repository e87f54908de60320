"""Reads runs and deeds back. No query stays open between results, so a slow reader holds up nothing."""

import sqlite3
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from deedbox.api.text import printable
from deedboxd.errors import Refusal
from deedboxd.log import chain, entries
from deedboxd.log.database import Damage, is_damage
from deedboxd.policy.deeds import Deed, Outcome, RunRecord


class Selection(Struct, frozen=True, kw_only=True):
    """Which runs, and which of their deeds. Every condition that is set must hold."""

    # A run's id, or the start of one.
    run: str | None = None
    session: str | None = None
    project: str | None = None
    # When the run began, in seconds since the Unix epoch.
    since: float | None = None
    until: float | None = None
    # Only this many of the newest runs. True is the last one.
    last: int = 0
    missed: bool = False
    denied: bool = False
    # Denied or audited, probes included.
    forbidden: bool = False

    def kinds(self) -> tuple[str, ...]:
        if self.missed:
            return (entries.MISSES,)
        return entries.DEED_KINDS[1:] if self.denied or self.forbidden else entries.DEED_KINDS


class StoredRun(Struct, frozen=True):
    record: RunRecord
    # None while it runs, or if the daemon died first.
    outcome: Outcome | None
    # How many of its deeds the size cap took.
    dropped: int
    deeds: Iterator[Deed]


class Reader:
    """A view of the log as it was when the reader was made."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self.head = chain.read_head(db)
        self._damage: Exception | None = None

    def resolve(self, selection: Selection) -> Selection:
        """The selection with its run's whole id. Refuses a run or a session that is not there."""
        if selection.session is not None:
            name = printable(selection.session)
            if not self._db.execute("SELECT 1 FROM runs WHERE session = ? LIMIT 1", (name,)).fetchall():
                raise Refusal(f"the log has no session named '{name}'; `deedbox log` lists the latest runs")
        if selection.run is None:
            return selection
        start = printable(selection.run)
        query = "SELECT id FROM runs WHERE id >= ? AND id < ? ORDER BY id LIMIT 5"
        found: list[str] = [row[0] for row in self._db.execute(query, (start, start + "\U0010ffff"))]
        if not found:
            raise Refusal(f"the log has no run '{start}'; `deedbox log` lists the latest runs")
        if len(found) > 1 and found[0] != start:
            raise Refusal(f"several runs start with '{start}', such as {', '.join(found)}: give more of it")
        return replace(selection, run=found[0])

    def runs(self, selection: Selection, after: int = 0) -> Iterator[StoredRun]:
        """Runs in the order they began, with what entries past `after` hold. Damage is raised at the end."""
        for run in self._select(selection, after):
            if stored := self._run(run, selection, after):
                yield stored
        if self._damage:
            raise self._damage

    def batches(self, after: int, last: int) -> Iterator[tuple[chain.Head, RunRecord, list[Deed]]]:
        """A stretch of the entries that hold deeds, in the order they were written."""
        query = (
            "SELECT seq, link, run FROM entries JOIN chain USING (seq)"
            f" WHERE seq > ? AND seq <= ? AND entries.kind IN {entries.DEED_KINDS} ORDER BY seq"
        )
        for seq, link, run in self._db.execute(query, (after, last)).fetchall():
            if (begin := self._body(run)) and (body := self._body(seq)):
                record = entries.decode(begin, RunRecord)
                yield chain.Head(seq, link), record, list(entries.decode_deeds(body))

    def holds(self, head: chain.Head) -> bool:
        """Whether this log went through that head, as far as its chain still reaches back."""
        found = self.head_at(head.seq)
        return found == head or found.seq > head.seq

    def head_at(self, seq: int) -> chain.Head:
        """The head as it was at that entry, or at the first later one that the chain still has."""
        query = "SELECT seq, link FROM chain WHERE seq >= ? ORDER BY seq LIMIT 1"
        rows = self._db.execute(query, (seq,)).fetchall()
        return chain.Head(*rows[0]) if rows else chain.Head()

    def _select(self, selection: Selection, after: int) -> list[int]:
        conditions = {
            "seq <= ?": self.head.seq,
            "id = ?": selection.run,
            "session = ?": selection.session and printable(selection.session),
            "time >= ?": selection.since,
            "time < ?": selection.until,
            "seq IN (SELECT run FROM entries NOT INDEXED WHERE seq > ?)": after or None,
        }
        given = {condition: value for condition, value in conditions.items() if value is not None}
        where = " AND ".join(given)
        if selection.kinds() != entries.DEED_KINDS and not (after or selection.last or selection.run):
            # The first test is the index's own, which lets SQLite use it.
            kinds = ", ".join(map(repr, selection.kinds()))
            where += (
                " AND seq IN (SELECT run FROM entries INDEXED BY findings"
                f" WHERE kind IN ('probes', 'forbidden', 'misses') AND kind IN ({kinds}))"
            )
        found: list[int] = []
        rows = self._db.execute(f"SELECT seq FROM runs WHERE {where} ORDER BY seq DESC", [*given.values()])
        for (run,) in rows:
            if selection.project is None or (
                (body := self._body(run)) and entries.decode(body, RunRecord).project == selection.project
            ):
                found.append(run)
                if len(found) == selection.last:
                    break
        rows.close()
        return found[::-1]

    def _run(self, run: int, selection: Selection, after: int) -> StoredRun | None:
        if not (begin := self._body(run)):
            return None
        kinds = (entries.END, entries.DROPPED, *selection.kinds())
        query = f"SELECT seq, kind, deeds FROM entries WHERE run = ? AND kind IN {kinds} AND seq <= ?"
        outcome, dropped, batches = None, 0, []
        for seq, kind, deeds in sorted(self._db.execute(query, (run, self.head.seq))):
            if kind == entries.DROPPED:
                dropped += deeds
            elif kind == entries.END:
                outcome = entries.decode(body, Outcome) if (body := self._body(seq)) else None
            elif seq > after:
                batches.append(seq)
        found = (deed for seq in batches if (body := self._body(seq)) for deed in entries.decode_deeds(body))
        wanted = (deed for deed in found if deed.decision == "denied" or not selection.denied)
        return StoredRun(entries.decode(begin, RunRecord), outcome, dropped, entries.fold(wanted))

    def _body(self, seq: int) -> bytes | None:
        """An entry's body, unless it was dropped or is damaged. What is sound can still be read."""
        query = (
            "SELECT digest, run, entries.kind, deeds, body FROM entries JOIN chain USING (seq) WHERE seq = ?"
        )
        try:
            for digest, run, kind, deeds, body in self._db.execute(query, (seq,)).fetchall():
                if digest == chain.digest_of(run, kind, deeds, body):
                    return bytes(body)
                self._damage = Damage(f"entry {seq} was changed")
        except sqlite3.Error as error:
            if not is_damage(error):
                raise
            self._damage = error
        return None
