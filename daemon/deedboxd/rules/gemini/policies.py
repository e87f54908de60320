"""Reads Gemini CLI's policy files, and the tool lists in its settings."""

import json
import re
import shlex
from collections.abc import Iterator

from msgspec import Struct, ValidationError, convert
from msgspec.structs import replace

from deedboxd.policy.agent_rules import Action, Finding, Place, Rule, RuleFile
from deedboxd.policy.commands import parse_command
from deedboxd.policy.text_patterns import searcher
from deedboxd.rules import coverage
from deedboxd.rules.documents import (
    MAX_RULES,
    checked,
    nearest,
    read_json,
    read_toml,
    split_rule,
    strings,
    table,
    unknown_keys,
    unreadable,
    without_comments,
)

_SHELL_TOOLS = ("run_shell_command", "ShellTool")
_DECISIONS: dict[str, Action] = {"deny": "deny", "ask_user": "ask", "allow": "allow"}
_STRICTER: dict[Action, tuple[Action, ...]] = {"allow": ("ask", "deny"), "ask": ("deny",), "deny": ()}
_USER_TIER, _ADMIN_TIER = 4000, 5000
# The lists under `tools` in settings.json, with their decision and priority.
_TOOL_LISTS: dict[str, tuple[Action, int]] = {
    "exclude": ("deny", 400),
    "confirmationRequired": ("ask", 350),
    "allowed": ("allow", 300),
    "core": ("allow", 250),
}
_QUOTE_OUTSIDE_CLASS = re.compile(r'(\[(?:\\.|[^\]\\])*\]|\\[^"])|\\?"')


class _Written(Struct, rename="camel"):
    tool_name: str | list[str]
    decision: str
    priority: int
    command_prefix: str | list[str] = []
    command_regex: str = ""
    args_pattern: str = ""
    modes: list[str] = []
    interactive: bool | None = None
    subagent: str | None = None
    mcp_name: str | None = None
    tool_annotations: dict[str, object] | None = None
    allow_redirection: bool = False
    allow_command_substitution: bool = False


_KEYS = (
    *_Written.__struct_encode_fields__,
    "denyMessage",
    "deny_message",
    "allow_redirection",
    "allow_command_substitution",
    "name",
    "description",
)


class Policy(Struct, frozen=True):
    """A rule on the shell tool. With neither prefixes nor a regex, it fits every command."""

    rule: Rule
    priority: int
    prefixes: tuple[str, ...] = ()
    # Searched for in the tool's arguments, as JSON.
    regex: str = ""
    allows_redirection: bool = False
    allows_substitution: bool = False
    # False when the agent never matches it, although its meaning is plain. It then covers only deeds.
    fires: bool = True

    @property
    def is_blanket(self) -> bool:
        return not self.prefixes and not self.regex

    def fits(self, text: str, prefix: str) -> bool:
        """Of the policy's prefixes, only this one is tried."""
        if not self.fires:
            return False
        if self.regex:
            return searcher(self.regex)('{\0"command":' + json.dumps(text, ensure_ascii=False) + "\0}")
        # The agent looks at JSON, in which a tab or a newline is an escape and ends no word.
        following = text[len(prefix) : len(prefix) + 1]
        return not self.prefixes or (text.startswith(prefix) and following in ("", " ", '"'))


def read_policies(files: list[RuleFile], place: Place) -> tuple[list[Policy], list[Finding]]:
    """The shell's policies, with the one that wins first."""
    policies: list[Policy] = []
    findings: list[Finding] = []
    for file in files:
        policies += (_from_toml if file.path.endswith(".toml") else _from_settings)(file, findings)
        if sum(len(policy.prefixes) or 1 for policy in policies) > MAX_RULES:
            raise unreadable(file, f"the policies name more than the limit of {MAX_RULES:,} commands")
    policies.sort(key=lambda policy: -policy.priority)
    # For each action, the entries of the laxer policies so far.
    laxer: dict[Action, list[tuple[str, ...] | None]] = {"ask": [], "deny": []}
    for index, policy in enumerate(policies):
        action, entries = policy.rule.action, _entries(policy, place)
        if action != "allow":
            policies[index] = replace(
                policy, rule=replace(policy.rule, commands=_less(entries, laxer[action]))
            )
        for stricter in _STRICTER[action]:
            laxer[stricter].append(entries)
    return policies, findings


def _from_toml(file: RuleFile, findings: list[Finding]) -> Iterator[Policy]:
    document = read_toml(file)
    findings += unknown_keys(file, document, ("rule", "safety_checker"))
    try:
        rules = convert(document.get("rule", []), list[_Written])
    except ValidationError as error:
        raise unreadable(file, str(error).replace("`$", "`rule")) from None
    for written, raw in zip(rules, document.get("rule", []), strict=True):
        findings += unknown_keys(file, raw, _KEYS, "rule.")
        if written.decision not in _DECISIONS or not 0 <= written.priority <= 999:
            raise unreadable(file, "`decision` must be allow, deny or ask_user, and `priority` from 0 to 999")
        policy = _policy(written, file)
        findings += _faults(written, policy.rule)
        if _applies(written, policy):
            yield policy


