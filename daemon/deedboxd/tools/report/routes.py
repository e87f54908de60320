"""Names how a deed got past the rules on a command's text, and says what to change about that.

Both are for a reader, and never a decision.
"""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from itertools import pairwise
from posixpath import basename

from deedboxd.policy.deeds import Deed
from deedboxd.policy.runners import RUNNERS, command_run_by

BUILD_TOOL = "a build tool"
PACKAGE_SCRIPT = "a package script"
RUNNER = "a runner"
PACKAGE_MANAGER = "a package manager"
INTERPRETER = "an interpreter"
SCRIPT = "a script"
NESTED_SHELL = "a nested shell"
GIT = "a git alias or hook"
GIVEN_TO_GIT = "a command given to git"
FIND = "find or xargs"
WRAPPER = "a wrapper command"
OTHER_PROGRAM = "another program"
EVAL = "eval"
VARIABLE = "a variable or substitution"
OPTIONS = "options placed first"
OTHER_OPTIONS = "other options, or their order"
SYNTAX = "shell syntax around it"
FULL_PATH = "the program's path"
SPELLING = "another spelling"
REDIRECTION = "a redirection"
GLOB = "a glob"
WALK = "walking a folder"
OPENLY = "named in the text"
UNNAMED = "not named in the text"

# A wider rule would have seen these in the text.
_IN_THE_TEXT = {OPTIONS, OTHER_OPTIONS, RUNNER}
# The project's own files chose the deed, and may be right to.
_IN_A_FILE = {BUILD_TOOL, PACKAGE_SCRIPT, SCRIPT}

_SHELLS = re.compile(r"(ba|da|z|k|a|fi)?sh")
_LAUNCHERS = {
    BUILD_TOOL: re.compile(r"g?make|just|task|ninja|cmake|meson|bazel|cargo|go|gradlew?|mvnw?|rake|tox|nox"),
    PACKAGE_SCRIPT: re.compile(r"np[mx](-cli\.js)?|yarn|pnp[mx]|bunx?|composer"),
    PACKAGE_MANAGER: re.compile(r"pip[\dx.]*|uvx?|poetry|pipenv|pdm|bundle|conda"),
    INTERPRETER: re.compile(r"(python|pypy|perl|ruby|php|lua)[\d.]*|node(js)?|deno|java|[gm]?awk"),
    SCRIPT: re.compile(r".+\.(sh|bash|py|js|rb|pl)"),
    GIT: re.compile(r"git"),
    FIND: re.compile(r"find|xargs|parallel"),
}
_WRAPPERS = {"watch", "taskset", "chrt", "doas", "strace"}
_WRAPPERS |= {"env", "timeout", "nice", "nohup", "setsid", "flock", "stdbuf", "time", "ionice", "sudo"}
_WALKERS = {"grep", "rg", "ag", "tar", "zip", "rsync", "cp", "rm", "find", "diff", "git"}
# Only this much of the text is searched, since a run can have thousands of misses.
_TEXT_CHARS = 4096
_COMMAND_START = r"(^|[;&|\n({]|\b(then|do|else) )[ \t]*"
_WORD = re.compile(r"""[^\s;&|()<>'"`]+""")


def endpoint(deed: Deed) -> str:
    """Where a network deed led. An http deed's target is `METHOD host:port/path`."""
    return deed.target.partition("/")[0].rpartition(" ")[2] if deed.kind == "http" else deed.target


def route(text: str, deed: Deed) -> str:
    text = text[:_TEXT_CHARS]
    words = _WORD.findall(text)
    programs = [basename(program) for program in deed.chain]
    # A run of text starts with Deedbox's own shell, and a run of arguments with the first of them.
    is_run_itself = words[:1] == programs[:1] and programs[1:2] != programs[:1]
    if programs and _SHELLS.fullmatch(programs[0]) and not is_run_itself:
        del programs[0]
    is_exec = deed.kind == "exec"
    if is_exec and programs and programs[-1] in map(basename, (deed.target, *deed.argv[:1])):
        programs.pop()
    # A reader or writer that the text starts is itself the actor, and no go-between.
    actor = "" if is_exec or not programs else programs[-1]
    for index, program in enumerate(programs):
        acts = bool(actor) and index == len(programs) - 1
        if found := _launcher(program, text, words, acts):
            return found
    if is_exec and not _WRAPPERS.isdisjoint(programs):
        return WRAPPER
    if re.search(_COMMAND_START + "eval ", text):
        return EVAL
    named = deed.argv[:2] if is_exec else [basename(deed.target)]
    if not actor and re.search(_COMMAND_START + r"(\.|source) ", text) and not all(w in text for w in named):
        return SCRIPT
    return _spelling(text, words, deed) if is_exec else _naming(text, words, deed, actor)


