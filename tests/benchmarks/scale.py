"""Whether costs grow with the rules, the project and the log."""

import json
import re
import time

import logs
from benchmarks.bench import RULES, in_turns, ratio, rule_file
from box import BIN
from deedbox.api.folders import Folders
from deedboxd.log.store import Log


def rules(bench):
    many = bench.make_project(bench.root / "many")
    tenfold = {
        action: [
            re.sub(r"(\w+)(\W*)$", rf"\g<1>{copy or ''}\2", rule) for rule in listed for copy in range(10)
        ]
        for action, listed in RULES.items()
    }
    bench.write(many / ".claude/settings.json", rule_file(tenfold))
    times = in_turns({"usual": bench.sdk("true"), "many": bench.sdk("true", "many", cwd=many)}, 100)
    yield ratio("Start-up, 200 rules / 20", times["many"], times["usual"], 1.2)


def _fill(folder, count, suffixes=()):
    """One file in 40 gets one of the suffixes."""
    for number in range(count):
        if number % 100 == 0:
            (parent := folder / f"src/{number // 5000}/{number // 100}").mkdir(parents=True)
        suffix = suffixes[number // 40 % len(suffixes)] if suffixes and number % 40 == 0 else "c"
        (parent / f"{number}.{suffix}").touch()


def files(bench):
    suffixes = [f"key{number}" for number in range(15)]
    profile = f"[files]\nhide = {json.dumps([f'**/*.{suffix}' for suffix in suffixes])}\n"
    actions = {}
    for count in (0, 20_000, 200_000):
        project = bench.make_project(bench.root / f"files-{count}")
        bench.write(project / ".deedbox.toml", profile)
        _fill(project, count, suffixes)
        actions[count] = bench.sdk("true", str(count), cwd=project)
    assert bench.run("cat src/0/0/0.key0", cwd=project).returncode == 1, "the globs must be in force"
    times = in_turns(actions, 100, warm_up=1)
    yield ratio("Start-up, 200,000 files / 20,000", times[200_000], times[20_000], 1.2)
    yield ratio("15 globs, 5,000 matches, 200,000 files / empty", times[200_000], times[0], 1.2)


def _fill_log(home, count):
    """Runs of a thousand deeds, ten of which hold a miss."""
    folders = Folders({"DEEDBOX_HOME": str(home)})
    folders.create()
    log, runs = Log(folders.log), count // 1000
    for run in range(runs):
        deeds = [logs.deed(f"/p/build/{run}/{number}.o", time=time.time()) for number in range(1000)]
        logs.store(log, f"{run:012x}", deeds + [logs.push()] * (run % (runs // 10) == 0), "make")
    log.close()


def log(bench):
    actions = {}
    for count in (10_000, 1_000_000):
        _fill_log(home := bench.root / f"log-{count}", count)
        actions[count] = bench.process("env", f"DEEDBOX_HOME={home}", BIN / "deedbox", "log", "--missed")
    try:
        assert [action().count(b"git push origin") for action in actions.values()] == [10, 10]
        times = in_turns(actions, 11, warm_up=1)
    finally:
        for count in actions:
            bench.cli("daemon", "stop", env={"DEEDBOX_HOME": f"{bench.root}/log-{count}"})
    yield ratio("log --missed, 1,000,000 deeds / 10,000", times[1_000_000], times[10_000], 2)
