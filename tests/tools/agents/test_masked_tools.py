"""An agent's own file tools do not print what a run sees masked."""

from tools.agents.payloads import TOOLS, deny_push, hook, tool_call

DOTENV = "PORT=3000\nAPI_TOKEN=Zq81hTw0pLm3Vx7c\n"


def decision(box, agent, use, path):
    return hook(box, agent, tool_call(agent, box.project, use, str(path))).decision


def test_a_masked_file_is_neither_read_nor_overwritten(box):
    box.write("a/.env", DOTENV)
    box.write(".env.example", DOTENV)
    box.write(box.home / ".npmrc", "//a.test/:_authToken=Zq81hTw0pLm3Vx7c\n")
    box.write(box.home / ".cache/tool/token", "")
    for agent in TOOLS["read"]:
        assert decision(box, agent, "read", "a/.env") == "deny"
        assert decision(box, agent, "read", ".env.example") != "deny"
    for use, path in (("write", "a/.env"), ("read", "~/.npmrc"), ("read", "~/.cache/tool/token")):
        assert decision(box, "claude", use, path) == "deny"
    box.write(".npmrc", "//a.test/:_authToken=Zq81hTw0pLm3Vx7c\n")
    box.host("git init -q; git remote add origin https://me:Zq81hTw0pLm3Vx7c@a.test/r")
    assert [decision(box, "claude", "read", path) for path in (".npmrc", ".git/config")] == ["deny"] * 2
    box.host("deedbox allow API_TOKEN")
    assert decision(box, "claude", "read", "a/.env") != "deny"


def test_an_exported_value_is_masked_in_the_log_of_a_refused_command(box):
    value = "Zq81hTw0pLm3Vx7cK2dR9sYb"
    box.write(".env", f"ALERTS={value}\n")
    deny_push(box, "codex")
    call = tool_call("codex", box.project, "shell", f"git push origin {value}")
    assert hook(box, "codex", call, env={"ALERTS": value}).decision == "deny"
    assert "git push origin" in str(box.log()) and value not in str(box.log())


def test_only_a_search_that_could_print_the_file_is_refused(box):
    def refused(**arguments):
        call = tool_call("claude", box.project, "read", "") | {"tool_name": "Grep", "tool_input": arguments}
        return hook(box, "claude", call).decision == "deny"

    box.write("a/.env", DOTENV)
    box.host("git init -q")
    assert refused(pattern="api_tok.n")
    assert not refused(pattern="something else")
    assert not refused(pattern="TOKEN", glob="*.{js,ts}")
    box.write(".gitignore", ".env\n")
    assert not refused(pattern="TOKEN")
    assert refused(pattern="TOKEN", glob=".env*")
    assert refused(pattern="TOKEN", path="a/.env")
