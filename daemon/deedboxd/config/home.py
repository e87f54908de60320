"""Works out what a run sees of home, which is otherwise private.

That is the programs on the PATH, the project's interpreter, the tools' settings without their secrets, and a
few places that no PATH names. Whatever a profile hides stays hidden, since these entries rank below all.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from msgspec import Struct

from deedboxd.config.installations import Installations
from deedboxd.config.tool_settings import ToolSettings
from deedboxd.host import disk
from deedboxd.host.opened_folders import OpenedFolders
from deedboxd.host.own_paths import OwnPaths, leaves_a_checkout, names_in
from deedboxd.host.project_root import checkout_top
from deedboxd.host.stamp_cache import StampCache, Stamps
from deedboxd.policy.context import Context, Project
from deedboxd.policy.file_entries import FOUND_RANK, MOVED_BY, PRIVATE_HOME, FileEntry, literal, moved_places
from deedboxd.policy.files import FilePolicy
from deedboxd.policy.mount_plan import Mount
from deedboxd.policy.patterns import PathPattern, PatternSet, within
from deedboxd.policy.profile import Profile

NEEDED = "work needs it"

# What a shim, a shell or an agent looks for by itself.
_KNOWN_PLACES = (
    *("~/.terminfo", "~/.inputrc", "~/.editorconfig", "~/.tool-versions", "~/.python-version", "~/.nvmrc"),
    *("~/.claude/shell-snapshots", "~/.codex/shell_snapshots", "~/.claude/CLAUDE.md", "~/.claude/rules"),
    *("~/.claude/skills", "~/.claude/plugins/cache", "~/.codex/skills", "~/.agents/skills"),
    *("~/.gemini/skills", "~/.copilot/skills", "~/.cursor/skills", "~/.gemini/tmp/bin"),
    *("~/.pyenv", "~/.local/share/uv/python", "~/.nvm", "~/.volta", "~/.local/share/fnm", "~/.asdf"),
    *("~/.local/share/mise", "~/.rustup", "~/.cargo/env", "~/.rbenv", "~/.sdkman/candidates", "~/.jdks"),
    *("~/.linuxbrew", "~/.local/lib", "~/.local/share/fonts", "~/.fonts"),
    *("~/.local/share/direnv/allow", "~/.local/share/direnv/deny"),
)
# Scripts and hooks call these programs by their whole path, whatever the PATH says.
_KNOWN_PROGRAM_FOLDERS = ("~/.local/bin", "~/.cargo/bin", "~/go/bin")
# Variables that the answer depends on. A shell changes others, such as `_`, with every command.
_VARIABLES = re.compile(
    r"PATH|PWD|.*(HOME|ROOT|PREFIX|ENV|_DIR)|.*(CONFIG|CERT|CA_?(BUNDLE|INFO|FILE)).*", re.I
)
# No clone brings a link here, and one that a run makes is held.
_IN_GITS_HOOKS = re.compile(r"/\.git/(modules/.+/)?hooks(/[^/]+)?\Z")
# Git skips an absent hook in silence. It tries to start this one, and that is denied in so many words.
_HIDDEN_HOOK = b"#!/bin/sh\nexit 1\n"


class HomeView(Struct, frozen=True, cache_hash=True):
    entries: tuple[FileEntry, ...] = ()
    # The symlinks on the way to what is shown, each with where it ends.
    links: tuple[tuple[str, str], ...] = ()
    # A settings file's place, its real path, and its content without secrets.
    copies: tuple[tuple[str, str, bytes], ...] = ()
    # The real paths of the settings files that hold more than their copies.
    cleaned: frozenset[str] = frozenset()
    # The real paths of git's hooks that lie outside the project.
    hooks: tuple[str, ...] = ()


@lru_cache(maxsize=32)
def home_mounts(view: HomeView, policy: FilePolicy) -> tuple[Mount, ...]:
    """The clean copies of settings files, and the links that lead to what is shown."""
    mounts, taken = [], set()
    for place, real, content in view.copies:
        if policy.is_shown_by_name(real):
            continue
        on_host = _shows_host(policy, os.path.dirname(place))
        if not on_host and not policy.hiding(place):
            taken.add(place)
            mounts.append(Mount("text", place, False, content))
        if real not in taken and real in view.cleaned and _shows_host(policy, real):
            mounts.append(Mount("text", real, False, content))
    hidden_hooks = list(filter(policy.is_only_private, view.hooks))
    mounts += (Mount("text", hook, False, _HIDDEN_HOOK) for hook in hidden_hooks)
    for link, target in view.links:
        is_needed = _leads_somewhere(policy, target) or any(within(hook, target) for hook in hidden_hooks)
        if is_needed and link not in taken and policy.hiding(os.path.dirname(link)):
            mounts.append(Mount("link", link, content=os.fsencode(target)))
    return tuple(mounts)


def _shows_host(policy: FilePolicy, path: str) -> bool:
    return not policy.hiding(path) and not policy.stand_in(path)


def _leads_somewhere(policy: FilePolicy, target: str) -> bool:
    return not policy.hiding(target) or policy.shows_below(target)


_cache: StampCache[HomeView] = StampCache()


def home_view(
    project: Project,
    context: Context,
    own_homes: Sequence[str],
    profile: Profile,
    declared: Sequence[FileEntry],
    hooks: tuple[tuple[str, str], ...],
    opened: OpenedFolders,
) -> HomeView:
    """`declared` are the entries of the profile. Setting HOME elsewhere does not open the real one."""
    env = {name: value for name, value in context.env.items() if _matters(name)}
    if env.get("PWD") == context.cwd:
        del env["PWD"]  # it holds no link, and the answer need not be worked out for every folder

    def find(stamps: Stamps) -> HomeView:
        homes = {context.home, *filter(_is_own, own_homes)} - {"/"}
        views = [
            _find(project, home, home == context.home, env, profile, declared, hooks, opened, stamps)
            for home in sorted(homes)
        ]
        return HomeView(
            tuple(entry for view in views for entry in view.entries),
            tuple(dict.fromkeys(link for view in views for link in view.links)),
            tuple(dict.fromkeys(copy for view in views for copy in view.copies)),
            frozenset(path for view in views for path in view.cleaned),
            tuple(real for _, real in hooks),
        )

    return _cache.get((project, context.home, profile, tuple(env.items()), hooks), find)


@lru_cache(maxsize=1024)
def _matters(variable: str) -> bool:
    return variable in MOVED_BY or _VARIABLES.fullmatch(variable) is not None


def _is_own(folder: str) -> bool:
    """A service's account may have a folder of the system's for its home."""
    return os.path.isdir(folder) and os.stat(folder).st_uid == os.getuid()


def _find(
    project: Project,
    home: str,
    is_callers: bool,
    env: Mapping[str, str],
    profile: Profile,
    declared: Sequence[FileEntry],
    hooks: Sequence[tuple[str, str]],
    opened: OpenedFolders,
    stamps: Stamps,
) -> HomeView:
    granted = [entry.pattern for entry in declared if entry.level == "write"]
    resolved = (PathPattern(os.path.realpath(each.base), each.glob) for each in granted)
    paths = OwnPaths(PatternSet((*granted, *resolved)).covers, opened, stamps)

    # In a home that is not the caller's, tools look only where a variable sends them.
    usual_home = home if is_callers else None
    programs = Installations(paths, home)
    for place in _places(_KNOWN_PLACES, usual_home, env):
        programs.found.update(filter(None, [paths.resolve(place)]))
    programs.add_from(env)
    for place in _places(_KNOWN_PROGRAM_FOLDERS, usual_home, env):
        programs.add_folder(place)
    programs.add_interpreters(project)

    settings = ToolSettings(paths, home, env, profile)
    settings.add_named_certificates()
    if is_callers:
        settings.add_git(project)
        settings.add_package_tools(programs.found)
        settings.add_cache_settings(project)

    # These are visible already, but the links that lead to them are not.
    for path in (env.get("PWD", ""), *(e.pattern.base for e in declared if e.level in ("write", "cache"))):
        paths.resolve(path, stamped=False)

    found = {*programs.found, *settings.needed, *_rest_of_repository(project, home, paths)}
    found |= {real for hook, real in hooks if _is_users_hook(hook, real, home, paths)}
    found |= {place for place, _ in settings.copies}
    shown = [path for path in sorted(found) if path.startswith(home + "/")]
    outermost = [path for path in shown if not any(path.startswith(other + "/") for other in shown)]
    caches = [entry for entry in declared if entry.level == "cache"]
    copies = tuple((place, real, content) for (place, real), content in settings.copies.items())
    return HomeView(
        entries=(
            FileEntry("hide", PathPattern(home), FOUND_RANK, PRIVATE_HOME, is_a_home=True),
            *(entry for path in outermost for entry in _entries_to_show(path, caches, copies)),
        ),
        links=tuple(sorted(paths.links.items())),
        copies=copies,
        cleaned=frozenset(real for _, real, clean in copies if _differs(real, clean)),
    )


def _is_users_hook(hook: str, real: str, home: str, paths: OwnPaths) -> bool:
    """Whether no link on the way can be a run's or a clone's. One that stays in its checkout is harmless."""
    links = [link for link in disk.links_on(hook) if not _IN_GITS_HOOKS.search(link)]
    paths.links.update((link, os.path.realpath(link)) for link in disk.links_on(hook))
    is_runs = any(map(paths.is_writable, (*links, real))) or any(map(paths.opened.may_lead_astray, links))
    return not is_runs and not leaves_a_checkout(links, real, home)


def _differs(real: str, clean: bytes) -> bool:
    """A file that is too large to be read has an empty copy."""
    return os.path.isfile(real) and (not clean or clean != os.fsencode(disk.peek(real)))


def _places(usual: Sequence[str], home: str | None, env: Mapping[str, str]) -> Iterator[str]:
    moved = {name: env[name] for name in MOVED_BY if name in env}
    for place in usual:
        if home:
            yield home + place[1:]
        yield from moved_places(place, moved)


def _entries_to_show(
    path: str, caches: Sequence[FileEntry], copies: Sequence[tuple[str, str, bytes]]
) -> Iterator[FileEntry]:
    around = [cache for cache in caches if cache.pattern.covers(path)]
    if any(cache.warm for cache in around):
        return
    yield FileEntry("show", PathPattern(path), FOUND_RANK, NEEDED)
    if around and not any(path == place for place, _, _ in copies):
        yield literal("read_only", path, "only the project is writable")


def _rest_of_repository(project: Project, home: str, paths: OwnPaths) -> Iterator[str]:
    """Git takes what it cannot see for deleted: files above the project, and the other worktrees."""
    if project.workspace:
        return
    top = project.git_dir and checkout_top(project.root, home)
    if top and top != project.root:
        yield top
    if project.git_common_dir:
        paths.watch(worktrees := project.git_common_dir + "/worktrees")
        for name in names_in(worktrees):
            paths.watch(record := f"{worktrees}/{name}/gitdir")
            pointer = os.path.normpath(os.path.join(worktrees, name, disk.peek(record).strip()))
            # A run can write the record, so the file must point back.
            target = disk.peek(pointer).strip().removeprefix("gitdir: ")
            points_back = os.path.normpath(os.path.join(os.path.dirname(pointer), target))
            if points_back == f"{worktrees}/{name}" and not within(pointer, project.root):
                yield from filter(None, [paths.resolve(pointer)])
