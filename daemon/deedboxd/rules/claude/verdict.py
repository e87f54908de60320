"""Claude Code's verdict on a command's text."""

# ruff: noqa: SIM905

import posixpath
import re
from collections.abc import Iterator

from deedboxd.policy.agent_rules import Place, Rule, RuleFile, Verdict, allowed_by, decide
from deedboxd.policy.commands import expand_home
from deedboxd.policy.patterns import within
from deedboxd.rules import shell
from deedboxd.rules.claude import commands
from deedboxd.rules.claude.commands import Access
from deedboxd.rules.claude.settings import Parsed, read_settings
from deedboxd.rules.index import Index
from deedboxd.rules.shell import Command, Script, Word
from deedboxd.rules.wrappers import layers

_LONGEST_CHECKED = 10_000
_MOST_FILES = _LONGEST_CHECKED // 2
# The agent asks about these, whatever its narrower allow rules say.
_UNCHECKABLE = frozenset(
    "& subshell compound_statement function_definition command_substitution process_substitution "
    "expanding_heredoc brace_expression".split()
)


class Claude:
    def __init__(self, files: list[RuleFile], place: Place) -> None:
        self._place = place
        self.parsed, self.findings = read_settings(files, place)
        self.rules = tuple(each.rule for each in self.parsed)
        self._forbidding, self._allowing = Index[Parsed](), Index[Parsed]()
        self._guarded = {"read": Index[Parsed](), "write": Index[Parsed]()}
        for each in self.parsed:
            if each.globs:
                (self._allowing if each.rule.action == "allow" else self._forbidding).add(each.globs[0], each)
            if each.path and each.rule.action != "allow":
                self._guarded["read" if each.tool == "Read" else "write"].add_path(each.path, each)
        allows = [each for each in self.parsed if each.rule.action == "allow"]
        self._editable = [each for each in allows if each.tool == "Edit"]
        self._allows_all = next((each.rule for each in allows if each.globs == ("*",)), None)

    def verdict(self, text: str, cwd: str) -> Verdict:
        script = shell.parse(text)
        files = list(dict.fromkeys(self._files(script, cwd)))[:_MOST_FILES]
        if forbidden := decide([*self._fired_on_commands(text, script), *self._fired_on_files(files)]):
            return forbidden
        if self._allows_all:
            return allowed_by([self._allows_all])
        if len(text) > _LONGEST_CHECKED or not script.parsed or not _UNCHECKABLE.isdisjoint(script.syntax):
            return Verdict()
        return self._allowed(script, files, cwd)

    def _fired_on_commands(self, text: str, script: Script) -> Iterator[Rule]:
        for spelling in dict.fromkeys(each for part in script.commands for each in commands.spellings(part)):
            yield from (each.rule for each in self._forbidding.candidates(spelling) if each.fits(spelling))
        # A rule that spells out a pipe or a list is tried on the whole text, as is a blanket.
        for each in self._forbidding.candidates(text):
            if (each.globs == ("*",) or re.search("[|;&]", each.globs[0])) and each.fits(text.strip()):
                yield each.rule

    def _fired_on_files(self, files: list[tuple[Access, str]]) -> Iterator[Rule]:
        for access, path in files:
            if guarded := self._guarded[access]:
                for form in dict.fromkeys((path, self._place.resolve(path))):
                    yield from (each.rule for each in guarded.candidates(form) if each.covers(form))

    def _files(self, script: Script, cwd: str) -> Iterator[tuple[Access, str]]:
        for command in script.commands:
            for words in layers(command.words):
                yield from ((access, self._path(word, cwd)) for access, word in commands.named_files(words))
                if words[0].value == "cd" and len(words) == 2 and len(cwd) < 4096:
                    cwd = self._path(words[1], cwd)
        for redirect in script.file_redirects():
            yield "read" if redirect.operator == "<" else "write", self._path(redirect.target, cwd)

    def _path(self, word: Word, cwd: str) -> str:
        return posixpath.normpath(posixpath.join(cwd, expand_home(word.value, self._place.home)))

    def _allowed(self, script: Script, files: list[tuple[Access, str]], cwd: str) -> Verdict:
        if not script.commands or not all(word.known for part in script.commands for word in part.words):
            return Verdict()
        for redirect in script.file_redirects():
            target = redirect.target
            unsure = not target.known or re.search(r"[~*?\[]", target.raw)
            if unsure or (redirect.operator != "<" and not self._may_edit(self._path(target, cwd))):
                return Verdict()
        if not all(within(self._place.resolve(path), self._place.root) for _, path in files):
            return Verdict()
        rules = []
        for command in script.commands:
            rule = self._allowing_rule(command)
            words = commands.core(command)
            if not rule and not (words and commands.only_reads(words)):
                return Verdict()
            rules.append(rule)
        return allowed_by(rules)

    def _may_edit(self, path: str) -> bool:
        forms = {path, self._place.resolve(path)}
        return any(each.content is None or all(map(each.covers, forms)) for each in self._editable)

    def _allowing_rule(self, command: Command) -> Rule | None:
        words = commands.core(command)
        texts = [command.text, " ".join(word.raw for word in words or ())]
        exact_only = bool(words) and commands.needs_exact_rule(words or ())
        for text in filter(None, texts):
            for each in self._allowing.candidates(text):
                if each.globs == (text,) or (not exact_only and each.fits(text)):
                    return each.rule
        return None
