"""Real interactive Claude Code, with a person at its prompts."""

from box import wait_for
from tools.agents.payloads import install
from tools.agents.screen import PROMPT, interactive_claude
from warden.walls.gateway.steps import free_port, listens


def test_denied_asked_allowed_retried_and_then_refused(box):
    install(box, "claude", "--auto-approve=once")
    with interactive_claude(box, "--permission-mode", "default", "--allowedTools", "Bash") as screen:
        ask = "deedbox allow --write ~/"
        screen.say("go on", "mkdir ~/out", ask + "out", "mkdir ~/out")
        shown = screen.wait(PROMPT)
        assert f"read and write {box.home}/out?" in shown and "deedbox: denied write" in shown
        assert "no grants" in box.cli("allow", "--list").stdout
        screen.answer("Enter")
        wait_for(lambda: len(screen.model.results) == 3, 90)
        assert (box.home / "out").is_dir()
        screen.say_next("once more", ask + "more")
        screen.wait(f"read and write {box.home}/more?")
        screen.answer("2")
        screen.wait("Interrupted")
    assert "more" not in box.cli("allow", "--list").stdout


def test_nothing_is_granted_in_bypass_mode(box):
    install(box, "claude")
    # Claude Code refuses this mode to root, unless it is told that it is confined already.
    box.env["IS_SANDBOX"] = "1"
    with interactive_claude(box, "--permission-mode", "bypassPermissions") as screen:
        screen.say("go on", "deedbox allow a.test")
        (result,) = wait_for(lambda: screen.model.results, 90)
    assert "only the user can allow that" in result and result.endswith("deedbox allow a.test")
    assert "no grants" in box.cli("allow", "--list").stdout


def test_a_server_opens_on_the_host_outlasts_clear_and_nothing_is_left_after_exit(box):
    install(box, "claude")
    port = free_port()
    box.write("note", "served")
    fetch = f"curl -s localhost:{port}/note"
    server = f"python -m http.server {port} & until [ -e stop ]; do sleep .1; done; kill $!"
    with interactive_claude(box, "--permission-mode", "default", "--allowedTools", "Bash") as screen:
        box.write("serve", server)
        screen.say("start it", f"sh serve &>/dev/null & until {fetch}; do sleep .1; done")
        wait_for(lambda: screen.model.results, 90)
        assert box.host(fetch) == "served"
        screen.say("/clear")
        wait_for(lambda: "start it" not in screen.text())
        screen.say("fetch it", f"{fetch} > fetched")
        wait_for(lambda: box.call(["cat", "fetched"]).stdout == "served", 90)
        assert box.cli("session", "list").stdout.count("claude-") == 2
        box.write("stop", "")
        screen.say("/exit")
        wait_for(lambda: "claude-" not in box.cli("session", "list").stdout)
    wait_for(lambda: not listens(port))
