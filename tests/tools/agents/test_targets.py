import pytest

from deedboxd.errors import Refusal
from deedboxd.tools.agents import targets
from deedboxd.tools.agents.events import Event, Tool


def event(**arguments):
    return Event(
        name="e", stage="before", conversation="c", origin="/p", cwd="/p", tool_name="T", arguments=arguments
    )


def files(use, value):
    return set(targets.files(event(key=value), Tool(use, ("key",)), "/home/u"))


def test_a_patch_names_every_file_that_it_touches():
    patch = (
        "*** Begin Patch\r\n*** Update File: a b\r\n*** Move to: /etc/x\r\n@@\r\n+*** Add File: no\r\n"
        "  *** Delete File: c\r\n*** Add File: d\r\n*** End Patch"
    )
    assert files("patch", patch) == {
        ("write", "/p/a b"),
        ("write", "/etc/x"),
        ("delete", "/p/c"),
        ("write", "/p/d"),
    }


@pytest.mark.parametrize(
    "name", ["~/.ssh/k", " /home/u/.ssh/k ", "../home/u/.ssh/k", "file:///home/u/%2Essh/k", "@~/.ssh/k"]
)
def test_every_spelling_of_a_path_is_read(name):
    assert ("read", "/home/u/.ssh/k") in files("read", name)


def test_a_search_starts_at_the_folder_before_its_first_wildcard():
    assert {path.rstrip("/") for _, path in files("search", ["src/a*/b", "**/*.py"])} == {"/p/src", "/p"}


@pytest.mark.parametrize(
    ("use", "value"), [("write", None), ("write", 3), ("patch", "x"), ("read", "a\0"), ("read", "\ud800")]
)
def test_a_call_whose_file_is_unclear_is_refused(use, value):
    with pytest.raises(Refusal):
        files(use, value)


@pytest.mark.parametrize(
    ("url", "port"),
    [
        ("https://BAD.test./x", 443),
        ("http://good.test@bad.test:81", 81),
        ("https://bad.test\\@good.test", 443),
        ("https:///b%61d.te\tst", 443),
        ("http:bad\u3002test", 80),
        ("bad.test/x", 443),
    ],
)
def test_a_url_is_read_as_a_browser_would(url, port):
    assert list(targets.hosts(event(url=url), Tool("fetch", ("url",)))) == [("bad.test", port)]


def test_a_prompt_names_each_of_its_urls():
    prompt = "Compare (https://a.test), [b](https://b.test) and http://c.test:81/x."
    found = targets.hosts(event(prompt=prompt), Tool("fetch", ("prompt",)))
    assert list(found) == [("a.test", 443), ("b.test", 443), ("c.test", 81)]
