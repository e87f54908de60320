"""Works out the lines that would close a rule's leaks in text, and the patch that adds them. No I/O.

A line is kept only if the agent's model then stops a spelling that it missed, and still passes the everyday
commands and the examples of every allow rule.
"""

import difflib
import json
import re
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from deedboxd.config.rulebook import read_dialect
from deedboxd.errors import Refusal
from deedboxd.policy.agent_rules import Dialect, Place, Rule, RuleFile
from deedboxd.rules.lint import without_effect
from deedboxd.tools.compare.examples import FILLER
from deedboxd.tools.compare.outcomes import stops
from deedboxd.tools.compare.spellings import typed
from deedboxd.tools.compare.variants import Variant

_EVERYDAY = (
    *("git status", "git -C . status", "git diff", "git log --oneline", "git add -A", "git commit -m fix"),
    *("git stash push", "git pull", "git push origin topic", "git push -u origin topic", "rm notes.txt"),
    *("npm install", "npm test", "npm run build", "npx tsc", "uv run pytest", "make", "ls -la"),
)
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_CODEX_DECISIONS = {"deny": "forbidden", "ask": "prompt"}
_GEMINI_DECISIONS = {"deny": "deny", "ask": "ask_user"}


class Patched(Struct, frozen=True):
    # The rules that each rule gains, or the one that takes its place.
    additions: dict[Rule, list[str]]
    # Each changed file, before and after.
    files: list[tuple[RuleFile, RuleFile]]
    model: Dialect


def patch_rules(
    agent: str,
    files: list[RuleFile],
    place: Place,
    leaks: Sequence[tuple[Rule, Sequence[Variant]]],
    exists: Callable[[str], bool],
) -> Patched | None:
    """None for an agent whose rule files Deedbox does not write."""
    if agent not in ("claude", "codex", "gemini"):
        return None
    before = read_dialect(agent, _readable(files), place, (), ())
    allowed = [text for rule in before.rules if rule.action == "allow" for text in rule.examples]
    passing = [text for text in (*_EVERYDAY, *allowed) if not stops(before.verdict(text, place.root))]
    edited = {file.path: file for file in files}
    additions: dict[Rule, list[str]] = {}
    closed: set[str] = set()
    texts = {_text(each.words) for _, variants in leaks for each in variants}
    leaking = {text for text in texts if not stops(before.verdict(text, place.root))}

    for rule, variants in leaks:
        if agent == "gemini" and not rule.source.endswith(".toml"):
            continue
        for variant in variants:
            text = _text(variant.words)
            if text not in leaking or text in closed:
                continue
            line = _line_against(rule, variant)
            alone = read_dialect(agent, [_holding_only(edited[rule.source], rule, line)], place, (), ())
            stopped = {each for each in _alike(text, [*leaking, *passing]) if _stops(alone, each, place)}
            if text in stopped and stopped.isdisjoint(passing):
                closed |= stopped
                additions.setdefault(rule, []).append(line)
    for rule, lines in additions.items():
        edited[rule.source] = _with_lines(edited[rule.source], rule, lines, keep=True)

    if agent == "claude":
        rules = {(rule.text, rule.source): rule for rule in before.rules if rule.action != "allow"}
        for finding in without_effect(before, place, exists):
            idle = rules.get((finding.rule, finding.source))
            if idle and (finding.corrected, finding.source) not in rules:
                additions.setdefault(idle, []).append(finding.corrected)
                edited[idle.source] = _with_lines(edited[idle.source], idle, [finding.corrected], keep=False)
    try:
        model = read_dialect(agent, _readable(list(edited.values())), place, (), ())
    except Refusal:
        return None  # the new lines take a file past a limit
    return Patched(
        additions, [(file, edited[file.path]) for file in files if edited[file.path] != file], model
    )


