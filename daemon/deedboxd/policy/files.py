"""Decides what a run may do to a path. Paths are absolute and free of symlinks."""

import copy
import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Literal

from deedboxd.policy import git, output_names
from deedboxd.policy.agent_rules import Rule
from deedboxd.policy.allow_command import allow_command
from deedboxd.policy.context import Project
from deedboxd.policy.deeds import ALLOW, Grant, Judgement
from deedboxd.policy.exemptions import Exemptions, by_rule
from deedboxd.policy.file_entries import FOUND_RANK, GUARD_RANK, LEVELS, OWN, FileEntry, literal
from deedboxd.policy.ignores import Ignores
from deedboxd.policy.patterns import PathPattern, PatternIndex, PatternSet, for_profile, top_level, within

Access = Literal["read", "write", "delete"]

OUTSIDE = literal("read_only", "/", "only the project is writable")
GIT_GUARD = "the guard on git's hooks and configuration"
WRITABLE = ("write", "cache", "private")

# Packages often ship editor and agent settings by accident, and installing them must work.
_DEPENDENCY_FOLDERS = ("node_modules", "site-packages")
_DEPENDENCIES = re.compile(rf"/({'|'.join(_DEPENDENCY_FOLDERS)})(/|\Z)")
# As mkstemp and its like make them. The name will be another next time, so only its folder's grant helps.
_TEMPORARY_NAME = re.compile(
    r"/([^/]*[._-])?(te?mp[._-]?[\w-]{6,}|[\w-]{6,}\.te?mp|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})(?<!template)"
    r"(?<!templates)(?<!temporary)(\.\w+)?(/|$)"
)
_SECRET_NAME = re.compile(r"secret|token|credential|passw|auth|key|\.pem$|/\.env|/id_\w+$", re.IGNORECASE)


def _best(entries: Iterable[FileEntry]) -> FileEntry | None:
    return max(entries, key=lambda entry: (entry.rank, LEVELS.index(entry.level)), default=None)


def _spares_dependencies(entry: FileEntry) -> bool:
    return entry.built_in and entry.rank != GUARD_RANK and entry.pattern.glob.startswith("**/")


def _lifts(grant: FileEntry, limit: FileEntry) -> bool:
    """Whether a profile's `write` names what something outside runs, and not just a folder around it."""
    if not limit.runs_outside or grant.level != "write" or grant.built_in:
        return False
    place = top_level(grant.pattern) or grant.pattern.base
    # `.claude` is an agent's folder throughout, but `.github` also holds workflows and templates.
    name = posixpath.basename(place)
    names_its_folder = name != ".github" and limit.pattern.glob.startswith(f"**/{name}/")
    return limit.pattern.covers(place) or names_its_folder


