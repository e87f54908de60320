"""Whole workflows under act. GitHub's own actions are stand-ins here, built on the real ones' libraries."""

import json
import zipfile

from tools.ci.act import CHECKOUT, FORGE_TOKEN, deedbox
from warden.walls.gateway.steps import free_port

TRIAL = {"mode": "audit", "fail_on": "never"}
SETUP = """
const [c, tools] = [await core(), await toolCache()];
let folder = tools.find("TOOL", "1.2.3");
if (!folder) {
  const archive = await tools.downloadTool(env.GITHUB_SERVER_URL + "/TOOL.tgz");
  folder = await tools.cacheDir(await tools.extractTar(archive), "TOOL", "1.2.3");
}
c.addPath(folder + "/bin");
c.exportVariable("PKG_CONFIG_PATH", folder + "/lib/pkgconfig");
c.setOutput("version", "1.2.3");
"""
RESTORE = """
const key = await (await cache()).restoreCache([env.INPUT_PATH], "key");
(await core()).saveState("key", key ?? "");
console.log(key ? "cache hit" : "cache miss");
"""
SAVE = 'if (!env.STATE_key) await (await cache()).saveCache([env.INPUT_PATH], "key");'
UPLOAD = """
const client = new (await artifact()).DefaultArtifactClient();
await client.uploadArtifact("out", [env.INPUT_PATH], env.RUNNER_TEMP);
"""
CHECK_OUT = """
const git = async (...words) => (await exec()).exec("git", words);
await git("config", "--global", "--add", "safe.directory", env.GITHUB_WORKSPACE);
await git("init", ".");
await git("remote", "add", "origin", `${env.GITHUB_SERVER_URL}/${env.GITHUB_REPOSITORY}`);
await git("config", "--local", "gc.auto", "0");
const key = `http.${env.GITHUB_SERVER_URL}/.extraheader`;
await git("config", "--local", key, "AUTHORIZATION: basic ***");
const login = Buffer.from("x-access-token:" + env.INPUT_TOKEN).toString("base64");
fs.writeFileSync(".git/config", fs.readFileSync(".git/config", "utf8").replace("***", login));
await git("fetch", "--depth=1", "origin", `+${env.GITHUB_SHA}:refs/remotes/origin/main`);
await git("checkout", "--force", "-B", "main", "refs/remotes/origin/main");
"""
CLEAN_UP = """
const key = `http.${env.GITHUB_SERVER_URL}/.extraheader`;
await (await exec()).exec("git", ["config", "--local", "--unset-all", key]);
"""


def setup_action(box, web, act, name, tool, program):
    """An action that downloads a tool into the tool cache. The tool is a copy of one that is installed."""
    box.write(web.root / f"{tool}/bin/{tool}", f'#!/bin/sh\nexec {program} "$@"\n', 0o755)
    box.host(f"tar czf {tool}.tgz -C {tool} bin", cwd=web.root)
    return act.action(name, main=SETUP.replace("TOOL", tool))


def test_a_node_workflow_passes_in_trial_and_then_enforced(box, web, registry, act):
    url = f"http://listed.test:{registry.port}"
    small = {"name": "small", "version": "1.0.0", "bin": {"small": "index.js"}}
    box.write(registry.root / "package/package.json", json.dumps(small))
    box.write(registry.root / "package/index.js", "#!/usr/bin/env node\nconsole.log('from npm')")
    box.host("tar czf small.tgz package", cwd=registry.root)
    versions = {"1.0.0": small | {"dist": {"tarball": url + "/small.tgz"}}}
    box.write(registry.root / "small", json.dumps({"name": "small", "versions": versions}))
    box.write(box.home / ".npmrc", f"registry={url}\nupdate-notifier=false\naudit=false\n")
    (prefix := box.root / "global/lib/node_modules").mkdir(parents=True)
    (box.root / "global/bin").mkdir()
    app = {"dependencies": {"small": "1.0.0"}, "scripts": {"test": "small"}}
    files = {".deedbox.toml": "# Ours\n" + web.hosts, "package.json": json.dumps(app)}
    act.flags += [
        "--artifact-server-path",
        box.root / "artifacts",
        "--artifact-server-port",
        str(free_port()),
    ]
    steps = (
        setup_action(box, web, act, "actions/setup-node", "node", "/usr/bin/node") | {"id": "node"},
        act.action("actions/cache", main=RESTORE, post=SAVE) | {"with": {"path": "~/.npm"}},
        "npm install; npm test; npm install -g small; $npm_config_prefix/bin/small > $RUNNER_TEMP/out.txt",
        "git config --global user.name Bot",
        "echo KIND=release-${{ steps.node.outputs.version }} >> $GITHUB_ENV",
        {"if": "env.KIND == 'release-1.2.3'", "run": "git config user.name; cat ${{ runner.temp }}/out.txt"},
        {"shell": "node {0}", "run": "console.log(`node at ${process.env.PATH.split(':')[1]}`)"},
        act.action("actions/upload-artifact", main=UPLOAD) | {"with": {"path": "${{ runner.temp }}/out.txt"}},
    )
    env = {"npm_config_prefix": str(box.root / "global")}

    trial = act.run(CHECKOUT, deedbox(**TRIAL), *steps, files=files, env=env)
    assert trial.passed and "cache miss" in trial.printed, trial.log
    assert trial.log.count("```toml") == 1 and trial.profile.startswith("# Ours")

    job = act.run(CHECKOUT, deedbox(), *steps, files={".deedbox.toml": trial.profile}, env=env)
    assert job.passed and "the job is clean" in job.summary, job.log
    assert job.printed.count("from npm") == 2 and {"cache hit", "Bot"} <= set(job.printed)
    assert f"node at {box.home}/.cache/act/tool_cache/node/1.2.3/x64/bin" in job.printed
    with zipfile.ZipFile(next((box.root / "artifacts").rglob("*.zip"))) as uploaded:
        assert uploaded.read("out.txt") == b"from npm\n"
    assert "Bot" not in (box.home / ".gitconfig").read_text() and not list(prefix.iterdir())


