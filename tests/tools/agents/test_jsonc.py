import json

from hypothesis import given
from hypothesis import strategies as st

from deedboxd.policy import jsonc

TEXT = st.text('a/*"\\,:]}é\n ', max_size=5)
VALUES = st.recursive(
    st.none() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)
DOCUMENTS = st.dictionaries(TEXT, VALUES, max_size=4)
LINE_ENDS = st.sampled_from(["\n", "\r\n", ' // it\'s "x", }\n', " /* ] , */\r\n"])


def written(document, indent, line_end):
    return json.dumps(document, indent=indent).replace("\n", line_end) + line_end


@given(DOCUMENTS, st.sampled_from([None, 2, "\t"]), LINE_ENDS, VALUES)
def test_adding_then_removing_gives_the_same_text(document, indent, line_end, value):
    text = written(document, indent, line_end)
    added = jsonc.add(jsonc.add(text, ("hooks", "Pre", -1), value), ("hooks", "Pre", -1), 2)
    assert jsonc.load(added) == document | {"hooks": {"Pre": [value, 2]}}
    assert jsonc.remove(added, ("hooks",)) == text


@given(DOCUMENTS, st.sampled_from([None, 2]), LINE_ENDS)
def test_any_key_can_be_removed(document, indent, line_end):
    for key in document:
        left = jsonc.remove(written(document, indent, line_end), (key,))
        assert jsonc.load(left) == {other: value for other, value in document.items() if other != key}


def test_new_lines_follow_the_files_indent_and_line_ends():
    text = '{\r\n\t"a": 1 // why\r\n}\r\n'
    assert jsonc.add(text, ("b", -1), 2) == '{\r\n\t"a": 1, // why\r\n\t"b": [\r\n\t\t2\r\n\t]\r\n}\r\n'


def test_removal_never_pulls_text_into_a_comment():
    assert jsonc.load(jsonc.remove('{"a": 1, // why\n "b": 2, "c": 3}', ("b",))) == {"a": 1, "c": 3}
    assert jsonc.load(jsonc.remove('{"a": 1, // why\n "b": 2}', ("b",))) == {"a": 1}
