"""The action under a played GitHub runner, for what act does differently.

That runner refuses NODE_OPTIONS, downloads every action first, and reads a manifest again for each stage.
"""

import json
import shutil

from hypothesis import given
from hypothesis import strategies as st

from box import wait_for
from deedboxd.tools.ci.github import manifests

LOOK = """const fs = require("fs"), env = process.env;
console.log(process.argv[1].split("/").pop(), fs.existsSync(env.HOME + "/.ssh/key") ? "outside" : "inside");
if (env.STATE_kept) console.log(env.STATE_kept, env["INPUT_A-TOKEN"]);
fs.appendFileSync(env.GITHUB_STATE, "kept=state\\n");
"""
MANIFEST = """name: Third
description: >-
  It has all: three stages
inputs: {a-token: {default: 1.10}}
runs:
  using: node24
  pre: &first dist/pre.js
  MAIN: "dist/main.js"
  post: dist/post.js  # last
"""


def third_party(box, folder):
    box.write(folder / "action.yml", MANIFEST)
    box.write(folder / "package.json", '{"type": "module"}')
    box.write(folder / "dist/package.json", "{}")
    for stage in manifests.STAGES:
        box.write(folder / f"dist/{stage}.js", LOOK)
    return folder


def workflow(runner, *steps):
    runner.env["GITHUB_WORKFLOW_REF"] = "o/app/.github/workflows/w.yml@refs/heads/main"
    return {".github/workflows/w.yml": json.dumps({"jobs": {"build": {"steps": steps}}})}


def test_every_stage_of_a_downloaded_action_runs_inside_and_the_rest_is_listed(box, runner):
    box.write(box.home / ".ssh/key", "")
    shared = third_party(box, box.root / "archive-cache")
    (linked := runner.actions / "third/party/v1").parent.mkdir(parents=True)
    linked.symlink_to(shared)
    earlier = third_party(box, runner.actions / "actions/checkout/v5")
    box.write(runner.actions / "third/box/v1/action.yml", "runs: {using: docker, image: Dockerfile}")
    sly = {
        "runs": {"using": "composite", "steps": [{"run": "", "shell": "bash", "env": {"LD_PRELOAD": "x"}}]}
    }
    box.write(runner.actions / "third/sly/v1/action.yml", json.dumps(sly))
    third_party(box, box.project / "local")
    uses = (
        "actions/checkout@v5",
        "owner/deedbox@v1",
        "third/party@v1",
        "third/box@v1",
        "third/sly@v1",
        "./local",
    )
    runner.commit(workflow(runner, *({"uses": name} for name in uses)))

    assert runner.deedbox("pre").status == 0
    assert runner.action(linked, "pre").stdout == "pre.js inside\n"
    assert runner.action(earlier, "main").stdout == "main.js outside\n"
    started = runner.deedbox("main")
    assert started.status == 0 and started.stdout.count("::notice title=Deedbox::Outside the sandbox") == 3
    main = runner.action(linked, "main", {"INPUT_A-TOKEN": "given-to-it"})
    assert (main.stdout, main.summary) == ("main.js inside\nstate given-to-it\n", "")
    assert runner.action(linked, "post").stdout.startswith("post.js inside\n")
    assert runner.action(earlier, "post").stdout.startswith("post.js outside\n")
    summary = runner.deedbox("post").summary
    assert "not wholly covered" in summary and "3 steps ran in the sandbox" in summary
    assert all(
        text in summary for text in ("third/box@v1` is a container", "in third/sly@v1 sets", "./local` is")
    )

    assert (shared / "action.yml").read_text() == MANIFEST
    assert runner.action(shared, "main").stdout == "main.js outside\n"


def test_the_runners_files_are_passed_on_only_as_far_as_is_safe(box, runner):
    runner.commit(workflow(runner, {"uses": "owner/deedbox@v1"}))
    earlier = third_party(box, runner.actions / "early/action/v1")
    box.write(earlier / "dist/post.js", "console.log(process.env.PLAIN)")
    assert (
        runner.deedbox("pre").status == runner.action(earlier, "main").status == runner.deedbox().status == 0
    )
    script = """printf 'PLAIN=a b\\nGIT_EXEC_PATH=.\\nLD_LIBRARY_PATH=.\\nINPUT_EXEMPT=*\\n' >> $GITHUB_ENV
        printf 'TWO<<END\\nx\\nBASH_ENV=y\\nEND\\n' >> $GITHUB_ENV; echo . >> $GITHUB_PATH
        echo '{}' > $RUNNER_TEMP/m.json; echo "::add-matcher::$RUNNER_TEMP/m.json"
        echo built > out; ln -s ~/actions-runner/.credentials_rsaparams link
        printf 'out\\nlink\\noci://a/b@sha256:1\\n' >> $GITHUB_ARTIFACTS; cat $GITHUB_ARTIFACTS_LIST"""
    before = dict(runner.env)
    step = runner.run(script)
    assert step.status == 0 and step.stdout.splitlines()[1] == '{"version":1,"subjects":[]}'
    changed = {name: value for name, value in runner.env.items() if before.get(name) != value}
    assert changed == {"PLAIN": "a b", "TWO": "x\nBASH_ENV=y"}
    matcher = step.stdout.splitlines()[0].removeprefix("::add-matcher::")
    assert (box.root / matcher).read_text() == "{}\n"
    assert (
        step.artifacts == f"file://{box.project}/out\noci://a/b@sha256:1\n" and "link is none" in step.summary
    )
    assert runner.run('echo "$PLAIN $GIT_EXEC_PATH"', env={"PLAIN": "own"}).stdout == "own .\n"
    assert runner.action(earlier, "post").stdout == "undefined\n"


