"""Codex's `prefix_rule`: an exact prefix of the arguments, tried only on scripts of plain words."""

import itertools
import json
import math
import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from deedboxd.policy.agent_rules import Action, Finding, Place, Rule, RuleFile, Verdict, allowed_by, decide
from deedboxd.policy.commands import expand_home
from deedboxd.rules import coverage, shell
from deedboxd.rules.documents import MAX_RULE_CHARS, unreadable
from deedboxd.rules.starlark import StarlarkError, evaluate

# A long one counts as several.
_MOST_PREFIXES = 20_000
_DECISIONS: dict[str, Action] = {"forbidden": "deny", "prompt": "ask", "allow": "allow"}
_PLAIN_SYNTAX = frozenset(
    {"program", "list", "pipeline", "command", "command_name", "word", "number", "concatenation"}
    | {"string", "string_content", "raw_string", "&&", "||", ";", "|", '"', "\n"}
)
_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\\n""", re.DOTALL)
_EXPANDS = re.compile(r"[\\*?\[\]{}~]")


class Codex:
    def __init__(self, files: list[RuleFile], place: Place) -> None:
        self._place = place
        self._source = ""
        self.rules: list[Rule] = []
        self._by_prefix: defaultdict[tuple[str, ...], list[Rule]] = defaultdict(list)
        self._prefixes = 0
        # The only paths at which a program counts as the bare name.
        self._executables: dict[str, list[str]] = {}
        self.findings: list[Finding] = []
        functions = {
            "prefix_rule": self._prefix_rule,
            "network_rule": self._network_rule,
            "host_executable": self._host_executable,
        }
        for file in files:
            self._source = file.path
            try:
                evaluate(file.text, dict(functions))  # type: ignore[arg-type]
            except StarlarkError as error:
                raise unreadable(file, str(error).replace("Codex._", "")) from None
        self._lengths = sorted({len(prefix) for prefix in self._by_prefix})

    def verdict(self, text: str, cwd: str) -> Verdict:
        matched = [self._matching(argv) for argv in _split(text)]
        every = [rule for rules in matched for rule in rules]
        if forbidden := decide(rule for rule in every if rule.action != "allow"):
            return forbidden
        return allowed_by(every) if all(matched) else Verdict()

    def _matching(self, argv: tuple[str, ...]) -> list[Rule]:
        found = list(self._with_prefix(argv))
        name = posixpath.basename(argv[0])
        if found or name == argv[0] or argv[0] not in self._executables.get(name, argv[:1]):
            return found
        return list(self._with_prefix((name, *argv[1:])))

    def _with_prefix(self, argv: tuple[str, ...]) -> Iterator[Rule]:
        for length in itertools.takewhile(len(argv).__ge__, self._lengths):
            yield from self._by_prefix.get(argv[:length], ())

    def _prefix_rule(
        self,
        pattern: Any,
        decision: Any = "allow",
        match: Any = None,
        not_match: Any = None,
        justification: Any = None,
    ) -> None:
        choices = [[item] if isinstance(item, str) else item for item in pattern] if pattern else []
        if not isinstance(pattern, list) or not choices or not all(map(_is_words, choices)):
            raise ValueError("`pattern` must be a list of words, or of lists of words")
        longest = sum(max(map(len, words)) + 1 for words in choices)
        if decision != "allow" and longest > MAX_RULE_CHARS:
            raise ValueError(f"`pattern` is longer than the limit of {MAX_RULE_CHARS:,} characters")
        self._prefixes += math.prod(map(len, choices)) * (1 + longest // 128)
        if self._prefixes > _MOST_PREFIXES:
            raise ValueError(f"the rules stand for more than {_MOST_PREFIXES:,} prefixes")
        action, prefixes = _action(decision), list(itertools.product(*choices))
        text = _show(pattern, decision)
        entries = (coverage.entry(prefix, self._place) for prefix in prefixes if action != "allow")
        rule = Rule(
            agent="codex",
            action=action,
            text=text,
            source=self._source,
            commands=coverage.usable(entries),
            examples=tuple(map(shlex.join, prefixes)),
        )
        self.rules.append(rule)
        for prefix in prefixes:
            self._by_prefix[prefix].append(rule)
        if isinstance(pattern[0], str) and len(pattern[0].split()) > 1:
            corrected = _show([*pattern[0].split(), *pattern[1:]], decision)
            self.findings.append(
                Finding(text, self._source, "each word must be an item of its own", corrected)
            )
        elif pattern[-1] == "*" and len(pattern) > 1:
            problem = "`*` is no wildcard here, and a pattern is a prefix already"
            self.findings.append(Finding(text, self._source, problem, _show(pattern[:-1], decision)))

    def _network_rule(self, host: Any, protocol: Any, decision: Any, justification: Any = None) -> None:
        if not _is_words([host, protocol]):
            raise ValueError("`host` and `protocol` must be strings")
        action = _action("forbidden" if decision == "deny" else decision)
        text = f'network_rule(host="{host}", protocol="{protocol}", decision="{decision}")'
        covered = coverage.host_unless_blanket(re.sub(r"^([^:]*):\d+$", r"\1", host))
        self.rules.append(Rule(agent="codex", action=action, text=text, source=self._source, host=covered))

    def _host_executable(self, name: Any, paths: Any) -> None:
        if not _is_words([name, *paths]):
            raise ValueError("`name` must be a string, and `paths` a list of strings")
        self._executables[name] = [expand_home(path, self._place.home) for path in paths]


def _is_words(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, str) for item in value)


def _action(decision: Any) -> Action:
    if not isinstance(decision, str) or decision not in _DECISIONS:
        raise ValueError("`decision` must be forbidden, prompt or allow")
    return _DECISIONS[decision]


def _show(pattern: list[Any], decision: str) -> str:
    return f'prefix_rule(pattern={json.dumps(pattern, ensure_ascii=False)}, decision="{decision}")'


def _split(text: str) -> list[tuple[str, ...]]:
    """The script's commands if all are plain words, and otherwise the one call of the shell."""
    script = shell.parse(text)
    plain = script.parsed and script.syntax <= _PLAIN_SYNTAX and all(map(_is_plain, script.commands))
    if plain and script.commands:
        return [tuple(word.value for word in command.words) for command in script.commands]
    return [("/bin/bash", "-lc", text)]


def _is_plain(command: shell.Command) -> bool:
    quoted_name = not command.words or re.search("['\"]", command.words[0].raw)
    return not quoted_name and not any(_EXPANDS.search(_QUOTED.sub("", word.raw)) for word in command.words)
