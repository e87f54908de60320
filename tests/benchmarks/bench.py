"""A scratch user with real rules, and the way that things are timed and reported."""

import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from box import BIN, Box
from deedbox import Client

BWRAP = shutil.which("bwrap")
RULES = {
    "deny": [
        *("Bash(git push *)", "Bash(git reset --hard *)", "Bash(git clean *)", "Bash(rm -rf *)"),
        *("Bash(sudo *)", "Bash(npm publish *)", "Bash(terraform apply *)", "Bash(kubectl delete *)"),
        *("Read(./.env)", "Read(./.env.*)", "Read(./secrets/**)", "Read(**/*.pem)", "Read(~/.aws/**)"),
        *("Edit(./migrations/**)", "WebFetch(domain:paste.test)"),
    ],
    "ask": ["Bash(gh pr merge *)", "Bash(docker *)"],
    "allow": ["Bash(git status)", "Bash(git diff *)", "Bash(npm test *)"],
}


class Bench(Box):
    def __init__(self, root):
        super().__init__(root)
        self.make_project(self.project)

    def make_project(self, folder):
        self.write(folder / "README.md", "A project.\n")
        self.write(folder / ".gitignore", ".env\n")
        self.write(folder / ".env", "TOKEN=made-up\n")
        self.write(folder / ".claude/settings.json", rule_file(RULES))
        self.host("git init -q; git add -A; git commit -qm Start", cwd=folder)
        return folder

    def process(self, *argv, input=None, env=None):
        """An action that runs the program to its end. It must succeed."""

        def action():
            options = {"input": input} if input else {"stdin": subprocess.DEVNULL}
            done = subprocess.run(
                argv, cwd=self.project, env=self.env | (env or {}), capture_output=True, **options
            )
            assert done.returncode == 0, (argv, done.stderr)
            return done.stdout

        return action

    def bare(self, text):
        project = str(self.project)
        mounts = ("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp")
        return self.process(BWRAP, "--unshare-all", *mounts, "--bind", project, project, "bash", "-c", text)

    def command(self, text, *flags):
        return self.process(BIN / "deedbox", "run", *flags, "-c", text)

    def sdk(self, text, session="warm", undoable=False, **options):
        """An action that runs the text through the SDK. It must succeed, and be denied nothing."""

        def action():
            result = self.client.run(text, session=session, **{"cwd": self.project} | options)
            notices = [line for line in result.notices if not (undoable and "deedbox undo --run" in line)]
            assert (result.status, notices) == (0, []), (result.stderr, notices)
            return result.stdout

        return action


def rule_file(permissions):
    return json.dumps({"permissions": permissions})


@contextmanager
def scratch_bench():
    with tempfile.TemporaryDirectory(prefix="deedbox-bench.", dir="/var/tmp") as root:
        bench = Bench(Path(root))
        try:
            with patch.dict(os.environ, bench.env, clear=True), Client() as bench.client:
                yield bench
        finally:
            bench.close()


def in_turns(actions, rounds, warm_up=3, pause=0.03, before=None):
    """Each action's median seconds. They take turns, so that the machine's moods reach all alike.

    The pause keeps what one does afterwards from slowing the next. `before` runs ahead of it, untimed.
    """
    times = {name: [] for name in actions}
    for _ in range(warm_up + rounds):
        for name, action in actions.items():
            if before:
                before()
            time.sleep(pause)
            began = time.perf_counter()
            action()
            times[name].append(time.perf_counter() - began)
    return {name: statistics.median(each[warm_up:]) for name, each in times.items()}


def row(name, figure, detail="", target="", met=True):
    verdict = f"target {target}: {'met' if met else 'MISSED'}" if target else ""
    return f"{name:<48}{figure:>10}  {detail:<26}{verdict}".rstrip()


def ratio(name, seconds, base, target=None):
    detail = f"{seconds * 1000:.1f} / {base * 1000:.1f} ms"
    times = seconds / base
    return row(name, f"{times:.2f}x", detail, f"{target}x" if target else "", not target or times <= target)
