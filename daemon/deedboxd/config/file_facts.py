"""Looks at the disk before a run, and gives the pure policy and planner the facts that they need."""

import glob
import os
import pwd
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from itertools import islice

from msgspec.structs import replace

from deedbox.api.folders import Folders
from deedboxd.config.code_guards import check_write_grants, code_guards
from deedboxd.config.extra_folders import COMMAND_LINE, settings_files
from deedboxd.config.grants import GRANTED
from deedboxd.config.home import HomeView, home_mounts, home_view
from deedboxd.config.job_places import own_folders, step_entries, step_mounts
from deedboxd.config.named_scripts import named_scripts
from deedboxd.config.runner_secrets import hide_runner_secrets
from deedboxd.host import disk, repository
from deedboxd.host.git_settings import GitSettings, git_settings
from deedboxd.host.glob_matches import finder, top_matches
from deedboxd.host.opened_folders import OpenedFolders
from deedboxd.host.own_paths import names_in
from deedboxd.host.project_root import checkout_top
from deedboxd.host.stat_cache import StatCache
from deedboxd.policy import file_entries
from deedboxd.policy.agent_rules import Rule
from deedboxd.policy.context import Context, Project
from deedboxd.policy.file_entries import (
    GUARD_RANK,
    MOVED_BY,
    PRIVATE_FOLDERS,
    FileEntry,
    entries_around,
    guard,
    literal,
)
from deedboxd.policy.files import GIT_GUARD, OUTSIDE, FilePolicy
from deedboxd.policy.git import CONFIG_NAMES
from deedboxd.policy.loaded_settings import is_settings_file
from deedboxd.policy.mount_plan import Mount, Plan, make_plan, sort_patterns, view_of
from deedboxd.policy.patterns import PathPattern, from_profile, within
from deedboxd.policy.profile import Profile

# Each mount slows every run's start. Matches past these counts are left to the watcher.
MAX_MATCH_MOUNTS = 32
MAX_MATCH_MOUNTS_UNWATCHED = 256
# How many of the globs' matches are checked for being symlinks.
MAX_FOLLOWED = 256

_SSH_SETTINGS = "/etc/ssh/ssh_config.d"
_LIFTED_BY = {"hide": "show", "read_only": "write"}


