"""The parsers of what a step or a checkout wrote."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deedboxd.policy.git_tokens import with_tokens, without_tokens
from deedboxd.tools.ci.carried_variables import Carried, parse_variables

NAMES = st.text("ab_", min_size=1)
CONFIG_LINES = ["[http]", "extraheader = s3cret", "url = https://a:s3cret@h/", "# c", "", "x = y\r"]


@given(st.dictionaries(NAMES, st.text("ab=<\n é")))
def test_any_value_survives_a_delimiter(variables):
    text = "".join(f"{name}<<END\n{value}\nEND\n" for name, value in variables.items())
    assert dict(parse_variables(text)) == variables


@given(st.text("A=<\n\0\r"), st.text("/a:\n\0"))
def test_whatever_a_step_writes_leaves_an_environment_that_linux_takes(variables, folders):
    carried = Carried()
    carried.take(variables, folders, {})
    env = carried.applied({"PATH": "/bin"}, {})
    assert env["PATH"].endswith("/bin")
    assert all(name and "=" not in name and "\0" not in name + value for name, value in env.items())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("oops", "line 2 is not NAME=value"),
        ("B<<END\nb", "no closing delimiter"),
        ("BASH_ENV=x", "the workflow's `env:`"),
        ("B=" + "b" * 200_000, "120 KiB"),
    ],
    ids=["line", "delimiter", "reserved", "size"],
)
def test_what_is_left_out_is_named_and_the_rest_is_kept(text, cause):
    carried = Carried()
    [problem] = carried.take("A=a\n" + text, "", {})
    assert cause in problem and carried.applied({"PATH": "/bin"}, {}) == {"A": "a", "PATH": "/bin"}


@given(st.lists(st.sampled_from(CONFIG_LINES)))
def test_tokens_that_were_taken_out_come_back(lines):
    config = "\n".join(lines).encode()
    assert b"s3cret" not in without_tokens(config)
    assert with_tokens(without_tokens(config), config) == config
