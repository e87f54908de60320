"""Finds the project's masked files before a run: its .env files, its tools' settings, and git's.

The warden masks any such file when it is opened, wherever it lies. Knowing one ahead adds what cannot be done
then: a mount, which makes the mask a wall, a way for git to pass over it, and its values for the gateway.
"""

import os
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from typing import NamedTuple

from msgspec.structs import replace

from deedboxd.errors import Refusal
from deedboxd.host import disk, repository, secret_search
from deedboxd.host.masked_files import MaskedFiles, blob_names, may_list, read_regular, stored_in_git
from deedboxd.host.project_root import checkout_top, git_folders
from deedboxd.host.stamp_cache import StampCache, Stamps
from deedboxd.policy import dotenv, logins
from deedboxd.policy.context import Project
from deedboxd.policy.endpoints import parse_endpoint, parse_host
from deedboxd.policy.files import FilePolicy
from deedboxd.policy.git_tokens import without_tokens
from deedboxd.policy.mount_plan import MaskedFile, Mount, Plan
from deedboxd.policy.patterns import within
from deedboxd.policy.profile import Login, Profile
from deedboxd.policy.random_values import random_text_in
from deedboxd.policy.requests import parse_request_rule
from deedboxd.policy.secret_files import is_tool_settings, may_hold_secrets
from deedboxd.policy.terms import Terms

# Each costs a mount.
MAX_FILES = 1000

_contents: StampCache[tuple[str, bytes]] = StampCache(limit=16 * MAX_FILES)
_stored: StampCache[set[str]] = StampCache(limit=256)
_without_tokens = lru_cache(maxsize=MAX_FILES)(without_tokens)


class Found(NamedTuple):
    file: MaskedFile
    real: bytes
    shown: bytes
    # Runs may change git's configuration, so that has a stand-in and no mask.
    is_git_config: bool = False


def find_masked(files: FilePolicy, masks: MaskedFiles, thorough: bool = False) -> list[Found]:
    """Raises Refusal where the project is past a limit."""
    project = files.project
    if not project.writable:
        return []
    own_configs = [folder + "/config" for folder in repository.git_dirs(project)]
    found: dict[str, Found] = {}
    for name in dict.fromkeys((*secret_search.search(files, thorough), *masks.copies(), *own_configs)):
        each = _examine(name, project.root, masks)
        if each and masks.may_cover(each.file.path) and files.judge("read", each.file.path).action != "deny":
            found[each.file.path] = each
    if len(found) > MAX_FILES:
        raise Refusal(
            f"{len(found):,} files in {project.root} hold secrets, past the limit of {MAX_FILES:,}. "
            "Put their folder under files.hide in a profile, or their names under files.show"
        )
    by_checkout: dict[str, list[Found]] = {}
    for each in found.values():
        top = None if each.is_git_config else checkout_top(os.path.dirname(each.file.path), files.home)
        is_in_sight = top and (project.git_dir or within(top, project.root))
        by_checkout.setdefault(top if top and is_in_sight else "", []).append(each)
    return [each for top, group in by_checkout.items() for each in (_in_git(top, group) if top else group)]


def _examine(name: str, root: str, masks: MaskedFiles) -> Found | None:
    path, content = _contents.get(name, partial(_read, name))
    if not content or len(content) > dotenv.MAX_BYTES:
        return None
    if name.endswith("/config"):
        config = Found(MaskedFile(path, (), mounted=True), content, _without_tokens(content), True)
        return config if config.shown != content and path == name else None
    masked = masks.masked(content, path if may_hold_secrets(path) else name)
    # A run can make the link, so it may lead only to another such file, or to one of the project's.
    if masked and masks.covers(name) and (may_hold_secrets(path) or disk.is_projects_own(path, root)):
        return Found(MaskedFile(path, masked.names, mounted=True), content, masked.content)
    return None


def _read(name: str, stamps: Stamps) -> tuple[str, bytes]:
    stamps[name] = disk.stamp(name)
    path = os.path.realpath(name)
    return path, read_regular(path) or b""


def _in_git(top: str, group: list[Found]) -> Iterator[Found]:
    """Git takes a mounted file for a changed one, so a tracked file whose content git has gets no mount."""
    checkout = Project(top, True, *git_folders(top))
    commit = repository.head_commit(checkout)
    tracked = [f"{commit}:{os.path.relpath(each.file.path, top)}" for each in group]
    blobs = [blob_names(each.real) for each in group]
    ids = tuple(name for names in blobs for name in names)

    def ask_git(stamps: Stamps) -> set[str]:
        for name in ("pack", *(f"{each[:2]}/{each[2:]}" for each in ids)):
            path = f"{checkout.git_common_dir}/objects/{name}"
            stamps[path] = disk.stamp(path)
        return stored_in_git(top, (*tracked, *ids))

    def ask_without_commit(stamps: Stamps) -> set[str]:
        """Git also names no commit where it cannot read the repository. That matters for a tracked file."""
        index, config = f"{checkout.git_dir}/index", f"{checkout.git_common_dir}/config"
        stamps.update({index: disk.stamp(index), config: disk.stamp(config)})
        if checkout.git_dir and may_list(top, index, {each.file.path for each in group}.__contains__):
            repository.require_readable(top)
        return set()

    stored = _stored.get((top, *tracked, *ids), ask_git if commit else ask_without_commit)
    for each, in_commit, names in zip(group, tracked, blobs, strict=True):
        file = replace(each.file, checkout=top)
        if in_commit not in stored:
            file = replace(file, git="ignore")
        else:
            file = replace(file, git="keep") if stored.isdisjoint(names) else replace(file, mounted=False)
        yield each._replace(file=file)


