"""Decides an exec from the files that will really run: the program, its interpreter, a loader's target.

It is a tripwire: it trusts the path and the arguments as it reads them, and the kernel then reads them again.
It guarantees that each program that starts is logged with its chain, and that an unreadable call fails.
"""

import errno
import filecmp
import os
import posixpath
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial

from msgspec.structs import replace

from deedbox.api import SYSTEM_PATH
from deedboxd.host.kernel import AT_FDCWD
from deedboxd.policy import git_commands
from deedboxd.policy.commands import Program
from deedboxd.policy.deeds import Judgement
from deedboxd.policy.roles import LOADER
from deedboxd.warden.record.lineage import MAX_CHAIN
from deedboxd.warden.tripwires.masked_git import refusal_to_print
from deedboxd.warden.tripwires.ordinary_work import OrdinaryWork
from deedboxd.warden.tripwires.paths import Paths
from deedboxd.warden.walls.calls.call_context import CallContext
from deedboxd.warden.walls.calls.listener import Call

_MAX_LAYERS = 6
_SHEBANG = re.compile(rb"#![ \t]*([^ \t\n\0]+)[ \t]*([^\n\0]*)")
_LOADER_VALUE_OPTIONS = re.compile(r"--(library-path|inhibit-rpath|audit|preload|argv0|glibc-hwcaps-\w+)")


class Execs:
    def __init__(
        self,
        context: CallContext,
        ordinary: OrdinaryWork,
        on_exec: Callable[[int], None],
        on_start: Callable[[], None],
    ) -> None:
        """`on_start` hears of the command's own start, and `on_exec` of each thread that starts another."""
        self._context, self._ordinary, self._on_start = context, ordinary, on_start
        self._paths, self._on_exec = Paths(context.view), on_exec
        # What a shell would exit with, for as long as the command itself has not started.
        self.unstarted: int | None = 127
        self._last_denied: tuple[object, str] | None = None

    def handle(self, call: Call) -> None:
        context, pid = self._context, call.pid
        folder, name, arguments = call.args[:3] if call.name == "execveat" else (AT_FDCWD, *call.args[:2])
        called = self._paths.absolute(pid, folder, context.memory.path(pid, name))
        path = self._paths.resolve(pid, called)
        mode = context.view.mode(path)
        if not stat.S_ISREG(mode) or not mode & 0o111:
            # A miss in PATH is no deed.
            self.unstarted = self.unstarted and (126 if mode else self.unstarted)
            context.listener.proceed(call)
            return

        if not self.unstarted:
            self._on_exec(pid)
        argv = context.memory.strings(pid, arguments)
        layers = list(self._layers(pid, called, path, argv, os.readlink(f"/proc/{pid}/cwd")))
        if any(name.startswith("git") for name in layers[-1].names):
            environment = context.memory.strings(pid, call.args[3 if call.name == "execveat" else 2])
            layers[-1] = replace(layers[-1], settings=git_commands.settings_in(environment))
        parent = context.lineage.of(pid)
        shown = posixpath.basename(path if called.startswith("/proc/") else called)
        process = replace(
            parent,
            chain=(*parent.chain[: MAX_CHAIN - 1], shown),
            argv=argv,
            path=layers[-1].path,
            role=self._ordinary.role_of(parent, layers),
        )
        # To start a program is to load it, whoever asks.
        judgement = self._ordinary.files_for(replace(process, role="tool")).judge("read", path)
        if judgement.action == "allow" and not (self.unstarted and context.launch.own_shell):
            is_ordinary = partial(self._ordinary.is_ordinary_exec, parent, process, layers[0])
            judgement = context.policy.commands.judge(
                layers, context.launch.verdict, parent.approved, is_ordinary
            )
        if judgement.action != "deny" and context.is_git(process):
            judgement = refusal_to_print(context, process, layers[0].cwd) or judgement

        def begin(settled: Judgement) -> None:
            approved = {settled.rule} if judgement.action == "ask" and settled.rule else set()
            context.lineage.began(replace(process, approved=process.approved | approved))
            self._last_denied = None
            if self.unstarted:
                self.unstarted = None
                self._on_start()

        # After a denial, a search of PATH tries the same command in its other folders. That is one deed.
        attempt = (parent.pid, parent.born, argv, judgement.rule)
        if (last := self._last_denied) and last[0] == attempt and last[1] != called:
            context.listener.finish(call, errno.EACCES)
            return
        self._last_denied = (attempt, called)
        self.unstarted = self.unstarted and 126
        context.conclude(call, process, "exec", path, judgement, errno.EACCES, begin)

    def _layers(self, pid: int, called: str, path: str, argv: tuple[str, ...], cwd: str) -> Iterator[Program]:
        view = self._context.view
        for _ in range(_MAX_LAYERS):
            names = self._names(pid, called, path)
            yield Program(names, argv[1:], argv[0] if argv else "", path, cwd)
            try:
                script = _SHEBANG.match(view.read(path, 256))
            except OSError:
                script = None
            if script:
                interpreter, option = (os.fsdecode(part).strip() for part in script.groups())
                argv = (interpreter, *filter(None, [option]), called, *argv[1:])
                called = posixpath.join(cwd, interpreter)
            elif any(map(LOADER.fullmatch, names)) and (loaded := _loaded(argv[1:])):
                called, argv = posixpath.join(cwd, loaded[0]), loaded[1]
            else:
                return
            path = self._paths.resolve(pid, called)

    def _names(self, pid: int, called: str, path: str) -> frozenset[str]:
        view = self._context.view
        names = {posixpath.basename(called), posixpath.basename(path)}
        # Such as ./g, which leads to /usr/bin/vi, which leads to vim.basic.
        with suppress(OSError):
            while called != path and len(names) < _MAX_LAYERS:
                link = self._paths.resolve(pid, called, follow=False)
                called = posixpath.join(posixpath.dirname(link), os.readlink(view.outside(link)))
                if (name := posixpath.basename(called)) in names:
                    break
                names.add(name)
        if path.startswith("/proc/") or self._context.policy.files.write_entry(path).level != "read_only":
            with suppress(OSError):
                for name, original in self._originals.get(os.stat(view.outside(path)).st_size, ()):
                    if filecmp.cmp(view.outside(path), original, shallow=False):
                        names.add(name)
        return frozenset(names)

    @cached_property
    def _originals(self) -> dict[int, list[tuple[str, str]]]:
        """By size, the programs that rules name, so that a copy of one is known."""
        found: dict[int, list[tuple[str, str]]] = {}
        folders = f"{self._context.launch.env.get('PATH', '')}:{SYSTEM_PATH}".split(":")
        for folder in {os.path.realpath(folder) for folder in folders if folder.startswith("/")}:
            for name in self._context.policy.commands.names:
                if os.access(path := f"{folder}/{name}", os.X_OK):
                    status = os.stat(path)
                    # One file under several names, as busybox is, goes by the name that it is called.
                    if posixpath.basename(os.path.realpath(path)).startswith(name):
                        found.setdefault(status.st_size, []).append((name, path))
        return found


def _loaded(args: tuple[str, ...]) -> tuple[str, tuple[str, ...]] | None:
    """The program that `ld.so ARGS` runs, and its argv."""
    argv0 = None
    while args and args[0].startswith("--"):
        if args[0] in ("--list", "--verify", "--help", "--version"):
            return None
        if args[0] == "--argv0" and args[1:]:
            argv0 = args[1]
        args = args[2:] if _LOADER_VALUE_OPTIONS.fullmatch(args[0]) else args[1:]
    return (args[0], (argv0 or args[0], *args[1:])) if args else None
