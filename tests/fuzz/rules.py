"""Targets: shell text, the agents' rules, and what matches commands and paths."""

import os
import posixpath
from contextlib import suppress
from itertools import islice

from deedbox.fast import agent_flags, claude_shell
from deedboxd.config.rulebook import read_dialect
from deedboxd.policy.agent_rules import Place, RuleFile
from deedboxd.policy.commands import Program, names_of, operands, parse_command
from deedboxd.policy.ignores import Ignores
from deedboxd.policy.loaded_settings import masked
from deedboxd.policy.patterns import PatternSet
from deedboxd.policy.roles import role_of
from deedboxd.rules import coverage, shell
from deedboxd.rules.documents import MAX_RULE_CHARS
from deedboxd.rules.lint import lint
from deedboxd.rules.named_commands import commands_in
from deedboxd.rules.scripts_run import scripts_run
from deedboxd.rules.starlark import StarlarkError, evaluate
from deedboxd.rules.tasks import tasks_run, text_of
from deedboxd.rules.variables import expanded
from fuzz.target import KIB, MIB, file_text, halves, os_text, target

PLACE = Place("/h/p", "/h", posixpath.normpath)
CLAUDE = r"""{"permissions": {"deny": ["Bash(git push *)", "Bash(rm -rf:*)", "Read(./.env)", "Read(!a.env)",
"Edit(/src/**/*.[ch])", "Read(//etc/x)", "WebFetch(domain:*.a.test)", "Bash(curl * | sh)", "Write(\u00e9)"],
"ask": ["Bash(npm run build)"], "allow": ["Bash(ls *)", "Edit(~/n/**)"]}}"""
CODEX = """TOOLS = ["git", "hg"]
def forbid(words, why="no"):
    prefix_rule(pattern=words, decision="forbidden", justification=f"{why}")
for tool in TOOLS:
    forbid([tool] + "push -f".split())
prefix_rule(["ls", ["-l", "*"]], match=[x for x in {"a": 1}.keys() if x != "b"])
network_rule(host="a.test:1", protocol="https", decision="deny")
host_executable(name="git", paths=["/usr/bin/git"])
"""
GEMINI = r"""[[rule]]
toolName = "run_shell_command"
commandPrefix = ["git", "rm -rf"]
decision = "deny"
priority = 1
[[rule]]
toolName = ["*"]
commandRegex = 'git (log|[a"]\d)"'
decision = "allow"
priority = 2
modes = ["default"]
"""
GEMINI_SETTINGS = '{"tools": /* a */ {"core": ["ShellTool(ls)"], "exclude": ["run_shell_command(rm)"]}} // b'
CURSOR = '{"permissions": {"deny": ["Shell(git:push*)", "Read(**/*.pem)", "Write(~/a)", "WebFetch(a.test)"]}}'
ANTIGRAVITY = """{"permissions": {"deny": ["command(regex:git pu.*)", "read_file(/a/*)",
"read_url(a.test/b)"], "ask": ["command(rm -rf)"]}}"""
COPILOT = "shell(git push),shell(rm:*), write(a/*.b),url(https://a.test:1/b)"
TEXTS = (
    "G=git; env -i A=1 timeout 5 $G -C . push 'a b' \"c$d\" 2>&1 >out | sh -c 'eval ls' && cat .env &",
    "if (a); then for i in $(ls `b` <(c)); do { rm -rf ${i:-x}; }; done; fi # d\ncat <<E\n$((1+2))\nE\n",
    "f() { case $1 in a) [[ -e b ]] || sed -n 1p ~/c\\ d;; esac; }; x=(1 2); curl https://a.test:1/b",
)


def program(argv):
    name = posixpath.basename(argv[0])
    return Program(frozenset({name}), tuple(argv[1:]), argv[0], "/usr/bin/" + name, PLACE.root)


def dialect(agent, text, name="rules"):
    return read_dialect(agent, [RuleFile(f"/h/p/.a/{name}", text, "project")], PLACE, (text,), ())


def exercise(agent, data, name="rules"):
    """Rules that were read must work wherever they go: on text, in the linter, on deeds and into the log."""
    read = dialect(agent, file_text(data), name)
    read.verdict(TEXTS[0], PLACE.root)
    if len(read.rules) < 200:  # the linter compares rules in pairs
        lint([read], PLACE, lambda _: True)
    for rule in read.rules:
        os.fsencode(rule.text)
        for entry in rule.commands:
            parse_command(entry, PLACE.home).matches(program(["git", "push"]))
    paths = {path for rule in read.rules for path in (rule.read, rule.write, *rule.spares) if path}
    assert all(b"\0" not in os.fsencode(str(path)) for path in paths)
    PatternSet(paths).covers("/h/p/" + "a" * 255)


@target(MIB, CLAUDE)
def claude(data):
    exercise("claude", data)


@target(MIB, CODEX)
def codex(data):
    exercise("codex", data)


@target(MIB, GEMINI)
def gemini(data):
    exercise("gemini", data, "rules.toml")