class FileFacts(StatCache):
    """What the disk holds at the paths that a policy names, as seen once while a run is prepared."""

    def __init__(self, project: Project, context: Context, profile: Profile, folders: Folders) -> None:
        super().__init__()
        self._project, self._context, self._profile = project, context, profile
        self._folders, self._opened = folders, OpenedFolders(folders.state)
        self._runner_secrets = hide_runner_secrets(profile, project, context)
        # Hidden paths that git tracks, and that are therefore not masked.
        self.tracked: frozenset[str] = frozenset()
        self.sockets: tuple[str, ...] = ()
        self._hook_folders: tuple[str, ...] = ()
        self._git_dirs: tuple[str, ...] = ()
        self.home = HomeView()

    def entries(self, rule_files: Iterable[str]) -> tuple[FileEntry, ...]:
        """The file entries in force, each at the place that its symlinks lead to."""
        context, project = self._context, self._project
        declared, bases = _declare(
            self._profile,
            project,
            (context.home, *_own_homes()),
            tuple((name, context.env[name]) for name in MOVED_BY if name in context.env),
            self._folders.all(),
            tuple(rule_files),
        )
        writable = [entry.pattern.base for entry in declared if entry.level == "write"]
        self.sockets = tuple(self._granted_sockets(writable))
        self.find_absent(bases)
        entries: list[FileEntry] = []
        for entry in declared:
            base = entry.pattern.base
            if base in self.absent or (entry.level != "hide" and self.real(base) == base):
                entries.append(entry)
            else:
                entries += self._follow(entry, writable)
                entries += self._behind_cache_links(entry, declared, writable)
        git = git_settings(project, context)
        self._git_dirs = git.git_dirs
        entries += (
            *self._behind_matches(declared),
            *self._git_guards(git, writable),
            *self._runner_secrets.entries,
        )
        named = named_scripts(project, context, git, self._profile.approvals.notify or "")
        entries += code_guards(project, named.scripts, [*writable, *map(self.real, writable)])
        check_write_grants(entries)
        self.home = home_view(
            project, context, _own_homes(), self._profile, declared, named.outer_hooks, self._opened
        )
        if project.workspace:
            entries += entries_around(project.workspace, context.home, self._program_folders(writable))
        entries += (*self.home.entries, *self._surroundings(entries))
        return tuple(step_entries(entries, project, context, context.step) if context.step else entries)

    def _program_folders(self, writable: Sequence[str]) -> Iterator[str]:
        """The PATH's, and that of a virtual environment's Python, unless a run could have linked it."""
        for folder in filter(os.path.isabs, self._context.env.get("PATH", "").split(":")):
            yield folder
            places = (*disk.upwards(os.path.normpath(folder)), folder + "/python3")
            is_exposed = any(within(self.real(place), each) for place in places for each in writable)
            if not is_exposed and self.mode(os.path.dirname(folder) + "/pyvenv.cfg"):
                yield os.path.dirname(self.real(folder + "/python3"))

    def _follow(self, entry: FileEntry, writable: Sequence[str]) -> Iterator[FileEntry]:
        base = entry.pattern.base
        real = self.real(base)
        if real == base or entry.level in ("hide", "read_only", "show"):
            yield entry
        is_linked = real != base and not _is_device(real)
        if is_linked and (entry.level in ("hide", "read_only") or not self._may_be_planted(entry, writable)):
            yield _moved_to(entry, real)
        if entry.level == "hide" and not entry.pattern.glob and entry.rank != GUARD_RANK:
            yield from (_moved_to(entry, target) for target in self._linked_files(real))

    def _behind_cache_links(
        self, entry: FileEntry, declared: Sequence[FileEntry], writable: Sequence[str]
    ) -> Iterator[FileEntry]:
        """A link between a cache and a warm one in it, as at ~/.cache/huggingface, leads to a cold one."""
        for folder in disk.upwards(os.path.dirname(entry.pattern.base)) if entry.warm else ():
            parent, name = os.path.split(folder)
            real = self.links.get(os.path.join(self.real(parent), name))
            if not real or within(self._context.home, real) or any(within(each, real) for each in writable):
                continue
            around = (each for each in declared if each.level == "cache" and each.pattern.covers(parent))
            if (cache := next(around, None)) and not self._may_be_planted(entry, writable):
                yield _moved_to(cache, real)

    def _may_be_planted(self, grant: FileEntry, writable: Sequence[str]) -> bool:
        """Whether a run, of this project or another, or a clone could have made a link on a grant's path."""
        base, context = grant.pattern.base, self._context
        agents_files = (file.path for file in settings_files(self._project, context))
        if grant.source in (GRANTED, COMMAND_LINE, *agents_files):
            return True  # these were real paths when they were accepted
        if any(base != folder and within(base, folder) for folder in writable):
            return True
        links = list(disk.links_on(base))
        checkouts = {checkout_top(os.path.dirname(link), context.home) for link in links}
        return bool(checkouts - {None, context.home}) or any(map(self._opened.may_lead_astray, links))

    def _behind_matches(self, entries: Sequence[FileEntry]) -> Iterator[FileEntry]:
        """Entries for where a glob's match leads, as in `.envrc -> conf/rc`."""
        globs = [entry for entry in entries if entry.pattern.glob and entry.level in _LIFTED_BY]
        for link, real in self._linked_matches(entry.pattern for entry in globs):
            covering = [entry for entry in entries if entry.pattern.covers(link)]
            for entry in filter(globs.__contains__, covering):
                if not any(e.level == _LIFTED_BY[entry.level] and e.rank > entry.rank for e in covering):
                    yield replace(entry, pattern=PathPattern(real), rank=max(entry.rank, len(real)))

    def _linked_matches(self, globs: Iterable[PathPattern]) -> Iterator[tuple[str, str]]:
        for path in islice(top_matches(tuple(globs)), MAX_FOLLOWED):
            real = self.real(path)
            if real != path and not _is_device(real) and not within(self._project.root, real):
                yield path, real

    def _linked_files(self, folder: str) -> list[str]:
        """Dotfile managers fill a real ~/.ssh with links to files that lie elsewhere."""
        if not stat.S_ISDIR(self.mode(folder)) or not folder.startswith(self._context.home + "/."):
            return []
        try:
            with os.scandir(folder) as entries:
                links = [entry.path for entry in islice(entries, 200) if entry.is_symlink()]
        except OSError:
            return []
        return [
            real
            for real in map(self.real, links)
            if stat.S_ISREG(self.mode(real)) and not real.startswith(("/usr/", folder + "/"))
        ]

    def _git_guards(self, settings: GitSettings, writable: Sequence[str]) -> Iterator[FileEntry]:
        names = ("hooks", *CONFIG_NAMES, "commondir", "gitdir")
        paths = [f"{folder}/{name}" for folder in settings.git_dirs for name in names]
        pointers = (folder + "/.git" for folder in (self._project.root, *writable))
        paths += (pointer for pointer in dict.fromkeys(pointers) if stat.S_ISREG(self.mode(pointer)))
        present = [path for path in paths if self.mode(path)]
        self._hook_folders = tuple(map(self.real, settings.hook_folders))
        # Husky's `_` folder only calls the scripts beside it.
        hook_folders = [folder.removesuffix("/_") for folder in settings.hook_folders]
        for path in (*present, *hook_folders, *settings.included_files):
            for place in {path, self.real(path)}:
                if not _is_device(place) and not within(self._project.root, place):
                    yield FileEntry("read_only", PathPattern(place), GUARD_RANK, GIT_GUARD)

    def _surroundings(self, entries: Sequence[FileEntry]) -> Iterator[FileEntry]:
        """A project, home or tool under the host's /tmp keeps the folders around it, read-only."""
        context = self._context
        named = [entry.pattern.base for entry in entries if entry.level in ("write", "show")]
        paths = (context.home, context.cwd, *named, *context.env.get("PATH", "").split(":"))
        tops = {
            f"{folder}/{path.split('/')[folder.count('/') + 1]}"
            for path in (*paths, *self.sockets)
            for folder in PRIVATE_FOLDERS
            if path.startswith(folder + "/") and self.mode(path)
        }
        granted = [entry.pattern for entry in entries if entry.level == "write"]
        for top in sorted(tops):
            can_be_mounted = stat.S_IFMT(self.mode(top)) in (stat.S_IFDIR, stat.S_IFSOCK, stat.S_IFREG)
            if can_be_mounted and top[-1] not in "/." and not any(each.covers(top) for each in granted):
                yield literal("read_only", top, OUTSIDE.rule)
        yield from (literal("show", path, "network.sockets") for path in self.sockets)

    def _granted_sockets(self, writable: Sequence[str]) -> Iterator[str]:
        """A run could have planted a link in a writable folder, so a grant never follows one out of it."""
        for path in _socket_paths(self._profile, self._project, self._context):
            real = self.real(path)
            places = [self.real(os.path.dirname(step)) for step in disk.upwards(path)]
            exposed = [folder for folder in writable if any(within(place, folder) for place in places)]
            is_astray = any(map(self._opened.may_lead_astray, disk.links_on(path)))
            if all(within(real, folder) for folder in exposed) and not is_astray:
                yield real

    def rules(self, rules: Sequence[Rule]) -> tuple[Rule, ...]:
        """The agents' rules, with a second copy of each whose path leads elsewhere."""
        ruled = [(rule, pattern) for rule in rules if (pattern := rule.read or rule.write)]
        targets = [
            (rule, PathPattern(real, pattern.glob))
            for rule, pattern in ruled
            if (real := self.real(pattern.base)) != pattern.base and not _is_device(real)
        ]
        targets += (
            (rule, PathPattern(real))
            for link, real in self._linked_matches(pattern for _, pattern in ruled if pattern.glob)
            for rule, pattern in ruled
            if pattern.glob and pattern.covers(link) and not any(left.covers(link) for left in rule.spares)
        )
        moved = (
            replace(rule, read=rule.read and target, write=rule.write and target, commands=(), host=None)
            for rule, target in targets
        )
        return (*rules, *moved)

    def plan(self, policy: FilePolicy, commit: str) -> Plan:
        named, globs, widening = sort_patterns(policy)
        thorough = self._profile.files.watch == "writes"
        limit = MAX_MATCH_MOUNTS_UNWATCHED if thorough else MAX_MATCH_MOUNTS
        unreadable = tuple(dict.fromkeys(pattern for pattern in policy.unreadable if pattern.glob))
        matches = list(islice(finder(unreadable).find(True), limit + 1)) if thorough else []
        matches += islice(finder(globs).find(False), MAX_MATCH_MOUNTS)
        paths = {*named, *matches[:limit], *finder(widening).find(True)}
        absent = paths & self.absent
        modes = {path: self.mode(path) for path in paths - absent if self.real(path) == path}
        present = {path: stat.S_ISDIR(mode) for path, mode in modes.items() if mode}
        absent.update(modes.keys() - present.keys())

        root = self._project.root
        hidden = [p for p in sorted(present) if within(p, root) and policy.may_be_unreadable(p)]
        if hidden and commit:
            self.tracked = repository.tracked(root, commit, tuple(hidden)) & frozenset(hidden)
        plan = make_plan(policy, frozenset(present.items()), self.tracked, frozenset(absent))
        extra = [
            *self._scaffold_links(policy),
            *home_mounts(self.home, policy),
            *self._copies(policy),
            *self._devices(),
        ]
        extra += (mount for mount in self._runner_secrets.stand_ins if not policy.hiding(mount.path))
        walled = thorough and len(matches) <= limit and self._all_masked(policy, present)
        by_path = {mount.path: mount for mount in (*plan.mounts, *extra)}
        if self._context.step:
            own = own_folders(self._project, self._context, self._context.step)
            by_path = step_mounts(by_path, policy.entries, own)
        return replace(
            plan, mounts=tuple(by_path.values()), hook_folders=self._hook_folders, watch_reads=not walled
        )

    def _all_masked(self, policy: FilePolicy, present: Iterable[str]) -> bool:
        """Whether mounts alone keep every file from being read that must not be."""
        gits = {PathPattern(folder) for folder in self._git_dirs}
        return (
            not self.tracked
            and all(
                policy.judge("read", path).action == "allow"
                # Only the watcher can hand a program a masked copy of its settings.
                or (view_of(policy, path) == "hide" and (policy.hiding(path) or not is_settings_file(path)))
                for path in present
                if policy.may_be_unreadable(path)
            )
            and not any(
                rule.read and (rule.action == "ask" or set(rule.spares) - gits) for rule in policy.rules
            )
        )

    def _scaffold_links(self, policy: FilePolicy) -> Iterator[Mount]:
        """Symlinks in hidden folders that lead to something that is shown, and those from cache to cache."""
        for path, target in self.links.items():
            folder = os.path.dirname(path)
            if policy.stand_in(folder) == policy.stand_in(target) == "cache" and not policy.is_warm(folder):
                yield Mount("link", path, content=os.fsencode(target))
            if policy.hiding(folder) and not policy.hiding(target) and self.mode(target):
                shown = (each.pattern.base for each in policy.entries if each.level == "show" and each.rank)
                if any(within(base, path) for base in shown):
                    yield Mount("link", path, content=os.fsencode(target))

    def _copies(self, policy: FilePolicy) -> Iterator[Mount]:
        """ssh insists that the user owns these files, and inside root's are nobody's."""
        for name in names_in(_SSH_SETTINGS) if os.getuid() else ():
            path = self.real(f"{_SSH_SETTINGS}/{name}")
            if stat.S_ISREG(self.mode(path)) and not policy.hiding(path):
                yield Mount("text", path, False, os.fsencode(disk.peek(path)))

    def _devices(self) -> Iterator[Mount]:
        for entry in self._profile.files.devices:
            for path in sorted(glob.glob(entry.value)):
                if _is_device(real := self.real(os.path.normpath(path))) and self.mode(real):
                    yield Mount("device", real, stat.S_ISDIR(self.mode(real)))


