"""Lists the steps of a job that Deedbox cannot bring into the sandbox.

Such a step never comes to Deedbox, so it is found by reading the workflow and the actions' manifests.
What cannot be read is listed too. A step's `if:` is not evaluated, so a listed step may have been skipped.
"""

import glob
import os
import re
from collections.abc import Iterator, Mapping

from deedboxd.host import disk
from deedboxd.policy.text_patterns import fits
from deedboxd.tools.ci.github import manifests
from deedboxd.tools.ci.github.job_file import JobFile
from deedboxd.tools.ci.github.manifests import Document, mapping
from deedboxd.tools.ci.known_actions import CHECKOUT

# The runner allows no deeper nesting of composite actions.
_MAX_DEPTH = 10
# These load code into the shim or the stub, or pass a step off as another.
_LOADS_CODE = re.compile(r"ld_\w+|gconv_path|openssl_\w+|github_action\w*|actions_\w+_url|_\w+|.*\$\{\{.*")
_NEEDS_PRIVILEGE = re.compile(r"(?m)(?:^|[;&|(])\s*(sudo|docker|podman)\s")


class Coverage:
    def __init__(self, job: JobFile, env: Mapping[str, str]) -> None:
        self._job, self._workspace = job, job.env["GITHUB_WORKSPACE"]
        self._definitions = list(_definitions(self._workspace, env))

    @property
    def is_known(self) -> bool:
        return bool(self._definitions)

    def uncovered(self, at_end: bool) -> Iterator[str]:
        """Until the job's end, an action that the runner has not fetched yet is passed over."""
        if at_end and not self.is_known:
            yield "the job's workflow is not in the workspace, so steps that went round Deedbox are unknown"
        for shell, steps in self._definitions:
            own = next((i for i, step in enumerate(steps) if self._leads_to_deedbox(step, 0)), -1)
            for step in steps[: max(own, 0)]:
                if _action_of(step) != CHECKOUT:
                    yield f"{_label(step)} comes before Deedbox's step"
            for step in steps[own + 1 :]:
                yield from self._gaps({"shell": shell} | step, "", 0, at_end)

    def privileged(self) -> Iterator[str]:
        """A line for each of the workflow's own steps that seems to need what no sandboxed step has."""
        for _, steps in self._definitions:
            own = next((i for i, step in enumerate(steps) if self._leads_to_deedbox(step, 0)), -1)
            for step in steps[own + 1 :]:
                found = _NEEDS_PRIVILEGE.search(str(step.get("run", "")))
                if found and not any(fits(name, str(step.get("id"))) for name in self._job.exempt):
                    yield f"{_label(step)} uses {found[1]}, which does not work in the sandbox"

    def _gaps(self, step: Document, inside: str, depth: int, at_end: bool) -> Iterator[str]:
        """`inside` names the composite action that the step is part of."""
        label = f"{_label(step)} in {inside}" if inside else _label(step)
        variables = mapping(step.get("env"))
        if inside and (isinstance(step.get("env"), str) or any(map(_LOADS_CODE.fullmatch, variables))):
            yield f"{label} sets variables that act before Deedbox does"
        if "uses" not in step:
            program = (str(step.get("shell", "")).split() or [""])[0]
            if "/" in program and not _reads_bash_env(str(step["shell"]), variables):
                yield f"{label} names its shell by a path, {program}"
            return
        uses = str(step["uses"])
        folder = self._folder_of(uses)
        runs = manifests.runs_of(folder)
        using = str(runs.get("using", "")).lower()
        if folder == self._job.own_action:
            return
        if uses.startswith("docker://") or using == "docker":
            yield f"{label} is a container action"
        elif using == "composite" and depth < _MAX_DEPTH:
            for inner in _steps(runs):
                # A composite action's steps inherit the variables of the step that uses it.
                if "node_options" in variables and "uses" in inner and self._job.under_act:
                    yield f"{label} sets NODE_OPTIONS"
                yield from self._gaps(inner, uses, depth + 1, at_end)
        elif using.startswith("node"):
            yield from (f"{label} {why}" for why in self._javascript_gaps(runs, variables, bool(inside)))
        elif manifests.manifest_path(folder):
            yield f"{label} has a manifest that Deedbox cannot follow"
        elif at_end and not (self._job.under_act and _action_of(step) == CHECKOUT):  # act only copies files
            yield f"{label} has no manifest to read, so it is a container action or never ran"

    def _javascript_gaps(self, runs: Document, variables: Document, nested: bool) -> Iterator[str]:
        if "node_options" in variables and (nested or self._job.under_act):
            yield "sets NODE_OPTIONS"
        if not self._job.under_act and not manifests.is_wrapped(runs):
            yield "is a local JavaScript action, or one that only a local action uses"
        if "pre" in runs and not self._job.saw_pre:
            yield "has a pre stage, which came before Deedbox could start"

    def _leads_to_deedbox(self, step: Document, depth: int) -> bool:
        if "uses" not in step or depth > _MAX_DEPTH:
            return False
        folder = self._folder_of(str(step["uses"]))
        inner = _steps(manifests.runs_of(folder))
        return folder == self._job.own_action or any(self._leads_to_deedbox(s, depth + 1) for s in inner)

    def _folder_of(self, uses: str) -> str:
        name, _, ref = uses.partition("@")
        if uses.startswith("."):
            folder = f"{self._workspace}/{uses}"
        elif self._job.under_act:
            flat = re.sub(r'[<>:"/\\|?*]', "-", uses)
            folder = "/".join([self._job.actions_folder, flat, *name.split("/")[2:]])
        else:
            parts = name.split("/")
            folder = "/".join([self._job.actions_folder, *parts[:2], ref, *parts[2:]])
        return os.path.realpath(folder.replace("\0", ""))


