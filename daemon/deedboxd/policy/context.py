"""Who is asking, and in which project."""

from msgspec import Struct

from deedboxd.policy.profile import Setting


class Project(Struct, frozen=True):
    """The folder that a session works in. Every path is absolute and free of symlinks."""

    root: str
    # False when the caller merely stands in home or `/`, which are never taken as a project unasked.
    writable: bool = True
    # These differ in a linked worktree or a submodule, and are None outside a repository.
    git_dir: str | None = None
    git_common_dir: str | None = None
    # The folder that a caller named as its root: all that runs can write of the project, and no source of
    # profiles or rules. It is `root` itself, or for a remote caller a folder in the server's project.
    workspace: str = ""
    # The sandbox that holds the session, and has package caches of its own.
    owner: str = ""


class Context(Struct, frozen=True):
    """Where a caller stands. As everywhere in the daemon, OS bytes are decoded with os.fsdecode."""

    cwd: str
    home: str
    env: dict[str, str]
    profile: str | None = None
    agent: str | None = None
    deny_tools: tuple[str, ...] = ()
    allow_tools: tuple[str, ...] = ()
    # Settings that the daemon itself puts on top of the user's own profile. No caller can send them.
    vouched: tuple[Setting, ...] = ()
    # The project, where it is given and not to be found from `cwd`.
    project: Project | None = None
    # The caller's inline policy.
    inline: tuple[Setting, ...] = ()
    # The variables of `env` that the caller passes on purpose, and whether the others are left out.
    named: tuple[str, ...] = ()
    clean_env: bool = False
