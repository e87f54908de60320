"""Tells what a step has left behind that a later step, or a later job, would run.

Each such thing has a short name, which a profile's `expected` can list:

| Name | What was left |
|---|---|
| `workflow PATH` | A new or changed workflow or action in the workspace |
| `path NAME` | A program on the PATH that stands before another of that name |
| `variable NAME` | A variable that chooses what programs load |
| `cache FOLDER` | A change in the tool cache, or to a tool that the runner has installed |
| `home FILE` | A start-up file, or a package tool's settings, in the job's home |
| `git KEY` | A setting of git that can start a program, or a hook |
"""

import os
import re
from collections.abc import Iterator, Mapping
from itertools import islice

from msgspec import Struct

from deedboxd.config.job_places import OWN_FOLDER
from deedboxd.host import repository
from deedboxd.host.held import Held
from deedboxd.host.own_paths import names_in
from deedboxd.policy import git
from deedboxd.policy.context import STEP_FOLDER
from deedboxd.policy.files import FilePolicy
from deedboxd.policy.patterns import within
from deedboxd.tools.ci.file_commands import MAX_FILE_BYTES, read_plain_file
from deedboxd.tools.ci.job_folder import StepView
from deedboxd.tools.ci.job_variables import steers_programs

MAX_FILES = 200_000

_DEFINITIONS = (".github/workflows", ".github/actions", ".gitlab-ci.yml")
_HOME_FILES = (
    *(".bashrc", ".bash_profile", ".bash_login", ".profile", ".zshenv", ".ssh/config", ".curlrc"),
    *(".npmrc", ".yarnrc", ".yarnrc.yml", ".pypirc", ".pip/pip.conf", ".config/pip/pip.conf"),
    *(".config/uv/uv.toml", ".cargo/config.toml", ".m2/settings.xml", ".gradle/init.gradle"),
)
_GIT_FILES = (".gitconfig", ".config/git/config")
# An install adds files here. Whether a new program shadows another is told apart.
_INSTALLED = re.compile(r"/(site-packages/(?!(site|user)customize)|(node_modules|bin|share|include)/)")


class Left(Struct, frozen=True):
    name: str
    # What happened, as a finding says it.
    text: str
    # The file concerned, if it is in the workspace.
    path: str = ""


# Each thing that is there, with a value that changes when it does.
State = dict[Left, object]


class Persistence:
    """Compares what is there after each step with what was there before it."""

    def __init__(self, held: Held) -> None:
        self._held = held
        self._state: State | None = None
        self._layer_files: dict[str, tuple[int, int]] = {}

    def begin(self, view: StepView, policy: FilePolicy, env: Mapping[str, str]) -> None:
        """Later steps start from the end of the one before, so a background job's work is seen too."""
        if self._state is None:
            self.changes(view, policy, env, {}, "")

    def changes(
        self,
        view: StepView,
        policy: FilePolicy,
        env: Mapping[str, str],
        variables: Mapping[str, str],
        own: str,
    ) -> list[Left]:
        """`env` is what the next step will have, and `own` the folder of this step's action."""
        state: State = dict(_definitions(policy.project.root))
        state |= _shadows(view, env.get("PATH", ""), policy.project.root)
        state |= _home_files(view, policy.home)
        state |= _held_in_git(self._held, policy.project.root)
        for name in filter(steers_programs, variables):
            state[Left(f"variable {name}", f"set {name} for later steps")] = variables[name]
        before, self._state = self._state or {}, state
        found = [left for left, value in state.items() if before.get(left) != value]
        return [*found, *dict.fromkeys(self._in_layers(view, policy, env.get("RUNNER_TOOL_CACHE", ""), own))]

    def _in_layers(self, view: StepView, policy: FilePolicy, tool_cache: str, own: str) -> Iterator[Left]:
        layers = {e.pattern.base for e in policy.entries if e.level == "cache" and e.rule == OWN_FOLDER}
        for layer in sorted(layers - {own}):
            upper = view.written_folder(layer)
            is_tool_cache = bool(tool_cache) and layer == os.path.realpath(tool_cache)
            for path, stamp in _files_in(upper):
                name = path.removeprefix(upper + "/")
                was, self._layer_files[path] = self._layer_files.get(path), stamp
                if was == stamp or "/__pycache__/" in path:
                    continue
                replaces = was is not None or os.path.lexists(f"{layer}/{name}")
                if is_tool_cache and (replaces or not _INSTALLED.search(name)):
                    tool = name.partition("/")[0]
                    yield Left(f"cache {tool}", f"changed {tool} in the tool cache")
                elif replaces:
                    yield Left(f"cache {policy.spell(layer)}", f"changed the runner's files in {layer}")


