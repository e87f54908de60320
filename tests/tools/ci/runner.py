"""Plays GitHub's runner: its folders, its variables, and what it does before and after a step."""

import json
import re
import shlex
import shutil
import sys
import uuid
from dataclasses import dataclass

import jsonschema

from box import TOOLS
from deedboxd.tools.ci.github import manifests
from deedboxd.tools.ci.job_variables import parse_variables
from tools.ci.act import copy_action

SHELL = "deedbox ci {flags} -- bash -eo pipefail {{0}}"
OUTSIDE = "bash -eo pipefail {0}"
FILES = (
    "GITHUB_ENV",
    "GITHUB_PATH",
    "GITHUB_OUTPUT",
    "GITHUB_STATE",
    "GITHUB_STEP_SUMMARY",
    "GITHUB_ARTIFACTS",
)


@dataclass
class Step:
    status: int
    stdout: str
    stderr: str
    outputs: dict
    summary: str
    artifacts: str
    state: dict

    @property
    def clean(self):
        assert self.status == 0 and "deedbox:" not in self.stderr, self.stderr
        assert "passed, with no findings" in self.summary and "Note:" not in self.summary, self.summary
        return self.stdout


class Runner:
    def __init__(self, box):
        self.box, self.folder = box, box.home / "actions-runner"
        self.temp = self.folder / "_work/_temp"
        self.actions = self.folder / "_work/_actions"
        self.own_action = self.actions / "owner/deedbox/v1"
        copy_action(self.own_action)
        self.states = {}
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
        program, *words = shlex.split(shell.format(flags=flags) if shell == SHELL else shell)
        path = self.box.write(self.temp / f"{uuid.uuid4()}{'.sh' * (program == 'bash')}", script)
        found = shutil.which(program, path=(self.env | (env or {}))["PATH"])
        return self._start([found, *(word.replace("{0}", str(path)) for word in words)], env, cwd)

    def run(self, script, **options):
        """A plain `run:` step, which is outside the sandbox unless Deedbox's action came before it."""
        return self.step(script, shell=OUTSIDE, **options)

    def outside(self, script, **options):
        return self.run(script, **options)

    def action(self, folder, stage, env=None):
        """One stage of a JavaScript action."""
        state = self.states.setdefault(folder, {})
        own = {f"STATE_{name}": value for name, value in state.items()} | {
            "GITHUB_ACTION": folder.parent.name
        }
        step = self._start(
            [shutil.which("node"), folder / manifests.runs_of(str(folder))[stage]], own | (env or {})
        )
        state |= step.state
        return step

    def deedbox(self, stage="main", env=None, **inputs):
        declared = manifests.parse((self.own_action / "action.yml").read_text())["inputs"]
        values = {name: each["default"] for name, each in declared.items()}
        values |= {"token": "", "sudo": "false", "python": sys.executable}
        values |= {name.replace("_", "-"): value for name, value in inputs.items()}
        given = {f"INPUT_{name.upper()}": value for name, value in values.items()}
        return self.action(self.own_action, stage, given | (env or {}))

    def _start(self, argv, env, cwd=None):
        name, commands = uuid.uuid4(), self.temp / "_runner_file_commands"
        files = {key: self.box.write(commands / f"{key}_{name}", "") for key in FILES}
        files["GITHUB_ARTIFACTS_LIST"] = self.box.write(
            commands / f"list_{name}", '{"version":1,"subjects":[]}'
        )
        env = self.env | {key: str(file) for key, file in files.items()} | (env or {})
        done = self.box.call(argv, env=env, cwd=cwd, timeout=280)
        texts = {key: file.read_text() for key, file in files.items()}
        self.env |= {
            key: value for key, value in parse_variables(texts["GITHUB_ENV"]) if key != "NODE_OPTIONS"
        }
        folders = texts["GITHUB_PATH"].split()
        if env.get("ACTIONS_ALLOW_UNSECURE_COMMANDS", "").lower() == "true":
            self.env |= dict(re.findall(r"(?m)^::set-env name=(\w+)::(.*)", done.stdout + done.stderr))
            folders += re.findall(r"(?m)^::add-path::(.*)", done.stdout + done.stderr)
        self.env["PATH"] = ":".join([*reversed(folders), self.env["PATH"]])
        outputs, state = (dict(parse_variables(texts[key])) for key in ("GITHUB_OUTPUT", "GITHUB_STATE"))
        reports = (texts["GITHUB_STEP_SUMMARY"], texts["GITHUB_ARTIFACTS"])
        return Step(done.returncode, done.stdout, done.stderr, outputs, *reports, state)


def read_sarif(path):
    """The results of a SARIF file, which must be valid."""
    [schema] = (TOOLS / "ci/sarif").glob("lib/schemas/sarif-2.1.0*.json")
    document = json.loads(path.read_text())
    jsonschema.validate(document, json.loads(schema.read_text()), format_checker=jsonschema.FormatChecker())
    return document["runs"][0]["results"]
