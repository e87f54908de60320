"""The log: every run and deed, masked, folded and hash-chained, in one SQLite file."""

import logging
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress

from msgspec import Struct
from msgspec.structs import replace

from deedbox.api.text import printable
from deedboxd.config.daemon_settings import LogSettings
from deedboxd.errors import Refusal
from deedboxd.log import chain, database, entries, prune
from deedboxd.log.reader import Reader, Selection
from deedboxd.policy.deeds import Deed, Outcome, RunRecord
from deedboxd.policy.masking import Masker, secrets_in

# A commit writes about this much besides its entries.
_COMMIT_BYTES = 24 * 1024
_TIDY_AFTER_BYTES = 4 << 20
_TIDY_AFTER_SECONDS = 3600
_MAX_UNSAVED_BYTES = 64 << 20


class _Live(Struct):
    """A run that may still have processes."""

    record: RunRecord
    masker: Masker


class _Batch(Struct):
    run_id: str
    live: _Live | None
    parts: list[tuple[str, int, bytes]]


def masker_for(run: RunRecord, secrets: frozenset[str]) -> Masker:
    """Masks these values, and those that the run's command holds."""
    values = secrets | secrets_in(run.command)
    # A variable with a secret-looking name often holds only the path of a socket or a key.
    return Masker(value for value in values if not (value.startswith("/") and os.path.lexists(value)))


