"""Real servers on loopback, and a resolver that the daemon takes for the machine's own."""

import base64
import contextlib
import gzip
import http.server
import os
import socket
import socketserver
import ssl
import subprocess
import threading

import dns.message
import dns.rcode
import dns.rrset
import pytest

from box import BIN, wait_for
from warden.walls.gateway.steps import seeing

NAMES = "DNS:a.test,DNS:b.test,DNS:github.com,DNS:api.github.com"


class Handler(http.server.SimpleHTTPRequestHandler):
    """Files, an echo of the login, and git's own CGI program."""

    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def answer(self, status, body, headers=()):
        self.send_response(status)
        for name, value in (*headers, ("Content-Length", len(body))):
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        site, login = self.server, self.headers.get("Authorization", "")
        site.seen.append((self.command, self.path, login))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path == "/echo":
            return self.answer(
                200, gzip.compress(login.encode()), [("Content-Encoding", "gzip"), ("X", login)]
            )
        if self.path in site.redirects:
            return self.answer(302, b"", [("Location", site.redirects[self.path])])
        basic = base64.b64encode(f"me:{site.token}".encode()).decode()
        if self.path.startswith("/private/") and login not in (
            f"Bearer {site.token}",
            f"Basic {basic}",
            site.token,
        ):
            return self.answer(401, b"", [("WWW-Authenticate", 'Basic realm="private"')])
        if self.path == "/size":
            return self.answer(200, b"%d" % len(body))
        if ".git/" not in self.path:
            self.directory = str(site.root)
            return super().do_GET()
        if site.token and not base64.b64decode(login[6:]).decode().endswith(site.token):
            return self.answer(401, b"", [("WWW-Authenticate", 'Basic realm="git"')])
        path, _, query = self.path.partition("?")
        env = os.environ | {
            "GIT_PROJECT_ROOT": str(site.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "test",
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        env["HTTP_CONTENT_ENCODING"] = self.headers.get("Content-Encoding", "")
        output = subprocess.run(["git", "http-backend"], env=env, input=body, capture_output=True).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        return self.answer(200, body, [line.split(": ", 1) for line in head.decode().splitlines()])

    do_POST = do_PUT = do_CONNECT = do_GET


class Site(http.server.ThreadingHTTPServer):
    request_queue_size = 2048

    def __init__(self, root, seen):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root, self.seen, self.token, self.redirects = root, seen, None, {}

    def handle_error(self, *_):
        pass


@pytest.fixture
def site(box):
    """HTTP and HTTPS, each on a port of its own, with a repository at /o/r.git."""
    root = box.root / "site"
    box.write(root / "hello", "hello\n")
    box.host(
        f"""openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=site \
            -addext subjectAltName={NAMES} -keyout {root}/key -out site.pem
        git init -q --bare {root}/o/r.git; git init -q {root}/seed; cd {root}/seed
        git commit -q --allow-empty -m first; git push -q ../o/r.git main"""
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(box.project / "site.pem", root / "key")
    for name in ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "PIP_CERT"):
        box.env[name] = str(box.project / "site.pem")
    seen = []
    plain, secure = Site(root, seen), Site(root, seen)
    secure.socket = context.wrap_socket(secure.socket, server_side=True, do_handshake_on_connect=False)
    secure.plain, secure.port = plain.server_port, secure.server_port
    for server in (plain, secure):
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    yield secure
    for server in (plain, secure):
        server.shutdown()
        server.server_close()


@pytest.fixture
def serve():
    """Starts a TCP server that calls the function with each connection, and gives its port."""
    servers = []

    def start(talk, address="127.0.0.1"):
        class Server(socketserver.ThreadingTCPServer):
            address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
            daemon_threads = True

        servers.append(server := Server((address, 0), lambda connection, *_: talk(connection)))
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        return server.server_address[1]

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def heard(box):
    """The names that the daemon's resolver was asked for. Each is 127.0.0.1, but six.test is ::1.

    Those under .example do not exist.
    """
    names, server = [], socket.socket(type=socket.SOCK_DGRAM)
    address = f"127.53.{os.getpid() >> 8 & 255}.{os.getpid() & 255}"
    server.bind((address, 53))

    def serve():
        with contextlib.suppress(OSError, dns.message.ShortHeader):
            while True:
                packet, sender = server.recvfrom(512)
                reply = dns.message.make_response(dns.message.from_wire(packet))
                question = reply.question[0]
                names.append(question.name.to_text(True))
                kind, value = (28, "::1") if names[-1] == "six.test" else (1, "127.0.0.1")
                if names[-1].endswith(".example"):
                    reply.set_rcode(dns.rcode.NXDOMAIN)
                elif question.rdtype == kind:
                    reply.answer.append(dns.rrset.from_text(question.name, 0, "IN", kind, value))
                server.sendto(reply.to_wire(), sender)

    threading.Thread(target=serve, daemon=True).start()
    settings = box.write(box.root / "resolv.conf", f"nameserver {address}\n")
    daemon = box.spawn(seeing(settings, "/etc/resolv.conf", f"exec {BIN}/deedboxd"))
    wait_for((box.root / "deedbox/daemon.sock").exists)
    yield names
    daemon.terminate()
    daemon.wait()
    with contextlib.suppress(OSError):
        server.shutdown(socket.SHUT_RDWR)
    server.close()
