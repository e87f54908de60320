"""What a step is reported for, and whether that fails it. It does no I/O.

All text here is on one line and printable. Each format still escapes it in its own way.
"""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from deedbox.api.text import shortened
from deedboxd.errors import Refusal
from deedboxd.policy.deeds import Deed, Grant
from deedboxd.policy.patterns import within
from deedboxd.runs.notices import action_of
from deedboxd.runs.wire import grant_text
from deedboxd.tools.ci.tracked_files import ChangedFile

EXIT_FINDINGS = 1
MAX_FINDINGS = 1000
REASONS = ("denial", "miss", "change", "persistence", "new", "uncovered")

_MAX_TEXT = 1000
_MAX_TITLE = 120
_EARLIER = "; from a background job of an earlier step"


class Finding(Struct, frozen=True):
    # denied-KIND, audited-KIND, changed-source, left-KIND, new-program or uncovered-step.
    check: str
    # What happened, such as "denied read /home/a/.ssh/id_rsa", and then who did it and why it matters.
    what: str
    details: str
    fails: bool
    # The file concerned, from the checkout's top, as the OS has it. Empty if it is elsewhere.
    path: str = ""

    @property
    def text(self) -> str:
        return self.what + self.details


class StepResult(Struct, frozen=True, kw_only=True):
    title: str
    run: str = ""
    session: str = ""
    mode: str = "enforce"
    # The command's own status, and why Deedbox could not run it.
    own_status: int = 0
    error: str = ""
    seconds: float = 0
    findings: Sequence[Finding] = ()
    left_out: int = 0
    notes: Sequence[str] = ()
    # In audit mode: the profile that would permit the job's deeds.
    profile: str = ""
    head: str = ""
    # Where to show a finding that concerns no file of the checkout.
    anchor: str = ".deedbox.toml"

    @property
    def status(self) -> int:
        return self.own_status or EXIT_FINDINGS * any(finding.fails for finding in self.findings)


def reasons_to_fail(given: Sequence[str], mode: str) -> frozenset[str]:
    """Audit mode exists to let misses through, so by default only what it still denies fails a step."""
    if list(given) == ["never"]:
        return frozenset()
    if unknown := [word for word in given if word not in REASONS]:
        raise Refusal(f"--fail-on takes any of {', '.join(REASONS)}, or never alone, not {unknown[0]!r}")
    return frozenset(given or (("denial",) if mode == "audit" else ("denial", "miss")))


def from_deed(deed: Deed, earlier: bool, top: str, reasons: frozenset[str]) -> Finding:
    actors = deed.chain[:-1] if deed.kind == "exec" else deed.chain
    details = f" ({deed.count} times)" if deed.count > 1 else ""
    details += _by(actors) + f": {deed.rule}" + (f" ({deed.source})" if deed.source else "")
    details += f"; {deed.note}" if deed.note else ""
    details += _EARLIER if earlier else ""
    if deed.grant:
        purpose = "only log it" if deed.grant.key == "rules.log_only" else "allow it"
        details += f". To {purpose}: {grant_text(deed.grant)}"
    fails = (deed.decision == "denied" and "denial" in reasons) or bool(deed.miss and "miss" in reasons)
    what = f"{deed.decision} {deed.kind} {action_of(deed)}"
    return Finding(
        f"{deed.decision}-{deed.kind}", one_line(what), one_line(details), fails, _inside(deed.target, top)
    )


def from_change(change: ChangedFile, writer: Sequence[str], top: str, reasons: frozenset[str]) -> Finding:
    name = _inside(change.path, top)
    what = one_line(f"{change.how} the tracked file {name}")
    return Finding("changed-source", what, one_line(_by(writer)), "change" in reasons, name)


def from_left(name: str, text: str, path: str, reasons: frozenset[str]) -> Finding:
    """`name` is what a profile's `expected` would list."""
    advice = f". If that is meant: {grant_text(Grant('expected', name))} in the step's table"
    check = "left-" + name.partition(" ")[0]
    return Finding(check, one_line(text), one_line(advice), "persistence" in reasons, path)


def from_new_program(deed: Deed, reasons: frozenset[str]) -> Finding:
    what = f"ran {deed.chain[-1]}, which is new to the profile"
    return Finding(
        "new-program", one_line(what), one_line(f": {deed.target}{_by(deed.chain[:-1])}"), "new" in reasons
    )


def from_sudo(deed: Deed) -> Finding:
    """It fails no step by itself, since installers try sudo and do without."""
    details = ": nothing gains privilege in the sandbox. The action's exempt runs a step outside"
    return Finding(
        "denied-exec",
        one_line(f"denied exec {action_of(deed)}"),
        one_line(_by(deed.chain[:-1]) + details),
        False,
    )


def from_gap(text: str, reasons: frozenset[str]) -> Finding:
    return Finding("uncovered-step", one_line(f"not covered: {text}"), "", "uncovered" in reasons)


def title_of(command: str) -> str:
    lines = (line.strip() for line in command.split("\n"))
    return shortened(next(filter(None, lines), "(no command)"), _MAX_TITLE)


def most_telling(findings: Iterable[Finding]) -> tuple[list[Finding], int]:
    """Those that fit in a report, and how many do not. A flood of one check buries no other."""
    seen: dict[str, int] = {}
    ranked: list[tuple[bool, bool, int, Finding]] = []
    for finding in dict.fromkeys(findings):
        seen[finding.check] = seen.get(finding.check, 0) + 1
        ranked.append((seen[finding.check] > 3, not finding.fails, len(ranked), finding))
    return [entry[-1] for entry in sorted(ranked)[:MAX_FINDINGS]], max(0, len(ranked) - MAX_FINDINGS)


def one_line(text: str) -> str:
    return shortened(text, _MAX_TEXT)


def _by(chain: Sequence[str]) -> str:
    return " by " + " > ".join(chain[-6:]) if chain else ""


def _inside(path: str, top: str) -> str:
    return path[len(top) + 1 :] if within(path, top) else ""
