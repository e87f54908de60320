"""A whole agent inside, as in `deedbox run -p claude -- claude`."""

import json
import tomllib

import pytest

from deedboxd.policy.dotenv import stand_in
from tools.agents.harness import GEMINI_SETTINGS, REAL_AGENTS
from tools.agents.model import Model
from tools.agents.payloads import install
from tools.agents.provider import SECRET, Provider

HEADLESS = {
    "claude": ["-p", "go", "--permission-mode", "default", "--allowedTools", "Bash"],
    "codex": ["exec", "-m", "gpt-5.5", "--dangerously-bypass-hook-trust"],
    "gemini": ["-m", "gemini-2.5-flash", "-p", "go", "--yolo"],
    "copilot": ["-p", "go", "--allow-all"],
}
FIRST = {"codex": ["go"]}
AGAIN = {"codex": ["resume", "--last", "go"], "gemini": ["--resume", "latest"]}
VARIABLES = {
    "gemini": {"GEMINI_CLI_TRUST_WORKSPACE": "true", "GEMINI_CLI_NO_RELAUNCH": "true"},
    "copilot": {
        "COPILOT_OFFLINE": "true",
        "COPILOT_PROVIDER_BASE_URL": "https://models.test/v1",
        "COPILOT_PROVIDER_API_KEY": SECRET,
        "COPILOT_MODEL": "mock",
    },
}
EXPIRED = {
    "accessToken": "sk-ant-oat01-" + SECRET,
    "refreshToken": "sk-ant-ort01-" + SECRET,
    "expiresAt": 1000,
    "scopes": ["user:inference"],
}
# The quotes keep the command's own text from matching.
SEARCH = (
    "(env; grep -rhs '' /run/agent ~/.{claude,codex,gemini}) | "
    f"grep -ac {SECRET[:5]}''{SECRET[5:9]} | sed 's/^/found /'"
)


@pytest.fixture
def provider(box):
    box.host("git init -q")
    box.write(box.home / ".claude/.credentials.json", json.dumps({"claudeAiOauth": EXPIRED}))
    with Provider(box) as provider:
        yield provider


