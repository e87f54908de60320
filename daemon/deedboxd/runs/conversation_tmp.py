"""Keeps the /tmp of a Claude Code conversation in a folder of the host, where its file tools can reach it.

The folder lies among Deedbox's own, so no other session sees it. It outlasts its session, and is removed
a week after the conversation's last command.
"""

import glob
import os
import re
import subprocess
import threading
import time
from contextlib import suppress

from msgspec.structs import replace

from deedbox.api import SYSTEM_PATH
from deedbox.api.folders import Folders
from deedboxd.policy.files import FilePolicy
from deedboxd.policy.mount_plan import Mount
from deedboxd.policy.profile import Profile
from deedboxd.runs.daemon import Daemon

KEPT_SECONDS = 7 * 86400
_SESSION = re.compile(r"claude-([\w-]{1,64})", re.ASCII)


def tmp_folder(daemon: Daemon, session: str, profile: Profile) -> str | None:
    """The session's /tmp on the host. None where it stays in memory, as it must for `limits.tmp` to hold."""
    if profile.limits.tmp or not _SESSION.fullmatch(session):
        return None
    folder = f"{_all_folders(daemon.folders)}/{session}"
    if not os.path.isdir(folder + "/tmp"):
        os.makedirs(folder + "/tmp", 0o700, exist_ok=True)
        threading.Thread(target=remove_old, args=[daemon], daemon=True).start()
    os.utime(folder)
    return folder + "/tmp"


def with_tmp(
    planned: tuple[Mount, ...], folder: str, session: str, env: dict[str, str], files: FilePolicy
) -> tuple[Mount, ...]:
    """The mounts with that folder as /tmp, and the output of the conversation's background tasks in it."""
    mounts = [
        replace(mount, content=os.fsencode(folder))
        if (mount.kind, mount.path) == ("private", "/tmp")
        else mount
        for mount in planned
    ]
    top = glob.escape(os.path.normpath(env.get("CLAUDE_CODE_TMPDIR") or env.get("TMPDIR") or "/tmp"))
    for tasks in glob.glob(f"{top}/claude-{os.getuid()}/*/{session.removeprefix('claude-')}/tasks"):
        is_covered = files.write_entry(tasks).level == "private"
        if is_covered and os.path.realpath(tasks) == tasks and files.judge("read", tasks).action == "allow":
            mounts.append(Mount("read_only", tasks))
    return tuple(mounts)


def remove_old(daemon: Daemon) -> None:
    live = {session.name for session in daemon.sessions.all()}
    with suppress(OSError), os.scandir(_all_folders(daemon.folders)) as entries:
        for entry in entries:
            if entry.name not in live and entry.stat().st_mtime < time.time() - KEPT_SECONDS:
                # These follow no link, and cope with any depth and with folders that a run has closed.
                for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
                    subprocess.run([*command, entry.path], env={"PATH": SYSTEM_PATH}, capture_output=True)


def _all_folders(folders: Folders) -> str:
    return os.path.realpath(folders.cache) + "/conversations"
