"""Copilot CLI's `--deny-tool` and `--allow-tool`, which go by a command's stem: `rm`, or `git push`."""

import re
from functools import partial

from msgspec.structs import replace

from deedboxd.errors import Refusal
from deedboxd.policy.agent_rules import Action, Place, Rule, RuleFile
from deedboxd.policy.arguments import read_arguments
from deedboxd.policy.text_patterns import fits
from deedboxd.rules import coverage
from deedboxd.rules.documents import checked, split_rule
from deedboxd.rules.listed import Listed, as_typed
from deedboxd.rules.shell import Command

# The programs whose stem includes the subcommand.
_WITH_SUBCOMMANDS = frozenset(
    {"git", "gh", "glab", "npm", "npx", "yarn", "pnpm", "pip", "poetry", "cargo", "go"}
    | {"dotnet", "mvn", "gradle", "composer"}
)
_READ_ONLY = frozenset({"ls", "cat", "head", "tail", "echo", "pwd", "cd", "true", "git status"})
_ONE_RULE = re.compile(r"(?:[^,(]|\(.*?\)(?=\s*(?:,|$))|\()+")
_LEAVES_THE_FOLDER = re.compile(r"(^|[=:'\"]|^-\w+)(/|~)|\.\.")
_URL = re.compile(r"(?:(https?)://)?([^/:]*)(:\d+)?(/.*)?")


def read_copilot(deny_tools: tuple[str, ...], allow_tools: tuple[str, ...], place: Place) -> Listed:
    listed = Listed(_prompts, lambda command: _stem(command) in _READ_ONLY)
    flags: dict[Action, tuple[str, ...]] = {"deny": deny_tools, "allow": allow_tools}
    for action, values in flags.items():
        checked(RuleFile(f"--{action}-tool", "", "user"), "the option", list(values))
        for text in (text.strip() for value in values for text in _ONE_RULE.findall(value)):
            rule = Rule(agent="copilot", action=action, text=text, source=f"--{action}-tool")
            kind, content = split_rule(text)
            if "(" in kind or ")" in kind:
                raise Refusal(f"cannot read {rule.source} {text!r}: write it as kind(argument)")
            _add(listed, rule, kind, (content or "").strip(), place)
    return listed


def _add(listed: Listed, rule: Rule, kind: str, content: str, place: Place) -> None:
    if kind == "shell" and content:
        _add_shell(listed, rule, content, place)
    elif kind == "shell":
        listed.add(rule, lambda _: True)
    elif kind == "write" and content:
        path = (
            coverage.anchored("/", content)
            if content.startswith("/")
            else coverage.anchored(place.root, "**/" + content.removeprefix("./"))
        )
        listed.add(replace(rule, write=coverage.unless_blanket(path, place)))
    elif kind == "url" and (url := _URL.fullmatch(content)):
        page = (url[4] or "").rstrip("/*")
        start = f"{url[1] or 'https'}://{url[2] or '*'}{url[3] or ''}{page}"
        host = None if page or url[3] else coverage.host_unless_blanket(url[2])
        test = partial(_fetches, start=start) if rule.action == "deny" else None
        listed.add(replace(rule, host=host), test)
    else:
        listed.add(rule)
        if kind != "shell" and kind.lower() in ("bash", "shell"):
            listed.fault(rule, "this names an MCP server, and not the shell", f"shell({content})")


def _add_shell(listed: Listed, rule: Rule, content: str, place: Place) -> None:
    is_prefix = content.endswith(":*")
    text = content.removesuffix(":*")
    program, *rest = text.split() or [""]

    def test(command: Command) -> bool:
        # Only a deny rule is also tried on the whole command.
        forms = [_stem(command), *([as_typed(command)] if rule.action == "deny" else [])]
        return any(form == text or (is_prefix and form.startswith(text + " ")) for form in forms)

    stem_words = 1 + (program in _WITH_SUBCOMMANDS)
    alone = not is_prefix and not rest and program in _WITH_SUBCOMMANDS
    commands = coverage.entries_for_text(text, place, exact=alone) if rule.action == "deny" else ()
    listed.add(replace(rule, commands=commands, examples=(text,)), test, text)
    if "*" in text:
        listed.fault(
            rule, "only `:*` at the end is a wildcard", f"shell({text.partition('*')[0].strip(' :')}:*)"
        )
    elif rule.action == "allow" and len(rest) >= stem_words:
        stem = " ".join([program, *rest][:stem_words])
        listed.fault(rule, f"an allow rule is compared only with `{stem}`", f"shell({stem})")
    elif alone or (not is_prefix and len(rest) >= stem_words):
        listed.fault(rule, "it does not match once any argument follows", f"shell({text}:*)", is_void=False)


def _stem(command: Command) -> str:
    name, *args = (word.raw for word in command.words)
    if name == "git":
        subcommand = next((each.text for each in read_arguments(name, args[:64]).operands), "")
    else:
        subcommand = args[0] if name in _WITH_SUBCOMMANDS and args and not args[0].startswith("-") else ""
    return f"{name} {subcommand}".rstrip()


def _fetches(command: Command, start: str) -> bool:
    if command.words[0].value not in ("curl", "wget"):
        return False
    return any(fits(start, word.value) or fits(start + "/*", word.value) for word in command.words)


def _prompts(command: Command) -> bool:
    """The agent also asks about URLs, and about paths outside its folder."""
    return any(not word.known or _LEAVES_THE_FOLDER.search(word.value) for word in command.words) or (
        command.words[0].value in ("curl", "wget")
    )
