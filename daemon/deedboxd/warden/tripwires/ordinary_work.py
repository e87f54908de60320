"""Lets a tool's ordinary work past the agents' rules. policy/ordinary.py decides, and this asks it.

It trusts the lineage's roles and the commit that the session began at. It guarantees that only an agent's
rule ever gives way: whatever the profile or a guard says of the deed still stands. Where a fact cannot be
had, the rule holds.
"""

import posixpath
import stat
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial

from deedboxd.errors import Refusal
from deedboxd.host import disk, kernel
from deedboxd.host.inventory import Inventory, note_ignore_edit, read_committed
from deedboxd.policy import dotenv, git_commands, loaded_settings, ordinary
from deedboxd.policy.authors import Authors
from deedboxd.policy.commands import CommandPattern
from deedboxd.policy.deeds import Judgement
from deedboxd.policy.files import Access, FilePolicy
from deedboxd.policy.output_names import is_dependency
from deedboxd.policy.patterns import within
from deedboxd.policy.programs import Program, family
from deedboxd.policy.roles import Role, role_of
from deedboxd.policy.tools import SHELLS
from deedboxd.warden.record.lineage import Process
from deedboxd.warden.tripwires.paths import Paths
from deedboxd.warden.walls.calls.call_context import CallContext
from deedboxd.warden.walls.files.change import Change


class OrdinaryWork:
    def __init__(self, context: CallContext, authors: Authors) -> None:
        self._context, self._authors = context, authors
        self._files, self._root = context.policy.files, context.policy.files.project.root
        # A process tends to make many calls in a row.
        self._latest: tuple[Process, FilePolicy] | None = None

    @cached_property
    def _inventory(self) -> Inventory:
        """Git is asked only once a rule has covered something that a tool does."""
        committed = read_committed(self._root, self._context.launch.commit, self._context.launch.state)
        return Inventory(self._files, committed, self._authors, self._context.view.outside(""))

    def role_of(self, starter: Process, layers: Sequence[Program]) -> Role:
        return role_of(layers, starter.role, self._authors.is_agents)

    def is_ordinary_exec(
        self, starter: Process, started: Process, first: Program, layer: Program, pattern: CommandPattern
    ) -> bool:
        """For one layer of an exec, whose first layer is the file that was asked for."""
        if self._context.is_git(starter) and git_commands.is_own_step(starter.argv, started.argv):
            return True
        is_scripts_interpreter = layer is not first and started.role in ("tool", "runner")
        is_runners_shell = starter.role == "runner" and not SHELLS.isdisjoint(layer.names)
        if not (starter.role == "tool" or is_scripts_interpreter or is_runners_shell):
            return False
        return self._inventory.is_ordinary_start(
            layer, pattern, partial(Paths(self._context.view).resolve, started.pid)
        )

    def files_for(self, process: Process) -> FilePolicy:
        if not self._files.rules:
            return self._files
        latest = self._latest
        if not latest or latest[0] is not process:
            latest = self._latest = process, self._files.excusing(partial(self._is_ordinary_access, process))
        return latest[1]

    def ignoring(self, process: Process, path: str) -> Judgement | None:
        """What an agent's ignore file says of this process's read."""
        if process.role in ("tool", "runner") or not within(path, self._root):
            return None
        judgement = self._files.ignoring(path)
        if not judgement or self._context.is_git(process) or stat.S_ISDIR(self._context.view.mode(path)):
            return None
        program, words = family(process.program), (*process.argv[1:], *self._context.launch.argv[1:])
        is_bound = ordinary.reads_for_the_model(process.role, program, path.removeprefix(self._root), words)
        return judgement if is_bound else None

    def _is_ordinary_access(self, process: Process, access: Access, path: str) -> bool:
        reading = access == "read"
        is_chosen = self._is_chosen(process, reading, path)
        if ordinary.is_gits_own(path, self._files.project.git_common_dir):
            if "/.git" in path and self._files.ruling(access, path.partition("/.git")[0]):
                return False  # the rule is about the whole checkout, whose files git could show
            return self._context.is_git(process) or (is_chosen and reading and not path.endswith("/config"))
        with suppress(OSError):
            programs = {family(name) for name in process.chain}
            return is_chosen and ordinary.is_ordinary_access(self._inventory.facts(path), reading, programs)
        return False

    def _is_chosen(self, process: Process, reading: bool, path: str) -> bool:
        words = (*process.argv[1:], *self._context.launch.argv[1:]) if process.role == "code" else ()
        return ordinary.is_tools_choice(process.role, reading, path, words)

    def masked_settings(self, process: Process, path: str, judgement: Judgement) -> bytes | None:
        """What to hand a program that loads a settings file which only an agent's rule denies it."""
        if not judgement.by_agent or judgement.action != "deny" or self._files.hiding(path):
            return None
        if self._context.is_git(process) and within(path, self._root):
            return None  # it would record the masked text as the file's
        if ordinary.opens_files_itself(process.role, process.argv):
            return None
        is_gits = self._context.is_git(process) and posixpath.basename(path) == ".gitconfig"
        if not loaded_settings.is_settings_file(path) or not (
            is_gits or self._is_chosen(process, True, path)
        ):
            return None
        with suppress(OSError, Refusal):
            return loaded_settings.masked(path, self._content(path))
        return None

    def _content(self, path: str) -> bytes:
        """In the run's view a mount may cover a file of the host, so that is read in the warden's own."""
        if self._files.stand_in(path):
            return self._context.view.read(path, dotenv.MAX_BYTES)
        with kernel.closed_after(kernel.open_real(path)) as pinned:
            return disk.read(f"/proc/self/fd/{pinned}") or b""

    def note(self, change: Change) -> None:
        """Hears of each change once it is made."""
        path, destination, launch = change.path, change.destination, self._context.launch
        is_edit = path.endswith("/.gitignore") or (destination or "").endswith("/.gitignore")
        if is_edit and launch.commit and change.on_host and not is_dependency(path) and not launch.throwaway:
            with suppress(Refusal):
                note_ignore_edit(self._root, launch.commit, launch.state)
        if not self._context.policy.terms.rules or is_dependency(path.removeprefix(self._root)):
            return
        if change.kind == "delete":
            self._authors.removed(path)
        elif destination:
            self._authors.moved(path, destination, replaces=change.replaced is not None)
            if change.kind == "exchange":
                self._authors.moved(destination, path, replaces=True)
        elif change.kind != "alter":
            by_tool = change.process.role in ("tool", "runner")
            self._authors.written(path, launch.run, by_tool=by_tool, is_new=change.kind == "create")
