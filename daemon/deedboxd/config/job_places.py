"""Gives a CI step the places that a job expects to write, without letting it write the runner's own.

| Place | Inside |
|---|---|
| Home, RUNNER_TEMP, the folder around the workspace | A folder of the job's own, mounted at that path |
| The tool cache, npm's folders, tools in home, its action | The host's, under the job's layer |
| The step's script and file commands | A folder of the step's own |

Nothing that is written there reaches the runner, a program outside the sandbox, or a later job.
"""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from deedboxd.config.runner_secrets import SOURCE, place
from deedboxd.host.own_paths import names_in
from deedboxd.policy.context import STEP_FOLDER, Context, Project, StepAccess
from deedboxd.policy.file_entries import FOUND_RANK, GUARD_RANK, FileEntry, literal
from deedboxd.policy.files import GIT_GUARD, WRITABLE
from deedboxd.policy.mount_plan import Mount, enclosing
from deedboxd.policy.patterns import PathPattern, within
from deedboxd.policy.risks import SECRET
from deedboxd.policy.secret_files import GLOBS

OWN_FOLDER = "the job's own folder"
_MEMORY = "an action may not read a process's memory"
_NEEDED = "the job needs it"
_FENCE = "the runner's folders are read-only"


def own_folders(project: Project, context: Context, step: StepAccess) -> dict[str, str]:
    """Each path that is the job's own inside, and the folder behind it."""
    temp, around = place(context.env, "RUNNER_TEMP"), os.path.dirname(project.root)
    # GitHub names the folder around the workspace. act has RUNNER_TEMP in it.
    is_runners = around in (place(context.env, "RUNNER_WORKSPACE"), os.path.dirname(temp))
    wanted = {STEP_FOLDER: step.step_folder}
    if context.home != "/" and not within(context.home, project.root):
        wanted[context.home] = step.job_folder + "/home"
    if is_runners and not any(within(path, around) for path in (context.home, "/tmp")):
        wanted[around] = step.job_folder + "/around"
    if os.path.isdir(temp) and not any(within(path, temp) for path in (project.root, context.home, "/tmp")):
        wanted[temp] = step.job_folder + "/temp"
    return wanted


def step_entries(
    entries: Sequence[FileEntry], project: Project, context: Context, step: StepAccess
) -> list[FileEntry]:
    """The profile's file entries, as they are for this step."""
    own = own_folders(project, context, step)
    # A profile that hides, shows or grants one of these outright has the last word.
    for entry in entries:
        if not entry.pattern.glob and not entry.built_in:
            own.pop(entry.pattern.base, None)
    if any(e.level == "hide" and e.pattern.base == context.home and e.rank != FOUND_RANK for e in entries):
        own.pop(context.home, None)
    kept = [entry for entry in entries if not _is_lifted(entry, own, project, step)]
    kept += (literal("show", path, _NEEDED, SOURCE) for path in step.readable)
    # The workflow chose what is in the workspace, so no file in it is masked. A profile can hide one.
    unmasked = (PathPattern(project.root, "**/" + glob) for glob in GLOBS)
    kept += (FileEntry("show", pattern, FOUND_RANK, _NEEDED, "the workflow") for pattern in unmasked)
    if step.action_folder:
        # The runner is out of sight anyway. This has a look for its memory reported.
        kept.append(FileEntry("hide", PathPattern("/proc", "*/mem"), len("/proc"), _MEMORY, SOURCE))
    layers = [*_tool_folders(context), *filter(None, [step.action_folder])]
    if context.home in own:
        layers += (e.pattern.base for e in kept if _is_tool_in_home(e, context.home, step))
    layers = [path for path in dict.fromkeys(layers) if not within(path, project.root) and path not in own]
    layers = [path for path in layers if not within(project.root, path) and not within(context.home, path)]
    kept += (replace(literal("cache", path, OWN_FOLDER, SOURCE), warm=True) for path in layers)
    kept += (literal("private", path, OWN_FOLDER, SOURCE) for path in own)
    if context.home in own:
        kept = list(_in_own_home(kept, context.home))
    kept += _fences(kept, [project.root, *own, *step.readable, *filter(None, [step.action_folder])])
    return [*kept, *_read_only_where_shown(kept, context.home)]


def step_mounts(
    planned: Mapping[str, Mount], entries: Sequence[FileEntry], own: Mapping[str, str]
) -> dict[str, Mount]:
    """The planned mounts by path, with the job's own folders, and fences that hold only what is shown."""
    mounts = dict(planned)
    for entry in sorted(entries, key=lambda entry: entry.pattern.base):
        path = entry.pattern.base
        if entry.level == "private" and entry.rule == OWN_FOLDER:
            mounts[path] = Mount("private", path, content=os.fsencode(own[path]))
        elif entry.rule == _FENCE:
            mounts[path] = Mount("hide", path)
    fences = {entry.pattern.base for entry in entries if entry.rule == _FENCE}
    shown = (entry.pattern.base for entry in entries if entry.level == "show" and not entry.pattern.glob)
    for path in sorted(filter(os.path.exists, shown)):
        if path not in mounts and enclosing(mounts, path).path in fences:
            mounts[path] = Mount("read_only", path, os.path.isdir(path))
    return mounts


