"""Targets: profiles, settings, other tools' files, exports, and the masking of secrets."""

import json
import os
import re
from contextlib import suppress

from deedboxd.config.daemon_settings import parse_settings
from deedboxd.host.project_root import core_worktree
from deedboxd.policy import allow_words, git, indexes, jsonc, secret_values
from deedboxd.policy.agent_rules import RuleFile
from deedboxd.policy.editing import add_settings
from deedboxd.policy.git_tokens import with_tokens, without_tokens
from deedboxd.policy.importing import Import
from deedboxd.policy.layer import parse_layer
from deedboxd.policy.masking import Masker, secrets_in
from deedboxd.policy.merge import merge
from deedboxd.policy.profile import Setting
from deedboxd.policy.stored_login import Renewal, renewal_request
from deedboxd.policy.widening import widenings
from deedboxd.rules.documents import read_json
from deedboxd.tools.agents.known import AGENTS
from deedboxd.tools.ci.github import manifests
from deedboxd.tools.ci.job_variables import JobVariables, for_runner, parse_variables
from deedboxd.tools.compare import hook_files
from deedboxd.tools.compare.hook_answers import Reply, read_answer
from deedboxd.tools.report.exports import merge as merge_exports
from fuzz.target import KIB, MIB, file_text, halves, os_text, target

PROFILE = """version = 1
extends = ["strict"]
mode = "audit"
files.hide = ["**/*.pem", '~/a']
env = { pass = ["A_*"], set = { CI = 1 } }
[network]
allow = ["*.a.test:8443", "192.0.2.0/24"] # why
hosts = { "b.test" = "192.0.2.1" }
host_ports = [5432]
deny_requests = ["POST a.test/b/**"]
credentials.T = ["a.test"]
[commands]
deny = ["git push"]
[limits]
timeout = "1h30m"
memory = "1.5G"
[steps."a/b"]
publish = true
programs = ["c"]
network.allow = ["d.test"]
"""
ADDED = [Setting("files.write", "../b", "f"), Setting("network.credentials", "c.test", "f", "NEW")]


@target(MIB, PROFILE)
def profile(data):
    settings = list(parse_layer(data, "f").settings)
    merge(settings)
    widenings([], settings, "/h/p", "/h")


@target(MIB, PROFILE)
def profile_editing(data):
    before = parse_layer(data, "f")
    after = parse_layer(add_settings(data.decode(), ADDED).encode(), "f")
    assert {each for each in after.settings if each.name != "NEW"} - {ADDED[0]} == {
        each for each in before.settings if each.name != "NEW"
    } - {ADDED[0]}
    assert set(ADDED) <= set(after.settings)


@target(MIB, 'version = 1\nlog.keep_days = 9\n[otlp]\nendpoint = "http://a.test"\nheaders = { a = "b" }\n')
def daemon_settings(data):
    parse_settings(data, "f")


def json_document(data, loads=json.loads):
    try:
        return loads(file_text(data))
    except (ValueError, RecursionError):
        return None


@target(
    MIB,
    """{"filesystem": {"allowWrite": ["a", "/tmp"], "denyWrite": ["*.b"]}, "network": {"allowedDomains":
["localhost:1", "a.test"], "deniedDomains": []}, "credentials": {"files": [{"path": "~/c"}], "envVars":
[{"name": "T", "mode": "mask", "injectHosts": ["a.test"]}]}}""",
    '{"sandbox": {"enabled": true, "network": {"allowedDomains": ["a.test"], "deniedDomains": ["*"]}}}',
)
def imported_settings(data):
    parse_layer(add_settings("", Import(json_document(data), "f", "/h").settings).encode(), "f")


@target(64 * KIB, '{"grant_type": "refresh_token", "scope": "a"}', "grant_type=refresh_token&client_id=a")
def login_renewal(data):
    with suppress(ValueError, RecursionError):
        assert b"kept" in renewal_request(data, Renewal("a.test/token", "f", "a", "r"), {"r": "kept"})


@target(MIB, '// a\n{\n  "a": [1, {"b": "//"}], /* c */\n  "hooks": {"d": []} // e\n}\n')
def json_with_comments(data):
    document = json_document(data, jsonc.load)
    if isinstance(document, dict) and "new" not in document:
        added = jsonc.add(file_text(data), ["new", -1], 1)
        assert repr(jsonc.load(added)) == repr(document | {"new": [1]})
        assert repr(jsonc.load(jsonc.remove(added, ["new"]))) == repr(document)


@target(
    MIB,
    '[core]\n\tworktree = "../a"\n[http "https://u:p@a.test"]\n\textraheader = b \\\n c\n'
    "\n helper = password=d\n",
)
def git_config(data):
    core_worktree(os_text(data))
    with_tokens(without_tokens(data), data)


