"""The parsers of what a step or a checkout wrote."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deedboxd.policy.git_tokens import with_tokens, without_tokens
from deedboxd.tools.ci.job_variables import JobVariables, for_runner, parse_variables, steers_programs

NAMES = st.text("ab_", min_size=1)
CONFIG_LINES = ["[http]", "extraheader = s3cret", "url = https://a:s3cret@h/", "# c", "", "x = y\r"]


@given(st.dictionaries(NAMES, st.text("ab=<\n é")))
def test_any_value_survives_a_delimiter(variables):
    assert dict(parse_variables(for_runner(variables))) == variables


def test_the_runner_gets_plain_variables_and_none_that_steers_a_program():
    plain = "VERSION NODE_ENV NODE_VERSION PYTHON_VERSION GIT_SHA STORE_PATH DEPLOY_ENV AWS_REGION CORE_COUNT"
    steering = """PATH HOME LD_PRELOAD NODE_PATH PYTHONPATH GIT_SSH_COMMAND GIT_CONFIG_COUNT https_proxy
        TAR_OPTIONS npm_config_script_shell PERL5OPT JAVA_TOOL_OPTIONS INPUT_TOKEN
        __PYVENV_LAUNCHER__ DEEDBOX_HOME"""
    assert list(filter(steers_programs, (plain + " " + steering).split())) == steering.split()


@given(st.text("A=<\n\0\r"), st.text("/a:\n\0"))
def test_whatever_a_step_writes_leaves_an_environment_that_linux_takes(variables, folders):
    job = JobVariables()
    job.take_variables(variables, {}, lambda name: False)
    job.take_folders(folders)
    env = job.applied({"PATH": "/bin"}, {})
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
    job = JobVariables()
    _, [problem] = job.take_variables("A=a\n" + text, {}, lambda name: False)
    assert cause in problem and job.applied({"PATH": "/bin"}, {}) == {"A": "a", "PATH": "/bin"}


@given(st.lists(st.sampled_from(CONFIG_LINES)))
def test_tokens_that_were_taken_out_come_back(lines):
    config = "\n".join(lines).encode()
    assert b"s3cret" not in without_tokens(config)
    assert with_tokens(without_tokens(config), config) == config
