import subprocess

import pytest

from deedboxd.rules.scripts_run import scripts_run
from deedboxd.rules.variables import expanded


@pytest.mark.parametrize(
    "text",
    [
        *("echo a/$X", 'echo "${X}"', "echo ${X:-other}", "echo ${#X}", "echo $((X + 1))", "echo `echo $X`"),
        *("X=1 echo $X", "X=${X:-1}; echo $X", "X+=1; echo $X", "echo $X; X=1", "export X; echo $X"),
        *("sh -c 'echo $X'", "echo | xargs bash -ec 'echo $X'", "eval 'echo $X'", "Y=$X; echo $Y"),
        *("cat <<E\n$X\nE", "bash <<'E'\necho $X\nE", "echo $X\n("),
        *("echo '$X'", r"echo \$X", "echo $XY X", "true # $X", "cat <<'E'\n$X\nE", "X=1; echo $X"),
        *("export X=1 && echo $X", "unset X; echo $X", "for X in 1; do echo $X; done", "X=; echo $X"),
        *("echo 1 | while read -r X; do echo $X; done", "X=1 sh -c 'echo $X'", "env X=1 sh -c 'echo $X'"),
    ],
)
def test_a_variable_counts_as_expanded_when_bash_prints_otherwise_without_it(text):
    with_it, without = (
        subprocess.run(["/bin/bash", "-c", text], env=env, capture_output=True).stdout
        for env in ({"X": "42"}, {})
    )
    assert bool(expanded(text, ["X"])) == (with_it != without)


@pytest.mark.parametrize(
    ("text", "scripts"),
    [
        ('"$DIR"/a.sh b.sh', ["$DIR/a.sh"]),
        ("A=1 timeout 5 bash -euo pipefail check src/a.py", ["check"]),
        ("node -r ./a.js b.js c.js", ["./a.js", "b.js"]),
        ("uv run --with rich hooks/a.py x.py", ["hooks/a.py"]),
        ("npx -y tsx a.ts", ["a.ts"]),
        ("cd tools && sh -c './a | cat'", ["./a", "tools/./a"]),
        ("python3 -m lint src/a.py", ["lint.py", "lint/__main__.py"]),
        ("npx prettier --write src/a.js; cat ./b.sh; python3 -c 'pass' c.py", []),
    ],
)
def test_only_what_is_run_counts_as_a_script(text, scripts):
    assert scripts_run(text) == scripts
