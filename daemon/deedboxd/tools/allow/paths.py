"""Finds where a path that a person typed really leads, and whether a run could have chosen that."""

import os
import stat

from deedboxd.errors import Refusal
from deedboxd.host.disk import upwards
from deedboxd.policy.context import Context
from deedboxd.policy.patterns import for_profile, within

_SYSTEM_FOLDERS = ("/", "/var", "/dev")


def absolute(word: str, context: Context) -> str:
    """The path as typed, from the root. It starts with the real home if the word starts with home."""
    if "\0" in word:
        raise Refusal("a path holds no NUL character")
    for home in ("~", context.env.get("HOME", "").rstrip("/")):
        if home and within(word, home):
            return context.home + word.removeprefix(home)
    if word.startswith("~"):
        raise Refusal(f"write the full path in place of {word.partition('/')[0]}")
    return os.path.join(context.cwd, word)


def passes_doubtful_link(path: str) -> bool:
    """Whether some link on the way could be a run's work. Only the system's own links cannot."""
    for step in upwards(path.rstrip("/") or "/"):
        if os.path.islink(step):
            folder = os.path.realpath(os.path.dirname(step))
            is_systems = os.lstat(step).st_uid == 0 and (os.getuid() != 0 or folder in _SYSTEM_FOLDERS)
            if not is_systems or passes_doubtful_link(os.path.join(folder, os.readlink(step))):
                return True
    return False


def key_for(real: str, write: bool) -> str:
    """The profile's list that opens this kind of file."""
    if os.path.exists(real) and stat.S_ISSOCK(os.stat(real).st_mode):
        return "network.sockets"
    if within(real, "/dev") and not within(real, "/dev/shm"):
        return "files.devices"
    return "files.write" if write else "files.show"


def spell(path: str, root: str, home: str) -> str:
    """The path as a profile names it, so that it also suits a colleague's checkout."""
    for prefix, folder in ((".", root), ("~", home)):
        is_too_wide = folder == "/" or (prefix == "." and within(home, root))
        if within(path, folder) and not is_too_wide:
            return prefix + for_profile(path.removeprefix(folder))
    return for_profile(path)
