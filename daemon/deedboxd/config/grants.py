"""Stores what a person has granted with `deedbox allow`, for each project.

The file lies in the daemon's state folder, which no run can reach. So its grants need no trust.
"""

import threading
from collections.abc import Iterable, Sequence

import msgspec

from deedbox.api.folders import Folders
from deedboxd.errors import Refusal
from deedboxd.host.state_file import read_state, write_state
from deedboxd.policy.allow_command import OPTIONS, PATH_KEYS, WORDS
from deedboxd.policy.deeds import Grant
from deedboxd.policy.keys import KEYS
from deedboxd.policy.layer import BUILT_IN
from deedboxd.policy.profile import Setting

FORMAT_VERSION = 1
# What `profile show` gives as the source of these settings.
GRANTED = "deedbox allow"
GRANTABLE = (*PATH_KEYS, *OPTIONS, *WORDS, "network.host_ports")

_writing = threading.Lock()


class _Store(msgspec.Struct):
    projects: dict[str, list[Grant]]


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


def without_lifted(settings: Sequence[Setting]) -> list[Setting]:
    """Leaves out each of the default's hidden places, such as ~/.aws, that a grant names whole.

    The two would tie, and the stricter win. It still does against a `hide` that anyone else wrote.
    """
    shown = {each.value for each in settings if (each.key, each.source) == ("files.show", GRANTED)}
    lifted = {Setting("files.hide", value, BUILT_IN + "default") for value in shown}
    return [setting for setting in settings if setting not in lifted]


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
        write_state(path, _Store(projects), FORMAT_VERSION)


def _read(path: str) -> dict[str, list[Grant]]:
    store = read_state(path, _Store, FORMAT_VERSION, "delete it and allow again")
    return store.projects if store else {}
