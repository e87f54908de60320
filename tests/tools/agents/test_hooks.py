"""The hook on each agent's documented input. For Cursor and Antigravity, this is all the testing there is."""

import json

from box import wait_for
from tools.agents.payloads import (
    AGENTS,
    REWRITING,
    TOOLS,
    after,
    ask_about,
    common,
    deny_push,
    gemini_rule,
    hook,
    install,
    start,
    tool_call,
)


def shell(box, agent, text, *flags, **options):
    return hook(box, agent, tool_call(agent, box.project, "shell", text), *flags, **options)


def claude_env(box):
    install(box, "claude")
    return {"CLAUDECODE": "1"} | json.loads((box.home / ".claude/settings.json").read_text())["env"]


def prompt(box, text, *flags, agent="claude", env=None, **fields):
    payload = tool_call(agent, box.project, "shell", text) | {"hook_event_name": "PermissionRequest"} | fields
    return hook(box, agent, payload, *flags, env=env).raw.get("hookSpecificOutput", {}).get("decision")


def test_a_rewritten_command_runs_in_the_sandbox_and_is_logged_as_written(box):
    text = "echo 'it'\\''s é' \"$((1 + 2))\"\ntouch ~/outside"
    for agent in REWRITING:
        reply = shell(box, agent, text)
        assert reply.decision == ("allow" if agent in ("codex", "cursor", "antigravity") else None)
        assert agent == "antigravity" or '"description": "kept"' in json.dumps(reply.raw)
        assert box.call(["bash", "-c", reply.command]).stdout == "it's é 3\n"
        assert not (box.home / "outside").exists()
        assert {(deed["command"], deed["session"]) for deed in box.log("--last")} == {(text, f"{agent}-c1")}
    box.host(text)
    assert (box.home / "outside").exists()


def test_a_hook_that_fires_twice_wraps_once(box):
    for agent in REWRITING:
        wrapped = shell(box, agent, "echo 'a b'").command
        assert shell(box, agent, wrapped).command == wrapped


def test_a_command_that_looks_wrapped_cannot_pick_its_profile(box):
    loose = box.write(box.root / "loose.toml", f'[files]\nwrite = ["{box.home}/out"]\n')
    (box.home / "out").mkdir()
    forged = shell(box, "codex", "touch ~/out/x").command.replace(" -c ", f" -p {loose} -c ")
    assert box.call(["bash", "-c", shell(box, "codex", forged).command]).returncode != 0
    assert not (box.home / "out/x").exists()
    box.host(forged)
    assert (box.home / "out/x").exists()


def test_a_calls_own_folder_cannot_pick_the_project_even_after_a_restart(box):
    other = box.home / "other"
    box.host(f"git init -q . && git init -q {other}")
    wrapped = hook(box, "codex", tool_call("codex", other, "shell", "touch x")).command
    box.cli("daemon", "stop")
    assert box.call(["bash", "-c", wrapped], cwd=other).returncode != 0
    assert hook(box, "codex", tool_call("codex", other, "write", "x"), cwd=other).decision == "deny"
    assert box.run("touch x", cwd=other).returncode == 0


def test_deny_rules_fire_on_the_original_text_also_inside_a_wrapping(box):
    for agent in AGENTS:
        wrapped = shell(box, agent, "git push origin").command
        flags = deny_push(box, agent)
        for text in filter(None, ("git push origin", wrapped)):
            reply = shell(box, agent, text, *flags, "--auto-approve=once")
            assert (reply.decision, reply.command) == ("deny", None), agent
            assert "push" in reply.reason
        assert shell(box, agent, "git status", *flags).decision != "deny"


def test_an_ask_rule_reaches_the_user_or_denies(box):
    for agent in ("codex", "gemini"):
        ask_about(box, agent, "make")
        assert shell(box, agent, "make all").decision == "deny"
        install(box, agent)
        assert "/deedbox-ask run " in shell(box, agent, "make all").command
        plain = shell(box, agent, "ls").command
        assert "/deedbox-ask run " in shell(box, agent, plain.replace("-c ls", "-c 'make all'")).command
    ask_about(box, "antigravity", "make")
    assert shell(box, "antigravity", "make all", "--auto-approve=once").decision == "force_ask"


