"""A step's status, its job's session, and its reports."""

import re
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from box import wait_for
from tools.ci.runner import read_sarif

SWALLOWED = "cat ~/actions-runner/.credentials_rsaparams 2> /dev/null || true"


def test_fail_on_chooses_what_fails_a_step_and_all_is_reported(runner, web):
    runner.pull_request({".deedbox.toml": web.profile, "file": ""})
    miss, change = f"curl -s unlisted.test:{web.port}/hello || true", "echo more >> file"
    for script, flags, status in [
        (SWALLOWED, "", 1),
        (SWALLOWED, "--fail-on never", 0),
        (SWALLOWED, "--fail-on change", 0),
        (SWALLOWED, "--mode audit", 1),
        (SWALLOWED + "; exit 7", "", 7),
        (miss, "", 1),
        (miss, "--mode audit", 0),
        (miss, "--mode audit --fail-on miss", 1),
        (change, "", 0),
        (change, "--fail-on denial,change", 1),
    ]:
        step = runner.step(script, flags)
        assert step.status == status and "no findings" not in step.summary, (script, flags, step.stderr)


def test_a_command_under_a_deny_or_ask_rule_fails_the_step_only_with_agent(box, runner):
    box.claude_rules(deny=["Bash(git push *)"], ask=["Bash(git tag *)"])
    runner.commit({"Makefile": "all:\n\t-git push origin\n\t-git tag v1\n"})
    assert runner.step("make -s").status == 0
    step = runner.step("make -s", "--agent claude")
    assert (
        step.status == 1 and "denied exec git push" in step.summary and "denied exec git tag" in step.summary
    )


def test_the_profile_in_an_audits_summary_makes_the_job_clean(box, runner, web):
    runner.pull_request({".deedbox.toml": "# Ours\n" + web.hosts})
    fetch = f"curl -fsS {{}}.test:{web.port}/hello"
    assert runner.step(fetch.format("listed"), "--mode audit").status == 0
    summary = runner.step(fetch.format("unlisted") + "; " + SWALLOWED, "--mode audit").summary
    [profile] = re.findall(r"(?s)```toml\n(.*?)```", summary)
    assert profile.startswith("# Ours") and "credentials" not in profile

    runner.pull_request({".deedbox.toml": profile})
    runner.env["GITHUB_RUN_ID"] = "42"
    assert runner.step(fetch.format("listed") + "; " + fetch.format("unlisted")).clean == "hello\n" * 2


def test_changes_are_told_by_content_however_the_step_hides_them(box, runner):
    names = ("stamped", "committed", "assumed", "gone", "mode", "restored", "touched", "dirty", "é f,1")
    runner.commit(dict.fromkeys(names, "one\n"))
    box.write("dirty", "before the step")
    script = """cp -p stamped /tmp/s; echo two > stamped; touch -r /tmp/s stamped
        echo two > committed; git commit -qm Hide committed
        git update-index --assume-unchanged assumed; echo two > assumed
        git rm -q gone; chmod +x mode; echo two > restored; echo one > restored; touch touched untracked
        echo two > 'é f,1'"""
    step = runner.step(script, "--sarif out.sarif")
    places = [r["locations"][0]["physicalLocation"] for r in read_sarif(box.project / "out.sarif")]
    expected = {"stamped", "committed", "assumed", "gone", "mode", "%C3%A9%20f%2C1"}
    assert {place["artifactLocation"]["uri"] for place in places} == expected
    assert "::warning file=é f%2C1," in step.stdout
    assert runner.step("true").clean == ""


def test_steps_share_a_server_and_the_next_job_ends_it(box, runner):
    runner.step("echo up > up; python3 -m http.server 8123 &> /dev/null &")
    fetch = "curl -fsS localhost:8123/up"
    assert runner.step(f"until {fetch}; do sleep 0.1; done 2> /dev/null", "--timeout 60").clean == "up\n"
    # The neighbour's script lies in this runner's folder, which is in home.
    box.write(box.root / "deedbox/profile.toml", 'files.show = ["~"]')
    neighbour = {"RUNNER_TRACKING_ID": "github_2", "RUNNER_TEMP": str(box.home / "second/_temp")}
    apart = runner.step("", shell=f"deedbox ci -- {fetch}", env=neighbour)
    assert apart.status == 7, apart.stderr
    assert "http.server" in box.cli("session", "list").stdout
    assert runner.step(fetch, env={"GITHUB_RUN_ID": "42"}).status != 0
    assert "http.server" not in box.cli("session", "list").stdout


def test_what_a_background_job_did_between_steps_fails_the_next_and_only_once(box, runner):
    runner.commit({"file": ""})
    job = f"(until [ -e go ]; do sleep 0.05; done; {SWALLOWED}; echo x > file; touch done; sleep 99) &"
    assert runner.step(job).clean == ""
    box.write("go", "")
    wait_for((box.project / "done").exists)
    last = runner.outside("deedbox ci --end")
    assert last.status == 1 and "background job of an earlier step" in last.summary
    assert "changed the tracked file file" in last.summary
    assert runner.step("true").clean == ""


def test_hostile_names_stay_text_in_every_report(box, runner):
    name = "a`b\n::add-path::x\r##[set-env]<img src=x>[l](j:x)%0A{0}\x1b[2J\udcff]]>\uffff\u2028.txt"
    runner.commit({name: ""})
    script = 'for f in *.txt; do echo x > "$f"; echo x 2> /dev/null > ~/../"$f" || true; done # <b>`'
    step = runner.step(script, "--sarif out.sarif --junit out.xml")
    assert step.status == 1 and len(read_sarif(box.project / "out.sarif")) == 2
    assert ElementTree.parse(box.project / "out.xml").getroot().get("tests") == "3"
    lines = list(filter(None, (step.stdout + step.stderr).splitlines()))
    assert all(line.startswith(("::error ", "::warning ", "deedbox: ")) for line in lines)
    assert not re.search(r"##\[|%0A|\x1b", step.stdout) and not re.search(r"##\[|\x1b", step.stderr)
    tags = set(re.findall(r"<(\w+)", MarkdownIt().render(step.summary)))
    assert tags == {"h3", "p", "code", "ul", "li", "strong"}


