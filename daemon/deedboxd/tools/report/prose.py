"""The report as terminal text and as Markdown: one outline, and two ways to write it down."""

import re
import time
from collections.abc import Iterator, Sequence

from deedbox.api.text import number_of, printable, shortened
from deedboxd.tools.report.summary import Finding, RunSummary, Summary

_ROWS = 25
_EXAMPLES = 5
_RUNS = 10
_CELL_CHARS = 160
# A table that is wider before its last column is written as a record for each row.
_TABLE_CHARS = 110
_BAR_CHARS = 30

Cell = str | int


def _plain(text: str) -> str:
    return shortened(text, _CELL_CHARS)


class Text:
    """Hostile text goes only through `quote`, a table's cells and `block`."""

    def quote(self, text: str) -> str:
        return _plain(text)

    def heading(self, level: int, text: str) -> str:
        return text if level > 2 else f"{text}\n{'=-'[level - 1] * len(text)}"

    def block(self, lines: Sequence[str]) -> str:
        return "\n".join("  " + printable(line) for line in lines)

    def table(self, header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> str:
        cells = [
            list(header),
            *([f"{c:,}" if isinstance(c, int) else _plain(c) for c in row] for row in rows),
        ]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        if len(widths) > 2 and sum(widths[:-1]) > _TABLE_CHARS:
            label = max(map(len, header))
            records = ([f"{h:>{label}}: {c}" for h, c in zip(header, row, strict=True)] for row in cells[1:])
            return "\n\n".join(map(self.block, records))
        pads = [str.rjust if isinstance(cell, int) else str.ljust for cell in rows[0]]
        padded = ([pad(c, width) for c, width, pad in zip(row, widths, pads, strict=True)] for row in cells)
        return self.block(["  ".join(row).rstrip() for row in padded])


class Markdown(Text):
    def quote(self, text: str) -> str:
        text = _plain(text)
        if not text.strip():
            return ""
        # A bar ends a table's cell even inside a code span, and renderers differ on how to escape it.
        if "|" in text or "`" in text or "<" in text:
            return "<code>" + re.sub(r"[!-/:-@\[-`{-~]", lambda mark: f"&#{ord(mark[0])};", text) + "</code>"
        return f"`{text}`"

    def heading(self, level: int, text: str) -> str:
        return f"{'#' * level} {text}"

    def block(self, lines: Sequence[str]) -> str:
        body = "\n".join(map(printable, lines))
        fence = "`" * max(3, 1 + max(map(len, re.findall("`+", body)), default=0))
        return f"{fence}text\n{body}\n{fence}"

    def table(self, header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> str:
        rule = ["--:" if isinstance(cell, int) else "---" for cell in rows[0]]
        body = ([f"{c:,}" if isinstance(c, int) else self.quote(c) for c in row] for row in rows)
        return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *body))


def write(summary: Summary, style: Text) -> str:
    return "\n\n".join(_outline(summary, style)) + "\n"


def _when(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(seconds))


def _more(total: int, shown: int) -> Iterator[str]:
    if total > shown:
        yield f"And {total - shown:,} more, which the HTML and JSON reports list."


