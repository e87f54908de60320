"""Everything that decides a run's deeds, as one value that the daemon hands to a warden."""

from msgspec import Struct

from deedboxd.policy.agent_rules import Rule
from deedboxd.policy.context import Project
from deedboxd.policy.decide import CommandPolicy
from deedboxd.policy.exemptions import Exemptions
from deedboxd.policy.file_entries import FileEntry
from deedboxd.policy.files import FilePolicy
from deedboxd.policy.network import NetworkPolicy, Offline
from deedboxd.policy.profile import Profile


class Terms(Struct, frozen=True):
    project: Project
    home: str
    profile: Profile
    # Both with the symlinks in their literal parts resolved.
    entries: tuple[FileEntry, ...]
    rules: tuple[Rule, ...]
    offline: bool = False


class Policy:
    """The terms, prepared for judging."""

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        exemptions = Exemptions(terms.profile.rules.log_only, terms.project.root, terms.home)
        self.files = FilePolicy(terms.entries, terms.rules, exemptions, terms.project, terms.home)
        self.commands = CommandPolicy(
            terms.profile.commands, terms.rules, exemptions, terms.profile.mode, terms.home
        )
        self.network = NetworkPolicy(terms.profile.network, terms.rules, terms.profile.mode)
        if terms.offline:
            self.network = Offline(self.network)