def _socket_paths(profile: Profile, project: Project, context: Context) -> list[str]:
    """The granted Unix sockets. An entry may start with a variable, as $SSH_AUTH_SOCK does."""
    values = (
        re.sub(r"^\$\{?(\w+)\}?", lambda name: context.env.get(name[1], "/nonexistent"), entry.value)
        for entry in profile.network.sockets
        if entry.source != GRANTED
    )
    patterns = (from_profile(v if "/" in v else "./" + v, project.root, context.home) for v in values)
    paths = [path for pattern in patterns for path in glob.glob(str(pattern))]
    for entry in profile.network.sockets:
        path = from_profile(entry.value, project.root, context.home).base
        if entry.source == GRANTED and os.path.exists(path) and os.path.realpath(path) == path:
            paths.append(path)
    return paths


@cache
def _own_homes() -> tuple[str, ...]:
    """The daemon's HOME and the account's. A caller's HOME may be any folder, and must not move a guard."""
    homes = [os.environ.get("HOME", "")]
    with suppress(KeyError):
        homes.append(pwd.getpwuid(os.getuid()).pw_dir)
    return tuple({os.path.realpath(home) for home in homes if os.path.isabs(home)} - {"/"})


def _is_device(path: str) -> bool:
    return within(path, "/dev") and not within(path, "/dev/shm")


def _moved_to(entry: FileEntry, base: str) -> FileEntry:
    rank = entry.rank if entry.rank == GUARD_RANK else entry.rank + len(base) - len(entry.pattern.base)
    return replace(entry, pattern=PathPattern(base, entry.pattern.glob), rank=rank)


@lru_cache(maxsize=32)
def _declare(
    profile: Profile,
    project: Project,
    homes: tuple[str, ...],
    moved: tuple[tuple[str, str], ...],
    own_folders: tuple[str, ...],
    rule_files: tuple[str, ...],
) -> tuple[tuple[FileEntry, ...], frozenset[str]]:
    entries = (
        *file_entries.declare(profile.files, project, homes, dict(moved)),
        *(guard("hide", folder, "Deedbox's own folders") for folder in own_folders),
        *(guard("read_only", path, "profiles") for path in profile.paths),
        *(guard("read_only", path, "the agents' rule files") for path in rule_files),
    )
    return entries, frozenset(entry.pattern.base for entry in entries)
