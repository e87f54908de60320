import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deedboxd.errors import Refusal
from deedboxd.policy.allow_command import allow_command, shell_word
from deedboxd.policy.allow_words import host_grant, reading_of
from deedboxd.policy.deeds import Grant
from deedboxd.policy.profile import Entry, Files, Profile, Setting
from deedboxd.policy.risks import risk_of


@pytest.mark.parametrize(
    ("reading", "words"),
    [
        ("host", "a.test a.test:22 *.a.test localhost:1 db:5432 https://a.test/x 10.0.0.0/8 [::1]:80"),
        ("path", "./a.test ~/x /x .env ../b out/new"),
        ("variable", "API_KEY npm_token"),
    ],
)
def test_a_words_form_says_what_it_is(reading, words):
    assert {reading_of(word, False, {"npm_token"}) for word in words.split()} == {reading}


@pytest.mark.parametrize(
    ("word", "is_on_disk", "advice"),
    [
        ("notes.md", True, "./notes.md"),
        ("LICENSE", True, "--variable=LICENSE"),
        ("intranet", False, "--host=intranet"),
        ("a.test/docs", False, "--host=a.test"),
        ("8080", False, "localhost:8080"),
        ("KEY=hunter2", False, "allow KEY$"),
    ],
)
def test_a_doubtful_word_gets_advice(word, is_on_disk, advice):
    with pytest.raises(Refusal, match=advice):
        reading_of(word, is_on_disk, ())


def test_a_host_has_one_spelling():
    for word in ("A.test", "a.test.", "https://me:secret@a.test/x?y"):
        assert host_grant(word) == Grant("network.allow", "a.test")
    for word in ("localhost:81", "127.0.0.1:81", "[::1]:81", "http://localhost:81/"):
        assert host_grant(word) == Grant("network.host_ports", "81")


@given(st.text("a1.:/*[]-@ ~=é\0", max_size=12), st.booleans())
def test_any_word_is_read_or_refused(word, as_url):
    word = "https://" * as_url + word
    try:
        assert reading_of(word, False, ()) != "host" or host_grant(word).value
    except Refusal as refusal:
        assert str(refusal)


@given(st.lists(st.binary(min_size=1).map(lambda raw: raw.replace(b"\0", b"'$(x)!\\")), min_size=1))
def test_a_shell_reads_each_word_back(names):
    text = " ".join(shell_word(os.fsdecode(name)) for name in names)
    assert text.isprintable()
    assert subprocess.check_output(["bash", "-c", "printf '%s\\0' " + text]).split(b"\0")[:-1] == names


@pytest.mark.parametrize(
    ("grant", "arguments"),
    [
        (Grant("files.write", "./a b/\\*"), "--write '/p/a b/*'"),
        (Grant("files.show", "~/a;b"), "~/'a;b'"),
        (Grant("network.allow", "--shared"), "--host=--shared"),
        (Grant("network.allow", "gh"), "--host gh"),
        (Grant("network.host_ports", 80), "localhost:80"),
        (Grant("env.pass", "signing"), "--variable signing"),
    ],
)
def test_a_value_cannot_pass_for_anything_else(grant, arguments):
    assert allow_command(grant, "/p") == "deedbox allow " + arguments


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("network.sockets", "/run/docker.sock", "whole host"),
        ("files.write", "~", "whole host"),
        ("files.write", "~/.config", "whole host"),
        ("files.write", "~/.bashrc", "whole host"),
        ("files.show", "~/.kube/config", "a key or a login"),
        ("network.allow", "*", "to anyone"),
        ("files.write", "~/out", ""),
        ("files.show", "~/notes", ""),
    ],
)
def test_a_risky_grant_says_so(key, value, words):
    profile = Profile(files=Files(hide=(Entry("~", ""), Entry("~/.kube", ""))))
    risk = risk_of(Setting(key, value, ""), profile, "/h/p", "/h")
    assert words in risk and bool(risk) == bool(words)
