"""Finds the scripts that something outside the sandbox will run, so that no run can change them.

Guarding a hook is of no use if the script that it starts can be rewritten. So this reads the commands in the
agents' settings, in git's hooks and settings and in `approvals.notify`, and follows each to the files that it
runs, and on through shell scripts. It does not follow a name on PATH, an import, or a task runner's file.
"""

import fnmatch
import os
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from deedboxd.config.rule_files import SYSTEM, own_folder
from deedboxd.errors import Refusal
from deedboxd.host import disk
from deedboxd.host.git_settings import GitSettings
from deedboxd.host.own_paths import is_program
from deedboxd.host.stamp_cache import StampCache, Stamps
from deedboxd.policy.context import Context, Project
from deedboxd.policy.git import PROGRAM_WORDS
from deedboxd.policy.patterns import within
from deedboxd.rules.named_commands import commands_in
from deedboxd.rules.scripts_run import is_shell_script, scripts_run

MOST_SCRIPTS = 1000
HOOK_NAME = re.compile(r"(pre|post|prepare)-[a-z-]+|(commit|applypatch)-msg|reference-transaction")
# Claude Code keeps its history in the file that also holds its MCP servers.
_MAX_SETTINGS_BYTES = 64 << 20

_PROJECT_FILES = (
    *(".claude/settings.json", ".claude/settings.local.json", ".mcp.json", ".gemini/settings.json"),
    *(".codex/hooks.json", ".codex/config.toml", ".cursor/hooks.json", ".cursor/mcp.json"),
    *(".github/hooks/*.json", ".github/copilot/*.json", ".github/mcp.json", ".github/lsp.json"),
    *(".agents/hooks.json", ".vscode/mcp.json"),
)
_USER_FILES = {
    "claude": ("settings.json", ".claude.json", "../.claude.json"),
    "codex": ("hooks.json", "config.toml"),
    "gemini": ("settings.json", "config/hooks.json"),
    "copilot": ("hooks/*.json", "mcp-config.json", "lsp-config.json", "settings.json"),
    "cursor": ("hooks.json", "mcp.json"),
}
_SYSTEM_FILES = (
    *("claude-code/*.json", "claude-code/managed-settings.d/*.json", "gemini-cli/settings.json"),
    *("github-copilot/policy.d/*.json", "cursor/hooks.json"),
)
_PROGRAM_KEY = re.compile(rf"pager\..+|.+\.\w*({PROGRAM_WORDS})")
# A variable or a command's output, and the path that follows it.
_COMPUTED_START = re.compile(r"(\$\(.*\)|`.*`|\$\{.*\}|\$\w+)/(.*)", re.DOTALL)
_MEANS_THE_PROJECT = re.compile(r"PROJECT_DIR|workspace|PWD|pwd|show-toplevel")
# Installing packages rewrites these, and must go on working.
_DEPENDENCIES = re.compile(r"/(node_modules|site-packages|\.?venv)/")


class NamedScripts(NamedTuple):
    # Each script, present or absent, as spelt and as its links lead, with the file or setting that runs it.
    scripts: Mapping[str, str]
    # Git's hooks that are programs outside the project: each as git spells it, and its real path.
    outer_hooks: tuple[tuple[str, str], ...]


_cache: StampCache[NamedScripts] = StampCache()


def named_scripts(project: Project, context: Context, git: GitSettings, notify: str) -> NamedScripts:
    """Raises Refusal if one of the files that name scripts cannot be read."""
    starts = tuple(folder for folder in disk.upwards(context.cwd) if within(folder, project.root))
    agent_folders = tuple(own_folder(agent, context) for agent in _USER_FILES)

    def find(stamps: Stamps) -> NamedScripts:
        search = _Search(context.home, stamps)
        for start in starts or (project.root,):
            for name in _PROJECT_FILES:
                search.agent_settings(f"{start}/{name}", start)
        for folder, names in zip(agent_folders, _USER_FILES.values(), strict=True):
            for name in names:
                search.agent_settings(os.path.normpath(f"{folder}/{name}"), project.root)
        for name in _SYSTEM_FILES:
            search.agent_settings(f"{SYSTEM}/{name}", project.root)
        search.git(git)
        search.command(notify, "approvals.notify", "/")
        outer = ((hook, real) for hook, real in search.hooks.items() if not within(real, project.root))
        return NamedScripts(search.found, tuple(outer))

    return _cache.get((project, context.home, starts, agent_folders, git, notify), find)


