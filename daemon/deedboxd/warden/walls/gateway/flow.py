"""What the gateway keeps for a run (`RunNetwork`) and for one connection (`Flow`).

Trusts: the policy, and the actor that logs for it.
Guarantees: a connection is logged once for each judgement, and each byte is counted once. Neither the
caller's variables nor a real token shows in a repr.
"""

import socket
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Protocol

from deedboxd.policy.deeds import Judgement
from deedboxd.policy.endpoints import host_port
from deedboxd.policy.network import Host, NetworkPolicy
from deedboxd.policy.tls_trust import Trust
from deedboxd.warden.record.recorder import Actor
from deedboxd.warden.walls.gateway.credentials import Token


class Answer(Protocol):
    """The answer to a connect() that waits. Only the first one counts."""

    # Done once a signal is pending for the caller, who then wants an answer at once.
    interrupted: Future[None]

    def __call__(self, code: int, *, after: Callable[[], None] | None = None) -> None:
        """Fails the caller's connect() with this errno, or for 0 makes it. `after` runs before it returns."""


@dataclass(slots=True)
class RunNetwork:
    """One run's network policy, and the secrets that the gateway holds for it."""

    policy: NetworkPolicy
    caller_env: Mapping[str, str] = field(repr=False)
    # The credentials, by the name of their variable.
    tokens: dict[str, Token] = field(default_factory=dict, repr=False)
    # The authority that signs for inspected hosts.
    trust: Trust | None = None


@dataclass(slots=True, eq=False)
class Flow:
    """One connection out of the sandbox."""

    run: RunNetwork
    actor: Actor
    host: Host
    port: int
    judgement: Judgement
    # Set where the server is another session's, so that nothing is dialled.
    neighbour: socket.socket | None = None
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

    def may_ask_for(self, asked: str) -> bool:
        """Whether the client may ask this connection for that host. Logs it if it is forbidden."""
        judgement = self.run.policy.judge_asked_host(self.host, self.port, asked)
        if judgement.action != "allow":
            port = "" if asked.endswith(f":{self.port}") else f":{self.port}"
            self.actor.record("connect", asked[:255] + port, judgement)
        return judgement.action != "deny"
