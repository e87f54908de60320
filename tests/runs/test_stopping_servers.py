"""An agent can stop a server by its port, in the way that its run names."""

import re

from box import wait_for
from warden.walls.gateway.steps import free_port, listens


def agent(box, conversation, text, *flags, **options):
    return box.run(text, "--agent", "claude", "--session", f"claude-{conversation}", *flags, **options)


def serve(box, conversation, port, *flags, folder=".", **options):
    server = f"python -m http.server -b 127.0.0.1 -d {folder} {port} &>/dev/null &"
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
    assert "stopped `python" in agent(box, "new", f"deedbox session stop {port}").stdout
    wait_for(lambda: not listens(port))


def serving(box):
    """The conversations that have a server."""
    sessions = box.cli("session", "list").stdout.split("claude-")[1:]
    return {text.split()[0] for text in sessions if "listens on" in text}


def test_another_conversation_hears_only_the_programs_name(box):
    port = free_port()
    serve(box, "old", port, folder="a-private-word")
    assert "a-private-word" in agent(box, "old", "ps -ww -eo args").stdout
    told = (
        agent(box, "new", "pgrep nothing").stderr + agent(box, "new", f"deedbox session stop {port}").stdout
    )
    assert told.count("`python`") == 2 and "a-private-word" not in told


def test_a_private_server_stays_so_after_a_run_that_shares(box):
    port = free_port()
    serve(box, "private", port, "-p", "strict")
    agent(box, "private", "true")
    stop = f"pgrep nothing; deedbox session stop {port}"
    refused = agent(box, "new", stop).stderr
    assert "no conversation of this project" in refused and "To stop it" not in refused
    serve(box, "shared", port)
    assert agent(box, "new", stop).returncode == 0 and serving(box) == {"private"}


def test_of_two_servers_on_a_port_only_the_one_that_is_reached_is_stopped_and_that_is_logged(box):
    port = free_port()
    stop = f"deedbox session stop {port}"
    agent(box, "second", "true")
    for conversation in ("first", "second", "third"):
        serve(box, conversation, port)
    assert "claude-second, claude-third" in agent(box, "first", stop).stderr
    assert serving(box) == {"first", "second", "third"}
    assert agent(box, "new", stop).returncode == 0 and serving(box) == {"second", "third"}
    logged = box.cli("log", "--session", "claude-new", "--json").stdout
    assert f"stops `python` of claude-first, on port {port}" in logged