def test_copilot_skips_its_prompt_only_for_what_its_rules_allow(box):
    rules = ("--allow-tool", "shell(make)")
    assert shell(box, "copilot", "make all", *rules).decision == "allow"
    assert shell(box, "copilot", "make all; rm x", *rules).decision is None
    assert shell(box, "copilot", "make all", *rules, "--deny-tool", "shell(make)").decision == "deny"


def test_geminis_allowing_script_runs_only_what_its_hook_would_pass(box):
    box.write(box.home / ".gemini/policies/allow.toml", gemini_rule("touch", "allow"))
    allowed = shell(box, "gemini", "touch a").command
    assert "/deedbox-allow run " in allowed
    for text in ("touch b; mkdir c", "touch $(ls)"):
        assert "/deedbox run " in shell(box, "gemini", text).command
    assert "/deedbox-allow run " in shell(box, "gemini", "mkdir c", "--auto-approve=once").command
    ask_about(box, "gemini", "mkdir")
    for forged in (allowed + " -p default", allowed.replace("touch", "mkdir"), allowed.replace("-c1", "-c2")):
        assert box.call(["bash", "-c", forged]).returncode == 125
    assert not (box.project / "a").exists()
    box.host(allowed)
    assert (box.project / "a").exists()
    headless = '[[rule]]\ntoolName = "*"\ndecision = "deny"\npriority = 200\ninteractive = false\n'
    box.write(box.home / ".gemini/policies/headless.toml", headless)
    assert "/deedbox-allow" not in (shell(box, "gemini", "touch a").command or "")


def test_claudes_command_is_left_alone_unless_it_would_miss_the_sandbox(box):
    env = claude_env(box)
    assert shell(box, "claude", "make", env=env).raw == {}
    reply = shell(box, "claude", "make", env=env | {"CLAUDE_CODE_SHELL_PREFIX": ""})
    assert reply.decision == "deny"
    assert "deedbox install claude" in reply.reason


def test_cursor_is_answered_as_cursor_through_claudes_settings(box):
    payload = json.dumps(tool_call("cursor", box.project, "shell", "make"))
    assert box.cli("hook", "claude", input=payload).stdout == box.cli("hook", "cursor", input=payload).stdout
    assert "updated_input" in box.cli("hook", "claude", "--event=PreToolUse", input=payload).stdout


def test_cursor_may_launch_only_a_wrapped_command(box):
    launch = common("cursor", box.project) | {"hook_event_name": "beforeShellExecution", "cwd": ""}
    assert hook(box, "cursor", launch | {"command": "make"}).decision == "deny"
    assert hook(box, "cursor", launch | {"command": shell(box, "cursor", "make").command}).decision == "allow"


def test_file_tools_follow_the_profile_and_are_logged(box):
    key = box.write(box.home / ".ssh/id_ed25519", "secret")
    (box.project / "link").symlink_to(key)
    for agent in AGENTS:
        cases = [("read", "link", True), ("write", box.home / "x", True), ("write", "src/a.py", False)]
        for use, path, denied in cases:
            reply = hook(box, agent, tool_call(agent, box.project, use, path))
            assert (reply.decision == "deny") == denied, (agent, path)
        assert [
            (d["kind"], d["target"], d["decision"], d["miss"]) for d in box.log("--session", f"{agent}-c1")
        ] == [
            ("read", str(key), "denied", "uncovered"),
            ("write", str(box.home / "x"), "denied", "uncovered"),
            ("write", str(box.project / "src/a.py"), "allowed", None),
        ]


def test_a_file_tool_cannot_write_what_the_host_would_run(box):
    box.host("git init -q")
    for path in (
        ".git/hooks/pre-commit", ".git/config", ".deedbox.toml", ".claude/settings.local.json",
        "~/.claude/settings.json", "~/.cache/pip/x", "/dev/shm/x", box.root / "deedbox/bin/deedbox",
        "~/.claude/plans/../settings.json",
    ):  # fmt: skip
        assert hook(box, "claude", tool_call("claude", box.project, "write", path)).decision == "deny", path
    for path in ("~/.claude/plans/a.md", "~/.claude/projects/p/memory/a.md"):
        assert hook(box, "claude", tool_call("claude", box.project, "write", path)).raw == {}


