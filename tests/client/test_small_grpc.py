"""The minimal client against grpcio's server, and its protobuf helpers against protobuf."""

import select
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from box import REPOSITORY, wait_for
from deedbox.api import DaemonGone, DeedboxError
from deedbox.api.v1 import runs_pb2
from deedbox.fast.small_grpc import Call, Message, field, unary


class Server:
    def __init__(self, path, options=()):
        self.path = str(path)
        self.sent = 0
        self.release = threading.Event()
        self.grpc = grpc.server(
            ThreadPoolExecutor(4),
            options=[("grpc.max_receive_message_length", 16 << 20), *options],
            handlers=[
                grpc.method_handlers_generic_handler(
                    "test",
                    {
                        "Same": grpc.unary_unary_rpc_method_handler(lambda request, _: request),
                        "Refuse": grpc.unary_unary_rpc_method_handler(self.refuse),
                        "Wait": grpc.unary_unary_rpc_method_handler(self.wait),
                        "Echo": grpc.stream_stream_rpc_method_handler(lambda requests, _: requests),
                        "Flood": grpc.unary_stream_rpc_method_handler(self.flood),
                    },
                )
            ],
        )
        self.grpc.add_insecure_port("unix:" + self.path)
        self.grpc.start()

    def refuse(self, request, context):
        context.abort(grpc.StatusCode.FAILED_PRECONDITION, request.decode())

    def wait(self, request, _):
        self.sent += 1
        self.release.wait()
        return request

    def flood(self, *_):
        for self.sent in range(1, 257):
            yield bytes(1 << 16)

    def dial(self):
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(self.path)
        return connection


@pytest.fixture
def server(tmp_path_factory, request):
    server = Server(tmp_path_factory.mktemp("grpc") / "s", getattr(request, "param", ()))
    yield server
    server.release.set()
    server.grpc.stop(0).wait()


def turn(call, connection, grant=True):
    if grant:
        call.grant()
    call.flush()
    poll = select.poll()
    poll.register(connection, call.poll_events())
    poll.poll(100)
    return call.receive()


def finish(call, connection):
    messages = []
    while not call.finished:
        messages += turn(call, connection)
    return messages


@given(
    st.binary(),
    st.lists(st.binary(max_size=300)),
    st.text(),
    st.floats(allow_nan=False),
    st.booleans(),
    st.integers(0, 2**32 - 1),
)
def test_protobuf_reads_the_fields_that_are_written(text, argv, session, timeout, merge, umask):
    fields = [(2, text), *((3, word) for word in argv), (4, session), (6, timeout), (8, merge), (9, umask)]
    assert runs_pb2.Start.FromString(b"".join(field(*pair) for pair in fields)) == runs_pb2.Start(
        text=text, argv=argv, session=session, timeout_seconds=timeout, merge_output=merge, umask=umask
    )


@given(st.integers(-(2**31), 2**31 - 1), st.lists(st.text()), st.binary(), st.integers(0, 2**63 - 1))
def test_what_protobuf_writes_is_read(status, notices, returned, memory):
    usage = runs_pb2.Usage(seconds=1.5, peak_memory_bytes=memory)
    ended = runs_pb2.Ended(status=status, notices=notices, returned_file=returned, usage=usage)
    message = Message(ended.SerializeToString())
    assert message.integer(1) == status
    assert [notice.decode() for notice in message.blobs(2)] == notices
    assert message.blob(6) == returned
    assert Message(message.blob(8)).integer(3) == memory
    assert 4 not in message
    assert message.text(4) == ""


