"""Explains a failed run by the files of the private home that its last output, or its scripts, name.

The warden sees no `stat`, since trapping each would slow every run. A program that only tests for a file and
then fails mostly says which. This costs a run that succeeds nothing.
"""

import os
from collections.abc import Iterable, Iterator
from itertools import islice

from deedboxd.policy.agent_rules import Verdict
from deedboxd.policy.decide import deed_from
from deedboxd.policy.deeds import Deed, Judgement
from deedboxd.policy.path_words import paths_in
from deedboxd.policy.patterns import within
from deedboxd.runs.launching import Prepared
from deedboxd.runs.withheld import scripts_of

_MAX_EXPLAINED = 3
_MAX_SCRIPTS = 8


def named_absences(prepared: Prepared, last_output: Iterable[bytes], findings: list[Deed]) -> list[Deed]:
    """A denial for each such file that the `findings` do not speak of. It is only a probe, as a guess."""
    context, files = prepared.context, prepared.effective.files
    scripts = islice(scripts_of(prepared.tracked.record.command, context, files), _MAX_SCRIPTS)
    texts = (*map(os.fsdecode, last_output), *(script.text for script in scripts))
    named = (path.rstrip(".") for text in texts for path in paths_in(text, context.cwd, context.home))
    untold = (
        path
        for path in dict.fromkeys(named)
        if "\0" not in path and not any(within(deed.target, path) for deed in findings)
    )
    return list(islice(_denials(prepared, untold), _MAX_EXPLAINED))


def _denials(prepared: Prepared, paths: Iterable[str]) -> Iterator[Deed]:
    files, mounts = prepared.effective.files, prepared.launch.plan.mounts
    for path in filter(files.hiding, paths):
        is_inside = any(within(mount.path, path) for mount in mounts if mount.kind != "hide")
        if os.path.exists(path) and not is_inside and files.hiding(real := os.path.realpath(path)):
            found = files.judge("read", real)
            judgement = Judgement("deny", found.rule, found.source, grant=found.grant, probe=True)
            if not files.shows_below(real):
                yield deed_from(judgement, Verdict(), kind="read", target=path)
