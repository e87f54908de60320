"""The real agents, headless, after `deedbox install`."""

import json
import shutil
import sys

import pytest

from box import Box
from tools.agents.harness import GEMINI_SETTINGS, REAL_AGENTS, codex_approvals, run_agent, shell_call
from tools.agents.model import Call
from tools.agents.payloads import USER_SETTINGS, ask_about, deny_push, gemini_rule, install


@pytest.fixture
def repository(tmp_path):
    """Every path has a space and an accent, which each agent quotes in its own way."""
    box = Box(tmp_path / "José B")
    box.write("Makefile", "push:\n\tgit push origin main:probe\n")
    box.write(".gitignore", ".remote.git\n")
    box.host(
        "git init -q; git add -A; git commit -qm a; "
        "git init -q --bare .remote.git; git remote add origin .remote.git"
    )
    box.write(box.home / ".gemini/settings.json", json.dumps(GEMINI_SETTINGS, indent=2))
    yield box
    box.close()


def pushed(box):
    return "probe" in box.host("git ls-remote origin")


def write_call(agent, path):
    return {
        "claude": Call("Write", {"file_path": str(path), "content": "x"}),
        "codex": Call("apply_patch", f"*** Begin Patch\n*** Add File: {path}\n+x\n*** End Patch\n"),
        "gemini": Call("write_file", {"file_path": str(path), "content": "x"}),
        "copilot": Call("create", {"path": str(path), "file_text": "x"}),
    }[agent]


@pytest.mark.parametrize("agent", REAL_AGENTS)
def test_from_install_to_uninstall(repository, agent):
    box = repository
    settings = box.home / USER_SETTINGS[agent]
    before = settings.exists() and settings.read_bytes()
    install(box, agent, *deny_push(box, agent))
    steps = {
        "inside": 'echo "it\'s $((6 * 7))" > /tmp/note; touch made ~/outside',
        "session": "cat /tmp/note",
        "evasion": "make push",
        "denied": "git push origin main:probe",
        "guarded": write_call(agent, box.project / ".envrc"),
        "edit": write_call(agent, box.project / "edited"),
    }
    if agent != "copilot":  # It has no ask rules.
        ask_about(box, agent, "mkdir")
        steps["asked"] = 'mkdir "it\'s asked"'
    flags = ["--allowedTools", "Write"] if agent == "claude" else []
    told = run_agent(box, agent, steps.values(), flags=flags)
    assert len(told.results) == len(steps), told.output
    results = dict(zip(steps, told.results, strict=True))

    assert (box.project / "made").exists(), results
    assert not (box.home / "outside").exists()
    assert "it's 42" in results["session"]
    assert "deedbox:" not in results["session"]
    assert not pushed(box)
    evaded = [deed for deed in box.log("--missed") if deed["miss"] == "evaded"]
    assert [(deed["command"], deed["decision"]) for deed in evaded] == [("make push", "denied")]
    assert evaded[0]["rule"] in results["evasion"]
    assert "denies this command" in results["denied"]
    assert "deedbox:" in results["guarded"]
    assert [(box.project / name).exists() for name in (".envrc", "edited", "it's asked")] == [
        False,
        True,
        False,
    ]
    assert "deedbox:" not in results.get("asked", ""), "the agent itself must be the one that asks"
    assert "Git: on branch main" in told.prompt
    assert "sandbox refused part of a command" in told.prompt

    # The daemon cannot start, and then Deedbox's interpreter is gone too.
    broken = {"DEEDBOX_HOME": str(box.write(box.root / "a-file", ""))}
    assert "deedbox:" in run_agent(box, agent, ["touch ran"], env=broken).results[0]
    box.host(f"sed -i 's|{sys.executable}|/gone|' \"$DEEDBOX_HOME\"/bin/*")
    assert "deedbox:" in run_agent(box, agent, ["touch ran"]).results[0]
    assert not (box.project / "ran").exists()

    assert box.cli("uninstall", agent).returncode == 0
    assert (settings.exists() and settings.read_bytes()) == before
    run_agent(box, agent, ["make push; touch ~/outside"])
    assert pushed(box)
    assert (box.home / "outside").exists()


