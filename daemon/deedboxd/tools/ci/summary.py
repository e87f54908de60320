"""A step's result for people: the job's log, GitHub's annotations, and the Markdown summary."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate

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


def job_markdown(steps: Sequence[StepResult]) -> str:
    """The summary of a whole job. The last of the steps is its end."""
    *ran, end = steps
    gaps = [finding for finding in end.findings if finding.check == "uncovered-step"]
    found = [(step, f) for step in steps for f in step.findings if f.check != "uncovered-step"]
    errors = [step for step in steps if step.error]
    number = len(found) + sum(step.left_out for step in steps)
    verdict = _plural(number, "finding") if number or gaps or errors else "the job is clean"
    if gaps or errors:
        verdict += ", and the job is not wholly covered"
    mode = " in audit mode" if end.mode == "audit" else ""
    blocks = [
        f"### Deedbox: {verdict}",
        f"{_plural(len(ran), 'step').capitalize()} ran in the sandbox{mode}.",
    ]
    items = [f"- {_code(finding.text)}" for finding in gaps]
    items += (f"- Deedbox failed: {_code(step.error)}" for step in errors)
    items += _fitting([f"- {_code(step.title)}: {_code(finding.text)}" for step, finding in found], number)
    blocks += ["\n".join(items)] if items else []
    return "\n" + "\n\n".join([*blocks, *_ending(end)]) + "\n\n"


def _blocks(step: StepResult) -> Iterator[str]:
    verdict = "not run" if step.error and not step.run else "failed" if step.status else "passed"
    yield f"### Deedbox: {verdict}, with {_count(step, False)}"
    mode = " in audit mode" if step.mode == "audit" else ""
    yield f"Step {_code(step.title)}{mode}: status {step.own_status}."
    if step.error:
        yield "Deedbox failed: " + _code(step.error)
    items = [f"- {'**Fails the step:**' if f.fails else 'Reported:'} {_code(f.text)}" for f in step.findings]
    items = _fitting(items, len(items) + step.left_out)
    items += (f"- Note: {_code(note)}" for note in step.notes)
    if items:
        yield "\n".join(items)
    yield from _ending(step)


def _fitting(items: list[str], total: int) -> list[str]:
    """As many items as a summary has room for, and a count of the rest."""
    sizes = accumulate(len(item.encode()) for item in items)
    kept = [item for item, size in zip(items, sizes, strict=True) if size <= MAX_LISTED_BYTES]
    return kept + [f"- And {total - len(kept)} more, which the log holds."] * (total > len(kept))


def _ending(step: StepResult) -> Iterator[str]:
    if step.profile:
        yield "This profile permits what the job has done so far. Read it, then commit it as `.deedbox.toml`:"
        fence = _ticks(step.profile, 3)
        yield f"{fence}toml\n{step.profile.rstrip()}\n{fence}"
    if step.head:
        yield f"Log chain head: `{step.head}`"


def _plural(number: int, noun: str) -> str:
    return f"{number or 'no'} {noun}{'s' * (number != 1)}"


def _count(step: StepResult, failing: bool) -> str:
    number = sum(f.fails for f in step.findings) if failing else len(step.findings) + step.left_out
    return _plural(number, "finding")


def _code(text: str) -> str:
    """A code span, where no markup, link, mention or emoji is recognised. The text is on one line."""
    ticks = _ticks(text, 1)
    return f"{ticks} {text} {ticks}"


def _ticks(text: str, least: int) -> str:
    return "`" * max(least, 1 + max(map(len, re.findall(r"`+", text)), default=0))
