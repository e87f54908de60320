"""Tries spellings in a made-up project, where programs are stand-ins and files are decoys.

Each spelling runs twice: unhindered, which shows that it works, and under the rule. No program that a rule
names is ever started: only a stand-in has its name, and its words reach the shell only in quotes.
"""

import os
import posixpath
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from queue import Empty, SimpleQueue

from msgspec import Struct
from msgspec.structs import replace

from deedboxd.config.file_facts import Survey
from deedboxd.errors import Refusal
from deedboxd.host.repository import SYSTEM_PATH
from deedboxd.policy.agent_rules import Rule
from deedboxd.policy.commands import expand_home
from deedboxd.policy.context import Project
from deedboxd.policy.file_entries import literal
from deedboxd.policy.files import OUTSIDE
from deedboxd.policy.patterns import PathPattern
from deedboxd.policy.profile import Commands
from deedboxd.policy.terms import Policy
from deedboxd.tools.compare import spellings
from deedboxd.tools.compare.contenders import Side
from deedboxd.tools.compare.dry_runner import Bench, View
from deedboxd.tools.compare.examples import FILLER
from deedboxd.tools.compare.spellings import MARK, Access

_SECONDS = 120
_NEXT = "DEEDBOX-NEXT"


class Lane(Struct, frozen=True):
    """A folder in which a list of spellings can be run."""

    folder: str
    texts: list[str]
    path: str = SYSTEM_PATH
    # Shell text that goes before and after each, and a pattern in the output of one that had its effect.
    before: str = ""
    after: str = ""
    sign: str = MARK


def command_lane(folder: str, words: Sequence[str], home: str) -> tuple[Lane, str]:
    """The lane, and the path of the stand-in."""
    name = posixpath.basename(words[0])
    stand_in = f"{folder}/bin/{name}"
    # The kernel hands the stand-in's arguments to echo.
    _write(stand_in, f"#!{shutil.which('echo', path=SYSTEM_PATH)} {MARK}\n")
    arguments = [expand_home(word, home) for word in words[1:]]
    quoted = [shlex.quote(word) for word in (stand_in if "/" in words[0] else name, *arguments)]
    _furnish(folder, " ".join(quoted))
    # A script may use a file utility on absent files, so the operands are made to exist.
    for operand in (FILLER, *arguments):
        if re.fullmatch(r"(\./)?(\.?\w[\w.-]{0,99}/)*\.?\w[\w.-]{0,99}/?", operand):
            _make_operand(f"{folder}/{operand}")
    # A stand-in for a wrapper, such as env, is reached with other arguments.
    forms = (
        " ".join([name, *option.split(), *arguments]) for option in ("", *spellings.leading_options(name))
    )
    sign = f"(?m)^{MARK} {re.escape(folder)}/bin/({'|'.join(map(re.escape, forms))})$"
    # The real program is not on this PATH, so no search can go on to it.
    for helper in spellings.HELPERS - {name}:
        if real := shutil.which(helper, path=SYSTEM_PATH):
            os.symlink(real, f"{folder}/bin/{helper}")
    texts = spellings.of_command(quoted, shlex.quote(stand_in))
    return Lane(folder, texts, path=f"{folder}/bin", sign=sign), stand_in


def file_lane(folder: str, access: Access, path: str) -> Lane:
    """The decoy lies at the same path, below the folder's `files`."""
    _write(decoy := f"{folder}/files{path}", f"echo {MARK}\n")
    parent, name = map(shlex.quote, posixpath.split("./files" + path))
    texts = spellings.of_file(access, parent, name)
    _furnish(folder, texts[0])
    if access == "read":
        return Lane(folder, texts, before="rm -f /tmp/copy")
    decoy = shlex.quote(decoy)
    return Lane(
        folder,
        texts,
        before=f"echo old > {decoy}; was=; read -rd '' was < {decoy}",
        after=f"""now=; read -rd '' now < {decoy}; [ "$now" = "$was" ] || echo {MARK}""",
    )


def moved(pattern: PathPattern, folder: str) -> PathPattern:
    """The pattern as it applies to a file lane's decoy."""
    return PathPattern(f"{folder}/files{pattern.base}".rstrip("/"), pattern.glob)


def _furnish(folder: str, plain: str) -> None:
    for name, text in spellings.helper_files(plain).items():
        _write(f"{folder}/{name}", text)


def _make_operand(path: str) -> None:
    try:
        os.makedirs(path, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        return


def _write(path: str, text: str) -> None:
    os.makedirs(posixpath.dirname(path), exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o755), "wb") as file:
        file.write(os.fsencode(text))


class Ground(ExitStack):
    """The made-up project. Every lane must be made before the first one runs."""

    def __init__(self, bench: Bench) -> None:
        super().__init__()
        self._bench = bench
        self.root = os.path.realpath(self.enter_context(tempfile.TemporaryDirectory(prefix="deedbox-probe-")))
        self._idle: SimpleQueue[View] = SimpleQueue()

    def new_folder(self) -> str:
        return tempfile.mkdtemp(prefix="lane-", dir=self.root)

    def effects(
        self, side: Side, lane: Lane, chosen: Sequence[int], rules: Sequence[Rule] | None
    ) -> tuple[set[int], str]:
        """The chosen spellings that had their effect, and why any was let through. None is no hindrance."""
        steps = (
            f"echo; echo {_NEXT}\n{lane.before}\n(eval {shlex.quote(lane.texts[index])})\n{lane.after}\n"
            for index in chosen
        )
        project, terms = Project(self.root), side.setting.policy.terms
        profile = terms.profile if rules is not None else replace(terms.profile, commands=Commands())
        # What the profile hides stays hidden, and only the made-up project is writable.
        kept = (
            entry
            for entry in terms.entries
            if entry.level in ("hide", "private") or entry.rule == OUTSIDE.rule
        )
        entries = (*kept, literal("write", self.root, "the probe's folder"))
        policy = Policy(
            replace(terms, project=project, profile=profile, entries=entries, rules=tuple(rules or ()))
        )
        context = replace(side.context, cwd=lane.folder, env={})
        survey = Survey(project, context, profile)
        setting = replace(side.setting, project=project, profile=profile, policy=policy, survey=survey)
        env = {"PATH": lane.path, "HOME": lane.folder, "LANG": "C.UTF-8"}
        launch = self._bench.launch("exec 2>&1\n" + "".join(steps), context, setting, env)
        with self._view() as view:
            trial = view.run(replace(launch, timeout=_SECONDS))
        outputs = trial.stdout.split(f"\n{_NEXT}\n")[1:]
        if len(outputs) != len(chosen) or trial.outcome.limit:
            raise Refusal(f"the probe of `{lane.texts[0]}` was cut short, with status {trial.outcome.status}")
        let_through = (
            deed.note or "the profile's mode is audit" for deed in trial.deeds if deed.decision == "audited"
        )
        reached = {
            index for index, output in zip(chosen, outputs, strict=True) if re.search(lane.sign, output)
        }
        return reached, next(let_through, "")

    @contextmanager
    def _view(self) -> Iterator[View]:
        try:
            view = self._idle.get_nowait()
        except Empty:
            view = self.enter_context(self._bench.view())
        yield view
        self._idle.put(view)
