"""Who is asking, and in which project."""

from msgspec import Struct

from deedboxd.policy.profile import Setting

# Where a CI step finds its script and its file commands.
STEP_FOLDER = "/run/deedbox-step"


class StepAccess(Struct, frozen=True, kw_only=True):
    """What a step of a CI job has besides its profile."""

    # The folders behind the job's own home and RUNNER_TEMP, and behind STEP_FOLDER.
    job_folder: str
    step_folder: str
    # Where the caches' writes go. Empty for the project's usual place.
    caches: str
    # The runner's files that the step needs, and the folder of its action, which it may also write.
    readable: tuple[str, ...]
    action_folder: str
    agent_rules: bool
    # URLs of package registries, besides those in the user's settings.
    registries: tuple[str, ...]
    publishes: bool
    has_checkout_token: bool
    # Whether it may write the workspace's workflows and settings files, as a checkout must.
    writes_guarded_files: bool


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
    # The folders to work in that the agent was started with. Only its hook can tell of them.
    folders: tuple[str, ...] = ()
    # Settings that the daemon itself puts on top of the user's own profile. No caller can send them.
    vouched: tuple[Setting, ...] = ()
    # The project, where it is given and not to be found from `cwd`.
    project: Project | None = None
    # The caller's inline policy.
    inline: tuple[Setting, ...] = ()
    # The variables of `env` that the caller passes on purpose, and whether the others are left out.
    named: tuple[str, ...] = ()
    clean_env: bool = False
    step: StepAccess | None = None
