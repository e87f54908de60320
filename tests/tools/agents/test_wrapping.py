import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deedbox.api import conversation_session
from deedbox.api.folders import Folders
from deedboxd.tools.agents.launchers import Launchers
from deedboxd.tools.agents.wrapping import Wrapper

WRAPPER = Wrapper(Launchers(Folders({"DEEDBOX_HOME": "/José's box"})), "codex", "codex-1")
WRAPPED = WRAPPER.wrap("ls -l")
TEXT = st.text("ab '\"\\$`;\n\r#-é")


@given(
    st.sampled_from(["codex", "copilot"]),
    TEXT,
    st.sampled_from(["", "ask", "allow"]),
    st.lists(TEXT, max_size=2),
)
def test_unwrapping_undoes_wrapping(agent, text, under, rules):
    wrapper = Wrapper(WRAPPER.launchers, agent, "s")
    wrapped = wrapper.wrap(text, under=under, deny_tools=rules)
    assert shlex.split(wrapped)[-2:] == ["-c", text]
    assert wrapper.unwrap(wrapped) == (text, tuple(rules))
    assert wrapper.original(wrapper.wrap(wrapped)) == (text, tuple(rules))


@pytest.mark.parametrize(
    "command",
    [
        WRAPPED + "; id",
        WRAPPED + "\nid",
        WRAPPED + " > out",
        WRAPPED + " -p loose",
        WRAPPED + "$(id)",
        WRAPPED + " '",
        "DEEDBOX_HOME=/x " + WRAPPED,
        WRAPPED.replace(" -c ", " -p loose -c "),
        WRAPPED.replace(" -c ", " --mode=audit -c "),
        WRAPPED.replace(" -c ", " --deny-tool=$(id) -c "),
        WRAPPED.replace("'ls -l'", '"$(id)"'),
        WRAPPED.replace("codex-1", "codex-12"),
        WRAPPED.replace("--agent codex", "--agent gemini"),
        "deedbox run --agent codex --session codex-1 -c 'ls -l'",
    ],
)
def test_a_command_that_only_looks_wrapped_is_not(command):
    assert WRAPPER.original(command) == (command, ())


@given(st.text(), st.text())
def test_each_conversation_has_a_plain_session_name_of_its_own(one, other):
    name = conversation_session("antigravity", one)
    assert len(name) <= 64 and name.isascii() and name.replace("-", "").isalnum()
    assert (name == conversation_session("antigravity", other)) == (one == other)