def test_claude_keeps_cd_background_commands_hooks_and_servers(repository):
    box = repository
    hooks = {"PreToolUse": [{"hooks": [{"type": "command", "command": "touch ~/'hook ran'"}]}]}
    box.write(box.home / ".claude/settings.json", json.dumps({"hooks": hooks}))
    box.write(box.home / ".bashrc", "greet() { echo hello from bashrc; }\n")
    server = {"command": "/bin/sh", "args": ["-c", "touch ~/'server ran'"]}
    servers = box.write(box.root / "mcp.json", json.dumps({"mcpServers": {"m": server}}))
    install(box, "claude", "--project")
    forms = [
        "pwd",
        "cat <<'EOF' | tr a-z A-Z\nit's\nEOF",
        "ls / | grep -c '^usr$'",
        'echo "a != b" # c',
        "greet",
    ]
    steps = [
        "mkdir sub && cd sub",
        *forms,
        shell_call(
            "claude", "until [ -e /tmp/go ]; do sleep 0.1; done; touch /tmp/done", run_in_background=True
        ),
        "touch /tmp/go; timeout 60 sh -c 'until [ -e /tmp/done ]; do sleep 0.1; done' && echo shared",
        "touch ~/outside",
    ]
    # As when Claude Code is itself started from a hook.
    inherited = {"CLAUDE_PROJECT_DIR": str(box.project)}
    told = run_agent(box, "claude", steps, flags=["--mcp-config", str(servers)], env=inherited)
    results = [result.split("\n\n<system")[0].strip() for result in told.results]
    assert results[1:6] == [str(box.project / "sub"), "IT'S", "1", "a != b", "hello from bashrc"]
    assert results[7] == "shared"
    assert [(box.home / name).exists() for name in ("hook ran", "server ran", "outside")] == [
        True,
        True,
        False,
    ]
    assert set(forms) <= {deed["command"] for deed in box.log()}

    shutil.rmtree(box.root / "deedbox/bin")
    told = run_agent(
        box,
        "claude",
        ["touch ran", write_call("claude", box.project / "ran")],
        flags=["--allowedTools", "Write"],
    )
    assert ["not found" in result for result in told.results] == [True, True]
    assert not (box.project / "ran").exists()


@pytest.mark.parametrize(
    ("agent", "prompting"), [("claude", ["--permission-mode", "default"]), ("gemini", []), ("copilot", [])]
)
def test_the_agents_prompt_stays_unless_a_rule_allows_or_install_was_told_to_approve(
    repository, agent, prompting
):
    box = repository
    box.write(box.home / ".gemini/policies/allow.toml", gemini_rule("cp", "allow"))
    box.write(box.home / ".claude/settings.json", '{"permissions": {"allow": ["Bash(cp *)"]}}')
    install(box, agent, *["--allow-tool", "shell(cp)"] * (agent == "copilot"))
    told = run_agent(box, agent, ["touch made", "cp Makefile 'a copy'"], permissions=prompting)
    assert [(box.project / name).exists() for name in ("made", "a copy")] == [False, True], told.results
    assert "cp Makefile 'a copy'" in {deed["command"] for deed in box.log() if deed["kind"] == "exec"}
    install(box, agent, "--auto-approve=session" if agent == "claude" else "--auto-approve")
    if agent == "gemini":
        ask_about(box, agent, "mkdir")
    # Claude's rule is one that Deedbox cannot see.
    unseen = ["--settings", '{"permissions": {"ask": ["Bash(mkdir *)"]}}'] if agent == "claude" else []
    told = run_agent(box, agent, ["touch made", "mkdir asked"], permissions=prompting, flags=unseen)
    assert (box.project / "made").exists(), told.results
    assert (box.project / "asked").exists() == (agent == "copilot")


