"""Explains a failed run by the files of the private home that its last output, or its scripts, name.

The warden sees no `stat`, since trapping each would slow every run. A program that only tests for a file and
then fails mostly says which. One that misses a module does not, so the places where it looked stand in.
This costs a run that succeeds nothing.
"""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from deedboxd.host import disk
from deedboxd.host.own_paths import absent_part, has_link
from deedboxd.policy.agent_rules import Verdict
from deedboxd.policy.decide import deed_from
from deedboxd.policy.deeds import Deed, Judgement
from deedboxd.policy.file_entries import OWN, PRIVATE_HOME
from deedboxd.policy.path_words import paths_in, relative_paths_in
from deedboxd.policy.patterns import under, within
from deedboxd.runs.launching import Prepared
from deedboxd.runs.withheld import scripts_of

_MAX_EXPLAINED = 3
_MAX_SCRIPTS = 8
_MAX_PATH_FILES = 64

_MISSED_MODULE = re.compile(
    r"ImportError|No module named|Cannot find module|LoadError|Can't locate|ClassNotFound|NoClassDefFound"
    r"|cannot open shared object"
)
_SEARCH_PATHS = ("PYTHONPATH", "NODE_PATH", "RUBYLIB", "PERL5LIB", "CLASSPATH", "LD_LIBRARY_PATH")
# Where an editable install records its source.
_PATH_FILES = ("*.pth", "__editable__*.py")
# A shell does nothing with one of these but expand it, and not into the dot folders, where keys are kept.
_PLAIN_PATTERN = re.compile(r"(?!\.|.*/\.)[\w./*?-]+")


def named_absences(prepared: Prepared, last_output: Iterable[bytes], findings: list[Deed]) -> list[Deed]:
    """A denial for each such file that the `findings` do not speak of. It is only a probe, as a guess."""
    context, files, command = prepared.context, prepared.effective.files, prepared.tracked.record.command
    output = list(map(os.fsdecode, last_output))
    scripts = islice(scripts_of(command, context, files), _MAX_SCRIPTS)
    texts = [*output, *(script.text for script in scripts)]
    if any(map(_MISSED_MODULE.search, output)):
        texts += (*command.split(":"), *_searched_places(prepared))
    if not prepared.tracked.started:
        texts.append(prepared.launch.argv[0])
    linked = (path for text in texts for path in relative_paths_in(text, context.cwd) if has_link(path))
    paths = dict.fromkeys((*filter(files.hiding, _named(prepared, texts)), *linked))
    denials = chain(_denials(prepared, paths, findings), _unmatched(prepared, _named(prepared, output)))
    return list(islice(denials, _MAX_EXPLAINED))


def _named(prepared: Prepared, texts: Iterable[str]) -> list[str]:
    context = prepared.context
    paths = (path.rstrip(".") for text in texts for path in paths_in(text, context.cwd, context.home))
    return [path for path in dict.fromkeys(paths) if "\0" not in path]


def _searched_places(prepared: Prepared) -> Iterator[str]:
    """Texts that name where programs look for modules. A file that the run may not read tells it nothing."""
    env, root = prepared.context.env, prepared.effective.project.root
    for name in _SEARCH_PATHS:
        yield from env.get(name, "").split(":")
    environments = (*(f"{root}/{name}" for name in (".venv", "venv", "env")), env.get("VIRTUAL_ENV"))
    for environment in filter(None, environments):
        folders = glob.escape(environment) + "/lib/python*/site-packages/"
        found = (path for name in _PATH_FILES for path in glob.iglob(folders + name))
        for path in map(os.path.realpath, islice(found, _MAX_PATH_FILES)):
            if prepared.effective.files.judge("read", path).action == "allow":
                yield from islice(disk.peek(path).splitlines(), _MAX_PATH_FILES)


def _denials(prepared: Prepared, paths: Iterable[str], findings: list[Deed]) -> Iterator[Deed]:
    files, mounts = prepared.effective.files, prepared.launch.plan.mounts

    def is_inside(path: str) -> bool:
        return not files.hiding(path) or any(
            within(each.path, path) for each in mounts if each.kind != "hide"
        )

    told = [deed.target for deed in findings]
    for path in paths:
        real = os.path.exists(path) and absent_part(path, is_inside)
        if not real or is_inside(real) or files.shows_below(real):
            continue
        if not any(within(each, path) or within(each, real) for each in told):
            told.append(real)
            found = files.judge("read", real)
            judgement = Judgement("deny", found.rule, found.source, grant=found.grant, probe=True)
            yield deed_from(judgement, Verdict(), kind="read", target=path)


def _unmatched(prepared: Prepared, paths: Iterable[str]) -> Iterator[Deed]:
    """For patterns that the shell left as they were. To match one here would tell the run home's names."""
    files = prepared.effective.files
    for path in paths:
        spelt = path.removeprefix(files.home + "/")
        if "*" not in spelt or spelt == path or not _PLAIN_PATTERN.fullmatch(spelt):
            continue
        if files.is_only_private(path) and os.path.isdir(under("/", path).base):
            note = f"a pattern matches only what is shown. To allow its matches: deedbox allow ~/{spelt}"
            judgement = Judgement("deny", PRIVATE_HOME, OWN, note=note, probe=True)
            yield deed_from(judgement, Verdict(), kind="read", target=path)
