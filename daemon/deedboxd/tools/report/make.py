"""Makes a report in the format that was asked for."""

import json
import os
from collections.abc import Iterable, Iterator

import msgspec

from deedboxd.config.rulebook import load_rules
from deedboxd.errors import Refusal
from deedboxd.host.project_root import find_project
from deedboxd.log.reader import Selection
from deedboxd.log.store import Log
from deedboxd.policy.context import Context
from deedboxd.policy.deeds import RunRecord
from deedboxd.policy.masking import Masker
from deedboxd.runs.undo.records import Records
from deedboxd.tools.report import page, prose
from deedboxd.tools.report.summary import ReportedRun, RunChanges, Summariser

FORMATS = ("text", "markdown", "json", "html")


def logged_runs(log: Log, records: Records, selection: Selection) -> Iterator[ReportedRun]:
    host = os.uname().nodename
    with log.reader() as reader:
        for run in reader.runs(reader.resolve(selection)):
            shared = ("id", "session", "time", "command", "project", "verdict", "rule")
            yield ReportedRun(
                host=host,
                status=run.outcome.status if run.outcome else None,
                deeds=run.deeds,
                dropped=run.dropped,
                changes=_changes(records, run.record),
                **{name: getattr(run.record, name) for name in shared},
            )


def _changes(records: Records, run: RunRecord) -> RunChanges | None:
    summary, masker = records.summary_of(run.project, run.id), Masker()
    if not summary or not summary.counts:
        return None
    paths = [
        (kind, masker.text(" -> ".join(end.removeprefix(run.project + "/") for end in ends if end)))
        for kind, *ends in summary.paths
    ]
    return RunChanges(summary.counts, paths)


def make_report(runs: Iterable[ReportedRun], form: str, context: Context) -> str:
    """The caller's project gives the rules that can be listed as unused."""
    if form not in FORMATS:
        raise Refusal(f"unknown format {form!r}: choose from {', '.join(FORMATS)}")
    summariser, table = Summariser(), page.DeedTable()
    dropped = 0
    for number, run in enumerate(runs):
        if form == "html":
            run.deeds = table.passing(number, run.deeds)
        summariser.add(run)
        dropped += run.dropped
    warnings = [f"The log's size cap dropped {dropped:,} deeds of these runs."] if dropped else []
    try:
        rules = load_rules(find_project(context.cwd, context.home), context).all_rules
    except Refusal as error:
        rules = ()
        warnings.append(f"Unused rules are not listed: {error}")
    summary = summariser.summary(rules, warnings)
    if form == "html":
        return page.write(summary, table)
    if form == "json":
        return json.dumps(msgspec.to_builtins(summary)) + "\n"
    return prose.write(summary, prose.Markdown() if form == "markdown" else prose.Text())
