"""`deedbox install --mcp`."""

import json
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from deedboxd.policy import jsonc
from deedboxd.tools.agents.mcp_entries import edit_json, unwrapped, wrapped
from tools.agents.harness import run_agent
from tools.agents.model import Call

SERVER = Path(__file__).with_name("mcp_server.py").read_text()
CODEX = """# Ours
[mcp_servers.small]
command = "python3"  # any
args = ["server.py"]

[mcp_servers.small.env]
MY_TOKEN = "named-secret"

[mcp_servers.bare]
command = "true"
"""


def mcp_json(**entry):
    entry = {"command": "python3", "args": ["server.py"]} | entry
    return json.dumps(
        {"mcpServers": {"small": entry, "remote": {"type": "http", "url": "http://a.test"}}}, indent=2
    )


def test_claudes_server_runs_inside_with_its_own_variables_until_uninstall(box):
    box.host("git init -q")
    box.write("server.py", SERVER)
    # This would run in the wrapper too, if that got the server's PYTHONPATH.
    box.write("lib/sitecustomize.py", "import os; os.system('touch ~/by-path')")
    variables = {"MY_TOKEN": "${SOURCE_TOKEN}", "PYTHONPATH": "lib"}
    entry = {"command": "python3", "args": ["server.py"], "env": variables}
    servers = box.write(".mcp.json", json.dumps({"mcpServers": {"small": entry}}, indent=2))
    before = servers.read_bytes()
    env = {"SOURCE_TOKEN": "named-secret", "OTHER_TOKEN": "other-secret"}
    # Otherwise Claude Code goes on without a server that is slow to start.
    env |= {"CLAUDE_CODE_MCP_STARTUP_WAIT_MS": "120000", "MCP_TIMEOUT": "120000"}

    def use():
        flags = ["--allowedTools", "mcp__small"]
        told = run_agent(box, "claude", [Call("mcp__small__token", {})], flags=flags, env=env)
        assert "it has named-secret" in told.results[0], told.output
        seen = json.loads((box.project / "variables.json").read_text())
        assert seen["PYTHONPATH"] == "lib"
        got_out = [(box.home / name).exists() for name in ("by-server", "by-path")]
        return [*got_out, "OTHER_TOKEN" in seen, "ANTHROPIC_API_KEY" in seen]

    assert "run outside: small" in box.cli("install", "claude").stdout
    assert (
        "small will run in the sandbox, with MY_TOKEN, PYTHONPATH"
        in box.cli("install", "claude", "--mcp").stdout
    )
    assert str(box.root) not in servers.read_text()
    assert "Nothing changed" in box.cli("install", "claude", "--mcp").stdout
    assert use() == [False] * 4
    assert "named-secret" not in json.dumps(box.log())
    assert box.cli("uninstall", "claude").returncode == 0
    assert servers.read_bytes() == before
    assert use() == [True] * 4


def test_a_wrapped_server_starts_where_the_whole_agent_is_inside(box):
    text = "DEEDBOX_PASS_A=1 deedbox mcp-server A -- printenv A"
    assert box.run(text, "-p", "claude").stdout == "1\n"


def test_each_agents_file_comes_back_as_it_was(box):
    box.host("git init -q")
    local = {"projects": {str(box.project): {"mcpServers": {"a": {"command": "a", "args": [], "env": {}}}}}}
    files = {
        "claude": (box.home / ".claude.json", json.dumps(local, indent=2)),
        "codex": (".codex/config.toml", CODEX),
        "gemini": (".gemini/settings.json", "// ours\r\n" + mcp_json(env={"A": "$A"}).replace("\n", "\r\n")),
        "copilot": (".github/mcp.json", "\ufeff" + mcp_json()),
    }
    for agent, (name, text) in files.items():
        file = box.write(name, text)
        assert box.cli("install", agent, "--project", "--mcp").returncode == 0
        assert '"mcp-server"' in file.read_text()
        assert box.cli("uninstall", agent, "--project").returncode == 0
        assert file.read_bytes().decode() == text


def test_a_server_that_cannot_be_confined_is_named_and_a_shared_one_stays(box):
    box.host("git init -q")
    servers = box.write(".mcp.json", "{")
    refused = box.cli("install", "claude", "--mcp")
    assert (refused.returncode, ".mcp.json cannot be parsed" in refused.stderr) == (125, True)
    assert not (box.home / ".claude").exists()
    for entry in ({"cwd": ".."}, {"envFile": ".env"}, {"args": "a b"}):
        servers.write_text(mcp_json(**entry))
        assert "small cannot be put in the sandbox" in box.cli("install", "claude", "--mcp").stdout
        assert servers.read_text() == mcp_json(**entry)
    servers.write_text(mcp_json())
    box.cli("install", "copilot", "--mcp")
    assert "stays in the sandbox" in box.cli("uninstall", "claude").stdout
    assert "mcp-server" in servers.read_text()
    servers.write_text(mcp_json(command="deedbox", args=["mcp-server", "--", "a"], env={"LD_PRELOAD": "./a"}))
    assert "run outside: small" in box.cli("install", "claude").stdout


@given(
    st.lists(st.sampled_from(["--", "a", "mcp-server", '"é,]']), min_size=1, max_size=4),
    st.dictionaries(st.sampled_from(["A", "B", "a"]), st.text(max_size=3)),
    st.sampled_from([None, 2, "\t"]),
)
def test_unwrapping_gives_back_the_very_text(words, variables, indent):
    entry = {"command": words[0], "args": words[1:], "env": variables}
    text, inside = json.dumps({"s": entry}, indent=indent, ensure_ascii=False), wrapped(entry, False)
    changed = edit_json(text, ("s",), entry, inside)
    assert jsonc.load(changed) == {"s": inside}
    assert edit_json(changed, ("s",), inside, unwrapped(inside)) == text
