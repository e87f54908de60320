"""The part of the `ci` profile that depends on the runner: what its variables point at."""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase

from msgspec import Struct

from deedboxd.host import disk, repository
from deedboxd.policy.context import Context, Project
from deedboxd.policy.file_entries import FileEntry, literal
from deedboxd.policy.git import CONFIG_NAMES, is_include
from deedboxd.policy.git_tokens import without_tokens
from deedboxd.policy.layer import BUILT_IN
from deedboxd.policy.mount_plan import Mount
from deedboxd.policy.patterns import escape, within
from deedboxd.policy.profile import Profile

SOURCE = BUILT_IN + "ci"
# The runner reads these after a step, and applies them to what it starts next.
ACTED_ON = ("GITHUB_ENV", "GITHUB_PATH", "GITHUB_STATE", "GITLAB_ENV")
# Each entry of RUNNER_TEMP that is shown costs a mount.
MAX_SHOWN = 500

_RUNNER_FILES = re.compile(r"\.credentials.*|\.runner(_migrated)?|_diag")
_RUNNER_HOMES = ("~/actions-runner*", "~/actions-runner/cached", "~/actions-runner/cached/*", "~/runners/*")
_SYSTEM_RUNNER_HOMES = ("/actions-runner", "/opt/actions-runner*", "/runner")
# Steps' scripts, with their secrets filled in, and the checkout's keys are named by a UUID.
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class RunnerSecrets(Struct, frozen=True):
    entries: tuple[FileEntry, ...] = ()
    # Git's configuration files, without their tokens.
    stand_ins: tuple[Mount, ...] = ()


def hide_runner_secrets(profile: Profile, project: Project, context: Context) -> RunnerSecrets:
    """The entries and mounts that keep the runner's secrets from a run. None without the `ci` profile."""
    if not any(entry.source == SOURCE for entry in profile.files.hide):
        return RunnerSecrets()
    env = context.env
    shown = {entry.value for entry in profile.files.show}
    hidden = {
        path: what
        for path, what in (*_github(env, context.home), *_gitlab(env, context.home))
        if escape(path) not in shown
    }
    entries = [literal("hide", path, f"{what} are hidden", SOURCE) for path, what in hidden.items()]
    temp = place(env, "RUNNER_TEMP")
    if temp and not any(within(path, temp) for path in (project.root, context.home, "/tmp")):
        # Only what is there now is shown, so that a background job never sees a later step's files.
        entries.append(literal("hide", temp, "the runner's temporary files are hidden", SOURCE))
        present = (f"{temp}/{name}" for name in _list(temp)[:MAX_SHOWN])
        harmless = (path for path in present if path not in hidden and not os.path.islink(path))
        entries += (literal("show", path, "the job needs it", SOURCE) for path in harmless)
        hidden[temp] = ""
    for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"):
        if os.path.isfile(path := place(env, name)):
            entries += (literal("show", path, name, SOURCE), literal("write", path, name, SOURCE))

    configs = {path: os.fsencode(disk.peek(path)) for path in _git_configs(project, context)}
    needed = [place(env, name) for name in ("GITHUB_ACTION_PATH", "CI_SERVER_TLS_CA_FILE")]
    needed += (place(env, "CI_PROJECT_DIR"), *configs)
    revealed = [path for path in needed if any(within(path, each) for each in hidden)]
    for path in revealed:
        entries.append(literal("show", path, "the job needs it", SOURCE))
        hidden.pop(path, None)
    stand_ins = (
        Mount("stand_in", path, False, clean)
        for path, content in configs.items()
        if (clean := without_tokens(content)) != content
        and not (context.step and context.step.has_checkout_token)
    )
    kept = (e for e in entries if e.level != "hide" or e.pattern.base in hidden)
    return RunnerSecrets(tuple(kept), tuple(stand_ins))


def place(env: Mapping[str, str], name: str) -> str:
    """The real path that a variable holds, or nothing."""
    value = env.get(name, "")
    return os.path.realpath(value) if os.path.isabs(value) and "\0" not in value else ""


def scripts_folder(env: Mapping[str, str]) -> str:
    """Where the runner writes each step's script: RUNNER_TEMP, or under act beside the file commands."""
    commands = os.path.dirname(env.get("GITHUB_ENV", ""))
    return commands if commands.endswith("/act/workflow") else env.get("RUNNER_TEMP", "")


