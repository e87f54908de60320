"""Gemini CLI's verdict: on the whole text, on each command as typed, and on what `sh -c` and `eval` hold."""

import posixpath
import re
from collections.abc import Iterator

from deedboxd.policy.agent_rules import Place, RuleFile, Verdict, allowed_by, decide
from deedboxd.policy.tools import SHELLS
from deedboxd.rules import shell
from deedboxd.rules.gemini.policies import Policy, read_policies
from deedboxd.rules.index import Index
from deedboxd.rules.shell import Command, Script
from deedboxd.rules.wrappers import layers

_MOST_SCRIPTS = 64


class Gemini:
    def __init__(self, files: list[RuleFile], place: Place) -> None:
        self._policies, self.findings = read_policies(files, place)
        self.rules = tuple(policy.rule for policy in self._policies)
        self._by_prefix = Index[tuple[Policy, str]]()
        for policy in self._policies:
            for prefix in dict.fromkeys(policy.prefixes or ("",)):
                self._by_prefix.add(prefix, (policy, prefix))

    def verdict(self, text: str, cwd: str) -> Verdict:
        scripts = _scripts(text)
        parts = dict.fromkeys(command.text for script in scripts.values() for command in script.commands)
        winners = [self._winner(part) for part in parts]
        # A blanket ask on the whole text gives way when each of its commands is allowed.
        wholes = filter(None, map(self._winner, scripts))
        matched = [*filter(None, winners), *(each for each in wholes if not _gives_way(each, bool(parts)))]
        if forbidden := decide(each.rule for each in matched if each.rule.action != "allow"):
            return forbidden
        if not winners or None in winners or len(scripts) >= _MOST_SCRIPTS:
            return Verdict()
        if any(_downgrades(script, policy) for script in scripts.values() for policy in matched):
            return Verdict()
        return allowed_by(policy.rule for policy in matched)

    def _winner(self, text: str) -> Policy | None:
        candidates = self._by_prefix.candidates(text)
        return next((policy for policy, prefix in candidates if policy.fits(text, prefix)), None)


def _gives_way(policy: Policy, has_parts: bool) -> bool:
    return has_parts and policy.is_blanket and policy.rule.action == "ask"


def _downgrades(script: Script, policy: Policy) -> bool:
    redirects = any(kind.endswith("_redirect") for kind in script.syntax)
    substitutes = not shell.SUBSTITUTIONS.isdisjoint(script.syntax)
    return (
        not script.parsed
        or (redirects and not policy.allows_redirection)
        or (substitutes and not policy.allows_substitution)
    )


def _scripts(text: str) -> dict[str, Script]:
    found: dict[str, Script] = {}
    pending, room = [text], len(text) + shell.MAX_BYTES
    while pending and len(found) < _MOST_SCRIPTS:
        if (each := pending.pop()) not in found:
            room -= len(each)
            found[each] = shell.parse(each) if room >= 0 else Script((), parsed=False)
            pending += (payload for command in found[each].commands for payload in _payloads(command))
    return found


def _payloads(command: Command) -> Iterator[str]:
    for words in layers(command.words):
        name, *args = (word.value for word in words)
        name = posixpath.basename(name)
        if name == "eval":
            yield " ".join(args)
        elif name == "env" and "-S" in args:
            yield " ".join(args[args.index("-S") + 1 :])
        elif name in SHELLS:
            flag = next(
                (i for i, arg in enumerate(args) if re.fullmatch(r"-[a-bd-zA-Z]*c[a-zA-Z]*", arg)), None
            )
            if flag is not None:
                yield from [arg.strip() for arg in args[flag + 1 :] if not arg.startswith("-")][:1]
