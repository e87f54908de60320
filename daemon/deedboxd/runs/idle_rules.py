"""Tells a session, once, of the rules and files that can have no effect."""

import os
from functools import lru_cache
from weakref import WeakKeyDictionary

from deedboxd.config.effective import Effective
from deedboxd.config.rule_files import misnamed_files
from deedboxd.config.rulebook import RuleBook
from deedboxd.policy.agent_rules import Finding, Place
from deedboxd.rules.lint import without_effect
from deedboxd.runs.sessions import Session

_MOST_LINES = 3
_MOST_CHARS = 200

_told: WeakKeyDictionary[Session, set[Finding]] = WeakKeyDictionary()
# Runs that name no session count as one, or every one of them would repeat the lines.
_told_unnamed: set[Finding] = set()


def idle_rule_lines(effective: Effective, session: Session | None) -> list[str]:
    told = _told.setdefault(session, set()) if session else _told_unnamed
    root, home = effective.project.root, effective.files.home
    found = [*misnamed_files(root, effective.profile.paths), *_idle_rules(effective.rulebook, root, home)]
    new = [finding for finding in found if finding not in told]
    told.update(new)
    lines = [_line(finding) for finding in new[:_MOST_LINES]]
    if len(new) > _MOST_LINES:
        lines.append(f"warning: {len(new) - _MOST_LINES} more have no effect: deedbox profile check")
    return lines


@lru_cache(maxsize=64)
def _idle_rules(rulebook: RuleBook, root: str, home: str) -> list[Finding]:
    place = Place(root, home, os.path.realpath)
    found = (each for dialect in rulebook.dialects for each in without_effect(dialect, place, os.path.exists))
    return list(dict.fromkeys(found))


def _line(finding: Finding) -> str:
    fix = "Fix" if finding.is_advice else "Write instead"
    return (
        f"warning: {finding.rule[:_MOST_CHARS]} ({finding.source}) has no effect: {finding.problem}. "
        f"{fix}: {finding.corrected[:_MOST_CHARS]}"
    )
