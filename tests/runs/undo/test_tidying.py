"""The store's bounds."""

import os
import time
from contextlib import nullcontext

from deedboxd.config.daemon_settings import UndoSettings
from deedboxd.host.undo.store import Header, Record, Summary
from deedboxd.runs.undo import tidying


def stored(root, name, days_old, **mebibytes):
    record = Record(f"{root}/project/{name}")
    for shelf, size in mebibytes.items():
        os.makedirs(f"{record.folder}/{shelf}")
        record.append(f"{shelf}/pack", os.urandom(size << 20))
    record.write_json("header", Header(run=name, session="s", project="/p", command=""))
    moment = time.time_ns() - days_old * 86400 * 10**9
    record.write_json(
        "summary", tidying.measured(record, Summary(first=moment, last=moment, counts={"added": 1}))
    )


def test_age_goes_first_then_build_output_then_the_oldest_but_never_the_last(tmp_path):
    stored(tmp_path, "expired", 8, source=1)
    stored(tmp_path, "old", 2, source=2)
    stored(tmp_path, "new", 1, source=2, output=3)

    def left(megabytes):
        tidying.tidy(str(tmp_path), UndoSettings(max_megabytes=megabytes), nullcontext())
        return sorted(f"{pack.parent.parent.name} {pack.parent.name}" for pack in tmp_path.rglob("pack"))

    assert left(100) == ["new output", "new source", "old source"]
    assert left(5) == ["new source", "old source"]
    assert left(1) == ["new source"]