class FilePolicy:
    def __init__(
        self,
        entries: Sequence[FileEntry],
        rules: Sequence[Rule],
        exemptions: Exemptions,
        project: Project,
        home: str,
    ) -> None:
        self.entries = entries
        self.project = project
        self.home = home
        self.rules = sorted((r for r in rules if r.read or r.write), key=lambda rule: rule.action != "deny")
        self.ignore_files = [(rule, Ignores({"": rule.ignores})) for rule in rules if rule.ignores]
        self._exemptions = exemptions
        self._is_ordinary: Callable[[Access, str], bool] | None = None
        homes = [entry for entry in entries if (entry.level, entry.rank) == ("hide", FOUND_RANK)]
        self._private_homes = homes
        self._in_a_home = PatternSet(entry.pattern for entry in homes).covers
        self._sight = [entry for entry in entries if entry.level in ("hide", "show") and entry not in homes]
        self._grants = [entry for entry in entries if entry.level in WRITABLE]
        self._limits = [entry for entry in entries if entry.level == "read_only"]
        self.unreadable = [entry.pattern for entry in self._sight if entry.level == "hide"]
        self.unreadable += (rule.read for rule in self.rules if rule.read)
        self._named_unreadable = PatternSet(self.unreadable).covers
        self.unreadable += (entry.pattern for entry in homes)
        # A home under /tmp is not opened by the session's own /tmp.
        self._openings = [
            entry.pattern
            for entry in entries
            if entry.level in ("show", "write", "cache")
            or (entry.level == "private" and self._in_a_home(entry.pattern.base))
        ]
        self._is_open = PatternSet(self._openings).covers
        ruled = [pattern for rule in self.rules for pattern in (rule.read, rule.write) if pattern]
        self._ruled = PatternSet(ruled)
        self._protected = {*self.unreadable, *ruled, *(entry.pattern for entry in self._limits)}
        # Whatever is asked of every call is remembered, by the path that decides it.
        dependencies = (PathPattern("/", "**/" + name) for name in _DEPENDENCY_FOLDERS)
        self._index = PatternIndex[FileEntry | None](
            [
                *((entry.pattern, entry) for entry in entries),
                *((each, None) for each in (*ruled, *dependencies)),
            ]
        )
        self._deciding, remember = self._index.deciding, lru_cache(maxsize=1024)
        self._may_be_unreadable = remember(self._find_unreadable)
        self._write_entry = remember(self._find_write_entry)
        self._stand_in = remember(self._find_stand_in)
        self._is_free = remember(self._find_free)

    def excusing(self, is_ordinary: Callable[[Access, str], bool]) -> "FilePolicy":
        """The same policy for one process: no agent's rule covers what is its ordinary work."""
        policy = copy.copy(self)
        policy._is_ordinary = is_ordinary
        return policy

    def may_be_unreadable(self, path: str) -> bool:
        """A quick test that every read passes through. If it is false, the path can be read."""
        return self._may_be_unreadable(self._deciding(path))

    def _find_unreadable(self, path: str) -> bool:
        return self._named_unreadable(path) or self._is_private(path)

    def _is_private(self, path: str) -> bool:
        return self._in_a_home(path) and not self._is_open(path)

    def hiding(self, path: str) -> FileEntry | None:
        """The entry that hides the path, if one does."""
        if not self.may_be_unreadable(path):
            return None
        named = self._hiding_by_name(path) if self._named_unreadable(path) else None
        if named or not self._is_private(path):
            return named
        return next(entry for entry in self._private_homes if entry.pattern.covers(path))

    def is_only_private(self, path: str) -> bool:
        """Whether the path is hidden for being in home, and by no profile."""
        hidden = self.hiding(path)
        return hidden is not None and hidden.rank == FOUND_RANK

    def shows_below(self, folder: str) -> bool:
        """Whether something in a hidden folder is visible."""
        return any(within(each.base, folder) and not self.hiding(each.base) for each in self._openings)

    def is_shown_by_name(self, path: str) -> bool:
        """Whether a profile shows this very file, and so asks for it with its secrets."""
        shown = (entry.pattern for entry in self._sight if entry.level == "show" and not entry.built_in)
        return any(each.covers(path) and not each.covers(posixpath.dirname(path)) for each in shown)

    def is_warm(self, path: str) -> bool:
        """Whether the path is in a cache that shows the host's files. None does in what a profile hides."""
        if not any(entry.warm and entry.pattern.covers(path) for entry in self._grants):
            return False
        best = _best(self._sight_at(path))
        return self.stand_in(path) == "cache" and not (best and best.level == "hide")

    def _sight_at(self, path: str) -> list[FileEntry]:
        """The entries that hide or show the path, but for those that make home private."""
        covering = filter(None, self._index.covering(path))
        return [e for e in covering if e.level in ("hide", "show") and e not in self._private_homes]

    def _hiding_by_name(self, path: str) -> FileEntry | None:
        best = _best(entry for entry in self._sight_at(path) if not self._steps_aside(entry, path))
        return best if best and best.level == "hide" else None

    def _steps_aside(self, entry: FileEntry, path: str) -> bool:
        """Hiding all of home, or /run, does not hide a project or a cache that happens to be there."""
        base = entry.pattern.base
        is_wide = within(self.home, base) or base == "/run" or entry.is_a_home
        if entry.level != "hide" or entry.pattern.glob or not is_wide:
            return False
        return entry.rank != GUARD_RANK and any(
            grant.built_in and len(grant.pattern.base) > len(base) and grant.pattern.covers(path)
            for grant in self._grants
        )

    def write_entry(self, path: str) -> FileEntry:
        """The entry that says whether the path is writable, and whose it is."""
        return self._write_entry(self._deciding(path))

    def _find_write_entry(self, path: str) -> FileEntry:
        entries = list(filter(None, self._index.covering(path)))
        covering = [entry for entry in entries if entry.level in WRITABLE]
        limiting = [entry for entry in entries if entry.level == "read_only"]
        if limiting:
            spared = _DEPENDENCIES.search(path, len(self.project.root))
            limits = [
                entry
                for entry in limiting
                if not (spared and _spares_dependencies(entry))
                and not any(_lifts(grant, entry) for grant in covering)
            ]
            best = _best((*covering, *limits)) or OUTSIDE
            guards = (entry for entry in limits if entry.runs_outside)
            return next(guards, best) if best.level == "write" else best
        return _best(covering) or OUTSIDE

    def stand_in(self, path: str) -> Literal["cache", "private"] | None:
        """What lies at the path, if it is not the host's file. A profile's read_only never changes that.

        Nor does a guard, since a link or a setting in the project can lead one to any path.
        """
        return self._stand_in(self._deciding(path))

    def _find_stand_in(self, path: str) -> Literal["cache", "private"] | None:
        entries = list(filter(None, self._index.covering(path)))
        limits = (e for e in entries if e.level == "read_only" and e.built_in and not e.runs_outside)
        grants = (entry for entry in entries if entry.level in WRITABLE)
        best = _best((*grants, *(limit for limit in limits if limit.rank != GUARD_RANK)))
        return best.level if best and best.level in ("cache", "private") else None

    def ruling(self, access: Access, path: str) -> Judgement | None:
        """What the agents' rules say, if any covers the deed. The strictest comes first."""
        if not self._ruled.covers(path):
            return None
        spared = any(p.covers(path) for p in self._exemptions.paths["read" if access == "read" else "write"])
        found = [
            by_rule(rule, spared or rule.text in self._exemptions.rules, secret=rule.read is not None)
            for rule in self.rules
            for pattern in ((rule.read,) if access == "read" else (rule.read, rule.write))
            if pattern and pattern.covers(path) and not any(left.covers(path) for left in rule.spares)
        ]
        if found and self._is_ordinary and self._is_ordinary(access, path):
            return None
        return min(found, key=lambda judgement: judgement.action == "audit", default=None)

    def ignoring(self, path: str) -> Judgement | None:
        """What the agents' ignore files say of a file, to the agent itself. They say nothing to a tool."""
        for rule, ignores in self.ignore_files:
            folder = rule.source.removesuffix(rule.text)
            if path.startswith(folder) and ignores.covers(path.removeprefix(folder), is_folder=False):
                is_spared = any(each.covers(path) for each in self._exemptions.paths["read"])
                is_spared = is_spared or rule.text in self._exemptions.rules
                return by_rule(rule, is_spared, secret=output_names.looks_secret(path))
        return None

    def has_exemption_below(self, folder: str) -> bool:
        spared = [left for rule in self.rules for left in rule.spares]
        exempt = (*spared, *self._exemptions.paths["read"], *self._exemptions.paths["write"])
        return any(pattern.remainders(folder) for pattern in exempt)

    def judge(self, access: Access, path: str) -> Judgement:
        if self._is_free(self._deciding(path)) and not git.is_control_file(path):
            return ALLOW
        ruled = self.ruling(access, path)
        refused = self._by_profile(access, path)
        if ruled and refused:
            # The agent's rule is the one to name, but neither an approval nor log_only would help.
            return Judgement("deny", ruled.rule, ruled.source, by_agent=True)
        return ruled or refused or ALLOW

    def _find_free(self, path: str) -> bool:
        """Whether the path is writable, and neither hidden nor under any agent's rule."""
        is_limited = self._ruled.covers(path) or self.hiding(path)
        return not is_limited and self.write_entry(path).level in WRITABLE

    def is_unreadable(self, path: str) -> bool:
        return self.may_be_unreadable(path) and self.judge("read", path).action == "deny"

    def _by_profile(self, access: Access, path: str) -> Judgement | None:
        hidden = self.hiding(path)
        if hidden and (access == "read" or hidden.rank != FOUND_RANK):
            return Judgement("deny", hidden.rule, hidden.source, grant=self._show_grant(hidden, path))
        if access == "read":
            return None
        place = self.write_entry(path)
        if access == "write" and place.level not in ("private", "cache") and git.is_control_file(path):
            if place.level == "write" or place.rule == GIT_GUARD:
                return Judgement("deny", GIT_GUARD, OWN)
            return Judgement("deny", place.rule, place.source)
        if place.level in WRITABLE:
            return None
        if place.runs_outside:
            return Judgement("deny", place.rule, place.source, note=self._how_to_unguard(place, path))
        return Judgement("deny", place.rule, place.source, grant=self._write_grant(place, access, path))

    def _how_to_unguard(self, guard: FileEntry, path: str) -> str:
        """It is a note and no grant, so that neither `learn` nor a bare `allow` ever proposes it."""
        while path != "/" and guard.pattern.covers(posixpath.dirname(path)):
            path = posixpath.dirname(path)
        grant, root = Grant("files.write", self.spell(path)), self.project.root
        command = allow_command(grant, root, names_root=self.project.workspace == root)
        return f"a program outside obeys it. To let runs change it all the same: {command}"

    def _show_grant(self, hidden: FileEntry, path: str) -> Grant | None:
        """For what is merely in home. Where a profile hides all of home, not for what looks like a secret."""
        if hidden.rank == FOUND_RANK and path != hidden.pattern.base:
            return Grant("files.show", self.spell(path))
        hiding = [e.pattern for e in self._sight if e.level == "hide" and e.pattern.covers(path)]
        if any(pattern != PathPattern(self.home) for pattern in hiding) or path == self.home:
            return None
        secret = _SECRET_NAME.search(path, len(self.home))
        return None if secret else Grant("files.show", self.spell(path))

    def _write_grant(self, place: FileEntry, access: Access, path: str) -> Grant | None:
        # Removing a name changes its folder.
        target = posixpath.dirname(path) if access == "delete" else path
        if ".git/" in target:  # git writes all over a repository, and under random names
            target = target.rpartition(".git/")[0] + ".git"
        temporary = not within(target, self.project.root) and _TEMPORARY_NAME.search(target, place.rank)
        if temporary:
            target = target[: temporary.start()] or "/"
        shown_cache = place.built_in and place.rule.startswith("files.show")
        if shown_cache or len(target) <= place.rank or within(self.home, target):
            return None
        return Grant("files.write", self.spell(target))

    def spell(self, path: str) -> str:
        """The path as a profile would name it."""
        for prefix, folder in (("./", self.project.root), ("~/", self.home)):
            if folder != "/" and path.startswith(folder + "/") and (prefix == "~/" or self.project.writable):
                return prefix + for_profile(path[len(folder) + 1 :])
        return for_profile(path)

    def move_matters(self, source: str, destination: str) -> bool:
        """Whether renaming a folder could change what protects something in it."""
        start = len(self.project.root)
        if bool(_DEPENDENCIES.search(source, start)) != bool(_DEPENDENCIES.search(destination, start)):
            return True
        kinds = {
            output_names.kind_of(folder.removeprefix(self.project.root)) for folder in (source, destination)
        }
        if len(kinds) > 1 and any(rule.read and rule.read.remainders(source) for rule in self.rules):
            return True  # a tool could read there what it may not read here
        shown = (entry.pattern for entry in self._sight if entry.level == "show")
        patterns = (
            *self._protected,
            *shown,
            *(entry.pattern for entry in self._grants if not entry.built_in),
        )
        return any(p.remainders(source) != p.remainders(destination) for p in patterns)

    def judge_link(self, path: str) -> Judgement:
        """A symlink on the way to a guarded path would lead its reader to a file that is not guarded."""
        sibling = posixpath.dirname(path) + "/\0"
        if self.write_entry(path).level == "write" and not _DEPENDENCIES.search(path, len(self.project.root)):
            for entry in self._limits:
                if entry.built_in and entry.pattern.remainders(path) != entry.pattern.remainders(sibling):
                    return Judgement("deny", entry.rule, entry.source)
            if git.is_control_file(path + "/x"):
                return Judgement("deny", GIT_GUARD, OWN)
        return self.judge("write", path)
