import socket

import grpc
import psutil
import pytest

from box import wait_for
from deedbox import Client, DeedboxError, Remote
from deedbox.api.v1 import runs_pb2, runs_pb2_grpc
from processes import daemon_of


def touch(channel):
    with channel:
        start = runs_pb2.RunRequest(start=runs_pb2.Start(text=b"touch ran"))
        return list(runs_pb2_grpc.RunsStub(channel).Run(iter([start]), timeout=60))


def ports(box):
    return [c.laddr.port for c in daemon_of(box).net_connections() if c.status == psutil.CONN_LISTEN]


def test_only_a_certificate_from_the_servers_authority_gets_in(box, server):
    def secure(signer=None):
        pair = [(signer / name).read_bytes() for name in ("ci-1.key", "ci-1.pem")] if signer else []
        credentials = grpc.ssl_channel_credentials((server.ours / "ca.pem").read_bytes(), *pair)
        return grpc.secure_channel(server.address, credentials)

    for channel in (grpc.insecure_channel(server.address), secure(), secure(server.foreign)):
        with pytest.raises(grpc.RpcError) as refused:
            touch(channel)
        assert refused.value.code() == grpc.StatusCode.UNAVAILABLE
    assert not (box.project / "ran").exists() and box.log() == []
    touch(secure(server.ours))
    assert (box.project / "ran").exists()


def test_the_sdk_says_why_it_got_no_answer(server):
    for client in (server.client(signer=server.foreign), server.client(trusted=server.foreign)):
        with pytest.raises(DeedboxError, match=r"cannot connect to 127.*signed"):
            client.run("true")
    with pytest.raises(DeedboxError, match="no profile of the server lists 'guest'"):
        server.client("guest").run("true")
    with pytest.raises(DeedboxError, match=r"cannot read .*nobody\.pem"):
        server.client("nobody").run("true")
    mixed = {"cert_file": "ci-1.pem", "key_file": "ci-2.key", "ca_file": "ca.pem"}
    with pytest.raises(DeedboxError, match="not a PEM certificate and its key"):
        Client(Remote(server.address, **{key: server.ours / name for key, name in mixed.items()})).run("true")


def test_the_port_is_open_only_while_daemon_toml_asks_for_it(box, server):
    assert ports(box) == [server.port]
    server.save("")
    wait_for(lambda: ports(box) == [])
    assert "remote" not in box.cli("daemon", "status").stdout
    with socket.create_server(("127.0.0.1", server.port)):
        server.configure()
        server.wait_until("Address already in use")
    server.wait_until("listening at")
    assert server.client().run("echo fine").stdout == b"fine\n"


def test_a_fault_closes_the_port_and_is_named(box, server):
    (server.folder / "ca.pem").write_text("")
    server.wait_until("ca.pem holds no PEM certificate")
    wait_for(lambda: ports(box) == [])
    assert box.run("echo local").stdout == "local\n"
    box.host("openssl pkey -in runner-1.key -aes256 -passout pass:abcd -out k; mv k *.key", cwd=server.folder)
    server.wait_until("locked with a passphrase")
    server.save((box.root / "deedbox/daemon.toml").read_text().replace("client_ca_file", "#"))
    server.wait_until("missing required field `client_ca_file`")
    assert ports(box) == []


def test_a_new_authority_shuts_out_the_old_one_and_ends_no_run(box, server):
    old = server.client()
    run = old.start("echo begun; cat")
    next(iter(run))
    as_windows_saves = b"\xef\xbb\xbf" + (server.foreign / "ca.pem").read_bytes().replace(b"\n", b"\r\n")
    (server.folder / "ca.pem").write_bytes(as_windows_saves)
    new = server.client(signer=server.foreign)

    def gets_in(client):
        try:
            return client.run("true").status == 0
        except DeedboxError:
            return False

    wait_for(lambda: gets_in(new))
    assert not gets_in(old)
    run.write(b"still here")
    assert run.wait().stdout == b"still here"


def test_stopping_the_daemon_tells_a_remote_run(box, server):
    client = server.client()
    run = client.start("echo begun; sleep 60")
    next(iter(run))
    assert box.cli("daemon", "stop").returncode == 0
    assert "the daemon stopped" in run.wait().notices[0]
