import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deedboxd.policy.patterns import PatternIndex, PatternSet, escape, from_profile, under, within

names = st.sampled_from(["a", "b", "a.pem", ".env", "é x"])
paths = st.lists(names, min_size=1, max_size=4).map("/".join)
globs = st.lists(names | st.sampled_from(["*", "*.pem", "?", "[ab]", "**"]), min_size=1, max_size=3)
patterns = globs.filter(lambda parts: parts[-1] != "**").map("/".join)


@pytest.mark.parametrize(
    ("pattern", "path", "covered"),
    [
        (".env", "/p/deep/.env", True),
        ("./.env", "/p/deep/.env", False),
        ("build/", "/p/a/build/x", True),
        ("../shared", "/shared/x", True),
        ("~/.ssh", "/h/.ssh/id", True),
        ("~/.ssh", "/h/.sshx", False),
        ("*.pem", "/p/a\nb/c.pem", True),
        ("secrets/*", "/p/secrets/sub/key", True),
        ("*.pem", "/elsewhere/c.pem", False),
    ],
)
def test_a_profiles_pattern_is_anchored_as_users_expect(pattern, path, covered):
    assert from_profile(pattern, "/p", "/h").covers(path) == covered


@pytest.fixture(scope="module")
def ignored_by_git(tmp_path_factory):
    folder = tmp_path_factory.mktemp("git")
    subprocess.run(["git", "init", "-q", folder], check=True)

    def ask(pattern, candidates):
        (folder / ".gitignore").write_text(pattern + "\n")
        argv = ["git", "-c", "core.excludesFile=", "check-ignore", "-z", "--stdin"]
        found = subprocess.run(argv, cwd=folder, input="\0".join(candidates), capture_output=True, text=True)
        return set(found.stdout.split("\0")) - {""}

    return ask


odd_names = (
    st.lists(
        st.sampled_from(["a", "b", "*", "?", "[!a]", "[a-c]", "[]-]", "[[:digit:]]", r"\*", r"[\]]"]),
        min_size=1,
        max_size=4,
    )
    .map("".join)
    .filter(lambda name: "**" not in name)
)
odd_patterns = (
    st.lists(odd_names | st.just("**"), min_size=1, max_size=4)
    .filter(lambda parts: parts[-1] != "**")
    .map("/".join)
)
ODD_NAMES = ["a", "b", "ab", "aab", "ba1", "]", "-", "*", "a\n"]
ODD_PATHS = [*ODD_NAMES, *(f"{a}/{b}" for a in ODD_NAMES for b in ODD_NAMES)]


@given(patterns | odd_patterns, st.lists(paths, max_size=20))
def test_a_pattern_covers_what_gitignore_would(ignored_by_git, text, candidates):
    candidates = [*candidates, *(above + path for path in ODD_PATHS for above in ("", "a/", "a/b/"))]
    pattern = from_profile(text, "/p[1]", "/h")
    assert {path for path in candidates if pattern.covers("/p[1]/" + path)} == ignored_by_git(
        text, candidates
    )


@given(st.lists(patterns, max_size=4), paths)
def test_a_set_covers_what_any_of_its_patterns_does(texts, path):
    members = [under("/p", text) for text in texts]
    assert PatternSet(members).covers("/p/" + path) == any(each.covers("/p/" + path) for each in members)


@given(st.lists(patterns | paths | st.sampled_from([".", ".."]), max_size=6), st.lists(paths, max_size=4))
def test_an_index_gives_the_patterns_that_cover_a_path_in_their_order(texts, names):
    members = [under("/p", text) for text in texts]
    index = PatternIndex((each, each) for each in members)
    for path in ("/", "/p", "/pq", *("/p/" + name for name in names)):
        assert list(index.covering(path)) == [each for each in members if each.covers(path)]


@given(st.lists(patterns | paths | st.sampled_from([".", "..", r"\a", "a/**/b"]), max_size=6), paths)
def test_the_same_patterns_cover_a_path_and_the_one_that_decides_it(texts, name):
    members = [under("/p", text) for text in texts]
    index = PatternIndex((each, each) for each in members)
    for path in ("/", "/p", "/pq/" + name, "/p/" + name, f"/p/{name}/plain/file"):
        deciding = index.deciding(path)
        assert within(path, deciding)
        assert [each.covers(deciding) for each in members] == [each.covers(path) for each in members]


def test_a_plain_file_is_decided_by_the_nearest_folder_that_a_pattern_could_name():
    index = PatternIndex((under("/a/p", text), text) for text in (".", "**/*.pem", "secrets", "[a]\\*"))
    assert index.deciding("/a/p/src/deep/main.c") == "/a/p"
    assert index.deciding("/a/p/src/secrets/deep/main.c") == "/a/p/src/secrets"
    assert index.deciding("/a/p/a*/main.c") == "/a/p/a*"
    assert index.deciding("/a/p/src/key.pem") == "/a/p/src/key.pem"


@given(patterns, paths, paths, paths)
def test_folders_with_equal_remainders_have_their_contents_covered_alike(text, one, other, below):
    pattern = under("/p", text)
    one, other = "/p/" + one, "/p/" + other
    if pattern.remainders(one) == pattern.remainders(other):
        assert pattern.covers(f"{one}/{below}") == pattern.covers(f"{other}/{below}")
    if not pattern.remainders(one):
        assert not pattern.covers(f"{one}/{below}")


@given(st.text("ab*?[]\\ !#", min_size=1))
def test_an_escaped_name_names_just_itself(name):
    assert under("/p", escape(name)) == under("/p/" + name, "")
