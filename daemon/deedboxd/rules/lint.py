"""Finds rules that can never match, that another rule overrides, or that would break a build."""

import json
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator

from deedboxd.policy.agent_rules import Dialect, Finding, Place, Rule
from deedboxd.policy.commands import Program, parse_command
from deedboxd.policy.patterns import PathPattern
from deedboxd.policy.text_patterns import fits
from deedboxd.rules.claude.lint import lint_claude
from deedboxd.rules.claude.verdict import Claude
from deedboxd.rules.coverage import ANY_NAME
from deedboxd.rules.index import Index

_STRICTNESS = ("allow", "ask", "deny")
# What builds need, and is no output or dependency. A tool's ordinary work covers the rest.
_BUILD_COMMANDS = ("cc -c main.c", "gcc -c main.c")
_BUILD_READS = ("package.json", "pyproject.toml", "/usr/lib/libc.so", "/etc/ld.so.cache", "/proc/self/status")


def lint(
    dialects: Iterable[Dialect], place: Place, exists: Callable[[str], bool], log_only: Collection[str] = ()
) -> list[Finding]:
    findings: list[Finding] = []
    for dialect in dialects:
        own = list(dialect.findings)
        if isinstance(dialect, Claude):
            own += lint_claude(dialect.parsed, place, exists)
        faulty = {(finding.rule, finding.source) for finding in own}
        forbidding = _by_path_or_host(rule for rule in dialect.rules if rule.action != "allow")
        for rule in dialect.rules:
            if (rule.text, rule.source) not in faulty:
                own += _shadowed(rule, dialect, forbidding, place)
                own += (
                    _breaks_builds(rule, place) if rule.action == "deny" and rule.text not in log_only else ()
                )
        findings += own
    return list(dict.fromkeys(findings))


def without_effect(dialect: Dialect, place: Place, exists: Callable[[str], bool]) -> list[Finding]:
    """The keys, deny rules and ask rules that protect nothing of what they seem to."""
    found = list(dialect.findings)
    if isinstance(dialect, Claude):
        found += lint_claude((each for each in dialect.parsed if each.rule.action != "allow"), place, exists)
    allowing = {(rule.text, rule.source) for rule in dialect.rules if rule.action == "allow"}
    return [each for each in found if each.is_void and (each.rule, each.source) not in allowing]


def _by_path_or_host(rules: Iterable[Rule]) -> Index[Rule]:
    index = Index[Rule]()
    for rule in rules:
        if pattern := rule.read or rule.write:
            index.add_path(pattern, rule)
        elif rule.host:
            index.add(rule.host, rule)
    return index


def _shadowed(rule: Rule, dialect: Dialect, forbidding: Index[Rule], place: Place) -> Iterator[Finding]:
    verdicts = [dialect.verdict(example, place.root) for example in dict.fromkeys(rule.examples)]
    if verdicts and all(each.rule and each.verdict != rule.action for each in verdicts):
        yield _overridden(rule, verdicts[0].verdict, verdicts[0].rule or "", verdicts[0].source or "")
    elif (pattern := rule.read or rule.write) or rule.host:
        for other in forbidding.candidates(_example_path(pattern) if pattern else rule.host or ""):
            if _STRICTNESS.index(other.action) > _STRICTNESS.index(rule.action) and _contains(other, rule):
                yield _overridden(rule, other.action, other.text, other.source)
                return


def _overridden(rule: Rule, action: str, text: str, source: str) -> Finding:
    where = "" if source == rule.source else f" in {source}"
    problem = f"this {rule.action} rule is shadowed: the {action} rule {text}{where} always wins"
    return Finding(rule.text, rule.source, problem, f"remove it, or narrow {text}", is_advice=True)


def _contains(outer: Rule, inner: Rule) -> bool:
    if inner.host:
        return fits(outer.host or "", inner.host)
    pattern = inner.read or inner.write
    return pattern is not None and _covers(outer, _example_path(pattern), writing=inner.read is None)


def _example_path(pattern: PathPattern) -> str:
    return posixpath.join(pattern.base, re.sub(r"\*", ANY_NAME, pattern.glob.replace("**", "*/*"))).rstrip(
        "/"
    )


def _covers(rule: Rule, path: str, writing: bool) -> bool:
    pattern = rule.read or (rule.write if writing else None)
    return pattern is not None and pattern.covers(path) and not any(each.covers(path) for each in rule.spares)


def _breaks_builds(rule: Rule, place: Place) -> Iterator[Finding]:
    needs = [f"run {text.split()[0]}" for text in _BUILD_COMMANDS if _stops(rule, text, place)]
    needs += (
        f"read {path}" for path in _BUILD_READS if _covers(rule, posixpath.join(place.root, path), False)
    )
    if needs:
        problem = f"Deedbox applies it to every process, so it would break builds and tools that {needs[0]}"
        entry = f"rules.log_only = [{json.dumps(rule.text, ensure_ascii=False)}]"
        advice = f"narrow it, or keep it for the agent alone with {entry} in .deedbox.toml"
        yield Finding(rule.text, rule.source, problem, advice, is_advice=True)


def _stops(rule: Rule, text: str, place: Place) -> bool:
    name, *args = text.split()
    program = Program(frozenset({name}), tuple(args), name, "/usr/bin/" + name, place.root)
    return any(parse_command(entry).matches(program) for entry in rule.commands)
