"""Reads the rules in Claude Code's settings files."""

import posixpath
import re
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from deedboxd.policy.agent_rules import Action, Finding, Place, Rule, RuleFile
from deedboxd.policy.patterns import PathPattern
from deedboxd.policy.text_patterns import fits
from deedboxd.rules import coverage
from deedboxd.rules.documents import (
    Table,
    nearest,
    read_json,
    repeated_keys,
    split_rule,
    strings,
    table,
    unknown_keys,
    unreadable,
)

ACTIONS: tuple[Action, ...] = ("deny", "ask", "allow")
_MOST_SPARES = 100
_KEYS = (
    *ACTIONS,
    "additionalDirectories",
    "defaultMode",
    "disableAutoMode",
    "disableBypassPermissionsMode",
    "blockReadsOutsideWorkingDirectories",
    "skipDangerousModePermissionPrompt",
)
# `Bash(timeout:5)` is about a field of the tool's input, and `Bash(timeout:*)` about the program.
_PARAMETER = re.compile(
    r"(command|description|run_in_background|dangerouslyDisableSandbox)\s*:(?!\*$)|timeout:\d"
)


class Parsed(Struct, frozen=True):
    """A rule, and what it needs to be applied to text."""

    rule: Rule
    tool: str
    # What stood in the brackets. None when there were none.
    content: str | None = None
    # For Bash: a command matches if it fits one of these.
    globs: tuple[str, ...] = ()
    # For Read and Edit. Unlike the rule's own, it may be a blanket.
    path: PathPattern | None = None

    def fits(self, text: str) -> bool:
        return any(fits(glob, text) for glob in self.globs)

    def covers(self, path: str) -> bool:
        named = self.path is not None and self.path.covers(path)
        return named and not any(spared.covers(path) for spared in self.rule.spares)


def read_settings(files: list[RuleFile], place: Place) -> tuple[list[Parsed], list[Finding]]:
    documents = [(file, read_json(file)) for file in files]
    managed = [(file, document) for file, document in documents if file.scope == "system"]
    only_managed = any(document.get("allowManagedPermissionRulesOnly") is True for _, document in managed)
    parsed: list[Parsed] = []
    findings: list[Finding] = []
    for file, document in managed if only_managed else documents:
        permissions = table(file, document, "permissions")
        findings += [*_misplaced(file, document), *unknown_keys(file, permissions, _KEYS, "permissions.")]
        findings += repeated_keys(file)
        for action in ACTIONS:
            parsed += _read_list(strings(file, permissions, action), action, file, place)
    return parsed, findings


def _misplaced(file: RuleFile, document: Table) -> Iterator[Finding]:
    for key in document:
        if key in ACTIONS:
            yield Finding(key, file.path, "rules are read only inside `permissions`", f"permissions.{key}")
        elif key != "permissions" and key[:1] in "pP" and nearest(key, ["permissions"], 0.85):
            yield from unknown_keys(file, {key: None}, ["permissions"])


def _read_list(texts: list[str], action: Action, file: RuleFile, place: Place) -> list[Parsed]:
    found: list[Parsed] = []
    # As in gitignore, `!` takes files out of the rules before it, so the list is read from its end.
    spares: dict[str, tuple[PathPattern, ...]] = {"Read": (), "Edit": ()}
    for text in reversed(texts):
        tool, content = split_rule(text)
        content = content and re.sub(r"\\([()\\])", r"\1", content)
        rule = Rule(agent="claude", action=action, text=text, source=file.path)
        if tool == "Bash" or (content is None and action != "allow" and fits(tool, "Bash")):
            found.append(_bash(rule, content, place))
        elif tool in spares and content and content.startswith("!"):
            if len(spares[tool]) == _MOST_SPARES:
                raise unreadable(
                    file, f"`{action}` has more than the limit of {_MOST_SPARES} {tool}(!...) rules"
                )
            spares[tool] += (_path(content[1:], action, file, place),)
            found.append(Parsed(rule, tool, content))
        elif tool in spares and content:
            path = _path(content, action, file, place)
            covered = coverage.unless_blanket(path, place)
            rule = replace(rule, read=covered) if tool == "Read" else replace(rule, write=covered)
            rule = replace(rule, spares=() if content.startswith(("/", "~/")) else spares[tool])
            found.append(Parsed(rule, tool, content, path=path))
        elif tool == "WebFetch" and content and content.startswith("domain:"):
            host = coverage.host_unless_blanket(content.removeprefix("domain:"))
            found.append(Parsed(replace(rule, host=host), tool, content))
        else:
            found.append(Parsed(rule, tool, content))
    return found[::-1]


def _bash(rule: Rule, content: str | None, place: Place) -> Parsed:
    glob = re.sub(r"[ \t]+", " ", (content or "*").strip())
    if _PARAMETER.match(glob):
        return Parsed(rule, "Bash", content)
    if glob.endswith(":*"):
        glob = glob[:-2].rstrip() + " *"
    # Only a lone wildcard at the end may also stand for nothing.
    globs = (glob, glob[:-2]) if glob.endswith(" *") and glob.count("*") == 1 else (glob,)
    rule = replace(rule, examples=tuple(each.replace("*", coverage.ANY_NAME) for each in globs))
    if rule.action != "allow":
        rule = replace(rule, commands=coverage.entries_for_text(glob, place, exact=not glob.endswith("*")))
    return Parsed(rule, "Bash", content, globs)


def _path(pattern: str, action: Action, file: RuleFile, place: Place) -> PathPattern:
    folder = posixpath.dirname(file.path)
    start = posixpath.dirname(folder) if file.scope == "project" else place.root
    if file.scope == "project" and not start.startswith(place.root):
        # The main checkout's local settings also apply in its linked worktrees.
        start = place.root
    if pattern.startswith("//"):
        return coverage.anchored("/", pattern)
    if pattern == "~" or pattern.startswith("~/"):
        return coverage.anchored(place.home, pattern[1:])
    if pattern.startswith("/"):
        return coverage.anchored(folder if file.scope == "user" else start, pattern)
    pattern = pattern.removeprefix("./")
    name = (pattern if action == "allow" else pattern.removesuffix("/**")).rstrip("/")
    at_any_depth = "/" not in name and name not in ("", ".", "..")
    return coverage.anchored(start, "**/" + name if at_any_depth else pattern)
