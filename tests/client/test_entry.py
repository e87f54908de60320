import pkgutil

import pytest

import deedbox.cli
from deedbox.api import VERSION
from deedbox.entry import COMMANDS


def test_help_lists_every_command(box):
    listed = {line.split()[0] for line in box.cli("--help").stdout.splitlines() if line.startswith("  ")}
    names = [module.name for module in pkgutil.iter_modules(deedbox.cli.__path__)]
    assert {name.replace("-", "_") for name in listed} == {"run", "hook"} | {
        n for n in names if hasattr(__import__(f"deedbox.cli.{n}", fromlist=["main"]), "main")
    }


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_explains_itself_without_a_daemon(box, name):
    result = box.cli(name, "--help")
    assert result.returncode == 0, result.stderr
    assert f"deedbox {name}" in result.stdout
    assert not (box.root / "deedbox").exists()


def test_both_programs_tell_their_version(box):
    assert box.host("deedbox --version; deedboxd --version") == f"deedbox {VERSION}\ndeedboxd {VERSION}\n"


def test_a_typo_gets_the_nearest_command(box):
    result = box.cli("docter")
    assert (result.returncode, result.stderr) == (
        2,
        "deedbox: unknown command 'docter'. Did you mean 'doctor'?\n",
    )


def test_no_command_is_a_usage_error(box):
    result = box.cli()
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("usage:")
