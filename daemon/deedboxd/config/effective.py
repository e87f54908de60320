"""Gathers what applies to a caller: the project, its profile, the agents' rules, and the policy."""

from functools import lru_cache

from msgspec import Struct

from deedbox.api.folders import Folders
from deedboxd.config.dotenv_files import exported_secrets
from deedboxd.config.file_facts import FileFacts
from deedboxd.config.load import load_profile
from deedboxd.config.read_only_registries import with_read_only_registries
from deedboxd.config.rulebook import RuleBook, load_rules
from deedboxd.host.masked_files import MaskedFiles
from deedboxd.host.project_root import project_for
from deedboxd.host.state_file import name_for
from deedboxd.policy.ceiling import with_flags
from deedboxd.policy.context import Context, Project
from deedboxd.policy.environment import Scrubbed, scrub
from deedboxd.policy.files import FilePolicy
from deedboxd.policy.network import NetworkPolicy
from deedboxd.policy.profile import Mode, Profile
from deedboxd.policy.terms import Policy, Terms

_policy = lru_cache(maxsize=32)(Policy)


class Effective(Struct, frozen=True):
    project: Project
    profile: Profile
    rulebook: RuleBook
    policy: Policy
    facts: FileFacts
    # The project's folder among Deedbox's caches.
    caches: str

    @property
    def masked(self) -> MaskedFiles:
        return MaskedFiles(self.files, self.profile, self.caches)

    @property
    def files(self) -> FilePolicy:
        return self.policy.files

    @property
    def network(self) -> NetworkPolicy:
        return self.policy.network

    def variables(self, context: Context) -> Scrubbed:
        """What a run gets of the caller's environment. In CI no file is masked."""
        exported = () if context.step else exported_secrets(context.env, self.files, self.masked)
        return scrub(context.env, self.profile, exported)


def load_effective(
    context: Context,
    folders: Folders,
    project: Project | None = None,
    mode: Mode | None = None,
    timeout: float | None = None,
) -> Effective:
    """Raises Refusal if a profile or a rule file is broken or not trusted."""
    project = project or project_for(context)
    profile = with_flags(load_profile(project, context, folders), mode, timeout)
    if context.step:
        profile = with_read_only_registries(profile, project, context, context.step)
    has_rules = not context.step or context.step.agent_rules
    rulebook = load_rules(project, context) if has_rules else RuleBook((), ())
    facts = FileFacts(project, context, profile, folders)
    entries, rules = facts.entries(rulebook.paths), facts.rules(rulebook.rules)
    terms = Terms(project, context.home, profile, entries, rules)
    name = name_for(project.root + project.owner)
    caches = (context.step and context.step.caches) or f"{facts.real(folders.cache)}/projects/{name}"
    return Effective(project, profile, rulebook, _policy(terms), facts, caches)