class _Search:
    def __init__(self, home: str, stamps: Stamps) -> None:
        self._home, self._stamps = home, stamps
        self.found: dict[str, str] = {}
        self.hooks: dict[str, str] = {}
        self._hook_folders: list[str] = []
        self._read: set[tuple[str, str]] = set()

    def agent_settings(self, pattern: str, start: str) -> None:
        """`start` is the folder that the agent runs its commands in."""
        folder, name = os.path.split(pattern)
        for path in self._files_in(folder, name) if "*" in name else [pattern]:
            if self._is_file(path):
                text = os.fsdecode(disk.read(path, _MAX_SETTINGS_BYTES) or b"")
                for command in commands_in(text, path.endswith(".toml"), start):
                    self.command(command, path, start)

    def git(self, settings: GitSettings) -> None:
        folders = [(folder + "/hooks", settings.checkouts[0].top) for folder in settings.git_dirs]
        for checkout in settings.checkouts:
            for folder in checkout.hook_folders:
                # Husky's `_` folder only calls the scripts beside it.
                folders += ((each, checkout.top) for each in {folder, folder.removesuffix("/_")})
        self._hook_folders = [folder for folder, _ in folders]
        for folder, top in folders:
            for hook in self._files_in(folder, "*"):
                if not hook.endswith(".sample"):
                    self._script(hook, hook, top, is_hook=True)
                if HOOK_NAME.fullmatch(os.path.basename(hook)) and is_program(hook):
                    self.hooks[hook] = os.path.realpath(hook)
        for checkout in settings.checkouts:
            for key, value in checkout.settings:
                if value.startswith("!") or (_PROGRAM_KEY.fullmatch(key) and not key.startswith("alias.")):
                    self.command(value.removeprefix("!"), f"git's {key}", checkout.top)

    def command(self, text: str, named_by: str, start: str, script: str = "") -> None:
        """`script` is the file that holds the text, if one does."""
        for word in scripts_run(text) if text else ():
            for path in self._places(word, start, script):
                self._script(os.path.normpath(path), named_by, start)

    def _places(self, word: str, start: str, script: str) -> Iterator[str]:
        word = re.sub(r"^(~|\$HOME|\$\{HOME\})(?=/)", lambda _: self._home, word)
        computed = _COMPUTED_START.fullmatch(word)
        rest = computed[2] if computed else word
        if not rest or re.search(r"[$`\0]", rest) or len(os.fsencode(rest)) > 1024:
            return
        if not computed or _MEANS_THE_PROJECT.search(computed[1]):
            yield os.path.join(start, rest)
            return
        # Scripts mostly compute their own folder or the project's. Whichever has the file is taken.
        folders = [start]
        folders += [os.path.dirname(script), os.path.dirname(os.path.realpath(script))] if script else []
        yield from filter(self._is_file, (f"{folder}/{rest}" for folder in folders))

    def _script(self, path: str, named_by: str, start: str, is_hook: bool = False) -> None:
        if (path, start) in self._read or _DEPENDENCIES.search(path, len(start)):
            return
        is_file = self._is_file(path)
        if os.path.isdir(path):
            return
        self._read.add((path, start))
        if len(self._read) > MOST_SCRIPTS:
            raise Refusal(f"hooks and settings run more than the limit of {MOST_SCRIPTS} scripts: {named_by}")
        for place in (path, os.path.realpath(path)):
            # The guard on git's hooks has these already.
            if not any(within(place, folder) for folder in self._hook_folders):
                self.found.setdefault(place, named_by)
        if is_file:
            text = disk.peek(path)
            # Git gives a hook with no first line to the shell.
            if "\0" not in text and (is_shell_script(path, text) or (is_hook and not text.startswith("#!"))):
                self.command(text, path, start, script=path)

    def _files_in(self, folder: str, pattern: str) -> list[str]:
        self._stamps[folder] = disk.stamp(folder)
        if not disk.is_readable(folder):
            return []
        return [f"{folder}/{name}" for name in fnmatch.filter(disk.names_in(folder), pattern)]

    def _is_file(self, path: str) -> bool:
        self._stamps[path] = disk.stamp(path)
        return disk.is_readable(path) and os.path.isfile(path)
