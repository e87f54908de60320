"""Reads and merges the output of `deedbox log --json`. No I/O."""

import json
from collections.abc import Iterable, Iterator
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from deedbox.api import EXPORT_VERSION
from deedbox.api.text import printable
from deedboxd.errors import Refusal
from deedboxd.log.entries import fold
from deedboxd.log.reader import Selection
from deedboxd.policy.deeds import Decision, Deed, Kind, Miss
from deedboxd.tools.report.summary import ReportedRun

MAX_LINE_BYTES = 16 << 20
MAX_DEEDS = 2_000_000
_Count = Annotated[int, Meta(ge=0, le=2**62)]


class _Versioned(Struct):
    version: int = EXPORT_VERSION


class _Line(Struct, kw_only=True):
    """The fields that a report uses. Others are passed over, so a later Deedbox's export still reads."""

    time: Annotated[float, Meta(ge=0, le=1e11)]
    run: str
    session: str = ""
    command: str
    kind: Kind
    target: str
    argv: tuple[str, ...] = ()
    pid: int = 0
    ppid: int = 0
    chain: tuple[str, ...] = ()
    decision: Decision
    rule: str | None = None
    source: str | None = None
    miss: Miss | None = None
    count: _Count = 1
    note: str | None = None
    destination: str | None = None
    sent: _Count = 0
    received: _Count = 0
    probe: bool = False
    host: str = ""
    project: str = ""
    verdict: str = "none"
    verdict_rule: str | None = None
    status: int | None = None


_DEED_FIELDS = [name for name in _Line.__struct_fields__ if name in Deed.__struct_fields__]


def _lines(name: str, pieces: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for piece in pieces:
        *whole, rest = (rest + piece).split(b"\n")
        yield from whole
        if len(rest) > MAX_LINE_BYTES:
            raise Refusal(f"{name} has a line of more than {MAX_LINE_BYTES >> 20} MiB")
    yield rest


def _parse(name: str, pieces: Iterable[bytes]) -> Iterator[_Line]:
    for number, raw in enumerate(_lines(name, pieces), 1):
        try:
            if text := raw.decode("utf-8-sig").strip():
                document = json.loads(text)
                if (version := msgspec.convert(document, _Versioned).version) > EXPORT_VERSION:
                    raise Refusal(
                        f"{name}, line {number}: a newer Deedbox exported it (format {version}; this one "
                        f"reads {EXPORT_VERSION}). Upgrade Deedbox"
                    )
                yield msgspec.convert(document, _Line)
        except UnicodeDecodeError:
            raise Refusal(f"{name}, line {number}: it is not UTF-8. Save the export as UTF-8") from None
        except (ValueError, RecursionError) as error:
            cause = error.msg if isinstance(error, json.JSONDecodeError) else error
            raise Refusal(f"{name}, line {number}: not a line of `deedbox log --json` ({cause})") from None


def merge(exports: Iterable[tuple[str, Iterable[bytes]]]) -> list[ReportedRun]:
    """The runs of all exports, in order of time. A deed that several exports hold counts once."""
    runs: dict[tuple[str, str], ReportedRun] = {}
    deeds: dict[tuple[str, str], dict[object, Deed]] = {}
    shared: dict[tuple[str, ...], tuple[str, ...]] = {}
    total = 0
    for name, pieces in exports:
        own: dict[tuple[str, str], dict[object, Deed]] = {}
        for line in _parse(name, pieces):
            if (total := total + 1) > MAX_DEEDS:
                raise Refusal(
                    f"the exports hold more than {MAX_DEEDS:,} deeds: export with --missed, or fewer"
                )
            key = (line.host, line.run)
            run = runs[key] = runs.get(key) or _run(line)
            run.time = min(run.time, line.time)
            run.status = run.status if line.status is None else line.status
            line.argv, line.chain = (shared.setdefault(words, words) for words in (line.argv, line.chain))
            deed = Deed(**{field: getattr(line, field) for field in _DEED_FIELDS})
            # Exports joined by cat repeat a line with the same time; --follow's later counts have their own.
            _keep_larger(own.setdefault(key, {}), (deed.identity(), deed.time), deed)
        for key, found in own.items():
            for deed in fold(found.values()):
                _keep_larger(deeds.setdefault(key, {}), deed.identity(), deed)
    for key, run in runs.items():
        run.deeds = sorted(deeds[key].values(), key=lambda deed: deed.time)
    return sorted(runs.values(), key=lambda run: run.time)


def _keep_larger(deeds: dict[object, Deed], key: object, deed: Deed) -> None:
    if deeds.setdefault(key, deed).count < deed.count:
        deeds[key] = deed


def _run(line: _Line) -> ReportedRun:
    shared = {name: getattr(line, name) for name in ("host", "session", "time", "command", "project")}
    return ReportedRun(
        id=line.run, verdict=line.verdict, rule=line.verdict_rule, status=None, deeds=(), **shared
    )


def select(runs: list[ReportedRun], selection: Selection) -> list[ReportedRun]:
    if selection.run:
        exact = [run for run in runs if run.id == selection.run]
        runs = exact or [run for run in runs if run.id.startswith(selection.run)]
        if len({run.id for run in runs}) != 1:
            many = "several runs that start with" if runs else "no run"
            raise Refusal(f"the exports have {many} '{selection.run}'")
    if selection.session and not (runs := [run for run in runs if run.session == selection.session]):
        raise Refusal(f"the exports have no session named '{selection.session}'")
    if selection.project and not (runs := [run for run in runs if run.project == selection.project]):
        raise Refusal(f"the exports have no run in the project {printable(selection.project)}")
    since, until = selection.since or 0, float("inf") if selection.until is None else selection.until
    return [run for run in runs if since <= run.time < until][-selection.last :]
