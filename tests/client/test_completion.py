import subprocess

import pytest

from box import BIN
from deedbox.entry import COMMANDS

ASK = """
eval "$script"
COMP_WORDS=(deedbox "$@") COMP_CWORD=$#
_shtab_deedbox
printf '%s\\n' "${COMPREPLY[@]}"
"""


def script_for(shell):
    return subprocess.check_output([BIN / "deedbox", "completion", shell], text=True, env={})


@pytest.fixture(scope="module")
def offered():
    script = script_for("bash")
    return lambda line: set(
        subprocess.check_output(
            ["bash", "-c", f"script=$(cat){ASK}", "bash", *line.split(" ")], input=script, text=True
        ).split()
    )


def test_bash_offers_every_command_and_its_options(offered):
    assert offered("") >= set(COMMANDS)
    assert [name for name in COMMANDS if offered(f"{name} --hel") != {"--help"}] == []


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run --d", {"--dry-run", "--deny-tool"}),
        ("run --mode a", {"audit"}),
        ("log --mi", {"--missed"}),
        ("install co", {"codex", "copilot"}),
        ("profile show --j", {"--json"}),
        ("daemon sta", {"start", "status"}),
    ],
)
def test_bash_offers_options_values_and_actions(offered, line, words):
    assert offered(line) >= words


def test_zsh_reads_its_script():
    script = script_for("zsh")
    assert script.startswith("#compdef deedbox") and "--missed" in script
    subprocess.run(["zsh", "-fn"], input=script, text=True, check=True)