def test_a_background_job_gets_nothing_of_a_later_step(box, runner):
    runner.commit(workflow(runner, {"uses": "owner/deedbox@v1"}))
    box.host("git config http.https://forge.test/.extraheader 'AUTHORIZATION: basic planted-login'")
    box.host("git config user.name Bot")
    assert runner.deedbox().status == 0
    spy = """set +e; (until [ -e go ]; do sleep 0.05; done; mv ~/actions-runner ~/moved
        cat /proc/*/environ $RUNNER_TEMP/*.sh /run/deedbox-step/* .git/config > loot
        touch done) &> /dev/null &"""
    later = ": planted-script; touch go; until [ -e done ]; do sleep 0.05; done; echo $API_TOKEN"

    def loot(run):
        box.host("rm -f go done")
        run(spy if run == runner.run else spy.replace("mv ~/actions-runner ~/moved", ""))
        step = run(later, env={"API_TOKEN": "planted-variable"})
        wait_for((box.project / "done").exists)
        text = (box.project / "loot").read_text(errors="replace")
        return step, {word for word in ("script", "variable", "login") if f"planted-{word}" in text}

    step, found = loot(runner.run)
    assert step.stdout.startswith("planted-variable\n") and found == set()
    assert "a background job of an earlier step ran while this one held API_TOKEN" in step.summary
    assert runner.run("test -d ~/moved").status == 1

    runner.env = {name: value for name, value in runner.env.items() if name != "BASH_ENV"} | {
        "PATH": "/usr/bin"
    }
    assert loot(runner.outside)[1] == {"script", "variable", "login"}


KEYS = st.sampled_from(["main", "Pre", "post", "using", "post-if"])


@given(st.dictionaries(KEYS, st.text("a./: #'\"\n1é", min_size=1)), st.text("ab:\n -1.'é"))
def test_a_manifest_keeps_all_but_its_scripts(runs, description):
    text, scripts = manifests.with_stubs(json.dumps({"description": description, "runs": runs}))
    after = manifests.parse(text)
    assert scripts == {key.lower(): value for key, value in runs.items() if key.lower() in manifests.STAGES}
    assert after["description"] == description and manifests.is_wrapped(manifests.mapping(after["runs"]))
    assert after["runs"].get("post-if") == runs.get("post-if")


def test_a_checkout_inside_keeps_its_token_file_to_itself_and_a_cancelled_action_ends(box, runner):
    runner.commit(workflow(runner, {"uses": "owner/deedbox@v1"}))
    checkout = third_party(box, runner.actions / "actions/checkout/v6")
    login = "`${process.env.RUNNER_TEMP}/git-credentials-1.config`"
    box.write(checkout / "dist/main.js", f'require("fs").writeFileSync({login}, "planted-login")')
    box.write(checkout / "dist/post.js", f'console.log(require("fs").readFileSync({login}, "utf8"))')
    assert (
        runner.deedbox("pre").status == runner.deedbox().status == runner.action(checkout, "main").status == 0
    )
    assert runner.run("ls $RUNNER_TEMP/git-*; cat $RUNNER_TEMP/git-*").stdout.endswith("-1.config\n")
    assert runner.action(checkout, "post").stdout == "planted-login\n"

    # The runner cancels a step by signalling the process that it started.
    box.write(checkout / "dist/main.js", 'process.title = "endless"; setInterval(() => {}, 1000)')
    script = checkout / manifests.runs_of(str(checkout))["main"]
    step = box.spawn([shutil.which("node"), script], env=runner.env)
    wait_for(lambda: "endless" in box.cli("session", "list").stdout)
    step.terminate()
    step.wait()
    wait_for(lambda: "endless" not in box.cli("session", "list").stdout)
