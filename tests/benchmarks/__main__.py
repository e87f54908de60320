"""Measures Deedbox's speed and memory, with the default profile, real rules and the log on."""

import argparse
import os
import platform
import subprocess

from benchmarks import changes, memory, scale, start, work
from benchmarks.bench import scratch_bench

PARTS = {
    "start": start.commands,
    "sandbox": start.sandbox,
    "hook": start.hook,
    "compile": work.compile_large,
    "pytest": work.tests,
    "rm": changes.remove,
    "make": changes.make,
    "npm": changes.npm,
    "grep": work.grep,
    "download": work.download,
    "rules": scale.rules,
    "files": scale.files,
    "log": scale.log,
    "memory": memory.sessions,
    "leaks": memory.leaks,
}

parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of: {', '.join(PARTS)} (default: all)")
parts = parser.parse_args().parts or list(PARTS)
if unknown := set(parts) - set(PARTS):
    parser.error(f"there is no part named {unknown.pop()!r}. Choose from: {', '.join(PARTS)}")

bubblewrap = subprocess.check_output(["bwrap", "--version"], text=True).strip()
print(
    f"{os.cpu_count()} cores, Linux {platform.release().partition('-')[0]}, {bubblewrap}, "
    f"Python {platform.python_version()}, user {os.getuid()}, load {os.getloadavg()[0]:.1f}\n"
)
for part in parts:
    with scratch_bench() as bench:
        for row in PARTS[part](bench):
            print(row, flush=True)
