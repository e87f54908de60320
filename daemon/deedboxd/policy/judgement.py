"""The policy's answer about one deed."""

from typing import Literal

from msgspec import Struct

from deedboxd.policy.deeds import Grant


class Judgement(Struct, frozen=True):
    """`audit` is forbidden but let through. `ask` waits for a person."""

    action: Literal["allow", "deny", "ask", "audit"]
    rule: str | None = None
    source: str | None = None
    # True when one of an agent's rules covers the deed; false when only the profile does.
    by_agent: bool = False
    grant: Grant | None = None
    note: str | None = None
    probe: bool = False


ALLOW = Judgement("allow")