def _definitions(root: str) -> Iterator[tuple[Left, object]]:
    for top in (f"{root}/{name}" for name in _DEFINITIONS):
        for path in [path for path, _ in _files_in(top)] or filter(os.path.isfile, [top]):
            name = path.removeprefix(root + "/")
            content = os.readlink(path) if os.path.islink(path) else read_plain_file(path, MAX_FILE_BYTES)
            if not re.search(r"/(node_modules|__pycache__)/", name):
                yield Left(f"workflow {name}", f"wrote the workflow or action {name}", name), hash(content)


def _shadows(view: StepView, search_path: str, root: str) -> Iterator[tuple[Left, object]]:
    entries = (view.resolve(os.path.join(root, entry)) for entry in search_path.split(":"))
    folders = [folder for folder in dict.fromkeys(entries) if folder != STEP_FOLDER + "/bin"]
    for index, folder in enumerate(folders):
        written = view.written_folder(folder)
        for name in names_in(written) if written else ():
            program = f"{folder}/{name}"
            others = (f"{later}/{name}" for later in folders[index + 1 :])
            shadowed = next(filter(view.is_program, others), "")
            if (
                not shadowed
                or not view.is_program(program)
                or view.resolve(program) == view.resolve(shadowed)
            ):
                continue
            if _is_from_virtual_environment(view, folder, name):
                continue
            text = f"put {program} on the PATH, before {shadowed}"
            yield Left(f"path {name}", text), _stamp(view.on_host(program))


def _is_from_virtual_environment(view: StepView, folder: str, name: str) -> bool:
    """Whether it is a link to a Python that steps cannot write. Every virtual environment has those."""
    target = view.resolve(f"{folder}/{name}")
    is_python = name.startswith("python") and os.path.basename(target).startswith("python")
    return (
        is_python
        and not within(target, folder)
        and view.on_host(target) == target
        and (view.written_folder(target) != target)
    )


def _home_files(view: StepView, home: str) -> Iterator[tuple[Left, object]]:
    for name in _HOME_FILES:
        if content := read_plain_file(view.on_host(f"{home}/{name}"), MAX_FILE_BYTES):
            yield Left(f"home {name}", f"changed ~/{name}, which later steps read"), hash(content)
    for name in _GIT_FILES:
        content = read_plain_file(view.on_host(f"{home}/{name}"), MAX_FILE_BYTES)
        for key, value in (repository.parse_config(content) or ()) if content else ():
            if key != "safe.directory" and git.risky_change([], [(key, value)], home):
                yield _git_setting(key, f"~/{name}"), hash(value)


def _held_in_git(held: Held, root: str) -> Iterator[tuple[Left, object]]:
    """The host never gets these, but they work in every later step."""
    for change in held.changes():
        name = os.path.relpath(change.path, root)
        if settings := held.settings(change.path):
            yield from ((_git_setting(key, name), hash(values)) for key, values in settings.items())
        elif any(within(change.path, folder) for folder in held.layered_folders()):
            yield Left("git hooks", f"wrote git's hook {name}"), hash(change.new)


def _git_setting(key: str, file: str) -> Left:
    shown = re.sub(r"\..*\.", ".*.", key)  # the middle part can hold a token
    return Left(f"git {shown}", f"set git's {shown} in {file}")


def _files_in(folder: str) -> Iterator[tuple[str, tuple[int, int]]]:
    paths = (f"{parent}/{name}" for parent, _, names in os.walk(folder) for name in names)
    return ((path, _stamp(path)) for path in islice(paths, MAX_FILES))


def _stamp(path: str) -> tuple[int, int]:
    try:
        found = os.lstat(path)
    except OSError:
        return 0, 0
    return found.st_ino, found.st_ctime_ns