@target(MIB, GEMINI_SETTINGS)
def gemini_settings(data):
    exercise("gemini", data)


@target(MIB, CURSOR)
def cursor(data):
    exercise("cursor", data)


@target(MIB, ANTIGRAVITY)
def antigravity(data):
    exercise("antigravity", data)


@target(128 * KIB, COPILOT)
def copilot(data):
    exercise("copilot", data.replace(b"\0", b""))


@target(MIB, CODEX.replace("prefix_rule", "f"), "a = [1 + 2, 'c'][0]\na += a if a == 1 else None\nf(a)")
def starlark(data):
    with suppress(StarlarkError):
        evaluate(
            file_text(data), dict.fromkeys(["f", "network_rule", "host_executable"], lambda *_, **__: None)
        )


DIALECTS = [
    dialect("claude", CLAUDE),
    dialect("codex", CODEX),
    dialect("gemini", GEMINI, "rules.toml"),
    dialect("cursor", CURSOR),
    dialect("antigravity", ANTIGRAVITY),
    dialect("copilot", COPILOT),
]


@target(shell.MAX_BYTES, *TEXTS)
def shell_text(data):
    text = os_text(data)
    source = os.fsencode(text)
    assert all(os.fsencode(command.text) in source for command in set(shell.parse(text).commands))
    for each in DIALECTS:
        each.verdict(text, PLACE.root)


@target(
    128 * KIB,
    "git push --force ! git push -n\ngit -C . -c a=b push origin +main -fu",
    "rm -rf /* $\nbusybox rm --rec -f -- /a",
    "'re:^pip (install|x)'\npython3.11 -W a -Im pip install",
    "./a.sh * b\nbash -eo pipefail a.sh c b",
    "npm install\nchmod -R u+x --reference=a b",
)
def command_entry(data):
    entry, argv = map(os_text, halves(data))
    running = program(argv.split(" "))
    names_of(running), operands(running), role_of([running], "agent", bool)
    parse_command(file_text(os.fsencode(entry))[:MAX_RULE_CHARS], PLACE.home).matches(running)


@target(4 * KIB, "a/dist/b.js\n/dist/\n!a/**\n*.o\n[a-c]?\\ \n# x", "a\n***/**/\n[z-a]")
def gitignore(data):
    path, text = map(os_text, halves(data))
    ignores = Ignores({"": text, "a/": text})
    assert not ignores.covers(path, True) or ignores.covers(path + "/below", False)


@target(128 * KIB, "claude --add-dir a b -p go --add-dir=c --include-directories d,e")
def agent_command_line(data):
    words = os_text(data).split(" ")
    for agent in ("claude", "gemini"):
        assert all(folder in os_text(data) for folder in agent_flags.added_folders(agent, words)[:10])


@target(128 * KIB, 'A=1\nexport B="x\ny" # c', "[user]\n\tname = a\n//r/:_authToken=b")
def loaded_settings(data):
    masked("/p/.env", data), masked("/p/.npmrc", data)


@target(4 * KIB, "**/a*b?[!c-e]/**/\\*.x\nq/aabbf/r/*.x", "*a*/b\n" + "a" * 200, "**/a/**/b\n" + "a/" * 100)
def path_pattern(data):
    glob, path = halves(data)
    pattern = coverage.anchored("/p", file_text(glob.replace(b"\0", b"")))
    path = "/".join(["/p", *filter(None, os_text(path).split("/"))])
    covered = pattern.covers(path)
    assert PatternSet([pattern]).covers(path) == covered
    assert not covered or pattern.covers(path + "/below/it")
    assert not covered or pattern.remainders(posixpath.dirname(path))


@target(128 * KIB, "source /s && eval 'a '\"'\"'b' < /dev/null && pwd -P >| /tmp/claude-1-cwd")
def claude_wrapper(data):
    script, _, cwd_file = claude_shell.split(data)
    assert data.startswith(script) if cwd_file else script == data


@target(
    MIB,
    '{"hooks": [{"command": "cd a && uv run --with b c.py"}, {"command": "node", "args": ["\\ud800.js"]}]}',
    'notify = ["sh", "-c", "$PWD/a.sh"]',
)
def named_commands(data):
    for is_toml in (False, True):
        for command in commands_in(os_text(data), is_toml, "/p"):
            assert b"\0" not in os.fsencode("".join(scripts_run(command)))


@target(128 * KIB, "X+=1; sh -c 'eval \"echo ${X:-a}\"' <<E\n$X\nE", "read X; for Y in $Y; do X=1 a; done")
def variables_in_text(data):
    assert expanded(os_text(data), ["X", "Y"]) <= {"X", "Y"}


@target(
    MIB,
    "cd a; make -C b c\nA ?= 1\nifdef B\nc: d e\n\t@rm $(A) $${B} \\\n f\nendif\n",
    'npm run a\n{"scripts": {"prea": "b", "a": 1}}',
)
def task_files(data):
    command, definitions = map(os_text, halves(data))
    for task in islice(tasks_run(command[:4096]), 4):
        text_of(task, definitions)
