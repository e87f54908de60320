"""What the gateway keeps for a run and for a connection."""

import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from deedboxd.policy.endpoints import host_port
from deedboxd.policy.judgement import Judgement
from deedboxd.policy.network import Host, NetworkPolicy
from deedboxd.policy.tls_trust import Trust
from deedboxd.warden.walls.calls.actor import Actor
from deedboxd.warden.walls.gateway.credentials import Swap


class Proceed(Protocol):
    def __call__(self, code: int, *, after: Callable[[], None] | None = None) -> None:
        """Fails the caller's connect() with this errno, or for 0 makes it. `after` runs before it returns."""


@dataclass(slots=True)
class Run:
    policy: NetworkPolicy
    caller_env: Mapping[str, str] = field(repr=False)
    # By the variable's name.
    swaps: dict[str, Swap] = field(default_factory=dict, repr=False)
    trust: Trust | None = None


@dataclass(slots=True, eq=False)
class Flow:
    """One connection out of the sandbox."""

    run: Run
    actor: Actor
    host: Host
    port: int
    judgement: Judgement
    client: socket.socket | None = None
    # Bytes that the log has not been told of.
    sent: int = 0
    received: int = 0
    # Whether all that the client sent has been passed on.
    drained: bool = False
    recorded: bool = False

    @property
    def target(self) -> str:
        return host_port(self.host, self.port)

    def record(self) -> None:
        """Logs the connection once, and after that only adds its bytes."""
        if not self.recorded or self.sent or self.received:
            count = 0 if self.recorded else 1
            self.actor.record(
                "connect", self.target, self.judgement, sent=self.sent, received=self.received, count=count
            )
            self.recorded, self.sent, self.received = True, 0, 0

    def rejudge(self, judgement: Judgement) -> None:
        """What dialling found is logged, even if an earlier dial of this connection was."""
        self.judgement, self.recorded = judgement, False

    def check_claim(self, claim: str) -> bool:
        """Whether the client may ask this connection for that host. Logs it if it is forbidden."""
        judgement = self.run.policy.judge_claim(self.host, self.port, claim)
        if judgement.action != "allow":
            self.actor.record("connect", claimed_target(claim, self.port), judgement)
        return judgement.action != "deny"


def claimed_target(claim: str, port: int) -> str:
    return claim[:255] if claim.endswith(f":{port}") else f"{claim[:255]}:{port}"
