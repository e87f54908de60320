"""The lines that tell a user, or an agent, what a run was refused."""

import shlex
from collections.abc import Callable, Iterable
from functools import partial

from deedbox.api.text import printable
from deedboxd.policy.allow_command import allow_command, grant_of
from deedboxd.policy.deeds import Deed, Grant, Outcome
from deedboxd.policy.loaded_settings import MASKED_NOTE
from deedboxd.policy.profile import Limits

MAX_LINES = 20
# More targets than this, under one rule and program, are folded into one line.
_MAX_ALIKE = 3
_MAX_ACTION = 300


def denial_lines(
    deeds: Iterable[Deed], root: str, *, with_probes: bool = False, names_root: bool = False
) -> list[str]:
    """A line for each denial, with repeats folded, and one for all audited deeds. `root` is the project's."""
    lifting = partial(allow_command, root=root, names_root=names_root)
    groups: dict[object, dict[str, list[Deed]]] = {}
    masked: dict[str, Deed] = {}
    audited = 0
    for deed in deeds:
        if deed.note == MASKED_NOTE:
            masked[deed.target] = deed
        elif deed.decision == "denied" and (with_probes or not deed.probe):
            alike = groups.setdefault((deed.kind, deed.rule, deed.chain[-1:], deed.note), {})
            alike.setdefault(action_of(deed), []).append(deed)
        audited += deed.decision == "audited" and not deed.note
    lines: list[str] = []
    for alike in groups.values():
        shown = list(alike.items())[: 1 if len(alike) > _MAX_ALIKE else _MAX_ALIKE]
        lines += (_line(action, same, len(alike) - len(shown), lifting) for action, same in shown)
    lines += (_masked_line(deed, lifting) for deed in masked.values())
    if len(lines) > MAX_LINES:
        lines[MAX_LINES:] = [f"and {len(lines) - MAX_LINES} more denials: deedbox log --last --denied"]
    if audited:
        lines.append(
            f"audit mode let {audited} forbidden deed{'s' * (audited > 1)} through: deedbox log --last"
        )
    return lines


def limit_line(outcome: Outcome, limits: Limits) -> str:
    name = outcome.limit or ""
    unit = {"timeout": " s", "cpu": " s", "processes": ""}.get(name, " bytes")
    used = [f"{outcome.seconds:.1f} s", f"{outcome.cpu_seconds:.1f} s of CPU"]
    if outcome.peak_processes:
        used += [
            f"{outcome.peak_memory_bytes / 2**20:.0f} MiB",
            f"{outcome.peak_processes} processes and threads" if outcome.peak_processes > 1 else "1 process",
        ]
    return (
        f"the run ended at its limit, {name} = {getattr(limits, name):,.14g}{unit}. It used {', '.join(used)}"
    )


def action_of(deed: Deed) -> str:
    if deed.kind == "exec":
        text = shlex.join((*deed.chain[-1:], *deed.argv[1:]))
    else:
        text = deed.target + (f" -> {deed.destination}" if deed.destination else "")
    return text if len(text) <= _MAX_ACTION else text[:_MAX_ACTION] + "..."


def _masked_line(deed: Deed, lifting: Callable[[Grant], str]) -> str:
    command = lifting(Grant("rules.log_only", deed.rule or ""))
    return printable(
        f"{deed.target} was loaded with its values masked: {deed.rule}. To only log it: {command}"
    )


def _line(action: str, same: list[Deed], others: int, lifting: Callable[[Grant], str]) -> str:
    deed, count = same[0], sum(deed.count for deed in same)
    line = f"denied {deed.kind} {action}"
    line += f" and {others} more" if others else f" ({count} times)" if count > 1 else ""
    actors = deed.chain[:-1] if deed.kind == "exec" else deed.chain
    line += f" by {actors[-1]}" if actors else ""
    line += f": {deed.rule}" + (f" ({deed.source})" if deed.source else "")
    line += f"; {deed.note}" if deed.note else ""
    if grant := grant_of(deed):
        purpose = "only log it" if grant.key == "rules.log_only" else "allow it"
        line += f". To {purpose}: {lifting(grant)}"
    return printable(line)
