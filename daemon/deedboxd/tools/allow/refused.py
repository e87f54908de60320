"""Finds what a project's runs were last refused, as offers."""

from contextlib import suppress
from fnmatch import fnmatchcase

from deedboxd.config.grants import GRANTABLE
from deedboxd.errors import Refusal
from deedboxd.log.reader import Selection
from deedboxd.log.store import Log
from deedboxd.policy.deeds import Deed
from deedboxd.policy.learning import still_wanted
from deedboxd.policy.profile import Profile
from deedboxd.policy.signing import is_signing
from deedboxd.runs.daemon import Daemon
from deedboxd.tools.allow.offer import Offer
from deedboxd.tools.allow.offers import Offers

# An agent goes on after a denial, so the run that was refused is seldom the very last.
RUNS_SEARCHED = 50
MAX_OFFERS = 20


def last_refused(daemon: Daemon, offers: Offers) -> list[Offer]:
    profile = offers.profile()
    found = _denied(daemon.log, offers, profile)
    for name in daemon.withheld.wanted(offers.project.root):
        if not any(fnmatchcase(name, entry.value) for entry in profile.env.passed):
            with suppress(Refusal):  # no grant can pass this one
                found.append(offers.for_word(name, "env.pass"))
    return found


def _denied(log: Log, offers: Offers, profile: Profile) -> list[Offer]:
    """The offers for the newest run that was refused something which a grant would still lift."""
    project, context = offers.project, offers.context
    by_run: dict[str, list[Deed]] = {}
    signers: set[str] = set()
    for run, deed in log.deeds(Selection(project=project.root, last=RUNS_SEARCHED, denied=True)):
        if is_signing(deed):
            signers.add(run.id)
            by_run.setdefault(run.id, [])
        # Switching off one of the user's own rules is never proposed.
        elif deed.grant and deed.grant.key in GRANTABLE and deed.grant.key != "rules.log_only":
            by_run.setdefault(run.id, []).append(deed)
    for run_id, deeds in reversed(by_run.items()):
        found: list[Offer] = []
        if run_id in signers and not profile.commands.signing:
            with suppress(Refusal):  # git names no key
                found.append(offers.for_word("signing"))
        for setting in still_wanted(deeds, profile, project.root, context.home)[:MAX_OFFERS]:
            with suppress(Refusal):  # no grant can lift this one
                found.append(offers.for_setting(setting))
        if found:
            return found
    return []
