"""Loads a caller's profile: the default, the user's, the project's, `-p`, grants, the ceiling."""

import os
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from deedbox.api.folders import Folders
from deedbox.api.text import printable
from deedboxd.config.agent_home import needed_by_agents, stored_login
from deedboxd.config.extra_folders import digest_of, extra_folders, projects_folders, settings_files
from deedboxd.config.grants import read_grants, store_path, without_lifted
from deedboxd.config.layers import Reader
from deedboxd.config.logins import needed_by
from deedboxd.config.registries import find_logins, find_registries
from deedboxd.config.trust import is_trusted
from deedboxd.errors import Refusal
from deedboxd.host import disk
from deedboxd.host.project_root import PROFILE_NAME
from deedboxd.host.stamp_cache import StampCache, Stamps
from deedboxd.policy.ceiling import Ceiling
from deedboxd.policy.context import Context, Project
from deedboxd.policy.indexes import grant_for
from deedboxd.policy.keys import WHOLE_AGENTS
from deedboxd.policy.merge import describe, merge, settle
from deedboxd.policy.profile import Entry, Profile, Setting
from deedboxd.policy.widening import widenings

CEILING = "/etc/deedbox/profile.toml"
NAMED = "the call's variables"

_MAX_LISTED = 20


class Review(Struct, frozen=True):
    """A project's own profile, set against the user's layers."""

    path: str
    base: Reader
    own: Reader
    widened: list[Setting]
    # What the user added with `deedbox allow`.
    granted: list[Setting]
    # The folders that the project's settings for agents ask for, and those of them that are trusted.
    folders: list[Setting]
    trusted_folders: list[Setting]


_cache: StampCache[Profile] = StampCache()


def load_profile(project: Project, context: Context, folders: Folders) -> Profile:
    """The profile in force. It is the same object for as long as nothing has changed."""
    if not os.path.isdir(project.root):
        raise Refusal(f"{project.root} was moved or removed, with its profile. Start again where it is now")
    chosen = context.profile and (context.profile, context.cwd)
    agents_files = settings_files(project, context)
    given = (context.vouched, context.inline, context.named, context.folders)
    key = (project, context.home, chosen, given, folders.user_profile, folders.trust, agents_files)

    def load(stamps: Stamps) -> Profile:
        stamps.update((path, disk.stamp(path)) for path in (folders.trust, store_path(folders)))
        stamps.update((file.path, disk.stamp(file.path)) for file in agents_files)
        review = review_project(project, context, folders)
        if _keeps_projects(context) and needs_trust(review, project, context, folders):
            raise Refusal(untrusted_message(review))
        return _interned(assemble(review, project, context, stamps))

    profile = _cache.get(key, load)
    # Registries and agents are the only parts of a profile that the environment has a say in.
    varies = profile.network.registries or profile.agents
    return _cache.get((key, tuple(context.env.items())), load) if varies else profile


def _keeps_projects(context: Context) -> bool:
    """Whether all of the project's profile applies. An agent's adds to it, as its commands need both."""
    return context.profile in (None, "", *WHOLE_AGENTS)


@lru_cache(maxsize=64)
def _interned(profile: Profile) -> Profile:
    """The first of equal profiles, so that what was worked out from it can be used again."""
    return profile


def review_project(
    project: Project, context: Context, folders: Folders, draft: bytes | None = None
) -> Review:
    """Reads the project's profile, or a draft in its place, whether or not it is trusted."""
    path = os.path.join(project.root, PROFILE_NAME)
    base = Reader(context.home)
    base.add_named("default", "/")
    base.add_file(folders.user_profile)
    base.settings += context.vouched
    own = Reader(context.home, None if draft is None else {path: draft}, project.root)
    if project.workspace != project.root:
        own.add_file(path)
    widened = widenings(base.settings, own.settings, project.root, context.home)
    asked = projects_folders(merge(base.settings), project, context)
    trusted = [each for each in asked if is_trusted(folders.trust, project, context.home, digest_of(each))]
    return Review(path, base, own, widened, read_grants(folders, project.root), asked, trusted)


