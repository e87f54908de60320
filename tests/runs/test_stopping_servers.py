"""An agent can stop a server by its port, in the way that its run names."""

import re

from box import wait_for
from warden.gateway.steps import free_port, listens


def agent(box, conversation, text, *flags, **options):
    return box.run(text, "--agent", "claude", "--session", f"claude-{conversation}", *flags, **options)


def serve(box, conversation, port, *flags, **options):
    server = f"python -m http.server -b 127.0.0.1 {port} &>/dev/null &"
    is_up = f'until [ "$(lsof -ti:{port} -sTCP:LISTEN)" = $! ]; do sleep .05; done'
    return agent(box, conversation, f"{server} {is_up}", *flags, **options)


def follow_advice(box, conversation, result):
    (advice,) = re.findall("To stop it: (.*)", result.stderr)
    assert agent(box, conversation, advice).returncode == 0


def test_an_earlier_commands_server(box):
    port = free_port()
    assert "To stop it" not in serve(box, "one", port).stderr
    wait_for(lambda: listens(port))
    assert "To stop it" not in agent(box, "one", "false").stderr
    box.write("Makefile", f"stop:\n\tfuser -k {port}/tcp\n")
    follow_advice(box, "one", agent(box, "one", "make stop"))
    wait_for(lambda: not listens(port))


def test_another_conversations_server_and_no_other_projects(box):
    port, other = free_port(), box.write("../other/file", "").parent
    serve(box, "old", port)
    for stranger in (
        agent(box, "far", f"ss -ltnp; deedbox session stop {port}", cwd=other),
        agent(box, "strict", f"ss -ltnp; deedbox session stop {port}", "-p", "strict"),
    ):
        assert "no conversation of this project" in stranger.stderr and "To stop it" not in stranger.stderr
    assert f"deedbox session stop {port}" in agent(box, "new", f"lsof -ti:{port} | xargs -r kill").stderr
    follow_advice(box, "new", serve(box, "new", port))
    old, new = box.cli("session", "list").stdout.split("claude-new")
    assert "http.server" not in old and f"listens on {port}" in new
    assert "http.server" in agent(box, "new", f"deedbox session stop {port}").stdout
    wait_for(lambda: not listens(port))
