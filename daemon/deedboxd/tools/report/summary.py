"""What a report says, as plain values that every format shares. Their fields are the JSON report's."""

import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from posixpath import basename

from msgspec import Struct

from deedboxd.log.entries import is_finding
from deedboxd.policy.agent_rules import Rule
from deedboxd.policy.allow_command import allow_command
from deedboxd.policy.deeds import Deed, is_dry
from deedboxd.tools.report.routes import advice_for, endpoint, route

VERSION = 1
_CHANGES = ("write", "delete", "rename")
_NETWORK = ("dns", "connect", "http")
_TIMELINE_BARS = 48
_STEPS = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400)


class RunChanges(Struct):
    """A run's net effect on files, for as long as undo keeps its record."""

    # How many paths were added, changed, moved and removed; and under `git`, how many in git's own folders.
    counts: dict[str, int]
    # The first of them, each as what happened and the path from the project's top.
    paths: list[tuple[str, str]]


class _Run(Struct, kw_only=True):
    id: str
    host: str
    session: str
    time: float
    command: str
    project: str
    verdict: str
    status: int | None


class ReportedRun(_Run, kw_only=True):
    """A run to report on, from the log or from an export."""

    rule: str | None
    deeds: Iterable[Deed]
    dropped: int = 0
    changes: RunChanges | None = None


class Finding(Struct):
    # Its run's place in Summary.runs.
    run: int
    time: float
    kind: str
    action: str
    chain: tuple[str, ...]
    decision: str
    rule: str | None
    count: int


class Route(Struct):
    how: str
    count: int = 0
    findings: list[Finding] = []


class MissedRule(Struct):
    rule: str | None
    source: str | None
    miss: str
    count: int = 0
    routes: list[Route] = []
    # What to change.
    advice: str = ""


class RuleUse(Struct):
    rule: str
    source: str | None = None
    # Runs in which it gave the verdict on the text, forbidden deeds that it covered, and the missed ones.
    texts: int = 0
    deeds: int = 0
    misses: int = 0


class Process(Struct):
    """A line of a process tree. Its parent is the nearest earlier line that is less deep."""

    depth: int
    action: str
    decision: str
    count: int


class RunSummary(_Run, kw_only=True):
    dropped: int
    dry: bool
    deeds: int = 0
    findings: int = 0
    processes: list[Process] = []
    changes: RunChanges | None = None


class FileUse(Struct):
    path: str
    writes: int = 0
    deletes: int = 0
    renames: int = 0


class HostUse(Struct):
    target: str
    allowed: int = 0
    denied: int = 0
    sent: int = 0
    received: int = 0


class Bar(Struct):
    time: float
    deeds: int = 0
    findings: int = 0


class Totals(Struct):
    runs: int = 0
    deeds: int = 0
    evaded: int = 0
    uncovered: int = 0
    denied: int = 0
    audited: int = 0
    probes: int = 0
    dropped: int = 0


class Summary(Struct, kw_only=True):
    version: int = VERSION
    totals: Totals
    misses: list[MissedRule]
    # Denied or audited, but no miss: the rules had fired on the text.
    other_findings: list[Finding]
    rules: list[RuleUse]
    unused_rules: list[RuleUse]
    timeline_step: float
    timeline: list[Bar]
    runs: list[RunSummary]
    files: list[FileUse]
    hosts: list[HostUse]
    warnings: list[str]


def action(deed: Deed) -> str:
    if deed.kind == "exec" and deed.argv:
        named = basename(deed.argv[0]) == basename(deed.target)
        return shlex.join(deed.argv) + ("" if named else f"  [{deed.target}]")
    return f"{deed.target} -> {deed.destination}" if deed.destination else deed.target


def process_tree(execs: Sequence[Deed]) -> list[Process]:
    """Programs under those that started them. A parent that was folded away is found by its chain."""
    children: dict[int, list[int]] = {}
    by_pid: dict[int, int] = {}
    by_chain: dict[tuple[str, ...], int] = {}
    for index, deed in enumerate(execs):
        parent = by_pid.get(deed.pid, by_pid.get(deed.ppid))
        if parent is None:
            parent = by_chain.get(deed.chain[:-1], 0 if index and len(deed.chain) > 1 else -1)
        children.setdefault(parent, []).append(index)
        if deed.decision != "denied":
            by_chain[deed.chain] = index
            if deed.pid:
                by_pid[deed.pid] = index
    lines = []
    stack = [(index, 0) for index in reversed(children.get(-1, []))]
    while stack:
        index, depth = stack.pop()
        lines.append(Process(depth, action(execs[index]), execs[index].decision, execs[index].count))
        stack += ((child, depth + 1) for child in reversed(children.get(index, [])))
    return lines


