"""An agent's ignore file keeps text from the model, and breaks no build."""

import pytest

from box import Box
from tools.agents.payloads import hook, tool_call

IGNORED = "\ufeffnode_modules/ dist/ .env* *.csv !open.csv /private/ !private/no.txt".replace(" ", "\r\n")
CURSOR = ("--agent", "cursor")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    box = Box(tmp_path_factory.mktemp("ignored"))
    for name in ("private/no.txt", "src/private/yes.txt", "tests/rows.csv", "tests/open.csv", "dist/a.js"):
        box.write(name, "marked\n")
    box.write("node_modules/dep/index.js", "module.exports = 'built'")
    box.write(".env.example", "PORT=3000\n")
    box.write("Makefile", "all:\n\tcat tests/rows.csv dist/a.js > dist/b.js; node -p 'require(`dep`)'\n")
    box.write(".cursorignore", IGNORED)
    box.write(".gitignore", "node_modules\ndist\n")
    box.host("git init -q; git add -A; git commit -qm one")
    yield box
    box.close()


@pytest.mark.parametrize(
    "text",
    [
        "cat private/no.txt",
        "grep -rh marked private dist",
        "sh -c 'cat < tests/rows.csv'",
        "cp tests/rows.csv /tmp/x && cat /tmp/x",
        "python3 -c 'print(open(\"tests/rows.csv\").read())'",
    ],
)
def test_the_agents_own_reads_are_refused(project, text):
    result = project.run(text, *CURSOR)
    assert "marked" not in result.stdout and "deedbox allow --log-only .cursorignore" in result.stderr
    assert "marked" in project.run(text, "--agent", "claude").stdout


@pytest.mark.parametrize(
    "text",
    [
        "cat src/private/yes.txt tests/open.csv; ls private dist",
        "make -s && node -p 'require(\"dep\")'",
        "echo more >> tests/rows.csv; git stash -q; git stash pop -q; git commit -qam two",
        "tar cf /tmp/dist.tar dist; cp -r node_modules /tmp; rm -rf dist/b.js",
        "cp .env.example .env; . ./.env; echo $PORT",
    ],
)
def test_work_goes_on(project, text):
    result = project.run(f"set -e; {text}", *CURSOR)
    assert (result.returncode, result.stderr) == (0, "")


def test_geminis_files_and_what_lifts_them(box):
    def shown(*flags):
        return box.run("cat a b", "--agent", "gemini", *flags).stdout

    for name, text in {"a": "A", "b": "B", ".geminiignore": "a", ".aiexclude": "/b"}.items():
        box.write(name, text)
    assert shown() == shown("-p", box.write(box.root / "p.toml", '[files]\nwatch = "writes"')) == ""
    assert ".aiexclude" in hook(box, "gemini", tool_call("gemini", box.project, "read", "b")).reason
    assert ".aiexclude" in box.cli("why", "./b").stdout
    assert box.run(": > .geminiignore", "--agent", "gemini").returncode != 0
    box.write(".gemini/settings.json", '{"context": {"fileFiltering": {"respectGeminiIgnore": false}}} // x')
    assert shown() == "A"
    box.host("deedbox allow --log-only .aiexclude")
    assert shown() == "AB"
