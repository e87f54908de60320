"""The profile's rules.log_only: deeds that an agent's rule covers, but that are only logged."""

import re
from contextlib import suppress

from deedboxd.errors import Refusal
from deedboxd.policy.agent_rules import Rule
from deedboxd.policy.commands import CommandPattern, parse_command
from deedboxd.policy.deeds import Grant, Judgement
from deedboxd.policy.patterns import PathPattern, from_profile, valid
from deedboxd.policy.profile import Entries


class Exemptions:
    """An entry exempts the rule with the same text, and the deeds that it would cover as a rule."""

    def __init__(self, entries: Entries, project: str, home: str) -> None:
        self.rules = frozenset(entry.value for entry in entries)
        self.paths: dict[str, list[PathPattern]] = {"read": [], "write": []}
        self.commands: list[CommandPattern] = []
        for text in self.rules:
            if not (form := re.fullmatch(r"(Read|Edit|Bash)\((.+)\)", text)):
                continue
            tool, content = form.groups()
            if tool == "Bash":
                with suppress(Refusal):  # it still exempts the rule with its text
                    self.commands.append(parse_command(re.sub(r"[: ]\*$", "", content)))
            else:
                path = content[1:] if content.startswith("//") else re.sub("^/", "./", content)
                self.paths["read" if tool == "Read" else "write"].append(
                    valid(from_profile(path, project, home))
                )


def by_rule(rule: Rule, exempt: bool, *, secret: bool = False) -> Judgement:
    """What an agent's deny or ask rule does to a deed that it covers."""
    if exempt:
        return Judgement("audit", rule.text, rule.source, by_agent=True, note="let through by rules.log_only")
    grant = None if secret else Grant("rules.log_only", rule.text)
    return Judgement(rule.action, rule.text, rule.source, by_agent=True, grant=grant)