def _policy(written: _Written, file: RuleFile) -> Policy:
    prefixes = tuple(checked(file, "commandPrefix", _listed(written.command_prefix)))
    checked(file, "commandRegex", [written.command_regex])
    checked(file, "argsPattern", [written.args_pattern])
    checked(file, "toolName", _listed(written.tool_name))
    regex = f'\\x00"command":"(?:{written.command_regex})' if written.command_regex else written.args_pattern
    try:
        if regex:
            searcher(regex)
    except ValueError as error:
        raise unreadable(file, f"{written.command_regex or regex!r}: {error}") from None
    conditions = {
        "commandPrefix": written.command_prefix,
        "commandRegex": written.command_regex,
        "argsPattern": written.args_pattern,
        "toolName": written.tool_name,
    }
    key = next((key for key, value in conditions.items() if value), "toolName")
    rule = Rule(
        agent="gemini",
        action=_DECISIONS[written.decision],
        text=_show(key, conditions[key]),
        source=file.path,
        examples=tuple(example for prefix in prefixes for example in coverage.examples(prefix)),
    )
    return Policy(
        rule,
        (_ADMIN_TIER if file.scope == "system" else _USER_TIER) + written.priority,
        prefixes,
        "" if prefixes else regex,
        written.allow_redirection,
        written.allow_command_substitution,
    )


def _applies(written: _Written, policy: Policy) -> bool:
    """The agent's mode is not known here. A rule for some modes counts if it forbids a named command."""
    if (
        written.mcp_name
        or written.tool_annotations
        or {*_SHELL_TOOLS, "*"}.isdisjoint(_listed(written.tool_name))
    ):
        return False
    usual = "default" in (written.modes or ["default"]) and written.interactive is not False
    if usual and not written.subagent:
        return True
    return policy.rule.action != "allow" and not policy.is_blanket and written.modes != ["plan"]


def _faults(written: _Written, rule: Rule) -> Iterator[Finding]:
    regex = written.command_regex
    if regex.startswith("^") or (regex.endswith("$") and not regex.endswith("\\$")):
        corrected = regex.removeprefix("^").removesuffix("$") + '"' * regex.endswith("$")
        problem = "it is tried inside JSON, where `^` and `$` never match"
        yield Finding(rule.text, rule.source, problem, _show("commandRegex", corrected))
    for prefix in _listed(written.command_prefix):
        if prefix != (corrected := prefix.strip().rstrip("*: ")):
            problem = "a prefix is literal text that a space must follow"
            yield Finding(rule.text, rule.source, problem, _show("commandPrefix", corrected))
    for name in _listed(written.tool_name):
        if name not in _SHELL_TOOLS and (
            name.lower() in ("bash", "shell") or nearest(name, _SHELL_TOOLS, 0.8)
        ):
            yield Finding(
                rule.text, rule.source, f"no tool is called {name}", _show("toolName", _SHELL_TOOLS[0])
            )


def _from_settings(file: RuleFile, findings: list[Finding]) -> Iterator[Policy]:
    document = read_json(replace(file, text=without_comments(file.text)))
    tools = table(file, document, "tools")
    for key, (action, priority) in _TOOL_LISTS.items():
        narrowed = key == "core" and bool(tools.get(key))
        for text in strings(file, tools, key):
            tool, prefix = split_rule(text)
            if tool not in _SHELL_TOOLS:
                continue
            rule = Rule(agent="gemini", action=action, text=text, source=file.path)
            narrowed = narrowed or (action == "allow" and bool(prefix))
            fires = action == "allow" or prefix is None
            if not fires:
                problem = f"tools.{key} takes only whole tools, so this never matches"
                corrected = f"a policy with {_show('commandPrefix', prefix)}"
                findings.append(Finding(text, file.path, problem, corrected))
            yield Policy(rule, _USER_TIER + priority, (prefix,) if prefix else (), fires=fires)
        if narrowed:
            # Listing some commands denies the rest.
            rule = Rule(agent="gemini", action="deny", text=f"tools.{key}", source=file.path)
            yield Policy(rule, _USER_TIER + priority - 10)


def _entries(policy: Policy, place: Place) -> tuple[str, ...] | None:
    """The commands that the policy names, or None for all."""
    if policy.regex:
        regex = re.sub(r'^(?:\\x00)?\\?"command\\?":(?:\\s\*| \?)?\\?"', "^", policy.regex)
        # In JSON, a quote marks the command's end.
        regex = _QUOTE_OUTSIDE_CLASS.sub(lambda found: found[1] or '(?:"|$)', regex)
        return coverage.usable([shlex.quote("re:" + regex)]) or None
    entries = tuple(entry for prefix in policy.prefixes for entry in coverage.entries_for_text(prefix, place))
    return entries if policy.prefixes else None


def _less(entries: tuple[str, ...] | None, overriding: list[tuple[str, ...] | None]) -> tuple[str, ...]:
    """The entries, except for what a laxer rule of higher priority names."""
    if entries is None or None in overriding:
        return ()
    others = [other for group in overriding for other in group or ()]
    return tuple(
        " ! ".join([entry, *(each for each in others if _may_meet(entry, each))]) for entry in entries
    )


def _may_meet(entry: str, other: str) -> bool:
    first, second = parse_command(entry).programs, parse_command(other).programs
    return not first or not second or not first.isdisjoint(second)


def _listed(value: str | list[str]) -> list[str]:
    return list(filter(None, [value] if isinstance(value, str) else value))


def _show(key: str, value: object) -> str:
    return f"{key} = {json.dumps(value, ensure_ascii=False)}"
