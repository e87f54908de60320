import contextlib
import ssl

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deedboxd.warden.walls.gateway.host_check import Forbidden, HostCheck, Malformed


def hello(name):
    out = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), out, server_hostname=name).do_handshake()
    return out.read()


def requests(name):
    first = b"POST / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 2\r\n\r\nhi"
    return first + f"GET / HTTP/1.1\r\nHost: {name}\r\n\r\n".encode()


def feed(data, size):
    check = HostCheck("a.test".__eq__, allow_h2c=False)
    return b"".join(check.feed(data[at : at + size]) for at in range(0, len(data), size))


@pytest.mark.parametrize("size", [1, 7, 9999])
@pytest.mark.parametrize("make", [hello, requests])
def test_only_the_allowed_name_passes_however_the_bytes_are_split(make, size):
    assert feed(good := make("a.test"), size) == good
    with pytest.raises(Forbidden):
        feed(make("b.test"), size)


@given(st.sampled_from([b"", b"\x16\x03\x01\0\x09\x01", b"GET / HTTP/1.1\r\n"]), st.binary())
def test_any_bytes_pass_unchanged_or_are_refused(start, rest):
    with contextlib.suppress(Malformed, Forbidden):
        assert (start + rest).startswith(feed(start + rest, 5))


HEAD = b"POST / HTTP/1.1\r\nHost: a.test\r\n"
CHUNKED = HEAD + b"Transfer-Encoding: chunked\r\n\r\n"


@pytest.mark.parametrize(
    "data",
    [
        HEAD + b"A:" + b" " * 300 + b"b\r\n\r\n",
        CHUNKED + b"1;" + b"\t" * 300 + b"b\r\n",
        CHUNKED + b"0\r\nA: b\r\nC:" + b" " * 300 + b"d\r\n\r\n",
        b"\x16\x03\x01\0\0" * 300,
        b"GET /" + b"a" * 70_000,
    ],
    ids=["header", "chunk size", "trailer", "empty records", "request line"],
)
@pytest.mark.parametrize("size", [3, 99999])
def test_what_would_take_long_to_read_is_refused(data, size):
    with pytest.raises(Malformed):
        feed(data, size)


@pytest.mark.parametrize("size", [1, 3, 9999])
def test_a_body_may_be_all_blanks(size):
    blanks = b" " * 511 + b"\n"
    data = CHUNKED + (b"200\r\n" + blanks + b"\r\n") * 2 + b"0\r\n\r\n"
    data += HEAD + b"Content-Length: 512\r\n\r\n" + blanks
    assert feed(data * 2, size) == data * 2
