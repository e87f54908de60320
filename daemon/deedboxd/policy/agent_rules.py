"""An agent's rule and verdict, in the form that every dialect shares."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, Protocol

from msgspec import Struct

from deedboxd.policy.patterns import PathPattern

Action = Literal["deny", "ask", "allow"]


class Rule(Struct, frozen=True, cache_hash=True, kw_only=True):
    """One rule, with what it means for deeds. A rule that names nothing below covers no deed."""

    agent: str
    action: Action
    # As the user wrote it, such as `Bash(git push *)`, and the file that holds it.
    text: str
    source: str
    # The commands that it covers, each in the form of a profile's [commands] entry.
    commands: tuple[str, ...] = ()
    # The files that it covers. One that covers reading a file covers changing it too.
    read: PathPattern | None = None
    write: PathPattern | None = None
    # The hosts that it covers, in the form of a WebFetch domain.
    host: str | None = None
    # The files that it leaves out, although `read` or `write` names them.
    spares: tuple[PathPattern, ...] = ()
    # The text of an ignore file, which is `source`. It covers only what the agent reads for itself.
    ignores: str = ""
    # Command texts that stand for all that it was written for. Empty for a regular expression.
    examples: tuple[str, ...] = ()


class Verdict(Struct, frozen=True):
    """What the rules say of a command's text."""

    verdict: Action | Literal["none"] = "none"
    rule: str | None = None
    source: str | None = None
    # The text of every deny and ask rule that fired.
    fired: frozenset[str] = frozenset()


class Finding(Struct, frozen=True):
    """A rule that does not do what it seems to, and the form that would."""

    rule: str
    source: str
    problem: str
    corrected: str
    # True when `corrected` says what to do, and is no text to put in the rule's place.
    is_advice: bool = False
    # False when the rule does part of what it seems to, and not nothing.
    is_void: bool = True


class RuleFile(Struct, frozen=True):
    path: str
    text: str
    scope: Literal["project", "user", "system"]


class Place(Struct, frozen=True):
    """Where rules are read: the project's root, the user's home, and a way to follow symlinks."""

    root: str
    home: str
    resolve: Callable[[str], str]


class Dialect(Protocol):
    """One agent's rules, and that agent's way of applying them to text."""

    # The faults that reading the files showed.
    findings: list[Finding]

    @property
    def rules(self) -> Sequence[Rule]: ...

    def verdict(self, text: str, cwd: str) -> Verdict: ...


def decide(fired: Iterable[Rule]) -> Verdict | None:
    """The verdict of the deny and ask rules that fired, where deny beats ask. None if there are none."""
    rules = sorted(fired, key=lambda rule: rule.action != "deny")
    if not rules:
        return None
    return Verdict(rules[0].action, rules[0].text, rules[0].source, frozenset(rule.text for rule in rules))


def allowed_by(rules: Iterable[Rule | None]) -> Verdict:
    """An allow, in the name of the first rule. None stands for a part that needed no rule."""
    rule = next(filter(None, rules), None)
    return Verdict("allow", rule.text, rule.source) if rule else Verdict("allow")


def strictest(verdicts: list[Verdict]) -> Verdict:
    order = ("deny", "ask", "none", "allow")
    first = min(verdicts, key=lambda each: order.index(each.verdict), default=Verdict())
    fired = frozenset(text for each in verdicts for text in each.fired)
    return Verdict(first.verdict, first.rule, first.source, fired)
