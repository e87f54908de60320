"""Runs whole workflows under act, with no containers, against a forge and a registry on loopback."""

import json
import re
import shutil
import sys
from dataclasses import dataclass

from box import REPOSITORY, TOOLS

FORGE_TOKEN = "made-up-forge-token"
CHECKOUT = {"uses": "actions/checkout@v1"}
LIBRARIES = TOOLS / "ci/toolkit/node_modules/@actions"
_IMPORTS = "".join(
    f'const {name} = () => import("{LIBRARIES}/{path}");\n'
    for name, path in {
        "core": "core/lib/core.js",
        "exec": "exec/lib/exec.js",
        "toolCache": "tool-cache/lib/tool-cache.js",
        "cache": "cache/lib/cache.js",
        "artifact": "artifact/lib/artifact.js",
    }.items()
)


def deedbox(**inputs):
    """The one line, with inputs that keep it from installing anything."""
    given = {name.replace("_", "-"): value for name, value in inputs.items()}
    given = {"python": sys.executable, "sudo": "false", **given}
    return {"id": "deedbox", "uses": "owner/deedbox@v1", "with": given}


def copy_action(folder):
    shutil.copytree(REPOSITORY / "action", folder / "action")
    shutil.copy(REPOSITORY / "action.yml", folder)


@dataclass
class Outcome:
    passed: bool
    log: str

    @property
    def summary(self):
        """The job's own, which is the last."""
        assert "Post owner/deedbox" in self.log, self.log
        return self.log.rpartition("Summary - ")[2]

    @property
    def profile(self):
        return re.search(r"(?s)```toml\n(.*?)```", self.summary)[1]

    @property
    def printed(self):
        """The lines that the steps printed."""
        return re.findall(r"(?m)^\[.*?\] +\| (.*?)\r?$", self.log)


class Act:
    def __init__(self, box, web):
        self.box, self.web = box, web
        self.actions = {"owner/deedbox": box.root / "actions/deedbox"}
        copy_action(self.actions["owner/deedbox"])
        self.forge = f"http://forge.localhost:{web.port}"
        self.flags = []
        web.token = FORGE_TOKEN
        box.host(f"git init -q --bare {web.root}/o/app.git")
        box.host(f"git init -q; git remote add origin {self.forge}/o/app.git")

    def action(self, name, **stages):
        """Adds a JavaScript action, which can use the libraries of GitHub's own. Returns its step."""
        folder = self.actions[name] = self.box.root / "actions" / name
        runs = {"using": "node20"} | {stage: f"{stage}.mjs" for stage in stages}
        self.box.write(folder / "action.yml", json.dumps({"name": name, "description": name, "runs": runs}))
        for stage, code in stages.items():
            header = 'import fs from "node:fs";\nconst env = process.env;\n' + _IMPORTS
            self.box.write(folder / f"{stage}.mjs", header + code)
        return {"uses": name + "@v1"}

    def composite(self, name, *steps):
        folder = self.actions[name] = self.box.root / "actions" / name
        manifest = {"name": name, "description": name, "runs": {"using": "composite", "steps": steps}}
        self.box.write(folder / "action.yml", json.dumps(manifest))
        return {"uses": name + "@v1"}

    def run(self, *steps, files=None, **job):
        """Pushes the files and a workflow of these steps to main, and runs it. Text is a `run:` step."""
        box = self.box
        steps = [{"run": step} if isinstance(step, str) else step for step in steps]
        workflow = {"on": "push", "jobs": {"build": {"runs-on": "here", **job, "steps": steps}}}
        for name, content in {".github/workflows/w.yml": json.dumps(workflow), **(files or {})}.items():
            box.write(name, content)
        box.host(f"git add -A; git commit -qm Next --allow-empty; git push -q {self.web.root}/o/app.git main")
        event = {"ref": "refs/heads/main", "repository": {"default_branch": "main"}}
        argv = [
            *(TOOLS / "bin/act", "push", "-e", box.write(box.root / "event.json", json.dumps(event))),
            *("-P", "here=-self-hosted", "--action-offline-mode", "--container-daemon-socket", "-"),
            *(
                "--github-instance",
                f"forge.localhost:{self.web.port}",
                "--env",
                f"GITHUB_SERVER_URL={self.forge}",
            ),
            *("--env", "GITHUB_REPOSITORY=o/app.git", "--cache-server-addr", "127.0.0.1"),
            *("--artifact-server-addr", "127.0.0.1", "-s", f"GITHUB_TOKEN={FORGE_TOKEN}", *self.flags),
            *(f"--local-repository={name}@v1={folder}" for name, folder in self.actions.items()),
        ]
        env = {"ACT_DISABLE_VERSION_CHECK": "1", "DOCKER_HOST": f"unix://{box.root}/none", "NO_COLOR": "1"}
        done = box.call(argv, env=env | {"PATH": "/usr/local/bin:/usr/bin:/bin"}, timeout=280)
        return Outcome(done.returncode == 0, done.stdout + done.stderr)