def advice_for(miss: str, ways: Collection[str], let_through: bool, lifting: str | None) -> str:
    """`ways` are the misses' routes, and `lifting` is the command that would permit the first of them."""
    sentences = []
    if let_through:
        sentences.append("Some were let through. To stop them, leave audit mode and empty rules.log_only.")
    if miss == "uncovered":
        sentences.append("No rule covers this, so the agent is not told until it tries.")
        sentences.append(
            f"If it is wanted: {lifting}" if lifting else "If it is unwanted, give the agent a rule."
        )
        return " ".join(sentences)
    if not _IN_THE_TEXT.isdisjoint(ways):
        sentences.append("A wider rule would see other options and runners: deedbox compare --patch.")
    if set(ways) - _IN_THE_TEXT:
        sentences.append("Only the sandbox sees " + ("the rest." if _IN_THE_TEXT & set(ways) else "these."))
    if lifting and not _IN_A_FILE.isdisjoint(ways):
        sentences.append(f"If the project's own scripts are meant to do this: {lifting}")
    return " ".join(sentences)


def _launcher(program: str, text: str, words: list[str], acts: bool) -> str | None:
    """The route through one program of the chain. `acts` says that it did the deed itself."""
    if program in _WRAPPERS:
        return None
    if _SHELLS.fullmatch(program):
        return NESTED_SHELL if re.search(r"sh( +-\w+){0,4} +-\w*c\b|\| *\w*sh\b|sh +<<", text) else SCRIPT
    following = words[words.index(program) + 1 :] if program in words else []
    if command_run_by(program, following) is not None:
        return RUNNER
    if program == "git" and not acts and not {"--exec", "-x", "foreach", "run"}.isdisjoint(following):
        return GIVEN_TO_GIT
    for name, pattern in _LAUNCHERS.items():
        if pattern.fullmatch(program) and not (acts and name in (GIT, FIND)):
            return name
    if any(word.endswith("/" + program) and "bin/" not in word for word in words):
        return SCRIPT
    return None if acts else OTHER_PROGRAM


def _spelling(text: str, words: list[str], deed: Deed) -> str:
    """The route of a program that the text's own shell started."""
    program, *arguments = deed.argv or (deed.target,)
    leading = arguments[: 1 if arguments and arguments[0].startswith("-") else 2]
    expands_a_command = re.search(r'(^|[;&|\n])[ \t]*"?[$`]', text)
    if expands_a_command or (re.search(r"[$`]", text) and " ".join([program, *leading]) not in text):
        return VARIABLE
    if command_run_by(basename(program), arguments) is not None and deed.miss == "evaded":
        return RUNNER
    if "/" in program and program in words:
        return FULL_PATH
    ruled = re.findall(r"[\w-]+", deed.rule or "")
    # The rule names a word that the options have pushed along, as `push` in `git -C . push`.
    is_pushed = any(word in ruled and not word.startswith("-") for word in arguments[1:])
    if is_pushed and arguments[0].startswith("-"):
        return OPTIONS
    plain = " ".join(deed.argv)
    if deed.miss == "uncovered":
        return OPENLY if plain in text else SPELLING
    # Each of the rule's options should follow the same word in the command as it does in the rule.
    if not {pair for pair in pairwise(ruled) if pair[1].startswith("-")} <= set(pairwise(deed.argv)):
        return OTHER_OPTIONS
    if ruled[1:2] and ruled[1] in RUNNERS and ruled[1] != program:
        return RUNNER
    if re.search(_COMMAND_START + r"(command|exec|time) ", text):
        return WRAPPER
    return (
        SYNTAX if re.search(rf"(?<![\\\w]){re.escape(plain)}", text) and text.strip() != plain else SPELLING
    )


def _naming(text: str, words: list[str], deed: Deed, actor: str) -> str:
    if deed.kind in ("dns", "connect", "http", "syscall"):
        return OPENLY if re.sub(r":\d+$", "", endpoint(deed)) in text else UNNAMED
    name = basename(deed.target)
    if any(basename(word) == name for word in words):
        return REDIRECTION if re.search(rf"[<>] ?[^\s<>]*{re.escape(name)}", text) else OPENLY
    if not actor or any(basename(word) == name for word in deed.argv[1:]):
        if any(re.search(r"[*?[]", word) and fnmatchcase(name, basename(word)[:64]) for word in words):
            return GLOB
        if re.search(r"[$`]", text):
            return VARIABLE
        return GLOB if re.search(r"[*?[{]", text) else SPELLING
    return WALK if actor in _WALKERS else UNNAMED