class Log:
    """Safe to use from any thread. Making one never fails: a fault is raised by each call that meets it.

    A run is `begin`, any number of `add`, `end`, perhaps more `add`, and last `release`.
    What a call stored survives the daemon's death as soon as the call returns. What `add` or `end` could not
    store waits in memory, and no run begins until it is in the log.
    """

    def __init__(self, path: str, limits: Callable[[], LogSettings] = LogSettings) -> None:
        self.path = os.path.abspath(path)
        self._limits = limits
        self._changed = threading.Condition()
        self._db: sqlite3.Connection | None = None
        self._inodes = (0, 0)
        # When the file was last changed by this daemon, or found sound.
        self._sound_at = 0
        self._unsaved: list[_Batch] = []
        self._unsaved_bytes = 0
        self._damage: Exception | None = None
        self._head = chain.Head()
        self._live: dict[str, _Live] = {}
        self._closed = False
        self._untidy_bytes = 0
        self._tidy_at = 0.0
        self._tidying = threading.Lock()

    def begin(self, run: RunRecord, secrets: frozenset[str] = frozenset()) -> None:
        """Records a run's start. `secrets` are values to mask in all its records."""
        self._limits()
        masker = masker_for(run, secrets)
        record = replace(run, command=entries.clip(masker.text(run.command)), session=printable(run.session))
        self._save()
        with self._writing() as db:
            self._check_foreign_writes()
            if self._damage:
                raise self._damage
            self._insert_run(db, record)
        self._live[run.id] = _Live(record, masker)

    def add(self, run_id: str, deeds: Sequence[Deed]) -> None:
        if deeds:
            self._append(run_id, entries.encode_deeds(deeds, self._masker(run_id)))

    def end(self, run_id: str, outcome: Outcome) -> None:
        self._append(run_id, [(entries.END, 0, entries.encode(outcome))])

    def release(self, run_id: str) -> None:
        """Forgets the run's secrets, once its last process is gone and its last deed is added."""
        self._live.pop(run_id, None)

    def mask(self, run_id: str, text: str) -> str:
        return self._masker(run_id).text(text)

    def masked(self, run_id: str, deed: Deed) -> Deed:
        return self._masker(run_id).deed(deed)

    def deeds(self, selection: Selection) -> Iterator[tuple[RunRecord, Deed]]:
        """Folded deeds, run by run, oldest first."""
        with self.reader() as reader:
            for run in reader.runs(reader.resolve(selection)):
                for deed in run.deeds:
                    yield run.record, deed

    @contextmanager
    def reader(self) -> Iterator[Reader]:
        with suppress(Refusal):
            self._save()
        with self._reading() as db:
            yield Reader(db)

    def head(self) -> chain.Head:
        with self._explained(), self._changed:
            return self._catch_up(self._open())

    def wait(self, seen: chain.Head, seconds: float) -> bool:
        """Waits for the log to move on from a head, and tells whether it did."""
        with self._changed:
            return self._changed.wait_for(lambda: self._head != seen, seconds)

    def verify(self, earlier: bytes = chain.GENESIS) -> chain.Verified:
        """Checks the whole chain, and that it passes through an earlier head."""
        missing, written = {earlier}, self.head()
        with self._reading() as db:
            verified = chain.verify(db, missing)
            if verified.head.seq < written.seq:
                raise database.Damage(f"the entries after {verified.head.seq} were removed")
        if missing:
            raise Refusal(
                f"the log's chain does not pass through {earlier.hex()}: the log was rewritten or cut "
                "short, or that head is another log's, or older than all that is kept"
            )
        return verified

    def tidy(self) -> None:
        """Applies the age and size limits, and moves the write-ahead file into the database."""
        with self._tidying, self._reading() as db:
            inodes = self._inodes
            if self._damage:
                return
            for step in prune.steps(db, self._limits(), self._live.__contains__):
                db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
                with self._writing() as writer:
                    if self._inodes != inodes:
                        return
                    self._head = prune.apply(writer, self._head, step)
            # The bulk is copied while runs go on. The file can start over only once the rest is too.
            db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
            with self._changed:
                writer = self._open()
                writer.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(PASSIVE)")
                # The first write after a checkpoint pays for an fsync, so it is this one and not a run's.
                writer.execute(f"PRAGMA user_version = {database.VERSION}")
                self._sound_at = os.stat(self.path).st_mtime_ns

    def close(self) -> None:
        try:
            self._save()
        except Refusal as error:
            logging.error("the last deeds of the runs that this fault ended are lost: %s", error)
        with self._tidying, self._changed:
            self._closed = True
            if self._db:
                self._disconnect()
                database.keep_room_to_reopen(self.path)

    def _masker(self, run_id: str) -> Masker:
        live = self._live.get(run_id)
        return live.masker if live else Masker()

    def _insert_run(self, db: sqlite3.Connection, record: RunRecord) -> int:
        seq = self._head.seq + 1
        row = (seq, record.id, record.session, record.time)
        if not db.execute("INSERT OR IGNORE INTO runs VALUES (?, ?, ?, ?)", row).rowcount:
            raise Refusal(f"the log has a run {record.id} already")
        self._insert(db, seq, entries.BEGIN, 0, entries.encode(record))
        return seq

    def _insert(self, db: sqlite3.Connection, run: int, kind: str, deeds: int, body: bytes) -> None:
        self._head = chain.append(db, self._head, run, kind, deeds, body)
        self._untidy_bytes += len(body)

    def _append(self, run_id: str, parts: list[tuple[str, int, bytes]]) -> None:
        batch = _Batch(run_id, self._live.get(run_id), parts)
        with self._changed:
            try:
                self._save()
                self._store([batch])
            except Refusal:
                if batch.live and self._unsaved_bytes < _MAX_UNSAVED_BYTES:
                    self._unsaved.append(batch)
                    self._unsaved_bytes += sum(len(body) for _, _, body in parts)
                raise

    def _save(self) -> None:
        with self._changed:
            if self._unsaved:
                self._store(self._unsaved)
                self._unsaved, self._unsaved_bytes = [], 0

    def _store(self, batches: list[_Batch]) -> None:
        with self._writing() as db:
            for batch in batches:
                if found := db.execute("SELECT seq FROM runs WHERE id = ?", (batch.run_id,)).fetchone():
                    run = found[0]
                elif batch.live:
                    # The log was moved aside while the run went on.
                    run = self._insert_run(db, batch.live.record)
                else:
                    raise Refusal(f"the log has no run {batch.run_id}")
                for part in batch.parts:
                    self._insert(db, run, *part)

    def _check_foreign_writes(self) -> None:
        """The writer works from its cache, and would go on over a file that something else overwrote."""
        changed_at = os.stat(self.path).st_mtime_ns
        if changed_at != self._sound_at and not self._tidying.locked():
            self._damage = self._damage or database.find_damage(self.path)
            self._sound_at = changed_at

    def _open(self) -> sqlite3.Connection:
        """The writer's connection, made anew if the file was moved, replaced or deleted."""
        if self._closed:
            raise Refusal("the daemon is stopping; try again")
        if self._db is None or database.inodes(self.path) != self._inodes:
            self._disconnect()
            self._damage = None
            db = database.open_for_writing(self.path)
            self._head, self._inodes = chain.read_head(db), database.inodes(self.path)
            self._sound_at = os.stat(self.path).st_mtime_ns
            self._db = db
        return self._db

    def _catch_up(self, db: sqlite3.Connection) -> chain.Head:
        """Follows what another process appended, but never goes back: removed entries must leave a gap."""
        if (head := chain.read_head(db)).seq > self._head.seq:
            self._head = head
        return self._head

    def _disconnect(self) -> None:
        if self._db:
            self._db.close()
            self._db = None

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, database.Damage) as error:
            # No run begins on a file that SQLite finds broken, since its deeds might never be read.
            if isinstance(error, sqlite3.Error) and database.is_damage(error):
                self._damage = database.Damage(str(error))
            raise database.explain(self.path, error) from None

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection]:
        with self._explained():
            with self._changed:
                self._open()
                db = database.connect(self.path)
            with closing(db):
                yield db

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._changed, self._explained():
            db = self._open()
            before = self._head
            try:
                db.execute("BEGIN IMMEDIATE")
                self._catch_up(db)
                yield db
                db.execute("COMMIT")
            except BaseException:
                self._head = before
                db.rollback()
                raise
            self._changed.notify_all()
            self._untidy_bytes += _COMMIT_BYTES
            due = self._untidy_bytes > _TIDY_AFTER_BYTES or time.monotonic() > self._tidy_at
            if due and not self._tidying.locked():
                self._untidy_bytes, self._tidy_at = 0, time.monotonic() + _TIDY_AFTER_SECONDS
                threading.Thread(target=self._tidy_quietly, name="tidy-log", daemon=True).start()

    def _tidy_quietly(self) -> None:
        try:
            self.tidy()
        except Refusal as error:
            if not self._closed:
                logging.warning("the log was not tidied: %s", error)
