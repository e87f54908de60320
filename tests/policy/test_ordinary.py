import pytest
from hypothesis import given
from hypothesis import strategies as st

from deedboxd.policy.authors import Authors
from deedboxd.policy.commands import parse_command
from deedboxd.policy.loaded_settings import masked
from deedboxd.policy.ordinary import PathFacts, is_disposable, paths_at_stake
from deedboxd.policy.roles import role_of
from policy.test_commands import program


@pytest.mark.parametrize(
    ("role", "commands"),
    [
        ("agent", "cat x; sh -c x; bash; env make; xargs make; git apply; bash /dev/stdin; sh mine.sh"),
        ("code", "python3 -c x; node -e x; unheard-of x; python3 mine.sh"),
        ("runner", "npx x; uv run x; node npm-cli.js exec x"),
        ("tool", "make; sh x.sh; python3 -m venv; node --env-file .env a.js; uv sync; node_modules/.bin/x"),
    ],
)
def test_the_role_of_a_program_that_the_text_starts(role, commands):
    for text in commands.split(";"):
        assert role_of([program(text)], "agent", "/project/mine.sh".__eq__) == role, text
        assert role_of([program(text)], "tool", bool) == "tool"


@pytest.mark.parametrize(
    ("name", "facts", "may_read", "may_change"),
    [
        ("/dist/a.js", "ignored read_ruled", True, True),
        ("/dist/a.js", "ignored tracked", False, False),
        ("/dist/a.js", "", False, False),
        ("/dist/a.js.map", "ignored read_ruled singled_out", True, True),
        ("/dist/signing.cfg", "ignored read_ruled singled_out", False, False),
        ("/dist/.env", "ignored", False, False),
        ("/gen/a", "ignored", False, True),
        ("/.data/a", "ignored read_ruled", False, False),
        ("/.venv/lib/site-packages/certifi/cacert.pem", "read_ruled singled_out", True, True),
        ("/.venv/prod.pem", "ignored", False, False),
        ("/secrets/__pycache__/a.pyc", "ignored", False, False),
        ("/home/me/.npm/a", "scratch read_ruled", True, True),
        ("/a.tmp", "made_by_tool", True, True),
    ],
)
def test_what_a_tool_may_touch(name, facts, may_read, may_change):
    facts = PathFacts(name=name, **dict.fromkeys(facts.split(), True))
    assert (is_disposable(facts, True), is_disposable(facts, False)) == (may_read, may_change)


@pytest.mark.parametrize(
    ("entry", "excused", "held"),
    [
        ("cat", "cat a", "cat .env"),
        ("sed", "sed s/a/b/ a", "sed -i s/a/b/ a"),
        ("cp", "cp a dist", "cp keys/a.pem dist"),
        ("sh -c", "sh -c x", None),
        ("cat a", None, "cat a"),
        ("python manage.py flush", None, "python manage.py flush"),
        ("python -m pytest", None, "python -m pytest"),
        ("git push", None, "git push"),
        ("curl", None, "curl x"),
    ],
)
def test_a_rule_on_a_command_that_touches_more_than_files_always_holds(entry, excused, held):
    assert not excused or paths_at_stake(program(excused), parse_command(entry)) is not None
    assert not held or paths_at_stake(program(held), parse_command(entry)) is None


def test_a_file_is_a_tools_until_someone_else_writes_it():
    authors = Authors()
    for name in "abc":
        authors.written("/p/" + name, "run", by_tool=True, is_new=True)
    authors.written("/p/old", "run", by_tool=True, is_new=False)
    authors.written("/p/b", "run", by_tool=False, is_new=False)
    authors.moved("/p/c", "/p/old", replaces=True)
    authors.run_ended("run", 10)
    assert [authors.is_tools(f"/p/{name}", 9) for name in ("a", "b", "old")] == [True, False, False]
    assert not authors.is_tools("/p/a", 11)


@given(st.lists(st.sampled_from(["A=", "CANARY", "\n", "#", '"', "'", " ", "export ", "\r\n", "B_2="])))
def test_no_value_comment_or_stray_line_of_a_dotenv_file_shows(pieces):
    text = "".join(pieces).replace("CANARYA=", "CANARY A=").replace("CANARYB", "CANARY B")
    assert b"CANARY" not in masked("/p/.env", text.encode())


def test_masked_settings_keep_what_a_program_needs_to_start():
    assert masked("/p/.env", b"PORT=3000\nPIN=1234\nNAME=CANARY\n") == b"PORT=3000\nPIN=xxxx\nNAME=masked\n"
    npmrc = (
        b"registry=https://r.test/\n//r.test/:_authToken=CANARY\n@a:registry=https://u:CANARY@r.test\nCANARY"
    )
    assert masked("/h/.npmrc", npmrc) == b"registry=https://r.test/\n"
