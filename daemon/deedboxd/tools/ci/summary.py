"""A step's result for people: the job's log, GitHub's annotations, and the Markdown summary."""

import re
from collections.abc import Iterator

from deedbox.api.text import printable
from deedboxd.tools.ci.results import StepResult

MAX_LINES = 20
# GitHub shows ten errors and ten warnings for a step.
MAX_ANNOTATIONS = 10
MAX_LISTED_BYTES = 60_000


def inert(line: str) -> str:
    """Runners obey `##[command]` and `##vso[command]` anywhere in a line, and `::command` at its start."""
    return re.sub(r"(?m)(##(?:vso)?)(\[)|^(\s*:)(:)", lambda m: "\\".join(filter(None, m.groups())), line)


def log_lines(step: StepResult) -> list[str]:
    lines = [finding.text for finding in step.findings[:MAX_LINES]]
    if more := len(step.findings) + step.left_out - len(lines):
        lines.append(f"and {more} more: deedbox log --session {step.session}")
    lines += step.notes
    if step.status != step.own_status:
        lines.append(f"the command succeeded, and the step fails on {_count(step, True)} (see --fail-on)")
    return lines


def annotations(step: StepResult) -> str:
    lines = []
    for level, fails in (("error", True), ("warning", False)):
        for finding in [finding for finding in step.findings if finding.fails == fails][:MAX_ANNOTATIONS]:
            file = f"file={_property(printable(finding.path))}," if finding.path else ""
            title = _property("Deedbox " + finding.check.replace("-", " "))
            lines.append(f"::{level} {file}title={title}::{command_data(finding.text)}\n")
    # The step's last line may be unfinished, and a command counts only at the start of one.
    return "\n" + "".join(lines) if lines else ""


def command_data(text: str) -> str:
    return inert(text).replace("%", "%25")


def _property(text: str) -> str:
    return command_data(text).replace(":", "%3A").replace(",", "%2C")


def markdown(step: StepResult) -> str:
    return "\n" + "\n\n".join(_blocks(step)) + "\n\n"


def _blocks(step: StepResult) -> Iterator[str]:
    verdict = "not run" if step.error and not step.run else "failed" if step.status else "passed"
    yield f"### Deedbox: {verdict}, with {_count(step, False)}"
    mode = " in audit mode" if step.mode == "audit" else ""
    yield f"Step {_code(step.title)}{mode}: status {step.own_status}."
    if step.error:
        yield "Deedbox failed: " + _code(step.error)
    elif not step.findings:
        yield "The step is clean: no denials, no misses, and no changes to tracked files."
    items, size = [], 0
    for finding in step.findings:
        item = f"- {'**Fails the step:**' if finding.fails else 'Reported:'} {_code(finding.text)}"
        if (size := size + len(item.encode())) > MAX_LISTED_BYTES:
            break
        items.append(item)
    if more := len(step.findings) + step.left_out - len(items):
        items.append(f"- And {more} more, which the log holds.")
    items += (f"- Note: {_code(note)}" for note in step.notes)
    if items:
        yield "\n".join(items)
    if step.profile:
        yield "This profile permits what the job has done so far. Read it, then save it as `.deedbox.toml`:"
        fence = _ticks(step.profile, 3)
        yield f"{fence}toml\n{step.profile.rstrip()}\n{fence}"
    if step.head:
        yield f"Log chain head: `{step.head}`"


def _count(step: StepResult, failing: bool) -> str:
    number = sum(f.fails for f in step.findings) if failing else len(step.findings) + step.left_out
    return f"{number or 'no'} finding{'s' * (number != 1)}"


def _code(text: str) -> str:
    """A code span, where no markup, link, mention or emoji is recognised. The text is on one line."""
    ticks = _ticks(text, 1)
    return f"{ticks} {text} {ticks}"


def _ticks(text: str, least: int) -> str:
    return "`" * max(least, 1 + max(map(len, re.findall(r"`+", text)), default=0))
