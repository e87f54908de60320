"""Builds the gRPC server that listens on the daemon's own socket, and lists its services."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from deedbox.api import MAX_MESSAGE_BYTES
from deedbox.api.text import printable
from deedbox.api.v1 import (
    agents_pb2_grpc,
    approvals_pb2_grpc,
    compare_pb2_grpc,
    doctor_pb2_grpc,
    grants_pb2_grpc,
    log_pb2_grpc,
    profiles_pb2_grpc,
    rules_pb2_grpc,
    runs_pb2_grpc,
    sandboxes_pb2_grpc,
    undo_pb2_grpc,
    why_pb2_grpc,
)
from deedboxd.errors import Refusal
from deedboxd.log.shipping import Shipping
from deedboxd.rpc.services import (
    agents,
    approvals,
    compare,
    doctor,
    grants,
    log,
    profiles,
    runs,
    sandboxes,
    undo,
    why,
)
from deedboxd.runs.daemon import Daemon

MAX_CALLS = 512
# gRPC clients drop trailers past 8 KiB, and percent-encoding can triple a message's bytes.
_MAX_DETAIL_BYTES = 2500


def build_server(daemon: Daemon) -> grpc.Server:
    """A server with every service, health and reflection, but no port yet."""
    server = grpc.server(
        ThreadPoolExecutor(MAX_CALLS, "call"),
        interceptors=[Refusals()],
        maximum_concurrent_rpcs=MAX_CALLS,
        options=[
            ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
            ("grpc.max_concurrent_streams", MAX_CALLS),
            # A client that Ctrl-Z has stopped answers no PING, and must not be dropped for it.
            ("grpc.http2.bdp_probe", 0),
            ("grpc.keepalive_time_ms", 2**31 - 1),
        ],
    )
    names = [f"deedbox.v1.{name}" for name in _add_services(server, daemon)]
    checker = health.HealthServicer()
    for name in names:
        checker.set(name, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checker, server)
    reflection.enable_server_reflection([*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    return server


def _add_services(server: grpc.Server, daemon: Daemon) -> list[str]:
    """Adds every service, and returns their names."""
    shipping = Shipping(daemon.log, daemon.settings, daemon.stopping)
    shipping.start()
    running = runs.Runs(daemon)
    services: dict[str, tuple[Callable[[Any, grpc.Server], None], object]] = {
        "Agents": (agents_pb2_grpc.add_AgentsServicer_to_server, agents.Agents(daemon)),
        "Approvals": (approvals_pb2_grpc.add_ApprovalsServicer_to_server, approvals.Approvals(daemon)),
        "Changes": (undo_pb2_grpc.add_ChangesServicer_to_server, undo.Changes(daemon)),
        "Compare": (compare_pb2_grpc.add_CompareServicer_to_server, compare.Compare(daemon)),
        "Doctor": (doctor_pb2_grpc.add_DoctorServicer_to_server, doctor.Doctor(daemon)),
        "Explanations": (why_pb2_grpc.add_ExplanationsServicer_to_server, why.Explanations(daemon)),
        "Grants": (grants_pb2_grpc.add_GrantsServicer_to_server, grants.Grants(daemon)),
        "Log": (log_pb2_grpc.add_LogServicer_to_server, log.LogService(daemon, shipping)),
        "Profiles": (profiles_pb2_grpc.add_ProfilesServicer_to_server, profiles.Profiles(daemon)),
        "Rules": (rules_pb2_grpc.add_RulesServicer_to_server, why.Rules()),
        "Runs": (runs_pb2_grpc.add_RunsServicer_to_server, running),
        "Sandboxes": (
            sandboxes_pb2_grpc.add_SandboxesServicer_to_server,
            sandboxes.Sandboxes(daemon, running),
        ),
    }
    for add, service in services.values():
        add(service, server)
    return list(services)


def answers(address: str, seconds: float) -> bool:
    """Whether a real call gets through to the server, so that systemd's watchdog notices a stuck one."""
    try:
        with grpc.insecure_channel(address, [("grpc.default_authority", "localhost")]) as channel:
            check: Callable[..., bytes] = channel.unary_unary("/grpc.health.v1.Health/Check")
            check(b"", timeout=seconds)
    except grpc.RpcError as error:
        # A server that refuses the call because it is full is at work.
        return error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    return True


@contextmanager
def _refusing(context: grpc.ServicerContext) -> Iterator[None]:
    try:
        yield
    except (Refusal, OSError) as error:
        if not isinstance(error, Refusal):
            logging.exception("a call failed")
        text = "\n".join(map(printable, str(error).split("\n")))
        context.abort(
            grpc.StatusCode.FAILED_PRECONDITION, text.encode()[:_MAX_DETAIL_BYTES].decode(errors="ignore")
        )


def _unary(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(request: Any, context: grpc.ServicerContext) -> Any:
        with _refusing(context):
            return method(request, context)

    return call


def _streaming(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(request: Any, context: grpc.ServicerContext) -> Iterator[Any]:
        with _refusing(context):
            yield from method(request, context)

    return call


class Refusals(grpc.ServerInterceptor):
    """Ends a call that raises Refusal with FAILED_PRECONDITION and the refusal's message."""

    def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        handler = continuation(handler_call_details)
        if handler is None or not handler_call_details.method.startswith("/deedbox."):
            return handler
        wrap = _streaming if handler.response_streaming else _unary
        shapes = ("unary_unary", "unary_stream", "stream_unary", "stream_stream")
        return handler._replace(**{s: wrap(getattr(handler, s)) for s in shapes if getattr(handler, s)})