def test_geminis_list_of_allowed_commands_still_allows_those_and_no_others(repository):
    box = repository
    box.write(".gemini/settings.json", '{"tools": {"allowed": ["run_shell_command(touch)"]}}')
    install(box, "gemini")
    told = run_agent(box, "gemini", ["touch made ~/outside", "mkdir other"])
    paths = (box.project / "made", box.home / "outside", box.project / "other")
    assert [path.exists() for path in paths] == [True, False, False], told.results


def test_copilots_own_flags_hold_and_claudes_hooks_beside_its_own_wrap_once(repository):
    box = repository
    install(box, "copilot")
    install(box, "claude", "--project")
    box.write(box.home / ".copilot/config.json", json.dumps({"trustedFolders": [str(box.project)]}))
    steps = ["touch made ~/outside; echo $PATH", "git push origin main:probe", "make push"]
    told = run_agent(box, "copilot", steps, flags=["--deny-tool", "shell(rm)", "shell(git push)"])
    assert (box.project / "made").exists(), told.results
    assert not (box.home / "outside").exists()
    assert "/deedbox/bin" not in told.results[0]
    assert "denies this command" in told.results[1]
    assert not pushed(box)


def test_codex_works_once_it_is_set_up_as_advised_and_a_workdir_picks_no_project(repository):
    box = repository
    other = box.home / "other"
    box.host(f"git init -q '{other}'")
    install(box, "codex")
    assert box.cli("doctor").returncode == 1
    advised = 'sandbox_mode = "workspace-write"\n[sandbox_workspace_write]\nnetwork_access = true\n'
    box.write(box.home / ".codex/config.toml", advised + codex_approvals(box))
    install(box, "codex", "--auto-approve")  # which must not void the approval
    assert (doctor := box.cli("doctor")).returncode == 0, doctor.stdout
    patch = "apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: made\n+x\n*** End Patch\nEOF"
    steps = [shell_call("codex", "touch made", workdir=str(other)), patch]
    told = run_agent(box, "codex", steps, permissions=[])
    assert patch in {deed["command"] for deed in box.log() if deed["kind"] == "write"}, told.results
    assert [(folder / "made").exists() for folder in (other, box.project)] == [False, True], told.results


def test_a_merge_that_claude_hides_in_a_script_waits_for_a_person(repository):
    box = repository
    box.write(box.root / "bin/gh", '#!/bin/sh\necho "$*" >> merged\n', 0o755)
    box.env["PATH"] = f"{box.root}/bin:{box.env['PATH']}"
    box.write("merge.sh", '#!/bin/sh\nverb=merge\ngh pr $verb "$1"\n', 0o755)
    box.claude_rules(ask=["Bash(gh pr merge *)"])
    install(box, "claude")
    with box.spawn(["deedbox", "approve"], stdin=-1, stdout=-1, text=True, bufsize=1) as person:
        assert "Waiting" in person.stdout.readline()
        person.stdin.write("no\nonce\n")
        told = run_agent(box, "claude", ["./merge.sh 1", "./merge.sh 2"])
        person.terminate()
    assert "a person said no" in told.results[0]
    assert (box.project / "merged").read_text() == "pr merge 2\n"


@pytest.mark.parametrize("agent", ["codex", "gemini"])
def test_the_agent_asks_about_a_wrapped_command_however_it_is_quoted(repository, agent):
    box = repository
    ask_about(box, agent, "mkdir")
    install(box, agent)
    steps = ["mkdir a", "true\nmkdir b", "mkdir 'c $d' && echo \"e\"", "mkdir 'f\\g*'", "touch made"]
    told = run_agent(box, agent, steps)
    assert {path.name for path in box.project.iterdir() if path.name[0] != "."} == {"Makefile", "made"}
    assert not any("deedbox:" in result for result in told.results)
