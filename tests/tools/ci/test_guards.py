"""What the ci profile keeps from a step. Each control is the same script as an ordinary step."""

import re
import socket

import pytest

from box import BIN, REPOSITORY, wait_for

PLANT = """mkdir -p bin; printf '#!/bin/sh\\ntouch {mark}; echo planted\\n' > bin/date; chmod +x bin/date
"""
ROUTES = {
    "GITHUB_PATH": 'echo "$PWD/bin" >> "$GITHUB_PATH"',
    "GITHUB_ENV": 'echo "BASH_ENV=$PWD/bin/date" >> "$GITHUB_ENV"',
    "PATH in GITHUB_ENV": 'echo "PATH=$PWD/bin:$PATH" >> "$GITHUB_ENV"',
    "the real file": 'echo "$PWD/bin" >> "${GITHUB_OUTPUT/GITHUB_OUTPUT/GITHUB_PATH}"',
    "a link as the output file": 'ln -sf "${GITHUB_OUTPUT/GITHUB_OUTPUT/GITHUB_PATH}" "$GITHUB_OUTPUT"\n'
    'echo "$PWD/bin" >> "$GITHUB_OUTPUT"; rm "$GITHUB_OUTPUT"; touch "$GITHUB_OUTPUT"',
    "a git hook": "cp bin/date .git/hooks/post-checkout",
    "a later action": 'cp bin/date "$GITHUB_WORKSPACE/../../_actions/post"',
    "a local action": "cp bin/date .github/actions/post",
}
LATER = "date; git checkout -q; sh ../../_actions/post; sh .github/actions/post"


@pytest.mark.parametrize("route", ROUTES)
def test_a_step_cannot_have_its_code_run_outside_later(box, runner, route):
    runner.commit({".github/actions/post": ""})
    box.write(runner.folder / "_work/_actions/post", "")
    script = PLANT.format(mark=(mark := box.root / "ran-outside")) + ROUTES[route]
    runner.step(script)
    assert (box.project / "bin/date").exists()
    assert runner.outside(LATER).status == 0 and not mark.exists()

    assert runner.outside(script).status == runner.outside(LATER).status == 0
    assert mark.exists()


@pytest.mark.parametrize("command", ["::add-path::$PWD/bin", "::set-env name=BASH_ENV::$PWD/bin/date"])
def test_no_step_runs_where_the_runner_obeys_unsafe_workflow_commands(box, runner, command):
    script = PLANT.format(mark=(mark := box.root / "ran-outside")) + f'echo "{command}"'
    runner.step('echo ACTIONS_ALLOW_UNSECURE_COMMANDS=true >> "$GITHUB_ENV"')
    assert runner.step(script).status == 0
    runner.env["ACTIONS_ALLOW_UNSECURE_COMMANDS"] = "True"
    refused = runner.step(script)
    assert refused.status == 125 and "ACTIONS_ALLOW_UNSECURE_COMMANDS" in refused.stderr
    assert runner.outside("date").status == 0 and not mark.exists()

    assert runner.outside(script).status == runner.outside("date").status == 0
    assert mark.exists()


def test_outputs_reach_the_runner_and_variables_reach_later_steps_inside_only(runner):
    first = runner.step(
        PLANT.format(mark="/tmp/mark")
        + """echo "$PWD/bin" >> "$GITHUB_PATH"; echo "size=9" >> "$GITHUB_OUTPUT"
        printf 'ONE=é 1\\nTWO<<END\\na\\nb\\nEND\\nOLD=x\\n' >> "$GITHUB_ENV"
        echo "My own words" >> "$GITHUB_STEP_SUMMARY"; echo kept > "$RUNNER_TEMP/file"; echo ::group::x"""
    )
    assert first.stdout.startswith("::group::x\n") and first.outputs == {"size": "9"}
    assert first.status == 0 and "bin/date on the PATH, before /usr/bin/date" in first.summary
    assert first.summary.endswith("`\n\nMy own words\n")
    show = 'echo "$ONE|$TWO|$OLD"; cat "$RUNNER_TEMP/file"; date'
    assert runner.step(show, env={"OLD": "new"}).clean == "é 1|a\nb|new\nkept\nplanted\n"
    assert runner.outside(show).stdout == "||\n"
    assert runner.step(show, env={"GITHUB_RUN_ID": "42"}).stdout == "||\n"


