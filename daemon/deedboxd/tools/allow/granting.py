"""Makes, lists and revokes a project's grants."""

import os

from deedboxd.config import load
from deedboxd.config.grants import as_grant, change_grants, read_grants, without_lifted
from deedboxd.config.profile_edits import change_profile
from deedboxd.errors import Refusal
from deedboxd.policy.allow_command import PATH_KEYS, WORDS, allow_command
from deedboxd.policy.profile import Setting
from deedboxd.runs.brief_grants import BriefGrants
from deedboxd.tools.allow.offer import Offer
from deedboxd.tools.allow.offers import Offers


def grant(offers: Offers, settings: list[Setting], *, shared: bool) -> str:
    """Returns anything else that the person should know."""
    offers.check_ceiling(settings)
    is_key = any(setting.key == "commands.signing" for setting in settings)
    if not shared:
        stored = read_grants(offers.folders, offers.project.root)
        replaced = [old for old in stored if is_key and old.key == "commands.signing" and old not in settings]
        change_grants(offers.folders, offers.project.root, add=settings, remove=replaced)
        return ""
    if is_key:
        raise Refusal("a signing key is yours alone, so leave out --shared")
    review = load.review_project(offers.project, offers.context, offers.folders)
    if without_lifted(both := [*review.base.settings, *settings]) != both:
        raise Refusal("a profile cannot open a whole place of keys, so leave out --shared")
    change = change_profile(offers.project, offers.context, offers.folders, settings, write=True, vouch=True)
    if not change.written:
        return f"A profile has that already, so {change.path} is unchanged."
    if change.needs_trust:
        return f"Written to {change.path}, which was not trusted before. Read it, then run `deedbox trust`."
    return f"Written to {change.path}."


def grant_once(offers: Offers, brief: BriefGrants, settings: list[Setting], session: str = "") -> None:
    """For the next run of that session, or with none, of the project."""
    offers.check_ceiling(settings)
    brief.add(settings, offers.project.root, session)


def granted(offers: Offers, brief: BriefGrants) -> list[Offer]:
    ceiling = load.read_ceiling(offers.project, offers.context)
    listed = []
    for setting in _as_made(offers, read_grants(offers.folders, offers.project.root)):
        warning = offers.risk(setting)
        path = offers.path_of(setting) if setting.key in PATH_KEYS else "/"
        if not ceiling.permits(setting):
            warning = f"Not in force: the administrator's ceiling in {ceiling.path} does not permit it."
        elif os.path.realpath(path) != path:
            warning = "This passes through a link, which a grant never follows."
        listed.append(_described(offers, setting, warning))
    for setting in _as_made(offers, list(brief.waiting(offers.project.root))):
        listed.append(_described(offers, setting, "Only for one run, or one session."))
    return listed + offers.held.offers()


def revoke(offers: Offers, brief: BriefGrants, word: str, key: str) -> list[Offer]:
    """Takes back every grant of the word. For a path, that is reading and writing alike.

    Where changes are held at the path, it drops those instead.
    """
    root = offers.project.root
    stored = list(dict.fromkeys((*read_grants(offers.folders, root), *brief.waiting(root))))
    # A word that spells a stored grant means that grant, whatever else it could be read as.
    found = [setting for setting in stored if _word_of(setting) == word]
    if not found:
        wanted = offers.read(word, key)
        if wanted.key == "files.show" and (dropped := offers.held.drop(offers.path_of(wanted))):
            return [dropped]
        found = _alike(offers, wanted, stored)
        if wanted.key in PATH_KEYS:
            real = offers.path_setting(wanted.key, os.path.realpath(offers.path_of(wanted)))
            found += (each for each in _alike(offers, real, stored) if each not in found)
    if not found:
        if others := _alike(offers, wanted, list(offers.profile().settings)):
            raise Refusal(f"that comes from {others[0].source}, so remove it there")
        raise Refusal(f"{root} has no grant of {word}. See: deedbox allow --list")
    change_grants(offers.folders, root, remove=found)
    brief.remove(found, root)
    return [_described(offers, setting) for setting in _as_made(offers, found)]


def _as_made(offers: Offers, settings: list[Setting]) -> list[Setting]:
    """Leaves out each `show` that only makes another grant's path reachable, as itself or by a link."""
    paths = {each: offers.path_of(each) for each in settings if each.key in PATH_KEYS}

    def serves_another(show: Setting) -> bool:
        real = os.path.realpath(paths[show])
        return any(other != show and path == real for other, path in paths.items())

    return [each for each in settings if each.key != "files.show" or not serves_another(each)]


def _word_of(setting: Setting) -> object:
    return None if setting.key in PATH_KEYS else WORDS.get(setting.key, setting.value)


def _alike(offers: Offers, wanted: Setting, settings: list[Setting]) -> list[Setting]:
    if wanted.key in PATH_KEYS:
        path = offers.path_of(wanted)
        return [each for each in settings if each.key in PATH_KEYS and offers.path_of(each) == path]
    return [each for each in settings if (each.key, each.value) == (wanted.key, wanted.value)]


def _described(offers: Offers, setting: Setting, warning: str = "") -> Offer:
    return Offer(
        [setting], offers.opens(setting), allow_command(as_grant(setting), offers.project.root), warning
    )
