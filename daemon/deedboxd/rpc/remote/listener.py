"""Keeps the TCP port in step with daemon.toml and with the certificates that it names."""

import logging
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
from grpc_health.v1 import health, health_pb2_grpc

from deedbox.api import MAX_MESSAGE_BYTES, DeedboxError
from deedbox.api.tls import Identity, read_identity
from deedboxd.config.daemon_settings import RemoteSettings
from deedboxd.errors import Refusal
from deedboxd.host import disk
from deedboxd.rpc.remote import services
from deedboxd.rpc.server import Refusals
from deedboxd.runs.daemon import Daemon

# Each open sandbox holds one, besides its runs.
MAX_CALLS = 256
# Calls in flight outlive a renewed certificate. Their connections take no new ones.
_DRAIN_SECONDS = 24 * 3600
_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # With it, a second daemon could take the port too, and get half of the calls.
    ("grpc.so_reuseport", 0),
    # A caller whose machine has gone closes no connection, and its runs must still end.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
]


class Listener:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._server: grpc.Server | None = None
        self._draining: dict[grpc.Server, threading.Event] = {}
        self._applied: object = None

    def follow(self) -> None:
        """Opens, reopens or closes the port. A fault leaves it closed, and local callers unharmed."""
        try:
            settings = self._daemon.settings.read().remote
        except Refusal as error:
            self._drain()
            self._report(logging.ERROR, f"not listening: {error}")
            return
        if not settings:
            self._drain()
            self._daemon.remote = ""
            return
        files = (settings.cert_file, settings.key_file, settings.client_ca_file)
        paths = [self._daemon.settings.locate(path) for path in files]
        wanted = (settings.listen, [disk.stamp(path) for path in paths])
        if wanted == self._applied:
            return
        self._drain()
        self._applied = wanted
        try:
            self._report(logging.INFO, f"listening at {self._open(settings, read_identity(*paths))}")
        except (DeedboxError, Refusal) as error:
            self._report(logging.ERROR, f"not listening: {error}")
        except OSError as error:
            self._applied = None  # the address may come free, or its interface come up
            self._report(logging.ERROR, f"not listening: cannot use {settings.listen}: {error.strerror}")

    def stop(self, grace: float) -> list[threading.Event]:
        """Each event is set when a server's last call has ended."""
        self._drain()
        return [server.stop(grace) for server in self._draining]

    def _drain(self) -> None:
        self._applied = None
        if self._server:
            self._draining = {old: done for old, done in self._draining.items() if not done.is_set()}
            self._draining[self._server] = self._server.stop(_DRAIN_SECONDS)
            self._server = None

    def _report(self, level: int, state: str) -> None:
        if state != self._daemon.remote:
            logging.log(level, "the remote API is %s", state)
            self._daemon.remote = state

    def _open(self, settings: RemoteSettings, identity: Identity) -> str:
        host, port = settings.address()
        # gRPC does not say why it could not bind.
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
        server = grpc.server(
            ThreadPoolExecutor(MAX_CALLS, "remote"),
            interceptors=[services.OnlyOffered(), Refusals()],
            maximum_concurrent_rpcs=MAX_CALLS,
            options=_OPTIONS,
        )
        services.register(server, self._daemon)
        health_pb2_grpc.add_HealthServicer_to_server(health.HealthServicer(), server)
        credentials = grpc.ssl_server_credentials(
            [(identity.key, identity.certificate)], identity.authority, require_client_auth=True
        )
        try:
            port = server.add_secure_port(settings.listen, credentials)
        except RuntimeError:
            raise Refusal(f"gRPC does not accept {settings.key_file}. Use an RSA or a P-256 key") from None
        server.start()
        self._server = server
        return f"{settings.listen.rpartition(':')[0]}:{port}"
