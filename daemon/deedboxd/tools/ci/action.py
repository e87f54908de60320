"""The last part of the GitHub Action: settles the base commit, and writes the job's shell.

It runs as a program, outside the sandbox, before any step has.
"""

import base64
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from deedbox.api.text import printable
from deedboxd.config.layers import built_in_names
from deedboxd.errors import Refusal
from deedboxd.tools.ci.base import ANY_OWNER, read_event
from deedboxd.tools.ci.results import reasons_to_fail
from deedboxd.tools.ci.runners import Base, base_of
from deedboxd.tools.ci.summary import command_data

_HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
# With -I, a job's PYTHONPATH cannot make the client import what a step wrote.
_DEEDBOX = (sys.executable, "-I", "-m", "deedbox")
_SCRIPT_ALONE = 'case "$#:$1" in 1:/*) set -- -- bash --noprofile --norc -eo pipefail "$1" ;; esac\n'


def set_up(folder: Path, env: Mapping[str, str]) -> None:
    reports = {"sarif": folder / "deedbox.sarif", "junit": folder / "deedbox.xml"}
    options = {**_options(env), "base": _base_commit(env), **reports}
    flags = [f"--{name}={value}" for name, value in options.items() if value]
    _write_program(folder / "bin/deedbox", "", _DEEDBOX)
    _write_program(folder / "bin/deedbox-shell", _SCRIPT_ALONE, (*_DEEDBOX, "ci", *flags))
    with open(env["GITHUB_PATH"], "a") as file:
        print(folder / "bin", file=file)
    with open(env["GITHUB_OUTPUT"], "a") as file:
        file.writelines(f"{name}={path}\n" for name, path in reports.items())


def _options(env: Mapping[str, str]) -> dict[str, str]:
    mode, profile, fail_on = (env[f"INPUT_{name}"].strip() for name in ("MODE", "PROFILE", "FAIL_ON"))
    if mode not in ("", "enforce", "audit"):
        raise Refusal(f"the input mode is enforce or audit, not {mode!r}")
    reasons_to_fail(words := fail_on.replace(",", " ").split(), mode)
    if profile and profile not in built_in_names() and not profile.startswith("~/"):
        profile = os.path.join(env["GITHUB_WORKSPACE"], profile)
    return {"mode": mode, "profile": profile, "fail-on": ",".join(words)}


def _write_program(path: Path, first: str, argv: Sequence[str]) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(f'#!/bin/sh\n{first}exec {shlex.join(argv)} "$@"\n')
    path.chmod(0o755)


def _base_commit(env: Mapping[str, str]) -> str:
    """Fetches the commit if need be. The remote names a branch's tip, since an earlier job can move a ref."""
    given = env["INPUT_BASE"].strip()
    if not os.path.lexists(env["GITHUB_WORKSPACE"] + "/.git"):
        if given:
            raise Refusal("the input base needs a checkout in the workspace. Put actions/checkout first")
        return ""
    chosen = Base(commit=given) if _HASH.fullmatch(given) else Base(given)
    if not (base := chosen if given else base_of(env, read_event(env))):
        return ""
    commit = base.commit or _tip(env, base.branch)
    if not _git(
        env, "rev-parse", "--verify", "--quiet", "--end-of-options", commit + "^{commit}", check=False
    ):
        # A depth would cut the history of a full clone.
        depth = ["--depth=1"] if _git(env, "rev-parse", "--is-shallow-repository") == "true" else []
        _git(env, "fetch", "--quiet", "--no-tags", "--no-recurse-submodules", *depth, "--", "origin", commit)
    if not base.commit:
        _git(env, "update-ref", f"refs/remotes/origin/{base.branch}", commit)
    return commit


def _tip(env: Mapping[str, str], branch: str) -> str:
    for line in _git(env, "ls-remote", "origin", ref := "refs/heads/" + branch).split("\n"):
        commit, _, name = line.partition("\t")
        if name == ref:
            return commit
    raise Refusal(f"the profile comes from the branch {branch!r}, which origin lacks")


def _git(env: Mapping[str, str], *args: str, check: bool = True) -> str:
    own = {**env, "GIT_TERMINAL_PROMPT": "0"}
    settings: list[str] = []
    if (token := env["INPUT_TOKEN"].strip()) and (server := env.get("GITHUB_SERVER_URL")):
        login = base64.b64encode(f"x-access-token:{token}".encode()).decode()
        own["DEEDBOX_HEADER"] = "Authorization: Basic " + login
        # The empty value drops the checkout's own header, which would otherwise be sent too.
        key = f"http.{server}/.extraheader"
        settings = ["-c", key + "=", f"--config-env={key}=DEEDBOX_HEADER"]
    argv = ["git", "-C", env["GITHUB_WORKSPACE"], *ANY_OWNER, *settings, *args]
    done = subprocess.run(argv, env=own, capture_output=True, errors="replace")
    if check and done.returncode:
        raise Refusal(f"cannot get the base commit: git {args[0]}: {' '.join(done.stderr.split())}")
    return done.stdout.strip()


if __name__ == "__main__":
    try:
        set_up(Path(sys.argv[1]), os.environ)
    except (Refusal, OSError) as error:
        print("::error title=Deedbox::" + command_data(printable(str(error))))
        sys.exit(1)
