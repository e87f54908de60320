"""A scratch user: a home, a project and a daemon of its own, driven through the real command line."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

REPOSITORY = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
TOOLS = REPOSITORY / ".tools"


def wait_for(condition, seconds=30):
    """Polls until the condition gives something true, and returns that."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def paths_under(folder):
    """Unlike rglob, it passes over a folder that the daemon removes meanwhile."""
    return [Path(top, name) for top, folders, files in os.walk(folder) for name in (*folders, *files)]


class Box:
    def __init__(self, root):
        self.root = root
        self.home = root / "home"
        self.project = root / "project"
        self.project.mkdir(parents=True)
        self.write(
            self.home / ".gitconfig",
            "[user]\nname = Test\nemail = test@example.org\n[init]\ndefaultBranch = main\n",
        )
        self.env = {
            "HOME": str(self.home),
            "DEEDBOX_HOME": str(root / "deedbox"),
            "PATH": f"{BIN}:{TOOLS}/bin:/usr/local/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
        }

    def write(self, path, content, mode=None):
        """Writes text or bytes to a path that is absolute, or relative to the project."""
        path = self.project / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else os.fsencode(content))
        if mode:
            path.chmod(mode)
        return path

    def spawn(self, argv, *, cwd=None, env=None, **options):
        return subprocess.Popen(argv, cwd=cwd or self.project, env=self.env | (env or {}), **options)

    def call(self, argv, *, cwd=None, env=None, input=None, text=True, timeout=120):
        return subprocess.run(
            argv,
            cwd=cwd or self.project,
            env=self.env | (env or {}),
            input=input or ("" if text else b""),
            capture_output=True,
            errors="surrogateescape" if text else None,
            timeout=timeout,
        )

    def host(self, text, *, env=None, **options):
        """Runs bash outside the sandbox, as set-up or as a control. It must succeed."""
        # Newer gits leave their maintenance running after each commit, and it would race with the test.
        env = {"GIT_TEST_MAINT_AUTO_DETACH": "false"} | (env or {})
        result = self.call(["bash", "-ec", text], env=env, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def cli(self, *args, **options):
        return self.call([BIN / "deedbox", *args], **options)

    def run(self, text, *flags, **options):
        return self.cli("run", *flags, "-c", text, **options)

    def log(self, *flags):
        result = self.cli("log", "--json", *flags)
        assert result.returncode == 0, result.stderr
        return [json.loads(line) for line in result.stdout.splitlines()]

    def profile(self, text):
        """Gives the project a trusted profile."""
        self.write(".deedbox.toml", text)
        result = self.cli("trust")
        assert result.returncode == 0, result.stderr

    def claude_rules(self, **permissions):
        self.write(".claude/settings.json", json.dumps({"permissions": permissions}))

    def close(self):
        if (self.root / "deedbox/daemon.sock").exists():
            self.cli("daemon", "stop", cwd="/")