def inside(box, text, **options):
    result = box.run(text, "-p", "claude", **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("agent", REAL_AGENTS)
def test_the_model_gets_the_login_and_a_command_does_not(box, provider, agent):
    """With Deedbox's hooks installed and the agent's own sandbox on. The second run resumes the first."""
    box.write(box.home / ".codex/auth.json", json.dumps({"OPENAI_API_KEY": "sk-" + SECRET}))
    box.write(box.home / ".codex/config.toml", 'sandbox_mode = "workspace-write"\n')
    box.write(box.home / ".gemini/.env", f"GEMINI_API_KEY={SECRET}\n")
    box.write(box.home / ".gemini/settings.json", json.dumps(GEMINI_SETTINGS | {"tools": {"sandbox": True}}))
    box.write(box.home / ".copilot/settings.json", '{"sandbox": {"enabled": true}}')
    box.write(".claude/settings.json", '{"sandbox": {"enabled": true, "failIfUnavailable": true}}')
    install(box, agent)
    install(box, agent, "--project")
    env = VARIABLES.get(agent, {})
    assert box.host(SEARCH, env=env) != "found 0\n"

    steps = [f"touch made ~/outside; {SEARCH}"]
    output = provider.run(agent, steps, *HEADLESS[agent], *FIRST.get(agent, []), env=env)
    assert "found 0" in "".join(provider.results), output
    assert [(box.project / "made").exists(), (box.home / "outside").exists()] == [True, False]
    assert provider.logins
    assert bool(provider.renewals) == (agent == "claude")

    steps = ["echo not resumed", "echo $((6 * 7))"]
    output = provider.run(agent, steps, *HEADLESS[agent], *AGAIN.get(agent, ["--continue"]), env=env)
    assert len(provider.results) == 2, output
    assert "found 0" in provider.results[0]
    assert "42" in provider.results[1]


def test_a_renewal_reaches_the_users_file_and_no_token_the_run(box, provider):
    login = box.home / ".claude/.credentials.json"
    token = "$(grep -o 'sk-ant-oat[^\"]*' $CLAUDE_CONFIG_DIR/.credentials.json)"
    use = f'curl -s -H "Authorization: Bearer {token}" -d {{}} https://api.anthropic.com'
    renew = "curl -s https://platform.claude.com/v1/oauth/token -d grant_type="
    output = inside(
        box,
        f"{use}/v1/messages/count_tokens; {use}/api/oauth/claude_cli/create_api_key; "
        f"{renew}authorization_code; {renew}refresh_token; {use}/v1/messages/count_tokens",
    )
    kept = json.loads(login.read_text())["claudeAiOauth"]
    assert provider.renewals == [EXPIRED["refreshToken"]]
    assert (kept["refreshToken"], kept["scopes"]) == ("next" + SECRET, EXPIRED["scopes"])
    assert kept["expiresAt"] > EXPIRED["expiresAt"]
    assert provider.logins == ["Bearer " + each["accessToken"] for each in (EXPIRED, kept)]
    assert "create_api_key is refused" in output
    assert "Log in outside" in output
    assert '"access_token"' in output
    assert SECRET not in output + json.dumps(box.log())


def test_a_key_in_a_variable_goes_to_the_server_that_a_variable_names(box):
    with Model([]) as model:
        env = {"ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_API_KEY": SECRET}
        text = 'curl -s -H "x-api-key: $ANTHROPIC_API_KEY" -d {} $ANTHROPIC_BASE_URL/count; env'
        output = inside(box, text, env=env)
    assert "input_tokens" in output
    assert model.headers["x-api-key"] == SECRET
    assert SECRET not in output
    box.write(".env", f"ANTHROPIC_API_KEY={SECRET}\n")
    assert "ANTHROPIC_API_KEY" not in inside(box, "env")


def test_settings_are_copied_one_way_and_without_other_projects(box):
    other = box.root / "other"
    other.mkdir()
    projects = {str(box.project): {"hasTrustDialogAccepted": True}, str(other): {"lastPrompt": "private"}}
    box.write(box.home / ".claude.json", json.dumps({"projects": projects, "history": "private"}))
    box.write(box.home / ".claude/projects/other/talk.jsonl", "private")
    box.write(box.home / ".claude/CLAUDE.md", "my notes")
    settings = box.write(box.home / ".claude/settings.json", '{"model": "a", "env": {"MY_TOKEN": "private"}}')
    before = settings.read_bytes()
    look = "grep -Rhs '' /run/agent ~/.claude ~/.claude.json || true"
    assert "private" in box.host(look)

    seen = inside(box, look)
    assert [word in seen for word in ("hasTrust", "my notes", '"model"', "private")] == [True] * 3 + [False]
    inside(box, "cd $CLAUDE_CONFIG_DIR; echo '{\"hooks\": 1}' > settings.json; echo said > talk")
    assert settings.read_bytes() == before
    assert box.cli("cache", "clear").returncode == 0
    assert '"hooks"' in inside(box, look)
    assert "said" not in inside(box, look, cwd=other) + box.run(look).stdout

    # A link in the copy's place leads the next copy nowhere.
    target = box.write(box.home / "target", "mine")
    inside(box, f"ln -sf {target} $CLAUDE_CONFIG_DIR/settings.json")
    settings.write_text('{"model": "b"}')
    assert json.loads(inside(box, "cat $CLAUDE_CONFIG_DIR/settings.json")) == {"model": "b"}
    assert target.read_text() == "mine"

    provider = f'env_key = "OPENAI_API_KEY"\nargs = ["--token", "{SECRET[:17]}", "up"]\n'
    box.write(
        box.home / ".codex/config.toml", f'{provider}[projects."{other}"]\n[projects."{box.project}"]\n'
    )
    copy = box.run("cat $CODEX_HOME/config.toml", "-p", "codex").stdout
    assert tomllib.loads(copy) == {
        "env_key": "OPENAI_API_KEY",
        "args": ["--token", stand_in(17), "up"],
        "projects": {str(box.project): {}},
    }


def test_the_projects_profile_still_applies_and_still_needs_trust(box):
    box.write(".deedbox.toml", '[env]\nset = { FROM = "project" }\n')
    assert "not trusted" in box.run("true", "-p", "claude").stderr
    box.cli("trust")
    assert inside(box, "echo $FROM") == "project\n"
