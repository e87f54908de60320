"""A profile after all its layers are merged: what the sandbox permits in one project."""

from typing import Literal

from msgspec import Struct

from deedboxd.policy.stored_login import StoredLogin

Mode = Literal["enforce", "audit"]


class Entry(Struct, frozen=True):
    """One list item as it was typed, and the file that it came from."""

    value: str
    source: str


Entries = tuple[Entry, ...]


class Setting(Struct, frozen=True):
    """One value, list item or table item of a profile file, under its dotted key."""

    key: str
    value: str | int | float
    source: str
    # The item's name, in a table such as `env.set`.
    name: str = ""


class Files(Struct, frozen=True):
    write: Entries = ()
    read_only: Entries = ()
    hide: Entries = ()
    show: Entries = ()
    devices: Entries = ()
    # Folders that are writable inside, but backed by a copy that belongs to this project alone.
    caches: Entries = ()
    # The same, with the host's files showing through.
    warm_caches: Entries = ()
    watch: Literal["all", "writes"] = "all"
    unlisted: Literal["deny", "ask"] = "deny"


class Credential(Struct, frozen=True):
    """A variable whose real value stays outside. The gateway puts it into requests to these hosts."""

    env: str
    hosts: tuple[str, ...]
    source: str


class Login(Struct, frozen=True):
    """A registry's login from the user's own settings, which the gateway adds to downloads."""

    host: str
    port: int
    # The segments of the path that it is for.
    folder: tuple[str, ...]
    # The value of the Authorization header.
    header: str
    # A variable in which the tool must find some token, or it would not ask at all.
    variable: str = ""
    # For a login from a masked file: the header that a tool makes of the stand-in. Only that is replaced.
    placeholder: str = ""

    def __repr__(self) -> str:
        return f"Login({self.host}:{self.port})"


class Network(Struct, frozen=True):
    allow: Entries = ()
    deny: Entries = ()
    ask: Entries = ()
    # What becomes of a public host that no list names.
    unlisted: Literal["deny", "ask"] = "deny"
    # Fixed answers, as (name, address).
    hosts: tuple[tuple[str, Entry], ...] = ()
    # Port numbers, in decimal.
    host_ports: Entries = ()
    publish: Entries = ()
    # Whether what an agent's commands serve appears on the host's loopback, and for its neighbours.
    servers: Literal["shared", "private"] = "shared"
    sockets: Entries = ()
    # The URL of an HTTP proxy to dial through.
    proxy: Entry | None = None
    # Tools (pip, npm, cargo, go, maven) whose registries, from the user's own settings, are allowed.
    registries: Entries = ()
    # Those entries of `allow` that stand for such a registry. They may lead to a private address.
    mirrors: Entries = ()
    registry_logins: tuple[Login, ...] = ()
    # Request rules, as "METHOD host/path". A host that one names has its TLS terminated.
    allow_requests: Entries = ()
    deny_requests: Entries = ()
    credentials: tuple[Credential, ...] = ()
    # Tools whose own login is lent as such a credential.
    logins: Entries = ()
    # The logins that those of `Profile.agents` keep in files.
    stored_logins: tuple[StoredLogin, ...] = ()
    # Package registries that a CI step may read and not write. It allows none of them.
    read_only: Entries = ()


class Env(Struct, frozen=True):
    passed: Entries = ()
    set: tuple[tuple[str, Entry], ...] = ()


class Commands(Struct, frozen=True):
    deny: Entries = ()
    ask: Entries = ()
    # Git may have commits signed with the last of these keys.
    signing: Entries = ()


class Rules(Struct, frozen=True):
    log_only: Entries = ()


class Limits(Struct, frozen=True):
    """Seconds, bytes or counts. None is no limit."""

    timeout: float | None = None
    memory: int | None = None
    processes: int | None = None
    cpu: float | None = None
    tmp: int | None = None
    output: int | None = None


class Approvals(Struct, frozen=True):
    # Text for bash, run outside the sandbox with the request as JSON on stdin.
    notify: str | None = None
    timeout: float = 600


class Profile(Struct, frozen=True, cache_hash=True):
    mode: Mode = "enforce"
    # The agents that run inside as a whole.
    agents: Entries = ()
    files: Files = Files()
    network: Network = Network()
    env: Env = Env()
    commands: Commands = Commands()
    rules: Rules = Rules()
    limits: Limits = Limits()
    approvals: Approvals = Approvals()
    # Every profile file that was consulted, present or absent. Runs may not change them.
    paths: tuple[str, ...] = ()
    # All of the above that a file states, with its source.
    settings: tuple[Setting, ...] = ()
    # What the administrator's ceiling leaves to flags: its path if it forbids audit mode, and its time-out.
    enforced_by: str | None = None
    longest_timeout: float | None = None