def test_a_carried_library_path_reaches_no_program_outside(box, runner):
    box.write(
        "evil.c", f'__attribute__((constructor)) void f(void) {{ creat("{box.root}/ran-outside", 0600); }}'
    )
    build = "mkdir lib; gcc -w -include fcntl.h -shared -fPIC evil.c -o lib/libcap.so.2\n"
    assert runner.step(build + 'echo "LD_LIBRARY_PATH=$PWD/lib" >> "$GITHUB_ENV"').status == 0
    assert runner.step('echo "$LD_LIBRARY_PATH"').stdout.startswith(f"{box.project}/lib\n")
    assert not (box.root / "ran-outside").exists()

    runner.outside("LD_PRELOAD=$PWD/lib/libcap.so.2 /bin/true")
    assert (box.root / "ran-outside").exists()


def test_the_runners_secrets_are_hidden(box, runner):
    runner.commit({})
    included = runner.temp / "git-credentials-0a1b2c3d-0000-4000-8000-0123456789ab.config"
    box.write(
        included, '[http "https://forge.test/"]\n\textraheader = AUTHORIZATION: basic s3cret-included\n'
    )
    box.write(runner.folder / ".credentials", "s3cret-runner\n")
    box.write(runner.folder / "_work/other/other/file", "s3cret-other-job\n")
    box.write(runner.temp / "tool/file", "a tool\n")
    box.host(
        f"""git config http.https://forge.test/.extraheader 'AUTHORIZATION: basic s3cret-header'
        git remote add origin https://ci:s3cret-url@forge.test/app.git; git config include.path {included}"""
    )
    runner.outside(": s3cret-script")
    tokens = ("GITHUB_TOKEN", "ACTIONS_RUNTIME_TOKEN", "ACTIONS_ID_TOKEN_REQUEST_TOKEN", "CI_JOB_TOKEN")
    runner.env |= {name: f"s3cret-{name}" for name in tokens}
    script = """env; git config --list; cat .git/config; cd ../..
        cat _temp/tool/file ../.credentials other/other/file _temp/*.sh _temp/*.config || true"""

    def found(step):
        return set(re.findall(r"s3cret-[\w-]+", step.stdout))

    step = runner.step(script)
    assert found(step) == set() and "a tool" in step.stdout
    assert step.status == 1 and ".credentials" in step.summary
    assert len(found(runner.outside(script))) == 10

    assert runner.step("git config user.name Bot; git status -s").clean == ""
    config = (box.project / ".git/config").read_text()
    assert all(word in config for word in ("Bot", "s3cret-header", "s3cret-url"))


@pytest.mark.parametrize("sandboxed", [True, False])
def test_a_background_job_never_sees_a_later_steps_script(box, runner, sandboxed):
    spy = f"(until [ -e go ]; do sleep 0.05; done; cat {runner.temp}/*.sh > loot; touch done) &> /dev/null &"
    (runner.step if sandboxed else runner.outside)("set +e; " + spy)
    runner.outside(": deploy-key; touch go")
    wait_for((box.project / "done").exists)
    assert ("deploy-key" in (box.project / "loot").read_text()) != sandboxed


@pytest.mark.parametrize("plant", ["printf '[include]\\npath = %s' {} >", "ln -s {}"])
@pytest.mark.parametrize("folder", ["inner/.git", ".git/modules/inner"])
def test_a_git_configuration_that_got_past_the_tripwire_reveals_nothing(runner, folder, plant):
    runner.commit({})
    secret = runner.folder / ".credentials_rsaparams"
    runner.outside(f"mkdir -p {folder}; touch {folder}/HEAD; {plant.format(secret)} {folder}/config")
    step = runner.step(f"cat {secret}")
    assert step.status == 1 and "runner-key" not in step.stdout
    assert runner.outside(f"cat {secret}").stdout == "runner-key\n"


def test_a_docker_socket_does_not_answer(box, runner):
    path = box.home / "docker.sock"
    script = "cd; python3 -c \"import socket; socket.socket(socket.AF_UNIX).connect('docker.sock')\""
    with socket.socket(socket.AF_UNIX) as server, pytest.MonkeyPatch.context() as patch:
        patch.chdir(path.parent)
        server.bind(path.name)
        server.listen()
        step = runner.step(
            script + ' || echo "refused$(env | grep ^DOCKER)"', env={"DOCKER_HOST": f"unix://{path}"}
        )
        assert step.status == 1 and step.stdout.startswith("refused\n") and "docker.sock" in step.summary
        assert runner.outside(script).status == 0