def _is_lifted(entry: FileEntry, own: dict[str, str], project: Project, step: StepAccess) -> bool:
    path = entry.pattern.base
    if entry.level == "hide":
        return not entry.pattern.glob and entry.source == SOURCE and path in (*own, *step.readable)
    guards_workspace = entry.level == "read_only" and entry.built_in and within(path, project.root)
    return guards_workspace and step.writes_guarded_files and entry.rule != GIT_GUARD


def _tool_folders(context: Context) -> Iterator[str]:
    """The tool cache, and those of the usual places for global installs that the runner's user can write."""
    if tool_cache := place(context.env, "RUNNER_TOOL_CACHE"):
        yield tool_cache
    node = shutil.which("node", path=context.env.get("PATH", ""))
    prefixes = [place(context.env, name) for name in ("npm_config_prefix", "NPM_CONFIG_PREFIX")]
    prefixes += [os.path.dirname(os.path.dirname(os.path.realpath(node)))] if node else []
    folders = [
        f"{prefix}/{name}" for prefix in filter(None, prefixes) for name in ("bin", "lib/node_modules")
    ]
    for folder in map(os.path.realpath, (*folders, "/usr/local/bin")):
        if os.access(folder, os.W_OK) and not (tool_cache and within(folder, tool_cache)):
            yield folder


def _is_tool_in_home(entry: FileEntry, home: str, step: StepAccess) -> bool:
    """Whether it is a folder that Deedbox shows in home by itself, such as ~/.rustup."""
    path = entry.pattern.base
    found_by_deedbox = entry.level == "show" and entry.built_in and entry.source != SOURCE
    is_runners = any(within(path, each) or within(each, path) for each in step.readable)
    return found_by_deedbox and within(path, home) and os.path.isdir(path) and not is_runners


def _in_own_home(entries: Sequence[FileEntry], home: str) -> Iterator[FileEntry]:
    """The host's secrets are absent from the job's home. Their names stay hidden, so that a look is reported.

    A name that the host does not use is free, so a step can write a key of its own to ~/.ssh.
    """
    mounted = [e.pattern.base for e in entries if e.level in ("cache", "show", "write")]
    for entry in entries:
        path = entry.pattern.base
        is_listed = entry.level == "hide" and entry.built_in and entry.rank not in (FOUND_RANK, GUARD_RANK)
        if (
            not is_listed
            or entry.pattern.glob
            or not within(path, home)
            or entry.source == SOURCE
            or any(within(path, each) or within(each, path) for each in mounted)
            or os.path.isfile(path)
        ):
            yield entry
        else:
            yield from (literal("hide", each, entry.rule, entry.source) for each in _paths_in(path))
    for path in _paths_in(home):
        name = os.path.basename(path)
        is_plain_setting = name.startswith(".") and not SECRET.search("/" + name)
        if not is_plain_setting and not any(within(each, path) for each in mounted):
            yield literal("hide", path, "the runner's home is hidden", SOURCE)


def _fences(entries: Sequence[FileEntry], needed: Sequence[str]) -> list[FileEntry]:
    """Hides the folder between one that steps can write and one that the job depends on.

    A step could otherwise rename that folder, and put a workspace or an action of its own at the path.
    """
    writable = [e.pattern.base for e in entries if e.level == "cache" or e.rule == OWN_FOLDER]
    shown = [e.pattern.base for e in entries if e.level in ("show", "write")]
    fences = set()
    for path in needed:
        outer = max((each for each in writable if each != path and within(path, each)), key=len, default="")
        fence = outer + "/" + path[len(outer) + 1 :].partition("/")[0]
        if outer and fence != path and fence not in shown:
            fences.add(fence)
    return [literal("read_only", fence, _FENCE, SOURCE) for fence in sorted(fences)]


def _read_only_where_shown(entries: Sequence[FileEntry], home: str) -> Iterator[FileEntry]:
    """What is shown in one of the job's own folders needs a mount. Settings in home are copied instead."""
    own = [entry.pattern.base for entry in entries if entry.level == "private" and entry.rule == OWN_FOLDER]
    grants = [entry for entry in entries if entry.level in WRITABLE]
    for entry in entries:
        path = entry.pattern.base
        if entry.level != "show" or entry.pattern.glob or path in own or is_copied(entry, home):
            continue
        nearest = max(
            (each for each in grants if each.pattern.covers(path)), key=lambda e: e.rank, default=None
        )
        if nearest and nearest.level == "private" and nearest.rule == OWN_FOLDER:
            yield FileEntry("read_only", entry.pattern, len(path), entry.rule, SOURCE)


def is_copied(entry: FileEntry, home: str) -> bool:
    """Whether it is a tool's settings file, of which the job's home starts with a copy."""
    found_by_deedbox = entry.level == "show" and entry.built_in and entry.source != SOURCE
    return found_by_deedbox and within(entry.pattern.base, home) and os.path.isfile(entry.pattern.base)


def _paths_in(folder: str) -> list[str]:
    return [f"{folder}/{name}" for name in names_in(folder)[:200]]