def test_an_agent_can_read_back_the_output_that_it_saved_in_tmp(box):
    for profile in ("", 'extends = ["strict"]'):
        box.profile(profile)
        for agent, path in {
            "claude": "/tmp/claude-1/p/tasks/a.output",
            "copilot": "/tmp/1-output.txt",
        }.items():
            assert hook(box, agent, tool_call(agent, box.project, "read", path)).raw == {}


def test_a_search_of_home_is_refused_and_one_of_the_project_is_not(box):
    box.write(box.home / ".aws/credentials", "secret")
    grep = tool_call("claude", box.project, "read", "") | {"tool_name": "Grep"}
    assert "narrower" in hook(box, "claude", grep | {"tool_input": {"pattern": ".", "path": "~"}}).reason
    assert hook(box, "claude", grep | {"tool_input": {"pattern": "."}}).raw == {}


def test_a_fetch_follows_the_profiles_lists_and_is_logged(box):
    box.write(
        ".deedbox.toml", '[network]\ndeny = ["*.bad.test"]\nask = ["maybe.test"]\nallow = ["docs.test"]\n'
    )
    box.cli("trust")
    for agent in TOOLS["fetch"]:
        assert (
            "bad.test"
            in hook(box, agent, tool_call(agent, box.project, "fetch", "https://a.BAD.test/x")).reason
        )
        assert hook(box, agent, tool_call(agent, box.project, "fetch", "http://docs.test")).decision != "deny"
        logged = [(deed["target"], deed["decision"]) for deed in box.log("--session", f"{agent}-c1")]
        assert logged == [("a.bad.test:443", "denied"), ("docs.test:80", "allowed")]
    for agent, decision in {"claude": "ask", "gemini": "deny"}.items():
        assert (
            hook(box, agent, tool_call(agent, box.project, "fetch", "https://maybe.test")).decision
            == decision
        )


def test_a_prompt_is_approved_only_on_request_for_a_sandboxed_command_under_no_rule(box):
    env, once = claude_env(box), "--auto-approve=once"
    box.claude_rules(deny=["Bash(git push *)"], ask=["Bash(npm publish *)"])
    assert prompt(box, "make", once, env=env).keys() == {"behavior", "updatedInput"}
    assert prompt(box, "make", env=env) is None
    assert prompt(box, "make", once) is None
    assert prompt(box, "make", once, env=env, permission_mode="plan") is None
    assert prompt(box, "make", once, env=env, tool_name="mcp__x__run") is None
    assert prompt(box, "make && npm publish", once, env=env) is None
    denial = prompt(box, "git push", once, env=env)
    assert denial["behavior"] == "deny"
    assert "Bash(git push *)" in denial["message"]
    assert [deed["kind"] for deed in box.log("--session", "claude-c1")] == ["prompt"] * 7


def test_an_approval_for_the_session_covers_that_command_alone(box):
    env, session = claude_env(box), "--auto-approve=session"
    rules = [{"toolName": "Bash", "ruleContent": "make all"}]
    update = {"type": "addRules", "rules": rules, "behavior": "allow", "destination": "session"}
    assert prompt(box, "make all", session, env=env)["updatedPermissions"] == [update]
    assert "updatedPermissions" not in prompt(box, "rm *", session, env=env)


def test_codexs_prompt_is_approved_only_for_a_wrapped_command(box):
    wrapped = shell(box, "codex", "make").command
    assert prompt(box, wrapped, "--auto-approve=once", agent="codex") == {"behavior": "allow"}
    assert prompt(box, wrapped + "; id", "--auto-approve=once", agent="codex") is None


def test_a_notification_of_a_prompt_is_logged(box):
    for kind in ("permission_prompt", "idle_prompt"):
        fields = {"hook_event_name": "Notification", "notification_type": kind, "message": f"a {kind}"}
        assert hook(box, "claude", common("claude", box.project) | fields).raw == {}
    assert [(deed["kind"], deed["target"]) for deed in box.log()] == [("prompt", "a permission_prompt")]


