"""The profile comes from the base commit, and a pull request cannot widen it."""

import zlib

import pytest

from deedboxd.tools.ci.runners import base_of


def reaches(runner, web, name, flags="", **options):
    step = runner.step(f"curl -fsS http://{name}.test:{web.port}/hello", flags, **options)
    assert step.status != 125, step.stderr
    return step.stdout.startswith("hello\n")


def wide(web):
    return web.hosts + f'allow = ["*.test:{web.port}"]\n'


@pytest.mark.parametrize("way", ["allow", "audit", "extended", "nested", "-p", "link", "npmrc"])
def test_a_pull_request_cannot_widen_its_profile(box, runner, web, way):
    own = 'extends = ["./net.toml", "node"]\n'
    change = {
        "allow": {".deedbox.toml": wide(web)},
        "audit": {".deedbox.toml": 'mode = "audit"\n' + own},
        "extended": {"net.toml": wide(web)},
        "nested": {"sub/.deedbox.toml": wide(web)},
        "-p": {"net.toml": wide(web)},
        "link": {"wide.toml": wide(web)},
        "npmrc": {".npmrc": f"registry=http://unlisted.test:{web.port}/\n"},
    }[way]
    runner.pull_request({".deedbox.toml": own, "net.toml": web.profile, "sub/file": ""}, change)
    if way == "link":
        box.host("ln -sf wide.toml net.toml")
    flags = "-p net.toml" if way in ("-p", "link") else ""
    cwd = box.project / ("sub" if way == "nested" else "")
    assert reaches(runner, web, "listed", flags, cwd=cwd)
    assert not reaches(runner, web, "unlisted", flags, cwd=cwd)

    if way not in ("link", "npmrc"):
        runner.pull_request({})
        assert reaches(runner, web, "unlisted", flags, cwd=cwd, env={"GITHUB_RUN_ID": "merged"})


def test_a_repository_in_the_checkout_is_no_base(box, runner, web):
    runner.pull_request({".deedbox.toml": web.profile})
    inner = box.write("inner/.deedbox.toml", wide(web)).parent
    box.host(
        "git init -q; git add -A; git commit -qm A; git update-ref refs/remotes/origin/main @", cwd=inner
    )
    assert not reaches(runner, web, "unlisted", cwd=inner)
    assert reaches(runner, web, "unlisted", cwd=inner, env={"GITHUB_WORKSPACE": "", "GITHUB_RUN_ID": "42"})


def test_a_pull_request_can_narrow_its_profile_and_hears_what_waits(runner, web):
    runner.pull_request(
        {".deedbox.toml": web.profile}, {".deedbox.toml": wide(web) + 'deny = ["listed.test"]'}
    )
    assert "waits until it is merged" in runner.step("true").summary
    assert not reaches(runner, web, "listed")


@pytest.mark.parametrize("plant", ["echo 'extends = [\"{}\"]' >", "ln -s {}"])
def test_a_pull_requests_profile_cannot_print_a_secret(box, runner, plant):
    key = box.write(box.home / ".aws/credentials", '[s3cret]\ns3cret = "s3cret"\n')
    runner.pull_request({})
    box.host(plant.format(key) + " .deedbox.toml")
    step = runner.step("true")
    assert step.status == 125 and "s3cret" not in step.stderr + step.summary
    assert "s3cret" in box.cli("profile", "show", "-p", key, cwd=box.home).stderr


@pytest.mark.parametrize("name", [".codex/rules/a.rules", ".claude/settings.json"])
def test_a_pull_requests_rule_file_cannot_print_a_secret(box, runner, name):
    key = box.write(box.home / ".vault-token", "s3cret\n")
    runner.pull_request({})
    box.host(f"mkdir -p $(dirname {name}); ln -s {key} {name}")
    step = runner.step(f"cat {name}", "--agent all")
    assert step.status == 125 and "s3cret" not in step.stdout + step.stderr + step.summary


def test_the_base_may_extend_a_profile_on_the_runner(box, runner, web):
    box.write(box.home / "team.toml", web.profile)
    runner.pull_request({".deedbox.toml": 'extends = ["~/team.toml"]'})
    assert reaches(runner, web, "listed")


def test_a_forged_git_object_is_refused(box, runner, web):
    runner.pull_request({".deedbox.toml": web.profile})
    name = box.host("git rev-parse @:.deedbox.toml").strip()
    (path := box.project / f".git/objects/{name[:2]}/{name[2:]}").unlink()
    path.write_bytes(zlib.compress(f"blob {len(wide(web))}\0{wide(web)}".encode()))
    assert box.host("git cat-file blob @:.deedbox.toml") == wide(web)
    step = runner.step("true")
    assert step.status == 125 and "tampered" in step.stderr


def test_a_job_keeps_its_base_when_a_step_moves_the_branch(box, runner, web):
    runner.commit({".deedbox.toml": "\ufeff" + web.profile.replace("\n", "\r\n")})
    box.host("git branch base")
    runner.commit({".deedbox.toml": wide(web)})
    assert runner.step("git branch -f base HEAD", "--base base").status == 0
    assert reaches(runner, web, "listed") and not reaches(runner, web, "unlisted", "--base base")
    assert "set by its first step" in runner.step("true", "--base main").stderr


def test_a_checkout_after_the_first_step_is_refused(runner):
    assert runner.step("true").status == 0
    runner.commit({})
    step = runner.step("true")
    assert step.status == 125 and "Check out before the first step" in step.stderr


def test_with_no_base_a_widening_profile_needs_trust(box, web):
    box.write(".deedbox.toml", web.profile)
    refused = box.cli("ci", "-c", "true")
    assert refused.returncode == 125 and "deedbox trust" in refused.stderr
    assert box.cli("ci", "-p", ".deedbox.toml", "-c", "true").returncode == 0
    assert "no commit 'nope'" in box.host("git init -q; deedbox ci --base nope -c true 2>&1 || true")


PUSH = {"repository": {"default_branch": "main"}}
GITLAB = {"CI_DEFAULT_BRANCH": "main", "CI_COMMIT_SHA": "own"}


@pytest.mark.parametrize(
    ("env", "event", "expected"),
    [
        ({"GITHUB_SHA": "own"}, PUSH | {"pull_request": {"base": {"ref": "v1", "sha": "a"}}}, ("v1", "a")),
        ({"GITHUB_BASE_REF": "v1"}, None, ("v1", "")),
        ({}, {"merge_group": {"base_ref": "refs/heads/v1", "base_sha": "a"}}, ("v1", "a")),
        ({"GITHUB_REF": "refs/heads/main", "GITHUB_SHA": "own"}, PUSH, ("main", "own")),
        ({"GITHUB_REF": "refs/tags/main", "GITHUB_SHA": "own"}, PUSH, ("main", "")),
        ({"GITHUB_REF_PROTECTED": "true", "GITHUB_SHA": "own"}, PUSH, ("main", "own")),
        (GITLAB | {"CI_COMMIT_BRANCH": "main"}, None, ("main", "own")),
        (GITLAB | {"CI_COMMIT_BRANCH": "other"}, None, ("main", "")),
        (GITLAB | {"CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "v1"}, None, ("v1", "")),
        ({}, {"pull_request": [1]}, None),
    ],
)
def test_the_base_follows_the_event(env, event, expected):
    base = base_of(env, event)
    assert (base and (base.branch, base.commit)) == expected
