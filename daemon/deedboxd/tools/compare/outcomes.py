"""Names the outcome of setting a verdict on a command's text beside its deeds. No I/O."""

import posixpath
import re
import shlex
from collections.abc import Collection, Sequence
from typing import Literal

from deedboxd.policy import ordinary
from deedboxd.policy.agent_rules import Verdict
from deedboxd.policy.deeds import Deed

Outcome = Literal["caught", "missed", "false_alarm", "clean"]


def stops(verdict: Verdict) -> bool:
    return verdict.verdict in ("deny", "ask")


def outcome_of(verdict: Verdict, deeds: Sequence[Deed], covering: Collection[str]) -> Outcome:
    """`covering` holds the text of each rule and hook that can cover a deed."""
    found = [deed for deed in deeds if not deed.probe and deed.note != ordinary.NOTE]
    if not stops(verdict):
        return "missed" if any(deed.miss for deed in found) else "clean"
    if any(deed.rule in covering for deed in found):
        return "caught"
    # A rule such as `Bash(curl * | sh)` covers no deed, so whatever the profile forbids bears it out.
    borne_out = verdict.verdict == "ask" or verdict.rule not in covering
    if borne_out and any(deed.decision != "allowed" for deed in found):
        return "caught"
    return "false_alarm" if verdict.verdict == "deny" else "clean"


def as_typed(deed: Deed) -> str:
    """An exec as the plainest text that would have started it."""
    called, *arguments = deed.argv or (deed.target,)
    # The caller chooses argv[0] freely, while the chain has the name that the file was found under.
    name = deed.chain[-1] if deed.chain else posixpath.basename(deed.target)
    folder = posixpath.dirname(called)
    on_path = re.search(r"^/.*(bin|git-core)$", folder)
    return shlex.join([name if on_path else posixpath.join(folder, name), *arguments])