@pytest.mark.parametrize("size", [0, 16_380, 65_535, 9 << 20])
def test_a_unary_call_carries_messages_larger_than_frames_and_windows(server, size):
    data = (bytes(range(251)) * (size // 251 + 1))[:size]
    assert unary(server.dial(), "/test/Same", field(1, data)).blob(1) == data


@pytest.mark.parametrize("text", ["no", "100% naïve\nand two lines", "é" * 1200])
def test_a_refusal_arrives_with_its_message(server, text):
    with pytest.raises(DeedboxError) as caught:
        unary(server.dial(), "/test/Refuse", text.encode())
    assert str(caught.value) == text


def test_an_unknown_method_and_an_oversized_request_are_errors(server):
    with pytest.raises(DeedboxError, match="Method not found"):
        unary(server.dial(), "/test/Absent", b"")
    with pytest.raises(DeedboxError, match="larger than max"):
        unary(server.dial(), "/test/Same", bytes(17 << 20))


def test_a_silent_server_times_out(server):
    with pytest.raises(DaemonGone, match=r"within 0\.1 seconds"):
        unary(server.dial(), "/test/Wait", b"", timeout=0.1)


@pytest.mark.parametrize(
    "server", [(), [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]], indirect=True
)
def test_a_stream_keeps_order_in_both_directions_under_flow_control(server):
    messages = [bytes([number]) * (number * 997) for number in range(128)]
    with server.dial() as connection:
        call = Call(connection, "/test/Echo")
        for message in messages:
            call.send(message, last=message is messages[-1])
        assert finish(call, connection) == messages
    assert call.error is None


def test_the_server_waits_while_no_window_is_granted(server):
    with server.dial() as connection:
        call = Call(connection, "/test/Flood")
        call.send(b"", last=True)
        early = []
        while len(early) < 15:
            early += turn(call, connection, grant=False)
        for _ in range(5):
            early += turn(call, connection, grant=False)
        assert len(early) == 15
        assert server.sent <= 20
        assert len(early + finish(call, connection)) == 256


PINGING = [
    ("grpc.keepalive_time_ms", 100),
    ("grpc.http2.ping_timeout_ms", 4000),
    ("grpc.keepalive_timeout_ms", 4000),
    ("grpc.http2.max_pings_without_data", 0),
]


@pytest.mark.parametrize("server", [PINGING], indirect=True)
def test_answered_pings_keep_a_call_that_a_deaf_client_loses(server):
    with server.dial() as alive, server.dial() as deaf:
        calls = Call(alive, "/test/Wait"), Call(deaf, "/test/Wait")
        for call in calls:
            call.send(b"x", last=True)
            call.flush()
        hang_up = select.poll()
        hang_up.register(deaf, select.POLLRDHUP)
        wait_for(lambda: turn(calls[0], alive) or hang_up.poll(0))
        for _ in range(5):
            turn(calls[0], alive)
        server.release.set()
        assert finish(calls[0], alive) == [b"x"]
        assert finish(calls[1], deaf) == []
        assert isinstance(calls[1].error, DaemonGone)


@pytest.mark.parametrize("grace", [30, 0])
def test_a_call_outlives_a_graceful_goaway_but_not_an_abrupt_one(server, grace):
    with server.dial() as connection:
        call = Call(connection, "/test/Wait")
        call.send(b"x", last=True)
        wait_for(lambda: turn(call, connection) or server.sent)
        server.grpc.stop(grace)
        for _ in range(4):
            turn(call, connection)
        if grace:
            server.release.set()
        assert finish(call, connection) == ([b"x"] if grace else [])
    assert call.error is None if grace else isinstance(call.error, DaemonGone)


def test_the_run_command_imports_nothing_slow():
    code = (
        "import sys; sys.path += sys.argv[1:]; import deedbox.entry, deedbox.fast.run, deedbox.fast.terminal"
    )
    argv = [sys.executable, "-IS", "-c", code + "; print(*sys.modules)", REPOSITORY / "client"]
    loaded = set(subprocess.check_output(argv, text=True).split())
    assert "deedbox.fast.small_grpc" in loaded
    assert not loaded & {
        "grpc",
        "google",
        "typing",
        "re",
        "enum",
        "argparse",
        "json",
        "collections",
        "socket",
    }
