"""Turns a profile's [files] table, and Deedbox's own guards, into one list of absolute entries."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from deedboxd.policy.context import Project
from deedboxd.policy.patterns import PathPattern, from_profile, literal_prefix, within
from deedboxd.policy.profile import Entry, Files

# A cache and a private folder are writable, but are not the host's. Later levels win a tie.
Level = Literal["cache", "private", "write", "read_only", "show", "hide"]
LEVELS: tuple[Level, ...] = ("cache", "private", "write", "read_only", "show", "hide")

GUARD_RANK = 1 << 20
# Of the entry that makes home private, and of what is found to be needed in it. All others outrank them.
FOUND_RANK = 0
PRIVATE_HOME = "home is private"
AROUND_ROOT = "what surrounds the root is private"
OWN = "built-in"
# The project's sessions share this one, and it outlasts them.
LASTING_TMP = "/var/tmp"
PRIVATE_FOLDERS = ("/tmp", LASTING_TMP, "/dev/shm")

# Variables that move a folder out of home. Entries for the usual place then apply to both.
MOVED_BY = {
    "XDG_CONFIG_HOME": "~/.config",
    "XDG_DATA_HOME": "~/.local/share",
    "XDG_CACHE_HOME": "~/.cache",
    "CARGO_HOME": "~/.cargo",
    "GOPATH": "~/go",
    "GOMODCACHE": "~/go/pkg",
    "GOCACHE": "~/.cache/go-build",
    "PIP_CACHE_DIR": "~/.cache/pip",
    "UV_CACHE_DIR": "~/.cache/uv",
    "UV_TOOL_DIR": "~/.local/share/uv/tools",
    "UV_PYTHON_INSTALL_DIR": "~/.local/share/uv/python",
    "POETRY_CACHE_DIR": "~/.cache/pypoetry",
    "PRE_COMMIT_HOME": "~/.cache/pre-commit",
    "PLAYWRIGHT_BROWSERS_PATH": "~/.cache/ms-playwright",
    "YARN_CACHE_FOLDER": "~/.cache/yarn",
    "PNPM_HOME": "~/.local/share/pnpm",
    "RUSTUP_HOME": "~/.rustup",
    "PYENV_ROOT": "~/.pyenv",
    "NVM_DIR": "~/.nvm",
    "npm_config_cache": "~/.npm",
    "NPM_CONFIG_CACHE": "~/.npm",
    "GRADLE_USER_HOME": "~/.gradle",
    "GNUPGHOME": "~/.gnupg",
    "DOCKER_CONFIG": "~/.docker",
    "KUBECONFIG": "~/.kube",
    "AWS_SHARED_CREDENTIALS_FILE": "~/.aws",
    "AZURE_CONFIG_DIR": "~/.azure",
    "CLOUDSDK_CONFIG": "~/.config/gcloud",
    "GOOGLE_APPLICATION_CREDENTIALS": "~/.config/gcloud",
    "GH_CONFIG_DIR": "~/.config/gh",
    "NETRC": "~/.netrc",
    "PASSWORD_STORE_DIR": "~/.password-store",
    "CLAUDE_CONFIG_DIR": "~/.claude",
    "CODEX_HOME": "~/.codex",
    "COPILOT_HOME": "~/.copilot",
}

# These may lie around a workspace, but hold the system's own files and programs too.
_SHARED = {
    *("/etc", "/opt", "/dev", "/run", "/nix", "/var", "/var/lib", "/home", *PRIVATE_FOLDERS),
    *("/usr", "/usr/lib", "/usr/share", "/usr/local", "/usr/local/lib", "/usr/local/share"),
}


class FileEntry(Struct, frozen=True, cache_hash=True):
    level: Level
    pattern: PathPattern
    # The length of the literal prefix, by which entries outrank each other.
    rank: int
    # What a denial calls it.
    rule: str
    source: str = OWN
    # Something outside the sandbox runs what this covers. Only a grant that names it lifts it.
    runs_outside: bool = False
    # It covers a whole home: the caller's HOME, or the user's own where that is another.
    is_a_home: bool = False
    # For a cache: whether the host's files show through.
    warm: bool = False

    @property
    def built_in(self) -> bool:
        return self.source.startswith(OWN)


def literal(level: Level, path: str, rule: str, source: str = OWN) -> FileEntry:
    return FileEntry(level, PathPattern(path), len(path), rule, source)


def guard(level: Level, path: str, what: str, glob: str = "") -> FileEntry:
    """An entry that no profile can outrank."""
    return FileEntry(level, PathPattern(path, glob), GUARD_RANK, f"the guard on {what}")


def declare(
    files: Files, project: Project, homes: Iterable[str], moved: Mapping[str, str]
) -> tuple[FileEntry, ...]:
    """The entries of a profile. `hide` and `show` apply to every home, and the rest to the first."""
    home, *others = homes
    lists: dict[Level, Iterable[Entry]] = {
        "write": files.write,
        "read_only": files.read_only,
        "hide": files.hide,
        "show": files.show,
        "cache": (*files.caches, *files.warm_caches),
    }
    entries = [literal("private", folder, "the session's own folder") for folder in PRIVATE_FOLDERS]
    entries.append(literal("hide", "/run", "the host's /run is hidden"))
    entries.append(guard("read_only", project.root, "profiles", "**/.deedbox.toml"))
    for level, items in lists.items():
        for item in items:
            built_in = item.source.startswith(OWN)
            if built_in and item.value == ".":
                entries += _whole_project(level, item, project)
                continue
            places = [item.value]
            if level in ("hide", "cache") and item.value.startswith("~/"):
                places += moved_places(item.value, moved)
            made = [_entry(level, item, place, project, home) for place in places]
            entries += map(_warm, made) if level == "cache" and item in files.warm_caches else made
            if level in ("hide", "show") and within(item.value, "~"):
                entries += (_entry(level, item, item.value, project, other) for other in others)
    entries += _guards_elsewhere(entries, files, project, home)
    # Showing part of a cache shows the host's copy of it.
    caches = [entry.pattern for entry in entries if entry.level == "cache"]
    shown = [entry for entry in entries if entry.level == "show" and not entry.pattern.glob]
    for entry in shown:
        if any(cache.covers(entry.pattern.base) for cache in caches):
            entries.append(literal("read_only", entry.pattern.base, entry.rule))
    # A cache that holds the project or home, or lies in the project, would cover the user's own files.
    return tuple(
        entry
        for entry in dict.fromkeys(entries)
        if entry.level != "cache" or not _misplaced(entry.pattern.base, project, home)
    )


def _guards_elsewhere(entries: list[FileEntry], files: Files, project: Project, home: str) -> list[FileEntry]:
    """Another writable folder may be a project too, so it gets the same guards on what runs later."""
    folders = [
        entry.pattern.base
        for entry in entries
        if entry.level == "write" and not entry.built_in and not entry.pattern.glob
    ]
    guarded = [item for item in files.read_only if item.source.startswith(OWN) and item.value != "."]
    return [
        _entry("read_only", item, item.value, Project(folder), home)
        for folder in folders
        if not within(folder, project.root) and not within(home, folder)
        for item in guarded
    ]


def _misplaced(cache: str, project: Project, home: str) -> bool:
    return within(home, cache) or (project.writable and project.root != home and within(cache, project.root))


def _whole_project(level: Level, item: Entry, project: Project) -> Iterator[FileEntry]:
    if project.writable and project.workspace and level != "read_only":
        # It ranks as the project does, so every limit within the project still outranks it.
        yield FileEntry(
            level, PathPattern(project.workspace), len(project.root), f'files.{level} "."', item.source
        )
    elif project.writable:
        for folder in filter(None, (project.root, project.git_dir, project.git_common_dir)):
            if folder == project.root or not within(folder, project.root):
                yield literal(level, folder, f'files.{level} "."', item.source)


def _warm(cache: FileEntry) -> FileEntry:
    return replace(cache, warm=True, rule=cache.rule.replace("caches", "warm_caches", 1))


def moved_places(value: str, moved: Mapping[str, str]) -> Iterator[str]:
    """Where the variables in `moved` have put a path that starts with `~/`."""
    for name, folder in moved.items():
        if within(value, MOVED_BY[name]):
            for part in filter(posixpath.isabs, folder.split(":")):
                yield part + value.removeprefix(MOVED_BY[name])


def _entry(level: Level, item: Entry, value: str, project: Project, home: str) -> FileEntry:
    pattern = from_profile(value, project.root, home)
    bare_name = pattern.glob.startswith("**/") and "**" not in value
    prefix = literal_prefix(pattern.glob[3:] if bare_name else pattern.glob)
    rank = len(pattern.base) + (len(prefix) + 1 if prefix else 0)
    key = "caches" if level == "cache" else level
    runs_outside = level == "read_only" and item.source.startswith(OWN) and item.value != "."
    rule = f'files.{key} "{item.value}"'
    return FileEntry(level, pattern, rank, rule, item.source, runs_outside, pattern == PathPattern(home))


def entries_around(workspace: str, home: str, programs: Iterable[str]) -> Iterator[FileEntry]:
    """Keeps a workspace's runs from seeing what surrounds it: the application, and the other workspaces.

    The folders that lead to it are private, as home is. So whatever a profile shows or lets runs write stays
    so. The folders of programs stay visible, each with the installation that its `bin` is part of.
    """
    top = _outermost(workspace)
    if not top or (home != "/" and within(workspace, home)):
        return
    yield FileEntry("hide", PathPattern(top), FOUND_RANK, AROUND_ROOT)
    for folder in map(posixpath.normpath, programs):
        places = [posixpath.dirname(folder), folder] if folder.endswith("/bin") else [folder]
        apart = [place for place in places if not within(workspace, place) and not within(home, place)]
        if apart and within(folder, top) and not within(folder, workspace) and not within(folder, home):
            yield FileEntry("show", PathPattern(apart[0]), FOUND_RANK, "the PATH leads there")


def _outermost(workspace: str) -> str | None:
    """The first folder on the way to the workspace that is not the system's."""
    folder = ""
    for name in workspace.split("/")[1:-1]:
        folder += "/" + name
        if folder not in _SHARED:
            return folder
    return None
