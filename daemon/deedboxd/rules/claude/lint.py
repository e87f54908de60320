"""Rules that Claude Code reads otherwise than they seem."""

import json
import re
from collections.abc import Callable, Iterable, Iterator

from deedboxd.policy.agent_rules import Action, Finding, Place, RuleFile
from deedboxd.rules.claude.settings import Parsed, read_settings
from deedboxd.rules.documents import nearest

_CONSULTED_INSTEAD = {"Write": "Edit", "MultiEdit": "Edit", "NotebookEdit": "Edit"}
_CONSULTED_INSTEAD |= {"Glob": "Read", "Grep": "Read", "LS": "Read"}
_TOOLS = ("Bash", "Read", "Edit", "Write", "WebFetch", "WebSearch")
_OTHER_AGENTS_TOOLS = {"shell": "Bash", "command": "Bash", "run_shell_command": "Bash", "fetch": "WebFetch"}
_TOP_FOLDERS = re.compile(
    r"/(etc|home|root|Users|usr|var|tmp|opt|mnt|media|srv|proc|sys|dev|run|boot|bin)(?=/|$)"
)
_USELESS_ALONE = re.compile(r"(sudo|rm|curl|wget|ssh|scp|chmod|chown|dd|nc|kill)( -\w+)*")
_MOST_FAULTS = 3

# A rule with one of these faults still stops something.
_ONLY_THIS_SHAPE = "it fits only a whole text of this very shape, and covers no deed"
_NO_ARGUMENTS = "with no `*`, it does not match once any argument follows"

# The problem, and the corrected rule.
Fault = tuple[str, str]


def lint_claude(parsed: Iterable[Parsed], place: Place, exists: Callable[[str], bool]) -> Iterator[Finding]:
    for each in parsed:
        problems: list[str] = []
        text = each.rule.text
        # A corrected form may have a fault of its own, as Write(/etc/hosts) has two.
        while len(problems) < _MOST_FAULTS and (fault := _fault(text, each.rule.action, place, exists)):
            problems.append(fault[0])
            text = fault[1]
        if problems:
            problem = ". Also, ".join(dict.fromkeys(problems))
            is_void = problems[0] not in (_ONLY_THIS_SHAPE, _NO_ARGUMENTS)
            yield Finding(each.rule.text, each.rule.source, problem, text, is_void=is_void)


def _fault(text: str, action: Action, place: Place, exists: Callable[[str], bool]) -> Fault | None:
    file = RuleFile(place.root + "/settings.json", json.dumps({"permissions": {action: [text]}}), "user")
    [parsed], _ = read_settings([file], place)
    if fault := _tool_fault(parsed.tool, parsed.content):
        return fault
    if parsed.content and parsed.tool == "Bash":
        return _bash_fault(parsed, parsed.content)
    if parsed.content and parsed.tool in ("Read", "Edit"):
        return _path_fault(parsed.tool, parsed.content, place, exists)
    return None


def _tool_fault(tool: str, content: str | None) -> Fault | None:
    if "(" in tool or ")" in tool:
        name, _, rest = tool.partition("(")
        return "its brackets do not close at its end, so it is ignored", f"{name}({rest.replace(')', '')})"
    if content and tool in _CONSULTED_INSTEAD:
        meant = _CONSULTED_INSTEAD[tool]
        return f"{tool}(path) is never consulted; only {meant}(path) is", f"{meant}({content})"
    similar = _OTHER_AGENTS_TOOLS.get(tool.lower()) or nearest(tool.strip(), _TOOLS, 0.85)
    if similar and tool not in _TOOLS and "*" not in tool:
        return f"no tool is called {tool!r}", similar if content is None else f"{similar}({content})"
    if tool == "WebFetch" and content:
        domain = content.removeprefix("domain:").rpartition("://")[2].partition("/")[0]
        if content != "domain:" + domain:
            return "it takes a bare host name, after `domain:`", f"WebFetch(domain:{domain})"
    return None


def _bash_fault(parsed: Parsed, content: str) -> Fault | None:
    if not parsed.globs and content.startswith("command"):
        return "a rule on the `command` field is ignored", f"Bash({content.partition(':')[2].strip()})"
    if parsed.globs and ":*" in content[:-2] and re.search(r":\*(\s|$)", content[:-2] + "x"):
        corrected = re.sub(r":\*(?=\s|$)", " *", content)
        return "`:*` is a wildcard only at the end; here the colon is literal", f"Bash({corrected})"
    if parsed.rule.action == "allow":
        return None
    if re.search(r"\s(\||&&|\|\|)\s", content) and not re.search("['\"]", content):
        first = re.split(r"\s[|&]", content)[0].rstrip(" *")
        return _ONLY_THIS_SHAPE, f"Bash({first} *)"
    if _USELESS_ALONE.fullmatch(content):
        return _NO_ARGUMENTS, f"Bash({content} *)"
    return None


def _path_fault(tool: str, path: str, place: Place, exists: Callable[[str], bool]) -> Fault | None:
    if variable := re.match(r"\$HOME|\$\{HOME\}", path):
        return "variables are not expanded", f"{tool}(~{path[variable.end() :]})"
    top = _TOP_FOLDERS.match(path)
    names_a_place = path.startswith((place.home + "/", place.root.rstrip("/") + "/")) and path[:2] != "//"
    if names_a_place or (top and not exists(place.root + top[0])):
        problem = "one leading slash starts at the settings' own folder; an absolute path takes two"
        return problem, f"{tool}(/{path})"
    return None
