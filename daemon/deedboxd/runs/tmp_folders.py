"""Keeps /tmp and /var/tmp in folders of the host, where they outlast a session and file tools reach them.

A conversation has a /tmp of its own, which is removed a week after its last command. /var/tmp belongs to
the project and lies among its caches, so a dry run's changes to it are dropped, and a sandbox's goes with
the sandbox. Both are in Deedbox's own folders, which no run can see.
"""

import glob
import os
import re
import stat
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from deedbox.api import SYSTEM_PATH
from deedbox.api.folders import Folders
from deedboxd.config.effective import Effective
from deedboxd.host import disk
from deedboxd.policy.file_entries import LASTING_TMP
from deedboxd.policy.files import FilePolicy
from deedboxd.policy.mount_plan import Mount, layer_name
from deedboxd.runs.daemon import Daemon

KEPT_SECONDS = 7 * 86400
# The agents whose file tools a hook can lead there. Gemini's refuse any path outside its workspace.
_SESSION = re.compile(r"(claude|codex|copilot)-[\w-]{1,64}", re.ASCII)


def tmp_folders(daemon: Daemon, session: str, effective: Effective) -> dict[str, str]:
    """The host's folder behind each path. The rest stay in memory, as all must for `limits.tmp` to hold."""
    project = effective.project
    # Remote callers that are confined to different roots have one project's caches, and share no data.
    is_confined = project.workspace not in ("", project.root) and not project.owner
    if effective.profile.limits.tmp or is_confined:
        return {}
    folders = {LASTING_TMP: f"{effective.caches}/{layer_name(LASTING_TMP)}"}
    if disk.mode(folders[LASTING_TMP]) != stat.S_IFDIR | 0o1777:
        os.makedirs(effective.caches, 0o700, exist_ok=True)
        os.makedirs(folders[LASTING_TMP], exist_ok=True)
        os.chmod(folders[LASTING_TMP], 0o1777)
    if _SESSION.fullmatch(session):
        folders["/tmp"] = _conversations_tmp(daemon, session)
    return folders


def _conversations_tmp(daemon: Daemon, session: str) -> str:
    folder = f"{_all_folders(daemon.folders)}/{session}"
    if not os.path.isdir(folder + "/tmp"):
        os.makedirs(folder + "/tmp", 0o700, exist_ok=True)
        threading.Thread(target=remove_old, args=[daemon], daemon=True).start()
    os.utime(folder)
    return folder + "/tmp"


def with_tmp(
    planned: tuple[Mount, ...], folders: dict[str, str], session: str, env: dict[str, str], files: FilePolicy
) -> tuple[Mount, ...]:
    """The mounts with those folders in place, and the output of the conversation's background tasks."""
    mounts = tuple(
        replace(mount, content=os.fsencode(folders[mount.path]))
        if mount.kind == "private" and mount.path in folders
        else mount
        for mount in planned
    )
    has_tasks = "/tmp" in folders and session.startswith("claude-")
    return (*mounts, *_task_output(env, session, files)) if has_tasks else mounts


def _task_output(env: dict[str, str], session: str, files: FilePolicy) -> Iterator[Mount]:
    top = glob.escape(os.path.normpath(env.get("CLAUDE_CODE_TMPDIR") or env.get("TMPDIR") or "/tmp"))
    for tasks in glob.glob(f"{top}/claude-{os.getuid()}/*/{session.removeprefix('claude-')}/tasks"):
        is_covered = files.write_entry(tasks).level == "private"
        if is_covered and os.path.realpath(tasks) == tasks and files.judge("read", tasks).action == "allow":
            yield Mount("read_only", tasks)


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
