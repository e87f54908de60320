"""What runs did, and the policy's judgement of each deed, as plain values."""

import re
from typing import Literal

from msgspec import Struct

Kind = Literal["exec", "read", "write", "delete", "rename", "dns", "connect", "http", "syscall", "prompt"]
Decision = Literal["allowed", "denied", "audited"]
Miss = Literal["evaded", "uncovered"]

# A dry run has a session of its own, named with this and eight hexadecimal digits.
DRY_SESSION = "dry-run-"


def is_dry(session: str) -> bool:
    return re.fullmatch(DRY_SESSION + "[0-9a-f]{8}", session) is not None


class Grant(Struct, frozen=True):
    """A value to add to one of the profile's lists, such as `files.write`."""

    key: str
    value: str | int


class Deed(Struct, kw_only=True):
    """Something that a run really attempted. common.proto describes the fields."""

    time: float
    kind: Kind
    target: str
    argv: tuple[str, ...] = ()
    pid: int = 0
    ppid: int = 0
    chain: tuple[str, ...] = ()
    decision: Decision = "allowed"
    rule: str | None = None
    source: str | None = None
    miss: Miss | None = None
    count: int = 1
    grant: Grant | None = None
    note: str | None = None
    destination: str | None = None
    sent: int = 0
    received: int = 0
    probe: bool = False

    def identity(self) -> object:
        """What makes two deeds the same one: all but the time, the process and the amounts."""
        action = (self.kind, self.target, self.destination, self.argv, self.chain)
        return (*action, self.decision, self.rule, self.source, self.miss, self.grant, self.note, self.probe)

    def absorb(self, repeat: "Deed") -> None:
        """Adds the amounts of a later attempt at the same deed."""
        self.count += repeat.count
        self.sent += repeat.sent
        self.received += repeat.received


class RunRecord(Struct, frozen=True, kw_only=True):
    """A run as it began, with the rules' verdict on its text."""

    id: str
    session: str
    time: float
    command: str
    cwd: str
    project: str
    mode: str
    agent: str | None = None
    verdict: str = "none"
    rule: str | None = None
    source: str | None = None


class Outcome(Struct, frozen=True, kw_only=True):
    """How a run ended, and what it used."""

    status: int
    limit: str | None = None
    seconds: float = 0
    cpu_seconds: float = 0
    peak_memory_bytes: int = 0
    peak_processes: int = 0
    output_bytes: int = 0


class Judgement(Struct, frozen=True):
    """The policy's answer about one deed. `audit` is forbidden but let through. `ask` waits for a person."""

    action: Literal["allow", "deny", "ask", "audit"]
    rule: str | None = None
    source: str | None = None
    # True when one of an agent's rules covers the deed; false when only the profile does.
    by_agent: bool = False
    grant: Grant | None = None
    note: str | None = None
    probe: bool = False


ALLOW = Judgement("allow")
