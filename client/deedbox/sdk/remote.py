"""A daemon on another machine, reached over mutual TLS."""

import os
from dataclasses import KW_ONLY, dataclass

import grpc

from deedbox.api import DeedboxError
from deedbox.api.tls import read_identity

_CONNECT_SECONDS = 20
_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # A server whose machine has gone closes no connection. By default, gRPC servers forbid a faster pace.
    ("grpc.keepalive_time_ms", 330_000),
    ("grpc.http2.max_pings_without_data", 0),
]


@dataclass(frozen=True)
class Remote:
    """`address` is HOST:PORT, with a host that the server's certificate names. `ca_file` signed that one."""

    address: str
    _: KW_ONLY
    cert_file: str | os.PathLike[str]
    key_file: str | os.PathLike[str]
    ca_file: str | os.PathLike[str]

    def open(self) -> grpc.Channel:
        identity = read_identity(os.fspath(self.cert_file), os.fspath(self.key_file), os.fspath(self.ca_file))
        credentials = grpc.ssl_channel_credentials(identity.authority, identity.key, identity.certificate)
        return grpc.secure_channel(self.address, credentials, _OPTIONS)

    def require_answer(self, channel: grpc.Channel) -> None:
        """Tells a daemon that was never reached, so that nothing ran, from one that goes during a call."""
        check: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(
            "/grpc.health.v1.Health/Check"
        )
        try:
            check(b"", _CONNECT_SECONDS)
        except grpc.RpcError as error:
            raise DeedboxError(
                f"cannot connect to {self.address}. Check that `deedbox daemon status` there says it "
                f"listens, that its client_ca_file signed {self.cert_file}, and that {self.ca_file} "
                f"signed its certificate for this host name. gRPC says: {error.details()}"
            ) from None
