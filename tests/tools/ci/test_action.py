"""The GitHub Action: its metadata, the recipes in the docs, and its own step, run as a runner would."""

import base64
import re
import shutil
import sys

import pytest

from box import REPOSITORY, TOOLS
from tools.ci.act import copy_action
from tools.ci.runner import read_sarif

ACTION = (REPOSITORY / "action.yml").read_text()
SHELL = "deedbox-shell {0}"
TOKEN = "token-for-tests"


def use_action(runner, env=None, **inputs):
    runner.env["PATH"] = "/usr/local/bin:/usr/bin:/bin"
    return runner.deedbox("main", env, **{"token": TOKEN} | inputs)


def check_out(box, runner, web, depth="--depth=1"):
    """A branch that widens main's profile, cloned from a server that wants a token."""
    base = runner.commit({".deedbox.toml": web.profile, "sub/file": ""})
    box.host("git switch -qc feature")
    runner.commit({".deedbox.toml": web.hosts + f'allow = ["*.test:{web.port}"]\n'})
    origin = web.root / "app.git"
    box.host(f"git clone -q --bare . {origin}; find . -mindepth 1 -delete")
    server = runner.env["GITHUB_SERVER_URL"] = f"http://127.0.0.1:{web.port}"
    box.host(f"git clone -q {depth} -b feature file://{origin} .; git remote set-url origin {server}/app.git")
    web.token = TOKEN
    return base


def fetches(runner, web, name, **options):
    return runner.step(f"curl -fsS http://{name}.test:{web.port}/hello", shell=SHELL, **options)


def test_actionlint_accepts_the_action_and_the_workflows_in_the_docs(box):
    box.host("git init -q")
    copy_action(box.project)
    blocks = re.findall(r"(?s)```yaml\n(.*?)```", (REPOSITORY / "docs/ci.md").read_text())
    workflows = [block.replace("OWNER/deedbox@COMMIT", "./") for block in blocks if "runs-on:" in block]
    assert len(workflows) >= 2 and all("uses: ./" in text for text in workflows)
    for number, text in enumerate(workflows):
        box.write(f".github/workflows/{number}.yml", text)
    lint = [TOOLS / "bin/actionlint", "-no-color"]
    assert (box.call(lint).returncode, box.call(lint).stdout) == (0, "")

    box.write("action.yml", ACTION.replace("using: node24", "using: other"))
    assert "other" in box.call(lint).stdout


def test_the_action_installs_itself_and_is_the_jobs_shell(box, runner, web):
    copy = runner.own_action
    for name in ("client", "daemon", "profiles", "systemd"):
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(REPOSITORY / name, copy / name, symlinks=True, ignore=ignore)
    for name in ("pyproject.toml", "README.md", "constraints.txt"):
        shutil.copy(REPOSITORY / name, copy)
    runner.event({"pull_request": {"base": {"ref": "main", "sha": check_out(box, runner, web)}}})
    for name in ("venv.py", "pip.py", "deedbox.py", "deedboxd.py"):
        box.write(name, f"open('{box.root}/ran-outside', 'w')")
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(TOOLS / "wheels"), "PIP_COMPILE": "0"}
    setup = use_action(runner, offline, python=sys._base_executable)
    assert setup.status == 0, setup.stdout + setup.stderr
    assert not (box.root / "ran-outside").exists()

    assert fetches(runner, web, "listed").stdout == "hello\n"
    assert fetches(runner, web, "unlisted").status != 0
    step = runner.step('echo "answer=42" >> "$GITHUB_OUTPUT"; false | true; echo went on', shell=SHELL)
    assert (step.status, step.stdout, step.outputs) == (1, "", {"answer": "42"})
    assert runner.step("print(6 * 7)", shell="deedbox-shell -- python3 {0}").stdout == "42\n"
    assert runner.run("deedbox-shell --end").status == 0
    [result] = read_sarif(box.root / setup.outputs["sarif"])
    assert "unlisted.test" in result["message"]["text"]
    assert 'failures="3"' in (box.root / setup.outputs["junit"]).read_text()


@pytest.mark.parametrize("depth", ["--depth=1", "--single-branch"])
def test_a_pushed_branch_gets_the_default_branchs_profile_whatever_its_refs_say(box, runner, web, depth):
    check_out(box, runner, web, depth)
    runner.event({"repository": {"default_branch": "main"}})
    login = base64.b64encode(b"x-access-token:stale").decode()
    box.host(f"git config http.{runner.env['GITHUB_SERVER_URL']}/.extraheader 'AUTHORIZATION: basic {login}'")
    box.host("git update-ref refs/remotes/origin/main HEAD")
    refused = use_action(runner, token="wrong")
    assert refused.status == 1 and "::error title=Deedbox::cannot get the base commit" in refused.stdout

    assert use_action(runner, fail_on="denial, change").status == 0
    assert (box.project / ".git/shallow").exists() == (depth == "--depth=1")
    assert fetches(runner, web, "listed", cwd=box.project / "sub").status == 0
    assert runner.step("git update-ref refs/remotes/origin/main HEAD", shell=SHELL).status == 0
    box.cli("daemon", "stop")
    assert fetches(runner, web, "unlisted").status != 0
    assert runner.step("echo x > sub/file", shell=SHELL).status == 1


def test_the_shell_imports_nothing_that_a_step_wrote(box, runner):
    runner.commit({})
    assert use_action(runner).status == 0
    runner.env["PYTHONPATH"] = "."
    mark = box.root / "ran-outside"
    first = runner.step(f'echo \'open("{mark}", "w")\' > sitecustomize.py', shell=SHELL)
    assert "the job's PYTHONPATH holds ." in first.summary
    assert runner.step("true", shell=SHELL).status == 0 and not mark.exists()

    box.host("python3 -c pass", env={"PYTHONPATH": "."})
    assert mark.exists()


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"mode": "$(touch x)\n::add-path::y"}, "mode is enforce or audit"),
        ({"fail_on": "denials"}, "not 'denials'"),
        ({"base": "main"}, "cannot get the base commit"),
        ({"python": "python1"}, "Python 3.11 or later"),
        ({"sudo": "yes"}, "true or false"),
    ],
)
def test_a_bad_input_is_named_and_leaves_no_shell(runner, inputs, cause):
    step = use_action(runner, **inputs)
    [error] = re.findall(r"(?m)^::.*", step.stdout)
    assert step.status == 1 and cause in error
    assert not shutil.which("deedbox-shell", path=runner.env["PATH"])
