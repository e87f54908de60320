"""Lets git change its configuration, which stays read-only, where the change is harmless.

Git writes config.lock and renames it. The warden reads the lock once, checks that copy, and writes it.
"""

import os
import posixpath
import stat

from deedboxd.host import disk, kernel
from deedboxd.policy.file_entries import OWN
from deedboxd.policy.files import GIT_GUARD, FilePolicy
from deedboxd.policy.git import CONFIG_NAMES
from deedboxd.policy.git_tokens import with_tokens
from deedboxd.policy.judgement import ALLOW, Judgement
from deedboxd.protocol import Launch
from deedboxd.warden.tripwires.sweep import MAX_CONFIG_BYTES, config_problem, write_in_place
from deedboxd.warden.walls.calls.view import View
from deedboxd.warden.walls.mounts import write_stand_in


def is_config_update(files: FilePolicy, source: str, destination: str) -> bool:
    named = source == destination + ".lock" and posixpath.basename(destination) in CONFIG_NAMES
    return named and files.placing(source).level == "write" and files.judge("write", source) is ALLOW


def try_mode(files: FilePolicy, config: str, mode: int) -> bool:
    """`git init` flips the owner's x bit and back. If it cannot, it turns core.fileMode off for good."""
    if not is_config_update(files, config + ".lock", config):
        return False
    file, mode = kernel.open_real(config), mode & 0o7777
    try:
        old = os.fstat(file).st_mode
        if harmless := stat.S_ISREG(old) and not stat.S_IMODE(old ^ mode) & ~stat.S_IXUSR:
            os.chmod(f"/proc/self/fd/{file}", mode)
        return harmless
    finally:
        os.close(file)


def update_config(view: View, launch: Launch, lock: str, config: str) -> Judgement:
    seen = new = view.read(lock, MAX_CONFIG_BYTES + 1)
    old = view.read(config, MAX_CONFIG_BYTES + 1) if view.mode(config) else b""
    stand_in = any(mount.kind == "stand_in" and mount.path == config for mount in launch.plan.mounts)
    if stand_in:
        new = with_tokens(seen, old := os.fsencode(disk.peek(config)))
    if problem := config_problem(old, new, posixpath.dirname(config)):
        return Judgement("deny", GIT_GUARD, OWN, note=f"{problem}; change it outside the sandbox")
    write_in_place(config, new)
    if stand_in:
        write_stand_in(launch.caches, config, seen)
    view.remove(lock)
    return ALLOW
