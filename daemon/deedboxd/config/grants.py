"""Stores what a person has granted with `deedbox allow`, for each project.

The file lies in the daemon's state folder, which no run can reach. So its grants need no trust.
"""

import json
import threading
from collections.abc import Iterable

import msgspec

from deedbox.api.folders import Folders
from deedboxd.errors import Refusal
from deedboxd.host import disk
from deedboxd.policy.allow_command import OPTIONS, PATH_KEYS
from deedboxd.policy.deeds import Grant
from deedboxd.policy.keys import KEYS
from deedboxd.policy.profile import Setting

FORMAT_VERSION = 1
# What `profile show` gives as the source of these settings.
GRANTED = "deedbox allow"
GRANTABLE = (*PATH_KEYS, *OPTIONS, "network.host_ports")

_writing = threading.Lock()


def store_path(folders: Folders) -> str:
    return folders.state + "/grants.json"


def as_setting(grant: Grant) -> Setting:
    """Refuses a grant that a profile could not hold either."""
    if grant.key not in GRANTABLE:
        raise Refusal(f"`deedbox allow` does not set {grant.key}")
    try:
        str(grant.value).encode()
        return Setting(grant.key, KEYS[grant.key].check(grant.value), GRANTED)
    except ValueError as error:
        raise Refusal(f"{grant.key} cannot take {str(grant.value)[:100]!r}: {error}") from None


def as_grant(setting: Setting) -> Grant:
    return Grant(setting.key, str(setting.value))


def read_grants(folders: Folders, root: str) -> list[Setting]:
    path = store_path(folders)
    grants = _read(path).get(root, [])
    try:
        return [as_setting(grant) for grant in grants]
    except Refusal as error:
        raise Refusal(f"{path} is damaged, since {error}. Mend it, or delete it and allow again") from None


def change_grants(
    folders: Folders, root: str, *, add: Iterable[Setting] = (), remove: Iterable[Setting] = ()
) -> None:
    path, removed = store_path(folders), set(map(as_grant, remove))
    with _writing:
        projects = _read(path)
        grants = dict.fromkeys((*projects.pop(root, ()), *map(as_grant, add)))
        if kept := [grant for grant in grants if grant not in removed]:
            projects[root] = kept
        plain = {name: list(map(msgspec.structs.asdict, each)) for name, each in projects.items()}
        content = json.dumps({"version": FORMAT_VERSION, "projects": plain}, indent=1).encode()
        if len(content) > disk.MAX_BYTES:
            raise Refusal(f"{path} would pass its limit of {disk.MAX_BYTES >> 20} MiB: revoke some grants")
        disk.replace(path, content, 0o600)


def _read(path: str) -> dict[str, list[Grant]]:
    content = disk.read(path)
    if content is None:
        return {}
    try:
        document = json.loads(content)
        if document["version"] != FORMAT_VERSION:
            raise Refusal(f"{path} comes from a newer Deedbox: upgrade, or delete it and allow again")
        return {root: msgspec.convert(each, list[Grant]) for root, each in document["projects"].items()}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, msgspec.ValidationError):
        raise Refusal(f"{path} is damaged: mend it, or delete it and allow again") from None