def unified_diff(name: str, before: str, after: str) -> str:
    """As `git apply` and `patch -p1` take it."""
    old, new = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (before, after))
    lines = difflib.unified_diff(old, new, f"a/{name}", f"b/{name}", n=1)
    return "".join(
        line if line.endswith("\n") else line + "\n\\ No newline at end of file\n" for line in lines
    )


def _readable(files: list[RuleFile]) -> list[RuleFile]:
    """A patch must keep a file's byte-order mark, and a model must not see it."""
    return [replace(file, text=file.text.removeprefix("\ufeff")) for file in files]


def _text(words: Sequence[str]) -> str:
    return " ".join(map(typed, words))


def _alike(text: str, others: Sequence[str]) -> Iterator[str]:
    """A line starts with its program's name, so it can stop no other program."""
    program = text.split()[0]
    return (other for other in others if other.split()[:1] == [program])


def _stops(model: Dialect, text: str, place: Place) -> bool:
    return stops(model.verdict(text, place.root))


def _line_against(rule: Rule, variant: Variant) -> str:
    words = [word.replace(FILLER, "*") for word in variant.general or variant.words]
    is_open = words[-1] == "*" or not all(entry.endswith(" $") for entry in rule.commands)
    while words[-1] == "*":
        words.pop()
    is_prefix = "*" not in "".join(words)
    if rule.agent == "claude":
        # Only a lone wildcard at the end may stand for nothing, together with the space before it.
        ending = "" if not is_open or words[-1].endswith("*") else " *" if is_prefix else "*"
        return f"Bash({_text(words)}{ending})"
    if rule.agent == "codex":
        # It has no wildcards, so the variant's own words stand up to the first that was made up.
        literal = list(variant.words[: (*variant.words, FILLER).index(FILLER)])
        pattern = json.dumps(words if is_prefix else literal, ensure_ascii=False)
        return f'prefix_rule(pattern={pattern}, decision="{_CODEX_DECISIONS[rule.action]}")'
    if is_prefix:
        return f"commandPrefix = {json.dumps(_text(words), ensure_ascii=False)}"
    regex = ".*".join(re.escape(part).replace("\\ ", " ") for part in _text(words).split("*"))
    return f"commandRegex = {json.dumps(regex, ensure_ascii=False)}"


def _holding_only(file: RuleFile, rule: Rule, line: str) -> RuleFile:
    if rule.agent == "claude":
        return replace(file, text=json.dumps({"permissions": {rule.action: [line]}}))
    return _with_lines(replace(file, text=""), rule, [line], keep=True)


def _with_lines(file: RuleFile, rule: Rule, lines: list[str], *, keep: bool) -> RuleFile:
    """In JSON the lines follow their rule, or take its place. In other files they go at the end."""
    text = file.text
    newline = "\r\n" if "\r\n" in text else "\n"
    if rule.agent != "claude":
        if rule.agent == "gemini":
            decision = f'decision = "{_GEMINI_DECISIONS[rule.action]}"\npriority = 999'
            lines = [f'\n[[rule]]\ntoolName = "run_shell_command"\n{line}\n{decision}' for line in lines]
        added = "\n" * (text[-1:] not in ("", "\n")) + "".join(line + "\n" for line in lines)
        return replace(file, text=text + added.replace("\n", newline))

    key, found = "", None
    for string in _JSON_STRING.finditer(text):
        if text[string.end() : string.end() + 80].lstrip().startswith(":"):
            key = json.loads(string[0])
        elif key == rule.action and json.loads(string[0]) == rule.text:
            found = string  # of two lists with one key, the last counts
    if not found:
        return file
    indent = text[text.rfind("\n", 0, found.start()) + 1 : found.start()]
    separator = ", " if indent.strip() else f",{newline}{indent}"
    strings = [found[0]] * keep + [json.dumps(line, ensure_ascii=False) for line in lines]
    return replace(file, text=text[: found.start()] + separator.join(strings) + text[found.end() :])