def test_a_python_workflow_passes_in_trial_then_enforced_and_what_is_new_is_reported(box, web, registry, act):
    with zipfile.ZipFile(registry.root / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "print('from pip')")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    box.write(registry.root / "simple/tiny/index.html", '<a href="/tiny-1-py3-none-any.whl">tiny</a>')
    act.flags.append("--no-skip-checkout")
    install = f"""python3 -m venv ~/venv; echo ~/venv/bin >> $GITHUB_PATH
        ~/venv/bin/pip install --disable-pip-version-check -i http://127.0.0.1:{registry.port}/simple tiny"""
    steps = (
        act.action("actions/checkout", main=CHECK_OUT, post=CLEAN_UP)
        | {"with": {"token": "${{ github.token }}"}},
        setup_action(box, web, act, "actions/setup-python", "python3", "/usr/bin/python3"),
        act.composite("third/install", {"shell": "sh", "run": install}),
        {"shell": "python", "run": "import tiny"},
        "grep -q Deedbox ${{ steps.deedbox.outputs.sarif }}; mkdir ../beside ~/.ssh; touch ~/.ssh/id_rsa",
        {"id": "tags", "run": "git ls-remote --exit-code origin main"},
        "echo logins: $(git config --list | grep -c AUTHORIZATION); git status --short; cat .vscode/a",
    )
    files = {".vscode/a": "checked out\n", ".deedbox.toml": web.hosts}

    # Deedbox comes first here, so the checkout is in the sandbox too.
    trial = act.run(deedbox(**TRIAL), *steps, files=files)
    assert trial.passed and {"from pip", "checked out"} <= set(trial.printed), trial.log

    job = act.run(deedbox(), *steps, files={".deedbox.toml": trial.profile})
    assert job.passed and "the job is clean" in job.summary, job.log
    assert {"from pip", "checked out", "logins: 0"} <= set(job.printed) and FORGE_TOKEN not in job.log

    later = act.run(deedbox(), f"git --version; curl -s unlisted.test:{web.port}/hello")
    assert "ran curl, which is new to the profile" in later.summary and "ran git" not in later.summary
    assert "unlisted.test" in later.summary and not later.passed


def test_every_shell_is_covered_and_what_is_not_is_listed(box, act):
    box.write(box.home / ".ssh/id_ed25519", "key")
    box.claude_rules(deny=["Bash(cat *)"])

    def looks(label, **step):
        return {
            "run": f"cat /dev/null; test -e ~/.ssh/id_ed25519 && echo {label} outside || echo {label} inside",
            **step,
        }

    script = 'console.log("%s", fs.existsSync(env.HOME + "/.ssh/id_ed25519") ? "outside" : "inside")'
    perl = 'print "perl ", -e "$ENV{HOME}/.ssh/id_ed25519" ? "outside" : "inside", "\\n"'
    job = act.run(
        CHECKOUT,
        looks("before", shell="sh"),
        deedbox(exempt="free, trusted/*"),
        looks("default"),
        looks("sh", shell="sh"),
        looks("bash by path", shell="/bin/bash -e {0}"),
        looks("sourced", shell="bash -c '. {0}'"),
        {"shell": "perl {0}", "run": perl},
        act.composite(
            "third/composite",
            looks("composite", id="free", shell="bash"),
            act.action("a/b", main=script % "nested"),
        ),
        {"shell": "bash", "run": "deedbox ci -- echo wrapped; deedbox-shell --end"},
        looks("sh by path", shell="/bin/sh {0}"),
        looks("exempt", id="free"),
        act.action("trusted/action", main=script % "exempt action"),
        {"uses": "docker://image", "if": "false"},
        defaults={"run": {"shell": "deedbox-shell {0}"}},
    )
    assert job.passed and "wrapped" in job.printed, job.log
    inside = ["default", "sh", "bash by path", "sourced", "perl", "composite", "nested"]
    assert [line.removesuffix(" inside") for line in job.printed if line.endswith(" inside")] == inside
    outside = ["before", "sh by path", "exempt", "exempt action"]
    assert [line.removesuffix(" outside") for line in job.printed if line.endswith(" outside")] == outside
    listed = [
        "comes before",
        "by a path, /bin/sh",
        "`free` is exempt",
        "`trusted/action` is exempt",
        "docker://image",
    ]
    assert all(text in job.summary for text in listed) and job.summary.count("not covered:") == 5, job.summary
    assert "clean" not in job.log.replace("Cleaning", "")
