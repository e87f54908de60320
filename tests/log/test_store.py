import os
import re
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from deedboxd.config.daemon_settings import LogSettings
from deedboxd.errors import Refusal
from deedboxd.log.reader import Selection
from deedboxd.log.store import Log
from deedboxd.policy.deeds import Grant, Outcome
from logs import deed, push, record, store

TESTS = str(Path(__file__).parent.parent)


def found(log, **selection):
    return [deed for _, deed in log.deeds(Selection(**selection))]


def runs(log, **selection):
    return list(dict.fromkeys(run.id for run, _ in log.deeds(Selection(**selection))))


def edit(log, script):
    with closing(sqlite3.connect(log.path)) as db:
        db.executescript(script)


def follow_advice(refusal):
    subprocess.run(re.search("mkdir .*", str(refusal.value))[0], shell=True, check=True)


def test_every_field_comes_back_even_if_it_is_not_utf8(log):
    odd = os.fsdecode(b"caf\xe9 \xff\n") + "é😀"
    given = push(
        argv=(odd, ""), chain=(odd,), note=odd, destination=odd, grant=Grant("files.write", odd), pid=3
    )
    store(log, "r", [given], command=odd, cwd=odd)
    [(run, back)] = log.deeds(Selection())
    assert (run.command, run.cwd, back) == (odd, odd, given)


def test_equal_deeds_fold_across_batches_and_processes_and_after_the_end(log):
    log.begin(record("r"))
    log.add("r", [deed("a:443", "connect", pid=pid, sent=1, received=10) for pid in (1, 2)])
    log.end("r", Outcome(status=0))
    log.add("r", [deed("a:443", "connect", pid=3, sent=5), deed("a:443", "connect", decision="denied")])
    assert [(d.pid, d.count, d.sent, d.received) for d in found(log)] == [(1, 3, 7, 20), (0, 1, 0, 0)]


def test_selections(log):
    store(log, "aa1", [push(), deed()], time=time.time() - 100)
    store(log, "aa2", [deed(decision="audited")], session="other", project="/q")
    store(log, "b", [deed(decision="denied", probe=True), deed()])
    assert runs(log, last=1) == runs(log, run="b") == ["b"]
    assert runs(log, session="other") == runs(log, project="/q") == ["aa2"]
    assert runs(log, missed=True) == runs(log, until=time.time() - 50) == ["aa1"]
    assert runs(log, denied=True) == ["aa1", "b"]
    assert len(found(log, forbidden=True)) == 3
    assert found(log, last=1, missed=True) == []
    with pytest.raises(Refusal, match=r"several runs.*aa1, aa2"):
        found(log, run="aa")


def test_no_secret_reaches_the_file(log):
    log.begin(
        record("r", "TOKEN=spelled0ut; send $TOKEN known-value"), frozenset({"known-value", "/usr/bin"})
    )
    leak = deed(
        "/usr/bin/known-value",
        argv=("send", "spelled0ut"),
        note="known-value",
        grant=Grant("k", "known-value"),
    )
    log.add("r", [leak])
    assert log.masked("r", leak) == found(log)[0]
    stored = b"".join(path.read_bytes() for path in Path(log.path).parent.iterdir())
    assert b"/usr/bin/[masked]" in stored
    assert b"known-value" not in stored and b"spelled0ut" not in stored


def test_a_long_argv_is_kept_for_the_exec_but_not_for_each_of_its_deeds(log):
    argv = ("rm", *(f"file{n}" for n in range(3000)))
    store(log, "r", [deed("/bin/rm", "exec", argv=argv), *(deed(name, "delete", argv=argv) for name in argv)])
    first, second, *_ = found(log)
    assert first.argv == argv
    assert second.argv[:3] == argv[:3] and second.argv[-1].endswith("more characters]")


def test_runs_on_many_threads_keep_their_own_deeds(log):
    def work(n):
        log.begin(record(f"r{n}"))
        for batch in range(20):
            log.add(f"r{n}", [deed(f"r{n}/{batch}")])

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(64)))
    pairs = [(run.id, deed.target) for run, deed in log.deeds(Selection())]
    assert sorted(pairs) == sorted((f"r{n}", f"r{n}/{batch}") for n in range(64) for batch in range(20))
    assert log.verify().entries == 64 * 21


def test_an_ended_run_survives_kill_9(log):
    script = f"""if 1:
        from deedboxd.log.store import Log
        from logs import *
        log = Log({log.path!r})
        for n in range(10**6):
            store(log, f"r{{n}}", [push(), deed()])
            print(f"r{{n}}", flush=True)"""
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=TESTS, stdout=subprocess.PIPE, text=True
    ) as child:
        ended = [child.stdout.readline().strip() for _ in range(300)]
        child.kill()
    assert runs(log, missed=True)[:300] == ended
    assert log.verify().entries >= 1200