def needs_trust(review: Review, project: Project, context: Context, folders: Folders) -> bool:
    return bool(review.widened) and not is_trusted(folders.trust, project, context.home, review.own.digest())


def untrusted_message(review: Review) -> str:
    lines = [f"  {printable(describe(setting))[:100]}" for setting in review.widened[:_MAX_LISTED]]
    if len(review.widened) > _MAX_LISTED:
        lines.append(f"  and {len(review.widened) - _MAX_LISTED} more, which `deedbox profile show` lists")
    lines += (f"  {printable(f'{describe(each)}, in {each.source}')}" for each in review.folders)
    path = printable(review.path)
    opening = f"{path} is not trusted as it stands. Read it, then run `deedbox trust`. It widens:"
    return "\n".join([opening, *lines])


def assemble(review: Review, project: Project, context: Context, stamps: Stamps) -> Profile:
    """Merges the layers without asking about trust, and adds each file that it depends on to `stamps`."""
    own, chosen = review.own.settings, Reader(context.home, root=project.root)
    _check_anchors([*own, *context.inline], project)
    if not _keeps_projects(context):
        # `-p strict` must not reveal what the project hides, so the project's narrowing stays.
        widened = set(review.widened)
        own = [setting for setting in settle(own).values() if setting not in widened]
    if context.profile and context.profile != "default":
        chosen.add_named(context.profile, context.cwd)
    admin = Reader(context.home)
    admin.add_file(CEILING)
    ceiling = _ceiling(admin, project, context)
    settings = [*review.base.settings, *own, *chosen.settings, *filter(ceiling.permits, review.granted)]
    settings = without_lifted(settings)
    named = (Setting("env.pass", name, NAMED) for name in context.named)
    settings += (*context.inline, *filter(ceiling.permits, named))
    if context.agent:
        trusted = review.trusted_folders if _keeps_projects(context) else []
        settings += filter(ceiling.permits, extra_folders(trusted, merge(settings), project, context))
    settings += filter(ceiling.permits, list(needed_by(settings, context.home)))
    for_agents = list(filter(ceiling.permits, needed_by_agents(settings, context)))
    settings += for_agents
    consulted = review.base.stamps | review.own.stamps | chosen.stamps | admin.stamps
    stamps |= consulted
    asked = merge(settings)
    registries = find_registries(asked, project, context, stamps)
    mirrors = list(settle(filter(None, (grant_for(r.url, r.source) for r in registries))).values())
    settings += mirrors
    profile = ceiling.apply(settings) if admin.contents else merge(settings)
    names = tuple(Entry(str(s.value), s.source) for s in (*mirrors, *for_agents) if s.key == "network.allow")
    logins = find_logins(registries, asked, project, context, stamps)
    stored = tuple(stored_login(agent.value, context) for agent in profile.agents)
    network = replace(profile.network, mirrors=names, registry_logins=logins, stored_logins=stored)
    return replace(profile, network=network, paths=tuple(consulted))


def _check_anchors(settings: list[Setting], project: Project) -> None:
    """In a .gitignore, `/secrets` starts at the project. Read from `/`, it would silently protect nothing."""
    for setting in settings:
        if setting.key in ("files.hide", "files.read_only") and str(setting.value).startswith("/"):
            top = "/" + (name := str(setting.value).split("/")[1])
            if name and not os.path.lexists(top) and os.path.lexists(project.root + top):
                raise Refusal(
                    f"{setting.source}: {describe(setting)} starts at the machine's root, which has no "
                    f'{top}. For the project\'s, write ".{setting.value}"; to keep it, "/{setting.value}"'
                )


def read_ceiling(project: Project, context: Context) -> Ceiling:
    admin = Reader(context.home)
    admin.add_file(CEILING)
    return _ceiling(admin, project, context)


def _ceiling(admin: Reader, project: Project, context: Context) -> Ceiling:
    # Its `registries` only bound the tools: the hosts behind them come from each user's own settings.
    return Ceiling(
        CEILING, admin.settings, frozenset(admin.keys), project.root, context.home, os.path.realpath
    )
