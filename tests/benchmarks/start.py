"""What each command and each hook call costs."""

import itertools
import json
import os
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

from benchmarks.bench import in_turns, ratio, row
from box import TOOLS
from deedbox import Sandbox

_PEER_PATH = f"{TOOLS}/peers/node_modules/.bin:{TOOLS}/agents/node_modules/.bin:{os.environ['PATH']}"


def _installed(name):
    return shutil.which(name, path=_PEER_PATH)


def _peers(bench):
    if codex := _installed("codex"):
        words = ("sandbox", "-P", ":workspace", "--", "bash", "-c", "true")
        yield "Codex, through its npm launcher", bench.process(codex, *words)
        for native in Path(codex).resolve().parents[2].glob("**/vendor/*/bin/codex"):
            yield "Codex, native", bench.process(native, *words)
    if srt := _installed("srt"):
        files = {"allowWrite": ["."], "denyWrite": [], "denyRead": [".env"]}
        settings = {"filesystem": files, "network": {"allowedDomains": [], "deniedDomains": []}}
        bench.write(bench.home / ".srt-settings.json", json.dumps(settings))
        yield "sandbox-runtime", bench.process(srt, "-c", "true", env={"TMPDIR": str(bench.root)})


def _launcher(bench, name):
    assert bench.cli("install", "claude").returncode == 0
    return f"{bench.env['DEEDBOX_HOME']}/bin/{name}"


def commands(bench):
    bench.env["CLAUDE_CODE_SESSION_ID"] = "warm"
    wrapped = f"eval true < /dev/null && pwd -P >| {bench.root}/claude-cwd"
    ours = {
        "true, through the SDK": (bench.sdk("true"), 1.5),
        "deedbox run -c true": (bench.command("true", "--session", "command"), 3.3),
        "Claude Code's shell wrapper": (bench.process(_launcher(bench, "claude-shell"), wrapped), 3.5),
        "The other agents' wrapper": (
            bench.process(_launcher(bench, "deedbox"), "run", "--session", "agent", "-c", "true"),
            3.5,
        ),
        "deedbox run -c true, in a new session": (bench.command("true"), 5),
    }
    peers = dict(_peers(bench))
    actions = {"bare": bench.bare("true")} | {name: action for name, (action, _) in ours.items()}
    times = in_turns(actions | peers, 60)
    for name, (_, target) in ours.items():
        yield ratio(name, times[name], times["bare"], target)
    for name in peers:
        yield ratio(name, times[name], times["bare"])
    pair = in_turns({"bare": actions["bare"], "ours": bench.sdk("true")}, 200)
    yield ratio("true, through the SDK, with no peer between", pair["ours"], pair["bare"], 1.5)
    bare, ours = (in_turns({0: each}, 100, pause=0)[0] for each in (actions["bare"], bench.sdk("true")))
    yield ratio("true, through the SDK, with no pause between", ours, bare)
    for peer in ("codex", "srt"):
        if not _installed(peer):
            yield row(peer, "-", "not installed")


def sandbox(bench):
    """Each has a root that the daemon has not seen. Closing it is not timed."""
    roots = (bench.project / f"jobs/{number}" for number in itertools.count())
    with ExitStack() as opened:

        def first_command():
            root = next(roots)
            root.mkdir(parents=True)
            assert opened.enter_context(Sandbox(root)).run("true").status == 0

        times = in_turns({"bare": bench.bare("true"), "ours": first_command}, 40, before=opened.close)
    yield ratio("A new Sandbox and its first command", times["ours"], times["bare"])


def hook(bench):
    call = {
        "hook_event_name": "PreToolUse",
        "session_id": "warm",
        "cwd": str(bench.project),
        "tool_name": "Bash",
        "tool_input": {"command": "git status && make test"},
    }
    launcher = _launcher(bench, "deedbox")
    times = in_turns(
        {
            "python": bench.process(sys.executable, "-c", ""),
            "python -IS": bench.process(sys.executable, "-IS", "-c", ""),
            "hook": bench.process(launcher, "hook", "codex", input=json.dumps(call).encode()),
        },
        100,
    )
    yield ratio("One hook call / python -c ''", times["hook"], times["python"], 1.7)
    yield ratio("One hook call / python -IS -c ''", times["hook"], times["python -IS"], 1.7)