def test_a_full_disk_is_named_and_loses_nothing(tmp_path):
    script = f"""if 1:
        import contextlib, os, pytest
        from deedboxd.log.store import *
        from deedboxd.errors import Refusal
        from logs import *
        os.chdir({str(tmp_path)!r})
        log = Log("log.sqlite")
        store(log, "before", [push()])
        log.tidy()
        with contextlib.suppress(OSError), open("filler", "wb", 0) as filler:
            while True:
                filler.write(bytes(4096))
        with pytest.raises(Refusal, match="the disk is full"):
            for n in range(1000):
                store(log, f"r{{n}}", [deed()])
        assert len(list(log.deeds(Selection(missed=True)))) == 1
        os.remove("filler")
        store(log, "after", [push()])
        log.verify()
        print(*(run.id for run, _ in log.deeds(Selection(missed=True))))"""
    mount = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=2m none "$0" && exec "$@"', tmp_path]
    result = subprocess.run([*mount, sys.executable, "-c", script], cwd=TESTS, capture_output=True, text=True)
    assert result.stdout == "before after\n", result.stderr


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda log: Path(log.path).write_bytes(b"not a database" * 500), "is damaged"),
        (lambda log: os.truncate(log.path, 9000), "is damaged"),
        (lambda log: edit(log, "PRAGMA user_version = 99"), "newer Deedbox"),
        (lambda log: edit(log, "PRAGMA application_id = 1"), "another program's"),
    ],
)
def test_a_spoiled_log_is_refused_and_kept_and_the_advice_works(log, spoil, cause):
    store(log, "old", [push()])
    log.close()
    spoil(log)
    content = Path(log.path).read_bytes()
    with closing(Log(log.path)) as again:
        with pytest.raises(Refusal, match=cause) as refusal:
            again.begin(record("new"))
        follow_advice(refusal)
        store(again, "new", [push()])
        assert runs(again) == ["new"]
    assert [path.read_bytes() for path in Path(log.path).parent.glob("old-log-*/log.sqlite")] == [content]


def test_a_log_that_is_moved_aside_during_a_run_keeps_its_part(log, tmp_path):
    log.begin(record("r"))
    log.add("r", [deed("first")])
    log.tidy()
    log.add("r", [deed("second")])
    subprocess.run(f"mv {log.path}* {tmp_path}", shell=True, check=True)
    log.add("r", [deed("third")])
    assert [deed.target for deed in found(log)] == ["third"]
    with closing(Log(str(tmp_path / "log.sqlite"))) as old:
        assert [deed.target for deed in found(old)] == ["first", "second"]


@pytest.mark.parametrize(
    "script",
    [
        "UPDATE entries SET body = CAST(replace(body, 'push', 'pull') AS BLOB)",
        "UPDATE entries SET body = replace(body, 'push', 'pull') WHERE kind = 'misses'",
        "UPDATE entries SET kind = 'allowed' WHERE kind = 'misses'",
        "UPDATE entries SET run = 1 WHERE kind = 'misses'",
        "DELETE FROM entries WHERE seq = 2",
        "DELETE FROM entries WHERE seq = 2; DELETE FROM chain WHERE seq = 2",
        "DELETE FROM entries WHERE seq < 4; DELETE FROM chain WHERE seq < 4; DELETE FROM runs WHERE seq = 1",
        "DELETE FROM entries WHERE seq = 6; DELETE FROM chain WHERE seq = 6",
        "INSERT INTO entries SELECT 50, run, kind, deeds, body FROM entries WHERE seq = 2",
        "UPDATE runs SET session = 'elsewhere'",
        "DELETE FROM runs WHERE id = 'a'",
        "DROP TABLE chain",
    ],
)
def test_verify_notices_an_edit(log, script):
    store(log, "a", [push()])
    store(log, "b", [push()])
    assert log.verify().head == log.head()
    edit(log, script)
    with pytest.raises(Refusal, match="damaged"):
        log.verify()


def test_a_kept_head_shows_a_log_that_was_cut_short(log):
    store(log, "a", [push()])
    early = log.head().link
    store(log, "b", [push()])
    late = log.head().link
    log.close()
    edit(log, "".join(f"DELETE FROM {table} WHERE seq > 3;" for table in ("runs", "chain", "entries")))
    with closing(Log(log.path)) as again:
        assert again.verify(early).entries == 3
        with pytest.raises(Refusal, match="does not pass through"):
            again.verify(late)


@pytest.fixture
def small(tmp_path):
    with closing(
        Log(str(tmp_path / "small.sqlite"), lambda: LogSettings(max_megabytes=1, keep_days=2))
    ) as log:
        yield log


def pile(count, **fields):
    return [deed(f"/p/{'x' * 100}/{n}", **fields) for n in range(count)]


def test_old_runs_expire_unless_they_still_run(small):
    old = time.time() - 3 * 86400
    store(small, "old", [push()], time=old)
    small.begin(record("server", time=old))
    small.add("server", [deed()])
    store(small, "old too", [push()], time=old)
    store(small, "new", [push()])
    head = small.head().link
    small.tidy()
    assert runs(small) == ["server", "new"]
    small.verify(head)


def test_the_cap_takes_allowed_deeds_before_findings(small):
    store(small, "finding", [push(), *pile(10)])
    for n in range(60):
        store(small, f"r{n}", pile(200))
    small.tidy()
    assert os.path.getsize(small.path) <= 1 << 20
    assert [deed.miss for deed in found(small, run="finding")] == ["evaded"]
    assert "r0" not in runs(small) and len(found(small, run="r59")) == 200
    assert small.verify().dropped_findings == 0


@pytest.mark.parametrize("noise", [{}, {"decision": "denied", "miss": "uncovered"}])
def test_one_noisy_run_cannot_flush_older_findings(small, noise):
    store(small, "finding", [push()])
    store(small, "noisy", pile(30_000, **noise))
    small.tidy()
    assert os.path.getsize(small.path) <= 1 << 20
    assert len(found(small, run="finding")) == 1
    with small.reader() as reader:
        [noisy] = reader.runs(Selection(run="noisy"))
        assert noisy.dropped + len(list(noisy.deeds)) == 30_000
    small.verify()


def test_when_only_findings_are_left_the_oldest_runs_go(small):
    for n in range(80):
        store(small, f"r{n}", pile(150, decision="denied"))
    small.tidy()
    kept = runs(small)
    assert 10 < len(kept) < 80 and kept == [f"r{n}" for n in range(80 - len(kept), 80)]
    small.verify()
