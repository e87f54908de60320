"""The rules of every agent that applies in a project, read from disk again only when a file changes."""

import os
from collections.abc import Callable, Collection

from deedboxd.config.rule_files import Location, locate, locate_ignore_files
from deedboxd.errors import Refusal
from deedboxd.host import disk
from deedboxd.host.stamp_cache import StampCache, Stamps
from deedboxd.policy.agent_rules import Dialect, Finding, Place, Rule, RuleFile, Verdict, strictest
from deedboxd.policy.context import Context, Project
from deedboxd.rules.antigravity import read_antigravity
from deedboxd.rules.claude.verdict import Claude
from deedboxd.rules.codex import Codex
from deedboxd.rules.copilot import read_copilot
from deedboxd.rules.coverage import sparing_git
from deedboxd.rules.cursor import read_cursor
from deedboxd.rules.gemini.verdict import Gemini
from deedboxd.rules.ignore_files import IGNORE_FILES, ignore_rules
from deedboxd.rules.lint import lint

_FROM_FILES: dict[str, Callable[[list[RuleFile], Place], Dialect]] = {
    "claude": Claude,
    "codex": Codex,
    "gemini": Gemini,
    "cursor": read_cursor,
    "antigravity": read_antigravity,
}


class RuleBook:
    def __init__(
        self,
        dialects: tuple[Dialect, ...],
        paths: tuple[str, ...],
        git_dir: str | None = None,
        ignoring: tuple[Rule, ...] = (),
    ) -> None:
        self.dialects = dialects
        # Every rule file and folder that was consulted, present or absent.
        self.paths = paths
        self.all_rules: tuple[Rule, ...] = tuple(rule for dialect in dialects for rule in dialect.rules)
        # The rules to apply to deeds, with the deny rules first.
        self.rules = tuple(
            sparing_git(rule, git_dir)
            for action in ("deny", "ask")
            for rule in self.all_rules
            if rule.action == action and (rule.commands or rule.read or rule.write or rule.host)
        )
        self.rules += ignoring
        self._judges = [dialect for dialect in dialects if dialect.rules or len(dialects) == 1]

    def verdict(self, text: str, cwd: str) -> Verdict:
        """The strictest verdict on the text, among the agents that have rules."""
        return strictest([dialect.verdict(text, cwd) for dialect in self._judges])


_cache: StampCache[RuleBook] = StampCache()


def load_rules(project: Project, context: Context) -> RuleBook:
    """The same object for as long as no rule file has changed. Raises Refusal if one cannot be read."""
    locations = (*locate(project, context), *locate_ignore_files(project, context))
    key = (locations, project, context.home, context.agent, context.deny_tools, context.allow_tools)
    return _cache.get(key, lambda stamps: _load(locations, project, context, stamps))


def lint_rules(project: Project, context: Context, log_only: Collection[str] = ()) -> list[Finding]:
    """The rules that do not do what they seem to. Those in `log_only` break no build."""
    place = Place(project.root, context.home, _resolve)
    return lint(load_rules(project, context).dialects, place, os.path.exists, log_only)


def _load(locations: tuple[Location, ...], project: Project, context: Context, stamps: Stamps) -> RuleBook:
    agent, deny_tools, allow_tools = context.agent, context.deny_tools, context.allow_tools
    files: dict[str, list[RuleFile]] = {agent: []} if agent else {}
    ignore_files: list[RuleFile] = []
    for location in locations:
        stamps[location.path] = disk.stamp(location.path)
        if _is_present(location) and not location.is_folder:
            file = RuleFile(location.path, _read(location.path), location.scope)
            is_ignore_file = os.path.basename(file.path) in IGNORE_FILES
            (ignore_files if is_ignore_file else files.setdefault(location.agent, [])).append(file)
    if not agent and (deny_tools or allow_tools):
        files.setdefault("copilot", [])
    place = Place(project.root, context.home, _resolve)
    for name, own in files.items():
        for file in own:
            _check_linked(name, file, place)
    dialects = (read_dialect(name, own, place, deny_tools, allow_tools) for name, own in files.items())
    paths = tuple(dict.fromkeys(location.path for location in locations))
    return RuleBook(
        tuple(dialect for dialect in dialects if agent or dialect.rules or dialect.findings),
        paths,
        project.git_common_dir,
        tuple(ignore_rules(ignore_files, files.get("gemini", []))),
    )


def _check_linked(agent: str, file: RuleFile, place: Place) -> None:
    """A project could link its rule file to a secret, which a parser's error would quote."""
    real = _resolve(file.path)
    if file.scope == "project" and real != file.path and not disk.is_projects_own(real, place.root):
        try:
            read_dialect(agent, [file], place, (), ())
        except Refusal:
            raise Refusal(
                f"cannot read the rules in {file.path}: it leads to {real}, which is not a valid rule file. "
                "That is none of the project's files, so it is not quoted. Remove the link, or put a copy "
                "in its place to see the fault"
            ) from None


def _is_present(location: Location) -> bool:
    try:
        os.lstat(location.path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        # What the system keeps from this user, it keeps from their agent too.
        if location.scope == "system" and isinstance(error, PermissionError):
            return False
        raise Refusal(f"cannot read the rules in {location.path}: {error.strerror}") from None
    return True


def _read(path: str) -> str:
    try:
        return (disk.read(path) or b"").decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Refusal(f"cannot read the rules in {path}: it is not UTF-8 text; save it as UTF-8") from None


def _resolve(path: str) -> str:
    try:
        return os.path.realpath(path) if len(path) < 4096 else path
    except ValueError:
        return path


def read_dialect(
    agent: str, files: list[RuleFile], place: Place, deny_tools: tuple[str, ...], allow_tools: tuple[str, ...]
) -> Dialect:
    """The files' rules, read in that agent's dialect."""
    if agent == "copilot":
        return read_copilot(deny_tools, allow_tools, place)
    return _FROM_FILES[agent](files, place)