def _table(style: Text, title: str, header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> Iterator[str]:
    yield style.heading(2, title)
    yield style.table(header, rows[:_ROWS]) if rows else "None."
    yield from _more(len(rows), _ROWS)


def _outline(summary: Summary, style: Text) -> Iterator[str]:
    totals = summary.totals
    hosts = len({run.host for run in summary.runs})
    yield style.heading(1, "Deedbox report")
    yield (
        f"{number_of(totals.evaded + totals.uncovered, 'miss')} ({totals.evaded:,} evaded, "
        f"{totals.uncovered:,} uncovered) among {number_of(totals.deeds, 'deed')} "
        f"in {number_of(totals.runs, 'run')}"
        f"{f' on {hosts} machines' if hosts > 1 else ''}. {totals.denied:,} denied, "
        f"{totals.audited:,} forbidden but let through."
    )
    if summary.warnings:
        yield style.block(summary.warnings)
    yield from _misses(summary, style)
    if summary.other_findings:
        rows = [_row(summary, finding) for finding in summary.other_findings]
        yield from _table(style, "Other forbidden deeds", _FINDING_HEADER, rows)
    hits = [(use.texts, use.deeds, use.misses, use.rule) for use in summary.rules]
    yield from _table(style, "Rule hits", ("texts", "deeds", "missed", "rule"), hits)
    unused = [(use.rule, use.source or "") for use in summary.unused_rules]
    yield from _table(style, "Unused rules", ("rule", "source"), unused)
    if summary.timeline:
        yield style.heading(2, "Timeline (UTC)")
        yield style.block(list(_timeline(summary)))
    yield from _runs(summary, style, hosts > 1)
    files = [(use.writes, use.deletes, use.renames, use.path) for use in summary.files]
    yield from _table(style, "Files changed", ("writes", "deletes", "renames", "path"), files)
    traffic = [(use.allowed, use.denied, use.sent, use.received, use.target) for use in summary.hosts]
    yield from _table(style, "Hosts", ("allowed", "denied", "bytes sent", "received", "host"), traffic)


_FINDING_HEADER = ("count", "result", "the text said", "it did", "chain")


def _row(summary: Summary, finding: Finding) -> Sequence[Cell]:
    did = finding.action if finding.kind == "exec" else f"{finding.kind} {finding.action}"
    return finding.count, finding.decision, summary.runs[finding.run].command, did, " > ".join(finding.chain)


def _misses(summary: Summary, style: Text) -> Iterator[str]:
    yield style.heading(2, "Misses")
    if not summary.misses:
        yield "None: no forbidden deed got past the rules."
    for group in summary.misses[:_ROWS]:
        yield style.heading(3, f"{style.quote(group.rule or 'the profile')}: {group.count:,} {group.miss}")
        yield style.block(["What to change: " + group.advice])
        rows = []
        hidden = 0
        for way in group.routes:
            # The same command in many runs is one row.
            counts: dict[Sequence[Cell], int] = {}
            for finding in way.findings:
                row = _row(summary, finding)[1:]
                counts[row] = counts.get(row, 0) + finding.count
            rows += [(count, way.how, *row) for row, count in counts.items()][:_EXAMPLES]
            hidden += max(0, len(counts) - _EXAMPLES)
        yield style.table(("count", "how it got past", *_FINDING_HEADER[1:]), rows)
        yield from _more(hidden, 0)
    yield from _more(len(summary.misses), _ROWS)


def _timeline(summary: Summary) -> Iterator[str]:
    tallest = max(bar.deeds for bar in summary.timeline) or 1
    for bar in summary.timeline:
        if bar.deeds:
            drawn = "#" * max(1, bar.deeds * _BAR_CHARS // tallest)
            findings = f", {bar.findings:,} forbidden" if bar.findings else ""
            yield f"{_when(bar.time)}  {drawn:<{_BAR_CHARS}}  {number_of(bar.deeds, 'deed')}{findings}"


def _runs(summary: Summary, style: Text, name_hosts: bool) -> Iterator[str]:
    yield style.heading(2, "Runs")
    chosen = sorted(summary.runs, key=lambda run: (not run.findings, -run.time))[:_RUNS]
    for run in sorted(chosen, key=lambda run: run.time):
        host = f" on {style.quote(run.host)}" if name_hosts else ""
        status = "no exit" if run.status is None else f"exit {run.status}"
        yield f"Run {style.quote(run.id)}{host}, {_when(run.time)} UTC, {status}{', a dry run' * run.dry}"
        yield style.block([f"$ {_plain(run.command)}", *_tree(run), *_changes(run)])
    if not chosen:
        yield "None."
    yield from _more(len(summary.runs), _RUNS)


def _changes(run: RunSummary) -> Iterator[str]:
    if run.changes:
        counts = sorted(run.changes.counts.items(), key=lambda item: (item[0] == "git", item[0]))
        yield "Changes: " + ", ".join(f"{n:,} {'in .git' if kind == 'git' else kind}" for kind, n in counts)
        yield from (f"  {kind:8}{_plain(path)}" for kind, path in run.changes.paths[:_ROWS])
        yield from _more(len(run.changes.paths), _ROWS)


def _tree(run: RunSummary) -> Iterator[str]:
    shown = [line for n, line in enumerate(run.processes) if n < _ROWS or line.decision != "allowed"]
    shown = shown[: 2 * _ROWS]
    for process in shown:
        repeats = f"  ({process.count:,} times)" if process.count > 1 else ""
        mark = "" if process.decision == "allowed" else f"[{process.decision}] "
        yield f"{'  ' * min(process.depth, 20)}{mark}{_plain(process.action)}{repeats}"
    yield from _more(len(run.processes), len(shown))
