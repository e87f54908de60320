"""Real interactive Claude Code, with a person at its prompts."""

from box import wait_for
from tools.agents.payloads import install
from tools.agents.screen import interactive_claude


def test_denied_asked_allowed_retried_and_then_refused(box):
    install(box, "claude", "--auto-approve=once")
    with interactive_claude(box, "--permission-mode", "default", "--allowedTools", "Bash") as screen:
        ask = "deedbox allow --write ~/"
        screen.say("go on", "mkdir ~/out", ask + "out", "mkdir ~/out", ask + "more")
        shown = screen.wait("Do you want to proceed?")
        assert f"read and write {box.home}/out?" in shown and "deedbox: denied write" in shown
        assert "no grants" in box.cli("allow", "--list").stdout
        screen.tmux("send-keys", "Enter")
        screen.wait(f"read and write {box.home}/more?")
        assert (box.home / "out").is_dir()
        screen.tmux("send-keys", "Escape")
        screen.wait("Interrupted")
    assert "more" not in box.cli("allow", "--list").stdout


def test_nothing_is_granted_in_bypass_mode(box):
    install(box, "claude")
    # Claude Code refuses this mode to root, unless it is told that it is confined already.
    box.env["IS_SANDBOX"] = "1"
    with interactive_claude(box, "--permission-mode", "bypassPermissions") as screen:
        screen.say("go on", "deedbox allow a.test")
        (result,) = wait_for(lambda: screen.model.results, 90)
    assert "only the user can grant that" in result and result.endswith("deedbox allow a.test")
    assert "no grants" in box.cli("allow", "--list").stdout
