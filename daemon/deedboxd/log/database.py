"""The log's SQLite file: its schema, opening it, and what its errors mean to a user."""

import os
import shlex
import sqlite3
import time
from contextlib import closing, suppress

from deedboxd.errors import Refusal

VERSION = 1
_WAL_INDEX_BYTES = 32 * 1024
_APPLICATION = int.from_bytes(b"deed")
_SCHEMA = f"""
BEGIN;
-- Append-only. A row outlives its entry, so the chain still holds when entries are dropped.
CREATE TABLE chain (seq INTEGER PRIMARY KEY, kind TEXT NOT NULL, digest BLOB NOT NULL, link BLOB NOT NULL);
-- `run` is the seq of the run's begin entry, or 0. `deeds` is how many attempts the entry stands for.
CREATE TABLE entries (
    seq INTEGER PRIMARY KEY, run INTEGER NOT NULL, kind TEXT NOT NULL, deeds INTEGER NOT NULL,
    body BLOB NOT NULL
);
CREATE INDEX entries_by_run ON entries (run, kind);
CREATE INDEX findings ON entries (kind, run) WHERE kind IN ('probes', 'forbidden', 'misses');
-- An index of the begin entries.
CREATE TABLE runs (
    seq INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, session TEXT NOT NULL, time REAL NOT NULL
);
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {VERSION};
COMMIT;
"""


class Damage(Exception):
    """The file does not hold what Deedbox wrote."""


def connect(path: str) -> sqlite3.Connection:
    """A connection to a log that exists."""
    os.stat(path)
    db = sqlite3.connect(path, timeout=10, isolation_level=None, check_same_thread=False)
    db.text_factory = os.fsdecode
    return db


def open_for_writing(path: str) -> sqlite3.Connection:
    """Makes the log if there is none. A file that is not this version's log is left as it is."""
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    db = connect(path)
    try:
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if not version and not db.execute("SELECT 1 FROM sqlite_master").fetchall():
            db.executescript("PRAGMA auto_vacuum = INCREMENTAL;" + _SCHEMA)
        elif version > VERSION:
            raise Refusal(
                f"the log {path} was written by a newer Deedbox (format {version}; this one reads "
                f"{VERSION}). Upgrade Deedbox, or {way_on(path)}"
            )
        elif db.execute("PRAGMA application_id").fetchone() != (_APPLICATION,):
            raise Damage("it is another program's database")
        # A commit then survives the daemon's death without an fsync. Checkpoints are made off the run's path.
        db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 0;"
            "PRAGMA journal_size_limit = 1048576;"
        )
    except BaseException:
        db.close()
        raise
    return db


def inodes(path: str) -> tuple[int, int]:
    """Changes when the file, or its write-ahead file, is moved, replaced or deleted."""
    try:
        return os.stat(path).st_ino, os.stat(path + "-wal").st_ino
    except FileNotFoundError:
        return 0, 0


def keep_room_to_reopen(path: str) -> None:
    """SQLite deletes its index of the write-ahead file on closing, and cannot read without room for it."""
    with suppress(OSError), open(os.open(path + "-shm", os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600)) as file:
        os.posix_fallocate(file.fileno(), 0, _WAL_INDEX_BYTES)


def find_damage(path: str) -> Damage | None:
    """Reads the whole file."""
    with closing(connect(path)) as db:
        (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
    return None if verdict == "ok" else Damage(verdict.splitlines()[-1])


def way_on(path: str) -> str:
    aside = shlex.quote(os.path.dirname(path) + time.strftime("/old-log-%Y%m%d-%H%M%S"))
    return f"keep it and begin a new one with: mkdir {aside} && mv {shlex.quote(path)}* {aside}"


def is_damage(error: Exception) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    # SQLITE_ERROR is what a missing table or column gives.
    broken = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT)
    return isinstance(error, Damage) or code in broken


def explain(path: str, error: Exception) -> Refusal:
    if is_damage(error):
        return Refusal(f"the log {path} is damaged ({error}). To go on, {way_on(path)}")
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    full = code == sqlite3.SQLITE_FULL
    with suppress(OSError):
        full |= os.statvfs(os.path.dirname(path)).f_bavail < 16
    if full:
        return Refusal(
            f"cannot write the log {path}: the disk is full. Free some space and try again; "
            "what the log holds is safe"
        )
    if code == sqlite3.SQLITE_BUSY:
        return Refusal(f"another program has locked the log {path}. Close it and try again")
    cause = error.strerror if isinstance(error, OSError) else error
    return Refusal(f"cannot use the log {path}: {cause}. It must be a file that you can read and write")