class Summariser:
    """Takes runs one at a time, and keeps only what the report shows."""

    def __init__(self) -> None:
        self._totals = Totals()
        self._runs: list[RunSummary] = []
        self._misses: dict[tuple[str | None, str], tuple[MissedRule, dict[str, Route]]] = {}
        # For each group of misses, the command that would permit the first.
        self._lifting: dict[tuple[str | None, str], str] = {}
        self._others: list[Finding] = []
        self._rules: dict[str, RuleUse] = {}
        self._files: dict[str, FileUse] = {}
        self._hosts: dict[str, HostUse] = {}
        self._seconds: Counter[tuple[int, bool]] = Counter()

    def add(self, run: ReportedRun) -> None:
        shared = {name: getattr(run, name) for name in _Run.__struct_fields__}
        summary = RunSummary(**shared, dropped=run.dropped, dry=is_dry(run.session), changes=run.changes)
        if run.rule and run.verdict in ("deny", "ask"):
            self._rules.setdefault(run.rule, RuleUse(run.rule)).texts += 1
        execs = []
        for deed in run.deeds:
            summary.deeds += deed.count
            self._seconds[int(deed.time), is_finding(deed)] += deed.count
            self._totals.probes += deed.count * deed.probe
            if is_finding(deed):
                summary.findings += deed.count
                self._finding(run, deed)
            elif deed.rule:
                self._rules.setdefault(deed.rule, RuleUse(deed.rule, deed.source)).deeds += deed.count
            if deed.kind == "exec":
                execs.append(deed)
            elif deed.kind in _CHANGES and deed.decision != "denied" and not summary.dry:
                self._change(deed)
            elif deed.kind in _NETWORK and not deed.probe:
                self._contact(deed)
        summary.processes = process_tree(execs)
        self._runs.append(summary)
        self._totals.runs += 1
        self._totals.deeds += summary.deeds
        self._totals.dropped += run.dropped

    def summary(self, rules: Iterable[Rule], warnings: list[str]) -> Summary:
        for key, (group, routes) in self._misses.items():
            group.routes = sorted(routes.values(), key=lambda route: -route.count)
            let_through = any(each.decision == "audited" for way in group.routes for each in way.findings)
            group.advice = advice_for(group.miss, routes, let_through, self._lifting.get(key))
        groups = (group for group, _ in self._misses.values())
        unused = {
            (rule.text, rule.source): RuleUse(rule.text, rule.source)
            for rule in rules
            if rule.action != "allow" and rule.text not in self._rules
        }
        projects = tuple({run.project + "/" for run in self._runs if run.project})

        def is_own(path: str) -> bool:
            """A project's files come before a build's scratch files and git's."""
            return path.startswith(projects) and "/.git/" not in path

        step, bars = self._timeline()
        return Summary(
            totals=self._totals,
            misses=sorted(groups, key=lambda group: (group.miss != "evaded", -group.count)),
            other_findings=self._others,
            rules=sorted(self._rules.values(), key=lambda use: (-use.misses, -use.texts - use.deeds)),
            unused_rules=list(unused.values()),
            timeline_step=step,
            timeline=bars,
            runs=self._runs,
            files=sorted(self._files.values(), key=lambda use: (not is_own(use.path), use.path)),
            hosts=sorted(self._hosts.values(), key=lambda use: (-use.denied, -use.allowed)),
            warnings=warnings,
        )

    def _finding(self, run: ReportedRun, deed: Deed) -> None:
        count = deed.count
        finding = Finding(
            len(self._runs), deed.time, deed.kind, action(deed), deed.chain, deed.decision, deed.rule, count
        )
        self._totals.denied += count * (deed.decision == "denied")
        self._totals.audited += count * (deed.decision == "audited")
        if deed.rule:
            use = self._rules.setdefault(deed.rule, RuleUse(deed.rule))
            use.source = use.source or deed.source
            use.deeds += count
            use.misses += count * bool(deed.miss)
        if not deed.miss:
            self._others.append(finding)
            return
        self._totals.evaded += count * (deed.miss == "evaded")
        self._totals.uncovered += count * (deed.miss == "uncovered")
        # The same rule on many runners is one group, wherever each keeps its file.
        fresh: tuple[MissedRule, dict[str, Route]] = (MissedRule(deed.rule, deed.source, deed.miss), {})
        group, routes = self._misses.setdefault((deed.rule, deed.miss), fresh)
        if deed.grant:
            self._lifting.setdefault((deed.rule, deed.miss), allow_command(deed.grant, run.project))
        how = route(run.command, deed)
        way = routes.setdefault(how, Route(how))
        way.findings.append(finding)
        way.count += count
        group.count += count

    def _change(self, deed: Deed) -> None:
        for path in filter(None, (deed.target, deed.destination)):
            use = self._files.setdefault(path, FileUse(path))
            use.writes += deed.count * (deed.kind == "write")
            use.deletes += deed.count * (deed.kind == "delete")
            use.renames += deed.count * (deed.kind == "rename")

    def _contact(self, deed: Deed) -> None:
        # An allowed look-up or request is counted through its connection.
        if deed.kind != "connect" and deed.decision != "denied":
            return
        host = endpoint(deed)
        use = self._hosts.setdefault(host, HostUse(host))
        use.denied += deed.count * (deed.decision == "denied")
        use.allowed += deed.count * (deed.decision != "denied")
        use.sent += deed.sent
        use.received += deed.received

    def _timeline(self) -> tuple[int, list[Bar]]:
        if not self._seconds:
            return 1, []
        first, last = min(self._seconds)[0], max(self._seconds)[0]
        least = (last - first) / _TIMELINE_BARS
        step = next((step for step in _STEPS if step >= least), (int(least) // 86400 + 1) * 86400)
        first -= first % step
        bars = [Bar(time) for time in range(first, last + 1, step)]
        for (second, finding), count in self._seconds.items():
            bar = bars[(second - first) // step]
            bar.deeds += count
            bar.findings += count * finding
        return step, bars
