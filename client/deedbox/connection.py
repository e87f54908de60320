"""A grpcio channel to the user's daemon, and the Context message that most calls carry."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import grpc

from deedbox.api import DaemonGone, DeedboxError
from deedbox.api.folders import Folders, short_path
from deedbox.api.v1 import common_pb2
from deedbox.fast import dial

_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.default_authority", "localhost"),
    ("grpc.enable_http_proxy", 0),
    # The short path names a descriptor, so two channels may spell different sockets alike.
    ("grpc.use_local_subchannel_pool", 1),
]


@contextmanager
def connect(folders: Folders | None = None) -> Iterator[grpc.Channel]:
    """A channel to the daemon, which is started if need be. A call that fails within raises DeedboxError."""
    folders = folders or Folders()
    dial.dial(folders).close()
    folder, path = short_path(folders.socket_link if os.path.exists(folders.socket_link) else folders.socket)
    try:
        with grpc.insecure_channel("unix:" + path, _OPTIONS) as channel, plain_errors():
            yield channel
    finally:
        os.close(folder)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turns a failed call into DeedboxError."""
    try:
        yield
    except grpc.RpcError as error:
        if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
            raise DaemonGone from None
        raise DeedboxError(error.details()) from None


def caller_context(
    profile: str | None = None,
    agent: str | None = None,
    deny_tools: Iterable[str] = (),
    allow_tools: Iterable[str] = (),
    root: str | None = None,
) -> common_pb2.Context:
    """This process's folder and environment."""
    encoded = dial.rooted_context(root, profile, agent, list(deny_tools), list(allow_tools))
    return common_pb2.Context.FromString(encoded)
