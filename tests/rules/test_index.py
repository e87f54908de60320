from hypothesis import given
from hypothesis import strategies as st

from deedboxd.policy.patterns import under, valid
from deedboxd.policy.text_patterns import fits
from deedboxd.rules.index import Index


@given(st.lists(st.text("ab *", max_size=9), max_size=12), st.text("ab ", max_size=12))
def test_every_pattern_that_fits_a_text_is_a_candidate_in_its_order(patterns, text):
    index = Index()
    for pattern in patterns:
        index.add(pattern, pattern)
    found = [pattern for pattern in index.candidates(text) if fits(pattern, text)]
    assert found == [pattern for pattern in patterns if fits(pattern, text)]


@given(st.lists(st.text("ab/*?[]\\ ", max_size=7), max_size=12), st.text("ab/[* ", max_size=8))
def test_every_pattern_that_covers_a_path_is_a_candidate(globs, name):
    index, path = Index(), "/p/" + name
    patterns = [valid(under("/p", glob)) for glob in globs]
    for pattern in patterns:
        index.add_path(pattern, pattern)
    assert {pattern for pattern in patterns if pattern.covers(path)} <= set(index.candidates(path))


def test_rules_that_start_alike_do_not_all_become_candidates():
    index = Index()
    for number in range(5000):
        index.add(f"*git task{number} *", number)
    assert len(index.candidates("git task1234 x")) < 50