def _github(env: Mapping[str, str], home: str) -> Iterator[tuple[str, str]]:
    workspace, temp = place(env, "GITHUB_WORKSPACE"), place(env, "RUNNER_TEMP")
    patterns = (*(glob.escape(home) + each[1:] for each in _RUNNER_HOMES), *_SYSTEM_RUNNER_HOMES)
    folders = {home, *(folder for pattern in patterns for folder in glob.glob(pattern))}
    folders.update(up for start in (workspace, temp) if start for up in disk.upwards(os.path.dirname(start)))
    for folder in sorted(folders):
        names = _list(folder)
        secret = [n for n in names if _RUNNER_FILES.fullmatch(n) or (n == ".env" and ".runner" in names)]
        yield from ((os.path.join(folder, name), "the runner's credentials") for name in secret)
        if "_actions" in names:
            yield os.path.join(folder, "_actions"), "the runner's actions"
    for name in ACTED_ON:
        if path := place(env, name):
            yield path, "the runner's file commands"
    if scripts_folder(env) != env.get("RUNNER_TEMP", ""):
        yield os.path.realpath(scripts_folder(env)), "other steps' files"
    for name in _list(temp):
        if name in ("_runner_file_commands", "_github_home") or (
            _UUID.search(name) and os.path.isfile(f"{temp}/{name}")
        ):
            yield f"{temp}/{name}", "other steps' files"
    work, name = os.path.split(temp)
    if name == "_temp" and os.path.basename(work) in ("_work", "work", "__w") and within(workspace, work):
        others = (f"{work}/{name}" for name in _list(work) if not name.startswith("_"))
        yield from ((path, "other jobs' folders") for path in others if not within(workspace, path))


def _gitlab(env: Mapping[str, str], home: str) -> Iterator[tuple[str, str]]:
    if checkout := place(env, "CI_PROJECT_DIR"):
        yield checkout + ".tmp", "the runner's files for this job"
        builds = place(env, "CI_BUILDS_DIR")
        if builds not in ("", "/tmp", checkout) and within(checkout, builds) and not within(home, builds):
            yield builds, "other jobs' folders"


def _git_configs(project: Project, context: Context) -> list[str]:
    """The configuration of the project, of checkouts directly in it, of the user, and what they include."""
    own = {project.git_dir, project.git_common_dir}
    folders = (*repository.git_dirs(project), *glob.glob(glob.escape(project.root) + "/*/.git"))
    users = [f"{context.home}/.gitconfig", f"{context.home}/.config/git/config"]
    users += (place(context.env, name) for name in ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"))
    # Each path, and whether no step could have chosen it.
    paths = [(f"{folder}/{name}", folder in own) for folder in folders for name in CONFIG_NAMES]
    paths += ((path, True) for path in users)
    found: dict[str, None] = {}
    for path, trusted in paths:  # which grows
        if not os.path.isfile(path) or (real := os.path.realpath(path)) in found:
            continue
        inside = within(real, project.root)
        # These files are shown to steps, so one that a step names must be no other secret.
        if trusted or inside or _is_checkouts_login(real, context.env):
            found[real] = None
            guarded = trusted and (not inside or os.path.dirname(real) in own)
            paths += ((each, guarded) for each in _included(path, context.home))
    return list(found)


def _is_checkouts_login(path: str, env: Mapping[str, str]) -> bool:
    folder, name = os.path.split(path)
    return folder == place(env, "RUNNER_TEMP") and fnmatchcase(name, "git-credentials-*.config")


def _included(config: str, home: str) -> Iterator[str]:
    text = disk.peek(config)
    for key, value in (repository.parse_config(os.fsencode(text)) or ()) if "include" in text.lower() else ():
        if is_include(key):
            yield os.path.join(os.path.dirname(config), home + value[1:] if value.startswith("~/") else value)


def _list(folder: str) -> list[str]:
    """Raises Refusal if a run might find a secret there that this cannot."""
    try:
        return sorted(os.listdir(folder))
    except OSError as error:
        disk.check_out_of_reach(folder, error)
        return []
