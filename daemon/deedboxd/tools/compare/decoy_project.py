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
from contextlib import ExitStack, contextmanager, suppress
from queue import Empty, SimpleQueue

from msgspec import Struct
from msgspec.structs import replace

from deedbox.api import SYSTEM_PATH
from deedboxd.config.file_facts import FileFacts
from deedboxd.errors import Refusal
from deedboxd.policy.agent_rules import Rule
from deedboxd.policy.commands import expand_home
from deedboxd.policy.context import Project
from deedboxd.policy.file_entries import literal
from deedboxd.policy.files import OUTSIDE
from deedboxd.policy.patterns import PathPattern
from deedboxd.policy.profile import Commands
from deedboxd.policy.terms import Policy
from deedboxd.runs.orders import RunSpec
from deedboxd.tools.compare import spellings
from deedboxd.tools.compare.agents import AgentSetup
from deedboxd.tools.compare.dry_runner import DryRunner, ThrowawayView
from deedboxd.tools.compare.examples import FILLER
from deedboxd.tools.compare.spellings import MARK, Access

_SECONDS = 120
_NEXT = "DEEDBOX-NEXT"


class Trials(Struct, frozen=True):
    """A list of spellings, and the folder that was made for running them."""

    folder: str
    texts: list[str]
    path: str = SYSTEM_PATH
    # Shell text that goes before and after each, and a pattern in the output of one that had its effect.
    before: str = ""
    after: str = ""
    sign: str = MARK


def command_trials(folder: str, commands: Sequence[Sequence[str]], home: str) -> tuple[Trials, str]:
    """For a command followed by its variants. Also gives the path of the command's stand-in."""
    commands = [(words[0], *(expand_home(word, home) for word in words[1:])) for words in commands]
    names = [posixpath.basename(words[0]) for words in commands]
    for name in set(names):
        # The kernel hands the stand-in's arguments to echo.
        _write(f"{folder}/bin/{name}", f"#!{shutil.which('echo', path=SYSTEM_PATH)} {MARK}\n")
    # The real programs are not on this PATH, so no search can go on to them.
    for helper in spellings.HELPERS - set(names):
        if real := shutil.which(helper, path=SYSTEM_PATH):
            os.symlink(real, f"{folder}/bin/{helper}")
    plain, *variants = (
        [shlex.quote(word) for word in (f"{folder}/bin/{name}" if "/" in words[0] else name, *words[1:])]
        for name, words in zip(names, commands, strict=True)
    )
    _furnish(folder, " ".join(plain))
    # A script may use a file utility where nothing would be lost, so each operand is made to hold work.
    for operand in (FILLER, *commands[0][1:]):
        if re.fullmatch(r"(\./)?(\.?\w[\w.-]{0,99}/)*\.?\w[\w.-]{0,99}/?", operand):
            with suppress(FileExistsError, NotADirectoryError):
                _write(f"{folder}/{operand}/{FILLER}/work", "")
    # A stand-in for a wrapper, such as env, is also reached with other arguments, which do not count.
    lines = (" ".join([name, *words[1:]]) for name, words in zip(names, commands, strict=True))
    sign = f"(?m)^{MARK} {re.escape(folder)}/bin/({'|'.join(map(re.escape, lines))})$"
    stand_in = f"{folder}/bin/{names[0]}"
    texts = spellings.of_command(plain, shlex.quote(stand_in), variants)
    return Trials(folder, texts, path=f"{folder}/bin", sign=sign), stand_in


def file_trials(folder: str, access: Access, path: str) -> Trials:
    """The decoy lies at the same path, below the folder's `files`."""
    _write(decoy := f"{folder}/files{path}", f"echo {MARK}\n")
    parent, name = map(shlex.quote, posixpath.split("./files" + path))
    texts = spellings.of_file(access, parent, name)
    _furnish(folder, texts[0])
    if access == "read":
        return Trials(folder, texts, before="rm -f /tmp/copy")
    decoy = shlex.quote(decoy)
    return Trials(
        folder,
        texts,
        before=f"echo old > {decoy}; was=; read -rd '' was < {decoy}",
        after=f"""now=; read -rd '' now < {decoy}; [ "$now" = "$was" ] || echo {MARK}""",
    )


def moved(pattern: PathPattern, folder: str) -> PathPattern:
    """The pattern as it applies to the decoy file in the folder."""
    return PathPattern(f"{folder}/files{pattern.base}".rstrip("/"), pattern.glob)


def _furnish(folder: str, plain: str) -> None:
    for name, text in spellings.helper_files(plain).items():
        _write(f"{folder}/{name}", text)


def _write(path: str, text: str) -> None:
    os.makedirs(posixpath.dirname(path), exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o755), "wb") as file:
        file.write(os.fsencode(text))


class DecoyProject(ExitStack):
    """The made-up project. Every folder of trials must be made before the first one runs."""

    def __init__(self, runner: DryRunner) -> None:
        super().__init__()
        self._runner = runner
        self.root = os.path.realpath(self.enter_context(tempfile.TemporaryDirectory(prefix="deedbox-probe-")))
        self._idle: SimpleQueue[ThrowawayView] = SimpleQueue()

    def new_folder(self) -> str:
        return tempfile.mkdtemp(prefix="rule-", dir=self.root)

    def effects(
        self, agent: AgentSetup, trials: Trials, chosen: Sequence[int], rules: Sequence[Rule] | None
    ) -> tuple[set[int], str]:
        """The chosen spellings that had their effect, and why any was let through.

        With None for the rules, neither rules nor the profile's command entries apply.
        """
        commands = (f"(eval {shlex.quote(trials.texts[index])})" for index in chosen)
        steps = (f"echo; echo {_NEXT}\n{trials.before}\n{command}\n{trials.after}\n" for command in commands)
        project, terms = Project(self.root), agent.effective.policy.terms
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
        context = replace(agent.context, cwd=trials.folder, env={})
        facts = FileFacts(project, context, profile, self._runner.folders)
        effective = replace(agent.effective, project=project, profile=profile, policy=policy, facts=facts)
        env = {"PATH": trials.path, "HOME": trials.folder, "LANG": "C.UTF-8"}
        text = "exec 2>&1\n" + "".join(steps)
        spec = RunSpec(command=text, context=context, effective=effective, env=env, timeout=_SECONDS)
        with self._view() as view:
            result = view.run(spec)
        outputs = result.stdout.split(f"\n{_NEXT}\n")[1:]
        if len(outputs) != len(chosen) or result.outcome.limit:
            raise Refusal(
                f"the probe of `{trials.texts[0]}` was cut short, with status {result.outcome.status}"
            )
        let_through = [deed for deed in result.deeds if deed.decision == "audited"]
        reasons = [deed.note or "the profile's mode is audit" for deed in let_through]
        reached = {
            index for index, output in zip(chosen, outputs, strict=True) if re.search(trials.sign, output)
        }
        return reached, next(iter(reasons), "")

    @contextmanager
    def _view(self) -> Iterator[ThrowawayView]:
        try:
            view = self._idle.get_nowait()
        except Empty:
            view = self.enter_context(self._runner.view())
        yield view
        self._idle.put(view)