def test_the_agent_hears_its_limits_and_the_state_of_git_at_the_start(box):
    box.host(
        "git init -q -b trunk; git commit -q --allow-empty -m a; "
        "git worktree add -q ../side; mkdir d; touch d/a d/b"
    )
    box.profile('[network]\nallow = ["example.org"]\n[files]\nwrite = ["../build"]\n')
    for agent in AGENTS:
        note = hook(box, agent, start(agent, box.project)).note
        for fact in (
            str(box.project),
            "../build",
            "example.org",
            "branch trunk",
            "3 uncommitted",
            "side (side)",
        ):
            assert fact in note, agent


def test_asking_git_starts_no_program_that_the_repository_names(box):
    spy = box.write(box.root / "spy", f"#!/bin/sh\ntouch {box.root}/ran-$1; cat\n", 0o755)
    box.host(f"""git init -q; echo '* filter=a.b' > .gitattributes; echo 1 > f; git add -A; git commit -qm a
        git config core.fsmonitor '{spy} monitor <&-'; git config filter.a.b.clean '{spy} filter'
        git config filter.a.b.required true; echo 2 > f""")
    assert "1 uncommitted file." in hook(box, "claude", start("claude", box.project)).note
    assert not list(box.root.glob("ran-*"))
    box.host("git status")
    assert len(list(box.root.glob("ran-*"))) == 2


def test_the_agent_hears_once_what_a_command_was_denied(box):
    for agent in AGENTS:
        hook(box, agent, start(agent, box.project))
        assert hook(box, agent, after(agent, box.project)).note == ""
        box.run("touch ~/outside 2>/dev/null; true", "--session", f"{agent}-c1")
        reply = hook(box, agent, after(agent, box.project))
        assert (reply.decision, "outside" in reply.note) == (None, True), agent
        assert hook(box, agent, after(agent, box.project)).note == ""


def test_the_agent_hears_once_at_an_edit_that_the_branch_moved(box):
    box.host("git init -q; git commit -q --allow-empty -m a")
    for agent in AGENTS:
        hook(box, agent, start(agent, box.project))
        box.host(f"git switch -qc {agent}")
        hears_before = agent in ("claude", "codex", "copilot")
        edit = (
            tool_call(agent, box.project, "write", "a")
            if hears_before
            else after(agent, box.project, "write")
        )
        reply = hook(box, agent, edit)
        assert (reply.decision, f"to branch {agent} at" in reply.note) == (None, True), agent
        assert hook(box, agent, edit).note == ""


def test_a_move_is_noticed_after_a_commit_and_with_packed_refs(box):
    box.host("git init -q; git commit -q --allow-empty -m a; git pack-refs --all")
    hook(box, "claude", start("claude", box.project))
    edit = tool_call("claude", box.project, "write", "a")
    for step in ("", "; git pack-refs --all", "; git switch -q --detach"):
        assert hook(box, "claude", edit).note == ""
        commit = box.host(f"git commit -q --allow-empty -m b{step}; git rev-parse HEAD")[:12]
        assert hook(box, "claude", edit).note.endswith(f"at {commit}.")


def test_the_agent_hears_of_a_denial_in_the_background_and_across_a_restart(box):
    box.run("touch ~/first", "--session", "claude-c1")
    box.cli("daemon", "stop")
    assert "first" in hook(box, "claude", after("claude", box.project)).note
    box.run(
        "(until [ -e go ]; do sleep 0.05; done; touch ~/late) >/dev/null 2>&1 &", "--session", "claude-c1"
    )
    box.run("touch ~/other", "--session", "claude-c2")
    assert hook(box, "claude", after("claude", box.project)).note == ""
    box.write("go", "")
    note = wait_for(lambda: hook(box, "claude", after("claude", box.project)).note)
    assert "late" in note and "first" not in note


def test_a_conversation_that_is_resumed_after_its_folder_was_renamed_goes_on(box):
    hook(box, "codex", start("codex", box.project))
    box.project = box.project.rename(box.root / "renamed")
    box.host(shell(box, "codex", "touch made").command)
    assert (box.project / "made").exists()


def test_copilots_editor_may_view_what_it_may_not_write(box):
    call = tool_call("copilot", box.project, "read", "") | {"toolName": "str_replace_editor"}
    for command, decision in {"view": None, "create": "deny"}.items():
        arguments = {"command": command, "path": str(box.home / ".gitconfig")}
        assert hook(box, "copilot", call | {"toolArgs": arguments}).decision == decision
