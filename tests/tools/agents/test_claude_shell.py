import pytest
from hypothesis import given
from hypothesis import strategies as st

from deedbox.fast.claude_shell import split
from tools.agents.payloads import install

PREAMBLE = "source /none 2>/dev/null || true && { 'eval' 'case x in '\"'\"''\"'\"') ;; esac' || :; } && eval "
PIECES = st.sampled_from(
    ["'", '"', "a", "\n", " && eval ", " < /dev/null", " && pwd -P >| /x-cwd", "'\"'\"'"]
)


def as_claude_sends(command, cwd_file="/t/claude-1-cwd"):
    quoted = "'" + command.replace("'", "'\"'\"'") + "'"
    return f"{PREAMBLE}{quoted} < /dev/null && pwd -P >| {cwd_file}"


@pytest.fixture
def prefix(box):
    install(box, "claude")
    return lambda text, **env: box.call([box.root / "deedbox/bin/claude-shell", text], env=env)


@given(st.lists(PIECES, min_size=1).map("".join))
def test_the_command_and_the_cwd_file_are_found_whatever_the_command_says(command):
    assert split(as_claude_sends(command).encode())[1:] == (command.encode(), b"/t/claude-1-cwd")


def test_a_lone_word_and_a_quoted_cwd_file_are_understood():
    assert split(f"{PREAMBLE}pwd && pwd -P >| '/a b/claude-1-cwd'".encode())[1:] == (
        b"pwd",
        b"/a b/claude-1-cwd",
    )


def test_a_cd_comes_back_only_after_success(box, prefix):
    cwd_file = box.root / "claude-1-cwd"
    assert prefix(as_claude_sends("mkdir d; cd d; exit 3", cwd_file)).returncode == 3
    assert not cwd_file.exists()
    assert prefix(as_claude_sends("cd d", cwd_file)).stderr == ""
    assert cwd_file.read_text() == f"{box.project}/d\n"


def test_only_what_claude_marks_as_a_hook_or_server_runs_outside(box, prefix):
    escape, marked = "touch ~/outside", {"CLAUDE_PROJECT_DIR": str(box.project)}
    prefix(escape)
    prefix(f"CLAUDE_PROJECT_DIR=/ {escape}")
    prefix(escape, **marked, AI_AGENT="claude-code_9_agent")
    prefix(as_claude_sends(escape, box.root / "claude-1-cwd"), **marked)
    assert len(box.log("--denied")) == 4
    assert not (box.home / "outside").exists()
    prefix(escape, **marked)
    assert (box.home / "outside").exists()


def test_the_strict_profile_lets_a_command_load_claudes_snapshot(box, prefix):
    box.profile('extends = ["strict"]\n')
    snapshot = box.write(box.home / ".claude/shell-snapshots/snapshot-bash-1.sh", "greet() { echo hi; }\n")
    result = prefix(as_claude_sends("greet", box.root / "claude-1-cwd").replace("/none", str(snapshot)))
    assert (result.stdout, result.stderr) == ("hi\n", "")
