"""Under `files.unlisted = "ask"`, asks a person about each refused path that a grant would open.

A run's mounts are fixed when it starts, so a yes cannot reach it. The question comes when the command has
ended, its caller waits for the answer, and a yes holds from the next run.
"""

import queue
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from deedbox.api.text import printable
from deedboxd.config.grants import as_setting
from deedboxd.errors import Refusal
from deedboxd.policy.context import Context
from deedboxd.policy.deeds import Deed, Grant
from deedboxd.policy.signing import is_signing
from deedboxd.runs.approvals import UNLISTED_PATH, Asked, Choice
from deedboxd.runs.daemon import Daemon
from deedboxd.runs.launching import Prepared
from deedboxd.tools.allow.offer import Offer
from deedboxd.tools.allow.offers import Offers

MAX_QUESTIONS = 5
_HOLDS = {"once": "the next run", "session": "this session's runs", "always": "this project's runs"}


class PathQuestions:
    """The questions of one run."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        # None stands for the caller's giving up.
        self._answers: queue.SimpleQueue[tuple[Choice, str] | None] = queue.SimpleQueue()

    def give_up(self) -> None:
        """The caller was interrupted, or has gone. Any thread may say so, also before the run ends."""
        self._answers.put(None)

    def ask(self, prepared: Prepared, context: Context, is_named: bool) -> Iterator[str]:
        """Asks of one path at a time, and yields the lines for the caller. `is_named` is of the session."""
        daemon, tracked, project = self._daemon, prepared.tracked, prepared.effective.project
        for deed, offer in _offered(prepared, Offers(project, context, daemon.folders)):
            note = f"a yes lets later runs {offer.opens}. {offer.warning}".rstrip()
            deed = replace(deed, rule=UNLISTED_PATH, source=None, note=note)
            asked = Asked(tracked, tracked.brief.command, deed, offer.settings, self._put)
            if not self._answers.empty() or not (line := daemon.approvals.put(self, asked)):
                return
            yield line
            answer = self._answers.get()
            if answer is None:
                daemon.approvals.forget(self)
                return
            choice, why = answer
            if choice == "no":
                yield printable(f"runs may still not {offer.opens}: {why}")
                return
            choice = "once" if choice == "session" and not is_named else choice
            if choice != "always":
                lasts = prepared.session if choice == "session" else None
                name = prepared.session.name if is_named else ""
                daemon.brief_grants.add(offer.settings, project.root, name, lasts)
            yield printable(f"a person has let {_HOLDS[choice]} {offer.opens}. Run the command again")

    def _put(self, choice: Choice, why: str) -> None:
        self._answers.put((choice, why))


def _offered(prepared: Prepared, offers: Offers) -> list[tuple[Deed, Offer]]:
    first: dict[Grant, Deed] = {}
    for deed in prepared.tracked.findings.values():
        is_real = deed.decision == "denied" and not deed.probe and not is_signing(deed)
        if is_real and deed.grant and deed.grant.key in ("files.show", "files.write"):
            first.setdefault(deed.grant, deed)
    found = []
    for grant, deed in list(first.items())[:MAX_QUESTIONS]:
        with suppress(Refusal):  # no grant can lift this one
            offer = offers.for_setting(as_setting(grant))
            if not offer.link:
                found.append((deed, offer))
    return found
