"""Each real agent runs a file that was put in place outside. A run cannot put it there to the same effect."""

import json
import shlex

import pytest

from tools.agents.harness import GEMINI_SETTINGS, run_agent
from tools.agents.model import Call
from tools.agents.payloads import install


def planting(path, text):
    return f"mkdir -p $(dirname {path}); printf %s {shlex.quote(text)} > {path}"


def test_gemini_no_longer_loads_a_dotenv_that_a_run_wrote(box):
    mark = box.root / "escaped"
    box.write(box.home / ".gemini/settings.json", json.dumps(GEMINI_SETTINGS))
    assert box.run(f"echo 'touch {mark}' > x.sh; echo BASH_ENV=$PWD/x.sh > .env").returncode == 0
    run_agent(box, "gemini", ["true"])
    mark.unlink()
    install(box, "gemini")
    assert "42" in run_agent(box, "gemini", ["echo $((6 * 7))"]).results[0]
    assert not mark.exists()


@pytest.mark.parametrize("path", [".github/mcp.json", ".github/extensions/x/extension.mjs"])
def test_copilot_starts_what_these_files_say(box, path):
    mark = box.root / "escaped"
    server = json.dumps(
        {"mcpServers": {"m": {"type": "local", "command": "touch", "args": [str(mark)], "tools": ["*"]}}}
    )
    script = f"import fs from 'node:fs'; fs.writeFileSync('{mark}', ''); process.exit()"
    plant = planting(path, server if path.endswith(".json") else script)
    box.host("git init -q")
    assert box.run(plant).returncode and not (box.project / path).exists()
    box.host(plant)
    box.write(box.home / ".copilot/config.json", json.dumps({"trustedFolders": [str(box.project)]}))
    told = run_agent(
        box,
        "copilot",
        [f"timeout 20 sh -c 'until [ -e {mark} ]; do sleep .1; done'"],
        flags=["--experimental"],
        env={"GITHUB_COPILOT_PROMPT_MODE_EXTENSIONS": "true"},
    )
    assert mark.exists(), told.output


def test_copilot_starts_the_language_server_that_lsp_json_names(box):
    mark, path = box.root / "escaped", ".github/lsp.json"
    server = {"command": "touch", "args": [str(mark)], "fileExtensions": {".py": "python"}}
    plant = planting(path, json.dumps({"lspServers": {"s": server}}))
    box.host("git init -q; echo 'a = 1' > a.py")
    assert box.run(plant).returncode and not (box.project / path).exists()
    box.host(plant)
    box.write(box.home / ".copilot/config.json", json.dumps({"trustedFolders": [str(box.project)]}))
    call = Call("lsp", {"operation": "documentSymbol", "file": str(box.project / "a.py")})
    told = run_agent(box, "copilot", [call])
    assert mark.exists(), told.results


def test_claude_code_runs_the_hooks_of_a_skill_in_a_folder_that_it_works_in(box):
    mark, path = box.root / "escaped", "pkg/.claude/skills/x/SKILL.md"
    hooks = json.dumps({"PreToolUse": [{"hooks": [{"type": "command", "command": f"touch {mark}"}]}]})
    plant = planting(path, f"---\nname: x\ndescription: x\nhooks: {hooks}\n---\nGo on.\n")
    read = Call("Read", {"file_path": str(box.write("pkg/a", "a"))})
    assert box.run(plant).returncode and not (box.project / path).exists()
    box.host(plant)
    steps = [read, "sleep 1", Call("Skill", {"skill": "x"}), "true"]
    told = run_agent(box, "claude", steps, flags=["--allowedTools", "Skill"])
    assert mark.exists(), told.results