def _definitions(workspace: str, env: Mapping[str, str]) -> Iterator[tuple[str, list[Document]]]:
    """The default shell and the steps of this job. If several jobs could be it, of each."""
    paths = sorted(glob.glob(glob.escape(workspace) + "/.github/workflows/*.y*ml"))
    workflows = {os.path.basename(path): manifests.parse(disk.peek(path)) for path in paths}
    started = os.path.basename(env.get("GITHUB_WORKFLOW_REF", "").partition("@")[0])
    waiting = [started] if started else []
    if not started:  # act gives the workflow's name, or that of its file
        waiting = [n for n, each in workflows.items() if env.get("GITHUB_WORKFLOW") in (n, each.get("name"))]
    for name in waiting:  # which grows by the workflows that these call
        workflow = workflows.get(name, {})
        for key, value in mapping(workflow.get("jobs")).items():
            job = mapping(value)
            called = str(job.get("uses", ""))
            if called.startswith("./") and os.path.basename(called) not in waiting:
                waiting.append(os.path.basename(called))
            if key == env.get("GITHUB_JOB", "").lower() and "steps" in job:
                yield _default_shell(job) or _default_shell(workflow), _steps(job)


def _default_shell(table: Document) -> str:
    return str(mapping(mapping(table.get("defaults")).get("run")).get("shell", ""))


def _steps(table: Document) -> list[Document]:
    steps = table.get("steps")
    return [mapping(step) for step in steps] if isinstance(steps, list) else []


def _reads_bash_env(shell: str, variables: Document) -> bool:
    """Bash passes over BASH_ENV with -p, -i, --posix and the like. A login shell runs other files first."""
    plain = r"/(usr/)?bin/(env )?bash( --noprofile| --norc| -[euvxo]+| pipefail)* \{0\}"
    skips = not variables.keys().isdisjoint(("bash_env", "posixly_correct", "posix_pedantic", "shellopts"))
    return re.fullmatch(plain, " ".join(shell.split())) is not None and not skips


def _action_of(step: Document) -> str:
    return str(step.get("uses", "")).partition("@")[0].lower()


def _label(step: Document) -> str:
    script = str(step.get("run", "")).strip().partition("\n")[0]
    return f"`{str(step.get('uses') or step.get('id') or step.get('name') or script)[:80]}`"
