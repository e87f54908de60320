import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from box import wait_for
from logs import deed, push, store


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        server = self.server
        good = server.up and len(body) < 4 << 20 and (self.path, self.headers["x-team"]) == ("/v1/logs", "a")
        if good:
            for resource in ExportLogsServiceRequest.FromString(body).resource_logs:
                for record in resource.scope_logs[0].log_records:
                    server.records.append({pair.key: pair.value for pair in record.attributes})
        self.send_response(200 if good else server.refusal)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver(box):
    """Its port is bound, but refuses connections until it is started."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Receiver, bind_and_activate=False)
    server.server_bind()
    server.up, server.refusal, server.records = True, 401, []
    thread = threading.Thread(target=server.serve_forever, args=[0.05])
    server.start = lambda: (server.server_activate(), thread.start())
    server.targets = lambda: [record["deedbox.target"].string_value for record in server.records]
    settings = f'[otlp]\nendpoint = "http://127.0.0.1:{server.server_port}"\nheaders = {{ x-team = "a" }}'
    box.write(box.root / "deedbox/daemon.toml", settings).parent.chmod(0o700)
    yield server
    if thread.is_alive():
        server.shutdown()
    server.server_close()


def test_deeds_reach_the_receiver_masked_and_in_requests_that_it_takes(box, log, receiver):
    receiver.start()
    command = "TOKEN=abc123xyz make " + "x" * 100_000
    store(log, "r", [push(), *(deed(f"/p/\udcff{n}") for n in range(1500))], command)
    box.cli("daemon", "start")
    wait_for(lambda: len(receiver.records) == 1501)
    first = receiver.records[0]
    assert first["deedbox.miss"].string_value == "evaded"
    assert first["deedbox.command"].string_value.startswith("TOKEN=[masked] make")
    assert [word.string_value for word in first["deedbox.argv"].array_value.values] == [
        "git",
        "push",
        "origin",
    ]
    assert receiver.targets()[1] == r"/p/\xff0"
    assert len({record["log.record.uid"].string_value for record in receiver.records}) == 1501


def test_outages_and_a_restart_lose_nothing_and_repeat_nothing(box, log, receiver):
    def waits():
        return "waiting to be exported" in box.cli("log").stderr

    store(log, "a", [deed("nobody listens")])
    wait_for(waits)
    receiver.start()
    wait_for(lambda: not waits())
    receiver.up = False
    store(log, "b", [deed("it refuses")])
    wait_for(waits)
    box.cli("daemon", "stop")
    store(log, "c", [deed("no daemon")])
    receiver.up = True
    box.cli("daemon", "start")
    wait_for(lambda: len(receiver.records) >= 3)
    assert receiver.targets() == ["nobody listens", "it refuses", "no daemon"]


def test_a_bad_request_is_not_sent_again_and_holds_up_no_other(box, log, receiver):
    receiver.up, receiver.refusal = False, 400
    receiver.start()
    store(log, "a", [deed("rejected")])
    wait_for(lambda: "rejected 1 deeds" in box.cli("log").stderr)
    receiver.up = True
    store(log, "b", [deed("later")])
    wait_for(receiver.targets)
    assert receiver.targets() == ["later"]


def test_a_redirect_is_no_delivery(box, log, receiver):
    receiver.up, receiver.refusal = False, 302
    receiver.start()
    store(log, "a", [deed("behind a login page")])
    wait_for(lambda: "HTTP status 302" in box.cli("log").stderr)
    receiver.up = True
    wait_for(lambda: receiver.targets() == ["behind a login page"])


def test_a_tls_receiver_gets_nothing_until_its_authority_is_trusted(box, log, receiver):
    folder = box.root / "deedbox"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout key.pem -out ca.pem"
    box.host(f"{make} -subj /CN=receiver -addext subjectAltName=IP:127.0.0.1", cwd=folder)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "ca.pem", folder / "key.pem")
    receiver.socket = tls.wrap_socket(receiver.socket, server_side=True)
    receiver.start()
    settings = (folder / "daemon.toml").read_text().replace("http:", "https:")
    box.write(folder / "daemon.toml", settings)
    store(log, "a", [deed("private")])
    wait_for(lambda: "certificate verify failed" in box.cli("log").stderr)
    assert receiver.records == []
    box.write(folder / "daemon.toml", settings + '\nca_file = "ca.pem"')
    wait_for(lambda: receiver.targets() == ["private"])
