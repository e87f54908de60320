"""A profile's [steps] tables: what single steps of a CI job may do besides. It does no I/O."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from deedboxd.policy.profile import Setting
from deedboxd.policy.wildcards import fits

SWITCHES = ("publish", "checkout_token")
LISTS = ("programs", "expected")


class StepGrants(Struct, frozen=True):
    # A step's id, an action's owner/name, or "run:". A `*` stands for anything.
    name: str = "*"
    # The profile's usual keys.
    settings: tuple[Setting, ...] = ()
    # Whether the step may write to package registries, and whether git has the checkout's token.
    publish: bool = False
    checkout_token: bool = False
    # The programs that the step is known to run. Once any is listed, another one is a finding.
    programs: tuple[str, ...] = ()
    # What the step is known to leave for later steps, such as "path python". These are no findings.
    expected: tuple[str, ...] = ()


def grants_for(names: Sequence[str], tables: Iterable[StepGrants]) -> StepGrants:
    """The sum of the tables that fit any of a step's names. GitHub ignores the case of names."""
    own = [table for table in tables if any(fits(table.name.lower(), name.lower()) for name in (*names, ""))]
    return StepGrants(
        settings=tuple(setting for table in own for setting in table.settings),
        publish=any(table.publish for table in own),
        checkout_token=any(table.checkout_token for table in own),
        programs=tuple(program for table in own for program in table.programs),
        expected=tuple(item for table in own for item in table.expected),
    )
