"""The verdict of agents that keep plain lists, and try each rule on each command in the text."""

from collections.abc import Callable, Collection, Iterator

from deedboxd.policy.agent_rules import Action, Finding, Rule, RuleFile, Verdict, allowed_by, decide
from deedboxd.rules import shell
from deedboxd.rules.documents import (
    nearest,
    read_json,
    repeated_keys,
    split_rule,
    strings,
    table,
    unknown_keys,
)
from deedboxd.rules.index import Index
from deedboxd.rules.shell import Command

Test = Callable[[Command], bool]


class Listed:
    """Deny beats ask beats allow. An allow must cover every command."""

    def __init__(self, prompts: Test = lambda _: False, needs_no_rule: Test = lambda _: False) -> None:
        self.rules: list[Rule] = []
        self._tests = Index[tuple[Rule, Test]]()
        self._prompts = prompts
        self._needs_no_rule = needs_no_rule
        self.findings: list[Finding] = []

    def add(self, rule: Rule, test: Test | None = None, words: str = "*") -> None:
        """With a test, the rule applies to text. The test is tried on commands that hold the words."""
        self.rules.append(rule)
        if test:
            self._tests.add(words, (rule, test))

    def fault(self, rule: Rule, problem: str, corrected: str, is_void: bool = True) -> None:
        self.findings.append(Finding(rule.text, rule.source, problem, corrected, is_void=is_void))

    def read(
        self, agent: str, file: RuleFile, actions: tuple[Action, ...], tools: Collection[str]
    ) -> Iterator[tuple[Rule, str, str]]:
        """Each rule under `permissions`, with its tool and content."""
        permissions = table(file, read_json(file), "permissions")
        self.findings += [*unknown_keys(file, permissions, actions, "permissions."), *repeated_keys(file)]
        for action in actions:
            for text in strings(file, permissions, action):
                rule = Rule(agent=agent, action=action, text=text, source=file.path)
                tool, content = split_rule(text)
                if tool not in tools:
                    meant = nearest(tool, tools) or next(iter(tools))
                    self.fault(rule, "the agent has no such kind of rule", f"{meant}({content or '*'})")
                yield rule, tool, (content or "*").strip() or "*"

    def verdict(self, text: str, cwd: str) -> Verdict:
        script = shell.parse(text)
        commands = [command for command in dict.fromkeys(script.commands) if command.words]
        matched = [
            [rule for rule, test in self._tests.candidates(as_typed(command)) if test(command)]
            for command in commands
        ]
        every = [rule for rules in matched for rule in rules]
        if forbidden := decide(rule for rule in every if rule.action != "allow"):
            return forbidden
        checkable = script.parsed and shell.SUBSTITUTIONS.isdisjoint(script.syntax)
        if not commands or not checkable or script.file_redirects() or any(map(self._prompts, commands)):
            return Verdict()
        covered = all(
            rules or self._needs_no_rule(each) for each, rules in zip(commands, matched, strict=True)
        )
        return allowed_by(every) if covered else Verdict()


def as_typed(command: Command) -> str:
    return " ".join(word.raw for word in command.words)
