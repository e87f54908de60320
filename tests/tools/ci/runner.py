"""Plays GitHub's runner: its folders, its variables, and what it does before and after a `run:` step."""

import json
import re
import shlex
import shutil
import uuid
from dataclasses import dataclass

import jsonschema

from box import TOOLS

SHELL = "deedbox ci {flags} -- bash -eo pipefail {{0}}"
OUTSIDE = "bash -eo pipefail {0}"
FILES = ("GITHUB_ENV", "GITHUB_PATH", "GITHUB_OUTPUT", "GITHUB_STATE", "GITHUB_STEP_SUMMARY")


@dataclass
class Step:
    status: int
    stdout: str
    stderr: str
    outputs: dict
    summary: str

    @property
    def clean(self):
        assert self.status == 0 and "deedbox:" not in self.stderr, self.stderr
        assert "passed, with no findings" in self.summary and "Note:" not in self.summary, self.summary
        return self.stdout


class Runner:
    def __init__(self, box):
        self.box, self.folder = box, box.home / "actions-runner"
        self.temp = self.folder / "_work/_temp"
        box.project = self.folder / "_work/app/app"
        box.project.mkdir(parents=True)
        box.write(self.folder / ".runner", "{}")
        box.write(self.folder / ".credentials_rsaparams", "runner-key\n")
        self.env = {
            "CI": "true",
            "GITHUB_ACTIONS": "true",
            "GITHUB_RUN_ID": "41",
            "GITHUB_JOB": "build",
            "GITHUB_WORKSPACE": str(box.project),
            "GITHUB_EVENT_PATH": str(self.temp / "_github_workflow/event.json"),
            "RUNNER_NAME": "one",
            "RUNNER_TRACKING_ID": "github_1",
            "RUNNER_TEMP": str(self.temp),
            "PATH": box.env["PATH"],
        }
        self.event({})

    def event(self, payload):
        self.box.write(self.env["GITHUB_EVENT_PATH"], json.dumps(payload))

    def commit(self, files):
        """Commits files in the workspace, and returns the commit."""
        for name, content in files.items():
            self.box.write(name, content)
        return self.box.host(
            "git init -q; git add -A; git commit -qm Next --allow-empty; git rev-parse @"
        ).strip()

    def pull_request(self, base, change=None):
        """Checks out a pull request's change on top of the base's files."""
        commit = self.commit(base)
        self.commit(change or {})
        self.event({"pull_request": {"base": {"ref": "main", "sha": commit}}})
        return commit

    def step(self, script, flags="", *, shell=SHELL, env=None, cwd=None):
        name = uuid.uuid4()
        files = {key: self.box.write(self.temp / f"_runner_file_commands/{key}_{name}", "") for key in FILES}
        program, *words = shlex.split(shell.format(flags=flags) if shell == SHELL else shell)
        path = self.box.write(self.temp / f"{name}{'.sh' * (program == 'bash')}", script)
        env = self.env | {key: str(file) for key, file in files.items()} | (env or {})
        argv = [shutil.which(program, path=env["PATH"]), *(word.replace("{0}", str(path)) for word in words)]
        done = self.box.call(argv, env=env, cwd=cwd, timeout=280)
        self.env |= assignments(files["GITHUB_ENV"].read_text())
        folders = files["GITHUB_PATH"].read_text().splitlines()
        if env.get("ACTIONS_ALLOW_UNSECURE_COMMANDS", "").lower() == "true":
            self.env |= dict(re.findall(r"(?m)^::set-env name=(\w+)::(.*)", done.stdout + done.stderr))
            folders += re.findall(r"(?m)^::add-path::(.*)", done.stdout + done.stderr)
        self.env["PATH"] = ":".join([*reversed(folders), self.env["PATH"]])
        outputs = assignments(files["GITHUB_OUTPUT"].read_text())
        return Step(
            done.returncode, done.stdout, done.stderr, outputs, files["GITHUB_STEP_SUMMARY"].read_text()
        )

    def outside(self, script, **options):
        return self.step(script, shell=OUTSIDE, **options)


def assignments(text):
    return dict(line.split("=", 1) for line in text.splitlines())


def read_sarif(path):
    """The results of a SARIF file, which must be valid."""
    [schema] = (TOOLS / "ci/sarif").glob("lib/schemas/sarif-2.1.0*.json")
    document = json.loads(path.read_text())
    jsonschema.validate(document, json.loads(schema.read_text()), format_checker=jsonschema.FormatChecker())
    return document["runs"][0]["results"]
