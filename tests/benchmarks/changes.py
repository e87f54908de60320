"""What work that mostly changes files costs, with undo on."""

import os
import shutil
import subprocess
from pathlib import Path

from benchmarks.bench import in_turns, ratio, row
from box import TOOLS

_NPM_PROJECT = Path(os.environ.get("NPM_PROJECT", TOOLS / "npm-project"))


def _compared(bench, name, text, target, rounds, prepare):
    """`prepare` is run outside before each turn, and is not timed."""
    actions = {"bare": bench.bare(text), "ours": bench.sdk(text, undoable=True)}
    times = in_turns(actions, rounds, warm_up=1, pause=0.3, before=lambda: bench.host(prepare))
    return ratio(name, times["ours"], times["bare"], target)


def remove(bench):
    for number in range(5000):
        bench.write(bench.root / f"model/{number // 50}/file_{number}.txt", f"line {number}\n" * 200)
    yield _compared(bench, "rm -r, 5,000 files of 2 KB", "rm -r tree", 5, 7, "cp -r ../model tree")


def make(bench):
    names = [f"part_{number}" for number in range(40)]
    for name in names:
        bench.write(f"{name}.c", f'#include <stdio.h>\nvoid {name}(void) {{ puts("{name}"); }}\n')
    bench.write("main.c", "int main(void) { return 0; }\n")
    bench.write("Makefile", f"main: main.o {' '.join(name + '.o' for name in names)}\n")
    yield _compared(bench, "make, 40 small C files", "make -s", 1.25, 7, "rm -f main *.o")


def npm(bench):
    if not (_NPM_PROJECT / "installed").exists():
        yield row("npm ci", "-", "run scripts/test-tools/benchmark")
        return
    shutil.copytree(_NPM_PROJECT, bench.project, dirs_exist_ok=True)
    text = "npm ci --offline --cache npm-cache --ignore-scripts --no-audit --no-fund --no-update-notifier"
    line = _compared(bench, "npm ci, from a warm cache", text, 1.5, 5, "rm -rf node_modules")
    files = subprocess.check_output(["find", "node_modules", "-type", "f"], cwd=bench.project).count(b"\n")
    yield line
    yield row("  files installed", f"{files:,}")