@target(
    64 * KIB, "remote.a.url\nssh://u@a.test/b", "alias.a\nlog -p", "lfs.a.access\nb", "core.worktree\n../a"
)
def git_setting(data):
    git.risky_change([], [tuple(map(os_text, halves(data)))], "/p/.git/modules/a")


@target(4 * KIB, "https://u@a.test:1/b", "[::1]:80", "10.0.0.0/8:1-2", "A_B", "*.a.test")
def allow_word(data):
    if allow_words.reading_of(os_text(data), False, ()) == "host":
        allow_words.host_grant(os_text(data))


@target(4 * KIB, "/p/.git/modules/a/worktrees/b/hooks/c.sample")
def git_path(data):
    git.is_control_file(os_text(data)), git.is_named_like_git_dir(os_text(data))


@target(
    MIB,
    "[global]\nindex-url = https://u:p@a.test:1/b\n\n -i http://[::1]\n @s:registry = http://a.test\n",
    "[[tool.uv.index]]\nurl = 'http://a.test'\n[source.a]\nregistry = 'http://a.test'\n",
    "<!-- a --><mirror><mirrorOf> a,central </mirrorOf><url>http://a.test</url></mirror>",
    "/* a */\n // b\nmaven { url 'http://a.test' }\nGOPROXY=http://a.test\ndistributionUrl = http\\://a.test",
)
def registry_settings(data):
    for read in (
        *(indexes.pip_conf, indexes.requirements, indexes.pyproject, indexes.npmrc, indexes.yarnrc),
        *(indexes.cargo_config, indexes.cargo_index, indexes.go_env, indexes.maven_xml),
        *(indexes.gradle_script, indexes.wrapper_properties),
    ):
        for index in read(os_text(data)):
            indexes.grant_for(index.url, "f")


@target(
    MIB,
    '{"time": 1.5, "run": "a", "command": "b", "kind": "exec", "target": "\\udcff", "argv": ["c"], '
    '"decision": "denied", "miss": "evaded", "count": 2, "status": 1}\r\n',
)
def exported_log(data):
    def read(pieces):
        return [(run.id, list(run.deeds)) for run in merge_exports([("f", pieces)])]

    assert read([data]) == read([data[:7], data[7:]])


@target(
    128 * KIB,
    "curl -u a:b1 -H 'Authorization: Bearer c' https://d:e@f.test/?sig=g --api-key h; mysql -pi",
    'A_TOKEN="b\\c" docker login -p d \'{"password": "e"}\' Cookie: f=g eyJaaaaaaaaa.eyJaaaaaaaaa.a',
    "-----BEGIN PRIVATE KEY-----\n aaaa\\nbbbb\x00--token\x00c\x00sk-ant-aaaaaaaaaaaaaaaaaaaa",
)
def masking(data):
    text, known = os.fsdecode(data), "kn0wn-value"
    argv = tuple(f"{text[:9]}{known}{text[9:]}".split("\0"))
    assert not re.search(known, " ".join(Masker({known, *secrets_in(text)}).argv(argv)))
    secret_values.is_secret(*map(os_text, halves(data)))


@target(
    MIB,
    """{"hooks": {"PreToolUse": [{"matcher": "B.*|run", "hooks": [{"command": "a", "timeout": 1}]}],
"beforeShellExecution": [{"command": "c", "args": ["d"], "matcher": "e+"}],
"preToolUse": [{"bash": "f"}]}}""",
)
def hook_settings(data):
    file = RuleFile("f", file_text(data), "project")
    document = read_json(file)
    for agent in AGENTS:
        for event, written in hook_files._handlers(agent, file, document):
            assert hook_files._hook(agent, event, "f", written).seconds > 0


@target(
    64 * KIB,
    '{"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "deny"}, "continue": true}',
    '{"decision": "block", "reason": "a", "permission": "ask"}',
)
def hook_answer(data):
    for agent in AGENTS:
        for status in (0, 1, 2, None):
            read_answer(hook_files.Hook(agent, "e", "t", "f", "c", 1), Reply(status, os_text(data), ""))


@target(64 * KIB, "name: a\nruns:\n  using: node24\n  pre: &b c.js\n  main: *b\n  post: 'd.js' # e\n")
def action_manifest(data):
    text, scripts = manifests.with_stubs(file_text(data))
    runs = manifests.mapping(manifests.parse(text).get("runs"))
    assert all(
        runs[stage] != script or ".deedbox-" in script for stage, script in scripts.items() if stage in runs
    )


@target(MIB, "A=b\nC<<D\ne\nD\n")
def github_env(data):
    taken, _ = JobVariables().take_variables(os_text(data), {}, lambda name: False)
    assert dict(parse_variables(for_runner(taken))) == taken