def with_masks(plan: Plan, found: list[Found]) -> Plan:
    """Where only writes are watched, reads are watched after all unless git passes over every masked file."""
    if not found:
        return plan
    masked = [each for each in found if not each.is_git_config]
    mounts = {mount.path: mount for mount in plan.mounts}
    configs = []
    for each in found:
        path = each.file.path
        # A held setting can have a login in it too. In CI the logins are gone already, and are not lent.
        seen = mounts[path].content if path in mounts and mounts[path].kind == "stand_in" else each.real
        if each.is_git_config and _without_tokens(seen) != seen:
            mounts[path] = Mount("stand_in", path, False, _without_tokens(seen))
            configs.append(path)
        elif not each.is_git_config and each.file.mounted:
            mounts[path] = Mount("masked", path, False, each.shown)
    walled = not plan.watch_reads and all(
        each.file.mounted and (not each.file.checkout or is_ignored(each.file.path)) for each in masked
    )
    return replace(
        plan,
        mounts=tuple(mounts.values()),
        masked=tuple(each.file for each in masked),
        without_logins=tuple(configs),
        watch_reads=not walled,
    )


def with_logins(terms: Terms, found: list[Found], plan: Plan) -> Terms:
    """The terms with the logins that the run is kept from, for the gateway to add to downloads."""
    network = terms.profile.network
    hosts = [entry.value for entry in network.allow if not entry.value.endswith(":22")]
    yarn = next((f"https://{each.value}" for each in network.mirrors if each.source == "yarn's default"), "")
    known: list[Login] = []
    for each in found:
        if each.file.path in plan.without_logins:
            known += logins.in_git_config(repository.parse_config(each.real) or ())
        elif is_tool_settings(each.file.path):
            known += logins.in_masked_file(os.fsdecode(each.real), os.fsdecode(each.shown), hosts, yarn)
    # A login makes runs trust the gateway's authority, which is of no use where its host is out of reach.
    added = tuple(login for login in dict.fromkeys(known) if _is_in_reach(login, terms.profile))
    return _with_logins(terms, added) if added else terms


def _is_in_reach(login: Login, profile: Profile) -> bool:
    network, host = profile.network, parse_host(login.host) or ""
    endpoints = [parse_endpoint(entry.value) for entry in (*network.allow, *network.ask)]
    endpoints += (parse_request_rule(entry.value).endpoint for entry in network.allow_requests)
    is_local = any(entry.value == str(login.port) for entry in network.host_ports)
    return profile.mode == "audit" or is_local or any(each.covers_host(host) for each in endpoints)


@lru_cache(maxsize=32)
def _with_logins(terms: Terms, added: tuple[Login, ...]) -> Terms:
    """A warden is sent the terms again unless they are the very same object."""
    network = replace(terms.profile.network, registry_logins=added + terms.profile.network.registry_logins)
    return replace(terms, profile=replace(terms.profile, network=network))


def is_ignored(path: str) -> bool:
    folder, name = os.path.split(path)
    if "/.git/" in path:
        return True
    listed = repository.git_output(
        folder, "ls-files", "--others", "--ignored", "--exclude-standard", "--", name
    )
    return bool(listed)


def exported_secrets(env: Mapping[str, str], files: FilePolicy, masks: MaskedFiles) -> set[str]:
    """The random text in variables that a masked file holds too, as after a shell has exported it."""
    parts = set(map(os.fsencode, random_text_in(env)))
    found = find_masked(files, masks) if parts else []
    return {
        os.fsdecode(part) for each in found for part in parts if part in each.real and part not in each.shown
    }


def credentials_in(found: list[Found], profile: Profile) -> dict[str, str]:
    """The values that `network.credentials` names. As with loaders, the top's .env.local comes first."""
    names = {credential.env for credential in profile.network.credentials}
    values: dict[str, str] = {}
    for each in sorted(found, key=_precedence) if names else ():
        values = {name: value for name, value in dotenv.values(each.real).items() if name in names} | values
    return values


def _precedence(found: Found) -> tuple[int, bool, bool]:
    folder, name = os.path.split(found.file.path)
    return folder.count("/"), name != ".env.local", name != ".env"