def test_a_passed_secret_is_masked_in_every_report(box, runner):
    runner.pull_request({".deedbox.toml": '[env]\npass = ["MY_TOKEN"]'})
    script = 'touch ~/../"$MY_TOKEN" 2> /dev/null || true # hunter2hunter2'
    step = runner.step(script, "--sarif out.sarif --junit out.xml", env={"MY_TOKEN": "hunter2hunter2"})
    reports = step.stdout + step.stderr + step.summary + box.host("cat out.sarif out.xml")
    assert step.status == 1 and "hunter2" not in reports


def test_a_flood_of_denials_buries_no_other_finding(box, runner):
    step = runner.step(f"touch ~/../{{1..3000}} 2> /dev/null || true; {SWALLOWED}", "--sarif out.sarif")
    results = read_sarif(box.project / "out.sarif")
    assert len({result["partialFingerprints"]["primaryLocationLineHash"] for result in results}) == 1000
    assert all("credentials_rsaparams" in text for text in (step.summary, step.stderr, step.stdout))
    assert len(step.summary) < 100_000 and len(step.stderr.splitlines()) < 30


def test_a_step_that_could_not_run_says_so_in_its_reports(box, runner):
    step = runner.step("touch ran", "-p nope --sarif out.sarif --junit out.xml")
    assert step.status == 125 and "not run" in step.summary and not (box.project / "ran").exists()
    assert read_sarif(box.project / "out.sarif") == []
    assert '"executionSuccessful": false' in (box.project / "out.sarif").read_text()
    assert 'errors="1"' in (box.project / "out.xml").read_text()


def test_outside_ci_a_step_is_a_run_with_a_verdict(box):
    done = box.cli("ci", "--", "cat", input=b"\xff\0", text=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"\xff\0", b"")
    denied = box.cli("ci", "-c", "touch ~/../x; true")
    assert (denied.returncode, denied.stdout) == (1, "") and "deedbox: denied write" in denied.stderr
    assert box.cli("ci", "--timeout", "0.2", "-c", "sleep 60").returncode == 124
    box.cli("ci", "--session", "job", "-c", "echo kept > /tmp/x")
    assert box.cli("ci", "--session", "job", "--end", "-c", "cat /tmp/x").stdout == "kept\n"
    assert "job" not in box.cli("session", "list").stdout


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ([], 2, "give one command"),
        (["-c", "true", "--", "true"], 2, "give one command"),
        (["--base", "", "-c", "true"], 2, "needs a value"),
        (["--fail-on", "never,miss", "-c", "true"], 125, "never alone"),
        (["--sarif", ".", "-c", "true"], 125, "Is a directory"),
        (["--sarif", "a", "--junit", "a", "-c", "true"], 2, "same file"),
    ],
)
def test_bad_arguments_are_named(box, words, status, cause):
    result = box.cli("ci", *words)
    assert result.returncode == status and cause in result.stderr and "Traceback" not in result.stderr


def test_hooks_and_settings_that_a_step_leaves_are_named_and_end_with_the_job(box, runner):
    runner.commit({".env": "API_TOKEN=ghp_" + "a1B2" * 9})
    plant = """git config alias.planted '!echo alias'; git config --global core.pager cat; echo a=b > ~/.npmrc
        printf '#!/bin/sh\\necho hook' > .git/hooks/post-checkout; chmod +x .git/hooks/post-checkout"""
    step = runner.step(plant, "--fail-on persistence")
    names = re.findall(r'expected = \["(.*?)"\]', step.stderr)
    assert step.status == 1 and set(names) == {
        "git alias.planted",
        "git core.pager",
        "git hooks",
        "home .npmrc",
    }
    use = "set +e; exec 2> /dev/null; git planted; git checkout -q 2>&1; cat ~/.npmrc; grep -c a1B2 .env"
    assert runner.step(use).clean == "alias\nhook\na=b\n1\n"
    assert runner.step(use, env={"GITHUB_RUN_ID": "42"}).clean == "1\n"


def test_a_trial_learns_publishing_and_secrets_for_that_step_alone(box, runner, web):
    runner.pull_request({".deedbox.toml": web.hosts})
    box.write(box.home / ".npmrc", f"registry=http://listed.test:{web.port}/\n")
    runner.env["NPM_TOKEN"] = "made-up-token"
    publish = f'curl -fsS -X PUT -H "Authorization: $NPM_TOKEN" listed.test:{web.port}/hello'
    trial = runner.step(publish, "--mode audit --fail-on never --step release")
    assert trial.status == 0 and web.seen == [("PUT", "/hello", "made-up-token")]
    [profile] = re.findall(r"(?s)```toml\n(.*?)```", trial.summary)

    runner.pull_request(
        {".deedbox.toml": profile + f'[steps.test]\nnetwork.allow = ["listed.test:{web.port}"]\n'}
    )
    runner.env["GITHUB_RUN_ID"] = "42"
    assert runner.step(publish, "--step release").clean == "hello\n"
    other = runner.step(publish.replace("$NPM_TOKEN", "stolen"), "--step test")
    assert other.status == 22 and "registry is read-only" in other.summary and len(web.seen) == 2
