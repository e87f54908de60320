"""What `deedbox allow` shows a person, and what their yes then does: a grant, or held changes."""

from msgspec import Struct

from deedboxd.policy.profile import Setting


class Offer(Struct, frozen=True):
    settings: list[Setting]
    # For a grant it completes "Runs may ...", and for held changes "Apply ...".
    opens: str
    # The command that makes it with no question.
    command: str
    warning: str = ""
    # The path as typed, if a link that a run could have planted led elsewhere. A person must then confirm.
    link: str = ""
    # The held changes, as text that is safe to print and by the digest of each.
    diff: str = ""
    held: tuple[str, ...] = ()