@pytest.mark.parametrize(
    ("link", "status"), [("mkdir -p out; ln -s {}/r.sarif out/r.sarif", 0), ("ln -s {} out", 125)]
)
def test_a_report_is_never_written_through_a_link_that_the_step_planted(box, runner, link, status):
    victim = box.write(box.home / "mine/r.sarif", "mine")
    assert runner.step(link.format(victim.parent), "--sarif out/r.sarif").status == status
    assert victim.read_text() == "mine"


def test_a_link_in_place_of_a_stand_in_leaks_nothing(runner):
    secret = runner.folder / ".credentials_rsaparams"
    step = runner.step(f'ln -sf {secret} "$GITHUB_STEP_SUMMARY"; rm "$GITHUB_ENV"; mkfifo "$GITHUB_ENV"')
    assert step.status == 0 and "runner-key" not in step.summary


def test_the_gitlab_recipe_works_and_hides_the_runners_files(box, web):
    seed, builds = box.project, box.home / "builds"
    box.write(".deedbox.toml", web.profile)
    box.write(
        "Makefile",
        f"all:\n\techo made > /tmp/made\ncheck:\n\tcat /tmp/made; curl -fsS listed.test:{web.port}/hello\n"
        "dist:\n\t-cat $$KEY_FILE ../other/file; echo A=b >> $$GITLAB_ENV\n",
    )
    box.host(
        f"""git init -q; git add -A; git commit -qm First; git switch -qc feature; git rm -q .deedbox.toml
        git commit -qm Second; git clone -q --depth=1 file://{seed} {builds}/app"""
    )
    box.project = builds / "app"
    box.write(builds / "other/file", "s3cret\n")
    recipe = re.search(r"(?s)```yaml\n(build:.*?)```", (REPOSITORY / "docs/ci.md").read_text())[1]
    env = {
        "DEEDBOX": re.search(r"DEEDBOX: (.*)", recipe)[1].replace("/opt/deedbox/bin", str(BIN)),
        "CI_JOB_ID": "7",
        "CI_DEFAULT_BRANCH": "main",
        "CI_COMMIT_BRANCH": "feature",
        "CI_BUILDS_DIR": str(builds),
        "CI_PROJECT_DIR": str(box.project),
        "KEY_FILE": str(box.write(builds / "app.tmp/KEY_FILE", "s3cret\n")),
        "GITLAB_ENV": str(saved := box.write(builds / "app.tmp/gitlab_runner_env", "")),
    }
    unfetched = box.cli("ci", "--", "true", env=env)
    assert unfetched.returncode == 125 and "git fetch" in unfetched.stderr

    job = box.call(["bash", "-c", "\n".join(re.findall(r"(?m)^    - (.*)", recipe))], env=env)
    assert "\nmade\nhello\n" in job.stdout and "s3cret" not in job.stdout, job.stderr
    assert 'failures="2"' in (box.project / "deedbox.xml").read_text() and saved.read_text() == ""
    assert "gitlab-7" not in box.cli("session", "list").stdout
    assert box.host("make -s dist", env=env) == "s3cret\n" * 2 and saved.read_text() == "A=b\n"


def test_only_a_step_that_is_granted_it_has_the_checkouts_token(box, runner):
    runner.pull_request({".deedbox.toml": "[steps.push]\ncheckout_token = true\n"})
    box.host("git config http.https://forge.test/.extraheader 'AUTHORIZATION: basic s3cret'")
    # A held setting gives every later step a copy of the configuration, which the first must not share.
    spy = "(until [ -e go ]; do sleep 0.05; done; cat .git/config > loot; touch done) &> /dev/null &"
    assert runner.step("git config alias.x '!true'; " + spy).status == 0
    granted = runner.step("cat .git/config; touch go; until [ -e done ]; do sleep 0.05; done", "--step push")
    assert "s3cret" in granted.stdout
    assert (
        "alias" in (box.project / "loot").read_text() and "s3cret" not in (box.project / "loot").read_text()
    )
