"""Keeps the store within its age and size. What is worth least goes first, and of that the oldest."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress

from msgspec.structs import replace

from deedboxd.config.daemon_settings import UndoSettings
from deedboxd.host.undo import store
from deedboxd.host.undo.recording import spare_bytes
from deedboxd.host.undo.store import Record, Summary

# A folder without a header is either being made, or was being removed when the daemon died.
_ORPHAN_SECONDS = 600


def measured(record: Record, summary: Summary) -> Summary:
    """The summary, with what the record takes on the disk."""
    output = _bytes_in(record.folder + "/output")
    size = _bytes_in(record.folder) + _bytes_in(record.folder + "/source") + output
    return replace(summary, size=size, output_size=output)


def _bytes_in(folder: str) -> int:
    try:
        with os.scandir(folder) as entries:
            return sum(entry.stat(follow_symlinks=False).st_blocks * 512 for entry in entries)
    except FileNotFoundError:
        return 0


def drop_links(record: Record) -> None:
    """After an undo, the linked files are in the project again, and must not keep a second name."""
    for shelf in ("source", "output"):
        with suppress(FileNotFoundError), os.scandir(f"{record.folder}/{shelf}") as entries:
            for entry in entries:
                if entry.name.startswith("link-"):
                    os.unlink(entry)
    if summary := record.summary():
        record.write_json("summary", measured(record, summary))


def tidy(root: str, settings: UndoSettings, turn: AbstractContextManager[object]) -> None:
    """`turn` is held for each removal, so that no undo loses a record midway."""
    closed = sorted(_closed_records(root), key=lambda each: each[1].first)
    expiry = time.time_ns() - settings.keep_days * 86400 * 10**9
    kept = []
    for record, summary in closed:
        if summary.last < expiry:
            with turn:
                record.remove()
        else:
            kept.append((record, summary))
    if not kept:
        return
    excess = max(
        sum(summary.size for _, summary in kept) - (settings.max_megabytes << 20), -spare_bytes(root)
    )
    for record, summary in kept:
        if excess > 0 and summary.output_size:
            with turn:
                shutil.rmtree(record.folder + "/output", ignore_errors=True)
                with suppress(OSError):
                    record.write_json("summary", measured(record, summary))
            excess -= summary.output_size
    # The last record with changes stays, so that the latest accident can always be undone.
    changing = [each for each in kept if each[1].counts]
    for record, summary in [each for each in kept if not each[1].counts] + changing[:-1]:
        if excess > 0:
            with turn:
                record.remove()
            excess -= summary.size - summary.output_size


def _closed_records(root: str) -> Iterator[tuple[Record, Summary]]:
    for record in store.all_records(root):
        with suppress(FileNotFoundError):
            if not os.path.exists(record.folder + "/header"):
                if os.stat(record.folder).st_mtime < time.time() - _ORPHAN_SECONDS:
                    record.remove()
            elif summary := record.summary():
                yield record, summary
