"""The hash chain: appending to it, and checking it.

Entries never change. Each adds a link, the hash of the link before it and of the entry's digest.
Dropping an entry keeps its digest, and is itself recorded in a `dropped` entry. The chain has no key:
it proves something against a determined editor only together with a head that was kept elsewhere.
"""

import sqlite3
from hashlib import sha256

from msgspec import Struct

from deedboxd.log import entries
from deedboxd.log.database import Damage
from deedboxd.policy.deeds import RunRecord

GENESIS = bytes(32)


class Head(Struct, frozen=True):
    seq: int = 0
    link: bytes = GENESIS


class Dropped(Struct, frozen=True, omit_defaults=True):
    """The body of a `dropped` entry."""

    seqs: list[int] = []
    # Set when the start of the chain was cut off: the last entry that went, and its link in hex.
    cut: int = 0
    link: str = ""


class Verified(Struct, frozen=True):
    head: Head
    entries: int
    dropped: int
    dropped_findings: int


def digest_of(run: int, kind: str, deeds: int, body: bytes) -> bytes:
    if not isinstance(body, bytes):
        return b""
    return sha256(f"{run} {kind!a} {deeds} ".encode() + body).digest()


def _next(head: Head, kind: str, digest: bytes) -> Head:
    return Head(head.seq + 1, sha256(head.link + f" {head.seq + 1} {kind!a} ".encode() + digest).digest())


def read_head(db: sqlite3.Connection) -> Head:
    rows = db.execute("SELECT seq, CAST(link AS BLOB) FROM chain ORDER BY seq DESC LIMIT 1").fetchall()
    return Head(*rows[0]) if rows else Head()


def append(db: sqlite3.Connection, head: Head, run: int, kind: str, deeds: int, body: bytes) -> Head:
    digest = digest_of(run, kind, deeds, body)
    head = _next(head, kind, digest)
    db.execute("INSERT INTO chain VALUES (?, ?, ?, ?)", (head.seq, kind, digest, head.link))
    db.execute("INSERT INTO entries VALUES (?, ?, ?, ?, ?)", (head.seq, run, kind, deeds, body))
    return head


def _drops(db: sqlite3.Connection) -> tuple[Head, set[int]]:
    """Where the chain starts, and the entries that it says were dropped."""
    start, seqs = Head(), set()
    for seq, body in db.execute("SELECT seq, body FROM entries WHERE kind = 'dropped' ORDER BY seq"):
        try:
            record = entries.decode(body, Dropped)
            start = Head(record.cut, bytes.fromhex(record.link)) if record.cut else start
        except (ValueError, TypeError):
            raise Damage(f"entry {seq} was changed") from None
        seqs.update(record.seqs)
    return start, seqs


def verify(db: sqlite3.Connection, earlier: set[bytes]) -> Verified:
    """Raises Damage at the first fault. Takes the links that it passes out of `earlier`."""
    db.execute("BEGIN")
    if (fault := db.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
        raise Damage(" ".join(fault.split()))
    head, excused = _drops(db)
    earlier -= {GENESIS, head.link}
    kept = runs = dropped = dropped_findings = 0
    for seq, kind, digest, link, run, entry_kind, deeds, body, *indexed in db.execute(
        "SELECT seq, chain.kind, CAST(digest AS BLOB), link, run, entries.kind, deeds, body,"
        " id, session, time FROM chain LEFT JOIN entries USING (seq) LEFT JOIN runs USING (seq) ORDER BY seq"
    ):
        head = _next(head, kind, digest)
        if seq != head.seq or (body is None and seq not in excused):
            raise Damage(f"entry {head.seq} was removed")
        if link != head.link or (body is not None and digest != digest_of(run, entry_kind, deeds, body)):
            raise Damage(f"entry {seq} was changed")
        earlier.discard(link)
        if body is None:
            dropped += 1
            dropped_findings += kind in (entries.FORBIDDEN, entries.MISSES)
            continue
        kept += 1
        if kind == entries.BEGIN:
            runs += 1
            record = entries.decode(body, RunRecord)
            if indexed != [record.id, record.session, record.time]:
                raise Damage(f"the index of run {record.id} was changed")
    if db.execute("SELECT (SELECT count(*) FROM entries), count(*) FROM runs").fetchone() != (kept, runs):
        raise Damage("it holds entries that are not in the chain")
    return Verified(head, kept, dropped, dropped_findings)
